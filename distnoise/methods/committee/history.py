"""What the rows that were learnt from look like, so that a later batch can be compared with them."""

from typing import TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Counts, Grams, RuleCounts
from distnoise.methods.shared.reasons import feature_importance
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import FIRST_LEVEL, Encoding, NumberColumn
from distnoise.table.features.geometry import standardised

DESCRIBED_ROWS = 10_000
MATTERS = 0.02
"""A column with less of the rules' gain cannot turn a verdict, so a batch may differ in it freely."""
MOST_COMPARED = 64
"""The numbers whose combinations are compared. The time grows with their square."""
SHRINKAGE = 0.05
"""Added to each variance, so that columns that go together exactly may still part a little."""
DISTANCES = 2.0 ** np.arange(0, 16, 0.125)
FARTHEST_SHARE, BEYOND_FARTHEST = 0.002, 1.5
"""A row is far out if its squared distance is this many times what that share of the learnt rows exceed."""


class Ellipsoid(Fact, frozen=True):
    """Mahalanobis distance over some numeric features."""

    features: Array
    scores: Array
    """(features, 256): each code as a standardised number."""
    whitening: Array

    def points(self, codes: Array) -> Array:
        points: Array = self.scores[np.arange(len(self.features)), codes[:, self.features]].astype(np.float64)
        return points

    def squared_distances(self, codes: Array) -> Array:
        distances: Array = np.square(self.points(codes) @ self.whitening).sum(axis=1)
        return distances


class History(Fact, frozen=True):
    class_counts: Array
    """Of the given labels of all classes."""
    true_shares: Array
    """Of the classes that were learnt."""
    matters: Array
    """By column."""
    missing: Array
    other: Array
    """By column: how many of the described rows had no value, and a level that is too rare to have a code."""
    farthest: float
    """The squared distance in the `Ellipsoid` beyond which a row is unlike these."""


def _described(partition: Partition, share: float) -> Array:
    sample = partition.sample
    return sample.codes if share >= 1 else sample.codes[hashing.uniform(sample.ids, "history") < share]


class SumProducts(Request[Grams], frozen=True):
    stage = "describe"
    ellipsoid: Ellipsoid
    share: float

    def answer(self, partition: Partition) -> Grams:
        points = self.ellipsoid.points(_described(partition, self.share))
        return Grams.of(np.array([len(points)]), (points.T @ points)[None])


class Rarities(TypedDict):
    by_code: RuleCounts
    """For each column, its rows without a value, with a rare level, and with any other code."""
    by_distance: Counts


class CountRarities(Request[Rarities], frozen=True):
    stage = "describe"
    share: float

    def answer(self, partition: Partition) -> Rarities:
        codes, (firsts, widths) = _described(partition, self.share), feature_spans(partition.encoding)
        kinds = codes[:, firsts]
        for column in np.flatnonzero(widths > 1):
            kinds[:, column] = codes[:, firsts[column] :][:, : widths[column]].max(axis=1)
        starts = np.arange(len(widths)) * (FIRST_LEVEL + 1)
        rare = [np.count_nonzero(kinds == code, axis=0) for code in range(FIRST_LEVEL)]
        counts = np.transpose([*rare, len(codes) - sum(rare)]).ravel()
        distances = partition.fact(Ellipsoid).squared_distances(codes)
        return {
            "by_code": RuleCounts(1, np.flatnonzero(counts), counts[counts > 0], starts, int(starts[-1]) + 3),
            "by_distance": Counts(np.bincount(DISTANCES[:-1].searchsorted(distances), minlength=len(DISTANCES))),
        }


def feature_spans(encoding: Encoding) -> tuple[Array, Array]:
    """Each column's first feature, and its number of features."""
    widths = np.array([column.width for column in encoding.columns])
    return widths.cumsum() - widths, widths


def describe_history(job: Job, class_counts: Array, true_shares: Array) -> None:
    importance, (firsts, widths) = feature_importance(job), feature_spans(job.encoding)
    by_column = np.add.reduceat(importance, firsts)
    # Where many columns share the work, each has little of the gain and still matters.
    matters = by_column >= min(MATTERS, 0.5 / len(by_column)) * by_column.sum()
    share = float(DESCRIBED_ROWS / job.class_counts.sum())
    job.publish(_ellipsoid(job, importance, matters.repeat(widths), share))
    counted = job.ask(CountRarities(share))
    by_code, by_distance = counted["by_code"], counted["by_distance"].values
    missing, other, _ = np.bincount(by_code.cells, by_code.counts, by_code.rules).reshape(len(widths), -1).T
    farthest = DISTANCES[np.argmax(by_distance.cumsum() >= (1 - FARTHEST_SHARE) * by_distance.sum())]
    job.publish(History(class_counts, true_shares, matters, missing, other, float(BEYOND_FARTHEST * farthest)))


def _ellipsoid(job: Job, importance: Array, matters: Array, share: float) -> Ellipsoid:
    """Dates are left out, as every batch is later. So is all at sites, which would have to release more sums."""
    bins = {
        feature: column.bins[part]
        for feature, (column, part) in enumerate(job.encoding.features)
        if isinstance(column, NumberColumn) and column.kind != "date" and matters[feature]
    }
    chosen = [] if job.runner.contributing else sorted(bins, key=lambda feature: -importance[feature])[:MOST_COMPARED]
    scores = np.zeros((len(chosen), 256), np.float32)
    for row, feature in zip(scores, chosen, strict=True):
        row[1 : 1 + len(bins[feature].centres)] = standardised(bins[feature], tame_tails=True)
    plain = Ellipsoid(np.array(chosen, np.int64), scores, np.eye(len(chosen)))
    if not chosen:
        return plain
    products = job.ask(SumProducts(plain, share))
    covariance = products.matrices()[0] / max(products.rows[0], 1) + SHRINKAGE * np.eye(len(chosen))
    return Ellipsoid(plain.features, scores, np.linalg.inv(np.linalg.cholesky(covariance)).T)
