"""decisions.json: what was decided on the review page, as the lines of one more sheet."""

import os
from pathlib import Path

import msgspec

from distnoise.errors import InputError

JOURNAL_FORMAT = 1
Cells = dict[str, str]


class _Journal(msgspec.Struct):
    format_version: int
    lines: list[Cells]


def read_journal(content: bytes, name: str) -> list[Cells]:
    """In the order in which they were decided."""
    try:
        journal = msgspec.json.decode(content, type=_Journal)
    except msgspec.DecodeError as error:
        raise InputError(f"{name} is not the review page's list of decisions: {error}.") from None
    if journal.format_version != JOURNAL_FORMAT:
        raise InputError(f"{name} was written by a newer version of distnoise. Upgrade.")
    return journal.lines


def write_journal(path: Path, lines: list[Cells]) -> None:
    """Returns once the disk has it. A crash leaves the old file or the new one, whole."""
    draft = path.with_name(f".{path.name}.new")
    with draft.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(_Journal(JOURNAL_FORMAT, lines)), indent=1))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":  # Only there can a folder, and so the new name, be synced.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
