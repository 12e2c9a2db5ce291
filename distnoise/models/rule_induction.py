"""Rule lists in the manner of C4.5rules: a tree's paths, made more general, thinned out and put in order.

Sets of rows are bits in 64-bit words.
"""

import math

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.pruned_tree import MAX_DEPTH, grow_pruned_tree, pessimistic_error
from distnoise.models.rule_lists import RuleList, no_rules
from distnoise.models.trees import unpack

MIN_LEAF = 2
MOST_LEAVES = 2000


def induce_rules(codes: Array, labels: Array, is_category: Array, min_rows: int = 1) -> RuleList:
    """A row counts for the first rule that it meets, and every rule has at least `min_rows` of them."""
    min_leaf = max(MIN_LEAF, min_rows, len(labels) // (2 * MOST_LEAVES))
    if len(labels) < 2 * min_leaf:
        return no_rules()
    columns = np.ascontiguousarray(codes.T)
    tree, commonest = grow_pruned_tree(columns, labels, is_category, min_leaf)
    if len(tree.nodes) == 1:
        return no_rules()

    # Each node but the root stands for one condition: the branch that leads to it.
    parents = tree.parents()
    feature, low, high, first_child = unpack(tree.nodes[parents])
    conditions = np.column_stack([feature, low, high, first_child == np.arange(len(parents))])
    branches = _rows_meeting(columns, conditions)
    leaves = np.flatnonzero(tree.is_leaf)
    classes, rule_class = np.unique(commonest[leaves], return_inverse=True)
    of_class = np.array([_as_bits(labels == label) for label in classes])
    paths, covers, error = _generalise(leaves, parents, branches, of_class, rule_class)

    in_class = np.bitwise_count(of_class).sum(axis=1, dtype=np.int64)
    useful = paths.any(axis=1) & (error < 1 - (in_class[rule_class] + 1) / (len(labels) + 2))
    ranked = np.argsort(error, kind="stable")
    candidates = [ranked[useful[ranked] & (rule_class[ranked] == own)] for own in range(len(classes))]
    chosen = [
        rules[_choose(covers[rules], of_class[own], len(labels), in_class[own])] for own, rules in enumerate(candidates)
    ]
    order = _in_order(chosen, covers, of_class)
    counts = _credit(covers[order], of_class[rule_class[order]], min_rows)
    order, counts = order[counts[:, 0] > 0], counts[counts[:, 0] > 0]
    position, step = np.nonzero(paths[order])
    rules = np.column_stack([classes[rule_class[order]], counts])
    return rules, np.column_stack([position, conditions[paths[order][position, step]]])


def _as_bits(mask: Array) -> Array:
    packed = np.zeros(-(-len(mask) // 64) * 8, np.uint8)
    packed[: -(-len(mask) // 8)] = np.packbits(mask)
    return packed.view(np.uint64)


def _rows_meeting(columns: Array, conditions: Array) -> Array:
    """(nodes, words). Siblings lie side by side, and the root holds every row."""
    everything = _as_bits(np.ones(columns.shape[1], bool))
    branches = np.tile(everything, (len(conditions), 1))
    for node, (feature, low, high, _) in zip(range(1, len(conditions), 2), conditions[1::2].tolist(), strict=True):
        branches[node] = _as_bits(columns[feature] - np.uint8(low) <= high - low)
    branches[2::2] ^= branches[1::2]
    return branches


def _in_order(chosen: list[Array], covers: Array, of_class: Array) -> Array:
    """Class by class; next comes the one whose rules are wrong on the fewest rows not yet taken."""
    matched = np.array([np.bitwise_or.reduce(covers[rules], axis=0) for rules in chosen])
    wrong, waiting, order = matched & ~of_class, list(range(len(chosen))), []
    while waiting:
        label = waiting.pop(int(np.bitwise_count(wrong[waiting]).sum(axis=1).argmin()))
        wrong &= ~matched[label]
        order.append(chosen[label])
    return np.concatenate(order)


def _credit(covers: Array, wanted: Array, min_rows: int) -> Array:
    """(rules, 2) rows that a rule is the first to match, and the right ones. With too few it takes none."""
    taken, counts = np.zeros(covers.shape[1], np.uint64), np.zeros((len(covers), 2), np.int64)
    for rule, rows in enumerate(covers):
        first = rows & ~taken
        if (covered := np.bitwise_count(first).sum()) >= min_rows:
            counts[rule] = covered, np.bitwise_count(first & wanted[rule]).sum()
            taken |= first
    return counts


@kernel
def _ones(word: np.uint64) -> int:
    """The compiler knows this idiom, and uses the processor's own instruction."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + (word >> np.uint64(2) & np.uint64(0x3333333333333333))
    word = word + (word >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(word * np.uint64(0x0101010101010101) >> np.uint64(56))  # type: ignore[return-value]


@kernel
def _generalise(
    leaves: Array, parents: Array, branches: Array, of_class: Array, rule_class: Array
) -> tuple[Array, Array, Array]:
    """Drop conditions from each leaf's path while that does not raise its error.

    Returns, for each rule: its nodes from the root down, among zeros; its rows; and its pessimistic error.
    """
    count, words = len(leaves), branches.shape[1]
    paths, covers = np.zeros((count, MAX_DEPTH), np.int64), np.empty((count, words), np.uint64)
    error = np.zeros(count)
    near = np.empty(words, np.uint64)
    for rule in range(count):
        path, meets, wanted = paths[rule], covers[rule], of_class[rule_class[rule]]
        top, node = MAX_DEPTH, leaves[rule]
        while node > 0:
            top -= 1
            path[top], node = node, parents[node]
        while True:
            # `near` are the rows that fail just one condition: dropping it adds those that fail it.
            for word in range(words):
                meets[word], near[word] = branches[0, word], 0
            for node in path[top:]:
                if node:
                    branch = branches[node]
                    for word in range(words):
                        near[word] = near[word] & branch[word] | meets[word] & ~branch[word]
                        meets[word] &= branch[word]
            rows, hits = 0, 0
            for word in range(words):
                rows, hits = rows + _ones(meets[word]), hits + _ones(meets[word] & wanted[word])
            error[rule] = pessimistic_error(rows, rows - hits)
            dropped, lowest = -1, 2.0
            for step in range(top, MAX_DEPTH):
                if path[step]:
                    branch, more, more_hits = branches[path[step]], 0, 0
                    for word in range(words):
                        added = near[word] & ~branch[word]
                        more, more_hits = more + _ones(added), more_hits + _ones(added & wanted[word])
                    without = pessimistic_error(rows + more, rows + more - hits - more_hits)
                    harmless = without <= error[rule] or more_hits * rows >= hits * more
                    if harmless and without < lowest:
                        dropped, lowest = step, without
            if dropped < 0:
                break
            path[dropped] = 0
    return paths, covers, error


@kernel
def _bits_to_choose(rows: int, some: int) -> float:
    return (math.lgamma(rows + 1.0) - math.lgamma(some + 1.0) - math.lgamma(rows - some + 1.0)) / math.log(2.0)


@kernel
def _choose(covers: Array, wanted: Array, rows: int, in_class: int) -> Array:
    """Which of one class's rules leave the exceptions that take the fewest bits: a climb from all of them.

    C4.5rules also charges for the rules' own bits, which among wrong labels drops long but broad rules.
    """
    count, words = covers.shape
    chosen = np.ones(count, np.bool_)
    once, again = np.empty(words, np.uint64), np.empty(words, np.uint64)
    while True:
        for word in range(words):
            once[word] = again[word] = 0
        for rule in range(count):
            if chosen[rule]:
                for word in range(words):
                    again[word] |= once[word] & covers[rule, word]
                    once[word] |= covers[rule, word]
        matched, hits = 0, 0
        for word in range(words):
            matched, hits = matched + _ones(once[word]), hits + _ones(once[word] & wanted[word])
        exceptions = _bits_to_choose(matched, hits) + _bits_to_choose(rows - matched, in_class - hits)
        toggled, best = -1, -1e-6
        for rule in range(count):
            sign, others = (-1, again) if chosen[rule] else (1, once)
            new_matched, new_hits = matched, hits
            for word in range(words):
                alone = covers[rule, word] & ~others[word]
                new_matched += sign * _ones(alone)
                new_hits += sign * _ones(alone & wanted[word])
            change = _bits_to_choose(new_matched, new_hits) - exceptions
            change += _bits_to_choose(rows - new_matched, in_class - new_hits)
            if change <= best:
                toggled, best = rule, change
        if toggled < 0:
            return chosen
        chosen[toggled] = not chosen[toggled]
