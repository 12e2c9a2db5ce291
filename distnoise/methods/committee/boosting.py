"""Pooled boosting. Partitions propose whole trees from their own residuals; their leaves are set from pooled sums.

There is one model for each fold, which never sees that fold. A round does two things at once, to halve the number of
rounds: it sums over the trees proposed in the round before, and collects the next proposals.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict, TypeVar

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


class Training(NamedTuple):
    """What a booster learns from in one partition."""

    rows: Rows
    code_counts: Array
    is_category: Array
    outputs: int
    residuals: Callable[[Array], Any]
    """For some of the rows, their `Residuals`, or the like for another loss."""


class Booster(Fact, frozen=True):
    """What is to be boosted. A job may have one of each type, one after another."""

    plan: BoostingPlan

    @property
    def name(self) -> str:
        return type(self).__name__

    def training(self, partition: Partition) -> Training:
        raise NotImplementedError

    def unit_after(self, fit: float) -> float:
        """For a loss that needs one: the size of a usual error, given the mean held-out log-likelihood so far."""
        return 1.0

    def prepare(self, residuals: Any, unit: float) -> None:
        """Called before the residuals' derivatives are read."""


class BoostingStart(Booster, frozen=True):
    """Boosts the classes."""

    prior: Array
    noise: Array

    def training(self, partition: Partition) -> Training:
        sample, encoding = partition.sample, partition.encoding

        def residuals(rows: Array) -> Residuals:
            return Residuals(sample.labels[rows], self.prior, self.noise)

        return Training(sample, encoding.code_counts, encoding.is_category, partition.n_classes, residuals)


class _OfBooster(Fact, frozen=True):
    booster: str


OfBooster = TypeVar("OfBooster", bound=_OfBooster)


def _facts_of(partition: Partition, booster: Booster, kind: type[OfBooster]) -> list[OfBooster]:
    return [fact for fact in partition.facts(kind) if fact.booster == booster.name]


class Proposed(_OfBooster, frozen=True):
    trees: list[list[Tree]]
    """The new trees of each fold's model."""


class Stepped(_OfBooster, frozen=True):
    steps: list[Array]
    """For each fold, the (nodes, classes) Newton steps of the trees proposed last."""


class BoostingEnd(_OfBooster, frozen=True):
    rounds: int


@dataclass
class _Fold:
    """One fold's model in one partition. Its training rows come first, then the held-out rows that it watches."""

    columns: Array
    """(features, rows) codes."""
    training: int
    outputs: int
    residuals: Residuals
    grower: ResidualGrower
    rounds: int = 0
    leaves: dict[int, Array] = field(default_factory=dict)
    """By round: the rows' leaves in the proposed trees, until their steps are taken."""


def _proposals(partition: Partition, start: Booster, turn: int, fold: int) -> SmallTrees:
    """The trees proposed for a fold in one round; none before round 0."""

    def join() -> SmallTrees:
        return SmallTrees(_facts_of(partition, start, Proposed)[turn].trees[fold] if turn >= 0 else [])

    return partition.model((start.name, turn, fold), join)


