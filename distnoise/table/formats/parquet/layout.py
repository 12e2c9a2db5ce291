"""Parquet's own types, which Arrow's do not fix: choosing a writer that keeps them, and checking that it did."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.models.kernel import Array
from distnoise.table.formats.base import WouldChangeError

_WRITABLE_CODECS = {"UNCOMPRESSED": "NONE", **{name: name for name in ("SNAPPY", "GZIP", "BROTLI", "ZSTD")}}
_OTHER_CODEC = "LZ4"
"""Parquet has had three kinds of LZ4, and Arrow writes only the newest."""
_FLOAT_BYTES = {"FLOAT": 4, "DOUBLE": 8}


def _leaves(parquet: pq.ParquetFile) -> list[pq.ColumnSchema]:
    return list(map(parquet.schema.column, range(len(parquet.schema))))


def _logical_type(leaf: pq.ColumnSchema) -> dict[str, Any]:
    """Without what only says how the type was spelt, or what the physical type says already."""
    kind: dict[str, Any] = json.loads(leaf.logical_type.to_json())
    if kind["Type"] == "Int" and kind["isSigned"] and f"INT{kind['bitWidth']}" == leaf.physical_type:
        return {"Type": "None"}
    return {key: value for key, value in kind.items() if "converted_type" not in key}


def writer(parquet: pq.ParquetFile, out: Any) -> pq.ParquetWriter:
    """A writer with the file's schema, metadata and codecs, and its types as far as Arrow can write them."""
    leaves = _leaves(parquet)
    kinds = list(map(_logical_type, leaves))
    options = {
        "use_deprecated_int96_timestamps": bool(int96_columns(parquet)),
        "use_compliant_nested_type": not any(".list.item" in leaf.path for leaf in leaves),
        "store_decimal_as_integer": any(leaf.precision > 0 and "INT" in leaf.physical_type for leaf in leaves),
        # The file's own note of its Arrow types is copied with the rest of its metadata.
        "store_schema": False,
    }
    if "write_time_adjusted_to_utc" in inspect.signature(pq.ParquetWriter).parameters:  # not in older pyarrow
        options["write_time_adjusted_to_utc"] = any(own["Type"] == "Time" and own["isAdjustedToUTC"] for own in kinds)
    made = pq.ParquetWriter(out, parquet.schema_arrow, **options, **_compression(parquet))
    if parquet.metadata.metadata:
        made.add_key_value_metadata(parquet.metadata.metadata)
    return made


def _compression(parquet: pq.ParquetFile) -> dict[str, Any]:
    group = parquet.metadata.row_group(0) if parquet.num_row_groups else None
    chunks = [group.column(position) for position in range(group.num_columns)] if group else []
    codecs = {chunk.path_in_schema: _WRITABLE_CODECS.get(chunk.compression, _OTHER_CODEC) for chunk in chunks}
    # Trying a dictionary on measurements, which no dictionary shrank before, is most of the cost of writing them.
    repetitive = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type not in _FLOAT_BYTES
        or chunk.total_uncompressed_size < chunk.num_values * _FLOAT_BYTES[chunk.physical_type]
    ]
    compression = min(codecs.values()) if len(set(codecs.values())) == 1 else codecs or "SNAPPY"
    return {"use_dictionary": repetitive, "compression": compression}


def require_same_types(old: pq.ParquetFile, new: pq.ParquetFile) -> None:
    def described(leaf: pq.ColumnSchema) -> tuple[Any, ...]:
        return leaf.physical_type, _logical_type(leaf), leaf.max_definition_level, leaf.max_repetition_level

    for before, after in zip(_leaves(old), _leaves(new), strict=False):
        if described(before) != described(after):
            was = f"{before.physical_type}, {str(before.logical_type).partition('(')[0]}"
            raise WouldChangeError(
                f"the Parquet type of column {before.path!r} ({was}), which pyarrow cannot write beside the others. "
                "Store the column as another type, and scan again"
            )
    if len(old.schema) != len(new.schema) or old.schema_arrow.names != new.schema_arrow.names:
        raise WouldChangeError("the columns")


def int96_columns(parquet: pq.ParquetFile) -> list[str]:
    return [leaf.path for leaf in _leaves(parquet) if leaf.physical_type == "INT96"]


def timestamps_in(table: pa.Table) -> Iterator[Array]:
    """The ticks of each column of timestamps, also inside lists, maps and structs."""

    def ticks(cells: pa.Array) -> Iterator[Array]:
        if pa.types.is_timestamp(cells.type):
            yield cells.drop_null().view(pa.int64()).to_numpy()
        elif cells.type.num_fields:
            for inner in cells.flatten() if pa.types.is_struct(cells.type) else [cells.values]:
                yield from ticks(inner)

    return (own for column in table.columns for chunk in column.chunks for own in ticks(chunk))
