"""Workbooks of Excel and OpenDocument. One sheet is the table, and a formula's cell is its stored result."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, zip_longest
from typing import Any, BinaryIO

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from distnoise.errors import InputError
from distnoise.table.formats.base import Edits, Hints, Index, Span, WouldChangeError
from distnoise.table.formats.delimited import table_of_rows
from distnoise.table.storage.stored_file import StoredFile, failures_named
from distnoise.table.text.header import SAMPLE_ROWS, find_header, read_header, totals_warning
from distnoise.table.text.text_format import TableSniffer, TextReader

_CELLS_AT_A_TIME = 500_000
_INTEGER_DIGITS = 16  # a sheet's numbers are doubles, which hold no more
_READ_ONLY = {"xls": "an Excel 97 workbook", "xlsb": "a binary Excel workbook", "ods": "an OpenDocument workbook"}
NumberedRow = tuple[int, list[str]]


class _Fraction(str):
    """A number that the sheet stores as one. Its point is a decimal point, whatever other cells use."""


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 10**_INTEGER_DIGITS else _Fraction(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.timedelta):
        return _text(value.total_seconds())
    return value.value if isinstance(value, CellError) else str(value)


def sheet_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Every row's cells as text, from cell A1 on."""
    return (list(map(_text, row)) for row in _stored_rows(sheet))


def _stored_rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    margin = [""] * (sheet.start or (0, 0))[1]  # calamine leaves out empty columns on the left
    return (margin + row for row in sheet.iter_rows(preserve_errors=True)) if sheet.start else iter(())


def _workbook(file: StoredFile) -> CalamineWorkbook:
    with file.open_seekable() as stream:
        try:
            return CalamineWorkbook.from_filelike(stream)
        except CalamineError:
            raise InputError(f"{file.name} cannot be read as a workbook: it is damaged or has a password.") from None


def _rows(sheet: CalamineSheet, start: int, stop: int | None = None, width: int | None = None) -> Iterator[NumberedRow]:
    """The rows that are not empty, with their numbers in the sheet."""
    for number, row in enumerate(islice(sheet_rows(sheet), start - 1, stop and stop - 1), start):
        if "".join(row[:width]).strip():
            yield number, row[:width]


