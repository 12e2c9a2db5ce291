"""Gradient boosting that models label noise: it fits the given labels through a noise matrix, so wrong ones fade."""

import math
from collections.abc import Sequence

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import LANES, in_lanes, lane_sum, load, padded, repeated, store, where, widened
from distnoise.models.noise.model import normalised
from distnoise.models.trees.tree import Forest, Tree, is_leaf, unpack

PLAIN_CURVATURE = 0.1
"""The share of the noise-free curvature that is added. The true one vanishes too fast where the model is sure."""
BLOCK = 512
PAIR = 2 * LANES
SWEEP_ROWS = 128
"""Rows that pass through a small tree together."""


class Residuals:
    """One model's class probabilities for some rows, and the slopes and curvatures that follow from them."""

    def __init__(self, labels: Array, prior: Array, noise: Array) -> None:
        self._labels, self._n_classes = labels, len(prior)
        # The curvature is the Fisher information under even noise of the same rate, which takes one pass over classes.
        right = np.float32(np.trace(noise) / len(prior))
        self._noise = in_lanes(noise.T), in_lanes(np.ones((1, len(prior)))), right, (1 - right) / (len(prior) - 1)
        self._probabilities = np.tile(in_lanes(prior[None]), (len(labels), 1))
        self.derivatives = np.empty((len(labels), 2, padded(len(prior))), np.float32)
        """For each row: the slopes of its log-likelihood by class, then their expected curvatures."""
        self.likelihoods, self.worth = np.empty((2, len(labels)), np.float32)
        """`worth` is the size of a row's derivatives: the more, the likelier the next tree is to sample it."""
        self.advance(Forest([]), np.empty((0, len(labels)), np.uint8), np.zeros((0, len(prior))))

    def advance(self, forest: Forest, leaves: Array, steps: Array) -> None:
        """Add the (nodes, classes) `steps` of the (trees, rows) `leaves` to the rows' log-odds."""
        state = (self._probabilities, self._labels, self.derivatives, self.likelihoods, self.worth)
        _advance(forest.starts, leaves, in_lanes(np.exp(steps)), *self._noise, *state)

    def leaf_sums(self, forest: Forest, leaves: Array, rows: int) -> tuple[Array, Array]:
        """Over the first `rows` rows: each leaf's rows, and its (nodes, 2 * classes) summed derivatives."""
        counts = np.zeros(len(forest.nodes), np.int32)
        sums = np.zeros((len(forest.nodes), *self.derivatives.shape[1:]), np.float32)
        _sum_by_leaf(forest.starts, leaves, rows, self.derivatives, counts, sums)
        return counts, sums[:, :, : self._n_classes].reshape(len(sums), 2 * self._n_classes)


