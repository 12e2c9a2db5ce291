"""All the members' votes on some rows. No member has seen the row that it votes on, nor its copies or group."""

from typing import Any

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Fact
from distnoise.methods.committee.boosting import BoostingEnd, boosting_votes
from distnoise.methods.committee.ridge import RidgeWeights, ridge_votes
from distnoise.methods.committee.text import text_votes
from distnoise.methods.shared.forests import Rules, emphasis_of, forest_votes
from distnoise.models.kernel import Array
from distnoise.models.noise.model import by_class, evidence_of
from distnoise.models.noise.rarity import emphasised

BLOCK_VOTES = 200_000
"""Rows times classes in a block, so that its arrays stay in the processor's cache."""
FEWEST_BLOCK_ROWS = 64
"""With very many classes, smaller blocks would spend their time in the interpreter."""
THREAD_BLOCK_ROWS = 4096
"""Rows are not split finer than this just to give each thread a block."""
LEARNER_FOLDS = 5
"""For the user's classifier, as in scikit-learn's cross-validation."""


class UsersLearner(Fact, frozen=True):
    learner: Any


def first_votes(partition: Partition, rows: Rows) -> Array:
    """(members, classes, rows) votes of all members but boosting, which starts from a noise matrix that these give."""
    forests = [fact.plan.name for fact in partition.facts(Rules) if fact.plan.name == "rules"]
    votes = [forest_votes(partition, rows, name) for name in forests]
    votes += list(ridge_votes(partition, rows)) if partition.facts(RidgeWeights) else []
    votes += text_votes(partition, rows)
    if rows.probabilities.shape[1]:
        votes.append(rows.probabilities)
    for fact in partition.facts(UsersLearner):
        from distnoise.methods.shared.learners import CrossValidation

        votes.append(CrossValidation(partition, fact.learner, folds=LEARNER_FOLDS).probabilities(rows))
    stacked = by_class(len(votes), partition.n_classes, len(rows))
    for place, own in zip(stacked, votes, strict=True):
        place[:] = emphasised(own.T, emphasis_of(partition))
    return stacked


def all_evidence(partition: Partition, rows: Rows, first: Array) -> Array:
    """What the noise model weighs: the `first` votes, and boosting's."""
    if not partition.facts(BoostingEnd):
        return evidence_of(first)
    boosted = emphasised(boosting_votes(partition, rows).T, emphasis_of(partition))
    return evidence_of(np.concatenate([first, boosted[None]]))


def in_blocks(rows: Rows, n_classes: int, at_least: int = 1) -> list[Rows]:
    """Few enough rows at a time that their votes stay small, however many classes there are."""
    step = max(FEWEST_BLOCK_ROWS, min(BLOCK_VOTES // n_classes, max(THREAD_BLOCK_ROWS, -(-len(rows) // at_least))))
    return [rows.take(slice(start, start + step)) for start in range(0, len(rows), step)]
