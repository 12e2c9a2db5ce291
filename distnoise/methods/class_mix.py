"""What methods check before they flag: that classes are spread fairly, large enough, and predictable."""

import numpy as np

from distnoise.engine.job import Job
from distnoise.engine.messages import Spared
from distnoise.errors import InputError, listing
from distnoise.models.kernel import Array

SCARCE = 0.15
"""A partition lacks a class if it has under this part of the rows that an even spread would give it."""
NOTICEABLE_ROWS = 8
MOST_CONFINED = 0.1
MOST_LACKING = 0.3
SMALLEST_CLASS = 8
NO_SIGNAL = "the labels are predicted no better than by chance"


def require_fair_mix(job: Job, learner: str, advice: str) -> None:
    """Refuse partitions that lack too much. A small class that most of them lack goes to review, not out."""
    if job.runner.mixed:
        return
    counts = np.array(list(job.partitions.values()))
    sizes, shares = counts.sum(axis=1), job.class_counts / job.class_counts.sum()
    expected = np.outer(sizes, shares)
    # In small partitions only a gap that many of them share is more than chance.
    lacks = counts < SCARCE * expected
    by_chance = np.exp(-expected) * (expected < NOTICEABLE_ROWS)
    lacking = np.average(lacks - by_chance, axis=0, weights=sizes)
    confined = lacking >= 0.5
    spread = np.count_nonzero(~confined & (shares > 0))
    if shares[confined].sum() > MOST_CONFINED or lacking @ shares > MOST_LACKING or spread < 2:
        worst = int(np.argmax(lacking))
        places = "sites" if not next(iter(job.partitions)).startswith("/") else "partitions"
        raise InputError(
            f"The {places} are too skewed for {learner}: {lacks[:, worst].sum():,} of {len(counts):,} have "
            f"few or no rows of the class {job.classes[worst]!r}. {advice}"
        )
    if confined.any():
        job.warn(f"Most partitions lack {_names(job, confined)}, so disputed rows are only marked for review.")
        reason = "disputed, but most partitions have too few rows of this class to know it"
        job.publish(Spared(dict.fromkeys(np.flatnonzero(confined).tolist(), reason), review=True))


def spare_tiny_classes(job: Job) -> None:
    """A filter would flag the rows of a class that is too small to learn, whether right or wrong."""
    tiny = job.class_counts < SMALLEST_CLASS
    if tiny.any():
        job.warn(f"Cannot judge the classes {_names(job, tiny)}: each has under {SMALLEST_CLASS} rows to go by.")
        reason = "cannot judge: too few rows have this label"
        job.publish(Spared(dict.fromkeys(np.flatnonzero(tiny).tolist(), reason)))


def beats_chance(right: int, given: Array, predicted: Array) -> bool:
    """Whether predictions match labels well above what shuffling the labels would give."""
    rows = max(given.sum(), 1)
    one, other = given / rows, predicted / rows
    chance = one @ other
    variance = chance + chance**2 - (one * other) @ (one + other)
    return bool(right - rows * chance > 3 * np.sqrt(rows * max(variance, 0)) + 1e-6)


def _names(job: Job, chosen: Array) -> str:
    return listing(job.classes[label] for label in np.flatnonzero(chosen))
