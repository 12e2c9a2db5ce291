"""One pass of cross-validation: which rows it trains on, and what its models say of any row."""

from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Counts, RuleCounts, Trees
from distnoise.methods.shared.forests import CountRules, GrowRules, forest_votes
from distnoise.methods.shared.learners import NO_PREDICTION, CrossValidation
from distnoise.models import hashing
from distnoise.models.kernel import Array

VOTES_AT_ONCE = 4_000_000


class Pass(Fact, frozen=True):
    """One pass. The first trains on every row, a later one on a sample of the rows that the last did not flag."""

    number: int
    folds: int
    forests: list[str]
    """The pooled forests that vote, each with a sample of its own. There are none beside a user's learner."""
    acceptance: Array
    """For each class, the chance that a row is sampled."""
    learner: Any = None

    def training(self, partition: Partition, draw: str = "") -> Array:
        """Which rows of the partition's sample to train on."""
        sample = partition.sample
        if self.number == 0:
            return np.ones(len(sample), bool)
        flagged = partition.facts(Pass)[self.number - 1].on_sample(partition) != sample.labels
        return next_training(
            sample.labels, flagged, hashing.uniform(sample.ids, "costs", self.number, draw), self.acceptance
        )

    def on_sample(self, partition: Partition) -> Array:
        return partition.memo(("pass", self.number), lambda: self.predict(partition, partition.sample)[0])

    def predict(self, partition: Partition, rows: Rows, *, scored: bool = False) -> tuple[Array, Array]:
        """Each row's predicted class and, if `scored`, the share of the vote that went against its label."""
        step = max(1, VOTES_AT_ONCE // max(partition.n_classes, 64))
        parts = (rows.take(slice(start, start + step)) for start in range(0, max(len(rows), 1), step))
        predicted, scores = zip(*(self._predict(partition, part, scored) for part in parts), strict=True)
        return np.concatenate(predicted), np.concatenate(scores)

    def _predict(self, partition: Partition, rows: Rows, scored: bool) -> tuple[Array, Array]:
        labels, each = rows.labels.clip(0), np.arange(len(rows))
        if self.learner is None:
            votes = np.mean([forest_votes(partition, rows, name) for name in self.forests], axis=0)
            best, own = votes.argmax(axis=1), votes[each, labels]
            return np.where(own >= votes[each, best], labels, best), 1 - own
        learner = CrossValidation(partition, self.learner, self.folds, self.number, self.training)
        # A classifier may have a threshold of its own, so its probabilities only rank the rows.
        predicted = learner.predictions(rows)
        scores = 1 - learner.probabilities(rows)[each, labels] if scored else np.zeros(len(rows))
        return np.where(predicted == NO_PREDICTION, labels, predicted), scores * (predicted != NO_PREDICTION)


def next_training(labels: Array, flagged: Array, draws: Array, acceptance: Array) -> Array:
    """Cost-proportionate rejection sampling among the unflagged rows; `draws` are uniform on [0, 1)."""
    return ~flagged & (draws < acceptance[labels])


def _trained_on(partition: Partition, forest: str) -> Partition:
    """The partition with no other rows in its sample than those that the latest pass gives this forest."""
    latest = partition.fact(Pass)
    if latest.number == 0:
        return partition
    return replace(partition, narrowed=partition.sample.take(latest.training(partition, forest)))


class GrowPass(GrowRules, frozen=True):
    def answer(self, partition: Partition) -> dict[str, Trees]:
        grown: dict[str, Trees] = {}
        for plan, growers in zip(self.plans, self.growers, strict=True):
            grown |= GrowRules([plan], [growers], self.split_pure).answer(_trained_on(partition, plan.name))
        return grown


class CountPass(CountRules, frozen=True):
    def answer(self, partition: Partition) -> dict[str, RuleCounts]:
        return {name: CountRules([name]).answer(_trained_on(partition, name))[name] for name in self.names}


class PassCounts(TypedDict):
    flagged: Counts
    changed: Counts
    predicted: Counts


class TallyPass(Request[PassCounts], frozen=True):
    """Count the latest pass's flags and predictions, and the rows whose flag differs from the pass before."""

    stage = "cross-validate"

    def answer(self, partition: Partition) -> PassCounts:
        labels, classes, passes = partition.sample.labels, partition.n_classes, partition.facts(Pass)[-2:]
        predicted = passes[-1].on_sample(partition)
        flagged, before = predicted != labels, passes[0].on_sample(partition) != labels
        changed, by_class = Counts.of(np.sum(flagged != before)), Counts(np.bincount(predicted, minlength=classes))
        return {"flagged": Counts.of(flagged.sum()), "changed": changed, "predicted": by_class}
