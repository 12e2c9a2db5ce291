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

_WORD_BREAK = r"\S\s+\S|\p{L}[,;|]\p{L}|" + f"[{values.UNSPACED_SCRIPTS}]{{2}}"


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
    dates: tuple[int, ...] = (0,) * len(DATE_FORMATS)

    def to_counts(self) -> Array:
        return np.array([*list(vars(self).values())[:-1], *self.dates], np.int64)

    @classmethod
    def from_counts(cls, counts: Array) -> Self:
        plain, scalars = counts.tolist(), len(fields(cls)) - 1
        return cls(*plain[:scalars], dates=tuple(plain[scalars:]))  # type: ignore[misc]


def measure(cells: pa.Array, share_seen: float) -> Traits:
    """Count the traits of a sample of a column. `cells` are in input order, and are `share_seen` of all its cells."""
    kind, traits = values.kind_of(cells.type), Traits()
    if kind == "text":
        cells = values.spelling_key(values.texts(cells).drop_null())
        traits.phrases = pc.match_substring_regex(cells, _WORD_BREAK).true_count
        traits.dates = tuple(count_dates(cells))
    numbers = values.date_parts(cells, "")[:, 0] if kind == "date" else values.numbers(cells)
    if kind == "text" and max(traits.dates) > np.isfinite(numbers).sum():
        moments = values.date_parts(cells, DATE_FORMATS[np.argmax(traits.dates)])[:, 0]
        traits.ordered = _ordered(moments[np.isfinite(moments)])
    numbers = numbers[np.isfinite(numbers)]
    ascending = np.sort(numbers)
    runs = run_starts(ascending)
    identities, distinct_numbers, repeats = numbers, ascending[runs[:-1]], runs[1:] - runs[:-1]
    if kind == "text":
        identities = cells.dictionary_encode().indices.to_numpy()
        repeats = np.bincount(identities)
    traits.present, traits.distinct = len(identities), len(repeats)
    traits.repeated = len(identities) - int(np.count_nonzero(repeats == 1))
    traits.changes = int(np.count_nonzero(identities[1:] != identities[:-1]))
    traits.numbers, traits.distinct_numbers = len(numbers), len(distinct_numbers)
    traits.integers = 0 if kind == "date" else int(np.count_nonzero(numbers == np.rint(numbers)))
    traits.ordered += _ordered(numbers)
    gaps = distinct_numbers[1:] - distinct_numbers[:-1]
    if 2 * np.count_nonzero(gaps * share_seen <= 3) > len(gaps):
        traits.consecutive = len(numbers)
    return traits


def _ordered(numbers: Array) -> int:
    rising, falling = numbers[1:] >= numbers[:-1], numbers[1:] <= numbers[:-1]
    return len(numbers) if rising.all() or falling.all() else 0