def _folds(partition: Partition, start: Booster) -> list[_Fold]:
    def begin() -> list[_Fold]:
        (sample, code_counts, is_category, outputs, residuals), states = start.training(partition), []
        folds = sample.folds(start.plan.folds, "boosting")
        for fold in range(start.plan.folds):
            training, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            rows = np.r_[training, held_out[:: max(1, len(held_out) // start.plan.watched_rows)]]
            columns = as_columns(sample.codes.take(rows, axis=0))
            grower = ResidualGrower(sample.codes, training, code_counts, is_category)
            states.append(_Fold(columns, len(training), outputs, residuals(rows), grower))
        return states

    return partition.memo(start.name, begin)


class BoostReply(TypedDict):
    held_out_likelihood: Sums
    last_leaves: Sums
    proposals: Trees


class Boost(Request[BoostReply], frozen=True):
    stage = "boost"
    proposers: list[str]
    """The partition for each new tree, fold by fold."""
    unit: float = 1.0

    def answer(self, partition: Partition) -> BoostReply:
        start = partition.fact(Booster)
        proposed, stepped = _facts_of(partition, start, Proposed), _facts_of(partition, start, Stepped)
        plan, states = start.plan, _folds(partition, start)
        last = proposed[-1].trees if proposed else [[]] * plan.folds

        def work(fold: int) -> tuple[Array, Array, Array, dict[int, Tree]]:
            state = states[fold]
            for missed in range(state.rounds, len(stepped)):
                forest, leaves = _proposals(partition, start, missed, fold), state.leaves.pop(missed, None)
                leaves = forest.sweep(state.columns) if leaves is None else leaves
                state.residuals.advance(forest, leaves, stepped[missed].steps[fold])
            start.prepare(state.residuals, self.unit)
            state.rounds, forest = len(stepped), _proposals(partition, start, len(proposed) - 1, fold)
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


def _usefulness(partition: Partition, n_features: int, turn: int) -> Array:
    """How likely each feature is to be offered to a tree: in proportion to the rows that it has cut of late."""
    start = partition.fact(Booster)

    def count() -> Array:
        if not turn:
            return np.ones(n_features)
        trees = [tree for own in _facts_of(partition, start, Proposed)[turn - 1].trees for tree in own]
        nodes, rows = np.concatenate([tree.nodes for tree in trees]), np.concatenate([tree.rows for tree in trees])
        cut = np.bincount(unpack(nodes)[0], rows * ~is_leaf(nodes), n_features)
        return FADING * _usefulness(partition, n_features, turn - 1) + cut / max(cut.mean(), 1) + LEAST_USEFULNESS

    return partition.model((start.name, "usefulness", turn), count)


def _propose(partition: Partition, state: _Fold, turn: int, fold: int) -> Iterator[Tree]:
    plan, random = partition.fact(Booster).plan, partition.random("boosting", turn, fold)
    usefulness = _usefulness(partition, len(state.columns), turn)
    while state.training:
        yield state.grower.grow(
            state.residuals.derivatives,
            state.residuals.worth,
            state.outputs,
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
    boost(job, BoostingStart(plan, counts / counts.sum(), noise))


def boost(job: Job, start: Booster) -> float:
    """Return the best mean held-out log-likelihood."""
    job.publish(start)
    plan, unit = start.plan, 1.0
    each_round = plan.folds * plan.trees
    reply = job.ask(Boost(choose_partitions(job, each_round, "boosting")))
    fits: list[float] = []
    rate = plan.rate
    for turn in range(plan.rounds):
        flat = [reply["proposals"].by_number.get(number) or stump() for number in range(each_round)]
        by_fold = [flat[start : start + plan.trees] for start in range(0, each_round, plan.trees)]
        job.publish(Proposed(start.name, by_fold))
        proposers = choose_partitions(job, each_round, "boosting", turn) if turn + 1 < plan.rounds else []
        reply = job.ask(Boost(proposers, unit))
        fit = reply["held_out_likelihood"]
        fits.append(float(from_fixed(fit.values[0]) / max(fit.rows[0], 1)))
        if turn and fits[-1] < fits[-2]:
            rate *= SLOWDOWN
        steps = newton_steps(from_fixed(reply["last_leaves"].values), rate * unit, plan.shrinkage)
        unit = start.unit_after(fits[-1])
        ends = np.cumsum([sum(len(tree.nodes) for tree in own) for own in by_fold])
        job.publish(Stepped(start.name, np.split(steps, ends[:-1])))
        if turn - np.argmax(fits) >= PATIENCE:
            break
    # fits[i] is the fit after i steps.
    job.publish(BoostingEnd(start.name, min(len(fits), int(np.argmax(fits)) + 1 + EXTRA_ROUNDS)))
    return max(fits)


def boosted_trees(partition: Partition, start: Booster) -> list[tuple[SmallTrees, Array]]:
    """For each fold, the trees of the rounds that are kept, and their nodes' steps."""
    rounds = _facts_of(partition, start, BoostingEnd)[-1].rounds

    def of_fold(fold: int) -> tuple[SmallTrees, Array]:
        trees = [tree for fact in _facts_of(partition, start, Proposed)[:rounds] for tree in fact.trees[fold]]
        steps = [fact.steps[fold] for fact in _facts_of(partition, start, Stepped)[:rounds]]
        return SmallTrees(trees), np.concatenate(steps)

    return partition.model(start.name, lambda: list(map(of_fold, range(start.plan.folds))))


def boosting_votes(partition: Partition, rows: Rows) -> Array:
    """(rows, classes) probabilities of the true class, each from the model that did not see the row's fold."""
    start = partition.fact(BoostingStart)
    models = partition.model(
        "boosting", lambda: [BoostedModel(start.prior, *own) for own in boosted_trees(partition, start)]
    )
    votes = np.empty((len(rows), partition.n_classes), np.float32)
    for own, chosen in zip(models, rows.by_fold(start.plan.folds, "boosting"), strict=True):
        votes[chosen] = own.probabilities(rows.codes[chosen])
    return votes
