"""What partitions are asked about their columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.data.partition import Partition
from distnoise.engine.messages import Request
from distnoise.engine.replies import Counts, Levels, RuleCounts, Sketch
from distnoise.models import hashing
from distnoise.models.binning import run_starts, sketch
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import CategoryColumn, Column, NumberColumn
from distnoise.table.features.traits import Traits, measure

MAX_CLASSES = 5_000
LOOKED_AT_ROWS = 20_000
LOOKED_AT_CELLS = 2_000_000
OFFERED_LEVELS = 4096
SKETCHED_BY_ALL = 128
"""With more numbers a row, the first of a store's shards sketches them for all, as the shards are alike."""
COMPARED_CELLS = 2_000_000
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int64) - 1


class Survey(Request[dict[str, Any]], frozen=True):
    """The kinds and traits of the columns, and the classes."""

    stage = "survey"

    def answer(self, partition: Partition) -> dict[str, Any]:
        settings, store, table = partition.settings, partition.store, partition.drawn.table
        looked_at = _looked_at(partition, LOOKED_AT_ROWS)
        share_seen = looked_at.num_rows / max(store.rows, 1)

        def traits(name: str) -> dict[str, Counts]:
            cells = values.plain(looked_at[name])
            kind = values.kind_of(cells.type)
            if kind == "vector":
                lengths = pc.list_value_length(cells).drop_null().to_numpy()
                whole = np.bincount(lengths[lengths > 0], minlength=1)
                return {f"vector {whole.argmax()}": Counts(Traits(present=int(whole.max())).to_counts())}
            return {kind: Counts((Traits() if kind == "other" else measure(cells, share_seen)).to_counts())}

        features = [name for name in table.column_names if settings.is_feature(name)]
        allowed = settings.text_columns
        return {
            "rows": Counts(np.array([store.rows if partition.shard == 0 else 0, table.num_rows])),
            "columns": dict(zip(features, partition.map(traits, features, rows=looked_at.num_rows), strict=True)),
            "no_text": {name: () for name in features if allowed is not None and name not in allowed},
            "labels": {name: (traits(name), _classes(table[name])) for name in settings.labels},
        }


