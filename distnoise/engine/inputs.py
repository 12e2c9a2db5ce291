"""From what a user passes as data to stores."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.engine.settings import Settings
from distnoise.engine.store import Store, whole_store
from distnoise.errors import InputError, nearest
from distnoise.table import frames
from distnoise.table.files import InputFile, open_files
from distnoise.table.matrices import LabelledMatrix, is_sparse
from distnoise.table.options import ReadOptions
from distnoise.table.piece import Piece, in_pieces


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
        table = frames.to_arrow(data, settings.labels)
        return _in_memory(in_pieces(table), table.schema, data, settings)
    if isinstance(data, LabelledMatrix):
        return _in_memory(*data.open(), data.labels, settings)
    paths = _paths(data)
    opened = open_files(
        paths,
        labels=settings.labels,
        as_text=[name for name in (settings.id_column, settings.group) if name is not None],
        options=reading.options,
        storage_options=reading.storage_options,
    )
    require_columns(opened.schema, settings)
    return Input([whole_store(opened.pieces, opened.schema)], opened.files)


def _in_memory(pieces: list[Piece], schema: pa.Schema, frame: pd.DataFrame, settings: Settings) -> Input:
    require_columns(schema, settings)
    stores = [whole_store(pieces, schema)]
    return Input(stores, to_frame=lambda verdicts: frames.on_frame(verdicts, frame, settings.labels))


def _paths(data: Any) -> list[str | os.PathLike[str]]:
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return paths
    if isinstance(data, np.ndarray) or is_sparse(data):
        raise InputError(
            "A matrix has no label column to name. Pass its labels as an array: scan(X, np.array(y))."
        )
    raise InputError(
        f"Cannot scan this {type(data).__name__}. Pass a pandas or Dask DataFrame, a NumPy or SciPy matrix, "
        "or one or more paths."
    )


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
