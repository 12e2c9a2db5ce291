"""How much work each member gets, from the size of the data alone."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distnoise.methods.committee.boosting import BoostingPlan
from distnoise.methods.shared.forests import ForestPlan, effort_by_rows, split_tries

MOST_BOOSTED_CLASSES = 40


@dataclass(frozen=True)
class Effort:
    forest: ForestPlan
    boosting: BoostingPlan | None
    hyperplanes: int
    ridge_rows: int


def effort_for(rows: int, features: int, classes: int, partitions: int, copies: float) -> Effort:
    """With more rows each model is steadier, so it takes fewer of them, and fewer folds."""
    by_rows = partial(effort_by_rows, rows)

    # A tree over very many features costs several times as much, and there ridge carries the vote.
    cost_factor = 0.5 if features > 256 else 1
    repeats = max(by_rows(30 * cost_factor, 4), min(partitions, 8))
    forest = ForestPlan("rules", repeats, by_rows(5, 2), split_tries(features), min_leaf=round(4 * min(copies, 10)))
    boosting = BoostingPlan(
        folds=by_rows(5 if cost_factor == 1 else 3, 2),
        rounds=by_rows(25, 36),
        trees=3 if rows < 50_000 else 6,
        rate=0.25 if rows < 50_000 else 0.22,
        shrinkage=by_rows(6, 20) * float(copies),
        leaves=by_rows(12, 40),
        max_depth=9,
        min_leaf=5,
        features=min(features, max(4, round(0.6 * min(features, 64) + 0.1 * max(features - 64, 0))), 160),
        grow_rows=by_rows(2_500, 40_000),
        watched_rows=max(200, 20_000 // partitions),
    )
    hyperplanes = int(np.clip(rows // 2, 32, by_rows(384, 320) if features < 200 else 192))
    return Effort(forest, boosting if classes <= MOST_BOOSTED_CLASSES else None, hyperplanes, 150_000)
