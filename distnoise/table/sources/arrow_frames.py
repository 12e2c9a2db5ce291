"""Polars frames, DuckDB relations, Hugging Face data sets and whatever else gives Arrow, as tables and back."""

import sys
from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa

from distnoise.errors import InputError, listing
from distnoise.table.storage.stored_file import failures_named


def _library(data: Any) -> str:
    return next(
        (name for kind in type(data).__mro__ if (name := kind.__module__.partition(".")[0].lstrip("_")) in _LIBRARIES),
        "",
    )


_LIBRARIES = ("polars", "duckdb", "datasets")


def is_arrow_frame(data: Any) -> bool:
    """Whether it is a table, or one column, of a library other than pandas that gives Arrow."""
    gives_arrow = hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")
    return not isinstance(data, pd.DataFrame | pd.Series | pd.Index) and (gives_arrow or bool(_library(data)))


def is_column(data: Any) -> bool:
    return is_arrow_frame(data) and (
        isinstance(data, pa.Array | pa.ChunkedArray) or type(data).__name__ in ("Series", "Column")
    )


def as_column(data: Any) -> pd.Series:
    cells = (
        pa.array(list(data))
        if _library(data) == "datasets"
        else data
        if isinstance(data, pa.Array)
        else pa.chunked_array(data)
    )
    series: pd.Series = pa.table([cells], ["label"]).to_pandas(integer_object_nulls=True)["label"]
    return series.rename(getattr(data, "name", None) or None)


def as_table(data: Any) -> pa.Table:
    """All the rows, in memory. A lazy frame or a relation is computed."""
    library, kind = _library(data), type(data).__name__
    if (library == "datasets" and not hasattr(data, "num_columns")) or isinstance(data, dict):
        raise InputError(f"Cannot scan this {kind}. Pass one split that is not streamed, such as data['train'].")
    with failures_named(f"This {kind}"):
        if library == "datasets":
            table = data.with_format("arrow")[:]
        else:
            table = pa.table(data.collect() if library == "polars" and hasattr(data, "collect") else data)
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"Several columns are called {listing(repeated)}. Give each its own name.")
    return table


def in_kind_of(data: Any, table: pa.Table) -> Any:
    """The table as the kind of frame that `data` is. Where that kind is unknown, it stays a table."""
    library = _library(data)
    if library == "polars":
        frame = sys.modules["polars"].from_arrow(table)
        return frame.lazy() if hasattr(data, "collect") else frame
    if library == "duckdb":
        return sys.modules["duckdb"].from_arrow(table)
    if library == "datasets":
        cleaned = type(data)(table, info=data.info.copy(), split=data.split)
        return cleaned.with_format(data.format["type"], data.format["columns"], data.format["output_all_columns"])
    return table.combine_chunks().to_batches()[0] if isinstance(data, pa.RecordBatch) and len(table) else table


def column_in_kind_of(column: Any, cells: pa.ChunkedArray) -> Any:
    if _library(column) == "polars":
        return type(column)(column.name, cells).cast(column.dtype)
    return cells.combine_chunks() if isinstance(column, pa.Array) else cells.to_pylist() if _library(column) else cells