def _looked_at(partition: Partition, rows: int) -> pa.Table:
    table, positions = partition.drawn.table, partition.drawn.positions
    rows = max(rows // partition.store.shards, 1000)
    if table.num_rows <= rows:
        return table
    return table.filter(hashing.uniform(positions, "looked at") < rows / table.num_rows)


def _classes(column: pa.ChunkedArray) -> Levels:
    if values.kind_of(column.type) in ("vector", "other"):
        return Levels({})
    return _levels(values.texts(values.plain(column)), least=1, most=2 * MAX_CLASSES)


def _levels(text: pa.Array, least: int, most: int) -> Levels:
    spellings, rows = text.drop_null().value_counts().flatten()
    return _commonest(spellings, rows.to_numpy(), least, most)


def _commonest(spellings: pa.Array, counts: Array, least: int, most: int) -> Levels:
    commonest = np.argsort(-counts, kind="stable")[:most]
    commonest = commonest[counts[commonest] >= least]
    return Levels(dict(zip(spellings.take(commonest).to_pylist(), counts[commonest].tolist(), strict=True)))


class Profile(Request[tuple[Counts, dict[str, Sketch | Levels]]], frozen=True):
    """The rows looked at, the spread of each numeric column, and the common levels or words of the others."""

    stage = "profile"
    columns: list[Column]

    def answer(self, partition: Partition) -> tuple[Counts, dict[str, Sketch | Levels]]:
        numbers = sum(column.length for column in self.columns if isinstance(column, NumberColumn))
        looked_at = _looked_at(partition, min(4 * LOOKED_AT_ROWS, 2 * LOOKED_AT_CELLS // max(numbers, 1)))

        def profile(column: Column) -> Sketch | Levels:
            if isinstance(column, NumberColumn):
                if numbers > SKETCHED_BY_ALL and partition.shard:
                    return Sketch(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
                matrix = column.numbers(values.plain(looked_at[column.name]))
                return _sketch(matrix, partition.settings.min_rows)
            # A value that occurs once predicts nothing, and may identify its row.
            if isinstance(column, CategoryColumn):
                return _levels(values.texts(values.plain(partition.drawn.table[column.name])), 2, OFFERED_LEVELS)
            rows, words, vocabulary = values.words(values.plain(looked_at[column.name]))
            once_a_row = _distinct(rows << 32 | words) & 0xFFFFFFFF
            return _commonest(vocabulary, np.bincount(once_a_row), 2, OFFERED_LEVELS)

        names = (column.name for column in self.columns)
        profiles = dict(zip(names, partition.map(profile, self.columns, rows=looked_at.num_rows), strict=True))
        return Counts(np.array([looked_at.num_rows])), profiles


def _sketch(matrix: Array, min_rows: int) -> Sketch:
    with np.errstate(over="ignore"):
        # Binning is in single precision, so that a file's format cannot move a value across an edge.
        points, rows = zip(*(sketch(part, min_rows) for part in matrix.T.astype(np.float32, order="C")), strict=True)
    parts = np.repeat(np.arange(len(points)), [len(own) for own in points])
    return Sketch(parts, np.concatenate(points), np.concatenate(rows))


class Inspect(Request[dict[str, Any]], frozen=True):
    """Class counts, how identical rows behave, and how the suspected copies of the label agree with it."""

    stage = "inspect"
    suspected: list[int]

    def answer(self, partition: Partition) -> dict[str, Any]:
        rows, n_classes = partition.sample, partition.n_classes
        labels = rows.labels

        def by_code(feature: int) -> RuleCounts:
            counts = np.bincount(rows.codes[:, feature].astype(np.int64) * n_classes + labels)
            return RuleCounts(n_classes, np.flatnonzero(counts), counts[counts > 0], np.zeros(1, np.int64))

        return {
            "classes": {partition.name: Counts(np.bincount(labels, minlength=n_classes))},
            "twins": Counts(_twins(rows.keys, labels) * (partition.settings.group is None)),
            "without": Counts(_distinct_without_each_column(partition)),
            "agreement": {str(feature): by_code(feature) for feature in self.suspected},
        }


def _twins(keys: Array, labels: Array) -> Array:
    """[rows, distinct rows, distinct pairs of row and label, partitions, signed counts...].

    A signed count gives each distinct row +1 or -1 by its hash. Added over partitions, its expected square
    grows with the rows that they have in common, which it tells without naming any.
    """
    distinct, pairs = (_distinct(hashes) for hashes in (keys, keys + hashing.scramble(labels, "label")))
    octets = (hashing.scramble(distinct, "signs", word).view(np.uint8).reshape(-1, 8).T for word in range(2))
    signed = [np.bincount(octet, minlength=256) @ _SIGNS for word in octets for octet in word]
    sizes = [len(keys), len(distinct), len(pairs), len(keys) > 0]
    return np.concatenate([sizes, *signed])


def _distinct_without_each_column(partition: Partition) -> Array:
    """Distinct rows, and distinct pairs of row and label: with every column, then with each left out.

    Zeros past the first label, and where a sort for each column would slow the scan. Groups, if any, stand for rows.
    """
    rows, columns = partition.sample, partition.encoding.columns
    counts = np.zeros((1 + len(columns), 2), np.int64)
    if partition.settings.group is not None:
        counts[0] = _twins(rows.keys, rows.labels)[1:3]
    elif partition.target == 0 and 0 < len(rows) * len(columns) <= COMPARED_CELLS:
        parts = np.split(rows.codes, np.cumsum([column.width for column in columns])[:-1], axis=1)
        hashes = [hashing.hash_rows(np.ascontiguousarray(part), seed) for seed, part in enumerate(parts)]
        whole, labels = np.sum(hashes, axis=0), hashing.scramble(rows.labels, "label")

        def count(keys: Array) -> tuple[int, int]:
            distinct = len(_distinct(keys))
            return distinct, distinct if distinct == len(rows) else len(_distinct(keys + labels))

        counts[:] = [count(whole), *(count(whole - part) for part in hashes)]
    return counts.ravel()


def _distinct(hashes: Array) -> Array:
    ordered = np.sort(hashes)
    distinct: Array = ordered[run_starts(ordered)[:-1]]
    return distinct