def as_columns(codes: Array) -> Array:
    """Transpose to (features, padded rows). An odd multiple of SWEEP_ROWS avoids collisions in the CPU's cache."""
    columns = np.zeros((codes.shape[1], padded(len(codes), SWEEP_ROWS) | SWEEP_ROWS), np.uint8)
    step = max(32, 2**16 // codes.shape[1])
    for start in range(0, len(codes), step):
        some = codes[start : start + step]
        columns[:, start : start + len(some)] = some.T
    return columns


class SmallTrees(Forest):
    """Trees of under 256 nodes, for which testing every node on many rows at once beats following each row's path."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        super().__init__(trees)
        inner = np.flatnonzero(~is_leaf(self.nodes))
        self._features, low, high, child = unpack(self.nodes[inner])
        first = self.starts[self.starts.searchsorted(inner, "right") - 1]
        self._tests = np.array([low, high - low, inner - first, child - first + 1]).T.astype(np.uint8, order="C")
        self._first_tests = inner.searchsorted(self.starts)

    def sweep(self, columns: Array) -> Array:
        """(trees, rows) bytes: the leaves, numbered within each tree, of rows given `as_columns`."""
        leaves = np.empty((len(self.starts) - 1, columns.shape[1]), np.uint8)
        _sweep(self._first_tests, self._features * columns.shape[1], self._tests, columns, leaves)
        return leaves


def newton_steps(sums: Array, rate: float, shrinkage: float) -> Array:
    """(nodes, classes) changes of log-odds from summed derivatives."""
    slopes, curvatures = np.split(sums, 2, axis=1)
    steps: Array = rate * (slopes / (curvatures + shrinkage)).clip(-3, 3)
    return steps.astype(np.float32)


class BoostedModel:
    def __init__(self, prior: Array, forest: SmallTrees, steps: Array) -> None:
        self._start, self._forest, self._steps = np.log(prior), forest, in_lanes(steps)

    def probabilities(self, codes: Array) -> Array:
        odds = np.tile(in_lanes(self._start[None]), (len(codes), 1))
        for start in range(0, len(codes), 16 * BLOCK):
            block = slice(start, start + 16 * BLOCK)
            leaves = self._forest.sweep(as_columns(codes[block]))
            add_steps(self._forest.starts, leaves, self._steps, odds[block])
        by_class = np.ascontiguousarray(odds[:, : len(self._start)].T)
        return normalised(np.exp(by_class - by_class.max(axis=0))).T


@kernel
def _advance(
    starts: Array,
    leaves: Array,
    factors: Array,
    noise: Array,
    is_class: Array,
    right: float,
    wrong: float,
    probabilities: Array,
    labels: Array,
    derivatives: Array,
    likelihoods: Array,
    worth: Array,
) -> None:
    """Three short loops, so that the processor overlaps rows. Between them, `worth` holds a sum over classes."""
    width, nothing, one = probabilities.shape[1], repeated(np.float32(0), LANES), np.float32(1)
    for start in range(0, len(labels), 64):
        block = range(np.uint32(start), np.uint32(min(start + 64, len(labels))))
        for row in block:
            total = nothing
            for k in range(0, width, LANES):
                p = load(probabilities, row * width + k, LANES)
                for tree in range(len(leaves)):
                    p *= load(factors, (starts[tree] + leaves[tree, row]) * width + k, LANES)
                p += load(is_class, k, LANES) * 1e-9
                store(probabilities, row * width + k, p)
                total += p
            worth[row] = one / lane_sum(total)
        for row in block:
            fit = inverses = nothing
            for k in range(0, width, LANES):
                p = load(probabilities, row * width + k, LANES) * worth[row]
                inverse = load(is_class, k, LANES) / (p * (right - wrong) + wrong)
                store(probabilities, row * width + k, p)
                store(derivatives, row * 2 * width + k, inverse)
                fit += p * load(noise, labels[row] * width + k, LANES)
                inverses += inverse
            likelihoods[row], worth[row] = lane_sum(fit), lane_sum(inverses)
        for row in block:
            total, shared = nothing, wrong * wrong * worth[row] - one
            for k in range(0, width, LANES):
                p, at = load(probabilities, row * width + k, LANES), row * 2 * width + k
                information = load(derivatives, at, LANES) * (right * right - wrong * wrong) + shared
                curvature = p * (p * where(nothing < information, information, 0) - (p - 1) * PLAIN_CURVATURE)
                slope = p * load(noise, labels[row] * width + k, LANES) / likelihoods[row] - p
                store(derivatives, at, slope)
                store(derivatives, at + width, curvature)
                total += slope * slope + curvature * 0.1
            worth[row] = math.sqrt(max(lane_sum(total), np.float32(1e-8)))


@kernel
def _sum_by_leaf(starts: Array, leaves: Array, rows: int, derivatives: Array, counts: Array, sums: Array) -> None:
    width = 2 * derivatives.shape[2]
    for k in range(0, width, PAIR):
        for row in range(rows):
            added = load(derivatives, row * width + k, PAIR)
            for tree in range(len(leaves)):
                node = starts[tree] + leaves[tree, row]
                counts[np.uint64(node)] += k == 0
                store(sums, node * width + k, load(sums, node * width + k, PAIR) + added)


@kernel
def add_steps(starts: Array, leaves: Array, steps: Array, odds: Array) -> None:
    rows, width = odds.shape
    for start in range(0, rows, BLOCK):
        for tree in range(len(leaves)):
            for k in range(0, width, LANES):
                first = starts[tree] * width + k
                for row in range(np.uint32(start), np.uint32(min(start + BLOCK, rows))):
                    step = load(steps, first + leaves[tree, row] * width, LANES)
                    store(odds, row * width + k, load(odds, row * width + k, LANES) + step)


@kernel
def _sweep(first_tests: Array, offsets: Array, tests: Array, columns: Array, leaves: Array) -> None:
    """A test is (low, span, node, second child)."""
    rows = columns.shape[1]
    for block in range(0, rows, 16 * SWEEP_ROWS):
        for tree in range(len(leaves)):
            for start in range(block, min(block + 16 * SWEEP_ROWS, rows), SWEEP_ROWS):
                at = repeated(np.uint8(0), SWEEP_ROWS)
                for test in range(np.uint64(first_tests[tree]), np.uint64(first_tests[tree + 1])):
                    inside = load(columns, offsets[test] + start, SWEEP_ROWS) - tests[test, 0] <= tests[test, 1]
                    at = where(
                        at == tests[test, 2], repeated(tests[test, 3], SWEEP_ROWS) - widened(inside, np.uint8), at
                    )
                store(leaves, tree * rows + start, at)
