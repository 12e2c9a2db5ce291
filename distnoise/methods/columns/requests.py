"""What partitions are asked about their columns."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Request
from distnoise.engine.replies import ByPlace, Counts, Flags, Levels, RuleCounts, Sketch
from distnoise.methods.columns.near_copies import PairCounts, count_pairs
from distnoise.methods.shared import privacy
from distnoise.models import hashing
from distnoise.models.binning import run_starts, sketch
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import CategoryColumn, Column, NumberColumn
from distnoise.table.features.traits import Traits, measure
from distnoise.table.labels.cells import hashable

MAX_CLASSES = 5_000
LOOKED_AT_ROWS = 20_000
LOOKED_AT_CELLS = 2_000_000
OFFERED_LEVELS = 4096
SKETCHED_BY_ALL = 128
"""With more numbers a row, the first of a store's shards sketches them for all, as the shards are alike."""
COMPARED_CELLS = 2_000_000
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int64) - 1


class LabelDescription(TypedDict):
    kinds: dict[str, Counts]
    classes: Levels


class Description(TypedDict):
    rows: Counts
    drawn: Counts
    columns: dict[str, dict[str, Counts]]
    """Each feature column's `Traits`, by the kind of its cells, which may differ between partitions."""
    sites_columns: dict[str, Flags]
    """At each site that has the column: whether it holds many numbers, holds text, and may be read as free text."""
    labels: dict[str, LabelDescription]


