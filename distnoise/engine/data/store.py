"""Where rows lie, and the seeded sample that methods learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import Decision, decision_table
from distnoise.engine.settings import PROBABILITIES, SAMPLE_CELLS, Settings
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.labels.forms import LabelForm
from distnoise.table.piece import Piece, cells_per_row, text_sizes
from distnoise.table.sources.dask_partitions import FramePiece
from distnoise.table.sources.probabilities import Probabilities
from distnoise.threads import in_threads

if TYPE_CHECKING:
    from distnoise.table.sources.embeddings import Embedder

SHARD_ABOVE_ROWS = 100_000
SHARDS = 4
STRIPE_ROWS = 100_000
SAMPLED_STRIPES = 200
BYTES_A_CELL = 8


@dataclass(frozen=True)
class Store:
    """Rows that one task may read all of: a set of files, a table in memory, or one Dask partition."""

    pieces: list[Piece]
    schema: pa.Schema
    number: int = 0
    """Its place among the job's stores."""
    first_row: int = 0
    """How many rows the earlier stores have."""
    shards: int = 1
    """The sample is dealt at random into this many partitions, so that each has a fair mix of classes."""
    weight: float = 1.0
    """Its share of the job's sample."""
    learns: bool = True
    """Whether its partitions are asked. If not, its rows are only judged."""
    mixed: bool = True
    """Whether it is the whole input, so that its partitions are fair samples however the rows were sorted."""
    probabilities: Probabilities | None = None
    embedder: "Embedder | None" = None
    learnt_from: "Store | None" = None
    """Other rows that stand in for these in the sample, as a site's snapshot does."""
    decided: pa.Table | None = None
    """A reviewer's decisions on its rows. See `decision_table`."""

    def with_decisions(self, decisions: Sequence[Decision]) -> "Store":
        starts = zip(self.pieces, self.starts.tolist(), strict=False)
        offsets = {piece.source: start - piece.first_row for piece, start in starts}
        placed = [(own, offsets[own.source] + own.row) for own in decisions if own.row is not None]
        mine = [(own, position) for own, position in placed if self.first_row <= position < self.starts[-1]]
        return replace(self, decided=decision_table(*zip(*mine, strict=True)) if mine else None)

    def holding(self, source: Any) -> "Store":
        """The store of a Dask partition, with its rows taken from `source`."""
        return replace(self, pieces=[cast(FramePiece, piece).holding(source) for piece in self.pieces])

    def in_form(self, form: LabelForm) -> "Store":
        """With the form's plain label columns in place of the stored ones."""
        return replace(self, pieces=list(map(form.piece, self.pieces)), schema=form.schema(self.schema))

    def with_probabilities(self, given: Probabilities) -> "Store":
        added = [pa.field(PROBABILITIES + name, pa.float32()) for name in given.classes]
        own = given if self.mixed else given.between(self.first_row, self.rows)
        return replace(self, schema=pa.schema([*self.schema, *added]), probabilities=own)

    @cached_property
    def starts(self) -> Array:
        """Each piece's position in the whole input, and then the end of the last."""
        return np.cumsum([self.first_row, *(piece.rows for piece in self.pieces)])

    @property
    def rows(self) -> int:
        return int(self.starts[-1]) - self.first_row

    def batches(self, piece: int, columns: list[str] | None = None) -> Iterator[tuple[pa.Table, Array]]:
        """Each batch of one piece, with its rows' positions in the whole input."""
        start = int(self.starts[piece])
        for batch in self._tables(piece, columns):
            if batch.num_rows:
                yield batch, np.arange(start, start + batch.num_rows)
            start += batch.num_rows

    def read(self, piece: Piece, columns: list[str] | None) -> Iterator[pa.Table]:
        """A piece's batches with any embeddings, and without probabilities."""
        return piece.batches(columns) if self.embedder is None else self.embedder.beside(piece.batches, columns)

    def _tables(self, piece: int, columns: list[str] | None) -> Iterator[pa.Table]:
        own = columns and [name for name in columns if not name.startswith(PROBABILITIES)]
        batches = self.read(self.pieces[piece], own)
        if self.probabilities is None or (columns is not None and own == columns):
            yield from batches
            return
        added = [PROBABILITIES + name for name in self.probabilities.classes]
        for batch, by_class in self.probabilities.beside(batches, int(self.starts[piece])):
            yield pa.table([*batch.columns, *by_class], batch.column_names + added)


