"""Steps for writing whole or not at all, on local disks and on object stores."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distnoise.table.storage.locations import is_local
from distnoise.threads import in_threads

_TRANSFERS = 16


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
        _each_file(files, source, lambda path: files.cp_file(path, target + path.removeprefix(source)))
        remove(files, source)
    elif files.exists(source):
        files.mv(source, target, recursive=True)


def remove(files: Any, path: str) -> None:
    files.invalidate_cache()
    if is_local(files):
        shutil.rmtree(path, ignore_errors=True)
    elif files.async_impl and glob.has_magic(path):
        _each_file(files, path, files.rm_file)
    elif files.exists(path):
        files.rm(path, recursive=True)
