"""From what a user passes as data to stores."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from distnoise.engine.settings import Settings
from distnoise.engine.store import Store, whole_store
from distnoise.errors import InputError, nearest
from distnoise.table import frames
from distnoise.table.files import InputFile, open_files
from distnoise.table.options import ReadOptions
from distnoise.table.piece import MemoryPiece


@dataclass(frozen=True)
class Reading:
    """How to read the data."""

    options: ReadOptions = field(default_factory=ReadOptions)
    storage_options: dict[str, Any] | None = field(default=None, repr=False)
    probabilities: Any = None
    """The user's own out-of-fold probabilities, a row for each row of the data."""


@dataclass(frozen=True)
class Input:
    stores: list[Store]
    files: list[InputFile] = field(default_factory=list)
    to_frame: Callable[[pa.Table], pd.DataFrame] = lambda verdicts: verdicts.to_pandas()
    """Turns all the verdicts into what `ScanResult.verdicts` holds."""

    @property
    def schema(self) -> pa.Schema:
        return self.stores[0].schema


def open_input(data: Any, settings: Settings, reading: Reading) -> Input:
    if isinstance(data, pd.DataFrame):
        table = frames.to_arrow(data)
        require_columns(table.schema, settings)
        for label in settings.labels:
            position = table.column_names.index(label)
            table = table.set_column(position, label, [frames.label_column(data.iloc[:, position])])
        store = whole_store([MemoryPiece("", 0, table.num_rows, table)], table.schema)
        return Input([store], to_frame=lambda verdicts: frames.on_frame(verdicts, data, settings.labels))
    paths = [data] if isinstance(data, str | os.PathLike) else data
    opened = open_files(
        paths,
        labels=settings.labels,
        as_text=[name for name in (settings.id_column, settings.group) if name is not None],
        options=reading.options,
        storage_options=reading.storage_options,
    )
    require_columns(opened.schema, settings)
    return Input([whole_store(opened.pieces, opened.schema)], opened.files)


def require_columns(schema: pa.Schema, settings: Settings) -> None:
    named = {
        "label": settings.labels,
        "ID": [settings.id_column],
        "group": [settings.group],
        "ignored": settings.ignore,
    }
    for role, names in named.items():
        for name in names:
            if name is not None and name not in schema.names:
                raise InputError(
                    f"The {role} column {name!r} is not in the table. {nearest(name, schema.names)}"
                )
