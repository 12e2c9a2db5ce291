"""Excel workbooks. One sheet is the table, and a formula's cell is its stored result."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Any, BinaryIO

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from distnoise.errors import InputError
from distnoise.table.formats.base import Edits, Hints, Index, Span
from distnoise.table.formats.delimited import table_of_rows
from distnoise.table.storage.stored_file import StoredFile, failures_named
from distnoise.table.text.header import SAMPLE_ROWS, find_header, read_header, totals_warning
from distnoise.table.text.text_format import TableSniffer, TextReader

_CELLS_AT_A_TIME = 500_000
_INTEGER_DIGITS = 16  # a sheet's numbers are doubles, which hold no more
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
    margin = [""] * (sheet.start or (0, 0))[1]  # calamine leaves out empty columns on the left
    return ([*margin, *map(_text, row)] for row in sheet.iter_rows(preserve_errors=True))


def _workbook(file: StoredFile) -> CalamineWorkbook:
    with file.open_seekable() as stream:
        return CalamineWorkbook.from_filelike(stream)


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

    def _rows(self, span: Span) -> Iterator[NumberedRow]:
        with failures_named(self.file.name):
            sheet = _workbook(self.file).get_sheet_by_name(self.sheet, load_merged_cells=False)
        return _rows(sheet, span.start, span.stop, len(self.names))

    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in _batches(self._rows(span), len(self.names)):
            yield table_of_rows([row for _, row in batch], self.names, columns)

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        from distnoise.table.formats.xlsx_edit import SheetEdits, rewrite_workbook  # openpyxl is slow to import

        numbers = [number for span in spans for number, _ in self._rows(span)]
        changes = {numbers[row]: change for row, change in edits.take(len(numbers)).items()}
        sheet_edits = SheetEdits(
            self.sheet,
            removed=[number for number, change in changes.items() if change is None],
            cells={
                number: {self.names.index(column) + 1: label for column, label in change.items()}
                for number, change in changes.items()
                if change
            },
        )
        with self.file.open_seekable() as stream:
            rewrite_workbook(stream, sheet_edits, out)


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


def index_xlsx(file: StoredFile, hints: Hints) -> Index:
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
    reader = SheetReader(file, frozenset(), sheet.name, names)
    index = sniffer.index(reader, [Span(start, stop, count)] if count else [], file.fingerprint(), "\t", unnamed)
    return replace(index, warnings=warnings)
