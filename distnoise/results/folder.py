"""A scan's folder, which is written whole or not at all.

Everything is first written to a hidden folder inside it. Then the earlier scan's entries are moved aside
and the new ones moved in, with the summary first out and last in: a folder with a summary holds one whole
scan.
"""

import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.engine.judging.delivery import Destination
from distnoise.errors import DistnoiseError, InputError
from distnoise.methods.saved.model import SavedModel
from distnoise.results.summary import FORMAT_VERSION, Summary
from distnoise.table.storage.atomic import (
    MOUNT_ENTRY,
    keep_permissions,
    leaving_no_empty_folders,
    lies_under_file,
    move_all,
    remove,
)
from distnoise.table.storage.locations import is_file, is_local, lies_within, locate, require_clear_options
from distnoise.table.storage.stored_file import without_credentials

VERDICTS, SUMMARY, REPORT, SHEET = "verdicts.parquet", "summary.json", "report.html", "review.xlsx"
SHORTLIST, JOURNAL, MODEL = "shortlist.parquet", "decisions.json", "model.bin"
_ENTRIES = (VERDICTS, REPORT, SHEET, SHORTLIST, MODEL, SUMMARY)
_STAGING = re.compile(r"\.distnoise-[0-9a-f]{8}")
_STARTED, _SWAPPING, _EARLIER = "started", "swapping", "earlier-"


@dataclass(frozen=True)
class ScanFolder:
    filesystem: Any
    path: str
    staging: str

    @property
    def destination(self) -> Destination:
        return Destination(self.filesystem, f"{self.staging}/{VERDICTS}", shortlist=True, scratch=self.staging)

    def finish(self, summary: Summary, shortlist: pa.Table | None, model: SavedModel | None) -> None:
        """Write the rest beside the verdicts, and put it all in place. No shortlist means only totals."""
        from distnoise.results.report import render_report

        written = {REPORT: render_report(summary, shortlist).encode()}
        if model is not None:
            written[MODEL] = model.to_bytes()
        if shortlist is not None:
            from distnoise.review.sheet import write_sheet

            write_sheet(summary, shortlist, sheet := io.BytesIO())
            pq.write_table(shortlist, listed := pa.BufferOutputStream())
            written |= {SHEET: sheet.getvalue(), SHORTLIST: listed.getvalue().to_pybytes()}
            summary["sheet_digest"] = _digest(written[SHEET])
        written[SUMMARY] = json.dumps(summary, indent=1, ensure_ascii=False).encode()
        self.filesystem.invalidate_cache()
        if not self.filesystem.exists(f"{self.staging}/{_STARTED}"):
            raise DistnoiseError(f"Another scan finished in {self.path} meanwhile. Give each its own --out.")
        for name, content in written.items():
            self.filesystem.pipe_file(f"{self.staging}/{name}", content)
        # A reviewer may have saved decisions while the scan ran.
        _require_replaceable(self.filesystem, self.path)
        self._swap([name for name in _ENTRIES if name in written or (name == VERDICTS and shortlist is not None)])
        for name in filter(_STAGING.fullmatch, _names_in(self.filesystem, self.path)):
            remove(self.filesystem, f"{self.path}/{name}")

    def _swap(self, new: list[str]) -> None:
        files, there = self.filesystem, _names_in(self.filesystem, self.path)
        earlier = [name for name in reversed(_ENTRIES) if name in there]
        for name in new if is_local(files) else ():
            keep_permissions(Path(self.path, name), Path(self.staging, name))
        moves = [(f"{self.path}/{name}", f"{self.staging}/{_EARLIER}{name}") for name in earlier]
        moves += [(f"{self.staging}/{name}", f"{self.path}/{name}") for name in new]
        files.pipe_file(f"{self.staging}/{_SWAPPING}", b"")
        move_all(files, moves, when_settled=lambda: files.rm_file(f"{self.staging}/{_SWAPPING}"))


@contextmanager
def scan_folder(
    out: str | os.PathLike[str], inputs: Sequence[str], storage_options: dict[str, Any] | None = None
) -> Iterator[ScanFolder]:
    """`inputs` are the URLs or paths of the files being scanned."""
    require_clear_options([*inputs, out], storage_options)
    files, path = locate(os.fspath(out), storage_options)
    _require_apart(files, path, inputs)
    _require_replaceable(files, path)
    staging = f"{path}/.distnoise-{secrets.token_hex(4)}"
    with leaving_no_empty_folders(files, Path(path)):
        try:
            # Object stores have no folders, and asking for one can create a misspelt bucket.
            if not files.async_impl:
                files.makedirs(f"{staging}/{VERDICTS}")
            files.pipe_file(f"{staging}/{_STARTED}", b"")
            yield ScanFolder(files, path, staging)
        except OSError as error:
            cause = without_credentials(str(error))
            raise DistnoiseError(f"The scan into {path} failed, and nothing was changed: {cause}") from None
        finally:
            # A failure to tidy up must not hide the cause, and what is left over blocks nothing.
            with suppress(OSError):
                # If a swap could not be undone, the earlier scan is still in there.
                if not files.exists(f"{staging}/{_SWAPPING}"):
                    remove(files, staging)


def _names_in(files: Any, path: str) -> set[str]:
    files.invalidate_cache()
    try:
        listed = files.ls(path, detail=False)
    except FileNotFoundError:
        return set()
    names = {entry.rstrip("/").rpartition("/")[2] for entry in listed if entry.rstrip("/") != path}
    return names - {MOUNT_ENTRY}


def _require_apart(files: Any, path: str, inputs: Sequence[str]) -> None:
    for url in inputs:
        is_the_input = lies_within(url, files, path) and is_file(files, path)
        if is_the_input or any(lies_within(url, files, f"{path}/{name}") for name in _ENTRIES):
            raise InputError(f"Writing to {path} would replace the input {url}. Choose another --out.")


def _require_replaceable(files: Any, path: str) -> None:
    files.invalidate_cache()
    if is_file(files, path) or lies_under_file(files, path):
        raise InputError(f"{path} is a file or lies under one, and --out names a folder. Choose another.")
    names = _names_in(files, path)
    leftovers = set(filter(_STAGING.fullmatch, names))
    if names == leftovers:
        return
    killed_in_swap = any(files.exists(f"{path}/{name}/{_SWAPPING}") for name in leftovers)
    earlier = _summary_at(files, f"{path}/{SUMMARY}") if SUMMARY in names else {}
    if not (earlier if SUMMARY in names else killed_in_swap):
        raise InputError(f"{path} is not empty and holds no earlier scan. Choose another --out.")
    for name in sorted(names & {SHEET, JOURNAL}):
        if _digest(content := files.cat_file(f"{path}/{name}")) == earlier.get("sheet_digest"):
            continue
        from distnoise.review.decisions import holds_decisions

        if holds_decisions(io.BytesIO(content)):
            raise InputError(
                f"{path}/{name} holds decisions, which a new scan would replace. "
                "Choose another --out, or move that file away."
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _summary_at(files: Any, path: str) -> Summary:
    """Empty if the file is no scan's summary."""
    try:
        summary = json.loads(files.cat_file(path))
    except (ValueError, IsADirectoryError):
        return {}
    if not (isinstance(summary, dict) and {"format_version", "job", "method", "rows"} <= summary.keys()):
        return {}
    if summary["format_version"] not in range(FORMAT_VERSION + 1):
        raise InputError(f"{path} is from a newer distnoise. Choose another --out.")
    return summary
