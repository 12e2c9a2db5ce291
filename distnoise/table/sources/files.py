"""Open files as one table cut into pieces, and write a file again with labels changed or rows left out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Edits, Hints, Reader, Span
from distnoise.table.formats.choose import checked, index_file
from distnoise.table.formats.folders import RoutedEdits, folder_columns, moved_to
from distnoise.table.formats.unify import unified_schema
from distnoise.table.options import ReadOptions
from distnoise.table.piece import Piece, batch_rows, in_batches
from distnoise.table.storage.listing import find_files
from distnoise.table.storage.stored_file import failures_named
from distnoise.table.text.text_format import TextReader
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
    """The columns that are not in the file: the values of its folders, or None."""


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

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the content, once decompressed."""
        with failures_named(self.contents.reader.file.name):
            return self.digest if isinstance(self.digest, str) else self.digest.result()

    @property
    def stores_types(self) -> bool:
        """Whether the format stores column types, as Parquet does, or they are inferred from text."""
        return not isinstance(self.contents.reader, TextReader)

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
    options: ReadOptions = _AS_FOUND,
    storage_options: dict[str, Any] | None = None,
    map_files: Callable[..., Iterable[Any]] = map,
    read_here: bool = False,
) -> FileSet:
    """Read each file once, to count its rows, type its columns and find where it can be cut.

    `paths` are files, folders, globs or fsspec URLs. `labels` help to find a header below a title. They and
    the columns in `as_text` keep the text that was typed unless it is plainly a number; a name that is in no
    file is passed over. `map_files` works like `map`, and may run the pass over each file elsewhere. `read_here`
    says that this process goes on to read the rows, so that work may be kept or overlapped for it.
    """
    hints = Hints(tuple(labels), tuple(as_text), checked(options))
    found, warnings = find_files(paths, storage_options or {}, hints.options.format, [*labels, *as_text])
    if read_here:
        hints = replace(hints, kept_bytes=KEPT_BYTES // len(found), has_spare_core=len(found) < usable_cores())
    indexes = list(map_files(partial(index_file, hints=hints), [file.stored for file in found]))
    if not any(index.spans for index in indexes):
        name = found[0].stored.name + (" and the other files have" if len(found) > 1 else " has")
        raise InputError(f"{name} no rows of data.")
    folders = folder_columns([file.folder_cells for file in found], hints)
    schema = unified_schema(indexes, folders.schema)
    files, names = [], set(schema.names)
    for position, (file, index) in enumerate(zip(found, indexes, strict=True)):
        constants = {
            name: folders[name][position].cast(schema.field(name).type).as_py() if name in file.folder_cells else None
            for name in names.difference(index.schema.names)
        }
        contents = _Contents(index.reader, schema, constants)
        rows = sum(span.rows for span in index.spans)
        files.append(InputFile(file.source, file.url, rows, index.fingerprint, tuple(index.spans), contents))
        warnings += index.warnings
    return FileSet(schema, [piece for file in files for piece in file.pieces], files, warnings)


def rewrite(
    file: InputFile, edits: Iterable[pa.Table], out: BinaryIO, *, labels: Sequence[str], destination: str | None = None
) -> None:
    """Stream the file to `out` in its own format and compression, changing only what the edits say.

    `file` comes from `open_files`, called with the labels and options of the scan; compare its fingerprint
    first. `edits` are tables in ascending order of `row` (int64), with `column` (one of `labels`), `remove`
    (bool) and `label` (the new value, in the column's type as read). Several edits may share a row, and
    any that removes it wins. `out` is left open.

    Where the label is a key=value folder, a relabelled row has to move to another file. Call `rewrite` once
    with each of `destinations(...)` as `destination`: it then writes the rows that belong at that path.
    """
    reader, constants = file.contents.reader, file.contents.constants
    stored = pa.schema(file.contents.schema.field(name) for name in labels if name not in constants)
    changes = RoutedEdits(edits, labels, file.source, _folder_labels(file, labels), destination)
    with reader.file.compressing(out) as stream:
        reader.rewrite(file.spans, stored, changes, stream)
    if changes.last_row >= file.rows:
        raise ValueError(f"An edit is for row {changes.last_row}, and {file.source} has {file.rows} rows.")


def destinations(file: InputFile, edits: Iterable[pa.Table], *, labels: Sequence[str]) -> list[str]:
    """The relative paths that the rows go to: `file.source`, then one in each other label's folder."""
    in_folders, moved = _folder_labels(file, labels), set()
    if in_folders:
        changes = Edits(edits, labels)
        for _ in range(0, file.rows, batch_rows(1)):
            taken = changes.take(batch_rows(1)).values()
            moved |= {moved_to(file.source, in_folders, change) for change in taken if change}
    return [file.source, *sorted(moved - {file.source})]


def _folder_labels(file: InputFile, labels: Sequence[str]) -> dict[str, Any]:
    return {name: file.contents.constants[name] for name in labels if name in file.contents.constants}
