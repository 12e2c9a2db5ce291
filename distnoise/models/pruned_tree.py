"""A tree in the manner of C4.5, with two-way cuts: gain ratio, then pessimistic pruning."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.trees import Tree, leaf, pack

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
    spread = DEVIATE * float(np.sqrt(wrong * (1 - wrong / rows) + DEVIATE**2 / 4))
    return (wrong + DEVIATE**2 / 2 + spread) / (rows + DEVIATE**2)


def grow_pruned_tree(columns: Array, labels: Array, is_category: Array, min_leaf: int) -> tuple[Tree, Array]:
    """From (features, rows) bytes: the tree, and the commonest label under each of its nodes."""
    counts = np.arange(len(labels) + 1)
    n_log_n = counts * np.log2(np.maximum(counts, 1))
    classes, compact = np.unique(labels, return_inverse=True)
    nodes, rows, commonest = _grow(columns, compact.astype(np.uint32), len(classes), is_category, min_leaf, n_log_n)
    return Tree(nodes, rows), classes[commonest]


@kernel
def _grow(
    columns: Array, labels: Array, n_classes: int, is_category: Array, min_leaf: int, n_log_n: Array
) -> tuple[Array, Array, Array]:
    most = 2 * (len(labels) // min_leaf) + 1
    first, size, depth = np.zeros(most, np.int64), np.zeros(most, np.int64), np.zeros(most, np.int64)
    child, commonest, cuts = np.zeros(most, np.int64), np.zeros(most, np.int64), np.zeros((most, 3), np.int64)
    expected_errors = np.zeros(most)
    rows, spare = np.empty(len(labels), np.uint32), np.empty(len(labels), np.uint32)
    for row in range(len(labels)):
        rows[row] = row
    totals, place = np.zeros(n_classes, np.int64), np.zeros(n_classes, np.int64)
    histogram = np.zeros(256 * n_classes, np.int32)
    size[0], node, count = len(labels), 0, 1
    while node < count:
        own = rows[first[node] : first[node] + size[node]]
        for label in range(n_classes):
            totals[label] = 0
        for row in own:
            totals[labels[row]] += 1
        present, right = 0, 0
        for label in range(n_classes):
            if totals[label] > right:
                commonest[node], right = label, totals[label]
            if totals[label]:
                place[label], totals[present] = present, totals[label]
                present += 1
        expected_errors[node] = len(own) * pessimistic_error(len(own), len(own) - right)
        if present > 1 and len(own) >= 2 * min_leaf and depth[node] < MAX_DEPTH:
            for i in range(len(own)):
                spare[i] = place[labels[own[i]]]
            cut = cuts[node]
            if _best_cut(columns, own, spare, totals[:present], is_category, min_leaf, n_log_n, histogram, cut):
                # Both sides keep their order, so that a node's rows are read from memory in one direction.
                inside, outside = 0, 0
                for row in own:
                    meets = cut[1] <= columns[cut[0], row] <= cut[2]
                    own[inside] = spare[outside] = row
                    inside, outside = inside + meets, outside + 1 - meets
                for i in range(outside):
                    own[inside + i] = spare[i]
                first[count], size[count] = first[node], inside
                first[count + 1], size[count + 1] = first[node] + inside, outside
                depth[count] = depth[count + 1] = depth[node] + 1
                child[node] = count
                count += 2
        node += 1

    for node in range(count - 1, -1, -1):
        if child[node]:
            below = expected_errors[child[node]] + expected_errors[child[node] + 1]
            if expected_errors[node] <= below + PRUNING_MARGIN:
                child[node] = 0
            else:
                expected_errors[node] = below
    origin, nodes = np.zeros(count, np.int64), np.empty(count, np.uint64)
    node, count = 0, 1
    while node < count:
        old = origin[node]
        nodes[node], size[node], commonest[node] = leaf(node), size[old], commonest[old]
        if child[old]:
            nodes[node] = pack(cuts[old, 0], cuts[old, 1], cuts[old, 2], count)
            origin[count], origin[count + 1] = child[old], child[old] + 1
            count += 2
        node += 1
    return nodes[:count], size[:count], commonest[:count]


@kernel
def _best_cut(
    columns: Array,
    rows: Array,
    labels: Array,
    totals: Array,
    is_category: Array,
    min_leaf: int,
    n_log_n: Array,
    histogram: Array,
    cut: Array,
) -> bool:
    """Put (feature, low, high) into `cut`: the best gain ratio among the features of at least average gain.

    The ratio is to the root of the split's information, as the plain one peels off wrong labels in pairs.
    `labels` are those of `rows`, in their order. `histogram` is all zeros before and after.
    """
    count, classes = len(rows), len(totals)
    unsplit = n_log_n[count]
    for label in range(classes):
        unsplit -= n_log_n[totals[label]]
    found = np.zeros((len(columns), 4))
    in_bin, below = np.zeros(256, np.int32), np.zeros(classes, np.int64)
    gain_sum, gaining = 0.0, 0
    for feature in range(len(columns)):
        column, highest = columns[feature], 0
        for i in range(count):
            code = column[rows[i]]
            histogram[np.uint32(code * classes + labels[i])] += 1
            in_bin[code] += 1
            highest = max(highest, code)
        named = is_category[feature]
        least = min_leaf if named else max(min_leaf, min(25, count // (10 * classes)))
        best, tried, used = 0.0, 0, 0
        # Missing numbers are tried on either side of the cut.
        for low in range(1 if named or in_bin[0] == 0 else 2):
            inside, code = 0, low - 1
            while code < highest:
                code += 1
                if in_bin[code] == 0:
                    continue
                used += 1
                fresh = named or inside == 0
                inside = in_bin[code] + (0 if fresh else inside)
                left = n_log_n[inside] + n_log_n[count - inside]
                for label in range(classes):
                    below[label] = histogram[np.uint32(code * classes + label)] + (0 if fresh else below[label])
                    left -= n_log_n[np.uint32(below[label])] + n_log_n[np.uint32(totals[label] - below[label])]
                if min(inside, count - inside) >= least:
                    tried += 1
                    if unsplit - left > best + 1e-9:
                        best, high = unsplit - left, code
                        if not named:
                            # Cutting halfway to the next value leaves room on both sides for unseen rows.
                            following = code + 1
                            while following < highest and in_bin[following] == 0:
                                following += 1
                            high = (code + following - 1) // 2
                        found[feature, 1], found[feature, 2] = code if named else low, high
                        found[feature, 3] = np.sqrt(n_log_n[count] - n_log_n[inside] - n_log_n[count - inside])
        for code in range(highest + 1):
            if in_bin[code]:
                in_bin[code] = 0
                for label in range(classes):
                    histogram[np.uint32(code * classes + label)] = 0
        gain = best - CUT_WEIGHT * np.log2(max(1, min(tried, used - 1)))
        if gain > 1e-6:
            found[feature, 0] = gain
            gain_sum, gaining = gain_sum + gain, gaining + 1
    best_ratio = 0.0
    for feature in range(len(columns)):
        gain = found[feature, 0]
        if gain > 0 and gain * gaining >= gain_sum - 1e-6 and gain / found[feature, 3] > best_ratio + 1e-12:
            best_ratio = gain / found[feature, 3]
            cut[0], cut[1], cut[2] = feature, found[feature, 1], found[feature, 2]
    return best_ratio > 0
