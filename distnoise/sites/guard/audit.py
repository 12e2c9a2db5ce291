"""A site's record of every request and the exact reply: JSON lines for each job, only ever appended to."""

import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from distnoise.errors import InputError

FORMAT_VERSION = 1
FOLDER = "audit"
NO_JOB = "refused"
"""Names the file of the messages that were turned away before they became part of a job."""
PROBES = "status"
"""Names the file of the analysts' questions whether the site is ready."""
KEPT_OF_REFUSED = 4096
_SECONDS_A_DAY = 86_400


class Entry(msgspec.Struct, frozen=True, kw_only=True, tag_field="event"):
    format_version: int = FORMAT_VERSION
    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


class Received(Entry, frozen=True, tag="received"):
    """Written before the request is acted on."""

    analyst: str
    """As the coordinator states it."""
    size: int
    message: bytes
    """All of it, or under NO_JOB its start."""


class Opened(Entry, frozen=True, tag="opened"):
    fingerprint: str
    """Of the job's terms and the site's data, neither of which may change while it runs."""


class Sent(Entry, frozen=True, tag="sent"):
    """On disk before the reply leaves."""

    message: bytes
    unmasked: bytes | None = None
    """The same reply without its masks, for the owner to read. It does not leave."""
    question: str = ""
    """A digest of all that the site was told and asked. The same question always gets this message again."""


_DECODER = msgspec.json.Decoder(Received | Opened | Sent)


class AuditLog:
    def __init__(self, site_folder: Path) -> None:
        self.folder = site_folder / FOLDER

    def _path(self, job: str) -> Path:
        return self.folder / f"{job}.jsonl"

    def append(self, job: str, entry: Entry) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._path(job).open("a+b") as file:
            # A crash can leave half a line, which must not swallow this one.
            file.seek(max(0, file.tell() - 1))
            file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + msgspec.json.encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def jobs(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.jsonl"))

    def has(self, job: str) -> bool:
        return self._path(job).exists()

    def jobs_in_the_last_day(self) -> int:
        since = time.time() - _SECONDS_A_DAY
        return sum(self._path(job).stat().st_mtime > since for job in self.jobs() if job not in (NO_JOB, PROBES))

    def entries(self, job: str) -> Iterator[Received | Opened | Sent | None]:
        """None stands for a damaged line."""
        with self._path(job).open("rb") as file:
            for line in file:
                try:
                    entry = _DECODER.decode(line)
                except msgspec.MsgspecError:
                    entry = None
                if entry is not None and entry.format_version != FORMAT_VERSION:
                    raise InputError(f"{self._path(job)} was written by another version of distnoise.")
                yield entry
