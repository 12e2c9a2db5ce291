"""The cells of a review sheet as text, however it was saved."""

import csv
import io
import re
import zipfile

from python_calamine import CalamineWorkbook

from distnoise.table.formats.base import Hints
from distnoise.table.formats.delimited import sniff_dialect
from distnoise.table.formats.xlsx import sheet_rows
from distnoise.table.options import ReadOptions

Grid = list[list[str]]
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FORMULA_WITHOUT_VALUE = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")


def read_grids(content: bytes) -> dict[str, Grid]:
    """Each worksheet by name, or the one table of a CSV file. Raises ValueError if it is neither."""
    try:
        return _workbook(content) if content.startswith(_WORKBOOK_SIGNATURES) else {"": _csv(content)}
    except Exception as error:  # The readers have no common error.
        raise ValueError(str(error)) from error


def _csv(content: bytes) -> Grid:
    # Only a few columns matter, so a stray byte among the user's cells need not stop the reading.
    text = content.decode("utf-8-sig", errors="replace")
    dialect = sniff_dialect(text.encode(), 0, Hints(("decision",), (), ReadOptions(header_row=1)))
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=dialect.separator)) if dialect else []


def _workbook(content: bytes) -> dict[str, Grid]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    grids = {name: list(sheet_rows(book.get_sheet_by_name(name, load_merged_cells=False))) for name in book.sheet_names}
    if _has_formulas_without_values(content):
        _show_formulas(content, grids)
    return grids


def _has_formulas_without_values(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in parts)


def _show_formulas(content: bytes, grids: dict[str, Grid]) -> None:
    """Fill in formulas that have no stored result, as openpyxl saves the text `=x`. calamine reads them as empty."""
    import openpyxl

    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True):
        for row, cells in zip(grids[sheet.title], sheet.iter_rows(values_only=True), strict=False):
            for column, cell in enumerate(cells[: len(row)]):
                if not row[column] and isinstance(cell, str):
                    row[column] = cell
