"""Mr.KNN's soft relevance, votes and margins, and ML-KNN's posteriors. `has` is (rows, labels) booleans."""

from collections.abc import Iterator, Sequence

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.neighbours.search import NOBODY, Neighbours, power_sums

NEIGHBOUR_COUNTS = (10, 15, 20, 25, 30, 35, 40, 45)
THRESHOLDS = np.arange(1, 100) / 100


def soft_relevance(
    points: Array, has: Array, power: float, fuzziness: float = 2, rounds: int = 100, tolerance: float = 1e-5
) -> tuple[Array, Array]:
    """Fuzzy c-means with a centre for each label: each row's shares in its own labels, and the centres."""
    counts = has.sum(axis=1, keepdims=True)
    relevance = has / np.maximum(counts, 1)
    # A row with one label belongs to it wholly, wherever the centres lie.
    shared, settled = counts[:, 0] > 1, has & (counts == 1)
    fixed_sums, fixed_weights = settled.T.astype(points.dtype) @ points, settled.sum(axis=0)
    moving, own = points[shared], np.ascontiguousarray(has[shared].T)
    columns, shares = np.ascontiguousarray(moving.T), np.ascontiguousarray(relevance[shared].T)
    for _ in range(rounds):
        weights = (shares**fuzziness).astype(points.dtype)
        centres = (fixed_sums + weights @ moving) / np.maximum(fixed_weights + weights.sum(axis=1), 1e-30)[:, None]
        distances = np.where(own, power_sums(centres.astype(points.dtype), columns, float(power)), np.inf)
        nearest = distances.min(axis=0)
        ratios = np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)
        pull = ratios ** (2 / power / (fuzziness - 1))
        before, shares = shares, pull / pull.sum(axis=0)
        if np.abs(shares - before).max(initial=0) < tolerance:
            break
    relevance[shared] = shares.T
    return relevance, centres


def weighted_sums(rows: Array, weights: Array, values: Array) -> Array:
    """For each query, the sum of its neighbours' rows of `values`."""
    _add_weighted(rows, weights, values, sums := np.zeros((len(rows), values.shape[1])))
    return sums


@kernel
def _add_weighted(rows: Array, weights: Array, values: Array, sums: Array) -> None:
    for query in range(len(rows)):
        for place in range(rows.shape[1]):
            row = rows[query, place]
            if row != NOBODY:
                weight = weights[query, place]
                for label in range(values.shape[1]):
                    sums[query, label] += weight * values[row, label]


def vote_scores(near: Neighbours, relevance: Array, counts: Sequence[int]) -> Iterator[Array]:
    """For each of the ascending `counts` of neighbours: the labels' shares of votes of `exp(-distance)`."""
    present = near.rows != NOBODY
    weights = np.exp((near.distances[:, :1] - near.distances) * present, dtype=np.float64) * present
    votes, total, start = np.zeros((len(weights), relevance.shape[1])), np.full(len(weights), 1e-300), 0
    for count in counts:
        more = np.ascontiguousarray(weights[:, start:count])
        votes += weighted_sums(np.ascontiguousarray(near.rows[:, start:count]), more, relevance)
        total, start = total + more.sum(axis=1), count
        yield votes / total[:, None]


def margin_ratios(scores: Array, has: Array) -> Array:
    """The gap between the worst true label and the best false one, over the range; for rows with both."""
    mixed = has.any(axis=1) & ~has.all(axis=1)
    scores, has = np.ascontiguousarray(scores[mixed].T), np.ascontiguousarray(has[mixed].T)
    gaps = np.where(has, scores, np.inf).min(axis=0) - np.where(has, -np.inf, scores).max(axis=0)
    ranges = np.ptp(scores, axis=0)
    ratios: Array = gaps / np.where(ranges > 0, ranges, 1)
    return ratios


def best_threshold(scores: Array, has: Array) -> float:
    """The lowest of the THRESHOLDS with the least Hamming loss."""
    missed = np.searchsorted(np.sort(scores[has]), THRESHOLDS)
    rightly_refused = np.searchsorted(np.sort(scores[~has]), THRESHOLDS)
    return float(THRESHOLDS[np.argmin(missed - rightly_refused)])


def label_counts(near: Neighbours, has: Array) -> Array:
    """(queries, labels): how many neighbours have each label."""
    return weighted_sums(near.rows, np.ones(near.rows.shape), has.view(np.uint8)).astype(np.int64)


def count_posteriors(counts: Array, has: Array, k: int, smoothing: float) -> Array:
    """(k + 1, labels): the probability of a label, given how many of a row's k neighbours have it."""
    labels = has.shape[1]
    cells = (has * (k + 1) + counts) * labels + np.arange(labels)
    tallies = np.bincount(cells.ravel(), minlength=2 * (k + 1) * labels).reshape(2, k + 1, labels)
    rows = tallies.sum(axis=1, keepdims=True)
    joint = (smoothing + rows) * (smoothing + tallies) / (smoothing * (k + 1) + rows)
    posteriors: Array = joint[1] / joint.sum(axis=0)
    return posteriors
