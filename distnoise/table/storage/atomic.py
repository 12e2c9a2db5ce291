"""Steps for writing whole or not at all, on local disks and on object stores."""

import glob
import inspect
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distnoise.table.storage.locations import is_local
from distnoise.table.storage.stored_file import protocols_of
from distnoise.threads import in_threads

_TRANSFERS = 16
_FINISH_COPIES = {"s3", "gs"}
"""The stores whose copy is complete when the call returns. Azure's has only begun, and fails if its source goes."""
MOUNT_ENTRY = "lost+found"
"""What an empty Linux volume holds."""


def lies_under_file(files: Any, path: str) -> bool:
    return is_local(files) and any(parent.is_file() for parent in Path(path).parents)


@contextmanager
def leaving_no_empty_folders(files: Any, folder: Path) -> Iterator[None]:
    """Afterwards remove `folder` and its parents, as far as they were created meanwhile and are empty."""
    missing = [own for own in (folder, *folder.parents) if not own.exists()] if is_local(files) else []
    try:
        yield
    finally:
        with suppress(OSError):
            for own in missing:
                own.rmdir()


def move_all(files: Any, moves: Sequence[tuple[str, str]], when_settled: Callable[[], object] = lambda: None) -> None:
    """Make every (source, target) move, or undo them all. `when_settled` is called unless undoing fails too."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            _move(files, source, target)
    except BaseException:
        for source, target in reversed(begun):
            _move(files, target, source)
        when_settled()
        raise
    when_settled()


def _each_file(files: Any, path: str, action: Callable[[str], object]) -> None:
    """fsspec's own recursive calls would take brackets in a name for a pattern."""
    files.invalidate_cache()
    list(in_threads(action, files.find(path), _TRANSFERS if files.async_impl else 1))


def _move(files: Any, source: str, target: str) -> None:
    """Does nothing if there is no `source`, and can undo a move that broke off."""
    if is_local(files):
        if os.path.lexists(source):
            os.rename(source, target)
    elif files.async_impl:
        _each_file(files, source, lambda path: _copy(files, path, target + path.removeprefix(source)))
        remove(files, source)
    elif files.exists(source):
        # SFTP renames whole folders, and takes no such keyword.
        keywords = {"recursive": True} if "recursive" in inspect.signature(files.mv).parameters else {}
        files.mv(source, target, **keywords)


def _copy(files: Any, source: str, target: str) -> None:
    if _FINISH_COPIES.intersection(protocols_of(files)):
        files.cp_file(source, target)
    else:
        with files.open(source, "rb") as old, files.open(target, "wb") as new:
            shutil.copyfileobj(old, new)


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode, owner and group of the local file or folder that it will replace, as far as we may.

    In a folder, an entry that replaces none takes after another of its kind.
    """
    if not old.exists() or old.is_dir() != new.is_dir():
        return
    if new.is_dir():
        models = {entry.is_dir(): entry for entry in old.iterdir() if not entry.name.startswith(".")}
        for entry in new.iterdir():
            namesake = old / entry.name
            keep_permissions(namesake if namesake.exists() else models.get(entry.is_dir(), namesake), entry)
    status = old.stat()
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
            break
    with suppress(OSError):  # some mounted disks have no modes
        shutil.copymode(old, new)


def remove(files: Any, path: str) -> None:
    files.invalidate_cache()
    if is_local(files):
        shutil.rmtree(path, ignore_errors=True)
    elif files.async_impl and glob.has_magic(path):
        _each_file(files, path, files.rm_file)
    elif files.exists(path):
        files.rm(path, recursive=True)
