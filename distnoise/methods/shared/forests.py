"""Random forests whose trees grow in single partitions, and whose leaves count the classes of all partitions."""

from collections.abc import Sequence

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import RuleCounts, Trees
from distnoise.methods.shared import privacy
from distnoise.models.kernel import Array
from distnoise.models.trees.forest import LeafShares, RandomTreeGrower
from distnoise.models.trees.tree import Forest, Tree, stump


class ForestPlan(msgspec.Struct, frozen=True):
    """Each repeat draws new folds, and grows one tree for each fold on the other folds' rows.

    A row's votes come only from the trees that held its fold out. With one fold nothing is held out.
    """

    name: str
    repeats: int
    folds: int
    tries: int
    min_leaf: int = 1
    max_depth: int = 60
    grow_rows: int = 30_000

    def held_out(self, rows: Rows, repeat: int) -> Array:
        """For each row, which of the repeat's trees did not see it."""
        return rows.folds(self.folds, self.name, repeat)


def effort_by_rows(rows: int, small: float, large: float) -> int:
    """An amount of work that moves from its value for small tables to that for large ones."""
    return round(float(np.exp(np.interp(np.log(rows), np.log([6_000, 200_000]), np.log([small, large])))))


def split_tries(features: int) -> int:
    """How many features a split tries. Where few are informative, as among words, it takes many to find one."""
    return int(np.clip(features, 4, max(32, 4 * np.sqrt(features))))


class Emphasis(Fact, frozen=True):
    by_class: Array
    """See `models.noise.rarity`."""


def emphasis_of(partition: Partition) -> Array:
    published = partition.facts(Emphasis)
    return published[-1].by_class if published else np.ones(partition.n_classes, np.float32)


class GrowRules(Request[dict[str, Trees]], frozen=True):
    stage = "grow rules"
    plans: list[ForestPlan]
    growers: list[list[str]]
    """For each plan and repeat, the partition that grows its trees."""
    split_pure: bool

    def answer(self, partition: Partition) -> dict[str, Trees]:
        sample = partition.sample
        if not any(partition.name in own for own in self.growers):
            return {plan.name: Trees({}) for plan in self.plans}
        grower = RandomTreeGrower(sample.codes, sample.labels, partition.encoding.is_category)
        emphasis = emphasis_of(partition)[sample.labels]

        def grow(plan: ForestPlan, repeat: int) -> dict[int, Tree]:
            random, folds, trees = partition.random(plan.name, repeat), plan.held_out(sample, repeat), {}
            for fold in range(plan.folds):
                chosen = (folds != fold) | (plan.folds == 1)
                if (rows := np.count_nonzero(chosen)) > plan.grow_rows:
                    chosen &= random.random(len(chosen), np.float32) < emphasis * (plan.grow_rows / rows)
                if np.count_nonzero(chosen) >= privacy.smallest_leaf(partition):
                    trees[repeat * plan.folds + fold] = grower.grow(
                        chosen,
                        tries=plan.tries,
                        min_leaf=privacy.smallest_leaf(partition, plan.min_leaf),
                        max_depth=plan.max_depth,
                        split_pure=self.split_pure,
                        random=random,
                    )
            return trees

        def grow_all(plan: ForestPlan, growers: list[str]) -> Trees:
            repeats = [repeat for repeat, name in enumerate(growers) if name == partition.name]
            grown = partition.map(lambda repeat: grow(plan, repeat), repeats)
            return Trees({number: tree for trees in grown for number, tree in trees.items()})

        return {plan.name: grow_all(plan, own) for plan, own in zip(self.plans, self.growers, strict=True)}


class Rules(Fact, frozen=True):
    plan: ForestPlan
    trees: list[Tree]


class CountRules(Request[dict[str, RuleCounts]], frozen=True):
    stage = "count rules"
    names: list[str]

    def answer(self, partition: Partition) -> dict[str, RuleCounts]:
        return {name: _count(partition, *forest_named(partition, name)) for name in self.names}


def _count(partition: Partition, plan: ForestPlan, forest: Forest) -> RuleCounts:
    sample, n_classes = partition.sample, partition.n_classes
    labels = sample.labels

    def count(repeat: int) -> tuple[Array, Array]:
        # A row is counted in every tree of the repeat but the one that votes on it.
        shifts = np.arange(plan.folds > 1, plan.folds, dtype=np.int32)[:, None]
        trees = repeat * plan.folds + (plan.held_out(sample, repeat) + shifts) % plan.folds
        leaves = forest.descend(forest.starts.astype(np.uint32)[trees], sample.codes)
        first, end = forest.starts[[repeat * plan.folds, (repeat + 1) * plan.folds]]
        cells = ((leaves - first) * n_classes + labels).ravel()
        if (end - first) * n_classes > 8 * len(cells):
            cells, counts = np.unique(cells, return_counts=True)
        else:
            counts = np.bincount(cells)
            cells = np.flatnonzero(counts)
            counts = counts[cells]
        return cells + first * n_classes, counts.astype(np.int32)

    cells, counts = zip(*partition.map(count, range(plan.repeats)), strict=True)
    return RuleCounts(n_classes, np.concatenate(cells), np.concatenate(counts), forest.starts[:-1], len(forest.nodes))


class PooledCounts(Fact, frozen=True):
    name: str
    cells: Array
    counts: Array


def pool_forests(
    job: Job, plans: Sequence[ForestPlan], grow: type[GrowRules] = GrowRules, count: type[CountRules] = CountRules
) -> None:
    growers = [choose_partitions(job, plan.repeats, plan.name) for plan in plans]
    split_pure = not job.runner.mixed and len(job.partitions) > 1
    grown = job.ask(grow(list(plans), growers, split_pure))
    for plan in plans:
        trees = grown[plan.name].by_number
        job.publish(Rules(plan, [trees.get(number) or stump() for number in range(plan.repeats * plan.folds)]))
    for name, pooled in job.ask(count([plan.name for plan in plans])).items():
        job.publish(PooledCounts(name, pooled.cells, pooled.counts))


def choose_partitions(job: Job, turns: int, *purpose: object) -> list[str]:
    """Choose a partition for each of `turns` pieces of work, in proportion to the partitions' rows."""
    names, sizes = list(job.partitions), np.array([counts.sum() for counts in job.partitions.values()])
    if job.runner.mixed:
        return [names[turn % len(names)] for turn in range(turns)]
    random = job.random("turns", *purpose)
    marks = (np.arange(turns) + random.random()) / turns * sizes.sum()
    return [names[i] for i in random.permutation(np.searchsorted(np.cumsum(sizes), marks))]


def forest_named(partition: Partition, name: str) -> tuple[ForestPlan, Forest]:
    rules = next(fact for fact in partition.facts(Rules) if fact.plan.name == name)
    return rules.plan, partition.model(("forest", name), lambda: Forest(rules.trees))


def pooled_counts(partition: Partition, name: str) -> PooledCounts:
    return next(fact for fact in partition.facts(PooledCounts) if fact.name == name)


def forest_votes(partition: Partition, rows: Rows, name: str) -> Array:
    """(rows, classes) pooled class shares, from the trees that saw neither the row nor its copies or group."""
    plan, forest = forest_named(partition, name)
    pooled = pooled_counts(partition, name)
    shares = partition.model(
        ("shares", name),
        lambda: LeafShares(pooled.cells, pooled.counts, len(forest.nodes), partition.n_classes),
    )
    trees = np.array([repeat * plan.folds + plan.held_out(rows, repeat) for repeat in range(plan.repeats)])
    return shares.votes(forest.descend(forest.starts.astype(np.uint32)[trees], rows.codes))
