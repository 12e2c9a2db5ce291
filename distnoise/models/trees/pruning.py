"""A tree in the manner of C4.5, with two-way cuts: gain ratio, then pessimistic pruning."""

import math
from typing import Any

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import LANES, as_bits, first_bit, lane, load, padded
from distnoise.models.trees.nodes import as_tree, gather_codes, new_nodes, split_rows, workspace
from distnoise.models.trees.tree import Tree

MAX_DEPTH = 48
CUT_WEIGHT = 0.5
"""This share of the bits that name a cut is taken off its gain. With all, small subsets grow too little."""
PRUNING_MARGIN = 0.3
"""A cut must save this many expected errors. C4.5 asks for 0.1, which leaves too many wrong labels fitted."""
CONFIDENCE = 0.25
DEVIATE = 0.6925
"""The normal deviate that C4.5 interpolates for CONFIDENCE."""


@kernel
def pessimistic_error(rows: int, errors: int) -> float:
    """An upper confidence bound on the error rate of a rule that is wrong on `errors` of its `rows`."""
    if errors == 0:
        return 1.0 - float(CONFIDENCE ** (1.0 / rows))
    wrong = errors + 0.5
    if wrong >= rows:
        return (errors + 0.67 * (rows - errors)) / rows
    spread = DEVIATE * math.sqrt(wrong * (1 - wrong / rows) + DEVIATE * DEVIATE / 4)
    return (wrong + DEVIATE * DEVIATE / 2 + spread) / (rows + DEVIATE * DEVIATE)


GAIN, LOW, HIGH, INFORMATION = range(4)
"""What is kept of each feature's best cut."""


