"""From pooled counts of a numeric label to its precision, its spikes, and the ranges by which its rows are counted."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Channel
from distnoise.engine.messages import Request
from distnoise.engine.replies import Counts, Sketch
from distnoise.errors import InputError, listing
from distnoise.methods.columns import refining
from distnoise.methods.columns.histograms import pooled_profiles
from distnoise.methods.columns.requests import profiled_rows
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import MISSING_MARKS
from distnoise.table.features.encoding import NumberColumn, Target
from distnoise.table.features.traits import Traits
from distnoise.table.features.units import read_numbers
from distnoise.table.labels.kinds import LARGEST_NUMBER, Numbers
from distnoise.table.labels.numerals import (
    KEPT_DIGITS,
    count_decimal_marks,
    count_decimals,
    decimal_marks_from,
    in_words,
)

MOST_RANGES, ROWS_A_RANGE = 8, 30
"""Ranges only give a distribution its rough shape, and boosting's time grows with their number."""
SITES_MARGIN = 3
"""A site leaves out a range with too few of its rows, so the average one must have this many times enough."""
MOST_SPIKES, SPIKE_SHARE, SPIKE_LEAD = 3, 0.03, 3
"""A spike holds this share of the rows, and this many times as many as any value that is none."""
USUAL_SHARE = 0.9
"""The labels' precision is that which serves this share of them. Wrong ones often have a digit more."""
FINEST_DIGITS = 3
"""A label that was never rounded is given to this many digits of the smallest gap between its quantiles."""
GRID_SHARE = 0.01
"""Values that each hold this share of the rows, and nearly all rows together, show the step between neighbours."""
SAME_POINT = 0.05
"""At sites, a point of a sketch lies within about this share of the values that it stands for."""


class Numerals(TypedDict):
    marks: Counts
    decimals: Counts
    """If the decimal mark is a point, and if it is a comma."""


class CountNumerals(Request[Numerals], frozen=True):
    stage = "profile"
    columns: list[NumberColumn]

    def answer(self, partition: Partition) -> Numerals:
        (column,) = self.columns
        cells = values.plain(profiled_rows(partition, self.columns)[column.name])
        decimals = [count_decimals(read_numbers(cells, column.unit, marks)) for marks in (".,", ",.")]
        return {"marks": Counts(count_decimal_marks(cells)), "decimals": Counts(np.array(decimals))}


def holds_numbers(traits: Traits, rows: dict[str, int], share: float) -> bool:
    """Whether this share of the filled cells are numbers, marks such as `n/a` aside."""
    marked = sum(count for spelling, count in rows.items() if spelling.strip() in MISSING_MARKS)
    return traits.numbers >= max(1, share * traits.present * (1 - marked / max(sum(rows.values()), traits.present, 1)))


def agree_on_ranges(
    channel: Channel, name: str, traits: Traits, rows: dict[str, int], unlabelled: Sequence[str] | None
) -> Target:
    """`rows` counts the commonest spellings, and `unlabelled` are those that mean no label."""
    if not holds_numbers(traits, rows, 0.5):
        raise InputError(
            f"--label-type number needs numbers, and most cells of {name!r} hold none. "
            "For named grades, pass --label-type ordinal."
        )
    numerals = channel.ask(CountNumerals([NumberColumn(name, "number", unit=traits.unit)]))
    kind = Numbers(traits.unit, decimal_marks_from(numerals["marks"].values))
    blanks = list(filter(str.strip, unlabelled or ()))
    left_out = kind.numbers(pa.array(blanks, pa.string()))
    points, weights, sketched = _sketch(channel, name, kind, traits)
    points, weights = _without(points, weights, left_out)
    if len(points) < 2:
        raise InputError(f"The label column {name!r} has too few different numbers to learn from.")
    if not 1 / LARGEST_NUMBER < np.median(np.abs(points)) < LARGEST_NUMBER:
        raise InputError(f"The numbers in {name!r} are too large or too small to judge. Give them in another unit.")
    points = points.clip(-LARGEST_NUMBER, LARGEST_NUMBER)

    shared = Counter[float]()
    for number, count in zip(kind.numbers(pa.array(list(rows), pa.string())).tolist(), rows.values(), strict=True):
        shared[number] += count if np.isfinite(number) and number not in left_out else 0
    labelled = max(sketched, shared.total())
    spikes = _spikes(shared, labelled)
    if len(_without(points, weights, spikes)[0]) < 2:
        spikes = []
    points, weights = _without(points, weights, spikes)
    by_decimals = numerals["decimals"].values[int(kind.decimal_marks[0] == ",")]
    decimals = _decimals(by_decimals, points, weights.sum() / sketched)
    kind = replace(kind, decimals=decimals, step=_step(shared, labelled, decimals), spikes=sorted(spikes))
    kind = _with_ranges(kind, points, weights, _range_count(channel, weights.sum()))
    if spikes:
        named = listing(in_words(spike, decimals) for spike in kind.spikes)
        channel.warn(f"Many rows have exactly {named} in {name!r}. If that means no label, pass it as --unlabelled.")
    return Target(name, kind.group_names(), blanks, kind)


