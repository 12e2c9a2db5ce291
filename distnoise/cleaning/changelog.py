"""The log that `apply` leaves beside its output: JSON Lines, of which the first describes the whole."""

import json
import posixpath
import shutil
from typing import IO, Any

import fsspec
import pyarrow as pa

from distnoise.review.stamp import Files
from distnoise.table.storage.locations import locate
from distnoise.table.storage.stored_file import StoredFile

LOG_FORMAT = 1
LOG_SUFFIX = ".changes.jsonl"


def write_changes(changes: pa.Table, spool: IO[bytes]) -> None:
    if changes.num_rows:
        frame = changes.to_pandas(integer_object_nulls=True, use_threads=False)
        # In ASCII, so that printing the log sends no control character to a terminal.
        spool.write(frame.to_json(orient="records", lines=True, double_precision=15).encode())


def write_log(file: IO[bytes], heading: dict[str, Any], spool: IO[bytes]) -> None:
    file.write(json.dumps({"format_version": LOG_FORMAT, **heading}).encode() + b"\n")
    spool.seek(0)
    shutil.copyfileobj(spool, file)


def read_heading(filesystem: Any, output: str) -> dict[str, Any] | None:
    """The first line of the log beside a file or folder, if there is such a log."""
    try:
        with filesystem.open(output + LOG_SUFFIX) as file:
            heading = json.loads(file.readline())
    except (OSError, ValueError):
        return None
    is_ours = isinstance(heading, dict) and heading.get("format_version") == LOG_FORMAT
    return heading if is_ours and "outputs" in heading else None


def confirmed_in_output(
    files: Files, versions: set[str], storage_options: dict[str, Any] | None
) -> dict[tuple[str, str], list[int]] | None:
    """The reviewed rows by their new numbers, if `apply` made `files` from this version of the data."""
    if not files:
        return None
    # Not by its real path: an output and its log may both be links into some store.
    filesystem, path = fsspec.url_to_fs(files[0].url, **storage_options or {})
    while (heading := read_heading(filesystem, path)) is None and "/" in path.strip("/"):
        path = posixpath.dirname(path)
    if heading is None or versions != {heading["data_version"]} or not heading["decisions"]:
        return None
    outputs = {output["sha256"]: output["confirmed"] for output in heading["outputs"]}
    confirmed: dict[tuple[str, str], list[int]] = {}
    for file in files:
        if (own := outputs.get(sha256_of(*locate(file.url, storage_options)))) is None:
            return None
        confirmed |= {(file.source, label): rows for label, rows in own.items()}
    return confirmed


def sha256_of(filesystem: Any, path: str) -> str:
    return StoredFile(path, filesystem, path).fingerprint()
