"""Every node of some shallow trees as a rule with class counts, and the choice of the most telling one."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.trees import Condition, Forest, unpack

COST_OF_A_CONDITION = 0.025


class RuleBook:
    def __init__(self, forest: Forest, cells: Array, counts: Array, n_classes: int) -> None:
        """`cells` is leaf * classes + class."""
        by_leaf = np.zeros((len(forest.nodes), n_classes), np.int32)
        by_leaf.reshape(-1)[cells] = counts
        self.counts = forest.with_inner_nodes(by_leaf)
        self.rows = self.counts.sum(axis=1)
        self._forest = forest
        self._fields = unpack(forest.nodes)
        first = self._fields[3]
        self._inner = np.flatnonzero(first != np.arange(len(first)))
        self._parents = np.full(len(first), -1)
        self._parents[first[self._inner]] = self._parents[first[self._inner] + 1] = self._inner

    def conditions(self, node: int) -> list[Condition]:
        path = []
        while (parent := int(self._parents[node])) >= 0:
            feature, low, high, first = (int(field[parent]) for field in self._fields)
            path.append(Condition(feature, low, high, inside=node == first))
            node = parent
        return path[::-1]

    def importance(self, n_features: int) -> Array:
        """The fall in Gini impurity that each feature's cuts bring, beyond what a cut brings by chance."""
        purity = np.sum(self.counts.astype(np.float64) ** 2, axis=1) / np.maximum(self.rows, 1)
        feature, first = self._fields[0][self._inner], self._fields[3][self._inner]
        chance = 1 - purity[self._inner] / np.maximum(self.rows[self._inner], 1)
        gains = purity[first] + purity[first + 1] - purity[self._inner] - chance
        return np.bincount(feature, gains, n_features).clip(0)

    def strongest(self, codes: Array, given: Array, other: Array) -> Array:
        """For each row, the node on its paths where class `other` most surely leads class `given`."""
        return _strongest(self._forest.leaves(codes), self._parents, self.counts, self.rows, given, other)


@kernel
def _strongest(leaves: Array, parents: Array, counts: Array, rows: Array, given: Array, other: Array) -> Array:
    cost, inverse = np.zeros(len(parents), np.float32), np.empty(len(parents), np.float32)
    for rule in range(len(parents)):
        cost[rule] = cost[parents[rule]] + COST_OF_A_CONDITION if parents[rule] >= 0 else 0
        inverse[rule] = 1 / (rows[rule] + 8)
    best = np.zeros(leaves.shape[1], np.int64)
    for row in range(leaves.shape[1]):
        most = -np.inf
        for tree in range(leaves.shape[0]):
            node = np.int64(leaves[tree, row])
            while parents[node] >= 0:
                lead = (counts[node, other[row]] - counts[node, given[row]]) * inverse[node] - cost[node]
                if lead > most:
                    most, best[row] = lead, node
                node = parents[node]
    return best
