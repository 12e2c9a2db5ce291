"""The unit of reading: a run of consecutive rows that one task can stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

BATCH_ROWS = 65_536
BATCH_CELLS = 4_000_000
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
        yield table.slice(start, step)


def cells_per_row(table: pa.Table) -> int:
    """Count each number of a list column as a cell, going by the first rows."""
    cells = 0
    for column in table.slice(0, 64).columns:
        is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        cells += max((len(cell) for cell in column if cell.is_valid), default=1) if is_list else 1
    return cells
