"""The log that `apply` leaves beside its output: JSON Lines, of which the first describes the whole."""

import json
import shutil
from typing import IO, Any

import pyarrow as pa

from distnoise.table.storage.stored_file import StoredFile

LOG_FORMAT = 1
LOG_SUFFIX = ".changes.jsonl"


def write_changes(changes: pa.Table, spool: IO[bytes]) -> None:
    if changes.num_rows:
        # pandas would write a date as a count of milliseconds, and fail on a far one.
        as_text = (own.with_type(pa.string()) if pa.types.is_temporal(own.type) else own for own in changes.schema)
        frame = changes.cast(pa.schema(as_text)).to_pandas(integer_object_nulls=True, use_threads=False)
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


def sha256_of(filesystem: Any, path: str) -> str:
    return StoredFile(path, filesystem, path).fingerprint()
