"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Spell out control characters, so that none takes effect and a message stays on one line."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
