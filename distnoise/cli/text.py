"""Users' text on a terminal."""

import sys
from typing import Any

import typer


def printable(text: str) -> str:
    """Spell out control characters, so that none takes effect and a message stays on one line."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(text: str = "", **style: Any) -> None:
    """Print one line, in which nothing takes effect but `style`."""
    # A console that is not UTF-8 should not lose a finished job's result over one letter.
    encoding = sys.stdout.encoding or "utf-8"
    typer.secho(printable(text).encode(encoding, "backslashreplace").decode(encoding), **style)


def warn(sentences: list[str]) -> None:
    for sentence in sentences:
        say(f"Warning: {sentence}", fg="yellow")
