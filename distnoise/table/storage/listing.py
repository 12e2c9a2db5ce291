"""From the paths that a user gives to the files that they mean."""

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import fsspec

from distnoise.errors import InputError
from distnoise.table.storage.atomic import MOUNT_ENTRY
from distnoise.table.storage.lakehouses import DeltaFile, delta_files
from distnoise.table.storage.locations import entries_below, is_local, marks_folder, resolve, without_caches
from distnoise.table.storage.stored_file import COMPRESSED_SUFFIX, StoredFile, failures_named, without_credentials

FORMAT_OF_SUFFIX = {
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "arff": "arff",
    "feather": "feather",
    "arrow": "feather",
    "ipc": "feather",
    "xls": "xls",
    "xlsb": "xlsb",
    "ods": "ods",
    "dta": "stata",
    "sav": "spss",
    "zsav": "spss",
}
# In a folder, these are tables only where no file has one of the suffixes above.
_VAGUE_SUFFIXES = ({"dat", "data", "tab", "psv"}, {"json"}, {"txt"}, {""})
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class FoundFile:
    stored: StoredFile
    url: str
    source: str
    folder_cells: dict[str, str | None]
    """What the key=value folders above the file say."""
    delta_table: str | None = None
    """If the file is part of a Delta table: the folder or glob under which it was found."""


def suffix_of(name: str) -> str:
    return posixpath.splitext(COMPRESSED_SUFFIX.sub("", name))[1][1:].lower()


def find_files(
    paths: Sequence[str | os.PathLike[str]],
    storage_options: dict[str, Any],
    file_format: str | None,
    named_columns: Sequence[str],
) -> tuple[list[FoundFile], list[str]]:
    """Return the files in the order of their names, and warnings about those that were passed over."""
    if not paths or not all(paths):
        raise InputError("No input was given, or an empty name. Name a file, a folder, a glob or a URL.")
    files: dict[str, tuple[fsspec.AbstractFileSystem, str, str | None]] = {}
    roots = []
    in_delta: dict[str, tuple[str, DeltaFile]] = {}
    warnings: list[str] = []
    for given in (os.fspath(path) for path in paths):
        shown = without_credentials(given)
        with failures_named(shown):
            filesystem, path = resolve(given, storage_options)
            path = os.path.abspath(path).replace(os.sep, "/") if is_local(filesystem) else path
            root, sizes = _expand(filesystem, path)
            live, dead = delta_files(filesystem, root, sizes or {}, shown)
        given = without_caches(given)
        if sizes is None:
            members = [path]
        else:
            sizes = {name: size for name, size in sizes.items() if name not in dead}
            members = _tables_among(sizes, root, file_format, shown, warnings)
        for member in live.keys() & members:
            in_delta[_url(given, filesystem, path, member)] = _url(given, filesystem, path, path), live[member]
        roots.append(_url(given, filesystem, path, root).partition("::")[0])
        for member in members:
            files[_url(given, filesystem, path, member)] = filesystem, member, shown if sizes is None else None
    sources = _sources(sorted(files), roots)
    found = []
    for url, source in sources.items():
        filesystem, path, name = files[url]
        cells = _folder_cells(url.partition("::")[0], source, named_columns)
        table, part = in_delta.get(url, (None, None))
        cells |= {} if part is None else part.partition
        found.append(FoundFile(StoredFile(name or url, filesystem, path), url, source, cells, table))
    return found, warnings


def _expand(filesystem: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, int] | None]:
    """Return the folder that names are relative to and, unless the path is one file, its files' sizes."""
    try:
        details = filesystem.info(path)
    except FileNotFoundError:
        if not glob.has_magic(path) or path.startswith(("http://", "https://")):
            raise
        root = posixpath.dirname(re.split(r"[*?[]", path)[0])
        sizes: dict[str, int] = {}
        for name, details in filesystem.glob(path, detail=True).items():
            sizes |= _files_under(filesystem, name, details)
        return root, sizes
    is_folder = details["type"] == "directory" or marks_folder(filesystem, path, details.get("size"))
    if not is_folder and not (is_local(filesystem) and os.path.isdir(path)):
        return posixpath.dirname(without_credentials(path)), None
    return path.rstrip("/"), _files_under(filesystem, path, {"type": "directory"})


