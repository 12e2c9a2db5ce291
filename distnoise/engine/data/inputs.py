"""From what a user passes as data to stores."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.engine.data.store import Store, whole_store
from distnoise.engine.settings import Settings
from distnoise.errors import InputError, folded_name, nearest
from distnoise.table import values
from distnoise.table.features.slicing import SOURCE
from distnoise.table.formats.base import Hints
from distnoise.table.formats.typed import as_scanned, file_schema
from distnoise.table.labels.finding import FormFinder, about_form
from distnoise.table.labels.forms import OneHot, Tags
from distnoise.table.options import ReadOptions
from distnoise.table.piece import in_pieces
from distnoise.table.sources import arrow_frames, frames
from distnoise.table.sources.files import InputFile, open_files
from distnoise.table.sources.matrices import LabelledMatrix, is_sparse
from distnoise.table.sources.probabilities import in_sorted_order, open_probabilities
from distnoise.threads import in_threads, usable_cores

if TYPE_CHECKING:
    from distnoise.engine.data.dask_frames import DaskInput
    from distnoise.engine.runners.workers import Workers


@dataclass(frozen=True)
class Reading:
    """How to read the data."""

    options: ReadOptions = field(default_factory=ReadOptions)
    storage_options: dict[str, Any] | None = field(default=None, repr=False)
    probabilities: Any = None
    """The user's own out-of-fold probabilities, a row for each row of the data."""
    unlabelled: list[str] | None = None
    splits_labels: bool = False
    """Whether sets of tags and one-hot columns may be scanned as other label columns than the table has."""
    classes: list[str] | None = None
    """A saved model's, which are the columns of unnamed probabilities whatever classes the rows have."""
    embed: str | None = None
    """A model that gives each free text a vector."""


@dataclass(frozen=True)
class Input:
    stores: list[Store]
    settings: Settings
    """With the columns named exactly as the table names them."""
    files: list[InputFile] = field(default_factory=list)
    to_frame: Callable[[pa.Table], pd.DataFrame] = methodcaller("to_pandas")
    """Turns all the verdicts into what `ScanResult.verdicts` holds."""
    dask: "DaskInput | None" = None
    warnings: list[str] = field(default_factory=list)
    """Sentences about files and rows that were passed over."""

    @property
    def schema(self) -> pa.Schema:
        return self.stores[0].schema


def open_input(data: Any, settings: Settings, reading: Reading, workers: "Workers | None" = None) -> Input:
    """With `workers`, whatever has to be read is read by them."""
    frame = None
    if isinstance(data, pd.DataFrame):
        settings = resolve_columns([str(name) for name in data.columns], settings)
        frame, opened = data, _in_memory(frames.to_arrow(data, settings.labels, settings.only_shown), settings)
    elif isinstance(data, LabelledMatrix):
        pieces, schema = data.open()
        frame, opened = data.labels, Input([whole_store(pieces, schema)], resolve_columns(schema.names, settings))
    elif frames.is_dask(data) and hasattr(data, "columns"):
        from dask.dataframe.dispatch import make_meta

        from distnoise.engine.data.dask_frames import DaskInput

        settings = resolve_columns(frames.to_arrow(make_meta(data)).column_names, settings)
        lazy = DaskInput(data, settings, workers, opening_map(workers))
        opened = Input(lazy.stores, settings, dask=lazy)
    elif arrow_frames.is_arrow_frame(data):
        opened = _from_arrow(arrow_frames.as_table(data), settings)
    else:
        opened = _from_files(_paths(data), settings, reading, workers)
    opened = _with_plain_labels(opened, reading, workers)
    if frame is not None:
        own = opened.settings
        opened = replace(
            opened, to_frame=partial(frames.on_frame, frame=frame, labels=own.labels, are_plain=not own.label_form)
        )
    return opened if reading.probabilities is None else _with_probabilities(opened, data, reading)


def _from_arrow(table: pa.Table, settings: Settings) -> Input:
    settings = resolve_columns(table.column_names, settings)
    hints = Hints(
        tuple(settings.labels), tuple(_named_as_text(settings)), ReadOptions(), ignored=tuple(settings.ignore)
    )
    schema = file_schema(table.schema, table.column_names, hints)
    return _in_memory(as_scanned(table, schema, settings.only_shown), settings)


def _named_as_text(settings: Settings) -> list[str]:
    return [
        name for name in (settings.id_column, settings.group, settings.annotator, settings.item) if name is not None
    ]


