"""Folders of Parquet files in which a log says which files count: Delta tables are read, Iceberg and Hudi refused."""

import os
import posixpath
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError, extra
from distnoise.table.storage.locations import entries_below, is_local

_DELTA_LOG = "_delta_log"
_EXPORT = "Export the table as Parquet or CSV, and scan that."


class DeltaFile(NamedTuple):
    partition: dict[str, str | None]
    """The values of the table's partition columns, which are not in the file."""


def delta_files(
    filesystem: Any, root: str, listed: Collection[str], shown: str
) -> tuple[dict[str, DeltaFile], set[str]]:
    """Of the files `listed` under `root`: those that a Delta table has now, and the others in its folder."""
    live: dict[str, DeltaFile] = {}
    dead: set[str] = set()
    for folder in _possible_tables(root, listed):
        if filesystem.isdir(f"{folder}/{_DELTA_LOG}"):
            own = _current_files(filesystem, folder, shown)
            if folder == root and not own:
                raise InputError(f"{shown} is a Delta table without rows.")
            if any(not filesystem.exists(name) for name in own.keys() - listed):
                raise InputError(f"{shown} is a Delta table that lacks some of the files which its log names.")
            live |= own
            dead |= {name for name in listed if name.startswith(f"{folder}/") and name not in own}
        elif kind := _other_kind(filesystem, folder):
            raise InputError(f"{shown} holds {kind} table, whose files include deleted rows. {_EXPORT}")
    return live, dead


def _possible_tables(root: str, listed: Collection[str]) -> list[str]:
    """The folders above the Parquet files, but for partitions, up to the first one at or above `root`."""
    found = set()
    for folder in {posixpath.dirname(name) for name in listed if name.endswith((".parquet", ".orc"))}:
        while folder.strip("/") and _DELTA_LOG not in folder:
            name = posixpath.basename(folder)
            if "=" not in name:
                found.add(folder)
                if len(folder) <= len(root) and name != "data":  # Iceberg keeps its files in `data`
                    break
            if folder == (folder := posixpath.dirname(folder)):
                break
    return sorted(found)


def _other_kind(filesystem: Any, folder: str) -> str | None:
    if filesystem.isdir(f"{folder}/.hoodie"):
        return "a Hudi"
    if filesystem.isdir(f"{folder}/metadata") and any(
        ".metadata.json" in name for name in filesystem.ls(f"{folder}/metadata", detail=False)
    ):
        return "an Iceberg"
    return None


def _current_files(filesystem: Any, folder: str, shown: str) -> dict[str, DeltaFile]:
    with extra("delta", f"{shown} is a Delta table"):
        from deltalake import DeltaTable

    with TemporaryDirectory() as copy:
        if not is_local(filesystem):
            # deltalake has storage clients of its own, which take other options than fsspec's.
            for name in entries_below(filesystem, f"{folder}/{_DELTA_LOG}"):
                target = Path(copy, os.path.relpath(name, folder))
                target.parent.mkdir(parents=True, exist_ok=True)
                filesystem.get_file(name, str(target))
        table = DeltaTable(folder if is_local(filesystem) else copy)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"{shown} is a Delta table with column mapping, which is not read. {_EXPORT}")
        if "deletionVectors" in (table.protocol().reader_features or ()) and pa.table(table.deletion_vectors()):
            raise InputError(f"{shown} is a Delta table with deletion vectors, which are not read. {_EXPORT}")
        added = pa.table(table.get_add_actions(flatten=True))
        columns = table.metadata().partition_columns
    cells = {name: pc.cast(added[f"partition.{name}"], pa.string()).to_pylist() for name in columns}
    return {
        f"{folder}/{unquote(path)}": DeltaFile({name: own[position] for name, own in cells.items()})
        for position, path in enumerate(added["path"].to_pylist())
    }
