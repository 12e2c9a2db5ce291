"""pandas frames as Arrow tables, and verdicts back in the frame's own terms."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError, listing
from distnoise.table import values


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


def to_arrow(frame: pd.DataFrame, labels: Sequence[str] = ()) -> pa.Table:
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns are called {listing(repeated)}. Give each its own name.")
    columns = [(label_column if str(name) in labels else _column)(cells) for name, cells in frame.items()]
    return pa.table(columns, names)


def _column(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_text(cells)


def _as_text(cells: pd.Series) -> pa.Array:
    return pa.array(cells.astype(object).map(str).to_numpy(object), pa.string(), mask=cells.isna().to_numpy())


def label_column(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Labels may be any hashable values, such as tuples, which are then known by their text."""
    column = _column(cells)
    return column if values.kind_of(column.type) in ("number", "text") else _as_text(cells)


def on_frame(verdicts: pa.Table, frame: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """The verdicts on the frame's index, with the labels as the very values and type that it has."""
    restored = verdicts.to_pandas()
    if len(labels) == 1:
        given = frame.iloc[:, [str(name) for name in frame.columns].index(labels[0])]
        spelt = values.plain(verdicts["given_label"])
        first_with = pc.index_in(verdicts["predicted_label"], spelt).fill_null(-1).to_numpy()
        restored["given_label"] = given.array
        if np.all(first_with >= 0):
            restored["predicted_label"] = given.array.take(first_with)
    restored.index = frame.index.repeat(len(labels))
    return restored
