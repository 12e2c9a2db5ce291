"""One partition of a Dask frame as a piece, and one schema for partitions whose types differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError, listing
from distnoise.models import hashing
from distnoise.table import values
from distnoise.table.formats.base import UNREAD
from distnoise.table.labels.cells import Census, census_of, hashable
from distnoise.table.piece import Piece, in_batches
from distnoise.table.sources import frames

MOST_COUNTED_LABELS = 1000


@dataclass(frozen=True)
class Recipe:
    """The part of a Dask graph that makes one partition, and that no other partition needs."""

    graph: dict[Any, Any]
    key: Any


def computed(source: Recipe | pd.DataFrame) -> pd.DataFrame:
    from dask.core import get

    return get(source.graph, [source.key])[0] if isinstance(source, Recipe) else source


@dataclass(frozen=True)
class PartitionInfo:
    """What the opening pass learns of a partition."""

    rows: int
    schema: pa.Schema
    """A column without any value has the null type."""
    labels: dict[tuple[str, str], int]
    """Rows by label column and label."""
    checksum: int
    census: Census
    """The commonest rows of the label columns."""


def partition_info(
    names: list[str], labels: list[str], ignored: list[str], source: Recipe | pd.DataFrame
) -> PartitionInfo:
    table = _as_table(computed(source), names, labels, ignored)
    counts: dict[tuple[str, str], int] = {}
    for name in labels:
        found, tally = hashable(values.plain(table[name])).value_counts().flatten()
        spelt, rows = values.texts(found).to_pylist(), tally.to_pylist()
        # So many values are no classes, and would be as good as the column itself.
        least = 2 if len(rows) > MOST_COUNTED_LABELS else 1
        counts |= {(name, text): n for text, n in zip(spelt, rows, strict=True) if text and n >= least}
    types = [pa.null() if cells.null_count == len(cells) else values.plain_type(cells.type) for cells in table.columns]
    types = [UNREAD if cells.type == UNREAD else own for cells, own in zip(table.columns, types, strict=True)]
    census = Census(dict(census_of([table.select(labels)]).most_common(MOST_COUNTED_LABELS)))
    schema = pa.schema(zip(names, types, strict=True))
    return PartitionInfo(table.num_rows, schema, counts, _checksum(table, labels), census)


def _as_table(frame: pd.DataFrame, names: list[str], labels: list[str], ignored: list[str]) -> pa.Table:
    table = frames.to_arrow(frame, labels, ignored)
    if lacking := sorted(set(names) - set(table.column_names)):
        if len(frame):
            raise InputError(f"A partition of the Dask frame lacks {listing(lacking)}. Give all the same columns.")
        return pa.table([pa.nulls(0)] * len(names), names)
    return table.select(names)


def _checksum(table: pa.Table, labels: list[str]) -> int:
    """Of the first label column, in order."""
    coded = hashable(values.plain(table[labels[0]])).dictionary_encode()
    keys = np.array([*map(hashing.salt, coded.dictionary.to_pylist()), 0], np.uint64)
    own = keys[coded.indices.fill_null(len(coded.dictionary)).to_numpy()]
    return int(hashing.scramble(own + np.arange(len(own), dtype=np.uint64)).sum())


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Each column in a type that holds its values from every partition."""
    return pa.schema(
        (name, UNREAD if UNREAD in types else values.common_type(dict.fromkeys(types), otherwise=pa.large_string()))
        for name, *types in zip(schemas[0].names, *(schema.types for schema in schemas), strict=True)
    )


@dataclass(frozen=True)
class FramePiece(Piece):
    schema: pa.Schema
    labels: list[str]
    checksum: int
    rows_from: Recipe | pd.DataFrame | None = None
    """None while the piece travels."""
    ignored: Sequence[str] = ()

    def holding(self, source: Recipe | pd.DataFrame | None) -> Self:
        return replace(self, rows_from=source)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        table = _as_table(computed(self.rows_from), self.schema.names, self.labels, list(self.ignored))
        if table.num_rows != self.rows or _checksum(table, self.labels) != self.checksum:
            raise InputError(
                "The Dask frame gave other rows, or another order, when it was computed again. "
                "Call .persist() on it first, or save it and scan the files."
            )
        wanted = self.schema.names if columns is None else list(columns)
        return in_batches(pa.table([_cast(table[name], self.schema.field(name)) for name in wanted], wanted))


def _cast(cells: pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if cells.type == field.type:
        return cells
    if cells.null_count == len(cells) or field.type == UNREAD:
        return pa.nulls(len(cells), field.type)
    try:
        return pc.cast(cells, field.type, safe=False)
    except pa.ArrowException:
        raise InputError(
            f"The column {field.name!r} has types in different partitions that do not go together. "
            "Give it one type, or drop it."
        ) from None
