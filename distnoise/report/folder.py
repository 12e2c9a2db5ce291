"""A scan's folder, which is written whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
import pyarrow as pa

from distnoise.engine.delivery import Destination
from distnoise.errors import InputError
from distnoise.report.summary import Summary

VERDICTS, SUMMARY, REPORT, SHEET = "verdicts.parquet", "summary.json", "report.html", "review.xlsx"
_STAGING = ".distnoise-"


@dataclass(frozen=True)
class ScanFolder:
    filesystem: Any
    path: str
    staging: str

    @property
    def destination(self) -> Destination:
        return Destination(self.filesystem, f"{self.staging}/{VERDICTS}", shortlist=True)

    def finish(self, summary: Summary, shortlist: pa.Table | None) -> None:
        """Write the rest beside the verdicts, and put it all in place. Without a shortlist there are only totals."""
        files = self.filesystem
        files.pipe_file(
            f"{self.staging}/{SUMMARY}", json.dumps(summary, indent=1, ensure_ascii=False).encode()
        )
        for name in (SUMMARY, VERDICTS, REPORT, SHEET):
            if files.exists(f"{self.path}/{name}"):
                files.rm(f"{self.path}/{name}", recursive=True)
        for name in (VERDICTS, REPORT, SHEET, SUMMARY):
            if files.exists(f"{self.staging}/{name}"):
                files.mv(f"{self.staging}/{name}", f"{self.path}/{name}", recursive=True)


@contextmanager
def scan_folder(
    out: str | os.PathLike[str], inputs: Sequence[str], storage_options: dict[str, Any] | None = None
) -> Iterator[ScanFolder]:
    files, path = fsspec.url_to_fs(os.fspath(out), **storage_options or {})
    existed = files.exists(path)
    if existed and files.ls(path) and not files.exists(f"{path}/{SUMMARY}"):
        raise InputError(f"{out} is not empty and holds no earlier scan. Choose another --out.")
    staging = f"{path}/{_STAGING}{secrets.token_hex(4)}"
    files.makedirs(f"{staging}/{VERDICTS}")
    try:
        yield ScanFolder(files, path, staging)
    finally:
        files.rm(staging, recursive=True)
        if not existed and not files.ls(path):
            files.rmdir(path)
