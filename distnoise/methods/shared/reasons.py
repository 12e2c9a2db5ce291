"""Short rules with their pooled counts: they explain verdicts, and show which features matter."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.verdicts import reasons_for
from distnoise.methods.shared import forests
from distnoise.models.kernel import Array
from distnoise.models.noise.calibration import REGION_TREES, pack_regions
from distnoise.models.trees.explaining import RuleBook
from distnoise.models.trees.tree import Condition, Forest
from distnoise.table.features.wording import RuleWriter, describe_counts

SHORT_RULES = "short rules"
NO_RULE = "no short rule speaks against the label by itself"
TELLING_ODDS, STANDARD_ERRORS = 2, 2
"""A rule is a reason only if it doubles or halves a class's odds, by more than chance would."""


def short_rules(job: Job) -> forests.ForestPlan:
    rows, features, classes = int(job.class_counts.sum()), len(job.encoding.features), len(job.classes)
    return forests.ForestPlan(
        SHORT_RULES,
        repeats=int(np.clip(20_000 // classes, 4, forests.effort_by_rows(rows, 12 if features > 256 else 24, 8))),
        folds=1,
        tries=3 * min(forests.split_tries(features), features),
        min_leaf=max(5, min(rows // len(job.partitions), 30_000) // (100 * min(classes, 10))),
        max_depth=5 if classes <= 8 else 8,
    )


def feature_importance(job: Job) -> Array:
    """By the short rules, or else by the latest forest. All zero if the job has grown none."""
    own = [fact for fact in job.facts if fact.target == job.target]
    rules = {fact.plan.name: fact for fact in own if isinstance(fact, forests.Rules)}
    counted = {fact.name: fact for fact in own if isinstance(fact, forests.PooledCounts)}
    if not counted:
        return np.zeros(len(job.encoding.features))
    name = SHORT_RULES if SHORT_RULES in counted else list(counted)[-1]
    book = RuleBook(Forest(rules[name].trees), counted[name].cells, counted[name].counts, len(job.classes))
    return book.importance(len(job.encoding.features))


def explain(partition: Partition, rows: Rows, predicted: Array, wanted: Array, *, sampled: bool) -> Array:
    """For each `wanted` row, the short rule that it meets which best speaks for `predicted` against its label."""
    _, forest = forests.forest_named(partition, SHORT_RULES)
    pooled, classes = forests.pooled_counts(partition, SHORT_RULES), partition.classes
    book = partition.model("short rules", lambda: RuleBook(forest, pooled.cells, pooled.counts, len(classes)))
    texts: dict[int, str] = partition.model("short rules' texts", dict)
    given, other = rows.labels[wanted], predicted[wanted].astype(np.int32)
    nodes = book.strongest(rows.codes[wanted], given, other)
    common, rare = _departure(book, nodes, other) > 0, _departure(book, nodes, given) < 0
    # Where the predicted class is not in the majority, how rare the given one is says more.
    named = np.where(common & (~rare | (2 * book.counts[nodes, other] >= book.rows[nodes])), other, given)
    causes = np.zeros(len(rows), np.int64)
    causes[wanted] = np.where(common | rare, nodes * len(classes) + named, -1)

    def describe(cause: int) -> str:
        if cause < 0:
            return NO_RULE
        if cause not in texts:
            node, label = divmod(cause, len(classes))
            rule, hits = _in_words(partition, book.conditions(node)), int(book.counts[node, label])
            texts[cause] = describe_counts(rule, classes[label], hits, int(book.rows[node]), sampled=sampled)
        return texts[cause]

    return reasons_for(causes, wanted, describe)


def _departure(book: RuleBook, nodes: Array, classes: Array) -> Array:
    """1 or -1 where a class is clearly commoner or rarer under a rule than among all rows, and otherwise 0."""
    rows, hits, share = book.rows[nodes], book.counts[nodes, classes], book.counts[0, classes] / max(book.rows[0], 1)
    beyond_chance = (hits - rows * share) ** 2 > STANDARD_ERRORS**2 * rows * share * (1 - share)
    within, overall = hits * (1 - share), (rows - hits) * share
    departure: Array = beyond_chance * (1 * (within >= TELLING_ODDS * overall) - (overall >= TELLING_ODDS * within))
    return departure


def _in_words(partition: Partition, conditions: list[Condition]) -> str:
    """A bound on one axis of a vector means nothing to a reader, except that the rows within it are alike."""
    columns = [partition.encoding.features[own.feature][0] for own in conditions]
    vectors = dict.fromkeys(column.name for column in columns if getattr(column, "kind", "") == "vector")
    plain = [own for own, column in zip(conditions, columns, strict=True) if column.name not in vectors]
    clauses = [rule_writer(partition).describe(plain)] * bool(plain or not vectors)
    return " and ".join([*(f"rows with a similar {name}" for name in vectors), *clauses])


def regions(partition: Partition, rows: Rows) -> Array:
    """Each row's leaves in the first few short trees, packed. A calibration takes rows that share leaves as alike."""
    _, forest = forests.forest_named(partition, SHORT_RULES)
    roots = forest.starts[:-1][:REGION_TREES, None].astype(np.uint32)
    return pack_regions(forest.descend(roots.repeat(len(rows), axis=1), rows.codes) - roots)


def rule_writer(partition: Partition) -> RuleWriter:
    return partition.model("rule writer", lambda: RuleWriter(partition.encoding))