class DescribeColumns(Request[Description], frozen=True):
    stage = "columns"
    asks_listeners = True

    def answer(self, partition: Partition) -> Description:
        settings, store, table = partition.settings, partition.store, partition.drawn.table
        looked_at = _looked_at(partition, LOOKED_AT_ROWS)
        share_seen = looked_at.num_rows / max(store.rows, 1)
        labels = hashable(values.plain(looked_at[settings.labels[0]])).dictionary_encode("encode").indices

        def traits(name: str) -> dict[str, Counts]:
            cells = values.plain(looked_at[name])
            kind = values.kind_of(cells.type)
            if kind == "vector":
                lengths = pc.list_value_length(cells).drop_null().to_numpy()
                whole = np.bincount(lengths[lengths > 0], minlength=1)
                return {f"vector {whole.argmax()}": Counts(Traits(present=int(whole.max())).to_counts())}
            declared = pa.types.is_dictionary(looked_at[name].type)
            return {
                kind: Counts(
                    (Traits() if kind == "other" else measure(cells, share_seen, labels, declared)).to_counts()
                )
            }

        features = [name for name in table.column_names if settings.is_feature(name)]
        columns = dict(zip(features, partition.map(traits, features, rows=looked_at.num_rows), strict=True))

        def held(name: str) -> Flags:
            own = Traits.from_counts(next(iter(columns[name].values())).values)
            numeric, worded = (
                own.numbers == own.present and own.distinct > 20,
                own.present > 0 == own.numbers + max(own.dates),
            )
            return Flags({settings.site: np.array([numeric, worded, name in (settings.text_columns or ())])})

        return {
            "rows": Counts.of(store.rows if partition.shard == 0 else 0),
            "drawn": Counts.of(table.num_rows),
            "columns": columns,
            "sites_columns": {name: held(name) for name in features if settings.site},
            "labels": {name: {"kinds": traits(name), "classes": _classes(table[name])} for name in settings.labels},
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
    return commonest_levels(values.texts(values.plain(column)), least=1, most=2 * MAX_CLASSES)


def commonest_levels(text: pa.Array, least: int, most: int) -> Levels:
    spellings, rows = text.drop_null().value_counts().flatten()
    return _commonest(spellings, rows.to_numpy(), least, most)


def _commonest(spellings: pa.Array, counts: Array, least: int, most: int) -> Levels:
    commonest = np.argsort(-counts, kind="stable")[:most]
    commonest = commonest[counts[commonest] >= least]
    return Levels(dict(zip(spellings.take(commonest).to_pylist(), counts[commonest].tolist(), strict=True)))


class Profiles(TypedDict):
    looked_at: Counts
    columns: dict[str, Sketch | Levels]


class Profile(Request[Profiles], frozen=True):
    """The quantiles of each numeric column, and the common levels or words of the others."""

    stage = "profile"
    columns: list[Column]

    def answer(self, partition: Partition) -> Profiles:
        numbers, looked_at = _numbers_in(self.columns), profiled_rows(partition, self.columns)

        def profile(column: Column) -> Sketch | Levels:
            if isinstance(column, NumberColumn):
                if numbers > SKETCHED_BY_ALL and partition.shard:
                    return Sketch(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
                return sketch_column(partition, column, looked_at)
            # A value that occurs once predicts nothing, and may identify its row.
            if isinstance(column, CategoryColumn):
                return commonest_levels(
                    values.texts(values.plain(partition.drawn.table[column.name])), 2, OFFERED_LEVELS
                )
            rows, words, vocabulary = values.words(values.plain(looked_at[column.name]))
            once_a_row = _distinct(rows << 32 | words) & 0xFFFFFFFF
            return _commonest(vocabulary, np.bincount(once_a_row), 2, OFFERED_LEVELS)

        names = (column.name for column in self.columns)
        profiles = dict(zip(names, partition.map(profile, self.columns, rows=looked_at.num_rows), strict=True))
        return {"looked_at": Counts.of(looked_at.num_rows), "columns": profiles}


def _numbers_in(columns: Sequence[Column]) -> int:
    return sum(column.length for column in columns if isinstance(column, NumberColumn))


def profiled_rows(partition: Partition, columns: Sequence[Column]) -> pa.Table:
    return _looked_at(partition, min(4 * LOOKED_AT_ROWS, 2 * LOOKED_AT_CELLS // max(_numbers_in(columns), 1)))


def sketch_column(partition: Partition, column: NumberColumn, table: pa.Table) -> Sketch:
    matrix, min_rows = column.numbers(values.plain(table[column.name])), privacy.smallest_group(partition)
    with np.errstate(over="ignore"):
        # Binning is in single precision, so that a file's format cannot move a value across an edge.
        points, rows = zip(*(sketch(part, min_rows) for part in matrix.T.astype(np.float32, order="C")), strict=True)
    parts = np.repeat(np.arange(len(points)), [len(own) for own in points])
    return Sketch(parts, np.concatenate(points), np.concatenate(rows))


class Distinct(TypedDict):
    distinct: Counts
    with_label: Counts
    """Distinct pairs of row and label."""


class Duplicates(Distinct):
    rows: Counts
    partitions: Counts
    signed: Counts
    """Sums of +1 or -1 by each distinct row's hash. Pooled, their squares grow with the rows that partitions share."""


class Inspection(TypedDict):
    classes: Counts
    classes_by_partition: ByPlace
    duplicates: Duplicates
    """All zero where the rows have groups."""
    whole: Distinct
    without_column: Distinct
    labels_by_code: dict[str, RuleCounts]
    pairs: PairCounts


class Inspect(Request[Inspection], frozen=True):
    """Count classes by partition, duplicate rows, and the labels at each code of the `suspected` features."""

    stage = "inspect"
    suspected: list[int]
    copy_bins: int = 0
    """The grid on which to count pairs of rows, in the `counted_share` of its cells."""
    counted_share: float = 1.0

    def answer(self, partition: Partition) -> Inspection:
        rows, n_classes = partition.sample, partition.n_classes
        labels = rows.labels

        def by_code(feature: int) -> RuleCounts:
            counts = np.bincount(rows.codes[:, feature].astype(np.int64) * n_classes + labels)
            codes = int(partition.encoding.code_counts[feature])
            return RuleCounts(n_classes, np.flatnonzero(counts), counts[counts > 0], np.zeros(1, np.int64), codes)

        whole, without_column = _distinct_by_columns(partition)
        class_rows = np.bincount(labels, minlength=n_classes)
        return {
            "classes": Counts(class_rows),
            "classes_by_partition": ByPlace({partition.name: class_rows}),
            "duplicates": _duplicates(rows if partition.settings.group is None else rows.take(slice(0))),
            "pairs": count_pairs(partition, self.copy_bins, self.counted_share),
            "whole": whole,
            "without_column": without_column,
            "labels_by_code": {str(feature): by_code(feature) for feature in self.suspected},
        }


def _duplicates(rows: Rows) -> Duplicates:
    distinct = _distinct(rows.keys)
    octets = (hashing.scramble(distinct, "signs", word).view(np.uint8).reshape(-1, 8).T for word in range(2))
    signed = [np.bincount(octet, minlength=256) @ _SIGNS for word in octets for octet in word]
    return {
        "rows": Counts.of(len(rows)),
        "distinct": Counts.of(len(distinct)),
        "with_label": Counts.of(len(_distinct(rows.keys + hashing.scramble(rows.labels, "label")))),
        "partitions": Counts.of(len(rows) > 0),
        "signed": Counts(np.concatenate(signed)),
    }


def _distinct_by_columns(partition: Partition) -> tuple[Distinct, Distinct]:
    """Count distinct rows with all columns, and with each column left out. Groups, if any, stand for rows.

    The counts are zero past the first label column, and where a sort for each column would slow the scan.
    """
    rows, columns = partition.sample, partition.encoding.columns
    labels = hashing.scramble(rows.labels, "label")
    whole, without = np.zeros((2, 1), np.int64), np.zeros((2, len(columns)), np.int64)

    def count(keys: Array) -> tuple[int, int]:
        distinct = len(_distinct(keys))
        return distinct, distinct if distinct == len(rows) else len(_distinct(keys + labels))

    if partition.settings.group is not None:
        whole[:, 0] = count(rows.keys)
    elif partition.target == 0 and 0 < len(rows) * len(columns) <= COMPARED_CELLS:
        parts = np.split(rows.codes, np.cumsum([column.width for column in columns])[:-1], axis=1)
        hashes = [hashing.hash_rows(np.ascontiguousarray(part), seed) for seed, part in enumerate(parts)]
        total = np.sum(hashes, axis=0)
        whole[:, 0], without.T[:] = count(total), [count(total - part) for part in hashes]
    return _as_counts(*whole), _as_counts(*without)


def _as_counts(distinct: Array, with_label: Array) -> Distinct:
    return {"distinct": Counts(distinct), "with_label": Counts(with_label)}


def _distinct(hashes: Array) -> Array:
    ordered = np.sort(hashes)
    return ordered[run_starts(ordered)[:-1]]
