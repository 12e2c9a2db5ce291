"""Formats that a library reads whole and that are not written back: Stata, SPSS and the first Feather."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from distnoise.errors import extra
from distnoise.table.formats.base import Hints, Index, Reader, Span
from distnoise.table.formats.typed import as_scanned, scanned_schema
from distnoise.table.sources import frames
from distnoise.table.storage.stored_file import StoredFile, failures_named

NAMES = {"stata": "a Stata file", "spss": "an SPSS file", "feather1": "a Feather file of version 1"}


def _table(file: StoredFile, file_format: str) -> pa.Table:
    """Values that have labels come as their labels, and those declared missing as nulls."""
    with failures_named(file.name), file.open_seekable() as stream:
        if file_format == "stata":
            return frames.to_arrow(pd.read_stata(stream))
        if file_format == "feather1":
            return frames.to_arrow(pd.read_feather(stream, use_threads=False))
        with extra("spss", f"{file.name} is an SPSS file"):
            import pyreadstat
        return frames.to_arrow(pyreadstat.read_sav(stream, apply_value_formats=True)[0])


@dataclass(frozen=True)
class ReadOnlyReader(Reader):
    file_format: str

    @property
    def read_only_format(self) -> str:
        return NAMES[self.file_format]

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        yield as_scanned(_table(self.file, self.file_format), schema)

    def whole_table(self, spans: Sequence[Span], schema: pa.Schema) -> pa.Table:
        return _table(self.file, self.file_format)


def index_read_only(file: StoredFile, hints: Hints, file_format: str) -> Index:
    table = _table(file, file_format)
    schema = scanned_schema(zip(table.column_names, table.schema.types, strict=True), hints)
    spans = [Span(0, len(table), len(table))] if len(table) else []
    return Index(ReadOnlyReader(file, file_format), schema, spans, file.fingerprint())
