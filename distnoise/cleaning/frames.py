"""A pandas or Dask frame with a scan's changes made."""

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
from distnoise.table.sources import frames

CHANGED = "The frame has changed, so the scan belongs to another version of the data. Scan it again."


def partition_verdicts(verdicts: Any, labels: Sequence[str], id_name: str | None) -> Iterator[pa.Table]:
    for part in verdicts.to_delayed():
        yield from frame_verdicts(part.compute(), labels, id_name)


def cleaned_dask_frame(data: Any, verdicts: Any, labels: Sequence[str], acceptance: Acceptance) -> Any:
    """A lazy frame, in which each partition is cleaned with the matching partition of the verdicts."""
    import dask
    import dask.dataframe as dd

    def clean(frame: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
        return cleaned_frame(frame, list(frame_verdicts(own, labels)), labels, acceptance)

    pairs = zip(data.to_delayed(), verdicts.to_delayed(), strict=True)
    parts = [dask.delayed(clean)(frame, own) for frame, own in pairs]  # type: ignore[attr-defined]
    divisions = data.divisions if data.known_divisions else None
    return dd.from_delayed(parts, data._meta, divisions, verify_meta=False)


def cleaned_frame(
    frame: pd.DataFrame, batches: list[pa.Table], labels: Sequence[str], acceptance: Acceptance
) -> pd.DataFrame:
    """A copy of the frame with the verdicts in `batches` and the decisions carried out. Index and types stay."""
    names = [str(name) for name in frame.columns]
    # A site may spell its label columns otherwise than the job does.
    columns = [own for label in labels if (own := column_meant(label, names)) is not None]
    if len(columns) != len(labels) or sum(map(len, batches)) != len(frame) * len(labels):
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
        if not values.texts(spelt).equals(values.texts(values.plain(verdicts["given_label"])[number :: len(labels)])):
            raise InputError(CHANGED)
        rows, new = relabelled(changes, verdicts["label"][number].as_py())
        if len(rows):
            cleaned.isetitem(column, _with_labels(cells, spelt, rows - first, new))
    return cleaned[~np.isin(np.arange(len(frame)), removed_rows(changes) - first)]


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


def _with_labels(cells: pd.Series, spelt: pa.Array, rows: Array, new: pa.Array) -> pd.Series:
    sources, absent = _label_sources(spelt, rows, new)
    changed = cells.take(sources).set_axis(cells.index)
    if absent.any():
        # A partition or a site may lack a class that the others have.
        texts = new.filter(absent).cast(pa.string()).to_pylist()
        others = typed_classes(texts, spelt.type).to_pylist()
        if isinstance(changed.dtype, pd.CategoricalDtype):
            changed = changed.cat.add_categories(pd.Index(others).difference(changed.cat.categories))
        changed.iloc[rows[absent]] = others
    return changed
