"""The coordinator's side: one pass of cross-validation, or several that lean toward the costly classes."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Judge
from distnoise.engine.verdicts import KEEP, REMOVE, Verdicts
from distnoise.errors import InputError, listing
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.classification.passes import CountPass, GrowPass, Pass, TallyPass
from distnoise.methods.shared.checks import NO_SIGNAL, accuracy_beats_chance, spare_tiny_classes
from distnoise.methods.shared.costs import CostTable, acceptance, cost_matrix
from distnoise.methods.shared.forests import ForestPlan, pool_forests
from distnoise.methods.shared.learners import require_learner
from distnoise.methods.shared.reasons import explain, short_rules
from distnoise.models.kernel import Array

TREES = 32
"""How many trees vote on each row."""
DRAWS = 4
"""A cost-guided pass shares its trees among this many samples, as one alone may hold few cheap rows."""
MIN_LEAF = 5
MOST_LEAVES = 2000
GROW_ROWS = 20_000


class LastPass(Judge, frozen=True):
    sampled: bool

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        predicted, scores = partition.fact(Pass).predict(partition, rows, scored=True)
        flagged = (predicted != rows.labels) & (rows.labels >= 0)
        reasons = explain(partition, rows, predicted, flagged, sampled=self.sampled)
        return Verdicts(predicted, scores.clip(0, 1), flagged, np.where(flagged, REMOVE, KEEP), reasons)


class Classification(Method, frozen=True, kw_only=True):
    name = "classification"
    sample_rows = 150_000

    learner: Any = None
    folds: Annotated[int, Meta(ge=2, le=20)] = 5

    def learn(self, job: Job) -> Findings:
        return self._filter(job, np.ones(len(job.classes)), max_rounds=0, stop_share=0)

    def _filter(self, job: Job, chances: Array, max_rounds: int, stop_share: float) -> Findings:
        if self.learner is not None:
            require_learner(job, self.learner)
        rows, passes = int(job.class_counts.sum()), []
        for number in range(1 + max_rounds):
            self._train(job, number, chances)
            reply = job.ask(TallyPass())
            flagged, changed = int(reply["flagged"]), int(reply["changed"])
            passes.append({"flagged": flagged, "changed": changed})
            if number == 0 and not accuracy_beats_chance(rows - flagged, job.class_counts, reply["predicted"].values):
                if self.learner is None:
                    return cannot_judge(job, NO_SIGNAL)
                job.warn(f"With this learner {NO_SIGNAL}, so its flags say little.")
            if number > 0 and changed < stop_share * rows:
                break
        spare_tiny_classes(job)
        pool_forests(job, [short_rules(job)])
        job.publish(LastPass(job.sampled))
        return Findings(details={"passes": passes})

    def _train(self, job: Job, number: int, chances: Array) -> None:
        """A user's learner is fitted where its predictions are first wanted; the forests are pooled here."""
        draws = 0 if self.learner is not None else DRAWS if number else 1
        names = [f"pass {number}.{draw}" for draw in range(draws)]
        job.publish(Pass(number, self.folds, names, chances, self.learner))
        if not names:
            return
        min_leaf = max(MIN_LEAF, min(int(job.class_counts.sum()), GROW_ROWS) // MOST_LEAVES)
        plans = [
            ForestPlan(name, TREES // draws, self.folds, _tries(job), min_leaf, grow_rows=GROW_ROWS) for name in names
        ]
        pool_forests(job, plans, GrowPass, CountPass)


class CostGuided(Classification, frozen=True, kw_only=True):
    name = "cost-guided"

    costs: CostTable | None = None
    """An empty table makes all mistakes cost the same."""
    max_rounds: Annotated[int, Meta(ge=1, le=20)] = 2
    """Each round moves the border further into the cheap classes, so more of them do not help."""
    stop_share: Annotated[float, Meta(ge=0, le=1)] = 0.01

    def __post_init__(self) -> None:
        if self.costs is None:
            raise InputError("it needs --costs, a matrix with true classes by row and predicted ones by column")

    def learn(self, job: Job) -> Findings:
        if self.costs:
            matrix = cost_matrix(self.costs, job.classes)
        else:
            matrix = 1 - np.eye(len(job.classes))
            job.warn("No costs were given, so every mistake is taken to cost the same.")
        if free := [name for name, own in zip(job.classes, matrix, strict=True) if not own.any()]:
            raise InputError(
                f"In the cost matrix no mistake on the true class {listing(free)} costs anything, so "
                "all its rows would be removed. Give those mistakes a cost above 0."
            )
        chances = acceptance(matrix)
        findings = self._filter(job, chances, self.max_rounds, self.stop_share)
        findings.details["acceptance"] = dict(zip(job.classes, chances.round(6).tolist(), strict=True))
        return findings


def _tries(job: Job) -> int:
    return int(np.clip(len(job.encoding.features), 8, 64))
