"""How much work each member gets, from the size of the data alone."""

from dataclasses import dataclass

import numpy as np

from distnoise.methods.committee.boosting import BoostingPlan
from distnoise.methods.committee.forest import ForestPlan
from distnoise.methods.committee.reasons import SHORT_RULES

MOST_BOOSTED_CLASSES = 40


@dataclass(frozen=True)
class Effort:
    forests: list[ForestPlan]
    boosting: BoostingPlan | None
    creases: int
    ridge_rows: int


def effort_for(rows: int, features: int, classes: int, partitions: int, copies: float) -> Effort:
    """With more rows each model is steadier, so it takes fewer of them, and fewer folds."""

    def by_rows(small: float, large: float) -> int:
        return round(float(np.exp(np.interp(np.log(rows), np.log([6_000, 200_000]), np.log([small, large])))))

    # Where few features tell anything, as among words, a node must try many to find one.
    tries = int(np.clip(features, 4, max(32, 4 * np.sqrt(features))))
    # A tree over very many features costs several times as much, and there ridge carries the vote.
    thrift = 0.5 if features > 256 else 1
    forests = [
        ForestPlan(
            "rules",
            max(by_rows(20 * thrift, 4), min(partitions, 8)),
            by_rows(5, 2),
            tries,
            min_leaf=round(3 * min(copies, 10)),
        ),
        ForestPlan(
            SHORT_RULES,
            repeats=int(np.clip(20_000 // classes, 4, by_rows(24 * thrift, 12))),
            folds=1,
            tries=min(3 * tries, 3 * features),
            min_leaf=max(5, min(rows // partitions, 30_000) // (100 * min(classes, 10))),
            max_depth=5 if classes <= 8 else 8,
        ),
    ]
    boosting = BoostingPlan(
        folds=by_rows(5 if thrift == 1 else 3, 2),
        rounds=by_rows(25, 36),
        trees=3 if rows < 50_000 else 6,
        rate=0.25 if rows < 50_000 else 0.22,
        shrinkage=by_rows(3, 20) * float(copies),
        leaves=by_rows(20, 40),
        max_depth=7,
        min_leaf=5,
        features=min(features, max(4, round(0.6 * min(features, 64) + 0.1 * max(features - 64, 0))), 160),
        grow_rows=40_000,
        watched_rows=max(200, 20_000 // partitions),
    )
    creases = int(np.clip(rows // 2, 32, by_rows(512, 320) if features < 200 else 192))
    return Effort(forests, boosting if classes <= MOST_BOOSTED_CLASSES else None, creases, 150_000)
