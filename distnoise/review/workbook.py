"""The cells of a review sheet as text, however it was saved."""

import csv
import io
import re
import zipfile
from typing import Any

from distnoise.review.choices import folded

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
    for separator in ",;\t":
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        header = next(lines, [])
        if "decision" in map(folded, header):
            return [header, *lines]
    return []


def _workbook(content: bytes) -> dict[str, Grid]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    grids = {}
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        grids[name] = [[cell if type(cell) is str else _text(cell) for cell in row] for row in rows]
    if _has_formulas_without_values(content):
        _show_formulas(content, grids)
    return grids


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(getattr(cell, "value", cell))


def _has_formulas_without_values(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in parts)


def _show_formulas(content: bytes, grids: dict[str, Grid]) -> None:
    """openpyxl saves the text `=x` as a formula without a value, which would pass for no decision."""
    import openpyxl

    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True):
        for row, cells in zip(grids[sheet.title], sheet.iter_rows(values_only=True), strict=False):
            for column, cell in enumerate(cells[: len(row)]):
                if not row[column] and isinstance(cell, str):
                    row[column] = cell
