"""Randomised trees of rules, and votes from class counts under their leaves."""

from typing import Any

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.trees import Tree, leaf, pack, split_rows

SCORED_ROWS = 384
"""A node's candidate cuts are compared on at most this many of its rows."""


def grow_tree(
    codes: Array,
    labels: Array,
    rows: Array,
    is_category: Array,
    *,
    tries: int,
    min_leaf: int,
    max_depth: int,
    split_pure: bool,
    random: np.random.Generator,
) -> Tree:
    """At each node take the best of `tries` random cuts, by Gini impurity.

    With `split_pure` a node of one class is still cut, evenly, since other partitions may have other classes there.
    """
    shuffled = random.permutation(rows).astype(np.uint32)
    state = random.integers(1, 2**63, size=1).astype(np.uint64)
    return Tree(*_grow(codes, labels, shuffled, is_category, tries, min_leaf, max_depth, split_pure, state))


@kernel
def _draw(state: Array, below: int) -> int:
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64((state[0] >> np.uint64(32)) * np.uint64(below) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _grow(
    codes: Array,
    labels: Array,
    rows: Array,
    is_category: Array,
    tries: int,
    min_leaf: int,
    max_depth: int,
    split_pure: bool,
    state: Array,
) -> tuple[Array, Array]:
    most = 2 * (len(rows) // min_leaf) + 1
    nodes = np.empty(most, np.uint64)
    first, size, depth = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most, np.int32)
    size[0] = len(rows)
    scored = np.empty(SCORED_ROWS, np.uint32)
    run_ends = np.empty(SCORED_ROWS + 1, np.int64)
    run_of = np.full(labels.max() + 1, -1, np.int64)
    node, count = 0, 1
    while node < count:
        nodes[node] = leaf(node)
        own = rows[first[node] : first[node] + size[node]]
        if len(own) >= 2 * min_leaf and depth[node] < max_depth:
            runs = _sort_by_class(own, labels, scored, run_ends, run_of, state)
            if runs > 1 or split_pure:
                least = max(1, min_leaf * run_ends[runs - 1] // len(own))
                feature, low, high = _best_cut(codes, scored, run_ends[:runs], is_category, tries, least, state)
                inside = split_rows(own, codes, feature, low, high) if feature >= 0 else 0
                if min(inside, len(own) - inside) >= min_leaf:
                    nodes[node] = pack(feature, low, high, count)
                    first[count], size[count] = first[node], inside
                    first[count + 1], size[count + 1] = first[node] + inside, len(own) - inside
                    depth[count] = depth[count + 1] = depth[node] + 1
                    count += 2
        node += 1
    return nodes[:count].copy(), size[:count].copy()


@kernel
def _sort_by_class(rows: Array, labels: Array, scored: Array, run_ends: Array, run_of: Array, state: Array) -> int:
    """Put a sample of `rows` into `scored`, class by class, so that scoring a cut needs no table of classes."""
    count = min(len(rows), SCORED_ROWS)
    if count < len(rows):
        for i in range(count):
            other = i + _draw(state, len(rows) - i)
            rows[i], rows[other] = rows[other], rows[i]
    runs = 0
    for i in range(count):
        label = labels[rows[i]]
        if run_of[label] < 0:
            run_of[label], run_ends[runs] = runs, 0
            runs += 1
        run_ends[run_of[label]] += 1
    start = 0
    for run in range(runs):
        start, run_ends[run] = start + run_ends[run], start
    for i in range(count):
        run = run_of[labels[rows[i]]]
        scored[run_ends[run]] = rows[i]
        run_ends[run] += 1
    for i in range(count):
        run_of[labels[rows[i]]] = -1
    return runs


@kernel
def _best_cut(
    codes: Array, scored: Array, run_ends: Array, is_category: Array, tries: int, least: int, state: Array
) -> tuple[int, int, int]:
    count = run_ends[-1]
    best: tuple[Any, Any, Any] = (-1, 0, 0)
    best_score, tried = -1.0, 0
    for _ in range(8 * tries + 32):
        feature = _draw(state, codes.shape[1])
        one: Any = np.int64(codes[scored[_draw(state, count)], feature])
        other, start = one, _draw(state, count)
        for i in range(start, start + min(count, 64)):
            other = np.int64(codes[scored[i - count if i >= count else i], feature])
            if other != one:
                break
        if other == one:
            continue
        low = high = one if _draw(state, 2) else other
        if not is_category[feature]:
            low, high = 0, min(one, other) + _draw(state, abs(one - other))
        inside, inside_squares, outside_squares, start = 0, 0, 0, 0
        for end in run_ends:
            hits: Any = 0
            for i in range(np.uint64(start), np.uint64(end)):
                hits += np.uint8(codes[scored[i], np.uint64(feature)] - low) <= np.uint8(high - low)
            inside += hits
            inside_squares += hits * hits
            outside_squares += (end - start - hits) ** 2
            start = end
        smaller = min(inside, count - inside)
        if smaller >= least:
            score = inside_squares / inside + outside_squares / (count - inside) + 1e-6 * smaller
            if score > best_score:
                best, best_score = (feature, low, high), score
            tried += 1
            if tried >= (tries if len(run_ends) > 1 else 2):
                break
    return best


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
