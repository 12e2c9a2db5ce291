"""Polars frames, DuckDB relations, Hugging Face data sets and whatever else gives Arrow, as tables and back.

None of those libraries is imported here: whoever passes one of their objects has imported it.
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.errors import InputError, listing
from distnoise.models.kernel import Array
from distnoise.table.storage.stored_file import failures_named

_LIBRARIES = ("polars", "duckdb", "datasets")


def _library(data: Any) -> str:
    packages = (kind.__module__.partition(".")[0].lstrip("_") for kind in type(data).__mro__)
    return next((name for name in packages if name in _LIBRARIES), "")


def is_arrow_frame(data: Any) -> bool:
    """Whether it is a table, or one column, of a library other than pandas that gives Arrow."""
    gives_arrow = hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")
    return not isinstance(data, pd.DataFrame | pd.Series | pd.Index) and (gives_arrow or bool(_library(data)))


def is_column(data: Any) -> bool:
    is_named_so = type(data).__name__ in ("Series", "Column")
    return isinstance(data, pa.Array | pa.ChunkedArray) or (is_named_so and is_arrow_frame(data))


def as_column(data: Any) -> pd.Series:
    if _library(data) == "datasets":
        return pd.Series(list(data))
    cells = data if isinstance(data, pa.Array) else pa.chunked_array(data)
    return cells.to_pandas(integer_object_nulls=True).rename(getattr(data, "name", None) or None)


def as_table(data: Any) -> pa.Table:
    """All the rows, in memory. A lazy frame or a relation is computed."""
    library, kind = _library(data), type(data).__name__
    if library == "datasets" and kind != "Dataset":
        raise InputError(f"Cannot scan this {kind}. Pass one split that is not streamed, such as data['train'].")
    with failures_named(f"This {kind}"):
        if library == "datasets":
            table = data.with_format("arrow")[:]
        else:
            table = pa.table(data.collect() if kind == "LazyFrame" else data)
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"Several columns are called {listing(repeated)}. Give each its own name.")
    return table


def in_kind_of(data: Any, table: pa.Table) -> Any:
    """The table as the kind of frame that `data` is. Where that kind is unknown, it stays a table."""
    library = _library(data)
    if library == "polars":
        frame = _polars_frame(table)
        return frame.lazy() if type(data).__name__ == "LazyFrame" else frame
    if library == "duckdb":
        return sys.modules["duckdb"].from_arrow(table)
    if library == "datasets":
        return type(data)(table, info=data.info.copy(), split=data.split).with_format(**_format_of(data))
    return table.combine_chunks().to_batches()[0] if isinstance(data, pa.RecordBatch) and len(table) else table


def _polars_frame(table: pa.Table) -> Any:
    """Polars keeps an Enum's values in the field's metadata, and would turn any other value into null."""
    polars = sys.modules["polars"]
    frame = polars.DataFrame(table)
    for name, dtype in frame.schema.items():
        if isinstance(dtype, polars.Enum) and frame[name].null_count() > table[name].null_count:
            cells = polars.Series(name, table[name].to_pylist(), polars.String)
            widened = polars.Enum(
                [*dict.fromkeys([*dtype.categories, *cells.drop_nulls().unique(maintain_order=True)])]
            )
            frame = frame.with_columns(cells.cast(widened))
    return frame


def _format_of(dataset: Any) -> dict[str, Any]:
    options = dict(dataset.format)
    return {**options.pop("format_kwargs"), **options}


def take(data: Any, rows: Array) -> Any:
    """These rows of a table or a column, in its own kind."""
    if is_column(data) and _library(data) in ("polars", "datasets"):
        return data[rows.tolist()]
    if is_column(data):
        return (data if isinstance(data, pa.Array) else pa.chunked_array(data)).take(rows)
    table = as_table(data)
    try:
        return in_kind_of(data, table.take(rows))
    except pa.ArrowNotImplementedError:  # views have no `take`
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return in_kind_of(data, pa.concat_tables(table.slice(run[0], len(run)) for run in runs).combine_chunks())