def _with_plain_labels(opened: Input, reading: Reading, workers: "Workers | None") -> Input:
    """Labels that are stored in lists, as tags or one-hot become plain columns."""
    settings = opened.settings
    # Probabilities are those of the sets as classes.
    splits = reading.splits_labels and (reading.probabilities is None or len(settings.labels) > 1)
    finder = FormFinder(opened.schema, settings.labels, splits, reading.options.tag_separator, reading.unlabelled)
    pieces, map_pieces, warnings = opened.stores[0].pieces, opening_map(workers if opened.files else None), list[str]()
    form = settings.label_form  # a saved model's
    if isinstance(form, Tags):
        form, warnings = finder.like(form, opened.dask.census() if opened.dask else finder.census(pieces, map_pieces))
    elif form is None:
        form = finder.in_census(opened.dask.census()) if opened.dask else finder.among_pieces(pieces, map_pieces)
    if form is None:
        return opened
    settings = msgspec.structs.replace(settings, labels=form.labels, label_form=form)
    stores = [store.in_form(form) for store in opened.stores]
    return replace(opened, stores=stores, settings=settings, warnings=opened.warnings + about_form(form) + warnings)


def _from_files(
    paths: list[str | os.PathLike[str]], settings: Settings, reading: Reading, workers: "Workers | None"
) -> Input:
    files = open_files(
        paths,
        labels=settings.labels,
        as_text=_named_as_text(settings),
        ignored=settings.ignore,
        options=reading.options,
        storage_options=reading.storage_options,
        map_files=opening_map(workers),
        read_here=workers is None,
    )
    resolved = resolve_columns(files.schema.names, settings)
    if resolved != settings:
        # The readers type these columns in a way of their own, so they need the exact names.
        del files
        return _from_files(paths, resolved, reading, workers)
    return Input([whole_store(files.pieces, files.schema)], resolved, files.files, warnings=files.warnings)


def opening_map(workers: "Workers | None") -> Callable[..., Iterable[Any]]:
    """A `map` for the first pass over the input's files or partitions."""
    if workers is None:
        return partial(in_threads, threads=usable_cores())
    from distnoise.engine.runners.placement import map_on

    return partial(map_on, workers, "open")


def _in_memory(table: pa.Table, settings: Settings) -> Input:
    return Input([whole_store(in_pieces(table), table.schema)], settings)


def _with_probabilities(opened: Input, data: Any, reading: Reading) -> Input:
    settings = opened.settings
    if len(settings.labels) > 1:
        raise InputError("Probabilities go with one label column. Scan the columns one at a time.")

    def sorted_classes() -> list[str]:
        if reading.classes is not None:
            return reading.classes
        if isinstance(settings.label_form, OneHot):
            return settings.label_form.stored
        if opened.dask is not None and settings.label_form is None:
            return in_sorted_order([opened.dask.distinct_labels()], from_text_file=False)
        batches = (
            batch for store in opened.stores for piece in store.pieces for batch in piece.batches(settings.labels)
        )
        is_text = any(not file.stores_types for file in opened.files)
        classes = in_sorted_order((values.plain(batch[0]) for batch in batches), is_text)
        return [name for name in classes if name not in (reading.unlabelled or ())]

    rows = sum(store.rows for store in opened.stores)
    if rows == 0:
        return opened
    index = data.index if isinstance(data, pd.DataFrame) else None
    given = open_probabilities(reading.probabilities, rows, index, sorted_classes, reading.storage_options)
    return replace(opened, stores=[store.with_probabilities(given) for store in opened.stores])


def _paths(data: Any) -> list[str | os.PathLike[str]]:
    paths: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return paths
    if isinstance(data, np.ndarray) or is_sparse(data):
        raise InputError("A matrix has no label column to name. Pass its labels as an array: scan(X, np.array(y)).")
    raise InputError(
        f"Cannot scan this {type(data).__name__}. Pass a pandas, Dask or Polars frame, an Arrow table, a NumPy or "
        "SciPy matrix, or one or more paths."
    )


def column_meant(name: str, columns: Collection[str]) -> str | None:
    """The column of exactly this name, or else the only one that differs just in case, spacing or stored accents."""
    alike = [name] if name in columns else [own for own in columns if folded_name(own) == folded_name(name)]
    return alike[0] if len(alike) == 1 else None


def resolve_columns(columns: Sequence[str], settings: Settings) -> Settings:
    def resolved(role: str, name: str) -> str:
        if (meant := column_meant(name, columns)) is None:
            raise InputError(f"The {role} column {name!r} is not in the table. {nearest(name, columns)}")
        return meant

    by = [SOURCE if name == SOURCE and name not in columns else resolved("--by", name) for name in settings.by]
    if any(resolved("label", name) in by for name in settings.labels if by):
        raise InputError("--by names the label column. Name one that says who, when or where a label was made.")
    return msgspec.structs.replace(
        settings,
        by=list(dict.fromkeys(by)),
        labels=list(dict.fromkeys(resolved("label", name) for name in settings.labels)),
        id_column=None if settings.id_column is None else resolved("ID", settings.id_column),
        annotator=None if settings.annotator is None else resolved("annotator", settings.annotator),
        item=None if settings.item is None else resolved("item", settings.item),
        group=None if settings.group is None else resolved("group", settings.group),
        trusted=None if settings.trusted is None else resolved("trusted", settings.trusted),
        ignore=[resolved("ignored", name) for name in settings.ignore if column_meant(name, by) is None],
    )
