"""JSON Lines: an object on each line. A nested object gives columns named `outer.inner`."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import pyarrow as pa

from distnoise.table.formats.base import MAX_COLUMNS, Hints, Index
from distnoise.table.formats.delimited import empty_as_null
from distnoise.table.text.lines import index_lines
from distnoise.table.text.records import BadRecordError, Block, Syntax, TextFile

# Numbers stay as they were typed, so that their columns are typed by the same rules as a CSV's.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_PUNCTUATION = re.compile(r"\s*[{:,]?\s*")
_BARE = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false")


@dataclass(frozen=True)
class JsonLines(Syntax):
    names: tuple[str, ...] = ()
    omits_empty_columns: ClassVar[bool] = True

    def texts(self, block: Block, columns: Sequence[str] | None) -> pa.Table:
        rows = [_object(*record) for record in block.records()]
        if any(dict in map(type, row.values()) for row in rows):
            rows = [dict(_flattened(row)) for row in rows]
        if columns is None:
            columns = list(dict.fromkeys(chain.from_iterable(rows)))
            if len(columns) > MAX_COLUMNS:
                raise BadRecordError(block.offset, f"the rows from here on have over {MAX_COLUMNS:,} keys, the limit.")
        return pa.table({name: _column([row.get(name) for row in rows]) for name in columns})

    def with_cell(self, record: str, column: str, text: str, is_number: bool) -> str:
        start, end = _find(record, 0, column) or (0, 0)
        old = record[start:end]
        is_bare = is_number if old in ("", "null", '""') else not old.startswith('"')
        if not text:
            text = "null"
        elif not (is_bare and _BARE.fullmatch(text)):
            text = json.dumps(text, ensure_ascii="\\u" in record)
        if old:
            return record[:start] + text + record[end:]
        before, _, after = record.rpartition("}")
        comma = "" if before.strip() == "{" else ", "
        return f"{before}{comma}{json.dumps(column)}: {text}}}{after}"


def _object(position: int, record: bytes) -> dict[str, Any]:
    try:
        row = _DECODER.decode(record.decode())
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise BadRecordError(position, "this is not one whole JSON object. JSON Lines has an object on each line.")
    return row


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _column(values: list[Any]) -> pa.Array:
    try:
        cells = pa.array(values, pa.string())
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        cells = pa.array([None if value is None else _text(value) for value in values], pa.string())
    return empty_as_null(cells)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(item if type(item) is str else _text(item) for item in value) + "]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _find(record: str, position: int, column: str) -> tuple[int, int] | None:
    """Where the column's value lies in the object at the position. Of equal keys, the last counts."""
    found = None
    while record[position := _skip(record, position)] != "}":
        key, position = _DECODER.raw_decode(record, position)
        start = _skip(record, position)
        value, position = _DECODER.raw_decode(record, start)
        if key == column:
            found = start, position
        elif isinstance(value, dict) and column.startswith(f"{key}."):
            found = _find(record, start, column[len(key) + 1 :]) or found
    return found


def _skip(record: str, position: int) -> int:
    match = _PUNCTUATION.match(record, position)
    return match.end() if match else position


def index_jsonl(text: TextFile, hints: Hints) -> Index:
    body_start = len(codecs.BOM_UTF8) if text.head(1).startswith(codecs.BOM_UTF8) else 0
    return index_lines(text, JsonLines(), body_start, hints)
