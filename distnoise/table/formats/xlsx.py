"""Excel workbooks. One sheet is the table, and a formula's cell is its stored result."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, BinaryIO

import openpyxl
import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Edits, Hints, Index, Span
from distnoise.table.formats.delimited import table_of_rows
from distnoise.table.formats.xlsx_edit import SheetEdits, rewrite_workbook
from distnoise.table.storage.stored_file import StoredFile, failures_named
from distnoise.table.text.header import (
    SAMPLE_ROWS,
    column_names,
    find_header,
    holds_totals,
    holds_units,
    skipped_row_warning,
)
from distnoise.table.text.text_format import TableSurvey, TextReader

_CELLS_AT_A_TIME = 500_000
NumberedRow = tuple[int, list[str]]


@contextmanager
def _workbook(file: StoredFile) -> Iterator[Any]:
    # openpyxl warns of the features that it would lose on saving, and nothing is saved through it.
    warnings.filterwarnings("ignore", module=r"openpyxl\.")
    with failures_named(file.name), file.open_seekable() as stream:
        yield openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)


class _Fraction(str):
    """A number that the sheet stores as one. Its point is a decimal point, whatever other cells use."""


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else _Fraction(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        return _text(value.total_seconds())
    return "" if value is None else str(value)


def _rows(sheet: Any, start: int = 1, stop: int | None = None, width: int | None = None) -> Iterator[NumberedRow]:
    """The rows that are not empty, with their numbers in the sheet."""
    sheet.reset_dimensions()  # some programs store a wrong size
    for number, values in enumerate(sheet.iter_rows(start, stop and stop - 1, 1, width, values_only=True), start):
        row = list(map(_text, values))
        if "".join(row).strip():
            yield number, row


def _batches(rows: Iterator[NumberedRow], width: int) -> Iterator[list[NumberedRow]]:
    while batch := list(islice(rows, max(1, _CELLS_AT_A_TIME // width))):
        yield batch


@dataclass(frozen=True)
class SheetReader(TextReader):
    sheet: str
    names: tuple[str, ...]

    def _rows(self, span: Span) -> Iterator[NumberedRow]:
        with _workbook(self.file) as workbook:
            yield from _rows(workbook[self.sheet], span.start, span.stop, len(self.names))

    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in _batches(self._rows(span), len(self.names)):
            yield table_of_rows([row for _, row in batch], self.names, columns)

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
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


def _top(sheet: Any, hints: Hints) -> list[NumberedRow]:
    """The first rows from the header on."""
    header_row = hints.options.header_row
    rows = list(islice(_rows(sheet, header_row or 1), SAMPLE_ROWS))
    return rows[find_header([row for _, row in rows], hints) :] if rows and header_row is None else rows


def _choose_sheet(workbook: Any, hints: Hints, file: StoredFile) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if (wanted := hints.options.sheet) is not None:
        by_position = {str(position): sheet for position, sheet in enumerate(sheets.values(), 1)}
        if (sheet := (by_position | sheets).get(str(wanted))) is None:
            raise InputError(f"{file.name} has no sheet {wanted!r}. Pass --sheet with one of {list(sheets)}.")
        return sheet
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"] or workbook.worksheets
    tops = {sheet.title: _top(sheet, hints) for sheet in visible}
    tables = [title for title, top in tops.items() if len(top) > 1 and len(top[0][1]) > 1]
    labelled = [title for title in tables if any(map(hints.is_label, tops[title][0][1]))]
    if len(labelled or tables) > 1:
        raise InputError(f"{file.name} has tables on several sheets. Pass --sheet with one of {labelled or tables}.")
    return sheets[(labelled or tables or [title for title in tops if tops[title]] or list(tops))[0]]


def index_xlsx(file: StoredFile, hints: Hints) -> Index:
    with _workbook(file) as workbook:
        sheet = _choose_sheet(workbook, hints, file)
        top = _top(sheet, hints)
        if not top:
            raise InputError(f"{file.name} has no header and no rows on sheet {sheet.title!r}.")
        has_header = hints.options.header_row != 0
        width = max(position for _, row in top for position, cell in enumerate(row, 1) if cell.strip())
        typed = [name.strip() for name in top[0][1]] if has_header else []
        names, unnamed = column_names((typed + [""] * width)[:width], hints, file)
        has_units = has_header and holds_units([row for _, row in top[1:]], names, hints)
        skipped = ["the row of units below the header"] * has_units
        start = stop = top[has_units][0] + has_header
        survey, count = TableSurvey(file, hints, names), 0
        held: list[NumberedRow] = []
        for batch in chain(_batches(_rows(sheet, start, width=width), width), [[]]):
            if held and not batch and holds_totals(held[-1][1], names, hints):
                held.pop()
                skipped.append("the row of totals at the end")
            if held:
                rows = [row for _, row in held]
                for name, cells in zip(names, zip(*rows, strict=True), strict=True):
                    if _Fraction in map(type, cells):
                        survey.rule_out_decimal_comma(name)
                survey.add(survey.look_at(table_of_rows(rows, names, names)))
                stop, count = held[-1][0] + 1, count + len(held)
            held = batch
    reader = SheetReader(file, frozenset(), sheet.title, names)
    index = survey.index(reader, [Span(start, stop, count)] if count else [], file.fingerprint(), "\t", unnamed)
    return replace(index, warnings=[skipped_row_warning(file, what) for what in skipped])
