"""Pooled boosting. Partitions propose whole trees from their own residuals; their leaves are set from pooled sums.

There is one model for each fold, which never sees that fold. A round does two things at once, to halve the number of
rounds: it sums over the trees proposed in the round before, and collects the next proposals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypedDict

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Sums, Trees, from_fixed, to_fixed
from distnoise.methods.shared import privacy
from distnoise.methods.shared.forests import choose_partitions
from distnoise.models.kernel import Array
from distnoise.models.trees.boosting import BoostedModel, Residuals, SmallTrees, as_columns, newton_steps
from distnoise.models.trees.growing import ResidualGrower
from distnoise.models.trees.tree import Tree, is_leaf, stump, unpack

PATIENCE = 4
"""Stop after this many rounds without a better held-out likelihood."""
SLOWDOWN = 0.7
"""The rate's factor after a round that made the fit worse. Its trees all found the same thing, and overshot."""
EXTRA_ROUNDS = 1
"""Kept past the best round, since they still add something to a committee."""
FADING, LEAST_USEFULNESS = 0.7, 0.1
"""Old rounds fade, and an unused feature keeps some chance, since what is left to explain keeps changing."""
LEAF_SUM_STEP = int(to_fixed(2))
"""Twice the most that one row adds to a slope. The shrinkage is several times this, so finer sums would add little."""


class BoostingPlan(msgspec.Struct, frozen=True):
    folds: int
    rounds: int
    trees: int
    """For each fold and round."""
    rate: float
    shrinkage: float
    leaves: int
    max_depth: int
    min_leaf: int
    features: int
    grow_rows: int
    watched_rows: int
    """For each fold and partition: how many held-out rows tell when to stop."""


class BoostingStart(Fact, frozen=True):
    plan: BoostingPlan
    prior: Array
    noise: Array


class Proposed(Fact, frozen=True):
    trees: list[list[Tree]]
    """The new trees of each fold's model."""


class Stepped(Fact, frozen=True):
    steps: list[Array]
    """For each fold, the (nodes, classes) Newton steps of the trees proposed last."""


class BoostingEnd(Fact, frozen=True):
    rounds: int


@dataclass
class _Fold:
    """One fold's model in one partition. Its training rows come first, then the held-out rows that it watches."""

    columns: Array
    """(features, rows) codes."""
    training: int
    residuals: Residuals
    grower: ResidualGrower
    rounds: int = 0
    leaves: dict[int, Array] = field(default_factory=dict)
    """By round: the rows' leaves in the proposed trees, until their steps are taken."""


def _proposals(partition: Partition, turn: int, fold: int) -> SmallTrees:
    """The trees proposed for a fold in one round; none before round 0."""

    def join() -> SmallTrees:
        return SmallTrees(partition.facts(Proposed)[turn].trees[fold] if turn >= 0 else [])

    return partition.model(("proposed", turn, fold), join)


