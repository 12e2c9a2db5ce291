"""Tell a table from what people put around it: a title, a row of units, a row of totals."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from distnoise.errors import InputError
from distnoise.table.cells import MISSING_MARKS
from distnoise.table.formats.base import Hints, check_width
from distnoise.table.storage.stored_file import StoredFile

SAMPLE_ROWS = 100
Row = Sequence[str]
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _cell(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def find_header(rows: Sequence[Row], hints: Hints) -> int:
    """The header's position among the first rows that are not empty. With `--header-row`, they start at it."""
    if hints.options.header_row is not None or not rows:
        return 0
    usual = sorted(map(_filled, rows[-10:]))[len(rows[-10:]) // 2]
    # The first cell of a header is blank above the row names that pandas and R write.
    named = (
        _filled(row) + (usual == 2 and not _cell(row, 0) and all(_cell(own, 0) for own in rows[-3:])) for row in rows
    )
    wide = [position for position, cells in enumerate(named) if cells >= min(usual, max(2, 0.6 * usual))]
    for position in wide if hints.labels else ():
        row = rows[position]
        for column in (column for column, cell in enumerate(row) if hints.is_label(cell)):
            # A name that recurs in its column, among numbers or often, is a class given as the label.
            repeats = sum(_cell(other, column) == _cell(row, column) for other in rows if other != row)
            if repeats + any(map(_NUMBER.fullmatch, row)) < 2 and not _is_data(rows, position, column, usual):
                return position
    for position in wide:
        row = rows[position]
        if _filled(row) + (not _cell(row, 0)) >= usual or not any(map(_NUMBER.fullmatch, row)):
            return position
    return 0


def _is_data(rows: Sequence[Row], position: int, label: int, usual: int) -> bool:
    """Whether a row's cells beside the label are like those below it, while a full row above it is not."""
    below = rows[position + 1 :]

    def is_like_those_below(row: Row) -> bool:
        alike = [
            any(_cell(other, column) == cell for other in below)
            or all(_NUMBER.fullmatch(own) for own in (cell, *(_cell(other, column) or "0" for other in below[:5])))
            for column in range(len(row))
            if column != label and (cell := _cell(row, column))
        ]
        return 2 * sum(alike) >= len(alike) > 0

    full = (row for row in rows[:position] if _filled(row) + (not _cell(row, 0)) >= max(usual, 2))
    return bool(below) and is_like_those_below(rows[position]) and not all(map(is_like_those_below, full))


class Header(NamedTuple):
    names: tuple[str, ...]
    unnamed: frozenset[str]
    """The names that were made up for blank cells."""
    rows: int
    """How many rows precede the data: 0 without a header, and 2 with a row of units."""
    warnings: list[str]


def read_header(first: Row, below: Sequence[Row], width: int, hints: Hints, file: StoredFile) -> Header:
    """Name `width` columns after a table's first row, and tell whether a row of units follows it."""
    has_header = hints.options.header_row != 0
    names, unnamed = column_names([_cell(first, column) * has_header for column in range(width)], hints, file)
    if has_header and _holds_units(below, names, hints):
        return Header(names, unnamed, 2, [f"{file.name}: the row of units below the header was not taken as data."])
    return Header(names, unnamed, int(has_header), [])


def _holds_units(rows: Sequence[Row], names: Sequence[str], hints: Hints) -> bool:
    """Whether the first of the rows below a header has words where all others have numbers, and no class."""
    if len(rows) < 4 or any(map(_NUMBER.fullmatch, rows[0])):
        return False
    first, *others = rows
    numeric = [
        column for column in range(len(names)) if all(_NUMBER.fullmatch(_cell(row, column)) for row in others[:20])
    ]
    worded = [column for column in numeric if _cell(first, column) not in MISSING_MARKS]
    has_class = any(
        _cell(first, column) and _cell(row, column) == _cell(first, column)
        for column, name in enumerate(names)
        if hints.is_label(name)
        for row in others
    )
    says_nothing_else = _filled(first) == sum(
        _cell(first, column) == "-" or _cell(first, column) not in MISSING_MARKS for column in numeric
    )
    return (says_nothing_else or len(worded) > max(1, len(numeric) / 2)) and not has_class


def totals_warning(last_row: Row, names: Sequence[str], hints: Hints, file: StoredFile) -> str | None:
    """A warning if the row is one of totals: it starts with the word Total, has no class, and is else numbers."""
    cells = [(name, cell.strip()) for name, cell in zip(names, last_row, strict=False) if cell.strip()]
    if len(cells) < 2 or not _TOTAL.fullmatch(cells[0][1]) or any(hints.is_label(name) for name, _ in cells):
        return None
    is_numbers = all(_NUMBER.fullmatch(cell) for _, cell in cells[1:])
    return f"{file.name}: the row of totals at the end was not taken as data." if is_numbers else None


def column_names(header: Row, hints: Hints, file: StoredFile) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return a distinct name for each column, and those that had to be made up for a blank."""
    check_width(len(header), file)
    counts = Counter(header)
    for name, count in counts.items():
        if count > 1 and (name in hints.labels or name in hints.as_text):
            raise InputError(f"{file.name} has {count} columns named {name!r}. Rename all but one.")
    names: dict[str, bool] = {}
    copies: Counter[str] = Counter()
    for position, typed in enumerate(header, 1):
        name = stem = typed or f"column_{position}"
        while name in names or (name != typed and name in counts):
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        names[name] = not typed
    return tuple(names), frozenset(name for name, is_blank in names.items() if is_blank)
