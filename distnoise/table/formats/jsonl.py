"""JSON objects, on a line each or in one array. A nested object gives columns named `outer.inner`."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import MAX_COLUMNS, Edits, Hints, Index, Span, WouldChangeError
from distnoise.table.formats.delimited import empty_as_null
from distnoise.table.piece import BATCH_ROWS
from distnoise.table.storage.stored_file import StoredFile
from distnoise.table.text.lines import index_lines, require_edited_blocks
from distnoise.table.text.records import BadRecordError, Block, Syntax, TextFile
from distnoise.table.text.text_format import TableSniffer, TextReader

# Numbers stay as they were typed, so that their columns are typed by the same rules as a CSV's.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_PUNCTUATION = re.compile(r"\s*[{:,]?\s*")
_COMMA = re.compile(r"\s*,?\s*")
_JSON_TYPES = {'"': "string", "[": "list", "t": "boolean", "f": "boolean", "n": "null"}
_FITS = {"number": r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", "boolean": "true|false", "list": r"(?s)\[.*\]"}
LABEL_STUDIO = "annotations.result.value.choices"


def _json_type(token: str) -> str:
    return _JSON_TYPES.get(token[0], "number")


@dataclass(frozen=True)
class JsonObjects(Syntax):
    labels: tuple[str, ...]
    """A label that is a list keeps its JSON text. One inside a list of objects is that of the first to have it."""
    names: tuple[str, ...] = ()
    omits_empty_columns: ClassVar[bool] = True

    def _rows(self, block: Block) -> list[dict[str, Any]]:
        rows = [_object(*record) for record in block.records()]
        if any("." in label for label in self.labels) or any(dict in map(type, row.values()) for row in rows):
            return [dict(self._flattened(row)) for row in rows]
        return rows

    def _flattened(self, row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in row.items():
            if isinstance(value, dict):
                yield from self._flattened(value, f"{prefix}{key}.")
            elif isinstance(value, list) and any(label.startswith(f"{prefix}{key}.") for label in self.labels):
                items = (dict(self._flattened(item, f"{prefix}{key}.")) for item in value if isinstance(item, dict))
                yield from next((item for item in items if item.keys() & self.labels), {}).items()
            else:
                yield prefix + key, value

    def texts(self, block: Block, columns: Sequence[str] | None) -> pa.Table:
        rows = self._rows(block)
        if columns is None:
            columns = list(dict.fromkeys(chain.from_iterable(rows)))
            if len(columns) > MAX_COLUMNS:
                raise BadRecordError(block.offset, f"the rows from here on have over {MAX_COLUMNS:,} keys, the limit.")
        for label in set(self.labels).intersection(columns):
            for row, (_, record) in zip(rows, block.records(), strict=True):
                if isinstance(row.get(label), list):
                    row[label] = _token(record.decode(), label)
        return pa.table({name: _column([row.get(name) for row in rows]) for name in columns})

    def with_cell(self, record: str, column: str, text: str) -> str:
        """`text` is JSON."""
        if place := _find(record, 0, column):
            return record[: place[0]] + text + record[place[1] :]
        parent, _, key = column.rpartition(".")
        start, end = (parent and _find(record, 0, parent)) or (0, 0)
        if not record.startswith("{", start) or not end:
            if column.partition(".")[0] in _DECODER.decode(record):
                raise WouldChangeError(f"the form of a row that has no place for {column!r}")
            start, end, key = 0, record.rindex("}") + 1, column
        comma = "" if record[start : end - 1].strip() == "{" else ", "
        return f"{record[: end - 1]}{comma}{json.dumps(key)}: {text}{record[end - 1 :]}"

    def editor(self, blocks: Callable[[], Iterable[Block]]) -> Callable[[str, str, str], str]:
        known = {label: _Tokens(blocks(), label) for label in self.labels}
        return lambda record, column, text: self.with_cell(record, column, known[column].spelling(text, record))

    def comparable(self, block: Block, labels: Sequence[str]) -> pa.Table:
        others = [repr([cell for cell in row.items() if cell[0] not in labels]) for row in self._rows(block)]
        return pa.table([*self.texts(block, labels).columns, others], [*labels, "(other keys)"])

    def type_checker(self, blocks: Callable[[], Iterable[Block]]) -> Callable[[Block, Sequence[str]], None]:
        known = {label: _Tokens(blocks(), label) for label in self.labels}

        def check(edited: Block, labels: Sequence[str]) -> None:
            for label in labels:
                tokens = {_token(record.decode(), label) or "null" for _, record in edited.records()} - {"null"}
                if not all(map(known[label].has_type, set(map(_json_type, tokens)))):
                    raise WouldChangeError(f"the JSON type of {label!r}")

        return check


class _Tokens:
    """How a file spells the values of one column in JSON. It is read only as far as each question needs."""

    def __init__(self, blocks: Iterable[Block], column: str) -> None:
        self._unread = (_token(record.decode(), column) for block in blocks for _, record in block.records())
        self._by_text: dict[str, str] = {}
        self._types: dict[str, None] = {}

    def _read_until(self, is_answered: Callable[[], bool]) -> bool:
        while not is_answered():
            if (token := next(self._unread, None)) is None:
                return False
            if token not in ("", "null", '""'):
                self._by_text.setdefault(_DECODER.decode(token) if token.startswith('"') else token, token)
                self._types[_json_type(token)] = None
        return True

    def has_type(self, json_type: str) -> bool:
        """A file without any label, among others that have them, allows every type."""
        return self._read_until(lambda: json_type in self._types) or not self._types

    def spelling(self, text: str, record: str) -> str:
        """As the file first spells this value, or else in a type that its other values have."""
        if not text:
            return "null"
        if self._read_until(lambda: text in self._by_text):
            return self._by_text[text]
        is_bare = any(re.fullmatch(_FITS[own], text) for own in self._types or _FITS if own in _FITS)
        return text if is_bare else json.dumps(text, ensure_ascii="\\u" in record)


def _object(position: int, record: bytes) -> dict[str, Any]:
    try:
        row = _DECODER.decode(record.decode())
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise BadRecordError(
            position, "this is not one whole JSON object. Give each row as an object, on its own line or in one array."
        )
    return row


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


def _token(record: str, column: str) -> str:
    """The JSON text of a column's value; empty if the record lacks it."""
    start, end = _find(record, 0, column) or (0, 0)
    return record[start:end]


