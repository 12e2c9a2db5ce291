"""Open files as one table, cut into pieces."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from distnoise.errors import InputError
from distnoise.table.options import ReadOptions
from distnoise.table.piece import MemoryPiece, Piece


@dataclass(frozen=True)
class InputFile:
    source: str
    url: str
    rows: int
    fingerprint: str


@dataclass(frozen=True)
class FileSet:
    schema: pa.Schema
    pieces: list[Piece]
    files: list[InputFile]


def open_files(
    paths: Sequence[str | os.PathLike[str]],
    *,
    labels: Sequence[str] = (),
    as_text: Sequence[str] = (),
    options: ReadOptions = ReadOptions(),  # noqa: B008
    storage_options: dict[str, Any] | None = None,
    map_files: Callable[..., Iterable[Any]] = map,
) -> FileSet:
    pieces: list[Piece] = []
    files = []
    convert = pyarrow.csv.ConvertOptions(null_values=[""], strings_can_be_null=True)
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True)
    for given in map(Path, paths):
        if not given.exists():
            raise InputError(f"{given}: there is no such file.")
        for path in sorted(given.iterdir()) if given.is_dir() else [given]:
            is_parquet = path.suffix == ".parquet"
            table = pq.read_table(path) if is_parquet else pyarrow.csv.read_csv(path, None, parse, convert)
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            files.append(InputFile(path.name, str(path.absolute()), table.num_rows, digest))
            pieces.append(MemoryPiece(path.name, 0, table.num_rows, table))
    return FileSet(table.schema, pieces, files)
