"""An open Parquet file, read in batches that are small once decoded. A text stored once may fill a million cells."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.table import piece
from distnoise.table.storage.locations import is_local
from distnoise.table.storage.stored_file import MEGABYTE, StoredFile
from distnoise.table.values import LONG_TEXT_BYTES

_ROWS_LOOKED_AT = 64
_SMALLEST_BUFFER = 2**16


class OpenParquet:
    def __init__(self, stream: Any, columns: int, int96_unit: str) -> None:
        # Without a buffer, Arrow holds each column of a row group whole, however large it is.
        buffer_size = min(4 * MEGABYTE, max(_SMALLEST_BUFFER, 32 * MEGABYTE // columns))
        self._stream = stream
        self.parquet = pq.ParquetFile(
            stream, buffer_size=buffer_size, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
        )

    def tables(
        self, groups: Iterable[int], columns: Sequence[str] | None = None, use_threads: bool = False
    ) -> Iterator[pa.Table]:
        for size, alike in groupby(self.filled(groups), key=lambda group: self._rows_at_a_time(group, columns)):
            own = list(alike)
            # Arrow cannot join the dictionaries of two row groups inside a list or a struct.
            for run in [[group] for group in own] if self._has_nested_dictionary else [own]:
                yield from map(pa.table, self.parquet.iter_batches(size, run, columns, use_threads=use_threads))

    def all_tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self.tables(range(self.parquet.num_row_groups), columns, use_threads=True)

    @cached_property
    def _has_nested_dictionary(self) -> bool:
        return any(kind.num_fields and "dictionary<" in str(kind) for kind in self.parquet.schema_arrow.types)

    def filled(self, groups: Iterable[int]) -> Iterator[int]:
        return (group for group in groups if self._rows(group))

    def _rows(self, group: int) -> int:
        return int(self.parquet.metadata.row_group(group).num_rows)

    def chunks(self, group: int, columns: Sequence[str] | None) -> list[pq.ColumnChunkMetaData]:
        own = self.parquet.metadata.row_group(group)
        chunks, names = list(map(own.column, range(own.num_columns))), set(columns or ())
        if columns is None:
            return chunks
        return [own for own in chunks if own.path_in_schema in names or own.path_in_schema.partition(".")[0] in names]

    def _rows_at_a_time(self, group: int, columns: Sequence[str] | None) -> int:
        """A power of two, so that like row groups get one size and small ones are read together."""
        rows, chunks = self._rows(group), self.chunks(group, columns)
        stored = sum(chunk.total_uncompressed_size for chunk in chunks)
        cells = sum(chunk.num_values for chunk in chunks) // rows
        size = min(piece.batch_rows(cells), piece.BATCH_BYTES * rows // max(1, stored))
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        # No cell is longer than its column's whole chunk, which clears most columns of classes without a look.
        if size * sum(own.total_uncompressed_size * own.num_values // rows for own in texts) > piece.BATCH_BYTES:
            size = self._rows_that_fit(group, texts, max(1, size))
        return 1 << max(1, size).bit_length() - 1

    def _rows_that_fit(self, group: int, texts: Sequence[pq.ColumnChunkMetaData], size: int) -> int:
        longest = self.longest_cells(group, texts)
        if size * sum(longest.values()) <= piece.BATCH_BYTES:
            return size
        # One long cell need not slow a whole column down, so flat columns are measured row by row.
        coded = {chunk.path_in_schema for chunk in texts if chunk.has_dictionary_page}
        flat = [name for name in self.parquet.schema_arrow.names if name in coded and longest[name] > LONG_TEXT_BYTES]
        others = sum(length for path, length in longest.items() if path not in flat)
        most = 0
        for batch in self._undecoded(flat).iter_batches(size, [group], flat, use_threads=False) if flat else ():
            table = pa.table([getattr(cells, "storage", cells) for cells in batch.columns], batch.column_names)
            sizes = sum(map(piece.text_sizes, table.columns), start=np.full(len(batch), others))
            if (fitting := piece.rows_that_fit(sizes)) < len(batch):
                size = min(size, fitting)
            most = max(most, int(sizes.mean()))
        return min(size, piece.BATCH_BYTES // max(most, others, 1))

    def longest_cells(self, group: int, texts: Sequence[pq.ColumnChunkMetaData]) -> dict[str, int]:
        """By column: the bytes that its repeated text can come to in one row, going by its dictionary or first rows."""
        longest = {}
        undecoded = self._undecoded([chunk.path_in_schema for chunk in texts if chunk.has_dictionary_page])
        for chunk in texts:
            if chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings:
                path = chunk.path_in_schema
                first = next(undecoded.iter_batches(_ROWS_LOOKED_AT, [group], [path], use_threads=False))
                a_row = -(-chunk.num_values // self._rows(group))
                longest[path] = max(map(piece.longest_cell, first.columns)) * a_row or first.nbytes // len(first)
        return longest

    def _undecoded(self, paths: list[str]) -> pq.ParquetFile:
        """The file with these columns left as dictionaries."""
        options = {"buffer_size": _SMALLEST_BUFFER, "pre_buffer": False}
        return pq.ParquetFile(self._stream, metadata=self.parquet.metadata, read_dictionary=paths, **options)


@contextmanager
def opened_parquet(file: StoredFile, columns: int = 1, int96_unit: str = "us") -> Iterator[OpenParquet]:
    """Spark's old timestamps (INT96) are read as microseconds, since nanoseconds span only 1677 to 2262."""
    is_native = is_local(file.filesystem) and file.can_seek
    with pa.OSFile(file.path) if is_native else file.open_seekable() as stream:
        yield OpenParquet(stream, columns, int96_unit)