def _find(record: str, position: int, column: str) -> tuple[int, int] | None:
    """Where the column's value lies in the object at the position. Of equal keys, the last counts."""
    found = None
    while record[position := _skip(record, position)] != "}":
        key, position = _DECODER.raw_decode(record, position)
        start = _skip(record, position)
        value, position = _DECODER.raw_decode(record, start)
        if key == column:
            found = start, position
        elif isinstance(value, dict | list) and column.startswith(f"{key}."):
            objects = [start] if isinstance(value, dict) else [own for own, _ in _items(record, start)]
            inside = (_find(record, own, column[len(key) + 1 :]) for own in objects if record[own] == "{")
            found = next(filter(None, inside), found)
    return found


def _skip(record: str, position: int, punctuation: re.Pattern[str] = _PUNCTUATION) -> int:
    match = punctuation.match(record, position)
    return match.end() if match else position


def _items(text: str, position: int) -> Iterator[tuple[int, int]]:
    """Where each item of the array that opens at `position` starts and ends."""
    end = position + 1
    while not text.startswith("]", start := _skip(text, end, _COMMA)):
        end = _DECODER.raw_decode(text, start)[1]
        yield start, end


def index_jsonl(text: TextFile, hints: Hints) -> Index:
    body_start = len(codecs.BOM_UTF8) if text.head(1).startswith(codecs.BOM_UTF8) else 0
    return index_lines(text, JsonObjects(hints.labels), body_start, hints)


class _Array(NamedTuple):
    records: list[str]
    around: list[str]
    """What comes before the first record, between each two, and after the last."""

    @classmethod
    def of(cls, file: TextFile) -> "_Array":
        with file.lines_named(), file.open() as stream:
            text = stream.read().decode()
            try:
                places = list(_items(text, text.index("[")))
                end = places[-1][1] if places else text.index("[") + 1
                if text[end:].strip() != "]":
                    raise json.JSONDecodeError("", text, end)
            except json.JSONDecodeError as error:
                raise BadRecordError(len(text[: error.pos].encode()), "this is not one whole JSON array.") from None
            if stray := [start for start, _ in places if text[start] != "{"]:
                raise BadRecordError(len(text[: stray[0]].encode()), "this item is no object, as each row has to be.")
        edges = [0, *chain.from_iterable(places), len(text)]
        parts = [text[start:end] for start, end in pairwise(edges)]
        return cls(parts[1::2], parts[::2])

    def blocks(self) -> Iterator[Block]:
        for first in range(0, len(self.records), BATCH_ROWS):
            records = [record.encode() for record in self.records[first : first + BATCH_ROWS]]
            ends = np.cumsum(list(map(len, records)))
            yield Block(b"".join(records), 0, np.r_[0, ends[:-1]], ends, ends, is_regular=True)


@dataclass(frozen=True)
class JsonArrayReader(TextReader):
    """An array has no places to cut it at, so it is read whole."""

    text: TextFile
    syntax: JsonObjects

    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (self.syntax.texts(block, columns) for block in _Array.of(self.text).blocks())

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        array = _Array.of(self.text)
        spell, with_cell = self.speller(spans, labels), self.syntax.editor(array.blocks)
        changes, parts = edits.take(len(array.records)), [array.around[0]]
        for row, record in enumerate(array.records):
            if (change := changes.get(row, {})) is not None:
                for column, label in change.items():
                    record = with_cell(record, column, spell(column, label))
                parts += [array.around[row] if len(parts) > 1 else "", record]
        out.write(self.text.encoded("".join([*parts, *array.around[1:][-1:]]).encode()))

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        new = _Array.of(replace(self.text, stored=written))
        require_edited_blocks(self, self.syntax, _Array.of(self.text).blocks, labels, edits, new.blocks())


def index_json_array(text: TextFile, hints: Hints) -> Index:
    syntax, sniffer, rows = JsonObjects(hints.labels), TableSniffer(text.stored, hints, ()), 0
    for block in _Array.of(text).blocks():
        texts = syntax.texts(block, None)
        lacks_label = not any(map(hints.is_label, texts.column_names)) or hints.is_label("annotations")
        if hints.labels and lacks_label and not rows and b'"from_name"' in block.data and b'"choices"' in block.data:
            raise InputError(f"{text.stored.name} is an export of Label Studio. Pass --label {LABEL_STUDIO}.")
        sniffer.add(sniffer.sniff(texts))
        rows += len(block)
    reader = JsonArrayReader(text.stored, frozenset(), text, syntax)
    index = sniffer.index(reader, [Span(0, rows, rows)] if rows else [], text.stored.fingerprint(), None, frozenset())
    return replace(index, omits_empty_columns=True)
