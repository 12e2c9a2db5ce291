"""Whether a table has near-equal rows, such as copies that were rounded or jittered.

Among rows that are spread smoothly, in however few dimensions, a grid four times as fine leaves at most a quarter as
many pairs in one cell. Near-equal rows stay together on both.
"""

from typing import TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.replies import Counts
from distnoise.models import hashing
from distnoise.models.binning import run_starts
from distnoise.models.kernel import Array

FINER = 4
COUNTED_ROWS = 40_000
"""Pairs are counted in so many rows of the table, taken cell by cell."""
MOST_EQUAL = 6
"""No more rows with equal codes are counted, or one that has very many copies would outweigh all the others."""
BUCKETS = 4096
FEWEST_COMPANIONS, MOST_COMPANIONS = 0.1, 200
"""How many other rows share the average row's cell. With more, the cells are common values rather than copies."""
FEWEST_PAIRS = 30
STAY_TOGETHER = 1 / 3
"""The share of the pairs that must survive the finer grid."""
SAME_LABEL = 0.7
STANDARD_ERRORS = 5


class PairCounts(TypedDict):
    """Each has four entries: for equal rows, for the fine and the coarse grid, and for the coarse one by label."""

    rows: Counts
    within: Counts
    """Ordered pairs that share a key, in one partition, each row with itself too."""
    signed: Counts
    """Sums of +1 or -1 by each key's hash, in buckets. Pooled, their squares count the pairs across partitions too."""
    own_squares: Counts


def count_pairs(partition: Partition, bins: int, share: float) -> PairCounts:
    """The counts are zero without `bins`, and where groups or an earlier label column settle the matter."""
    # Buckets, or a share that the analyst picks, would show whether a row is at a site. It counts all of its own pairs.
    buckets, share = (0, 1.0) if partition.settings.site else (BUCKETS, share)
    seed = partition.settings.seed
    counted, within, signed = 0, np.zeros(4, np.int64), np.zeros((4, buckets), np.int64)
    if bins and partition.settings.group is None and partition.target == 0:
        grid = partition.encoding.copy_grid
        coarse = grid.keys(partition.sample.codes, bins, seed)
        chosen = np.flatnonzero(hashing.uniform(coarse, "pairs") < share)
        chosen = chosen[np.argsort(partition.sample.keys[chosen], kind="stable")]
        starts = run_starts(partition.sample.keys[chosen])
        chosen = chosen[np.arange(len(chosen)) - np.repeat(starts[:-1], np.diff(starts)) < MOST_EQUAL]
        rows, coarse, counted = partition.sample.take(chosen), coarse[chosen], len(chosen)
        by_label = coarse + hashing.scramble(rows.labels, "label")
        for kind, keys in enumerate([rows.keys, grid.keys(rows.codes, FINER * bins, seed), coarse, by_label]):
            within[kind] = np.sum(np.diff(run_starts(np.sort(keys))) ** 2)
            if buckets:
                place, sign = np.divmod(hashing.buckets(keys, 2 * buckets, "signs"), 2)
                signed[kind] = np.bincount(place, 2 * sign - 1, buckets)
    return {
        "rows": Counts.of(counted),
        "within": Counts(within),
        "signed": Counts(signed),
        "own_squares": Counts(np.sum(signed**2, axis=1)),
    }


def has_near_copies(counts: PairCounts) -> bool:
    rows = int(counts["rows"])
    across: Array = np.sum(counts["signed"].values ** 2, axis=1) - counts["own_squares"].values
    equal, *others = counts["within"].values + across
    fine, coarse, same_label = np.array(others) - equal
    # Two estimates are compared, and each has a relative error of sqrt(2 / BUCKETS).
    error = 2 * equal / np.sqrt(BUCKETS) * across.any()
    plenty = max(FEWEST_COMPANIONS * rows, 2 * FEWEST_PAIRS, STANDARD_ERRORS * error) < coarse < MOST_COMPANIONS * rows
    return bool(plenty and fine > STAY_TOGETHER * coarse and same_label > SAME_LABEL * coarse)