def _files_under(filesystem: fsspec.AbstractFileSystem, path: str, details: dict[str, Any]) -> dict[str, int]:
    if is_local(filesystem):
        # fsspec neither follows links to folders nor reports a folder that it may not read.
        if not os.path.isdir(path):
            return {path: os.path.getsize(path)}
        sizes, visited = {}, set()
        for folder, folders, names in os.walk(path, onerror=_raise, followlinks=True):
            visited.add(os.path.realpath(folder))
            folders[:] = [
                name
                for name in sorted(folders)
                if not _is_hidden(name)
                and name != MOUNT_ENTRY
                and os.path.realpath(os.path.join(folder, name)) not in visited
            ]
            for file in (os.path.join(folder, name) for name in names if not _is_hidden(name)):
                sizes[file.replace(os.sep, "/")] = os.path.getsize(file)
        return sizes
    found = entries_below(filesystem, path) if details["type"] == "directory" else {path: details}
    return {name: entry["size"] for name, entry in found.items() if not name.endswith("/")}


def _raise(error: OSError) -> None:
    raise error


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _tables_among(
    sizes: dict[str, int], root: str, file_format: str | None, shown: str, warnings: list[str]
) -> list[str]:
    scans = tuple(
        name.removesuffix("summary.json")
        for name in sizes
        if name.endswith("/summary.json")
        and any(other.startswith(name.removesuffix("summary.json") + "verdicts.parquet") for other in sizes)
    )
    visible = [
        name
        for name in sorted(sizes)
        if not name.startswith(scans) and not any(map(_is_hidden, name[len(root) :].split("/")))
    ]
    asked_for = {suffix for suffix, kind in FORMAT_OF_SUFFIX.items() if kind == file_format}
    every = {suffix_of(name) for name in visible} if file_format else set()
    for suffixes in (asked_for, set(FORMAT_OF_SUFFIX), *_VAGUE_SUFFIXES, every):
        tables = [name for name in visible if sizes[name] != 0 and _listed_suffix(name) in suffixes]
        if tables:
            break
    else:
        if visible:
            raise InputError(f"{shown} has only empty files or ones of no known format. Name one, or pass --format.")
        raise InputError(f"{shown}: no table was found there.")
    if left_out := sorted(set(visible) - set(tables)):
        names = ", ".join(posixpath.basename(name) for name in left_out[:3]) + ", ..." * (len(left_out) > 3)
        warnings.append(f"Passed over {len(left_out)} of the files in {shown} as empty or no table: {names}.")
    return tables


def _listed_suffix(name: str) -> str:
    return "csv" if name.lower().endswith(".zip") and not suffix_of(name) else suffix_of(name)


def _url(given: str, filesystem: fsspec.AbstractFileSystem, given_path: str, path: str) -> str:
    if is_local(filesystem) or "://" not in given:
        return path
    # Some file systems leave the host out of their paths, so it is taken from what was given.
    first, chained, rest = given.partition("::")
    head, matched, _ = first.rpartition(given_path)
    url = head + path if matched and given_path else filesystem.unstrip_protocol(path)
    return without_credentials(url + chained + rest)


def _sources(urls: list[str], roots: list[str]) -> dict[str, str]:
    levels = zip(*(root.rstrip("/").split("/") for root in roots), strict=False)
    start = sum(len(names[0]) + 1 for names in takewhile(lambda names: len(set(names)) == 1, levels))
    short = [url.partition("::")[0][start:].lstrip("/") for url in urls]
    return dict(zip(urls, short if len(set(short)) == len(short) else urls, strict=True))


def _folder_cells(url: str, source: str, named_columns: Sequence[str]) -> dict[str, str | None]:
    """The values of a file's key=value folders. One above the given path counts only if named as the label or an ID."""
    cells: dict[str, str | None] = {}
    inside = source.split("/")[:-1]
    for folder in url.split("/")[:-1]:
        key, equals, value = map(unquote, folder.partition("="))
        if key and equals and (folder in inside or key in named_columns):
            cells[key] = None if value in ("", NO_VALUE) else value
    return cells
