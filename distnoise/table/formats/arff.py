"""Weka's ARFF, dense or sparse, and KEEL's files, which differ from it only in their declarations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distnoise.errors import InputError
from distnoise.table.formats.base import MAX_COLUMNS, Hints, Index
from distnoise.table.formats.delimited import parse_with_arrow, ragged, table_of_rows
from distnoise.table.text.header import column_names
from distnoise.table.text.lines import index_lines
from distnoise.table.text.records import BadRecordError, Block, Syntax, TextFile, matching_rows

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_CELL = re.compile(rf"(?:^|,)\s*+({_QUOTED}(?=\s*(?:,|%|$))|[^,]*?(?=\s*(?:,|\s%|$)))\s*+(?:%.*)?")
_SPACED_CELL = re.compile(rf"({_QUOTED}|[^\s,%]+)|%.*")
_SPARSE_ROW = re.compile(rf"\s*\{{(?:{_QUOTED}|[^}}])*+\}}")
_WEIGHT = re.compile(r"[\s,]+\{\s*[\d.eE+-]+\s*\}\s*(%.*)?$")
_PAIR = re.compile(rf"[{{,]\s*(\d+)\s+({_QUOTED}|[^,}}]*[^,}}\s])")
_ATTRIBUTE = re.compile(rf"^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)[ \t]*(.*)", re.IGNORECASE | re.MULTILINE)
_DATA = re.compile(rb"(?:^|(?<=[\r\n]))[ \t]*@data\b[^\r\n]*", re.IGNORECASE)
_NO_ROW = re.compile(rb"\s*(%.*)?")
_MISSING = ("?", "<null>", "")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@(relation|attribute)\b", re.IGNORECASE)


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\""


def _value(cell: str) -> str | None:
    if _is_quoted(cell):
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
    return None if cell in _MISSING else cell


def _needs_quotes(text: str) -> bool:
    return text in _MISSING or re.search(r"""[\s,'"\\%{}]""", text) is not None


def _spelt(text: str, old: str) -> str:
    if not text:
        return "?"
    by_habit = _is_quoted(old) and not _needs_quotes(old[1:-1])
    if not (by_habit or _needs_quotes(text)):
        return text
    quote = old[0] if _is_quoted(old) else "'"
    text = text.replace("\\", "\\\\").replace(quote, "\\" + quote)
    for letter, character in _ESCAPES.items():
        text = text.replace(character, "\\" + letter)
    return quote + text + quote


@dataclass(frozen=True)
class Arff(Syntax):
    names: tuple[str, ...]
    omitted: tuple[str | None, ...]
    """What a sparse row means by leaving a column out: 0, or the first declared value."""

    def empty_rows(self, block: Block) -> NDArray[np.bool_]:
        is_comment = np.frombuffer(block.data, np.uint8)[block.starts] == ord("%")
        return np.asarray(is_comment | matching_rows(block, _NO_ROW, b" \t%"))

    def texts(self, block: Block, columns: Sequence[str] | None) -> pa.Table:
        columns = self.names if columns is None else columns
        table = None
        if len(self.names) > 1 and not re.search(rb"['\"{%]", block.rows_alone()):
            table = parse_with_arrow(block, self.names, dict.fromkeys(columns, pa.string()), ",")
        if table is None:
            return table_of_rows([self._row(*record) for record in block.records()], self.names, columns)
        trimmed = map(pc.utf8_trim_whitespace, table.columns)
        return pa.table([pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells) for cells in trimmed], columns)

    def _row(self, position: int, record: bytes) -> list[str | None]:
        text = record.decode().strip()
        if not text.startswith("{"):
            row = [_value(cell[1]) for cell in self._dense_cells(text)]
            if len(row) != len(self.names):
                raise ragged(position, len(row), len(self.names))
            return row
        row = list(self.omitted)
        pairs = [pair.groups() for pair in _pairs(text)]
        if not _SPARSE_ROW.match(text) or any(int(column) >= len(row) for column, _ in pairs):
            raise BadRecordError(position, "the sparse row is cut short, or names a column that is not declared.")
        for column, cell in pairs:
            row[int(column)] = _value(cell)
        return row

    def _dense_cells(self, record: str) -> list[re.Match[str]]:
        """Weka parts cells by commas, tabs or spaces, while KEEL's may hold spaces. A row's weight is no cell."""
        weight = _WEIGHT.search(record) if "{" in record else None
        record = record[: weight.start()] if weight else record
        if len(cells := _cells(record)) == len(self.names):
            return cells
        spaced = [cell for cell in _SPACED_CELL.finditer(record) if cell[1]]
        return spaced if len(spaced) == len(self.names) else cells

    def with_cell(self, record: str, column: str, text: str) -> str:
        position = self.names.index(column)
        if not record.lstrip().startswith("{"):
            start, end = self._dense_cells(record)[position].span(1)
            return record[:start] + _spelt(text, record[start:end]) + record[end:]
        pairs = _pairs(record)
        for pair in pairs:
            if int(pair[1]) == position:
                return record[: pair.start(2)] + _spelt(text, pair[2]) + record[pair.end(2) :]
        new = f"{position} {_spelt(text, '')}"
        if earlier := [pair.end() for pair in pairs if int(pair[1]) < position]:
            return f"{record[: earlier[-1]]},{new}{record[earlier[-1] :]}"
        return record.replace("{", "{" + new + "," * bool(pairs), 1)


def _cells(record: str) -> list[re.Match[str]]:
    return list(_CELL.finditer(record))


def _pairs(record: str) -> list[re.Match[str]]:
    """A sparse row's columns and values, without the weight or the comment that may follow."""
    row = _SPARSE_ROW.match(record)
    return list(_PAIR.finditer(record, 0, row.end())) if row else []


def _declared_type(kind: str) -> pa.DataType | None:
    """None for numbers and dates, which are typed by their cells."""
    if kind.startswith("{"):
        return pa.dictionary(pa.int32(), pa.string())
    return pa.string() if kind.lower().startswith("string") else None


def index_arff(text: TextFile, hints: Hints) -> Index:
    for size in (2**16, 2**24):
        head = text.head(4 * MAX_COLUMNS, size)
        if data := _DATA.search(head):
            break
    declared = _ATTRIBUTE.findall(head[: data.start() if data else None].decode("utf-8-sig").replace("\r", "\n"))
    names, _ = column_names([_value(name) or "" for name, _ in declared], hints, text.stored)
    if not data or not declared:
        raise InputError(f"{text.stored.name} has no @attribute lines or no @data line. Check --format.")
    if any(kind.lower().startswith("relational") for _, kind in declared):
        raise InputError(f"{text.stored.name} has a relational attribute. Flatten it into plain columns.")
    omitted = tuple(
        _value(_cells(kind[1:].rpartition("}")[0])[0][1]) if kind.startswith("{") else "0" for _, kind in declared
    )
    types = {
        name: own for name, (_, kind) in zip(names, declared, strict=True) if (own := _declared_type(kind)) is not None
    }
    return index_lines(text, Arff(names, omitted), data.end(), hints, declared=types)
