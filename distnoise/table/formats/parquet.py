"""Parquet. Columns keep their types, and pieces are runs of whole row groups."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distnoise.errors import InputError
from distnoise.table.formats import base
from distnoise.table.formats.base import Change, Edits, Hints, Index, Reader, Span, check_cell_sizes
from distnoise.table.piece import batch_rows
from distnoise.table.storage.locations import is_local
from distnoise.table.storage.stored_file import MEGABYTE, Borrowed, StoredFile, failures_named
from distnoise.table.text.header import column_names
from distnoise.table.values import plain_type
from distnoise.threads import Later

_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4"}


@contextmanager
def _opened(file: StoredFile, columns: int = 1) -> Iterator[pq.ParquetFile]:
    is_native = is_local(file.filesystem) and file.can_seek
    with pa.OSFile(file.path) if is_native else file.open_seekable() as stream:
        # Without a buffer, Arrow holds each column of a row group whole, however large it is.
        buffer_size = min(4 * MEGABYTE, max(2**16, 32 * MEGABYTE // columns))
        yield pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False)


def _rows_at_a_time(group: pq.RowGroupMetaData) -> int:
    rows = max(1, group.num_rows)
    cells = sum(group.column(position).num_values for position in range(group.num_columns))
    return min(batch_rows(cells // rows), max(1, base.PIECE_BYTES * rows // max(1, group.total_byte_size)))


@dataclass(frozen=True)
class ParquetReader(Reader):
    names: tuple[str, ...]
    """One for each stored column. They differ from the stored names where those are blank or repeated."""

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        with _opened(self.file, len(schema)) as parquet:
            groups = [group for group in range(span.start, span.stop) if parquet.metadata.row_group(group).num_rows]
            # Arrow takes a name with a dot for a path into a nested column too, so select again afterwards.
            by_name = tuple(parquet.schema_arrow.names) == self.names
            size = _rows_at_a_time(parquet.metadata.row_group(groups[0]))
            for batch in parquet.iter_batches(size, groups, schema.names if by_name else None, use_threads=False):
                table = pa.Table.from_batches([batch if by_name else batch.rename_columns(self.names)])
                columns = [
                    cells if cells.type == field.type else cells.cast(field.type, safe=False)
                    for field, cells in zip(schema, table.select(schema.names).columns, strict=True)
                ]
                table = pa.Table.from_arrays(columns, schema=schema)
                check_cell_sizes(table, self.file)
                yield table

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        with (
            _opened(self.file, len(self.names)) as parquet,
            pq.ParquetWriter(Borrowed(out), parquet.schema_arrow, **_settings(parquet)) as writer,
        ):
            for table in self._row_groups(parquet):
                table = self._edited(table, edits.take(table.num_rows), labels)
                if table.num_rows:
                    writer.write_table(table, row_group_size=table.num_rows)
            # Keys that were added after the schema was stored are not part of it.
            stored = parquet.metadata.metadata or {}
            writer.add_key_value_metadata({key: stored[key] for key in stored if key != b"ARROW:schema"})

    def _row_groups(self, parquet: pq.ParquetFile) -> Iterator[pa.Table]:
        """Yield each row group as a table, or a huge one as several."""
        with failures_named(self.file.name):
            for group in range(parquet.num_row_groups):
                held, size = [], 0
                for batch in parquet.iter_batches(_rows_at_a_time(parquet.metadata.row_group(group)), [group]):
                    held.append(batch)
                    size += batch.nbytes
                    if size > 2 * base.PIECE_BYTES:
                        yield pa.Table.from_batches(held)
                        held, size = [], 0
                if held:
                    yield pa.Table.from_batches(held)

    def _edited(self, table: pa.Table, changes: dict[int, Change], labels: pa.Schema) -> pa.Table:
        for label in labels:
            new = {row: change[label.name] for row, change in changes.items() if change and label.name in change}
            if new:
                position = self.names.index(label.name)
                try:
                    cells = _replaced(table.column(position).combine_chunks(), new, label.type)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                    raise InputError(
                        f"{self.file.name}: a new label does not fit column {label.name!r}, which is "
                        f"{table.field(position).type}. Store the label with one type in all files."
                    ) from None
                table = table.set_column(position, table.field(position), cells)
        if removed := [row for row, change in changes.items() if change is None]:
            kept = np.ones(table.num_rows, bool)
            kept[removed] = False
            table = _filtered(table, kept)
        return table


def _filtered(table: pa.Table, kept: np.ndarray) -> pa.Table:
    try:
        return table.filter(kept)
    except pa.ArrowNotImplementedError:  # string_view has no filter
        edges = np.flatnonzero(np.diff(np.r_[False, kept, False])).reshape(-1, 2)
        return pa.concat_tables([table.slice(0, 0), *(table[start:stop] for start, stop in edges)])


def _replaced(cells: pa.Array, new: dict[int, Any], read_as: pa.DataType) -> pa.Array:
    values = pa.array(list(new.values()), plain_type(read_as))
    if not pa.types.is_dictionary(cells.type):
        stored_as = pa.large_string() if cells.type == pa.string_view() else cells.type
        order = np.arange(len(cells))
        order[list(new)] = len(cells) + np.arange(len(new))
        return pa.concat_arrays([cells.cast(stored_as), values.cast(stored_as)]).take(order).cast(cells.type)
    # Categories keep their order, used or not.
    values = values.cast(cells.type.value_type)
    levels = pc.unique(pa.concat_arrays([cells.dictionary, values.drop_null()]))
    codes = dict(zip(new, pc.index_in(values, levels).to_pylist(), strict=True))
    return pa.DictionaryArray.from_arrays(
        _replaced(cells.indices, codes, pa.int64()), levels, ordered=cells.type.ordered
    )


def _settings(parquet: pq.ParquetFile) -> dict[str, Any]:
    group = parquet.metadata.row_group(0) if parquet.num_row_groups else None
    chunks = [group.column(position) for position in range(group.num_columns)] if group else []
    codecs = {chunk.path_in_schema: _CODEC_NAMES.get(chunk.compression, chunk.compression) for chunk in chunks}
    # Trying a dictionary on measurements, which no dictionary shrank before, is most of the cost of writing them.
    widths = {"FLOAT": 4, "DOUBLE": 8}
    repetitive = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type not in widths
        or chunk.total_uncompressed_size < chunk.num_values * widths[chunk.physical_type]
    ]
    return {
        "use_dictionary": repetitive,
        "compression": min(codecs.values()) if len(set(codecs.values())) == 1 else codecs or "SNAPPY",
        "use_deprecated_int96_timestamps": any(chunk.physical_type == "INT96" for chunk in chunks),
        "use_compliant_nested_type": not any(".list.item" in path for path in codecs),
    }


def _index_columns(schema: pa.Schema) -> set[str]:
    pandas = json.loads((schema.metadata or {}).get(b"pandas", b"{}"))
    stored = {name for name in pandas.get("index_columns", []) if isinstance(name, str)}
    return stored | {name for name in schema.names if name.startswith(("__index_level_", "__null_dask_index__"))}


def index_parquet(file: StoredFile, hints: Hints) -> Index:
    with _opened(file) as parquet:
        stored, metadata = parquet.schema_arrow, parquet.metadata
    names, _ = column_names(stored.names, hints, file)
    left_out = _index_columns(stored) - {*hints.labels, *hints.as_text}
    schema = pa.schema((name, kind) for name, kind in zip(names, stored.types, strict=True) if name not in left_out)
    spans, size = [Span(0, 0, 0)], 0
    for position in range(metadata.num_row_groups):
        group = metadata.row_group(position)
        start, _, rows = spans[-1]
        is_full = rows >= base.PIECE_ROWS or rows + group.num_rows > 2 * base.PIECE_ROWS
        if file.can_seek and rows and (is_full or size + group.total_byte_size > base.PIECE_BYTES):
            start, rows, size = position, 0, 0
            spans.append(Span(start, start, 0))
        spans[-1] = Span(start, position + 1, rows + group.num_rows)
        size += group.total_byte_size
    valueless = frozenset(field.name for field in schema if pa.types.is_null(field.type))
    # The footer would not do as a fingerprint: a changed label can leave every size and statistic as it was.
    return Index(
        ParquetReader(file, names),
        schema,
        [span for span in spans if span.rows],
        Later(file.fingerprint) if hints.has_spare_core and is_local(file.filesystem) else file.fingerprint(),
        valueless,
    )