def grow_pruned_tree(codes: Array, labels: Array, is_category: Array, min_leaf: int) -> tuple[Tree, Array]:
    """The tree, and the commonest label under each of its nodes."""
    rows, features = codes.shape
    counts, present = np.arange(rows + 1), np.bincount(labels) > 0
    classes, compact = np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[labels]
    wide = np.zeros((rows, padded(features)), np.uint8)
    nodes, (lists, keys) = new_nodes(rows, rows // min_leaf), workspace(rows)
    wide[:, :features], lists[0, :rows] = codes, counts[:-1]
    tallies = (*np.zeros((3, len(classes)), np.uint32), np.zeros((LANES, 256 * len(classes)), np.uint32))
    scratch = (np.zeros((LANES, 256), np.uint32), np.zeros(257, np.int64), np.zeros((features, 4)))
    n_log_n = counts * np.log2(np.maximum(counts, 1))
    count = _grow(nodes, lists, keys, wide, compact, is_category, min_leaf, n_log_n, *tallies, *scratch)
    nodes = nodes[: _prune(nodes[:count], np.zeros(count, np.int64))]
    return as_tree(nodes), classes[nodes["label"]]


@kernel
def _grow(
    nodes: Array,
    rows: Array,
    keys: Array,
    codes: Array,
    labels: Array,
    is_category: Array,
    min_leaf: int,
    n_log_n: Array,
    totals: Array,
    place: Array,
    below: Array,
    histograms: Array,
    in_bins: Array,
    filled: Array,
    cuts: Array,
) -> int:
    """Grow breadth-first, and return the number of nodes. The arrays from `totals` on are scratch."""
    number, count = np.int64(0), np.int64(1)
    while number < count:
        node, number = nodes[number], number + 1
        own = range(np.uint64(node.first), np.uint64(node.first + node.size))
        for label in range(len(totals)):
            totals[label] = 0
        for i in own:
            totals[labels[rows[0, i]]] += 1
        classes = right = np.int64(0)
        for label in range(len(totals)):
            if totals[label] > right:
                node.label, right = label, np.int64(totals[label])
            if totals[label]:
                place[label], totals[classes] = classes, totals[label]
                classes += 1
        node.errors = node.size * pessimistic_error(node.size, node.size - right)
        # A lone error cannot get a leaf to itself, so any cut around it would be pruned again.
        if node.size - right < min(2, min_leaf) or node.size < 2 * min_leaf or node.depth >= MAX_DEPTH:
            continue
        for start in range(0, len(is_category), LANES):
            for i in own:
                some, own_class = load(codes, rows[0, i] * codes.shape[1] + start, LANES), place[labels[rows[0, i]]]
                for j in range(LANES):
                    histograms[j, np.uint64(lane(some, j) * classes + own_class)] += 1
                    in_bins[j, lane(some, j)] += 1
            for j in range(LANES):
                bins = _list_filled(in_bins, j, filled)
                if start + j < len(is_category):
                    counted = (histograms[j], in_bins[j], filled, bins, totals, below, classes, node.size)
                    _best_cut(*counted, is_category[start + j], min_leaf, n_log_n, cuts[start + j])
                for at in range(bins):
                    in_bins[j, filled[at]] = 0
                    for cell in range(np.uint64(filled[at] * classes), np.uint64((filled[at] + 1) * classes)):
                        histograms[j, cell] = 0
        if _choose_feature(node, cuts):
            gather_codes(node, rows, codes, node.feature, keys)
            split_rows(node, nodes[count], nodes[count + 1], rows, keys)
            node.child = count
            count += 2
    return count  # type: ignore[return-value]


@subroutine
def _list_filled(in_bins: Array, row: int, filled: Array) -> int:
    count = 0
    for start in range(0, 256, 64):
        bits = as_bits(load(in_bins, row * 256 + start, 64) != 0)
        while bits:
            filled[np.uint64(count)] = start + first_bit(bits)
            bits, count = bits & bits - 1, count + 1
    return count


@subroutine
def _best_cut(
    histogram: Array,
    in_bin: Array,
    filled: Array,
    bins: int,
    totals: Array,
    below: Array,
    classes: int,
    count: int,
    categorical: bool,
    min_leaf: int,
    n_log_n: Array,
    cut: Array,
) -> None:
    """Put one feature's cut with the highest information gain into `cut`. Missing values try either side."""
    unsplit, best, tried, used = n_log_n[count], 0.0, 0, 0
    for label in range(classes):
        unsplit -= n_log_n[totals[label]]
    least = min_leaf if categorical else max(min_leaf, min(25, count // (10 * classes)))
    for low in range(1 if categorical or filled[0] else 2):
        inside, used = 0, used + bins - low
        for at in range(low, bins):
            code, carried = filled[np.uint64(at)], np.uint32(at > low and not categorical)
            inside = in_bin[np.uint64(code)] + inside * carried
            sides = left = n_log_n[np.uint64(inside)] + n_log_n[np.uint64(count - inside)]
            for label in range(classes):
                own = below[label] = np.uint32(histogram[np.uint64(code * classes + label)] + below[label] * carried)
                left -= n_log_n[own] + n_log_n[np.uint32(totals[label] - own)]
            if min(inside, count - inside) >= least:
                tried += 1
                if unsplit - left > best + 1e-9:
                    best, cut[INFORMATION] = unsplit - left, n_log_n[count] - sides
                    # Cutting halfway to the next value leaves room on both sides for unseen rows.
                    halfway = (code + filled[at + 1] - 1) // 2 if at + 1 < bins else code
                    cut[LOW], cut[HIGH] = code if categorical else low, code if categorical else halfway
    cut[GAIN] = best - CUT_WEIGHT * math.log2(max(1, min(tried, used - 1)))


@subroutine
def _choose_feature(node: Any, cuts: Array) -> bool:
    """The best gain ratio among the features of at least average gain.

    The ratio is to the root of the split's information, as the plain one peels off wrong labels in pairs.
    """
    total, gaining, best = 0.0, 0, 0.0
    for feature in range(len(cuts)):
        if cuts[feature, GAIN] > 1e-6:
            total, gaining = total + cuts[feature, GAIN], gaining + 1
    for feature in range(len(cuts)):
        gain = cuts[feature, GAIN]
        ratio = gain / math.sqrt(cuts[feature, INFORMATION])
        if gain > 1e-6 and gain * gaining >= total - 1e-6 and ratio > best + 1e-12:
            best, node.feature, node.low, node.high = ratio, feature, cuts[feature, LOW], cuts[feature, HIGH]
    return best > 0


@kernel
def _prune(nodes: Array, origin: Array) -> int:
    """Move the nodes that stay to the front, and return their number."""
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if node.child:
            below = nodes[node.child].errors + nodes[node.child + 1].errors
            if node.errors <= below + PRUNING_MARGIN:
                node.child = 0
            else:
                node.errors = below
    number, count = 0, 1
    while number < count:
        nodes[number] = nodes[origin[number]]
        node, number = nodes[number], number + 1
        if node.child:
            origin[count], origin[count + 1], node.child = node.child, node.child + 1, count
            count += 2
    return count
