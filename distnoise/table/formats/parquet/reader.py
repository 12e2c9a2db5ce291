"""Parquet. Columns keep their types, and pieces are runs of whole row groups."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.models.kernel import Array
from distnoise.table.formats import base
from distnoise.table.formats.base import Edits, Hints, Index, Reader, Span, WouldChangeError, check_cell_sizes
from distnoise.table.formats.parquet import layout
from distnoise.table.formats.parquet.batches import OpenParquet, opened_parquet
from distnoise.table.formats.typed import (
    RowStream,
    as_scanned,
    edited,
    file_schema,
    has_implied_index,
    require_edited,
    require_no_removal,
)
from distnoise.table.storage.locations import is_local
from distnoise.table.storage.stored_file import Borrowed, StoredFile, failures_named
from distnoise.table.text.header import column_names
from distnoise.threads import Later


@dataclass(frozen=True)
class ParquetReader(Reader):
    names: tuple[str, ...]
    """One for each stored column. They differ from the stored names where those are blank or repeated."""
    ignored: frozenset[str]
    has_implied_index: bool

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        with opened_parquet(self.file, len(schema)) as opened:
            # Arrow takes a name with a dot for a path into a nested column too, so select again afterwards.
            by_name = tuple(opened.parquet.schema_arrow.names) == self.names
            for table in opened.tables(range(span.start, span.stop), schema.names if by_name else None):
                table = as_scanned(table if by_name else table.rename_columns(self.names), schema, self.ignored)
                check_cell_sizes(table, self.file, self.ignored)
                yield table

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        with opened_parquet(self.file, len(self.names), self._int96_unit()) as opened:
            parquet = opened.parquet
            # An empty file shows before any work whether the types can be kept.
            layout.writer(parquet, empty := io.BytesIO()).close()
            layout.require_same_types(parquet, pq.ParquetFile(empty))
            with layout.writer(parquet, Borrowed(out)) as writer:
                for table in self._row_groups(opened):
                    changes = edits.take(table.num_rows)
                    if self.has_implied_index:
                        require_no_removal(changes)
                    table = edited(table.rename_columns(self.names), changes, labels)
                    if table.num_rows:
                        writer.write_table(pa.table(table.columns, schema=writer.schema), table.num_rows)

    def _int96_unit(self) -> str:
        """Nanoseconds only if some INT96 value has them. `check` refuses a file that needs them and far dates too."""
        with opened_parquet(self.file) as coarse, opened_parquet(self.file, int96_unit="ns") as fine:
            paths = layout.int96_columns(coarse.parquet)
            for first, second in zip(coarse.all_tables(paths), fine.all_tables(paths), strict=True) if paths else ():
                for micro, nano in zip(*map(layout.timestamps_in, (first, second)), strict=True):
                    if not np.array_equal(micro * 1000, nano):  # both overflow alike
                        return "ns"
        return "us"

    def _row_groups(self, opened: OpenParquet) -> Iterator[pa.Table]:
        """Yield each row group as a table, or a huge one as several."""
        with failures_named(self.file.name):
            for group in range(opened.parquet.num_row_groups):
                held, size = [], 0
                for table in opened.tables([group], use_threads=True):
                    held.append(table)
                    size += table.nbytes
                    if size > 2 * base.PIECE_BYTES:
                        yield pa.concat_tables(held)
                        held, size = [], 0
                if held:
                    yield pa.concat_tables(held)

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        with opened_parquet(self.file, len(self.names)) as old, opened_parquet(written, len(self.names)) as new:
            layout.require_same_types(old.parquet, new.parquet)
            if (old.parquet.metadata.metadata or {}) != (new.parquet.metadata.metadata or {}):
                raise WouldChangeError("the file's metadata")
            if not old.parquet.schema_arrow.equals(new.parquet.schema_arrow):
                raise WouldChangeError("the types of the columns")
            rows, removed, start = RowStream(new.all_tables()), [], 0
            paths = layout.int96_columns(old.parquet)
            for table in old.all_tables():
                changes = edits.take(table.num_rows)
                require_edited(table.rename_columns(self.names), changes, labels, rows)
                removed += [start + row for row, change in changes.items() if paths and change is None]
                start += table.num_rows
            rows.require_end()
        if paths := [path for path in paths if path not in labels.names]:
            self._check_nanoseconds(paths, np.array(removed, np.int64), written)

    def _check_nanoseconds(self, paths: list[str], removed: Array, written: StoredFile) -> None:
        """Compare INT96 columns once more. Microseconds hide a loss of nanoseconds, as those hide one of centuries."""
        with opened_parquet(self.file, int96_unit="ns") as old, opened_parquet(written, int96_unit="ns") as new:
            rows = RowStream(new.all_tables(paths))
            for table in old.all_tables(paths):
                require_edited(table, dict.fromkeys(removed[removed < len(table)].tolist()), pa.schema([]), rows)
                removed = removed[removed >= len(table)] - len(table)


def _heavy_columns(opened: OpenParquet, names: Sequence[str]) -> set[str]:
    """Those of the flat columns whose cells are long, going by the first row group."""
    group = next(opened.filled(range(opened.parquet.num_row_groups)), None)
    if group is None or not names:
        return set()
    texts = [chunk for chunk in opened.chunks(group, names) if chunk.physical_type == "BYTE_ARRAY"]
    heavy = {
        chunk.path_in_schema
        for chunk in texts
        if chunk.total_uncompressed_size > base.HEAVY_CELL_BYTES * chunk.num_values
    }
    longest = opened.longest_cells(group, [chunk for chunk in texts if chunk.path_in_schema not in heavy])
    return heavy | {path for path, length in longest.items() if length > base.HEAVY_CELL_BYTES}


def index_parquet(file: StoredFile, hints: Hints) -> Index:
    with opened_parquet(file) as opened:
        stored, metadata = opened.parquet.schema_arrow, opened.parquet.metadata
        names, _ = column_names(stored.names, hints, file)
        ignored = frozenset(filter(hints.is_ignored, names))
        heavy = _heavy_columns(
            opened, [field.name for field in stored if field.name in ignored and not field.type.num_fields]
        )
    schema = file_schema(stored, names, hints, heavy)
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
        ParquetReader(file, names, ignored, has_implied_index(stored, hints)),
        schema,
        [span for span in spans if span.rows],
        Later(file.fingerprint) if hints.has_spare_core and is_local(file.filesystem) else file.fingerprint(),
        valueless,
    )
