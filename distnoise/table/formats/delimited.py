"""CSV, TSV and their kin.

A cell is quoted when it starts with a quote and that quote closes at the cell's end. Any other quote is text.
Arrow parses the blocks that keep to RFC 4180, and the patterns here parse the rest.
"""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from distnoise.errors import InputError
from distnoise.table.formats.base import Hints, Index
from distnoise.table.text.header import SAMPLE_ROWS, find_header, read_header
from distnoise.table.text.lines import index_lines
from distnoise.table.text.records import (
    LINE_END,
    BadRecordError,
    Block,
    Positions,
    Syntax,
    TextFile,
    cut,
    matching_rows,
)

_SEPARATORS = "\t;|, "
_DOUBLED = r'"[^"]*+(?:""[^"]*+)*+'
_BACKSLASHED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+'


class _Patterns(NamedTuple):
    cell: re.Pattern[str]
    quoted_cell: re.Pattern[bytes]
    quoted_or_open_cell: re.Pattern[bytes]
    empty_row: re.Pattern[bytes]


@cache
def _patterns(separator: str) -> _Patterns:
    mark = re.escape(separator)
    pad = "" if separator == " " else " *+"
    start, end = rf"(?<![^{mark}\r\n]){pad}", rf"{pad}(?![^{mark}\r\n])"
    doubled, backslashed = rf'({_DOUBLED}"){end}', rf'({_BACKSLASHED}"){end}'
    return _Patterns(
        re.compile(rf"{start}(?:{doubled}|{backslashed})|(?<![^{mark}])[^{mark}]*+", re.DOTALL),
        re.compile(rf'{start}(?:{doubled}|{backslashed}|")'.encode(), re.DOTALL),
        re.compile(rf'{start}(?:{doubled}|{_DOUBLED}\Z()|{backslashed}|{_BACKSLASHED}\Z()|")'.encode(), re.DOTALL),
        re.compile(rf'(?:[{mark} \t\x1a]++|(?<!")" *"(?!"))*+'.encode()),
    )


def parse_with_arrow(
    block: Block,
    names: Sequence[str],
    types: dict[str, pa.DataType],
    separator: str,
    nulls: Sequence[str] = ("",),
    quote: str | bool = '"',
) -> pa.Table | None:
    """The columns in `types`, or None if Arrow cannot parse the block."""
    data = block.rows_alone()
    if data[:3] == codecs.BOM_UTF8:  # Arrow would drop it here, though not further into a block
        return None
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote, newlines_in_values=b'"' in block.data),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=nulls,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None


def table_of_rows(rows: Sequence[Sequence[str | None]], names: Sequence[str], columns: Sequence[str]) -> pa.Table:
    cells = dict(zip(names, zip(*rows, strict=False), strict=False))
    return pa.table({name: empty_as_null(pa.array(cells[name], pa.string())) for name in columns})


def empty_as_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def ragged(position: int, cells: int, columns: int) -> BadRecordError:
    return BadRecordError(position, f"the row has {cells} cell{'s' * (cells != 1)} where the header has {columns}.")