def _folds(partition: Partition, start: BoostingStart) -> list[_Fold]:
    def begin() -> list[_Fold]:
        sample, encoding, states = partition.sample, partition.encoding, []
        folds = sample.folds(start.plan.folds, "boosting")
        for fold in range(start.plan.folds):
            training, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            rows = np.r_[training, held_out[:: max(1, len(held_out) // start.plan.watched_rows)]]
            residuals = Residuals(sample.labels[rows], start.prior, start.noise)
            columns = as_columns(sample.codes.take(rows, axis=0))
            grower = ResidualGrower(sample.codes, training, encoding.code_counts, encoding.is_category)
            states.append(_Fold(columns, len(training), residuals, grower))
        return states

    return partition.memo("boosting", begin)


class BoostReply(TypedDict):
    held_out_likelihood: Sums
    last_leaves: Sums
    proposals: Trees


class Boost(Request[BoostReply], frozen=True):
    stage = "boost"
    proposers: list[str]
    """The partition for each new tree, fold by fold."""

    def answer(self, partition: Partition) -> BoostReply:
        start, proposed, stepped = partition.fact(BoostingStart), partition.facts(Proposed), partition.facts(Stepped)
        plan, states = start.plan, _folds(partition, start)
        last = proposed[-1].trees if proposed else [[]] * plan.folds

        def work(fold: int) -> tuple[Array, Array, Array, dict[int, Tree]]:
            state = states[fold]
            for missed in range(state.rounds, len(stepped)):
                forest, leaves = _proposals(partition, missed, fold), state.leaves.pop(missed, None)
                leaves = forest.sweep(state.columns) if leaves is None else leaves
                state.residuals.advance(forest, leaves, stepped[missed].steps[fold])
            state.rounds, forest = len(stepped), _proposals(partition, len(proposed) - 1, fold)
            leaves = state.leaves[len(proposed) - 1] = forest.sweep(state.columns)
            rows, sums = state.residuals.leaf_sums(forest, leaves, state.training)
            numbers = range(fold * plan.trees, min((fold + 1) * plan.trees, len(self.proposers)))
            mine = [number for number in numbers if self.proposers[number] == partition.name]
            trees = dict(zip(mine, _propose(partition, state, len(proposed), fold), strict=False))
            watched = state.residuals.likelihoods[state.training :]
            enough = {n: tree for n, tree in trees.items() if tree.rows[0] >= privacy.smallest_leaf(partition)}
            return np.log(watched), rows, sums, enough

        fits, rows, sums, trees = zip(*partition.map(work, range(plan.folds)), strict=True)
        fit = np.concatenate(fits)
        families = np.cumsum([0, *(len(tree.nodes) for own in last for tree in own)])[:-1]
        return {
            "held_out_likelihood": Sums(np.array([len(fit)]), to_fixed([fit.sum(dtype=np.float64)])),
            "last_leaves": Sums(np.concatenate(rows), to_fixed(np.concatenate(sums)), families, LEAF_SUM_STEP),
            "proposals": Trees({number: tree for own in trees for number, tree in own.items()}),
        }


def _usefulness(partition: Partition, turn: int) -> Array:
    """How likely each feature is to be offered to a tree: in proportion to the rows that it has cut of late."""

    def count() -> Array:
        n_features = len(partition.encoding.features)
        if not turn:
            return np.ones(n_features)
        trees = [tree for own in partition.facts(Proposed)[turn - 1].trees for tree in own]
        nodes, rows = np.concatenate([tree.nodes for tree in trees]), np.concatenate([tree.rows for tree in trees])
        cut = np.bincount(unpack(nodes)[0], rows * ~is_leaf(nodes), n_features)
        return FADING * _usefulness(partition, turn - 1) + cut / max(cut.mean(), 1) + LEAST_USEFULNESS

    return partition.model(("usefulness", turn), count)


def _propose(partition: Partition, state: _Fold, turn: int, fold: int) -> Iterator[Tree]:
    plan, random = partition.fact(BoostingStart).plan, partition.random("boosting", turn, fold)
    usefulness = _usefulness(partition, turn)
    while state.training:
        yield state.grower.grow(
            state.residuals.derivatives,
            state.residuals.worth,
            partition.n_classes,
            features=np.argsort(random.exponential(size=len(usefulness)) / usefulness)[: plan.features],
            rows=plan.grow_rows,
            leaves=plan.leaves,
            max_depth=plan.max_depth,
            min_leaf=privacy.smallest_leaf(partition, plan.min_leaf),
            shrinkage=plan.shrinkage,
            random=random,
        )


def pool_boosting(job: Job, plan: BoostingPlan, noise: Array) -> None:
    counts = job.class_counts + 1
    job.publish(BoostingStart(plan, counts / counts.sum(), noise))
    each_round = plan.folds * plan.trees
    reply = job.ask(Boost(choose_partitions(job, each_round, "boosting")))
    fits: list[float] = []
    rate = plan.rate
    for turn in range(plan.rounds):
        flat = [reply["proposals"].by_number.get(number) or stump() for number in range(each_round)]
        by_fold = [flat[start : start + plan.trees] for start in range(0, each_round, plan.trees)]
        job.publish(Proposed(by_fold))
        proposers = choose_partitions(job, each_round, "boosting", turn) if turn + 1 < plan.rounds else []
        reply = job.ask(Boost(proposers))
        fit = reply["held_out_likelihood"]
        fits.append(float(from_fixed(fit.values[0]) / max(fit.rows[0], 1)))
        if turn and fits[-1] < fits[-2]:
            rate *= SLOWDOWN
        steps = newton_steps(from_fixed(reply["last_leaves"].values), rate, plan.shrinkage)
        ends = np.cumsum([sum(len(tree.nodes) for tree in own) for own in by_fold])
        job.publish(Stepped(np.split(steps, ends[:-1])))
        if turn - np.argmax(fits) >= PATIENCE:
            break
    # fits[i] is the fit after i steps.
    job.publish(BoostingEnd(min(len(fits), int(np.argmax(fits)) + 1 + EXTRA_ROUNDS)))


def boosting_votes(partition: Partition, rows: Rows) -> Array:
    """(rows, classes) probabilities of the true class, each from the model that did not see the row's fold."""
    start, rounds = partition.fact(BoostingStart), partition.fact(BoostingEnd).rounds

    def model(fold: int) -> BoostedModel:
        trees = [tree for fact in partition.facts(Proposed)[:rounds] for tree in fact.trees[fold]]
        steps = np.concatenate([fact.steps[fold] for fact in partition.facts(Stepped)[:rounds]])
        return BoostedModel(start.prior, SmallTrees(trees), steps)

    models = partition.model("boosting", lambda: [model(fold) for fold in range(start.plan.folds)])
    votes = np.empty((len(rows), partition.n_classes), np.float32)
    for own, chosen in zip(models, rows.by_fold(start.plan.folds, "boosting"), strict=True):
        votes[chosen] = own.probabilities(rows.codes[chosen])
    return votes
