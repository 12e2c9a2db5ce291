"""A reviewer's decisions, read back from a review sheet."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

from distnoise.errors import InputError, folded_name, nearest
from distnoise.review.stamp import SHEET_FORMAT, Files, Stamp, label_digest
from distnoise.review.workbook import Grid, read_grids
from distnoise.table.storage.locations import locate
from distnoise.table.storage.stored_file import without_credentials

CONFIRMED_SHEET = "Confirmed earlier"
Place = tuple[str, str, int]
"""Source, label column and row."""


@dataclass(frozen=True)
class Line:
    """One row of a sheet, as typed."""

    where: str
    cells: dict[str, str]
    earlier: bool = False
    """Whether it was confirmed on an earlier sheet, and only carried here."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def decision(self) -> str:
        return self["decision"].strip()

    @property
    def stamp(self) -> Stamp | None:
        if not self["scan"].strip():
            return None
        parts = self["scan"].strip().split("/")
        if len(parts) != len(Stamp._fields) or parts[0] != f"v{SHEET_FORMAT}":
            raise self.error("the cell `scan` was edited, or was written by a newer version of distnoise.")
        return Stamp(*parts)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def holds_decisions(file: IO[bytes]) -> bool:
    """Whether replacing this sheet could lose someone's work. One that cannot be read counts as holding some."""
    try:
        return any(line.decision for line in _lines(file.read(), ""))
    except ValueError:
        return True


def read_sheet(sheet: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> list[Line]:
    name = without_credentials(os.fspath(sheet))
    files, path = locate(os.fspath(sheet), storage_options)
    if not files.isfile(path):
        raise InputError(f"{name}: there is no such review sheet.")
    with files.open(path) as file:
        return _lines(file.read(), name)


def _lines(content: bytes, name: str) -> list[Line]:
    try:
        grids = read_grids(content)
    except ValueError as error:
        raise InputError(f"{name} cannot be read as a review sheet: {error}. Save it as xlsx or CSV.") from None
    earlier = grids.pop(CONFIRMED_SHEET, [])
    reviews = {tab: g for tab, g in grids.items() if g and {"row", "decision"} <= set(map(folded_name, g[0]))}
    if not reviews:
        raise InputError(f"{name} is not a review sheet: its first row must name `row` and `decision`.")
    places = {tab: f"{name}, {tab!r}" if len(reviews) > 1 else name for tab in reviews}
    lines = [line for tab, grid in reviews.items() for line in _grid_lines(grid, places[tab], False)]
    return lines + _grid_lines(earlier, f"{name}, {CONFIRMED_SHEET!r}", True)


def _grid_lines(grid: Grid, name: str, earlier: bool) -> list[Line]:
    header = [folded_name(title) for title in grid[0]] if grid else []
    used = ("source", "row", "label", "decision", "given_label", "sampled", "scan")
    columns = {title: header.index(title) for title in used if title in header}
    return [
        Line(f"{name}, line {number}", {t: row[i] for t, i in columns.items() if i < len(row)}, earlier)
        for number, row in enumerate(grid[1:], 2)
    ]


def sheet_versions(lines: Sequence[Line]) -> set[str]:
    """The versions of the data that a sheet says it belongs to. A list made by hand names none."""
    return {stamp.data for line in lines if (stamp := line.stamp)}


def place_of(line: Line, files: Files, labels: Sequence[str]) -> Place:
    label = labels[0] if len(labels) == 1 else line["label"]
    if label not in labels:
        raise line.error(f"{label!r} is not one of the label columns. {nearest(label, labels)}")
    if (stamp := line.stamp) and stamp.label != label_digest(label):
        raise line.error(f"this decision is about another label column than {label!r}.")
    row = line["row"].strip().removesuffix(".0")
    if not row.isdecimal():
        raise line.error(f"`row` must be a whole number, not {line['row']!r}.")
    file = _file_of(line, files) if files else None
    if file is not None and int(row) >= file.rows:
        raise line.error(f"there is no row {row} in {file.source}, which has {file.rows:,}.")
    return "" if file is None else file.source, label, int(row)


def _file_of(line: Line, files: Files) -> Any:
    source = line["source"]
    # The stamp vouches for the content, so a lone file may have been renamed since.
    if len(files) == 1 and (line.stamp or not source):
        return files[0]
    matches = [file for file in files if file.source == source]
    matches = matches or [file for file in files if PurePath(file.source).name == PurePath(source).name]
    if len(matches) != 1:
        raise line.error(f"{source!r} is not one of the files. {nearest(source, [f.source for f in files])}")
    return matches[0]