@dataclass(frozen=True)
class Delimited(Syntax):
    separator: str
    names: tuple[str, ...] = ()
    least_cells: int = 0
    """Rows may lack the blank columns that follow the last name."""
    is_padded: bool = False
    header: bytes = b""
    """Files that were joined end to end have it again further down."""
    quote: str | None = None
    """What the user said of quotes: `double` or `none`."""

    def quoted(self, data: bytes, is_last: bool) -> tuple[Positions, bool]:
        if b'"' not in data or self.quote == "none":
            return super().quoted(data, is_last)
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        is_edge = np.zeros(256, bool)
        is_edge[list(f'{self.separator}\r\n"'.encode())] = True
        beside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        if is_edge[codes.take(beside, mode="clip")].all() and not (is_last and len(quotes) % 2):
            return quotes, True
        patterns = _patterns(self.separator)
        positions, is_regular = [], True
        for cell in (patterns.quoted_cell if is_last else patterns.quoted_or_open_cell).finditer(data):
            if not is_last and cell.lastindex in (2, 4):  # it may close in the next block
                positions.append(cell.start())
                break
            if cell.lastindex:
                positions += [cell.start(), cell.end() - 1]
            is_regular &= cell.span(1) == cell.span()
        return np.array(positions, np.intp), is_regular

    def empty_rows(self, block: Block) -> NDArray[np.bool_]:
        empty = matching_rows(block, _patterns(self.separator).empty_row, f'{self.separator} \t"\x1a'.encode())
        for header in (self.header, codecs.BOM_UTF8 + self.header) if self.header else ():
            rows = np.flatnonzero(block.ends - block.starts == len(header))
            rows = rows[np.frombuffer(block.data, np.uint8)[block.starts[rows]] == header[0]]
            for row in rows.tolist():
                empty[row] |= block.data.startswith(header, block.starts[row])
        return empty

    def texts(self, block: Block, columns: Sequence[str] | None) -> pa.Table:
        columns = self.names if columns is None else columns
        types = dict.fromkeys(columns, pa.string())
        quote = self.quote != "none" and '"'
        table = parse_with_arrow(block, self.names, types, self.separator, quote=quote) if block.is_regular else None
        if table is None:
            table = table_of_rows([self._whole_row(*record) for record in block.records()], self.names, columns)
        if self.is_padded:
            table = pa.table([empty_as_null(pc.ascii_trim(cells, " ")) for cells in table.columns], columns)
        return table

    def require_unambiguous(self, block: Block, texts: pa.Table, labels: Sequence[str]) -> None:
        """Two stray quotes make one cell of the rows between them. Each of its lines is then whole, with a class."""
        label = next((name for name in labels if name in self.names), None)
        if label is None or self.quote is not None or b'"' not in block.data:
            return
        codes, mark = np.frombuffer(block.data, np.uint8), self.separator.encode()
        breaks = np.flatnonzero(codes == ord("\n"))
        spanning = np.flatnonzero(breaks.searchsorted(block.ends) > breaks.searchsorted(block.starts))
        classes = set(pc.unique(texts[label]).drop_null().to_pylist()) if len(spanning) else set()
        for position, record in block.only(spanning).records():
            lines = record.splitlines()
            if all(line.count(mark) == len(self.names) - 1 for line in lines) and all(
                line.decode().split(self.separator)[self.names.index(label)] in classes for line in lines
            ):
                raise BadRecordError(
                    position,
                    f"a quote joins this line and the next {len(lines) - 1} into one row, though each looks like a "
                    "row. Pass --quote none if quotes are ordinary characters here, or --quote double if not.",
                )

    def _whole_row(self, position: int, record: bytes) -> list[str]:
        cells, width = self.split(record.decode()), len(self.names)
        if len(cells) < self.least_cells or "".join(cells[width:]).strip():
            problem = ragged(position, len(cells), self.least_cells).problem
            raise BadRecordError(position, f"{problem} Mend the line, or pass --separator or --header-row.")
        return cells + [""] * (width - len(cells))

    def split(self, record: str) -> list[str]:
        if ('"' in record and self.quote != "none") or self.separator == " ":
            return [_unquoted(cell) for cell in self._cells(record)]
        return record.split(self.separator)

    def _cells(self, record: str) -> list[re.Match[str]]:
        cells = list(_patterns(self.separator).cell.finditer(record))
        is_aligned = self.separator == " " and len(cells) != len(self.names)
        return [cell for cell in cells if cell[0]] if is_aligned else cells

    def with_cell(self, record: str, column: str, text: str) -> str:
        position = self.names.index(column)
        if self.quote == "none":
            cells = record.split(self.separator)
            return self.separator.join([*cells[:position], text, *cells[position + 1 :]])
        before = len(record) - len(record.split(self.separator, position)[-1])
        # Only quotes and aligning spaces make it necessary to parse the cells before this one.
        is_plain = self.separator != " " and record.find('"', 0, before) < 0
        cell = (is_plain and _patterns(self.separator).cell.match(record, before)) or self._cells(record)[position]
        start, end = cell.span((cell.lastindex or 0) if self.is_padded else 0)
        if self.is_padded and not cell.lastindex:
            start += len(cell[0]) - len(cell[0].lstrip(" "))
            end = start + len(cell[0].strip(" "))
        quoted_by_habit = cell.lastindex and not self._needs_quotes(_unquoted(cell))
        if cell.lastindex == 2 and '"' in text:
            text = '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
        elif quoted_by_habit or self._needs_quotes(text):
            text = '"' + text.replace('"', '""') + '"'
        return record[:start] + text + record[end:]

    def _needs_quotes(self, text: str) -> bool:
        return not set(f'{self.separator}"\r\n').isdisjoint(text) or (self.separator == " " and not text)


