"""Counts that tell what a column is: a measurement, a category, a date, free text or an ID."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.binning import run_starts
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import DATE_FORMATS, count_dates
from distnoise.table.features.units import UNITS, count_units, in_unit

_WORD_BREAK = r"\S\s+\S|\p{L}[,;|]\p{L}|" + f"[{values.UNSPACED_SCRIPTS}]{{2}}"
FEWEST_CODES = 50
"""Trees soon tell fewer numbers apart, whether or not their order means anything."""
_CLASSES_COMPARED = 8
_LABELS_DIFFER_BY = 1.3
"""Times what chance would give, and five standard deviations more."""


@dataclass
class Traits:
    """Counts of a column's cells by kind. They are counts, not shares, so that those of partitions add up."""

    present: int = 0
    distinct: int = 0
    repeated: int = 0
    """Cells whose value occurs more than once."""
    numbers: int = 0
    distinct_numbers: int = 0
    integers: int = 0
    ordered: int = 0
    """All the numbers, if they only rise or only fall down the rows; else none."""
    consecutive: int = 0
    """All the numbers, if they fill their range as serial numbers do; else none."""
    phrases: int = 0
    """Cells of several words."""
    changes: int = 0
    """Cells that differ from the one above."""
    partitions: int = 1
    codes: int = 0
    """All the numbers, if they are declared categories or neighbouring values have unlike labels; else none."""
    decimal_commas: int = 0
    """Cells with a unit whose number has a decimal comma for certain."""
    units: tuple[int, ...] = (0,) * len(UNITS)
    dates: tuple[int, ...] = (0,) * len(DATE_FORMATS)

    def to_counts(self) -> Array:
        return np.array([*list(vars(self).values())[:-2], *self.units, *self.dates], np.int64)

    @classmethod
    def from_counts(cls, counts: Array) -> Self:
        plain, scalars = counts.tolist(), len(fields(cls)) - 2
        units, dates = plain[scalars : scalars + len(UNITS)], plain[scalars + len(UNITS) :]
        return cls(*plain[:scalars], units=tuple(units), dates=tuple(dates))  # type: ignore[misc]

    @property
    def unit(self) -> str:
        """The commonest, if the cells have units."""
        return UNITS[np.argmax(self.units)] if any(self.units) else ""

    @property
    def decimal_marks(self) -> str:
        """In the order in which to try them. A stray comma does not outweigh a column of points."""
        return ",." if self.decimal_commas > sum(self.units) / 50 else ".,"


def measure(cells: pa.Array, share_seen: float, labels: pa.Array | None = None, is_declared: bool = False) -> Traits:
    """Count the traits of a sample of a column. `cells` are in input order, and are `share_seen` of all its cells.

    `labels` are the same rows' class numbers, and `is_declared` says that the column is stored as a category.
    """
    kind, traits = values.kind_of(cells.type), Traits()
    if kind == "text":
        text = values.texts(cells)
        coded, labels = text.drop_null().dictionary_encode(), None if labels is None else labels.filter(text.is_valid())
        keys = values.spelling_key(coded.dictionary)
        identities = keys.dictionary_encode().indices.take(coded.indices).to_numpy()
        # Only its start tells whether a long text is a number, a date or a phrase.
        cells = (pc.utf8_slice_codeunits(keys, 0, values.LONG_TEXT_BYTES) if values.is_long_text(keys) else keys).take(
            coded.indices
        )
        traits.phrases = pc.match_substring_regex(cells, _WORD_BREAK).true_count
        traits.dates = tuple(count_dates(cells))
        units, traits.decimal_commas = count_units(cells)
        traits.units = tuple(units)
    if kind == "date":
        numbers = values.date_parts(cells, "")[:, 0]
    elif traits.unit:
        numbers = in_unit(cells, traits.unit, traits.decimal_marks)
    elif pa.types.is_integer(cells.type) and cells.type.bit_width == 64 and cells.null_count < len(cells):
        numbers = values.numbers_from(cells, float(pc.min(cells).as_py()))
    else:
        numbers = values.numbers(cells)
    if kind == "text" and max(traits.dates) > np.isfinite(numbers).sum():
        moments = values.date_parts(cells, DATE_FORMATS[np.argmax(traits.dates)])[:, 0]
        traits.ordered = _ordered(moments[np.isfinite(moments)])
    is_finite = np.isfinite(numbers)
    numbers = numbers[is_finite]
    ascending = np.sort(numbers)
    runs = run_starts(ascending)
    distinct_numbers = ascending[runs[:-1]]
    identities, repeats = (identities, np.bincount(identities)) if kind == "text" else (numbers, runs[1:] - runs[:-1])
    traits.present, traits.distinct = len(identities), len(repeats)
    traits.repeated = len(identities) - int(np.count_nonzero(repeats == 1))
    traits.changes = int(np.count_nonzero(identities[1:] != identities[:-1]))
    traits.numbers, traits.distinct_numbers = len(numbers), len(distinct_numbers)
    traits.integers = 0 if kind == "date" else int(np.count_nonzero(numbers == np.rint(numbers)))
    traits.ordered += _ordered(numbers)
    gaps = distinct_numbers[1:] - distinct_numbers[:-1]
    if 2 * np.count_nonzero(gaps * share_seen <= 3) > len(gaps):
        traits.consecutive = len(numbers)
    may_be_codes = traits.integers == len(numbers) >= 3 * len(distinct_numbers) >= 3 * FEWEST_CODES
    if is_declared or (
        may_be_codes and labels is not None and _neighbours_differ(numbers, labels.to_numpy()[is_finite])
    ):
        traits.codes = len(numbers)
    return traits


def _neighbours_differ(numbers: Array, labels: Array) -> bool:
    """Whether neighbouring values have unlike shares of the classes, as codes do, by a chi-squared test of pairs."""
    value = np.unique(numbers, return_inverse=True)[1]
    rank = np.argsort(np.argsort(-np.bincount(labels), kind="stable")).clip(max=_CLASSES_COMPARED - 1)
    pairs = value.max() // 2 + 1
    counts = np.bincount(value * _CLASSES_COMPARED + rank[labels], minlength=pairs * 2 * _CLASSES_COMPARED)
    counts = counts.reshape(pairs, 2, -1)
    counts = counts[counts.sum(axis=2).all(axis=1)]
    rows = counts.sum(axis=(1, 2), keepdims=True)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=2, keepdims=True) / rows
    statistic = np.sum((counts - expected) ** 2 / np.maximum(expected, 1e-9) * (rows - 1) / rows)
    freedom = np.count_nonzero(counts.sum(axis=1)) - len(counts)
    return bool(statistic > _LABELS_DIFFER_BY * freedom + 5 * np.sqrt(2 * freedom))


def _ordered(numbers: Array) -> int:
    rising, falling = numbers[1:] >= numbers[:-1], numbers[1:] <= numbers[:-1]
    return len(numbers) if rising.all() or falling.all() else 0
