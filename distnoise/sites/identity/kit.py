"""One party's kit: its certificate and key, the authority's certificate, and where the coordinator is."""

import hashlib
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

import msgspec

from distnoise.errors import InputError

FORMAT_VERSION = 1
COORDINATOR, SITE, ANALYST, AUTHORITY = "coordinator", "site", "analyst", "authority"
CA, CERTIFICATE, KEY, SETTINGS, MEMBERS = "ca.pem", "cert.pem", "key.pem", "kit.json", "members.json"
REQUEST = "request.pem"
NAME_RULE = "up to 64 letters, digits, - and _, starting with a letter or digit"


class Stored(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class KitSettings(Stored):
    role: str
    name: str
    coordinator: str


class Member(msgspec.Struct):
    role: str
    fingerprint: str
    revoked: bool = False


class Members(Stored):
    """Whom the coordinator admits. Each name has one valid certificate at most."""

    members: dict[str, Member] = {}

    def admits(self, party: "Party") -> bool:
        return self.members.get(party.name) == Member(party.role, party.fingerprint)

    def names(self, role: str) -> list[str]:
        return sorted(name for name, own in self.members.items() if own.role == role and not own.revoked)


class Party(NamedTuple):
    """Who a connection's certificate says is at the other end."""

    role: str
    name: str
    fingerprint: str

    @classmethod
    def at(cls, connection: ssl.SSLSocket) -> Self:
        certificate: Any = connection.getpeercert()
        subject = dict(pair for part in certificate["subject"] for pair in part)
        digest = fingerprint(connection.getpeercert(binary_form=True) or b"")
        return cls(subject.get("organizationalUnitName", ""), subject.get("commonName", ""), digest)


Kind = TypeVar("Kind", bound=Stored)


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def is_name(name: str) -> bool:
    """Whether it is safe in a path, an address and a terminal."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name) is not None


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and not parts.username:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} is not an address. Write HOST:PORT, such as hub.example.org:8786.")


def read_stored(path: Path, kind: type[Kind]) -> Kind:
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. A kit is one of the folders that `distnoise kits` writes."
        ) from None
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if stored.format_version != FORMAT_VERSION:
        raise InputError(f"{path} was written by another version of distnoise.")
    return stored


@dataclass(frozen=True)
class Kit:
    folder: Path
    role: str
    name: str
    coordinator: str

    @classmethod
    def load(cls, folder: str | os.PathLike[str], role: str) -> Self:
        settings = read_stored(Path(folder, SETTINGS), KitSettings)
        if settings.role != role:
            raise InputError(f"{folder} is a kit for the role {settings.role!r}, and this takes the {role}'s.")
        return cls(Path(folder), settings.role, settings.name, settings.coordinator)

    def members(self) -> Members:
        return read_stored(self.folder / MEMBERS, Members)

    def tls(self) -> ssl.SSLContext:
        """Trusts this kit's authority alone. Callers check the peer's `Party` in place of a host name."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if self.role == COORDINATOR else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(self.folder / CA)
            context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY)
        except OSError as error:
            raise InputError(f"Cannot use {CA}, {CERTIFICATE} and {KEY} in {self.folder}: {error.strerror}.") from None
        return context
