"""What every format provides, and the limits that they share."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, BinaryIO, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError, folded_name
from distnoise.table.options import ReadOptions
from distnoise.table.storage.stored_file import MEGABYTE, StoredFile
from distnoise.threads import Later

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 16 * MEGABYTE
PIECE_ROWS = 131_072
PIECE_BYTES = 64 * MEGABYTE
HEAVY_CELL_BYTES = 1024
"""An ignored column with longer cells is not read even for the review sheet."""
UNREAD = pa.binary(0)
"""The type of a column that a scan has no use for. Its cells are never read, and appear as nulls."""


@dataclass(frozen=True)
class Hints:
    """What the user has said that helps to read a file: its label and ID columns, and the read options."""

    labels: tuple[str, ...]
    as_text: tuple[str, ...]
    options: ReadOptions
    kept_bytes: int = 0
    """How much of a file's parsed cells may stay in memory."""
    has_spare_core: bool = False
    ignored: tuple[str, ...] = ()
    """Columns that are no features. A reader gives them only where that is cheap, for a reviewer to see."""
    is_only_file: bool = True

    @cached_property
    def _folded_labels(self) -> frozenset[str]:
        return frozenset(map(folded_name, self.labels))

    def is_label(self, name: str) -> bool:
        return folded_name(name) in self._folded_labels

    def is_id(self, name: str) -> bool:
        return folded_name(name) in map(folded_name, self.as_text)

    def is_ignored(self, name: str) -> bool:
        return name in self.ignored and not (self.is_label(name) or self.is_id(name))


class Span(NamedTuple):
    """A run of rows, between two positions in the format's own unit: bytes, row groups or sheet rows."""

    start: int
    stop: int
    rows: int


Change = dict[str, Any] | None
"""A row's new labels by column, or None to leave the row out."""
Edit = tuple[int, str, bool, Any]
"""A row, a label column, whether to leave the row out, and otherwise its new label."""


def edits_in(tables: Iterable[pa.Table]) -> Iterator[Edit]:
    batches = (batch for table in tables for batch in table.select(["row", "column", "remove", "label"]).to_batches())
    return chain.from_iterable(zip(*batch.to_pydict().values(), strict=True) for batch in batches)


class WouldChangeError(Exception):
    """An output differs from its input by more than its edits. The text says in what, and quotes no cell."""


class Edits:
    """A stream of relabellings and removals in row order, from which a rewriter takes those for its next rows."""

    def __init__(self, edits: Iterable[Edit], labels: Sequence[str]) -> None:
        self._labels = set(labels)
        self._edits = iter(edits)
        self._next = next(self._edits, None)
        self._position, self._latest = 0, -1

    def take(self, rows: int) -> dict[int, Change]:
        """The changes to the next `rows` rows, in order, by position among them."""
        changes: dict[int, Change] = {}
        while self._next is not None and self._next[0] < self._position + rows:
            row, column, remove, label = self._next
            if row < max(0, self._latest):
                raise ValueError("Edits must come in ascending order of rows.")
            self._latest = row
            if remove:
                changes[row - self._position] = None
            elif column not in self._labels:
                raise ValueError(f"An edit names {column!r}, which is not among the labels.")
            elif (change := changes.setdefault(row - self._position, {})) is not None:
                change[column] = label
            self._next = next(self._edits, None)
        self._position += rows
        return changes

    @property
    def last_row(self) -> int:
        """The furthest row that an edit has named so far."""
        return self._latest if self._next is None else int(self._next[0])


@dataclass(frozen=True)
class Reader(ABC):
    """All that a worker needs to read one file. It holds no cells."""

    file: StoredFile
    stores_types: ClassVar[bool] = True
    """Whether the format stores column types, as Parquet does, or they are inferred from text."""

    @property
    def read_only_format(self) -> str | None:
        """What to call the file, if its format is not written back. It then has `whole_table` and no `rewrite`."""
        return None

    @abstractmethod
    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        """Yield the span's rows, a bounded number at a time, with these columns in these types."""

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        """Write the whole file again, uncompressed. `labels` has the types that the new labels come in."""
        raise NotImplementedError

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        """Read what `rewrite` wrote, and raise WouldChangeError unless it is this file with just these edits."""
        raise NotImplementedError

    def whole_table(self, spans: Sequence[Span], schema: pa.Schema) -> pa.Table:
        """Every cell of a file in a read-only format, to be written in another."""
        raise NotImplementedError


@dataclass(frozen=True)
class Index:
    """What the first pass over a file found: its columns, where it can be cut, and how to read it."""

    reader: Reader
    schema: pa.Schema
    spans: list[Span]
    fingerprint: str | Later[str]
    valueless: frozenset[str] = frozenset()
    """Columns with only empty or NA-like cells here, which take the type that other files give them."""
    optional: frozenset[str] = frozenset()
    """Columns with no name and no cells. They count only if another file fills them."""
    omits_empty_columns: bool = False
    warnings: list[str] = field(default_factory=list)


def check_width(columns: int, file: StoredFile) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{file.name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Leave some out, or store a vector as one Parquet list column."
        )


def check_cell_sizes(table: pa.Table, file: StoredFile, ignored: Container[str] = ()) -> None:
    if table.get_total_buffer_size() <= MAX_CELL_BYTES:
        return
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_text = column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        if is_text and name not in ignored and (pc.max(pc.binary_length(column)).as_py() or 0) > MAX_CELL_BYTES:
            raise InputError(
                f"{file.name}: a cell in column {name!r} is over the limit of "
                f"{MAX_CELL_BYTES // MEGABYTE} MB. Shorten it, or leave the column out with --ignore."
            )