def _sketch(channel: Channel, name: str, kind: Numbers, traits: Traits) -> tuple[Array, Array, int]:
    """Ascending points, the rows that each stands for, and their total."""
    column = NumberColumn(name, "number", unit=kind.unit, decimal_marks=kind.decimal_marks)
    profiles = pooled_profiles(channel, [column])
    (sharp,), sketch = refining.sharpened(channel, [column], profiles, {name: traits}), profiles["columns"][name]
    assert isinstance(sharp, NumberColumn)
    assert isinstance(sketch, Sketch)
    points, positions = np.unique([sharp.in_own_terms(point, 0) for point in sketch.points], return_inverse=True)
    return points, np.bincount(positions, sketch.rows, len(points)), int(sketch.rows.sum())


def _without(points: Array, weights: Array, numbers: Sequence[float] | Array) -> tuple[Array, Array]:
    kept = np.ones(len(points), bool)
    for number in numbers if len(points) else ():
        nearest = np.abs(points - number).argmin()
        kept[nearest] &= not np.isclose(points[nearest], number, rtol=SAME_POINT, atol=1e-30)
    return points[kept], weights[kept]


def _spikes(shared: Counter[float], rows: int) -> list[float]:
    commonest = [*shared.most_common(MOST_SPIKES + 1), (np.nan, 0)]
    for count in range(min(MOST_SPIKES, len(commonest) - 1), 0, -1):
        if commonest[count - 1][1] >= max(SPIKE_SHARE * rows, SPIKE_LEAD * commonest[count][1], ROWS_A_RANGE / 3):
            return [number for number, _ in commonest[:count]]
    return []


def _decimals(counts: Array, points: Array, outside_spikes: float) -> int:
    """`counts` include the spikes, which are mostly round."""
    written = int(np.searchsorted(counts.cumsum(), (1 - (1 - USUAL_SHARE) * outside_spikes) * counts.sum()))
    finest = max(0, FINEST_DIGITS - int(np.floor(np.log10(np.diff(np.unique(points)).min()))))
    return written if written < KEPT_DIGITS else finest


def _step(shared: Counter[float], rows: int, decimals: int) -> float:
    common = {number: count for number, count in shared.items() if count > max(1, GRID_SHARE * rows)}
    is_grid = len(common) > MOST_SPIKES and sum(common.values()) > USUAL_SHARE * rows
    return max(10.0**-decimals, round(float(np.diff(sorted(common)).min()), decimals) if is_grid else 0)


def _range_count(channel: Channel, rows: float) -> int:
    sites = len(channel.runner.contributing)
    return int(np.clip(rows // max(ROWS_A_RANGE, SITES_MARGIN * sites * channel.runner.min_rows), 2, MOST_RANGES))


def _with_ranges(kind: Numbers, points: Array, weights: Array, count: int) -> Numbers:
    """Ranges of about equally many rows. An edge lies half a step below a value, so that no label is on one."""

    def positions(shares: Array) -> Array:
        found: Array = np.searchsorted(weights.cumsum()[:-1], shares * weights.sum())
        return found

    firsts = np.unique(np.round(points[positions(np.arange(1, count) / count).clip(1)], kind.decimals))
    percentiles = points[positions(np.linspace(0, 1, 101))]
    return replace(kind, edges=(firsts - kind.step / 2).tolist(), percentiles=percentiles.tolist())
