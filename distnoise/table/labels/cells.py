"""The distinct cells of label columns, and the items inside one cell."""

import ast
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values

Cells = tuple[Any, ...]
"""One row's cells in the label columns, with each list as a tuple."""
Census = Counter[Cells]
_LISTED = re.compile(r"""\s*+("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\d[\d.]*+|true|false)\s*+,?""")
_LIST = re.compile(rf"\s*\[(?:{_LISTED.pattern})*+\s*\]\s*")


def distinct_rows(table: pa.Table) -> tuple[list[Cells], Array]:
    """The distinct rows, and for each row of the table its position among them."""
    codes = np.zeros(table.num_rows, np.int64)
    first = codes[:1]
    for column in table.columns:
        coded = hashable(values.plain(column)).dictionary_encode(null_encoding="encode")
        combined = codes * len(coded.dictionary) + coded.indices.to_numpy()
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    columns = (map(_frozen, values.plain(column).take(first).to_pylist()) for column in table.columns)
    return list(zip(*columns, strict=True)), codes


def hashable(cells: pa.Array) -> pa.Array:
    """Cells that are equal where these are, in a type that Arrow can count."""
    if isinstance(cells, pa.ExtensionArray):
        return hashable(cells.storage)
    if values.is_list(cells.type) and values.kind_of(cells.type.value_type) in ("text", "number"):
        items = cells.cast(pa.list_(pa.string()))
        if not items.flatten().null_count:
            return pc.binary_join(items, "\x1f")
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return pa.array([None if cell is None else repr(cell) for cell in cells.to_pylist()], pa.string())
    return cells


def _frozen(cell: Any) -> Hashable:
    if isinstance(cell, dict):
        return tuple((key, _frozen(item)) for key, item in cell.items())
    return tuple(map(_frozen, cell)) if isinstance(cell, list | tuple) else None if cell != cell else cell


def census_of(tables: Iterable[pa.Table]) -> Census:
    counts = Census()
    for table in tables:
        rows, codes = distinct_rows(table)
        for row, count in zip(rows, np.bincount(codes).tolist(), strict=True):
            counts[row] += count
    return counts


class Item(NamedTuple):
    name: str
    stored: Any
    """As the cell has it: a value of a list, or a part of a text with any quotes."""


def name_of(value: Any) -> str:
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return text if text.isprintable() and "\ufffd" not in text else value.hex()
    if isinstance(value, tuple):
        return "[" + ", ".join(map(name_of, value)) + "]"
    return json.dumps(value) if isinstance(value, bool) else str(value)


def is_written_list(cell: Any) -> bool:
    """Whether it is a text like `["a", "b"]` or `[1]`, as JSON, Python and NumPy write lists."""
    return isinstance(cell, str) and _LIST.fullmatch(cell) is not None


def items_in(cell: Any, separator: str = "") -> Sequence[Item]:
    """Those of a list, of a list written as text, or of a text with a separator. Any other cell is one item."""
    if isinstance(cell, tuple):
        return [Item(name_of(value), value) for value in cell if value is not None]
    if is_written_list(cell):
        return [Item(_unquoted(token), token) for token in _LISTED.findall(cell)]
    if isinstance(cell, str) and separator:
        return [Item(part, part) for part in map(str.strip, cell.split(separator)) if part]
    return [] if cell is None else [Item(name_of(cell), cell)]


def _unquoted(token: str) -> str:
    if token[0] not in "\"'":
        return token
    try:
        return str(json.loads(token) if token[0] == '"' else ast.literal_eval(token))
    except (ValueError, SyntaxError):
        return token[1:-1]