def whole_store(pieces: list[Piece], schema: pa.Schema) -> Store:
    rows = sum(piece.rows for piece in pieces)
    return Store(pieces, schema, shards=SHARDS if rows > SHARD_ABOVE_ROWS else 1)


def row_ids(positions: Array, settings: Settings) -> Array:
    return hashing.scramble(positions, settings.seed, settings.site, "rows")


@dataclass(frozen=True)
class Drawn:
    """Rows as they were read, in input order."""

    table: pa.Table
    positions: Array


def draw_sample(store: Store, settings: Settings, threads: int) -> list[Drawn]:
    """One table for each shard. Which rows are drawn depends on their positions alone, not on the pieces."""
    store = store.learnt_from or store
    unused = {*settings.ignore, settings.id_column} - {settings.group, *settings.by}
    columns = [name for name in store.schema.names if name not in unused]
    quota = store.weight * min(settings.sample_rows, SAMPLE_CELLS / _width(store, columns))
    # Past some size, reading all of the input to learn from a sliver of it would take longer than judging it.
    stripes = np.arange(store.first_row // STRIPE_ROWS, store.starts[-1] // STRIPE_ROWS + 1)
    stride = max(1.0, store.rows / STRIPE_ROWS / SAMPLED_STRIPES)
    stripes = stripes[np.arange(0, len(stripes), stride).astype(int)]
    share = min(1.0, quota * stride / max(store.rows, 1))

    def draw(piece: int) -> list[list[Drawn]]:
        first, last = store.starts[piece] // STRIPE_ROWS, store.starts[piece + 1] // STRIPE_ROWS
        if not ((first <= stripes) & (stripes <= last)).any():
            return []
        dealt = []
        for batch, positions in store.batches(piece, columns):
            shard = (hashing.uniform(row_ids(positions, settings), "sample") / share * store.shards).astype(int)
            if stride > 1:
                shard[~np.isin(positions // STRIPE_ROWS, stripes)] = store.shards
            chosen = (np.flatnonzero(shard == number) for number in range(store.shards))
            dealt.append([Drawn(batch.take(rows), positions[rows]) for rows in chosen])
        return dealt

    no_rows = pa.Table.from_batches([], store.schema).select(columns)
    nothing = Drawn(no_rows, np.empty(0, np.int64))
    batches = [dealt for piece in in_threads(draw, range(len(store.pieces)), threads) for dealt in piece]
    return [
        Drawn(pa.concat_tables(part.table for part in shard), np.concatenate([part.positions for part in shard]))
        for shard in zip(*batches or [[nothing] * store.shards], strict=True)
    ]


def _width(store: Store, columns: list[str]) -> int:
    """Cells a row, going by the first rows. A list counts by its numbers, and long text by its length."""
    kinds = {name: values.kind_of(store.schema.field(name).type) for name in columns}
    vectors = [name for name in columns if kinds[name] == "vector"]
    texts = [name for name in columns if kinds[name] == "text"]
    batches = (batch for piece in store.pieces if vectors or texts for batch in store.read(piece, vectors + texts))
    if (first := next(batches, None)) is None:
        return len(columns)
    means = (text_sizes(first[name]).mean() for name in texts if first.num_rows)
    long_text = sum(int(mean) // BYTES_A_CELL for mean in means if mean > 8 * BYTES_A_CELL)
    return len(columns) + cells_per_row(first.select(vectors)) + long_text
