"""A user's own class probabilities, streamed beside the rows that they are about."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import NO_LABEL_MARKS
from distnoise.table.piece import Piece, SlicePiece, in_pieces
from distnoise.table.sources import arrow_frames, frames
from distnoise.table.sources.files import open_files

TOLERANCE = 0.05
"""On a row's sum. It lets through numbers that were saved with two decimals."""
_SAVED_INDEX = ("column_1", "Unnamed: 0", "__index_level_0__")
"""What a saved pandas index is called once it is read."""


@dataclass(frozen=True)
class Probabilities:
    classes: list[str]
    pieces: list[Piece]
    """With a column named after each class."""
    first_row: int = 0
    """The position in the whole input of the first piece."""

    def between(self, start: int, rows: int) -> Self:
        """The probabilities for these rows of the input. Those in memory are copied, so that only they are pickled."""
        if not isinstance(piece := self.pieces[0], SlicePiece):
            return self
        own = piece.whole.take(np.arange(start, start + rows) - self.first_row)
        return replace(self, pieces=[SlicePiece("", 0, rows, own)], first_row=start)

    def beside(self, batches: Iterable[pa.Table], start: int) -> Iterator[tuple[pa.Table, Array]]:
        """Each of the consecutive `batches` from position `start`, with its (classes, rows) probabilities."""
        stream, ahead = self._from(start), np.empty((len(self.classes), 0), np.float32)
        for batch in batches:
            while ahead.shape[1] < batch.num_rows:
                ahead = np.hstack([ahead, next(stream)])
            own, ahead = np.hsplit(ahead, [batch.num_rows])
            _check(own, start)
            start += batch.num_rows
            yield batch, own

    def _from(self, start: int) -> Iterator[Array]:
        skip = start - self.first_row
        for piece in self.pieces:
            if skip >= piece.rows:
                skip -= piece.rows
                continue
            for batch in piece.batches(self.classes):
                if skip < batch.num_rows:
                    columns = batch.slice(skip).columns
                    yield np.array([values.numbers(values.plain(cells)) for cells in columns], np.float32)
                skip = max(0, skip - batch.num_rows)


def _check(by_class: Array, start: int) -> None:
    outside = ~((by_class >= -1e-6) & (by_class <= 1 + 1e-6)).all(axis=0)
    if outside.any():
        raise InputError(
            f"The probabilities of row {start + outside.argmax():,} (from 0) are not all numbers between 0 "
            "and 1. Give only a column for each class, with probabilities and not percentages or logits."
        )
    sums = by_class.sum(axis=0)
    if (off := np.abs(sums - 1) > TOLERANCE).any():
        raise InputError(
            f"The probabilities of row {start + off.argmax():,} (from 0) add up to {sums[off][0]:.3g}, "
            "not 1. Give a column for every class."
        )


def open_probabilities(
    given: Any,
    rows: int,
    index: pd.Index | None,
    sorted_classes: Callable[[], list[str]],
    storage_options: dict[str, Any] | None,
) -> Probabilities:
    """`index` is that of a pandas input. `sorted_classes` names the columns of a bare array."""
    if isinstance(given, str | os.PathLike):
        opened = open_files([given], storage_options=storage_options)
        classes = [name for name in opened.schema.names if name not in _SAVED_INDEX]
        _require_rows(sum(piece.rows for piece in opened.pieces), rows)
        return Probabilities(classes, opened.pieces)
    if arrow_frames.is_arrow_frame(given):
        given = arrow_frames.as_table(given).to_pandas()
        _require_rows(len(given), rows)
    elif isinstance(given, pd.DataFrame):
        _require_rows(len(given), rows)
        frames.require_aligned(pd.RangeIndex(rows) if index is None else index, given.index, "probabilities")
    else:
        given = _named(given, sorted_classes())
        _require_rows(len(given), rows)
    table = frames.to_arrow(given)
    return Probabilities(table.column_names, in_pieces(table))


def _require_rows(found: int, rows: int) -> None:
    if found != rows:
        raise InputError(
            f"There are probabilities for {found:,} rows, but the data has {rows:,}. "
            "Give a row of them for each row of the data, in the same order."
        )


def _named(given: Any, classes: Sequence[str]) -> pd.DataFrame:
    if not isinstance(given, np.ndarray | list):
        raise InputError(
            f"Probabilities cannot be a {type(given).__name__}. Pass a pandas DataFrame, an array or a path."
        )
    matrix = pd.DataFrame(given, copy=False) if np.ndim(given[:1]) == 2 else None
    if matrix is not None and matrix.shape[1] < len(classes):
        # A model that was trained without the unlabelled rows has no column for their marker.
        classes = [name for name in classes if values.class_key(name) not in {*NO_LABEL_MARKS, "-1"}]
    if matrix is None or matrix.shape[1] != len(classes):
        raise InputError(
            f"The labels have {len(classes):,} classes, so the probabilities need {len(classes):,} columns "
            "in sorted class order. Or pass a DataFrame whose columns are named by class."
        )
    return matrix.set_axis(classes, axis=1)


def in_sorted_order(labels: Iterable[pa.Array], from_text_file: bool) -> list[str]:
    """The distinct labels as text, in the order of scikit-learn's `classes_`."""
    distinct = pc.unique(pa.chunked_array([pc.unique(cells) for cells in labels]))
    distinct = distinct.filter(values.texts(distinct).is_valid())
    numbers = values.numbers(distinct)
    # Whoever trained on such a file read these labels as numbers, so 10 came after 9.
    keys = pa.array(numbers) if from_text_file and not np.isnan(numbers).any() else distinct
    names: list[str] = values.texts(distinct.take(pc.sort_indices(keys))).to_pylist()
    return names
