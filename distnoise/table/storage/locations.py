"""A path or URL that a user names, as a file system and a path on it."""

import os
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distnoise.errors import InputError
from distnoise.table.storage.stored_file import without_credentials


def locate(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    try:
        files, path = fsspec.url_to_fs(url, **storage_options or {})
    except (ImportError, ValueError) as error:
        raise InputError(without_credentials(f"{url} cannot be opened: {error}")) from None
    files.invalidate_cache()
    return files, os.path.realpath(path) if is_local(files) else path.rstrip("/")


def is_local(files: Any) -> bool:
    return isinstance(files, LocalFileSystem)


def lies_under_file(files: Any, path: str) -> bool:
    return is_local(files) and any(parent.is_file() for parent in Path(path).parents)


def missing_folders(files: Any, folder: Path) -> list[Path]:
    """The local folders that writing into `folder` would create, deepest first, so that a failure can remove them."""
    return [own for own in (folder, *folder.parents) if not own.exists()] if is_local(files) else []
