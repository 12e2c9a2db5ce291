"""One schema for files that differ in the order or the types of their columns."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import UNREAD, Hints, Index, check_width
from distnoise.table.values import common_type, plain_type


def unified_schema(indexes: Sequence[Index], folders: pa.Schema, hints: Hints) -> pa.Schema:
    """Columns come in the first file's order, and then the folders'. Files without rows are ignored."""
    indexes = [index for index in indexes if index.spans]
    owners: dict[str, Index] = {}
    types: dict[str, dict[pa.DataType, str]] = defaultdict(dict)
    for index in indexes:
        for name, kind in zip(index.schema.names, index.schema.types, strict=True):
            if name not in index.optional:
                owners.setdefault(name, index)
            if name not in index.valueless:
                types[name].setdefault(kind, index.reader.file.name)
    check_width(len(owners), indexes[0].reader.file)
    for index in indexes:
        lacking = owners.keys() - index.schema.names - set(folders.names) - set(filter(hints.is_ignored, owners))
        if lacking and not index.omits_empty_columns:
            name = next(name for name in owners if name in lacking)
            raise InputError(
                f"{index.reader.file.name} lacks the column {name!r}, which "
                f"{owners[name].reader.file.name} has. Give all files the same columns, or scan them apart."
            )
    fields = {name: _type_for_all_files(name, types[name], hints) for name in owners}
    return pa.schema(fields | {folder.name: folder.type for folder in folders if folder.name not in fields})


def _type_for_all_files(name: str, types: dict[pa.DataType, str], hints: Hints) -> pa.DataType:
    if UNREAD in types or (len(types) > 1 and hints.is_ignored(name)):
        return UNREAD
    if len(types) < 2:
        return next(iter(types), pa.string())
    plain = list(map(plain_type, types))
    common = common_type(plain, otherwise=pa.string())
    if common == pa.string() and any(map(pa.types.is_nested, plain)):
        found = " and ".join(f"{kind} in {file}" for kind, file in list(types.items())[:3])
        raise InputError(f"Column {name!r} is {found}. Store it with one type in all files.")
    return pa.float64() if pa.types.is_floating(common) else common
