"""Boosting through a noise matrix: the likelihood is that of the given labels, so wrong ones stop pulling."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import LANES, add_lanes, multiply_lanes, padded
from distnoise.models.trees import Forest

PLAIN_CURVATURE = 0.1
"""The share of the noise-free curvature that is added. The true one vanishes too fast where the model is sure."""
BLOCK = 512


class Residuals:
    """One model's class probabilities for some rows, and the slopes and curvatures that follow from them."""

    def __init__(self, labels: Array, prior: Array, noise: Array) -> None:
        self._labels, self._n_classes = labels, len(prior)
        self._noise = np.ascontiguousarray(noise.T, np.float32)
        self._probabilities = np.tile(_in_lanes(prior[None]), (len(labels), 1))
        self.derivatives = np.zeros((len(labels), padded(2 * len(prior))), np.float32)
        """For each row: the slopes of its log-likelihood by class, then their expected curvatures."""
        self.likelihoods = np.empty(len(labels), np.float32)
        self.advance(Forest([]), np.empty((0, len(labels)), np.uint8), np.zeros((0, len(prior))))

    def advance(self, forest: Forest, leaves: Array, steps: Array) -> None:
        """Add the (nodes, classes) `steps` of the (trees, rows) `leaves` to the rows' log-odds."""
        factors = _in_lanes(np.exp(steps))
        state = (self._probabilities, self._labels, self._noise, self.derivatives, self.likelihoods)
        _advance(forest.starts, leaves, factors, *state)

    def leaf_sums(self, forest: Forest, leaves: Array, rows: int) -> tuple[Array, Array]:
        """Over the first `rows` rows: each leaf's rows, and its (nodes, 2 * classes) summed derivatives."""
        counts = np.zeros(len(forest.nodes), np.int32)
        sums = np.zeros((len(forest.nodes), self.derivatives.shape[1]), np.float32)
        _sum_by_leaf(forest.starts, leaves, rows, self.derivatives, counts, sums)
        return counts, sums[:, : 2 * self._n_classes]


def small_tree_leaves(forest: Forest, columns: Array) -> Array:
    """(trees, rows) bytes: the leaves, numbered within each tree, of rows given as (features, rows) codes.

    For trees of under 256 nodes. Testing every node on 32 rows at once beats following each row's own path.
    """
    return _sweep(forest.nodes, forest.starts, columns)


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
        for start in range(0, len(codes), 16 * BLOCK):
            block = slice(start, start + 16 * BLOCK)
            leaves = small_tree_leaves(self._forest, np.ascontiguousarray(codes[block].T))
            _add_steps(self._forest.starts, leaves, self._steps, odds[block])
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
    starts: Array,
    leaves: Array,
    factors: Array,
    probabilities: Array,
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
            reached, first = leaves[tree, start : start + size], starts[tree]
            for group in range(groups):
                for i in range(size):
                    at = (first + reached[i]) * groups + group
                    multiply_lanes(probabilities, (start + i) * groups + group, factors, at)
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
                information = wrong * wrong * inverses[i] + (right * right - wrong * wrong) * inverse[k, i] - one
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
def _sum_by_leaf(starts: Array, leaves: Array, rows: int, derivatives: Array, counts: Array, sums: Array) -> None:
    groups = derivatives.shape[1] // LANES
    for start in range(0, rows, BLOCK):
        for tree in range(leaves.shape[0]):
            reached, first = leaves[tree, start : min(start + BLOCK, rows)], starts[tree]
            for i in range(len(reached)):
                counts[np.uint64(first + reached[i])] += 1
            for group in range(groups):
                for i in range(len(reached)):
                    add_lanes(sums, (first + reached[i]) * groups + group, derivatives, (start + i) * groups + group)


@kernel
def _add_steps(starts: Array, leaves: Array, steps: Array, odds: Array) -> None:
    groups = odds.shape[1] // LANES
    for start in range(0, len(odds), BLOCK):
        for tree in range(leaves.shape[0]):
            reached, first = leaves[tree, start : start + BLOCK], starts[tree]
            for group in range(groups):
                for i in range(len(reached)):
                    add_lanes(odds, (start + i) * groups + group, steps, (first + reached[i]) * groups + group)


@kernel
def _sweep(nodes: Array, starts: Array, columns: Array) -> Array:
    leaves = np.zeros((len(starts) - 1, columns.shape[1]), np.uint8)
    for start in range(0, columns.shape[1], 8 * BLOCK):
        for tree in range(len(starts) - 1):
            at = leaves[tree, start : start + 8 * BLOCK]
            for node in range(starts[tree + 1] - starts[tree]):
                word = np.int64(nodes[starts[tree] + node])
                here, child = np.uint8(node), np.uint8((word >> 32) - starts[tree])
                if child != here:
                    low, span, column = (
                        np.uint8(word),
                        np.uint8(word >> 8),
                        columns[word >> 16 & 0xFFFF, start:],
                    )
                    for i in range(len(at)):
                        moved = np.uint8(child + np.uint8(np.uint8(column[i] - low) > span))
                        at[i] = moved if at[i] == here else at[i]
    return leaves
