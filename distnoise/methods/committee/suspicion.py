"""The cheap test for a column that explains the labels too well, so that the models may have learnt errors from it."""

from collections import defaultdict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.messages import Request
from distnoise.engine.replies import RuleCounts
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import FIRST_LEVEL, CategoryColumn

DOMINANT = 2 / 3
"""A column with this share of the rules' gain all but decides the label, as a score fitted to it does."""
NOTICEABLE = 0.02
"""A column with less of the gain cannot hide more than about a percent of the labels."""
ONE_LABEL_EACH = 0.9
"""The agreement beyond chance of two rows with one value, from which the value stands for a label."""
NO_EFFECT_ALONE = 0.005
"""Below this agreement, a value says nothing of the label by itself."""
UNRELATED = 0.02
"""Cramér's V squared. Who made a label says little of the item, unlike a true feature."""
PARTNERS, PARTNER_BINS = 3, 4
"""A category is compared with this many of the most telling features, each cut into this many parts."""
COUNTED_ROWS = 20_000
MOST_COUNTED, MOST_SUSPECTS = 64, 2
"""These bound the time on tables of many categories."""


class CountByValue(Request[dict[str, RuleCounts]], frozen=True):
    """For each value of the `features`: its rows by label, and by coarse value of each of the `partners`."""

    stage = "suspect columns"
    features: list[int]
    partners: list[int]
    share: float

    def answer(self, partition: Partition) -> dict[str, RuleCounts]:
        rows, encoding = partition.sample.take(slice(None, None, max(1, round(1 / self.share)))), partition.encoding
        outcomes = {"label": (rows.labels, partition.n_classes)}
        for partner in self.partners:
            codes = rows.codes[:, partner].astype(np.int64)
            ordered = codes * PARTNER_BINS // encoding.code_counts[partner]
            outcomes[str(partner)] = (codes % PARTNER_BINS if encoding.is_category[partner] else ordered), PARTNER_BINS
        starts = np.cumsum([0, *encoding.code_counts[self.features]])
        values = rows.codes[:, self.features] + starts[:-1]

        def count(outcome: Array, kinds: int) -> RuleCounts:
            counts = np.bincount((values * kinds + outcome[:, None]).ravel())
            return RuleCounts(kinds, np.flatnonzero(counts), counts[counts > 0], starts[:-1], int(starts[-1]))

        return {name: count(*own) for name, own in outcomes.items()}


def suspected_columns(job: Job, importance: Array) -> dict[str, bool]:
    """The most suspect first, each with whether it stands for the label. `importance` is by feature."""
    encoding, gain = job.encoding, defaultdict[str, float](float)
    for (column, _), own in zip(encoding.features, importance / max(importance.sum(), 1e-9), strict=True):
        gain[column.name] += own
    if len(gain) < 2:
        return {}
    categories = _about_categories(job, importance)
    deciding = [name for name in gain if gain[name] >= DOMINANT]
    deciding += [name for name, (agreement, _) in categories.items() if agreement >= ONE_LABEL_EACH]
    noticeable = [name for name in sorted(gain, key=lambda name: -gain[name]) if gain[name] >= NOTICEABLE]
    dates = {column.name for column in encoding.columns if getattr(column, "kind", "") == "date"}
    unrelated = [name for name in noticeable if name in categories and categories[name][1] < UNRELATED]
    if len(unrelated) > MOST_SUSPECTS:
        # In a table of independent columns that is no sign. But who made a label does not foretell it alone.
        unrelated = [name for name in unrelated if categories[name][0] < NO_EFFECT_ALONE]
    suspects = dict.fromkeys([*deciding, *(name for name in noticeable if name in dates or name in unrelated)])
    return {name: name in deciding for name in list(suspects)[:MOST_SUSPECTS]}


def _about_categories(job: Job, importance: Array) -> dict[str, tuple[float, float]]:
    """For each: how well its rows of one value agree in their label, and how closely it is related to other columns."""
    named = job.encoding.features
    firsts = [i for i, (column, part) in enumerate(named) if isinstance(column, CategoryColumn) and part == 0]
    features = sorted(firsts, key=lambda i: -importance[i] - job.encoding.code_counts[i] / 256 * importance.max())
    if not (features := features[:MOST_COUNTED]):
        return {}
    partners = np.argsort(-importance, kind="stable")[: PARTNERS + 1].tolist()
    reply = job.ask(CountByValue(features, partners, float(COUNTED_ROWS / job.class_counts.sum())))
    tables = {name: _by_feature(counts) for name, counts in reply.items()}
    about = {}
    for position, feature in enumerate(features):
        name = named[feature][0].name
        others = [tables[str(partner)][position] for partner in partners if named[partner][0].name != name]
        about[name] = _agreement(tables["label"][position][FIRST_LEVEL:]), max(map(_relation, others), default=0.0)
    return about


def _by_feature(counts: RuleCounts) -> list[Array]:
    table = np.bincount(counts.cells, counts.counts, counts.rules * counts.classes).reshape(-1, counts.classes)
    return np.split(table, counts.families[1:])


def _agreement(table: Array) -> float:
    """Kappa of the labels of two rows that share a value."""
    rows = table.sum(axis=1)
    pairs, by_chance = rows @ (rows - 1), np.sum((table.sum(axis=0) / max(rows.sum(), 1)) ** 2)
    return (
        float((np.sum(table * (table - 1)) / pairs - by_chance) / (1 - by_chance)) if pairs and by_chance < 1 else 0.0
    )


def _relation(table: Array) -> float:
    """Cramér's V squared, less what chance gives."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return 0.0
    phi_squared = np.sum(table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))) - 1
    return float((phi_squared - np.prod(np.subtract(table.shape, 1)) / table.sum()) / (min(table.shape) - 1))
