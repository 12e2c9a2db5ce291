"""Boosting through a noise matrix: the likelihood is that of the given labels, so wrong ones stop pulling."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import LANES, add_lanes, multiply_lanes, padded
from distnoise.models.trees import ROUTE_ROWS, Forest, route

PLAIN_CURVATURE = 0.1
"""The share of the noise-free curvature that is added. The true one vanishes too fast where the model is sure."""


class Residuals:
    """One model's class probabilities for some rows, and the slopes and curvatures that follow from them."""

    def __init__(self, labels: Array, prior: Array, noise: Array) -> None:
        self._labels, self._n_classes = labels, len(prior)
        self._noise = np.ascontiguousarray(noise.T, np.float32)
        self._probabilities = np.tile(_in_lanes(prior[None]), (len(labels), 1))
        self.derivatives = np.zeros((len(labels), padded(2 * len(prior))), np.float32)
        """For each row: the slopes of its log-likelihood by class, then their expected curvatures."""
        self.likelihoods = np.empty(len(labels), np.float32)
        self.advance(np.empty((0, len(labels)), np.uint32), np.zeros((0, len(prior))))

    def advance(self, leaves: Array, steps: Array) -> None:
        """Add the (nodes, classes) `steps` of the (trees, rows) `leaves` to the rows' log-odds."""
        factors = _in_lanes(np.exp(steps))
        _advance(
            self._probabilities,
            leaves,
            factors,
            self._labels,
            self._noise,
            self.derivatives,
            self.likelihoods,
        )

    def leaf_sums(self, leaves: Array, rows: int, n_nodes: int) -> tuple[Array, Array]:
        """Over the first `rows` rows: each leaf's rows, and its (nodes, 2 * classes) summed derivatives."""
        counts, sums = np.zeros(n_nodes, np.int32), np.zeros((n_nodes, self.derivatives.shape[1]), np.float32)
        _sum_by_leaf(leaves, rows, self.derivatives, counts, sums)
        return counts, sums[:, : 2 * self._n_classes]


def newton_steps(sums: Array, rate: float, shrinkage: float) -> Array:
    """(nodes, classes) changes of log-odds from summed derivatives."""
    slopes, curvatures = np.split(sums, 2, axis=1)
    steps: Array = rate * (slopes / (curvatures + shrinkage)).clip(-3, 3)
    return steps.astype(np.float32)


class BoostedModel:
    def __init__(self, prior: Array, forest: Forest, steps: Array) -> None:
        self._start, self._forest, self._steps = np.log(prior), forest, _in_lanes(steps)

    def probabilities(self, codes: Array) -> Array:
        odds = np.tile(_in_lanes(self._start[None]), (len(codes), 1))
        _add_steps(self._forest.nodes, self._forest.starts, codes, self._steps, odds)
        by_class = np.ascontiguousarray(odds[:, : len(self._start)].T)
        weights = np.exp(by_class - by_class.max(axis=0))
        probabilities: Array = (weights / weights.sum(axis=0)).T
        return probabilities


def _in_lanes(by_class: Array) -> Array:
    wide = np.zeros((len(by_class), padded(by_class.shape[1])), np.float32)
    wide[:, : by_class.shape[1]] = by_class
    return wide


@kernel
def _advance(
    probabilities: Array,
    leaves: Array,
    factors: Array,
    labels: Array,
    noise: Array,
    out: Array,
    likelihoods: Array,
) -> None:
    n_classes, groups = len(noise), probabilities.shape[1] // LANES
    one, tiny, plain = np.float32(1), np.float32(1e-9), np.float32(PLAIN_CURVATURE)
    # The curvature is the Fisher information under even noise of the same rate, which takes one pass over classes.
    right = np.float32(0)
    for k in range(n_classes):
        right += noise[k, k] / np.float32(n_classes)
    wrong = (one - right) / np.float32(n_classes - 1)
    p, inverse = np.empty((n_classes, 256), np.float32), np.empty((n_classes, 256), np.float32)
    joint = np.empty((n_classes, 256), np.float32)
    total, fit, inverses = np.empty(256, np.float32), np.empty(256, np.float32), np.empty(256, np.float32)
    for start in range(0, len(labels), 256):
        size = min(256, len(labels) - start)
        for tree in range(leaves.shape[0]):
            for row in range(np.uint64(start), np.uint64(start + size)):
                for group in range(groups):
                    multiply_lanes(
                        probabilities, row * groups + group, factors, leaves[tree, row] * groups + group
                    )
        for i in range(size):
            total[i] = fit[i] = inverses[i] = 0
        for k in range(n_classes):
            for i in range(size):
                p[k, i] = probabilities[np.uint64(start + i), k] + tiny
                joint[k, i] = noise[np.uint32(labels[np.uint64(start + i)]), k]
            for i in range(size):
                total[i] += p[k, i]
        for k in range(n_classes):
            for i in range(size):
                p[k, i] /= total[i]
                joint[k, i] *= p[k, i]
                fit[i] += joint[k, i]
                inverse[k, i] = one / (wrong + (right - wrong) * p[k, i])
                inverses[i] += inverse[k, i]
        for k in range(n_classes):
            for i in range(size):
                information = (
                    wrong * wrong * inverses[i] + (right * right - wrong * wrong) * inverse[k, i] - one
                )
                inverse[k, i] = p[k, i] * (p[k, i] * max(information, tiny) + plain * (one - p[k, i]))
                joint[k, i] = joint[k, i] / fit[i] - p[k, i]
            for i in range(size):
                row = np.uint64(start + i)
                probabilities[row, k], out[row, k], out[row, n_classes + k] = (
                    p[k, i],
                    joint[k, i],
                    inverse[k, i],
                )
        for i in range(size):
            likelihoods[start + i] = fit[i]


@kernel
def _sum_by_leaf(leaves: Array, rows: int, derivatives: Array, counts: Array, sums: Array) -> None:
    groups = derivatives.shape[1] // LANES
    for row in range(rows):
        for tree in range(leaves.shape[0]):
            node = leaves[tree, row]
            counts[node] += 1
            for group in range(groups):
                add_lanes(sums, node * groups + group, derivatives, row * groups + group)


@kernel
def _add_steps(nodes: Array, starts: Array, codes: Array, steps: Array, odds: Array) -> None:
    flat, groups = codes.reshape(-1), odds.shape[1] // LANES
    buffer = np.empty(ROUTE_ROWS, np.uint32)
    for first in range(0, codes.shape[0], ROUTE_ROWS):
        at = buffer[: codes.shape[0] - first]
        for tree in range(len(starts) - 1):
            for i in range(len(at)):
                at[i] = starts[tree]
            route(nodes, flat, first, codes.shape[1], at)
            for group in range(groups):
                for i in range(len(at)):
                    add_lanes(odds, (first + i) * groups + group, steps, at[i] * groups + group)
