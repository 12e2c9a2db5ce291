"""What methods check before they flag: that classes are spread fairly, large enough, and predictable."""

from collections import defaultdict

import numpy as np

from distnoise.engine.data.partition import store_of
from distnoise.engine.job import Job
from distnoise.engine.messages import Spared
from distnoise.errors import InputError, listing
from distnoise.models.kernel import Array

SCARCE_FOR_LEARNERS, SCARCE_FOR_NEIGHBOURS = 0.15, 0.1
"""A place lacks a class if it has under this share of the rows that an even spread would give it."""
NOTICEABLE_ROWS = 8
MOST_CONFINED, MOST_LACKING = 0.1, 0.3
"""Limits on the share of rows in classes that most partitions lack, and that the average partition lacks."""
FEWEST_ROWS = 20
REFUSED_SKEW, WARNED_SKEW = 0.4, 0.15
SMALLEST_CLASS = 8
NO_SIGNAL = "the labels are predicted no better than by chance"


def _lacking(counts: Array, scarce: float, noticeable_rows: int = 0) -> tuple[Array, Array]:
    """From (places, classes) counts: which place lacks which class, and by class the rows of the places that do.

    Where fewer than `noticeable_rows` are expected, the chance of finding none by luck is taken off.
    """
    sizes = counts.sum(axis=1)
    expected = np.outer(sizes, counts.sum(axis=0) / max(counts.sum(), 1))
    lacks, by_luck = counts < scarce * expected, np.exp(-expected) * (expected < noticeable_rows)
    return lacks, np.sum((lacks - by_luck) * sizes[:, None], axis=0)


def require_fair_mix(job: Job, learner: str, advice: str) -> None:
    """Refuse partitions too skewed by class to learn from alone. Spare a small class that most of them lack."""
    if job.runner.mixed:
        return
    counts = np.array(list(job.partitions.values()))
    lacks, rows_lacking = _lacking(counts, SCARCE_FOR_LEARNERS, NOTICEABLE_ROWS)
    lacking, shares = rows_lacking / counts.sum(), job.class_counts / job.class_counts.sum()
    confined = lacking >= 0.5
    spread = np.count_nonzero(~confined & (shares > 0))
    if shares[confined].sum() > MOST_CONFINED or lacking @ shares > MOST_LACKING or spread < 2:
        worst = int(np.argmax(lacking))
        raise InputError(
            f"The {job.runner.place}s are too skewed for {learner}: {lacks[:, worst].sum():,} of {len(counts):,} have "
            f"few or no rows of the class {job.classes[worst]!r}. {advice}"
        )
    if confined.any():
        job.warn(f"Most partitions lack {_names(job, confined)}, so disputed rows are only marked for review.")
        reason = "disputed, but most partitions have too few rows of this class to know it"
        job.publish(Spared(dict.fromkeys(np.flatnonzero(confined).tolist(), reason), review=True))


def counts_by_store(job: Job) -> Array:
    """(stores, classes) rows to learn from."""
    stores = defaultdict(list)
    for name, counts in job.partitions.items():
        stores[store_of(name)].append(counts)
    return np.array([np.sum(shards, axis=0) for shards in stores.values()])


def typical_rows(counts: Array) -> float:
    """The size of the store in which the average row lies."""
    sizes = counts.sum(axis=1)
    return float(sizes @ sizes / max(sizes.sum(), 1))


def require_mixed_neighbours(job: Job, method: str, by_label: list[Array]) -> None:
    """Neighbours come from a row's own store, and cannot point to a class that is not there.

    `by_label` has (stores, classes) counts for each label column.
    """
    if len(by_label[0]) < 2:
        return
    where = job.runner.place
    remedy = "use the method committee" if where == "site" else "pass the files' paths, which are mixed on reading"
    if max(map(typical_rows, by_label)) < FEWEST_ROWS:
        raise InputError(
            f"{method} looks for neighbours within each {where}, and most have fewer than {FEWEST_ROWS} "
            f"rows. Use larger {where}s, or {remedy}."
        )
    absent = others = 0.0
    for counts in by_label:
        shares = counts.sum(axis=0) / max(counts.sum(), 1)
        absent += _lacking(counts, SCARCE_FOR_NEIGHBOURS)[1] @ shares
        others += counts.sum() * (1 - shares @ shares)
    skew = absent / max(others, 1)
    cause = f"on average, {skew:.0%} of the other classes' rows are of a class that a row's {where} hardly has"
    if skew > REFUSED_SKEW:
        first = "Shuffle the rows" if where == "partition" else "Scan each site alone"
        raise InputError(f"The {where}s are too skewed by class for {method}: {cause}. {first}, or {remedy}.")
    if skew > WARNED_SKEW:
        job.warn(f"The {where}s are skewed by class, so {method} may miss wrong labels: {cause}.")


def spare_tiny_classes(job: Job) -> None:
    """A filter would flag the rows of a class that is too small to learn, whether right or wrong."""
    tiny = job.class_counts < SMALLEST_CLASS
    if tiny.any():
        job.warn(f"Cannot judge the classes {_names(job, tiny)}: each has under {SMALLEST_CLASS} rows to go by.")
        reason = "cannot judge: too few rows have this label"
        job.publish(Spared(dict.fromkeys(np.flatnonzero(tiny).tolist(), reason)))


def beats_chance(gain: float, *, margin: float = 0.0, share: float = 0.0, possible: float = 0.0) -> bool:
    """Whether a model's `gain` over guessing exceeds both a fixed `margin` and a `share` of the `possible` gain."""
    return bool(gain > max(margin, share * possible))


def accuracy_beats_chance(right: int, given: Array, predicted: Array) -> bool:
    """Whether `right` is three standard deviations above what shuffled labels give. The arrays count by class."""
    rows = max(given.sum(), 1)
    one, other = given / rows, predicted / rows
    chance = one @ other
    variance = chance + chance**2 - (one * other) @ (one + other)
    return beats_chance(right - rows * chance, margin=3 * np.sqrt(rows * max(variance, 0)) + 1e-6)


def _names(job: Job, chosen: Array) -> str:
    return listing(job.classes[label] for label in np.flatnonzero(chosen))
