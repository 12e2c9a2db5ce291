"""A pandas, Dask or Arrow frame with a scan's changes made."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.cleaning.accepting import Acceptance
from distnoise.cleaning.changes import changes_in, frame_verdicts, relabelled, removed_rows
from distnoise.engine.data.inputs import column_meant
from distnoise.engine.verdicts import typed_classes
from distnoise.errors import InputError
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.formats.base import Change, Edit, Edits
from distnoise.table.formats.typed import as_scanned, edited, kept_rows
from distnoise.table.labels.cells import Census, census_of
from distnoise.table.labels.forms import LabelForm, Wrapped
from distnoise.table.sources import frames

CHANGED = "The frame has changed, so the scan belongs to another version of the data. Scan it again."


def partition_verdicts(verdicts: Any, labels: Sequence[str], id_name: str | None) -> Iterator[pa.Table]:
    for part in verdicts.to_delayed():
        yield from frame_verdicts(part.compute(), labels, id_name)


def cleaned_dask_frame(
    data: Any, verdicts: Any, labels: Sequence[str], acceptance: Acceptance, form: LabelForm | None
) -> Any:
    """A lazy frame, in which each partition is cleaned with the matching partition of the verdicts."""
    import dask
    import dask.dataframe as dd

    def clean(frame: pd.DataFrame, own: pd.DataFrame, censuses: list[Census]) -> pd.DataFrame:
        return cleaned_frame(
            frame, list(frame_verdicts(own, labels)), labels, acceptance, form, sum(censuses, Census())
        )

    def count(frame: pd.DataFrame) -> Census:
        return census_of([_stored_labels(frame, form.stored)] if form and len(frame) else [])

    # A partition may lack the class that one of its rows gets, and so not know how it is stored.
    censuses = list(map(dask.delayed(count), data.to_delayed())) if form else []  # type: ignore[attr-defined]
    pairs = zip(data.to_delayed(), verdicts.to_delayed(), strict=True)
    parts = [dask.delayed(clean)(frame, own, censuses) for frame, own in pairs]  # type: ignore[attr-defined]
    divisions = data.divisions if data.known_divisions else None
    return dd.from_delayed(parts, data._meta, divisions, verify_meta=False)


def cleaned_frame(
    frame: pd.DataFrame,
    batches: list[pa.Table],
    labels: Sequence[str],
    acceptance: Acceptance,
    form: LabelForm | None = None,
    census: Census | None = None,
) -> pd.DataFrame:
    """A copy of the frame with the verdicts in `batches` and the decisions carried out. Index and types stay."""
    if form is not None and len(frame):
        changes = _stored_changes(_stored_labels(frame, form.stored), batches, labels, acceptance, form, census)
        return _with_cells(frame, changes)
    names = [str(name) for name in frame.columns]
    # A site may spell its label columns otherwise than the job does.
    columns = [own for label in labels if (own := column_meant(label, names)) is not None]
    if (len(columns) != len(labels) and form is None) or sum(map(len, batches)) != len(frame) * len(labels):
        raise InputError(CHANGED)
    cleaned = frame.copy()
    if not batches:
        return cleaned
    verdicts = pa.concat_tables(batches)
    first = verdicts["row"][0].as_py()
    changes, _ = changes_in(verdicts, acceptance)
    for number, column in enumerate(map(names.index, columns)):
        cells = frame.iloc[:, column]
        spelt = values.plain(pa.chunked_array(frames.label_column(cells)))
        if values.is_list(spelt.type):  # at a site, where each list is a class
            spelt = Wrapped(["y"], ["y"]).read(pa.table({"y": spelt}))["y"].combine_chunks()
        if not values.texts(spelt).equals(values.texts(values.plain(verdicts["given_label"])[number :: len(labels)])):
            raise InputError(CHANGED)
        rows, new = relabelled(changes, verdicts["label"][number].as_py())
        if len(rows):
            cleaned.isetitem(column, _with_labels(cells, spelt, rows - first, new))
    return cleaned[~np.isin(np.arange(len(frame)), removed_rows(changes) - first)]


def cleaned_table(
    table: pa.Table, batches: list[pa.Table], labels: Sequence[str], acceptance: Acceptance, form: LabelForm | None
) -> pa.Table:
    """Like `cleaned_frame`, for an Arrow table."""
    stored = form.stored if form else list(labels)
    if not set(stored) <= set(table.column_names):
        raise InputError(CHANGED)
    schema = pa.schema((name, values.scannable_type(table[name].type)) for name in stored)
    return edited(table, _stored_changes(as_scanned(table, schema), batches, labels, acceptance, form), schema)


def _stored_labels(frame: pd.DataFrame, stored: list[str]) -> pa.Table:
    if not set(stored) <= set(map(str, frame.columns)):
        raise InputError(CHANGED)
    return frames.to_arrow(frame.rename(columns=str)[stored], stored)


def _stored_changes(
    stored: pa.Table,
    batches: list[pa.Table],
    labels: Sequence[str],
    acceptance: Acceptance,
    form: LabelForm | None,
    census: Census | None = None,
) -> dict[int, Change]:
    """By position, the new cells of the `stored` label columns, which must still say what the scan saw."""
    seen, verdicts = form.read(stored) if form else stored, pa.concat_tables(batches)
    given = values.texts(values.plain(verdicts["given_label"]))
    if not all(values.texts(values.plain(seen[name])).equals(given[n :: len(labels)]) for n, name in enumerate(labels)):
        raise InputError(CHANGED)
    changes, first = changes_in(verdicts, acceptance)[0], verdicts["row"][0].as_py()
    edits: list[Edit] = [(row - first, labels[0], True, None) for row in removed_rows(changes).tolist()]
    for name in labels:
        rows, new = relabelled(changes, name)
        typed = typed_classes(new.cast(pa.string()).to_pylist(), values.plain_type(seen[name].type)).to_pylist()
        edits += [(row - first, name, False, label) for row, label in zip(rows.tolist(), typed, strict=True)]
    edits.sort(key=lambda edit: edit[0])
    own = form.stored_edits(edits, [stored], form.writer(census or census_of([stored]))) if form else edits
    return Edits(own, stored.column_names).take(stored.num_rows)


def _with_cells(frame: pd.DataFrame, changes: dict[int, Change]) -> pd.DataFrame:
    cleaned = frame.copy()
    for position, (name, cells) in enumerate(frame.items()):
        if new := {row: change[str(name)] for row, change in changes.items() if change and str(name) in change}:
            objects = cells.to_numpy(object, copy=True)
            for row, cell in new.items():
                # A list stays the kind of container that it was.
                container: Any = {np.ndarray: np.array, set: set}.get(type(objects[row]), list)
                objects[row] = container(cell) if isinstance(cell, list) else cell
            dtype = cells.dtype
            if isinstance(dtype, pd.CategoricalDtype):
                dtype = cells.cat.add_categories(
                    pd.Index(set(new.values()) - {None}).difference(dtype.categories)
                ).dtype
            cleaned.isetitem(position, pd.Series(objects, frame.index, dtype))
    return cleaned[kept_rows(len(frame), changes)]


def resampled_rows(verdicts: pd.DataFrame, accept: str) -> tuple[Array, Array]:
    """For data of any type with one label column: the rows that stay, and for each the row whose label it gets."""
    (table,) = frame_verdicts(verdicts, ["y"])
    changes, _ = changes_in(table, Acceptance(accept))
    sources, _ = _label_sources(values.plain(table["given_label"]), *relabelled(changes, "y"))
    kept = np.delete(np.arange(len(verdicts)), removed_rows(changes))
    return kept, sources[kept]


def _label_sources(given: pa.Array, rows: Array, new: pa.Array) -> tuple[Array, Array]:
    """For each row, the row to copy its label from, which keeps any type. Also, which `new` labels no row has."""
    first_with = pc.index_in(values.texts(new), values.texts(given)).fill_null(-1).to_numpy()
    sources = np.arange(len(given))
    sources[rows] = np.where(first_with < 0, rows, first_with)
    return sources, first_with < 0


def _like(old: Any, new: Any, number: float) -> Any:
    if not (isinstance(new, str) and type(old) in (int, float) and np.isfinite(number)):
        return new
    return int(number) if isinstance(old, int) and number.is_integer() else number


def _with_labels(cells: pd.Series, spelt: pa.Array, rows: Array, new: pa.Array) -> pd.Series:
    sources, absent = _label_sources(spelt, rows, new)
    changed = cells.take(sources).set_axis(cells.index)
    if absent.any():
        # A partition or a site may lack a class that the others have.
        texts = new.filter(absent).cast(pa.string()).to_pylist()
        others = typed_classes(texts, spelt.type).to_pylist()
        if isinstance(changed.dtype, pd.CategoricalDtype):
            changed = changed.cat.add_categories(pd.Index(others).difference(changed.cat.categories))
        elif changed.dtype == object:  # Numbers among words were scanned as text.
            olds, numbers = cells.iloc[rows[absent]], values.numbers(pa.array(texts, pa.string())).tolist()
            others = [_like(*own) for own in zip(olds, others, numbers, strict=True)]
        changed.iloc[rows[absent]] = pd.array(others, changed.dtype)
    return changed
