"""The errors that distnoise raises on purpose. Each message is one line that names the cause."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class DistnoiseError(Exception):
    """A job could not finish, for a reason outside the input: a lost site, a full disk."""


class InputError(DistnoiseError, ValueError):
    """The data or the options cannot be used as given. The command line exits with 2."""


@contextmanager
def extra(name: str, need: str) -> Iterator[None]:
    """Around the import of a library that only the extra of this name installs."""
    try:
        yield
    except ImportError:
        raise InputError(f"{need}, which takes an extra: pip install 'distnoise[{name}]'.") from None


def folded_name(name: str) -> str:
    """What is left of a column's or a class's name when case, spacing and the way accents are stored do not count."""
    # Python alone lowers a sigma by its place in the word. Arrow, which folds whole columns of labels, does not.
    return " ".join(unicodedata.normalize("NFD", name).replace("Σ", "Σ".lower()).lower().split())


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice most like a misspelt name, or else lists the first few."""
    by_folded = {folded_name(choice): choice for choice in choices}
    if close := get_close_matches(folded_name(name), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {listing(by_folded.values())}."


def listing(names: Iterable[str], most: int = 12) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