def _unquoted(cell: re.Match[str]) -> str:
    if cell.lastindex == 2:
        return re.sub(r'\\(["\\])', r"\1", cell[2][1:-1])
    return cell[1][1:-1].replace('""', '"') if cell.lastindex else cell[0]


class Dialect(NamedTuple):
    """A separator, with the first rows from the header on as it splits them."""

    merit: tuple[float, ...]
    """Signs that the separator is right, the strongest first."""
    separator: str
    block: Block
    rows: list[list[str]]


def index_delimited(text: TextFile, hints: Hints, separator: str | None) -> Index:
    header_row = hints.options.header_row
    head = text.head(2 * SAMPLE_ROWS + (header_row or 0))
    start = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    if declared := re.compile(rb'"?sep=([ -~\t])"?\1*(\r\n?|\n)', re.IGNORECASE).match(head, start):
        start, separator = declared.end(), separator or declared[1].decode()
    if header_row and header_row > 1:
        line_end = next(islice(LINE_END.finditer(head), header_row - 2, None), None)
        start = line_end.end() if line_end else len(head)
    if (dialect := sniff_dialect(head, start, hints, separator)) is None:
        where = f" from line {header_row} on. Check --header-row" if header_row else ""
        raise InputError(f"{text.stored.name} has no header and no rows{where}.")
    return _index(text, dialect, hints)


def sniff_dialect(head: bytes, start: int, hints: Hints, separator: str | None = None) -> Dialect | None:
    """Try each separator on the UTF-8 text from `start`, and return the best. None if there are no rows."""
    tried: list[Dialect] = []
    for mark in separator or [mark for mark in _SEPARATORS if mark == "," or mark.encode() in head]:
        if mark == " " and any(dialect.merit[0] for dialect in tried):
            break
        if dialect := _try(head[start:], start, mark, hints):
            tried.append(dialect)
    return max(tried, key=lambda dialect: dialect.merit, default=None)


def _try(head: bytes, offset: int, separator: str, hints: Hints) -> Dialect | None:
    syntax = Delimited(separator, quote=hints.options.quote)
    # The head may end inside a quoted cell, whose lines are no rows. Or a title may leave a quote open.
    block = cut(head + b"\n", offset, syntax, is_last=False) or cut(head, offset, syntax, is_last=True)
    block = block.only(slice(SAMPLE_ROWS))
    rows = [syntax.split(record.decode()) for _, record in block.records()]
    if not rows:
        return None
    first = find_header(rows, hints)
    block, rows = block.only(slice(first, None)), rows[first:]
    width = _used_width(rows[0])
    fitting = sum(len(row) >= width >= _used_width(row) or len(row) == len(rows[0]) for row in rows)
    has_label = any(map(hints.is_label, rows[0]))
    # Spaces split any sentence, so they count only where nothing else makes a table.
    splits, share = width > 1 and separator != " ", fitting / len(rows)
    is_table = width > 1 and len(rows) > 1 and share > 0.7
    merit = (splits and has_label, is_table, has_label, splits, share, -block.starts[0], width)
    return Dialect(merit, separator, block, rows)


def _used_width(row: Sequence[str]) -> int:
    return next((position for position in range(len(row), 0, -1) if row[position - 1].strip()), 0)


def _index(text: TextFile, dialect: Dialect, hints: Hints) -> Index:
    _, separator, block, (first, *rows) = dialect
    header_line = next(block.records())[1]
    is_padded = len(first) > 1 and all(
        cell[0].startswith(" ") for cell in Delimited(separator)._cells(header_line.decode())[1:]
    )
    has_header, width = hints.options.header_row != 0, len(first)
    least_cells = (has_header and _used_width(first)) or width
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    if usual >= least_cells and all(_used_width(row) <= min(usual, width) for row in rows):
        width = usual  # separators at the end of only the header, or only the rows
    header = read_header(first, rows, width, hints, text.stored)
    body_start = block.offset + int(block.stops[header.rows - 1] if has_header else block.starts[0])
    syntax = Delimited(separator, header.names, least_cells, is_padded, header_line * has_header, hints.options.quote)
    index = index_lines(text, syntax, body_start, hints, separator=separator, unnamed=header.unnamed)
    return replace(index, warnings=header.warnings + index.warnings)
