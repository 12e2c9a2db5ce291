"""Open files as one table, cut into pieces."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.cells import try_cast
from distnoise.table.formats.base import UNREAD, Hints, Reader, Span
from distnoise.table.formats.choose import checked, index_file
from distnoise.table.formats.folders import folder_columns
from distnoise.table.formats.unify import unified_schema
from distnoise.table.options import ReadOptions
from distnoise.table.piece import Piece, batch_rows, in_batches
from distnoise.table.storage.listing import find_files
from distnoise.table.storage.locations import require_clear_options
from distnoise.table.storage.stored_file import failures_named
from distnoise.table.values import plain_type
from distnoise.threads import Later, usable_cores

KEPT_BYTES = 300_000_000
"""Text files that parse to no more than this in all are parsed only once."""
_AS_FOUND = ReadOptions()


@dataclass(frozen=True)
class _Contents:
    """How one file gives the columns of the whole input."""

    reader: Reader
    schema: pa.Schema
    constants: dict[str, Any]
    """The columns that are not read from the file: the values of its folders, or None."""


@dataclass(frozen=True)
class FilePiece(Piece):
    span: Span
    contents: _Contents = field(repr=False)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        schema, constants = self.contents.schema, self.contents.constants
        wanted = schema if columns is None else pa.schema(map(schema.field, columns))
        stored = {column.name: column for column in wanted if column.name not in constants}
        for table in self._tables(pa.schema(stored.values())):
            if not table.schema.equals(wanted):
                cells = [
                    table[column.name]
                    if column.name in stored
                    else pa.repeat(pa.scalar(constants[column.name], column.type), table.num_rows)
                    for column in wanted
                ]
                table = pa.Table.from_arrays(cells, schema=wanted)
            yield from in_batches(table)

    def _tables(self, schema: pa.Schema) -> Iterator[pa.Table]:
        if not len(schema):
            for start in range(0, self.rows, batch_rows(1)):
                yield pa.table({"": pa.nulls(min(batch_rows(1), self.rows - start))}).select([])
            return
        reader, rows = self.contents.reader, 0
        with failures_named(reader.file.name):
            for table in reader.tables(self.span, schema):
                rows += table.num_rows
                if rows > self.rows:
                    break
                yield table
        if rows != self.rows:
            raise InputError(f"{reader.file.name} changed while it was being read. Start again once it is complete.")


@dataclass(frozen=True)
class InputFile:
    source: str
    """A short name, unique in the input: the path below the folder that all the files share."""
    url: str
    """Absolute, and without credentials."""
    rows: int
    digest: str | Later[str] = field(repr=False)
    spans: tuple[Span, ...] = field(repr=False, compare=False)
    contents: _Contents = field(repr=False, compare=False)
    in_folders: dict[str, Any] = field(repr=False, compare=False)
    """The values of its key=value folders."""
    delta_table: str | None = None
    """If the file is part of a Delta table: the folder or glob under which it was found."""

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the content, once decompressed."""
        with failures_named(self.contents.reader.file.name):
            return self.digest if isinstance(self.digest, str) else self.digest.result()

    @property
    def stores_types(self) -> bool:
        return self.contents.reader.stores_types

    @property
    def pieces(self) -> list[Piece]:
        starts = accumulate((span.rows for span in self.spans), initial=0)
        return [FilePiece(self.source, next(starts), span.rows, span, self.contents) for span in self.spans]


@dataclass(frozen=True)
class FileSet:
    schema: pa.Schema
    pieces: list[Piece]
    files: list[InputFile]
    warnings: list[str]
    """Sentences for the user about files and rows that were passed over."""


def open_files(
    paths: Sequence[str | os.PathLike[str]],
    *,
    labels: Sequence[str] = (),
    as_text: Sequence[str] = (),
    ignored: Sequence[str] = (),
    options: ReadOptions = _AS_FOUND,
    storage_options: dict[str, Any] | None = None,
    map_files: Callable[..., Iterable[Any]] = map,
    read_here: bool = False,
) -> FileSet:
    """Read each file once, to count its rows, type its columns and find where it can be cut.

    `paths` are files, folders, globs or fsspec URLs. `labels` help to find a header below a title. They and
    the columns in `as_text` keep the text that was typed unless it is plainly a number; a name that is in no
    file is passed over. The `ignored` are read only where that is cheap, and never refused. `map_files` works
    like `map`, and may run the pass over each file elsewhere. `read_here` says that this process goes on to read
    the rows, so that work may be kept or overlapped for it.
    """
    hints = Hints(tuple(labels), tuple(as_text), checked(options), ignored=tuple(ignored))
    require_clear_options(paths, storage_options)
    found, warnings = find_files(paths, storage_options or {}, hints.options.format, [*labels, *as_text])
    hints = replace(hints, is_only_file=len(found) == 1)
    if read_here:
        hints = replace(hints, kept_bytes=KEPT_BYTES // len(found), has_spare_core=len(found) < usable_cores())
    indexes = list(map_files(partial(index_file, hints=hints), [file.stored for file in found]))
    if not any(index.spans for index in indexes):
        name = found[0].stored.name + (" and the other files have" if len(found) > 1 else " has")
        raise InputError(f"{name} no rows of data.")
    # A Delta table's older files lack the columns that were added later.
    indexes = [
        replace(index, omits_empty_columns=True) if file.delta_table else index
        for file, index in zip(found, indexes, strict=True)
    ]
    folders = folder_columns([file.folder_cells for file in found], hints)
    schema = unified_schema(indexes, folders.schema, hints)
    folders = pa.table({name: _typed_like(folders[name], schema.field(name)) for name in folders.column_names})
    files, unread = [], {column.name for column in schema if column.type == UNREAD}
    for position, (file, index) in enumerate(zip(found, indexes, strict=True)):
        in_folders = {name: folders[name][position].as_py() for name in file.folder_cells}
        constants = {name: in_folders.get(name) for name in set(schema.names).difference(index.schema.names)}
        contents = _Contents(index.reader, schema, constants | dict.fromkeys(unread))
        rows, spans = sum(span.rows for span in index.spans), tuple(index.spans)
        files.append(
            InputFile(file.source, file.url, rows, index.fingerprint, spans, contents, in_folders, file.delta_table)
        )
        warnings += index.warnings
    return FileSet(schema, [piece for file in files for piece in file.pieces], files, warnings)


def _typed_like(cells: pa.ChunkedArray, column: pa.Field) -> pa.ChunkedArray:
    """Folders' values in the type of their column, where the files have it too and that is possible."""
    return try_cast(cells, plain_type(column.type)) or cells
