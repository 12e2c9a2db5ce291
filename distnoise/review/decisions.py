"""A reviewer's decisions, read back from a review sheet."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import IO, Any

from distnoise.engine.data.decisions import Place, sample_sizes
from distnoise.errors import InputError, folded_name, nearest
from distnoise.results.folder import JOURNAL, SHEET
from distnoise.results.shown import OWN_COLUMNS, users_title
from distnoise.review.choices import PREFIXES, ROW_SUFFIX
from distnoise.review.journal import read_journal
from distnoise.review.stamp import OF_NUMBERS, SHEET_FORMAT, Files, Stamp, label_digest
from distnoise.review.workbook import Grid, read_grids
from distnoise.table.storage.locations import locate
from distnoise.table.storage.stored_file import without_credentials

EARLIER_SHEET = "Decided earlier"
EARLIER_SHEETS = (EARLIER_SHEET, "Confirmed earlier")
"""The second is format 1's, whose rows have no `decision` and were all kept."""
READ_COLUMNS = (*OWN_COLUMNS, "skimmed", "removed")
THOROUGH_SHARE = 0.8
"""A reviewer who decides fewer of the rows, down to the last one decided, has picked some out."""
Sheets = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


@dataclass(frozen=True)
class Line:
    """One row of a sheet, as typed."""

    sheet: str
    where: str
    cells: dict[str, str]
    earlier: bool
    """Whether it was decided on an earlier sheet, and only carried here."""
    sampled_here: int
    """How many rows of its worksheet are marked as sampled."""
    among_skipped: bool
    """Whether many of its worksheet's rows of the same kind, sampled or not, were left blank on the way down."""
    from_page: bool = False

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def decision(self) -> str:
        return self["decision"].strip()

    @property
    def decided(self) -> bool:
        return bool(self.decision or (self.earlier and self["row"]))

    @property
    def sample(self) -> str:
        """As a `Decision` has it."""
        if not _is_sampled(self.cells):
            return ""
        if self.stamp is None:
            return f"list/{self.sampled_here}"
        return f"{self.stamp.job}/{self.stamp.sampled or self.sampled_here}"

    @property
    def skimmed(self) -> bool:
        """A list that was made by hand, or from which rows were deleted, does not show what was passed over."""
        if self.earlier or self.from_page:
            return self["skimmed"] == "yes"
        if self.stamp is None:
            return self.among_skipped or not self.sample
        return self.among_skipped or self.sampled_here < sample_sizes(self.stamp.sampled or "1")[0]

    @property
    def is_typed(self) -> bool:
        """Rather than written by distnoise, which uses the long forms."""
        written = self.earlier and (self.decision.startswith(PREFIXES) or self.decision.endswith(ROW_SUFFIX))
        return bool(self.decision) and not written

    @property
    def stamp(self) -> Stamp | None:
        if not self["scan"].strip():
            return None
        parts = self["scan"].strip().split("/")
        has_sizes = all(re.fullmatch(r"\d+(of\d+)?", part) for part in parts[4:])
        if len(parts) != {"v1": 4, f"v{SHEET_FORMAT}": 5}.get(parts[0]) or not has_sizes:
            raise self.error("the cell `scan` was edited, or was written by a newer version of distnoise.")
        return Stamp(*parts)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def holds_decisions(file: IO[bytes]) -> bool:
    """Whether replacing this sheet could lose someone's work. One that cannot be read counts as holding some."""
    try:
        return any(line.is_typed for line in _lines(file.read(), "", None))
    except ValueError:
        return True


def sheet_names(sheets: Sheets) -> list[str]:
    given = [sheets] if isinstance(sheets, str | os.PathLike) else sheets or []
    return list(dict.fromkeys(os.fspath(sheet) for sheet in given))


def read_sheets(
    sheets: Sheets, storage_options: dict[str, Any] | None, id_column: str | None
) -> tuple[list[Line], list[str]]:
    """The lines of all the sheets, and warnings."""
    lines: list[Line] = []
    warnings: list[str] = []
    empty: list[str] = []
    for sheet in _with_journals(sheet_names(sheets), storage_options):
        name, (files, path) = without_credentials(sheet), locate(sheet, storage_options)
        if not files.isfile(path):
            raise InputError(f"{name}: there is no such review sheet.")
        lines += (own := _lines(files.cat_file(path), name, id_column))
        if not any(line.decided for line in own):
            empty += [] if PurePath(path).name == JOURNAL else [name]
        elif not any(line.stamp or not line["row"] for line in own if line.decided):
            warnings.append(f"{name} has no column `scan`, so it could not be tied to this version of the data.")
    on_page = any(line.from_page for line in lines)
    unsaved = [name for name in empty if not (on_page and PurePath(name).name == SHEET)]
    return _with_samples_as_asked(lines), [f"{name} holds no decisions. Was it saved?" for name in unsaved] + warnings


