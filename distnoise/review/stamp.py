"""What ties a review sheet to the scan and the version of the data that it was made from."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.results.shown import kind_of_label
from distnoise.results.summary import Summary
from distnoise.table import values
from distnoise.table.labels.kinds import Numbers
from distnoise.table.sources import arrow_frames
from distnoise.table.sources.files import InputFile

SHEET_FORMAT = 2
OF_NUMBERS = "-number"
"""Follows the label's digest. Decisions are read before a scan has found out what kind of label it has."""


class ScannedFile(NamedTuple):
    """An input as the summary remembers it."""

    source: str
    url: str
    rows: int
    fingerprint: str


Files = Sequence[InputFile | ScannedFile]


class Stamp(NamedTuple):
    """The sheet's `scan` cell. It stands in every row, so that it survives sorting, filtering and saving as CSV."""

    format: str
    job: str
    data: str
    label: str
    sampled: str = ""
    """How many rows that scan drew at random, and from how many: `100of5000`. Format 1 does not say."""

    def __str__(self) -> str:
        return "/".join(self)


def stamp_of(summary: Summary, label: str, sample: str) -> Stamp:
    """`sample` is as a `Decision` has it."""
    job, _, sampled = sample.partition("/")
    version = summary.get("data_version") or data_version(input_files(summary))
    if job == summary["job"] and "of" not in sampled:
        sampled += f"of{summary['rows']}"
    about = label_digest(label) + OF_NUMBERS * isinstance(kind_of_label(summary, label), Numbers)
    return Stamp(f"v{SHEET_FORMAT}", job or summary["job"], version, about, sampled or "0")


def input_files(summary: Summary) -> list[ScannedFile]:
    return [ScannedFile(*(file[key] for key in ScannedFile._fields)) for file in summary.get("inputs", [])]


def data_version(files: Files, data: Any = None) -> str:
    """A digest of the content, whatever the files are called. Without files, of the frame or matrix."""
    if files or data is None:
        return _digest([[file.fingerprint, file.rows] for file in files])
    if arrow_frames.is_arrow_frame(data):
        return _digest(list(map(_column_digest, arrow_frames.as_table(data).columns)))
    if isinstance(data, pd.DataFrame):
        content = hashlib.sha256()
        for _, cells in data.items():
            is_object = cells.dtype.kind == "O" and cells.dtype != "str"
            try:
                hashes = pd.util.hash_pandas_object(cells.map(str) if is_object else cells, index=False)
            except UnicodeError:  # text with half of a surrogate pair
                hashes = pd.util.hash_pandas_object(cells.map(ascii), index=False)
            content.update(hashes.to_numpy().tobytes())
        return _digest(content.hexdigest())
    from dask.tokenize import tokenize

    return _digest(tokenize(data))


def _column_digest(column: pa.ChunkedArray) -> str:
    """Of numbers, dates and text, however they are cut into chunks. Other cells play no part in a scan."""
    dtype = values.scannable_type(column.type)
    if values.kind_of(dtype) == "other":
        return str(dtype)
    cells = values.plain(values.as_type(column, dtype))
    cells = cells.flatten() if values.is_list(cells.type) else cells
    is_number = values.kind_of(cells.type) == "number"
    plain = values.numbers(cells) if is_number else cells.cast(pa.large_string()).cast(pa.large_binary()).fill_null(b"")
    return hashlib.sha256(pd.util.hash_array(np.asarray(plain)).tobytes()).hexdigest()


def label_digest(label: str) -> str:
    return _digest(label)[:4]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
