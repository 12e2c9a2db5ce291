"""Labels given beside the data, and NumPy and SciPy matrices as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.errors import InputError
from distnoise.models import hashing
from distnoise.table.piece import Piece, batch_rows, in_pieces, runs_of
from distnoise.table.sources import arrow_frames, frames

VECTOR = "x"
SPARSE_WIDTH = 1024
SHARED_COLUMNS = 256


@dataclass(frozen=True)
class LabelledMatrix:
    matrix: Any
    """Two-dimensional and numeric: a NumPy array, or a sparse one."""
    labels: pd.DataFrame

    def open(self) -> tuple[list[Piece], pa.Schema]:
        labels = frames.to_arrow(self.labels, list(self.labels.columns))
        if is_sparse(self.matrix):
            return _sparse_pieces(self.matrix, labels)
        numbers = pa.array(_arrow_numbers(self.matrix).ravel())
        table = labels.add_column(0, VECTOR, pa.FixedSizeListArray.from_arrays(numbers, self.matrix.shape[1]))
        return in_pieces(table), table.schema


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def with_labels(data: Any, labels: Any) -> tuple[Any, list[str]]:
    """The data with its labels in one object that `open_input` takes, and the names of the label columns."""
    if frames.is_dask(data) or frames.is_dask(labels):
        raise InputError("With Dask, put the labels in a column of a Dask DataFrame, and pass its name.")
    if arrow_frames.is_arrow_frame(data):
        return _beside_arrow(arrow_frames.as_table(data), _label_frame(labels))
    if not (isinstance(data, pd.DataFrame | np.ndarray) or is_sparse(data)):
        raise InputError(
            f"Labels can be given beside a DataFrame or a matrix, not a {type(data).__name__}. "
            "Pass the name of the label column."
        )
    data, columns = _as_table(data), _label_frame(labels)
    if len(columns) != data.shape[0]:
        raise InputError(f"There are {len(columns):,} labels for {data.shape[0]:,} rows. Give one for each row.")
    if not isinstance(data, pd.DataFrame):
        columns.columns = [_unused(name, [VECTOR]) for name in columns.columns]
        return LabelledMatrix(data, columns), list(columns.columns)

    if isinstance(labels, pd.Series | pd.DataFrame):
        frames.require_aligned(data.index, labels.index, "labels")
    data, names = data.copy(deep=False), []
    own = {str(name): cells for name, cells in data.items()}
    for name, cells in columns.set_axis(data.index).items():
        # As in scan(frame, frame["status"]): a second copy would give the labels away.
        if not (name in own and cells.equals(own[name])):
            name = _unused(name, list(own))
            data.insert(data.shape[1], name, cells.array)
        names.append(name)
    return data, names


def _beside_arrow(table: pa.Table, labels: pd.DataFrame) -> tuple[pa.Table, list[str]]:
    if len(labels) != len(table):
        raise InputError(f"There are {len(labels):,} labels for {len(table):,} rows. Give one for each row.")
    names = []
    for name, cells in zip(labels.columns, frames.to_arrow(labels, list(labels.columns)).columns, strict=True):
        if name not in table.column_names or table[name].to_pylist() != cells.to_pylist():
            name = _unused(name, table.column_names)
            table = table.append_column(name, cells)
        names.append(name)
    return table, names


def _as_table(data: Any) -> Any:
    """A DataFrame, or else a matrix of real numbers."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    if data.ndim != 2 or data.shape[1] == 0:
        raise InputError(f"The data has the shape {data.shape}. Give it a row for each label, and some columns.")
    if data.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts a column each.")
    if data.dtype.kind in "biuf":
        return data
    return pd.DataFrame(data).add_prefix(VECTOR).infer_objects()


def _label_frame(labels: Any) -> pd.DataFrame:
    if arrow_frames.is_arrow_frame(labels):
        labels = (
            arrow_frames.as_column(labels)
            if arrow_frames.is_column(labels)
            else arrow_frames.as_table(labels).to_pandas()
        )
    if isinstance(labels, pd.Series):
        labels = labels.to_frame("label" if labels.name is None else labels.name)
    elif isinstance(labels, pd.Index | pd.api.extensions.ExtensionArray):
        labels = pd.DataFrame({"label": labels})
    elif not isinstance(labels, pd.DataFrame):
        array = labels.toarray() if is_sparse(labels) else np.asarray(labels)
        if array.ndim > 2:
            raise InputError(f"The labels have the shape {array.shape}. Give one label, or one row of them, a row.")
        labels = pd.DataFrame(array).infer_objects()
        labels = labels.set_axis(["label"], axis=1) if labels.shape[1] == 1 else labels.add_prefix("label")
    return labels.rename(columns=str)


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _arrow_numbers(matrix: Any) -> Any:
    """The matrix in a type and layout that Arrow can use. It is copied only if it has to be."""
    if np.ma.isMaskedArray(matrix):
        matrix = np.ma.filled(matrix.astype(np.float64), np.nan)
    odd = {"?": np.uint8, "e": np.float32, "g": np.float64}
    return np.ascontiguousarray(matrix, odd.get(matrix.dtype.char, matrix.dtype.newbyteorder("=")))


@dataclass(frozen=True)
class SparsePiece(Piece):
    """Some rows of a sparse matrix, which are dense only a batch at a time."""

    matrix: Any
    names: list[str]
    labels: pa.Table

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        step, end = batch_rows(len(self.names)), self.first_row + self.rows
        for start in range(self.first_row, end, step):
            rows = slice(start, min(start + step, end))
            dense = self.matrix[rows].toarray(order="F")
            table = pa.table([*dense.T, *self.labels[rows].columns], self.names + self.labels.column_names)
            yield table if columns is None else table.select(columns)


def _sparse_pieces(given: Any, labels: pa.Table) -> tuple[list[Piece], pa.Schema]:
    matrix, names = _narrowed(given)
    names = [_unused(name, labels.column_names) for name in names]
    schema = pa.schema([*(pa.field(name, pa.float32()) for name in names), *labels.schema])
    runs = runs_of(labels.num_rows, len(names))
    return [SparsePiece("", start, rows, matrix, names, labels) for start, rows in runs], schema


def _narrowed(given: Any) -> tuple[Any, list[str]]:
    """At most SPARSE_WIDTH columns: the most used stay as they are, and the others are hashed into shared ones."""
    from scipy.sparse import csr_array

    matrix = csr_array(given).astype(np.float32)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if matrix.shape[1] <= SPARSE_WIDTH:
        return matrix, [f"{VECTOR}{column}" for column in range(matrix.shape[1])]
    used, position, uses = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    shared = SHARED_COLUMNS if len(used) > SPARSE_WIDTH else 0
    own = np.sort(np.argsort(-uses, kind="stable")[: SPARSE_WIDTH - shared])
    moved_to = len(own) + hashing.buckets(used, SHARED_COLUMNS, "sparse columns")
    moved_to[own] = np.arange(len(own))
    names = [f"{VECTOR}{column}" for column in used[own]] + [f"rare columns {i}" for i in range(shared)]
    narrow = csr_array((matrix.data, moved_to[position], matrix.indptr), (matrix.shape[0], len(names)))
    narrow.sum_duplicates()
    return narrow, names
