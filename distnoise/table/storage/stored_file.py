"""A file's bytes, wherever they lie and however they are compressed."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from distnoise.errors import DistnoiseError, InputError

MEGABYTE = 2**20
COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|zip)$", re.IGNORECASE)
_COMPRESSION_SIGNATURES = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
    "zst": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
}
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
"""A zip file with one of these is a workbook or another document, not a compressed table."""
_ONE_READER_AT_A_TIME = threading.RLock()
"""The members of a tar file share one stream and its position."""


def without_credentials(text: str) -> str:
    """Take the user, the password and the query out of every URL in the text."""
    # In Azure's URLs the part before @ is a container.
    text = re.sub(r"\b(?!abfs|wasb|az:)(\w+://)(?:[^/\s]*@|[^/\s:@]+:(?!\d+/|:\w)[^\s@]*@)", r"\1", text)
    return re.sub(r"(\bhttps?://[^\s?]*|://[^\s?]*(?=\?\w+=))\?[^\s'\"]*?(?=::|[\s'\"]|$)", r"\1", text)


def protocols_of(filesystem: Any) -> tuple[str, ...]:
    return (filesystem.protocol,) if isinstance(filesystem.protocol, str) else tuple(filesystem.protocol)


@contextmanager
def failures_named(name: str) -> Iterator[None]:
    """Turn whatever a storage or format library raises into an InputError that names the file."""
    try:
        yield
    except (DistnoiseError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        # fsspec reports any failed web request as a missing file.
        status = getattr(error.__cause__, "status", None)
        if isinstance(error, PermissionError) or status in (401, 403):
            raise InputError(f"{name}: permission was denied. Check your access rights and credentials.") from None
        if error.__cause__ is not None and name.startswith("http") and status != 404:
            raise InputError(f"{name}: the server {f'answered {status}' if status else 'did not answer'}.") from None
        raise InputError(f"{name}: there is no such file or folder.") from None
    except Exception as error:
        lines = without_credentials(getattr(error, "strerror", None) or str(error)).strip().splitlines()
        cause = "".join(filter(str.isprintable, lines[0][:200])) if lines else type(error).__name__
        message = f"{name} cannot be read ({cause.rstrip('.')}). Check that it is whole and that you may read it."
        raise InputError(message) from None  # the library's own message may hold a signed URL


@dataclass(frozen=True)
class StoredFile:
    name: str
    """What messages call the file."""
    filesystem: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    compression: str | None = None
    member: str = ""
    """The table's name inside a zip file."""

    def saved_at(self, path: Path) -> "StoredFile":
        """A local file that was written with this one's compression."""
        return replace(self, filesystem=LocalFileSystem(), path=str(path))

    @property
    def can_seek(self) -> bool:
        return self.compression is None and not self.is_on_the_web

    @property
    def is_on_the_web(self) -> bool:
        """A web server need not serve parts of a file."""
        return self.path.startswith(("http://", "https://"))

    def decompressed(self) -> "StoredFile":
        """The file as its first bytes say to read it, whatever its name ends in."""
        head = self.head(16)
        compression = next((name for name, start in _COMPRESSION_SIGNATURES.items() if re.match(start, head)), None)
        if compression != "zip":
            return replace(self, compression=compression)
        with self.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
        if _DOCUMENT_PARTS.intersection(names):
            return self
        members = [name for name in names if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(members) != 1:
            raise InputError(f"{self.name} holds {len(members)} files, not one. Unpack it and name the tables.")
        return replace(self, compression="zip", member=members[0])

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def fingerprint(self) -> str:
        with self.open() as stream:
            return hashlib.file_digest(cast(Any, stream), "sha256").hexdigest()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The decompressed bytes."""
        with ExitStack() as stack:
            stream: Any
            if self.compression == "zip":
                whole = stack.enter_context(replace(self, compression=None).open_seekable())
                stream = stack.enter_context(zipfile.ZipFile(whole)).open(self.member)
            else:
                self.filesystem.invalidate_cache(self.path)  # a worker may remember an older file's size
                if "tar" in protocols_of(self.filesystem):
                    with _ONE_READER_AT_A_TIME:
                        stream = io.BufferedReader(_TakingTurns(self.filesystem.open(self.path)))
                else:
                    stream = self.filesystem.open(self.path, block_size=0 if self.is_on_the_web else MEGABYTE)
                if self.is_on_the_web:
                    stream = io.BufferedReader(Borrowed(stack.enter_context(stream)))
                if self.compression:
                    stream = _codec(self.compression, stack.enter_context(stream), "rb")
            yield stack.enter_context(stream)

    @contextmanager
    def open_seekable(self) -> Iterator[BinaryIO]:
        with self.open() as stream:
            if self.can_seek:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy

    @contextmanager
    def compressing(self, out: BinaryIO) -> Iterator[BinaryIO]:
        """A stream that writes to `out` with this file's compression, and leaves `out` open."""
        if self.compression is None:
            yield out
        elif self.compression == "zip":
            with (
                zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive,
                archive.open(self.member, "w", force_zip64=True) as member,
            ):
                yield cast(BinaryIO, member)
        else:
            with _codec(self.compression, Borrowed(out), "wb") as stream:
                yield stream


def _codec(compression: str, stream: Any, mode: str) -> Any:
    if compression == "zst":
        return (pa.CompressedInputStream if mode == "rb" else pa.CompressedOutputStream)(stream, "zstd")
    if compression == "gz":
        return gzip.GzipFile("", mode, compresslevel=6, fileobj=stream, mtime=0)
    return (bz2.open if compression == "bz2" else lzma.open)(stream, mode)


class _TakingTurns(io.RawIOBase):
    """A stream that is never used while another thread uses one of its kind."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _ONE_READER_AT_A_TIME:
            return int(self._stream.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        with _ONE_READER_AT_A_TIME:
            return int(self._stream.seek(offset, whence))


class Borrowed(io.RawIOBase):
    """Wraps a stream in the full file interface, and leaves it open when a library closes the wrapper."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._written = 0

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        self._stream.write(data)
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written
