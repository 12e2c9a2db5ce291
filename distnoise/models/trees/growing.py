"""Growing one tree of gradient boosting, from histograms of the rows' slopes and curvatures."""

from typing import Any

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import LANES, lane, lane_sum, load, padded, repeated, store, where, widened
from distnoise.models.trees.nodes import as_tree, gather_codes, new_nodes, split_rows, workspace
from distnoise.models.trees.tree import Tree, stump

GROUPS = LANES // 2
"""Classes are folded into this many groups, so that a row's slopes and curvatures fill one vector."""
COARSE_SHIFT = 3
"""Cuts are compared on bins this many halvings coarser, and only the winner is placed exactly."""
AT_ONCE = 6
"""Features whose histogram cells are looked up in one vector."""
FEATURE, CATEGORICAL, SHIFT, ROUNDING, BINS, START = range(6)
"""The rows of the table `used`, which has a column a feature. START is its first cell in a node's histogram."""


class ResidualGrower:
    """Grows regression trees on these `rows` of `codes`, always splitting the leaf that gains most."""

    def __init__(self, codes: Array, rows: Array, code_counts: Array, is_category: Array) -> None:
        shifts = np.where(is_category, 0, np.log2(code_counts / 32).clip(0, COARSE_SHIFT)).astype(int)
        # Codes are rounded up, so that missing values keep a bin of their own.
        rounding = (1 << shifts) - 1
        bins = ((code_counts - 1 + rounding) >> shifts) + 1
        self._features = np.array([np.arange(len(bins)), is_category, shifts, rounding, bins], np.uint16)
        self._codes, self._rows = codes, rows

    def grow(
        self,
        derivatives: Array,
        worth: Array,
        n_classes: int,
        *,
        features: Array,
        rows: int,
        leaves: int,
        max_depth: int,
        min_leaf: int,
        shrinkage: float,
        random: np.random.Generator,
    ) -> Tree:
        """Use these `features` and about `rows` rows, drawn in proportion to `Residuals.worth`."""
        used = np.zeros((START + 1, padded(len(features), AT_ONCE)), np.uint16)
        used[:START, : len(features)] = self._features[:, features]
        # Past the last feature, each lane gets a cell that nothing reads.
        ends = np.maximum(used[BINS], 1).cumsum()
        used[START, 1:] = ends[:-1]

        each, most = np.arange(n_classes), min(len(self._rows), rows + 2)
        worth = np.concatenate([worth[: len(self._rows)], np.zeros(LANES, np.float32)])
        if not 0 < (total := worth.sum(dtype=np.float64)) < np.inf:
            return stump()
        group, mixing = random.permutation(n_classes) % GROUPS, np.zeros((2, n_classes, LANES), np.float32)
        mixing[0, each, group], mixing[1, each, GROUPS + group] = np.sign(random.random(n_classes) - 0.5), 1
        (lists, keys), gradients = workspace(most), _aligned(most)
        codes, places = np.zeros((most, used.shape[1]), np.uint8), np.empty((most, used.shape[1]), np.uint16)
        draw = (worth, np.float32(rows / total), int(random.random() * 2**16))
        table = (self._codes, self._rows, used[FEATURE, : len(features)])
        taken = _draw_rows(*draw, derivatives, mixing, *table, lists, gradients, codes)
        _find_cells(codes[:taken], used, places)

        nodes, cells = new_nodes(taken, leaves - 1), int(ends[-1])
        histograms, limits = _aligned(leaves * cells + 256), (max_depth, min_leaf, np.float32(shrinkage))
        count = _grow(nodes, lists, keys, histograms, cells, codes, places, gradients, used, *limits)
        return as_tree(nodes[:count])


def _aligned(vectors: int) -> Array:
    """Room for this many vectors, placed so that none lies across two cache lines."""
    room = np.empty((vectors + 1) * LANES, np.float32)
    start = -room.__array_interface__["data"][0] // 4 % LANES
    return room[start : start + vectors * LANES]


@kernel
def _draw_rows(
    worth: Array,
    scale: float,
    filled: int,
    derivatives: Array,
    mixing: Array,
    all_codes: Array,
    positions: Array,
    features: Array,
    rows: Array,
    gradients: Array,
    codes: Array,
) -> int:
    """Systematic sampling: a row is taken whenever the chances so far, in 65,536ths, pass a whole number."""
    for start in range(0, len(positions), LANES):
        chances = load(worth, start, LANES) * scale
        chances = where(chances < 1, chances, 1) * 2**16
        for i in range(LANES):
            rows[0, np.uint64(filled >> 16)] = start + i
            filled += np.int32(lane(chances, i))  # type: ignore[assignment]
    n_classes = mixing.shape[1]
    for i in range(filled >> 16):
        own, rows[0, i], mixed = rows[0, i], i, repeated(np.float32(0), LANES)
        for k in range(n_classes):
            slope = load(mixing, k * LANES, LANES) * derivatives[own, 0, k]
            mixed += slope + load(mixing, (n_classes + k) * LANES, LANES) * derivatives[own, 1, k]
        store(gradients, i * LANES, mixed / min(np.float32(1), worth[own] * scale))
        position = np.uint64(positions[own])
        for j in range(len(features)):
            codes[i, j] = all_codes[position, features[j]]
    return filled >> 16


