"""Write a table in another format than its own, which can only be read, and check the result."""

import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from distnoise.table import values
from distnoise.table.formats.base import WouldChangeError

EXPORTED_FORMATS = ("csv", "parquet", "xlsx")


def export(table: pa.Table, path: Path, file_format: str) -> None:
    """Write the table, read it back, and raise WouldChangeError if a cell differs."""
    table = pa.table([values.plain(cells) for cells in table.columns], table.column_names)
    if not {"csv": _as_csv, "parquet": _as_parquet, "xlsx": _as_xlsx}[file_format](table, path):
        raise WouldChangeError(f"cells that {file_format} cannot hold. End --out with .parquet")


def _as_parquet(table: pa.Table, path: Path) -> bool:
    pq.write_table(table, path)
    return bool(pq.ParquetFile(path).read().cast(table.schema).equals(table))


def _as_csv(table: pa.Table, path: Path) -> bool:
    pyarrow.csv.write_csv(table, path)
    types = pyarrow.csv.ConvertOptions(
        column_types=table.schema, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return bool(pyarrow.csv.read_csv(path, parse_options=parsing, convert_options=types).equals(table))


def _as_xlsx(table: pa.Table, path: Path) -> bool:
    import xlsxwriter

    def stored(cell: Any) -> Any:
        """Dates go as text, which holds any year and any fraction of a second."""
        is_time = isinstance(cell, datetime.date | datetime.time | datetime.timedelta)
        return "" if cell is None else str(cell) if is_time else cell

    rows = [table.column_names, *([*map(stored, row)] for row in zip(*table.to_pydict().values(), strict=True))]
    with xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            for column, cell in enumerate(row):
                if cell != "":
                    (sheet.write_string if isinstance(cell, str) else sheet.write)(number, column, cell)
    with path.open("rb") as stream:
        written = CalamineWorkbook.from_filelike(stream).get_sheet_by_index(0).to_python(skip_empty_area=False)
    return len(written) == len(rows) and all(all(map(_is_kept, *pair)) for pair in zip(rows, written, strict=True))


def _is_kept(cell: Any, written: Any) -> bool:
    """A sheet's numbers have 16 digits."""
    return bool(cell == written or (isinstance(cell, float) and float(f"{cell:.16G}") == written))
