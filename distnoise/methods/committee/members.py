"""All the members' votes on some rows. No member has seen the row that it votes on, nor its copies or group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distnoise.engine.messages import Fact
from distnoise.engine.partition import Partition
from distnoise.engine.rows import Rows
from distnoise.methods.committee.boosting import BoostingEnd, boosting_votes
from distnoise.methods.committee.forest import Rules, forest_votes
from distnoise.methods.committee.ridge import ridge_votes
from distnoise.models.kernel import Array

BLOCK_VOTES = 200_000


class UsersLearner(Fact):
    learner: Any


def first_votes(partition: Partition, rows: Rows) -> Array:
    """(members, classes, rows) of the members that need no noise matrix."""
    forests = [fact.plan.name for fact in partition.facts(Rules) if fact.plan.folds > 1]
    votes = [*(forest_votes(partition, rows, name) for name in forests), *ridge_votes(partition, rows)]
    if rows.probabilities.shape[1]:
        votes.append(rows.probabilities)
    for fact in partition.facts(UsersLearner):
        from distnoise.methods.learners import out_of_fold_probabilities

        votes.append(out_of_fold_probabilities(partition, rows, fact.learner, 5))
    return np.array([own.T for own in votes], np.float32)


def with_boosting(partition: Partition, rows: Rows, first: Array) -> Array:
    if not partition.facts(BoostingEnd):
        return first
    return np.concatenate([first, boosting_votes(partition, rows).T[None]])


def in_blocks(rows: Rows, n_classes: int) -> Iterator[Rows]:
    """Few enough rows at a time that their votes stay small, however many classes there are."""
    step = max(256, BLOCK_VOTES // n_classes)
    for start in range(0, len(rows), step):
        yield rows.take(slice(start, start + step))
