"""What a site remembers between jobs: its secret, and with whom it last pooled each data set."""

import hashlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from distnoise.errors import InputError, listing
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages.protocol import Code, RefusedError

FOLDER = "state"
FORMAT_VERSION = 1


class Record(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class Secret(Record):
    secret: bytes


class Company(Record):
    sites: list[str]
    contributing: list[str]


Kind = TypeVar("Kind", bound=Record)


def read_record(path: Path, kind: type[Kind]) -> Kind | None:
    if not path.exists():
        return None
    try:
        record = msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if record.format_version != FORMAT_VERSION:
        raise InputError(f"{path} was written by another version of distnoise.")
    return record


def write_record(path: Path, record: Record) -> None:
    """Private, whole or absent, and on the disk before anything leaves that depends on it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(msgspec.json.encode(record))
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


class Memory:
    """Without a `site_folder`, as in a rehearsal, nothing outlasts the process."""

    def __init__(self, site_folder: Path | None) -> None:
        self._folder = site_folder and site_folder / FOLDER
        self.secret = secrets.token_bytes(32)
        if self._folder is not None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (stored := read_record(self._folder / "secret.json", Secret)) is None:
                write_record(self._folder / "secret.json", stored := Secret(self.secret))
            self.secret = stored.secret

    def folder_of(self, dataset: str) -> Path | None:
        if self._folder is None:
            return None
        folder = self._folder / hashlib.sha256(dataset.encode()).hexdigest()[:16]
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def require_consent(self, dataset: str, company: Company, missing: list[str], policy: Policy) -> None:
        """The totals with and without a site subtract to that site's own, so a change needs the owner's consent."""
        folder = self.folder_of(dataset)
        last = None if folder is None else read_record(folder / "sites.json", Company)
        if not policy.allow_changed_sites:
            if missing:
                raise RefusedError(Code.OTHER_SITES, f"the job goes on without {listing(missing)}")
            if last is not None and last != company:
                raise RefusedError(Code.OTHER_SITES, f"the last job had {_named(last)}; this has {_named(company)}")
        if folder is not None and last != company:
            write_record(folder / "sites.json", company)


def _named(company: Company) -> str:
    return f"{listing(company.sites)} ({listing(company.contributing) or 'none'} pooled)"
