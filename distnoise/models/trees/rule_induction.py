"""Rule lists in the manner of C4.5rules: a tree's paths, made more general, thinned out and put in order.

Sets of rows are bits in 64-bit words.
"""

import math

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import count_bits
from distnoise.models.trees.pruning import MAX_DEPTH, grow_pruned_tree, pessimistic_error
from distnoise.models.trees.rule_lists import RuleList, no_rules
from distnoise.models.trees.tree import branches

MIN_LEAF = 2
MOST_LEAVES = 2000


def induce_rules(codes: Array, labels: Array, is_category: Array, min_rows: int = 1) -> RuleList:
    """A row counts for the first rule that it meets, and every rule has at least `min_rows` of them."""
    min_leaf = max(MIN_LEAF, min_rows, len(labels) // (2 * MOST_LEAVES))
    if len(labels) < 2 * min_leaf:
        return no_rules()
    tree, commonest = grow_pruned_tree(codes, labels, is_category, min_leaf)
    if len(tree.nodes) == 1:
        return no_rules()

    # Each node but the root stands for one condition: the branch that leads to it.
    parents, conditions = branches(tree.nodes)
    by_branch = _rows_meeting(np.ascontiguousarray(codes.T), conditions)
    leaves = np.flatnonzero(tree.is_leaf)
    classes, rule_class = np.unique(commonest[leaves], return_inverse=True)
    of_class = np.array([_as_bits(labels == label) for label in classes])
    paths, error = np.zeros((len(leaves), MAX_DEPTH), np.int64), np.empty(len(leaves))
    covers, scratch = (np.empty((count, of_class.shape[1]), np.uint64) for count in (len(leaves), 2))
    _generalise(leaves, parents, by_branch, of_class, rule_class, paths, covers, error, scratch[0])

    in_class = np.bitwise_count(of_class).sum(axis=1, dtype=np.int64)
    useful = paths.any(axis=1) & (error < 1 - (in_class[rule_class] + 1) / (len(labels) + 2))
    ranked = np.argsort(error, kind="stable")
    candidates = [ranked[useful[ranked] & (rule_class[ranked] == own)] for own in range(len(classes))]
    chosen = []
    for own, rules in enumerate(candidates):
        _select_rules(
            covers[rules], of_class[own], len(labels), in_class[own], kept := np.ones(len(rules), bool), *scratch
        )
        chosen.append(rules[kept])
    order = _order_rules(chosen, covers, of_class)
    counts = _first_match_counts(covers[order], of_class[rule_class[order]], min_rows)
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
    meeting = np.tile(everything, (len(conditions), 1))
    for node, (feature, low, high, _) in zip(range(1, len(conditions), 2), conditions[1::2].tolist(), strict=True):
        meeting[node] = _as_bits(columns[feature] - np.uint8(low) <= high - low)
    meeting[2::2] ^= meeting[1::2]
    return meeting


def _order_rules(chosen: list[Array], covers: Array, of_class: Array) -> Array:
    """Order rules class by class; next comes the class whose rules are wrong on the fewest rows not yet matched."""
    matched = np.array([np.bitwise_or.reduce(covers[rules], axis=0) for rules in chosen])
    wrong, waiting, order = matched & ~of_class, list(range(len(chosen))), []
    while waiting:
        label = waiting.pop(int(np.bitwise_count(wrong[waiting]).sum(axis=1).argmin()))
        wrong &= ~matched[label]
        order.append(chosen[label])
    return np.concatenate(order)


def _first_match_counts(covers: Array, wanted: Array, min_rows: int) -> Array:
    """(rules, 2): the rows that a rule is first to match, and how many it gets right. Zeros if under `min_rows`."""
    counts = np.zeros((len(covers), 2), np.int64)
    _count_first_matches(covers, wanted, min_rows, np.zeros(covers.shape[1], np.uint64), counts)
    return counts


@kernel
def _count_first_matches(covers: Array, wanted: Array, min_rows: int, taken: Array, counts: Array) -> None:
    for rule in range(len(covers)):
        covered = right = 0
        for word in range(len(taken)):
            first = covers[rule, word] & ~taken[word]
            covered, right = covered + count_bits(first), right + count_bits(first & wanted[rule, word])
        if covered >= min_rows:
            counts[rule, 0], counts[rule, 1] = covered, right
            for word in range(len(taken)):
                taken[word] |= covers[rule, word]


@kernel
def _generalise(
    leaves: Array,
    parents: Array,
    by_branch: Array,
    of_class: Array,
    rule_class: Array,
    paths: Array,
    covers: Array,
    error: Array,
    near: Array,
) -> None:
    """Drop conditions from each leaf's path while that does not raise its error.

    Gives, for each rule: its nodes from the root down, among zeros; its rows; and its pessimistic error.
    """
    count, words = covers.shape
    for rule in range(count):
        path, meets, wanted = paths[rule], covers[rule], of_class[rule_class[rule]]
        top, node = MAX_DEPTH, leaves[rule]
        while node > 0:
            top -= 1
            path[top], node = node, parents[node]
        while True:
            # `near` are the rows that fail just one condition: dropping it adds those that fail it.
            for word in range(words):
                meets[word], near[word] = by_branch[0, word], 0
            for node in path[top:]:
                if node:
                    branch = by_branch[node]
                    for word in range(words):
                        near[word] = near[word] & branch[word] | meets[word] & ~branch[word]
                        meets[word] &= branch[word]
            rows, hits = 0, 0
            for word in range(words):
                rows, hits = rows + count_bits(meets[word]), hits + count_bits(meets[word] & wanted[word])
            error[rule] = pessimistic_error(rows, rows - hits)
            dropped, lowest = -1, 2.0
            for step in range(top, MAX_DEPTH):
                if path[step]:
                    branch, more, more_hits = by_branch[path[step]], 0, 0
                    for word in range(words):
                        added = near[word] & ~branch[word]
                        more, more_hits = more + count_bits(added), more_hits + count_bits(added & wanted[word])
                    without = pessimistic_error(rows + more, rows + more - hits - more_hits)
                    harmless = without <= error[rule] or more_hits * rows >= hits * more
                    if harmless and without < lowest:
                        dropped, lowest = step, without
            if dropped < 0:
                break
            path[dropped] = 0


@subroutine
def _bits_to_choose(rows: int, some: int) -> float:
    return (math.lgamma(rows + 1.0) - math.lgamma(some + 1.0) - math.lgamma(rows - some + 1.0)) / math.log(2.0)


@kernel
def _select_rules(
    covers: Array, wanted: Array, rows: int, in_class: int, chosen: Array, once: Array, again: Array
) -> None:
    """Choose a class's rules by minimum description length of their exceptions, climbing from all of them.

    C4.5rules also charges for the rules' own bits, which among wrong labels drops long but broad rules.
    """
    count, words = covers.shape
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
            matched, hits = matched + count_bits(once[word]), hits + count_bits(once[word] & wanted[word])
        exceptions = _bits_to_choose(matched, hits) + _bits_to_choose(rows - matched, in_class - hits)
        toggled, best = -1, -1e-6
        for rule in range(count):
            sign, others = (-1, again) if chosen[rule] else (1, once)
            new_matched, new_hits = matched, hits
            for word in range(words):
                alone = covers[rule, word] & ~others[word]
                new_matched += sign * count_bits(alone)
                new_hits += sign * count_bits(alone & wanted[word])
            change = _bits_to_choose(new_matched, new_hits) - exceptions
            change += _bits_to_choose(rows - new_matched, in_class - new_hits)
            if change <= best:
                toggled, best = rule, change
        if toggled < 0:
            return
        chosen[toggled] = not chosen[toggled]
