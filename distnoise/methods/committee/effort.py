"""How much work each member gets, from the size of the data alone."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distnoise.methods.committee.boosting import BoostingPlan
from distnoise.methods.shared.forests import ForestPlan, effort_by_rows, split_tries

# A pair is (small table, large table), and `effort_by_rows` moves between them. These numbers buy accuracy with time.
FOREST_REPEATS = 30, 4
FOLDS = 5, 2
"""With more folds each model sees more of a small table. Half of a large one is plenty."""
MOST_GROWERS = 8
"""Up to this many partitions each get to grow a repeat, so that skewed ones are all heard."""
FOREST_LEAF_ROWS = 4
"""Distinct rows. In a smaller leaf one wrong label would have the majority."""
MOST_COPIES = 10
"""Leaves grow with the copies of a row only this far, so that a table of few distinct rows still gets split."""
WIDE_FEATURES = 256
"""A tree over more features costs several times as much, and there ridge carries the vote."""
WIDE_FOREST_REPEATS = 15, 4
WIDE_BOOSTING_FOLDS = 3, 2

MOST_BOOSTED_CLASSES = 40
"""Boosting's time and replies grow with the classes."""
BOOSTING_ROUNDS = 25, 36
"""Each is a round of messages, so they are few, and each adds several trees."""
MANY_ROWS = 50_000
TREES_AND_RATE, TREES_AND_RATE_FOR_MANY_ROWS = (3, 0.25), (6, 0.22)
"""A round's trees take their steps at once, so more of them need a lower rate."""
SHRINKAGE = 6, 10
"""Added to a leaf's curvature, so that a few wrong labels move it little."""
LEAVES = 12, 40
MOST_DEPTH = 9
BOOSTING_LEAF_ROWS = 5
GROW_ROWS = 2_500, 40_000
"""Rows that choose a tree's cuts. Its leaves are set from all rows."""
TREE_FEATURES = (7, 64, 1280), (4.2, 24, 120)
"""A table's features, and how many of them one tree may use: a third of the first 64, and a twelfth of the rest."""
WATCHED_ROWS, FEWEST_WATCHED_ROWS = 20_000, 200
"""Held-out rows that tell when to stop: in all, and in each partition."""

RIDGE_ROWS_A_WEIGHT, MOST_RIDGE_ROWS = 180, 150_000
"""More would hardly change the weights."""
HYPERPLANES = 384, 320
"""A Gram matrix's time and size grow with the square of these."""
WIDE_RIDGE_FEATURES, WIDE_HYPERPLANES = 200, 192
"""With this many features the columns themselves fill much of the Gram matrix."""
ROWS_A_HYPERPLANE, FEWEST_HYPERPLANES = 2, 32
"""A small table cannot set more weights than it has rows."""


@dataclass(frozen=True)
class Effort:
    forest: ForestPlan
    boosting: BoostingPlan | None
    hyperplanes: int
    ridge_rows: int


def effort_for(rows: int, features: int, classes: int, partitions: int, copies: float) -> Effort:
    """With more rows each model is steadier, so it takes fewer of them, and fewer folds."""
    by_rows, is_wide = partial(effort_by_rows, rows), features > WIDE_FEATURES
    repeats = max(by_rows(*WIDE_FOREST_REPEATS if is_wide else FOREST_REPEATS), min(partitions, MOST_GROWERS))
    min_leaf = round(FOREST_LEAF_ROWS * min(copies, MOST_COPIES))
    forest = ForestPlan("rules", repeats, by_rows(*FOLDS), split_tries(features), min_leaf=min_leaf)
    trees, rate = TREES_AND_RATE if rows < MANY_ROWS else TREES_AND_RATE_FOR_MANY_ROWS
    boosting = BoostingPlan(
        folds=by_rows(*WIDE_BOOSTING_FOLDS if is_wide else FOLDS),
        rounds=by_rows(*BOOSTING_ROUNDS),
        trees=trees,
        rate=rate,
        shrinkage=by_rows(*SHRINKAGE) * float(copies),
        leaves=by_rows(*LEAVES),
        max_depth=MOST_DEPTH,
        min_leaf=BOOSTING_LEAF_ROWS,
        features=min(features, round(float(np.interp(features, *TREE_FEATURES)))),
        grow_rows=by_rows(*GROW_ROWS),
        watched_rows=max(FEWEST_WATCHED_ROWS, WATCHED_ROWS // partitions),
    )
    most_hyperplanes = by_rows(*HYPERPLANES) if features < WIDE_RIDGE_FEATURES else WIDE_HYPERPLANES
    hyperplanes = int(np.clip(rows // ROWS_A_HYPERPLANE, FEWEST_HYPERPLANES, most_hyperplanes))
    ridge_rows = min(MOST_RIDGE_ROWS, RIDGE_ROWS_A_WEIGHT * (features + hyperplanes) * max(1, classes // 10))
    return Effort(forest, boosting if classes <= MOST_BOOSTED_CLASSES else None, hyperplanes, ridge_rows)
