"""Arrow's own files: Feather, and the streams that Hugging Face saves. Pieces are runs of record batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa

from distnoise.table.formats import base
from distnoise.table.formats.base import Edits, Hints, Index, Reader, Span, WouldChangeError, check_cell_sizes
from distnoise.table.formats.typed import (
    RowStream,
    as_scanned,
    edited,
    file_schema,
    has_implied_index,
    require_edited,
    require_no_removal,
)
from distnoise.table.storage.stored_file import Borrowed, StoredFile
from distnoise.table.text.header import column_names

FILE_SIGNATURE = b"ARROW1"


@contextmanager
def _opened(file: StoredFile) -> Iterator[Any]:
    with file.open_seekable() as stream:
        is_stream = stream.read(len(FILE_SIGNATURE)) != FILE_SIGNATURE
        stream.seek(0)
        # An Arrow thread that still holds Python's bytes when the interpreter exits aborts the process.
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream, options=options)


def _batches(opened: Any, start: int = 0, stop: int | None = None) -> Iterator[pa.Table]:
    if isinstance(opened, pa.ipc.RecordBatchStreamReader):
        return map(pa.table, islice(opened, start, stop))
    return (pa.table(opened.get_batch(number)) for number in range(opened.num_record_batches)[start:stop])


@dataclass(frozen=True)
class FeatherReader(Reader):
    names: tuple[str, ...]
    ignored: frozenset[str]
    has_implied_index: bool
    is_compressed: bool

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        with _opened(self.file) as opened:
            for table in _batches(opened, span.start, span.stop):
                table = as_scanned(table.rename_columns(self.names), schema, self.ignored)
                check_cell_sizes(table, self.file, self.ignored)
                yield table

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        with _opened(self.file) as opened:
            new = pa.ipc.new_stream if isinstance(opened, pa.ipc.RecordBatchStreamReader) else pa.ipc.new_file
            options = pa.ipc.IpcWriteOptions(compression="lz4" if self.is_compressed else None)
            with new(Borrowed(out), opened.schema, options=options) as writer:
                for table in _batches(opened):
                    changes = edits.take(table.num_rows)
                    if self.has_implied_index:
                        require_no_removal(changes)
                    table = edited(table.rename_columns(self.names), changes, labels)
                    try:
                        writer.write_table(pa.table(table.columns, schema=opened.schema))
                    except pa.ArrowInvalid:  # a file has one dictionary for all its batches
                        raise WouldChangeError("the categories of a column") from None

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        with _opened(self.file) as old, _opened(written) as new:
            if not old.schema.equals(new.schema, check_metadata=True):
                raise WouldChangeError("the types of the columns")
            rows = RowStream(_batches(new))
            for table in _batches(old):
                require_edited(table.rename_columns(self.names), edits.take(table.num_rows), labels, rows)
            rows.require_end()


def index_feather(file: StoredFile, hints: Hints) -> Index:
    spans, decoded = [Span(0, 0, 0)], 0
    with _opened(file) as opened:
        stored, can_cut = opened.schema, file.can_seek and isinstance(opened, pa.ipc.RecordBatchFileReader)
        for position, table in enumerate(_batches(opened)):
            if can_cut and spans[-1].rows >= base.PIECE_ROWS:
                spans.append(Span(position, position, 0))
            spans[-1] = Span(spans[-1].start, position + 1, spans[-1].rows + table.num_rows)
            decoded += table.nbytes
    names, _ = column_names(stored.names, hints, file)
    # Arrow does not tell which codec it found.
    is_compressed = file.compression is None and (file.filesystem.size(file.path) or 0) < decoded
    reader = FeatherReader(
        file, names, frozenset(filter(hints.is_ignored, names)), has_implied_index(stored, hints), is_compressed
    )
    schema = file_schema(stored, names, hints)
    valueless = frozenset(field.name for field in schema if pa.types.is_null(field.type))
    return Index(reader, schema, [span for span in spans if span.rows], file.fingerprint(), valueless)
