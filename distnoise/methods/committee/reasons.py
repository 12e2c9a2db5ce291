"""Short rules with their pooled counts: they explain verdicts, and show which features matter."""

from dataclasses import dataclass

import numpy as np

from distnoise.engine.job import Job
from distnoise.engine.partition import Partition
from distnoise.engine.rows import Rows
from distnoise.engine.verdicts import reasons_for
from distnoise.methods.committee.forest import PooledCounts, Rules, forest_named, pooled_counts
from distnoise.models.explaining import RuleBook
from distnoise.models.kernel import Array
from distnoise.models.trees import Forest
from distnoise.table.wording import describe_counts, describe_rule

SHORT_RULES = "short rules"


def feature_importance(job: Job) -> Array:
    own = [fact for fact in job.facts if fact.target == job.target]
    rules = next(fact for fact in own if isinstance(fact, Rules) and fact.plan.name == SHORT_RULES)
    pooled = next(fact for fact in own if isinstance(fact, PooledCounts) and fact.name == SHORT_RULES)
    book = RuleBook(Forest(rules.trees), pooled.cells, pooled.counts, len(job.classes))
    return book.importance(len(job.encoding.features))


@dataclass
class _Wording:
    book: RuleBook
    rules: dict[int, str]


def explain(partition: Partition, rows: Rows, predicted: Array, wanted: Array, *, sampled: bool) -> Array:
    """For each `wanted` row, the short rule that it meets which best speaks for `predicted` against its label."""
    _, forest = forest_named(partition, SHORT_RULES)
    pooled, classes = (
        pooled_counts(partition, SHORT_RULES),
        partition.encoding.targets[partition.target].classes,
    )
    wording = partition.model(
        "wording", lambda: _Wording(RuleBook(forest, pooled.cells, pooled.counts, len(classes)), {})
    )
    given, other = rows.labels[wanted], predicted[wanted].astype(np.int32)
    nodes = wording.book.strongest(rows.codes[wanted], given, other)
    counts = wording.book.counts
    # Where no short rule has the predicted class in the majority, how rare the given one is says more.
    named = np.where(2 * counts[nodes, other] >= wording.book.rows[nodes], other, given)
    causes = np.zeros(len(rows), np.int64)
    causes[wanted] = nodes * len(classes) + named

    def describe(cause: int) -> str:
        node, label = divmod(cause, len(classes))
        if node not in wording.rules:
            wording.rules[node] = describe_rule(partition.encoding, wording.book.conditions(node))
        name = classes[label]
        return describe_counts(wording.rules[node], name, counts[node, label], wording.book.rows[node], sampled=sampled)

    return reasons_for(causes, wanted, describe)