def sheets_in(folder: str, names: Sequence[str], storage_options: dict[str, Any] | None) -> list[str]:
    files, path = locate(folder, storage_options)
    return [f"{folder.rstrip('/')}/{name}" for name in names if files.isfile(f"{path}/{name}")]


def _with_journals(sheets: list[str], storage_options: dict[str, Any] | None) -> list[str]:
    """A scan's folder, or its own sheet, also stands for the decisions of its page. Each file is named once."""
    found: dict[str, str] = {}
    for sheet in sheets:
        files, path = locate(sheet, storage_options)
        own = sheets_in(sheet, [SHEET, JOURNAL], storage_options) if files.isdir(path) else []
        if PurePath(sheet).name == SHEET:
            own = [sheet, *sheets_in(sheet.removesuffix(SHEET) or ".", [JOURNAL], storage_options)]
        found |= {locate(name, storage_options)[1]: name for name in own or [sheet]}
    return list(found.values())


def _with_samples_as_asked(lines: list[Line]) -> list[Line]:
    """The page asks in random order and lets no row be skipped, so the rows that it asked about are a whole sample.

    That does not hold once a sheet has decided a part of the same sample.
    """
    asked = Counter(line.sample for line in lines if line.from_page and line.sample)
    in_sheets = {line.sample for line in lines if asked and line.decided and not line.from_page}

    def resized(line: Line) -> Line:
        if not line.from_page or line.sample in ("", *in_sheets) or line.stamp is None:
            return line
        stamp = line.stamp._replace(sampled=f"{asked[line.sample]}of{sample_sizes(line.sample)[1]}")
        return replace(line, cells=line.cells | {"scan": str(stamp)})

    return list(map(resized, lines))


def _lines(content: bytes, name: str, id_column: str | None) -> list[Line]:
    if content.startswith(b"{"):
        decided = enumerate(read_journal(content, name), 1)
        return [Line(name, f"{name}, decision {n}", cells, False, 0, False, from_page=True) for n, cells in decided]
    try:
        grids = read_grids(content)
    except ValueError as error:
        raise InputError(f"{name} cannot be read as a review sheet: {error}. Save it as xlsx or CSV.") from None
    titles = {title: title for title in READ_COLUMNS}
    titles |= {} if id_column is None else {"id": folded_name(users_title(id_column))}
    columns = {tab: _columns(grid, titles) for tab, grid in grids.items()}
    reviews = [tab for tab, own in columns.items() if "decision" in own and own.keys() & {"row", "id"}]
    if not set(reviews) - set(EARLIER_SHEETS):
        raise InputError(f"{name} is not a review sheet: its first row must name `row` and `decision`.")
    lines = []
    for tab in (tab for tab in grids if tab in (*reviews, *EARLIER_SHEETS)):
        rows = [{title: row[i] for title, i in columns[tab].items() if i < len(row)} for row in grids[tab][1:]]
        sampled = sum(map(_is_sampled, rows))
        skipped = {kind: _many_skipped([own for own in rows if _is_sampled(own) == kind]) for kind in (False, True)}
        earlier = tab in EARLIER_SHEETS
        where = f"{name}, {tab!r}" if earlier or len(set(reviews) - set(EARLIER_SHEETS)) > 1 else name
        for number, cells in enumerate(rows, 2):
            lines.append(Line(name, f"{where}, line {number}", cells, earlier, sampled, skipped[_is_sampled(cells)]))
    return lines


def _is_sampled(cells: dict[str, str]) -> bool:
    return folded_name(cells.get("sampled", "")) == "yes"


def _many_skipped(rows: list[dict[str, str]]) -> bool:
    typed = [bool(cells.get("decision", "").strip()) for cells in rows if cells.get("row")]
    reached = len(typed) - typed[::-1].index(True) if any(typed) else 0
    return sum(typed) < THOROUGH_SHARE * reached


def _columns(grid: Grid, titles: dict[str, str]) -> dict[str, int]:
    header = [folded_name(title) for title in grid[0]] if grid else []
    return {name: header.index(title) for name, title in titles.items() if title in header}


def label_of(line: Line, labels: Sequence[str]) -> str:
    label = labels[0] if len(labels) == 1 else line["label"]
    if label not in labels:
        raise line.error(f"{label!r} is not one of the label columns. {nearest(label, labels)}")
    if (stamp := line.stamp) and stamp.label.removesuffix(OF_NUMBERS) != label_digest(label):
        raise line.error(f"this decision is about another label column than {label!r}.")
    return label


def place_of(line: Line, files: Files, labels: Sequence[str]) -> Place:
    label = label_of(line, labels)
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
