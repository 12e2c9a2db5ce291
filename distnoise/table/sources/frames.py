"""pandas frames as Arrow tables, and verdicts back in the frame's own terms."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError, listing
from distnoise.table import values
from distnoise.table.formats.base import HEAVY_CELL_BYTES, UNREAD


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def require_aligned(rows: pd.Index, other: pd.Index, what: str) -> None:
    """Labels or probabilities pair with a frame's rows by position. Refuse an index that would pair them otherwise."""
    numbered = other.equals(pd.RangeIndex(len(other))) or rows.equals(pd.RangeIndex(len(rows)))
    if not rows.equals(other) and (not numbered or other.isin(rows).all()):
        raise InputError(
            f"The {what} have another index than the data, so it is unclear which row each belongs to. "
            "Reindex them like the data, or use .to_numpy() to go by position."
        )


def to_arrow(frame: pd.DataFrame, labels: Sequence[str] = (), ignored: Sequence[str] = ()) -> pa.Table:
    """In the types of a scan. An `ignored` column is converted only where that is cheap."""
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns are called {listing(repeated)}. Give each its own name.")
    columns = [
        (label_column if name in labels else _ignored_column if name in ignored else _column)(cells)
        for name, (_, cells) in zip(names, frame.items(), strict=True)
    ]
    return pa.table(columns, names)


def _ignored_column(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    first = cells.iloc[:64].dropna()
    is_light = all(
        not hasattr(cell, "__len__") or (isinstance(cell, str) and len(cell) < HEAVY_CELL_BYTES) for cell in first
    )
    if is_light and (cells.dtype != object or pd.api.types.infer_dtype(first) != "mixed"):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return _scannable(pa.array(cells, from_pandas=True))
    return pa.nulls(len(cells), UNREAD)


def _scannable(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    wanted = values.scannable_type(cells.type)
    return cells if wanted == cells.type else values.as_type(pa.chunked_array(cells), wanted)


def _column(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    try:
        return _scannable(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_text(cells)


def _as_text(cells: pd.Series) -> pa.Array:
    return pa.array(cells.astype(object).map(str).to_numpy(object), pa.string(), mask=cells.isna().to_numpy())


def label_column(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Labels may be any hashable values, such as tuples, which are then known by their text. Lists stay lists."""
    column = _column(cells)
    if values.is_list(column.type) and not isinstance(next(iter(cells.dropna()), None), tuple | frozenset):
        return column
    return column if values.kind_of(column.type) in ("number", "text") else _as_text(cells)


def on_frame(verdicts: pa.Table, frame: pd.DataFrame, labels: Sequence[str], are_plain: bool = True) -> pd.DataFrame:
    """The verdicts on the frame's index. Labels that are plain columns of it come as its very values and type."""
    restored = verdicts.to_pandas()
    if len(labels) == 1 and are_plain:
        given = frame.iloc[:, [str(name) for name in frame.columns].index(labels[0])]
        spelt = values.plain(verdicts["given_label"])
        first_with = pc.index_in(verdicts["predicted_label"], spelt).fill_null(-1).to_numpy()
        restored["given_label"] = given.array
        if np.all(first_with >= 0):
            restored["predicted_label"] = given.array.take(first_with)
    restored.index = frame.index.repeat(len(labels))
    return restored
