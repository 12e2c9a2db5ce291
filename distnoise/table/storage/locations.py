"""A path or URL that a user names, as a file system and a path on it."""

import os
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distnoise.errors import InputError
from distnoise.table.storage.stored_file import without_credentials


def resolve(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """The file system and the path on it. A name without `://` is local, whatever colons it has."""
    if "://" not in url:
        return LocalFileSystem(), os.path.expanduser(url)
    try:
        files, path = fsspec.url_to_fs(url, **storage_options or {})
    except (ImportError, ValueError) as error:
        raise InputError(without_credentials(f"{url} cannot be opened: {error}").splitlines()[0]) from None
    files.invalidate_cache()
    return files, path


def locate(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """Like `resolve`, with links followed, so that two names of one file give equal paths."""
    files, path = resolve(url, storage_options)
    return files, os.path.realpath(path) if is_local(files) else path.rstrip("/")


def is_local(files: Any) -> bool:
    return isinstance(files, LocalFileSystem)