def _batches(rows: Iterator[NumberedRow], width: int) -> Iterator[list[NumberedRow]]:
    while batch := list(islice(rows, max(1, _CELLS_AT_A_TIME // width))):
        yield batch


@dataclass(frozen=True)
class SheetReader(TextReader):
    sheet: str
    names: tuple[str, ...]
    file_format: str

    @property
    def read_only_format(self) -> str | None:
        return _READ_ONLY.get(self.file_format)

    def _sheet(self, file: StoredFile) -> CalamineSheet:
        with failures_named(file.name):
            return _workbook(file).get_sheet_by_name(self.sheet, load_merged_cells=False)

    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in _batches(_rows(self._sheet(self.file), span.start, span.stop, len(self.names)), len(self.names)):
            yield table_of_rows([row for _, row in batch], self.names, columns)

    def _data_rows(self, rows: list[list[Any]], spans: Sequence[Span]) -> dict[int, list[Any]]:
        """Of all the sheet's rows, those of the table by their numbers."""
        own = ((number, rows[number - 1][: len(self.names)]) for span in spans for number in range(*span[:2]))
        return {number: row for number, row in own if any(map(_is_filled, row))}

    def whole_table(self, spans: Sequence[Span], schema: pa.Schema) -> pa.Table:
        rows = self._data_rows(list(_stored_rows(self._sheet(self.file))), spans).values()
        columns = dict(zip(self.names, zip(*rows, strict=True), strict=False))
        return pa.table({name: _as_stored(cells) for name, cells in columns.items() if name in schema.names})

    def _labels_of(self, cells: Sequence[Any], label: pa.Field) -> list[Any]:
        """What a scan reads these stored cells as."""
        texts = table_of_rows([[_text(cell)] for cell in cells], [label.name], [label.name])
        return list(self.typed(texts, pa.schema([label]))[0].to_pylist())

    def _cell_for(self, rows: Iterable[list[Any]], label: pa.Field) -> Callable[[Any], Any]:
        """A function from a class to the value that the sheet mostly stores for it: a text, number, date or truth."""
        column = self.names.index(label.name)
        counts = Counter((type(row[column]), row[column]) for row in rows if not isinstance(row[column], CellError))
        cells = [cell for (_, cell), _ in reversed(counts.most_common()) if cell != ""]
        known = dict(zip(self._labels_of(cells, label), cells, strict=True)) if cells else {}
        is_text = bool(cells) and all(isinstance(cell, str) for cell in cells)
        return lambda new: None if new is None else known.get(new, _text(new) if is_text else new)

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        from distnoise.table.formats.xlsx_edit import SheetEdits, rewrite_workbook  # openpyxl is slow to import

        rows = self._data_rows(list(_stored_rows(self._sheet(self.file))), spans)
        numbers, cell_for = list(rows), {label.name: self._cell_for(rows.values(), label) for label in labels}
        changes = {numbers[row]: change for row, change in edits.take(len(numbers)).items()}
        sheet_edits = SheetEdits(
            self.sheet,
            removed=[number for number, change in changes.items() if change is None],
            cells={
                number: {self.names.index(column) + 1: cell_for[column](label) for column, label in change.items()}
                for number, change in changes.items()
                if change
            },
        )
        with self.file.open_seekable() as stream:
            rewrite_workbook(stream, sheet_edits, out)

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        old, new = _workbook(self.file), _workbook(written)
        if old.sheet_names != new.sheet_names:
            raise WouldChangeError("the sheets")
        for name in (own.name for own in old.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet):
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for book in (old, new))
            before, after = (list(_stored_rows(sheet)) for sheet in sheets)
            if name == self.sheet:
                before = self._expected(before, spans, labels, edits, after)
            pairs = zip_longest(before, after, fillvalue=list[Any]())
            if any(first != second and _trimmed(first) != _trimmed(second) for first, second in pairs):
                raise WouldChangeError(f"cells of sheet {name!r}")

    def _expected(
        self, rows: list[list[Any]], spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: list[list[Any]]
    ) -> list[list[Any]]:
        """The rows that stay, with each new label as it was `written`, once that has proved right in value and type."""
        own = self._data_rows(rows, spans)
        numbers = list(own)
        changes = {numbers[row]: change for row, change in edits.take(len(numbers)).items()}
        staying = [
            (row, changes.get(number)) for number, row in enumerate(rows, 1) if changes.get(number, True) is not None
        ]
        for label in labels:
            column = self.names.index(label.name)
            types = {_cell_type(row[column]) for row in own.values() if _is_filled(row[column])}
            new = {at: change[label.name] for at, (_, change) in enumerate(staying) if change and label.name in change}
            cells = [(written[at] if at < len(written) else [])[column : column + 1] or [""] for at in new]
            for at, (cell,) in zip(new, cells, strict=True):
                staying[at][0][column] = cell
                if types and cell != "" and _cell_type(cell) not in types:
                    raise WouldChangeError(f"the type of a cell in column {label.name!r}")
            if new and self._labels_of([cell for (cell,) in cells], label) != list(new.values()):
                raise WouldChangeError(f"a new label in column {label.name!r}")
        return [row for row, _ in staying]


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _cell_type(cell: Any) -> type:
    return {int: float, datetime.datetime: datetime.date}.get(type(cell), type(cell))


def _trimmed(row: list[Any]) -> list[str]:
    """For comparing rows of sheets that differ in width, or that hold errors."""
    cells = [f"{type(cell).__name__} {_text(cell)}" if cell != "" else "" for cell in row]
    return cells[: max((position for position, cell in enumerate(cells, 1) if cell), default=0)]


def _as_stored(cells: Sequence[Any]) -> pa.Array:
    """A column in the one type that all its cells have, or else as text."""
    types = {_cell_type(cell) for cell in cells if cell != ""}
    if types == {float} and not any(isinstance(_text(cell), _Fraction) for cell in cells):
        return pa.array([None if cell == "" else int(cell) for cell in cells], pa.int64())
    if types in ({float}, {bool}) or {type(cell) for cell in cells if cell != ""} == {datetime.date}:
        return pa.array([None if cell == "" else cell for cell in cells])
    return pa.array([_text(cell) or None for cell in cells], pa.string())


def _top(sheet: CalamineSheet, hints: Hints) -> list[NumberedRow]:
    """The first rows from the header on."""
    rows = list(islice(_rows(sheet, hints.options.header_row or 1), SAMPLE_ROWS))
    return rows[find_header([row for _, row in rows], hints) :]


def _choose_sheet(file: StoredFile, hints: Hints) -> CalamineSheet:
    workbook = _workbook(file)
    listed = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in listed]
    if (wanted := hints.options.sheet) is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        if (name := (by_position | {name: name for name in names}).get(str(wanted))) is None:
            raise InputError(f"{file.name} has no sheet {wanted!r}. Pass --sheet with one of {names}.")
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    visible = [sheet.name for sheet in listed if sheet.visible == SheetVisibleEnum.Visible] or names
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in visible}
    tops = {name: _top(sheet, hints) for name, sheet in sheets.items()}
    tables = [name for name, top in tops.items() if len(top) > 1 and any(top[0][1][1:])]
    labelled = [name for name in tables if any(map(hints.is_label, tops[name][0][1]))]
    if len(labelled or tables) > 1:
        raise InputError(f"{file.name} has tables on several sheets. Pass --sheet with one of {labelled or tables}.")
    return sheets[(labelled or tables or [name for name in tops if tops[name]] or visible)[0]]


def index_workbook(file: StoredFile, hints: Hints, file_format: str) -> Index:
    sheet = _choose_sheet(file, hints)
    if not (top := _top(sheet, hints)):
        raise InputError(f"{file.name} has no header and no rows on sheet {sheet.name!r}.")
    width = max(position for _, row in top for position, cell in enumerate(row, 1) if cell.strip())
    names, unnamed, header_rows, warnings = read_header(top[0][1], [row for _, row in top[1:]], width, hints, file)
    start = stop = top[header_rows - 1][0] + 1 if header_rows else top[0][0]
    sniffer, count = TableSniffer(file, hints, names), 0
    batches = _batches(_rows(sheet, start, width=width), width)
    for batch, following in pairwise(chain(batches, [[]])):
        if not following and (warning := totals_warning(batch[-1][1], names, hints, file)):
            batch.pop()
            warnings.append(warning)
        if rows := [row for _, row in batch]:
            for name, cells in zip(names, zip(*rows, strict=True), strict=True):
                if _Fraction in map(type, cells):
                    sniffer.rule_out_decimal_comma(name)
            sniffer.add(sniffer.sniff(table_of_rows(rows, names, names)))
            stop, count = batch[-1][0] + 1, count + len(rows)
    reader = SheetReader(file, frozenset(), sheet.name, names, file_format)
    index = sniffer.index(reader, [Span(start, stop, count)] if count else [], file.fingerprint(), "\t", unnamed)
    return replace(index, warnings=warnings)
