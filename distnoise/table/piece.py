"""The unit of reading: a run of consecutive rows that one task can stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array

BATCH_ROWS = 65_536
BATCH_CELLS = 4_000_000
BATCH_BYTES = 64 * 2**20
BATCHES_A_PIECE = 2


def batch_rows(cells_per_row: int) -> int:
    """How many rows to hold at a time, so that memory does not grow with a table's width."""
    return max(1, min(BATCH_ROWS, BATCH_CELLS // max(1, cells_per_row)))


@dataclass(frozen=True)
class Piece(ABC):
    """Consecutive rows of an input. Each format cuts its pieces elsewhere, so no verdict may depend on the cuts."""

    source: str
    """The file's name as the verdicts show it; empty for a frame."""
    first_row: int
    """Position of the first row among the data rows of its file or frame."""
    rows: int

    @abstractmethod
    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows in order, in tables of bounded size that all have the input's schema."""


@dataclass(frozen=True)
class SlicePiece(Piece):
    """Some rows of a table in memory. Pieces share the whole, as a pickled slice would carry it all."""

    whole: pa.Table

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        table = self.whole.slice(self.first_row, self.rows)
        return in_batches(table if columns is None else table.select(columns))


def in_pieces(table: pa.Table) -> list[Piece]:
    return [SlicePiece("", start, rows, table) for start, rows in runs_of(table.num_rows, cells_per_row(table))]


def runs_of(rows: int, cells_per_row: int) -> list[tuple[int, int]]:
    """The first row and the length of each piece of a table in memory."""
    step = BATCHES_A_PIECE * batch_rows(cells_per_row)
    return [(start, min(step, rows - start)) for start in range(0, max(rows, 1), step)]


def in_batches(table: pa.Table) -> Iterator[pa.Table]:
    step = batch_rows(cells_per_row(table))
    for start in range(0, table.num_rows, step):
        batch = table.slice(start, step)
        coded = [chunk for cells in batch.columns for chunk in cells.chunks if pa.types.is_dictionary(chunk.type)]
        if sum(longest_cell(chunk) * len(chunk) for chunk in coded) <= BATCH_BYTES:
            yield batch
            continue
        fewer = rows_that_fit(sum(map(text_sizes, batch.columns), start=np.zeros(batch.num_rows)))
        yield from (batch.slice(first, fewer) for first in range(0, batch.num_rows, fewer))


def text_sizes(column: pa.ChunkedArray) -> Array:
    """The bytes that each cell of text takes once it is decoded from its dictionary. Other cells count as 0."""

    def sizes(cells: pa.Array) -> Array:
        if pa.types.is_dictionary(cells.type):
            return np.asarray(np.r_[sizes(cells.dictionary), 0][cells.indices.cast(pa.int64()).fill_null(-1)])
        if cells.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            return np.asarray(pc.binary_length(cells).fill_null(0))
        return np.zeros(len(cells), np.int64)

    return np.concatenate([np.empty(0, np.int64), *map(sizes, column.chunks)])


def longest_cell(cells: pa.Array) -> int:
    """The bytes of the longest text in a dictionary-encoded array, which may lie inside lists and structs."""
    if pa.types.is_dictionary(cells.type):
        return int(text_sizes(pa.chunked_array([cells.dictionary])).max(initial=0))
    if pa.types.is_struct(cells.type):
        return sum(map(longest_cell, cells.flatten()))
    inner = getattr(cells, "storage", getattr(cells, "values", None))
    return 0 if inner is None else longest_cell(inner)


def rows_that_fit(sizes: Array) -> int:
    """How many of the rows with these sizes may be taken at a time, anywhere, within BATCH_BYTES."""
    ends, rows = np.r_[0, sizes.cumsum()], max(1, len(sizes))
    while rows > 1 and (ends[rows:] - ends[:-rows]).max() > BATCH_BYTES:
        rows //= 2
    return rows


def cells_per_row(table: pa.Table) -> int:
    """Count each number of a list column as a cell, going by the first rows."""
    cells = 0
    for column in table.slice(0, 64).columns:
        is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        cells += max((len(cell) for cell in column if cell.is_valid), default=1) if is_list else 1
    return cells
