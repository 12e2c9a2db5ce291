"""The trees of a random forest, and its votes from the class counts in their leaves."""

from typing import Any

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import (
    as_bits,
    count_bits,
    first_bit,
    lane,
    lane_max,
    load,
    repeated,
    scaled,
    where,
    widened,
)
from distnoise.models.trees.nodes import as_tree, gather_codes, new_nodes, split_rows, workspace
from distnoise.models.trees.tree import Tree

SCORED_ROWS = 384
"""A node's candidate cuts are compared on at most this many of its rows."""
WINDOW = 32
"""Cuts on this many neighbouring features are tried at once."""
DRAWS = 2048
GOLDEN_STEP = 40503
"""The golden ratio in 65,536ths. Steps of this share through a node's rows spread evenly over its classes."""


class RandomTreeGrower:
    """Grows extremely randomised trees. Each row's first features are repeated at its end, so windows wrap around."""

    def __init__(self, codes: Array, labels: Array, is_category: Array) -> None:
        again = np.arange(WINDOW) % len(is_category)
        self._order = np.argsort(labels.astype(np.int16), kind="stable")
        self._codes = np.empty((len(codes), len(is_category) + WINDOW), np.uint8)
        self._codes[:, :-WINDOW], self._codes[:, -WINDOW:] = codes, codes[:, again]
        self._labels, self._is_category = labels, np.r_[is_category, is_category[again]].astype(np.uint8)

    def grow(
        self, chosen: Array, *, tries: int, min_leaf: int, max_depth: int, split_pure: bool, random: np.random.Generator
    ) -> Tree:
        """Grow on the `chosen` rows. Each node takes the best of about `tries` random cuts, by Gini impurity.

        With `split_pure` a node of one class is still cut, evenly, since other partitions may have other classes there.
        """
        own = self._order.compress(chosen.take(self._order))
        (rows, keys), nodes = workspace(len(own)), new_nodes(len(own), len(own) // min_leaf)
        rows[0, : len(own)], draws = own, random.bit_generator.random_raw(DRAWS)
        table = (self._codes, self._labels, self._is_category)
        limits = (tries, min_leaf, max_depth, split_pure)
        count = _grow(nodes, rows, rows[0], keys, *table, *limits, draws.view(np.uint8), int(draws[0] >> 1))
        return as_tree(nodes[:count])


@kernel
def _grow(
    nodes: Array,
    lists: Array,
    rows: Array,
    keys: Array,
    codes: Array,
    labels: Array,
    is_category: Array,
    tries: int,
    min_leaf: int,
    max_depth: int,
    split_pure: bool,
    draws: Array,
    state: int,
) -> int:
    """`rows` are in the order of their classes, so that scoring a cut needs no table of classes."""
    number, count = np.int64(0), np.int64(1)
    while number < count:
        node = nodes[number]
        is_mixed = node.size > 1 and labels[rows[node.first]] != labels[rows[node.first + node.size - 1]]
        if node.size >= 2 * min_leaf and node.depth < max_depth and (is_mixed or split_pure):
            wanted, attempts = max((tries + 1) // 2, tries - WINDOW // 2) if is_mixed else 1, 3 + tries // 4
            while wanted > 0 and attempts:
                state = state * 6364136223846793005 + 1442695040888963407
                wanted -= _try_cuts(node, rows, codes, labels, is_category, tries, min_leaf, draws, state)
                attempts -= 1
            if node.score:
                gather_codes(node, lists, codes, node.feature, keys)
                if split_rows(node, nodes[count], nodes[count + 1], lists, keys) >= min_leaf:
                    node.child = count
                    count += 2
        number += 1
    return count  # type: ignore[return-value]


@subroutine
def _try_cuts(
    node: Any,
    rows: Array,
    codes: Array,
    labels: Array,
    is_category: Array,
    tries: int,
    min_leaf: int,
    draws: Array,
    state: int,
) -> int:
    """Cut each feature of a random window between two rows that differ in it. Return how many cuts were valid."""
    width, size, count = len(is_category), node.size, min(node.size, SCORED_ROWS)
    # Random 65,536ths, from the upper bits of the state, as its lowest repeat too soon.
    for_window, for_draws = (state >> 48) & 0xFFFF, (state >> 36) & 0xFFFF
    for_one, for_other = (state >> 24) & 0xFFFF, (state >> 12) & 0xFFFF
    window, first_draw = for_window * (width - WINDOW) >> 16, for_draws * 4 * DRAWS >> 16
    one = other = load(codes, rows[node.first + (for_one * size >> 16)] * width + window, WINDOW)
    for turn in range(min(size + 2, 64)):
        row = rows[np.uint64(node.first + (((for_other + turn * GOLDEN_STEP) & 0xFFFF) * size >> 16))]
        other = where(other == one, load(codes, row * width + window, WINDOW), other)
    lower, draw = where(one < other, one, other), load(draws, first_draw, WINDOW)
    categorical, level = load(is_category, window, WINDOW) != 0, where(draw < 128, one, other)
    low, span = (
        where(categorical, level, 0),
        where(categorical, draw & 0, lower + scaled(one + other - lower - lower, draw)),
    )

    inside = inside_squares = outside_squares = repeated(np.float32(0), WINDOW)
    stride, left = (size << 16) // count, count
    at = (node.first << 16) + (for_other * stride >> 16)
    while left:
        hits, run, label = repeated(np.uint16(0), WINDOW), left, labels[rows[at >> 16]]
        for _ in range(left):
            row = rows[np.uint64(at >> 16)]
            if labels[row] != label:
                break
            hits += widened(load(codes, row * width + window, WINDOW) - low <= span, np.uint16)
            at, left = at + stride, left - 1
        within = widened(hits, np.float32)
        without = within - (run - left)
        inside += within
        inside_squares += within * within
        outside_squares += without * without
    outside = repeated(np.float32(count), WINDOW) - inside
    smaller = where(inside < outside, inside, outside)
    drawn = load(draws, first_draw + WINDOW, WINDOW) <= min(255, tries * 256 // WINDOW)
    valid = (repeated(np.float32(max(1, min_leaf * count // size)), WINDOW) <= smaller) & drawn
    scores = where(valid, inside_squares / inside + outside_squares / outside + smaller * 1e-4, 0)
    best = lane_max(scores)
    if best > node.score:
        winner = first_bit(as_bits(scores == best))
        node.score, node.feature = best, (window + winner) % (width - WINDOW)
        node.low, node.high = lane(low, winner), lane(low + span, winner)
    return count_bits(as_bits(valid))  # type: ignore[no-any-return]


class LeafShares:
    """Each leaf's class shares, without the zeros. `cells` is node * classes + class, ascending."""

    def __init__(self, cells: Array, counts: Array, n_nodes: int, n_classes: int) -> None:
        nodes, labels = np.divmod(cells, n_classes)
        self._starts = np.r_[0, np.cumsum(np.bincount(nodes, minlength=n_nodes))].astype(np.uint32)
        self._labels = labels.astype(np.uint32)
        self._shares = (counts / np.bincount(nodes, counts)[nodes]).astype(np.float32)
        totals = np.bincount(labels, counts, n_classes) + 1e-9
        self._prior = (totals / totals.sum()).astype(np.float32)

    def votes(self, leaves: Array) -> Array:
        """(rows, classes) mean shares over the (trees, rows) leaves. An empty leaf abstains."""
        votes = np.tile(self._prior * np.float32(1e-3), (leaves.shape[1], 1))
        _add_shares(leaves, self._starts, self._labels, self._shares, votes)
        return votes


@kernel
def _add_shares(leaves: Array, starts: Array, labels: Array, shares: Array, votes: Array) -> None:
    for tree in range(leaves.shape[0]):
        for row in range(leaves.shape[1]):
            node = leaves[tree, row]
            for cell in range(starts[node], starts[node + 1]):
                votes[row, labels[cell]] += shares[cell]
    for row in range(votes.shape[0]):
        total = np.float32(0)
        for label in range(votes.shape[1]):
            total += votes[row, label]
        for label in range(votes.shape[1]):
            votes[row, label] /= total