@kernel
def _find_cells(codes: Array, used: Array, places: Array) -> None:
    rows, width = codes.shape
    for row in range(rows):
        for j in range(0, width, AT_ONCE):
            own = widened(load(codes, row * width + j, AT_ONCE), np.uint16) + load(used, ROUNDING * width + j, AT_ONCE)
            bins = own >> load(used, SHIFT * width + j, AT_ONCE)
            store(places, row * width + j, bins + load(used, START * width + j, AT_ONCE))


@kernel
def _grow(
    nodes: Array,
    rows: Array,
    keys: Array,
    histograms: Array,
    cells: int,
    codes: Array,
    places: Array,
    gradients: Array,
    used: Array,
    max_depth: int,
    min_leaf: int,
    shrinkage: float,
) -> int:
    """Return the number of nodes. The last 256 cells of `histograms` are for one feature's exact codes."""
    count, fine = np.int64(1), len(histograms) - 256 * LANES
    _fill_histogram(histograms, cells, nodes[0], rows, places, gradients)
    _find_coarse_cut(nodes[0], histograms, used, min_leaf, shrinkage)
    while count < len(nodes):
        node = nodes[0]
        for number in range(count):
            node = nodes[number] if nodes[number].score > node.score else node
        if not node.score:
            break
        gather_codes(node, rows, codes, node.feature, keys)
        if used[SHIFT, node.feature]:
            _fill_exactly(histograms, fine, node, rows, keys, gradients)
            node.score = 0
            _improve_cut(node, histograms, fine, np.uint16(256), np.uint16(0), shrinkage)
        node.score, node.feature = 0, used[FEATURE, node.feature]
        if split_rows(node, nodes[count], nodes[count + 1], rows, keys) < min_leaf:
            continue
        is_larger = nodes[count].size > nodes[count + 1].size
        small, large = nodes[count + is_larger], nodes[count + 1 - is_larger]
        node.child, count = count, count + 2
        if small.depth < max_depth and count < len(nodes):
            # The larger child takes over its parent's histogram, less the smaller's.
            one, other = small.histogram, large.histogram = count // 2 * cells * LANES, node.histogram
            _fill_histogram(histograms, cells, small, rows, places, gradients)
            for at in range(0, cells * LANES, LANES):
                rest = load(histograms, other + at, LANES) - load(histograms, one + at, LANES)
                store(histograms, other + at, rest)
            for number in range(count - 2, count):
                _find_coarse_cut(nodes[number], histograms, used, min_leaf, shrinkage)
    return count  # type: ignore[return-value]


@subroutine
def _find_coarse_cut(node: Any, histograms: Array, used: Array, min_leaf: int, shrinkage: float) -> None:
    """Give the node its best coarse cut. Its `feature` is a place in `used` until it is divided."""
    if node.size >= 2 * min_leaf:
        for j in range(used.shape[1]):
            start = node.histogram + used[START, j] * LANES
            if _improve_cut(node, histograms, start, used[BINS, j], used[CATEGORICAL, j], shrinkage):
                node.feature = j


@subroutine
def _fill_histogram(histograms: Array, cells: int, node: Any, rows: Array, places: Array, gradients: Array) -> None:
    own, width = node.histogram, places.shape[1]
    for cell in range(cells):
        store(histograms, own + cell * LANES, repeated(np.float32(0), LANES))
    for i in range(np.uint64(node.first), np.uint64(node.first + node.size)):
        row = rows[0, i]
        added = load(gradients, row * LANES, LANES)
        for j in range(0, width, AT_ONCE):
            some = load(places, row * width + j, AT_ONCE)
            for k in range(AT_ONCE):
                at = own + lane(some, k) * LANES
                store(histograms, at, load(histograms, at, LANES) + added)


@subroutine
def _fill_exactly(histograms: Array, own: int, node: Any, rows: Array, keys: Array, gradients: Array) -> None:
    first, size = node.first, node.size
    for cell in range(256):
        store(histograms, own + cell * LANES, repeated(np.float32(0), LANES))
    for start in range(0, size, LANES):
        some, places = load(rows, first + start, LANES), load(keys, start, LANES)
        for k in range(LANES):
            if start + k < size:
                at = own + lane(places, k) * LANES
                store(histograms, at, load(histograms, at, LANES) + load(gradients, lane(some, k) * LANES, LANES))


@subroutine
def _improve_cut(node: Any, histograms: Array, start: int, bins: int, categorical: int, shrinkage: float) -> bool:
    """Give the node this feature's best cut, if its gain in log-likelihood, times two, is the highest so far."""
    slopes = curvatures = slope = curvature = repeated(np.float32(0), GROUPS)
    for at in range(start, start + bins * LANES, LANES):
        slopes += load(histograms, at, GROUPS)
        curvatures += load(histograms, at + GROUPS, GROUPS)
    unsplit = lane_sum(slopes * slopes / (curvatures + shrinkage)) + np.float32(2e-3)
    best, winner, carried = unsplit + np.float32(node.score), -1, np.float32(not categorical)
    for cell in range(int(bins)):
        at = start + cell * LANES
        slope = slope * carried + load(histograms, at, GROUPS)
        curvature = curvature * carried + load(histograms, at + GROUPS, GROUPS)
        inside, outside, rest = curvature + shrinkage, curvatures - curvature + shrinkage, slopes - slope
        gain = lane_sum((slope * slope * outside + rest * rest * inside) / (inside * outside))
        if gain > best:
            best, winner = gain, cell
    if winner >= 0:
        node.score, node.low, node.high = best - unsplit, winner if categorical else 0, winner
    return winner >= 0
