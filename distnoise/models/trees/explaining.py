"""Reasons for verdicts: each node of some shallow trees is a rule with class counts, and a row gets its best one."""

from functools import cached_property

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.trees.tree import Condition, Forest, branches, is_leaf, unpack

COST_OF_A_CONDITION = 0.025


class RuleBook:
    def __init__(self, forest: Forest, cells: Array, counts: Array, n_classes: int) -> None:
        """`counts` are the rows in each of the `cells`, which are numbered leaf * classes + class."""
        by_leaf = np.zeros((len(forest.nodes), n_classes), np.int32)
        by_leaf.reshape(-1)[cells] = counts
        self.counts = forest.with_inner_nodes(by_leaf)
        self.rows = self.counts.sum(axis=1)
        self._forest = forest
        self._parents, self._branches = branches(forest.nodes)

    def conditions(self, node: int) -> list[Condition]:
        """What a row must meet to reach `node`, from the root down."""
        path = []
        while self._parents[node] >= 0:
            path.append(Condition(*self._branches[node].tolist()))
            node = self._parents[node]
        return path[::-1]

    def importance(self, n_features: int) -> Array:
        """The fall in Gini impurity that each feature's cuts bring, beyond what a cut brings by chance."""
        purity = np.sum(self.counts.astype(np.float64) ** 2, axis=1) / np.maximum(self.rows, 1)
        inner = np.flatnonzero(~is_leaf(self._forest.nodes))
        feature, _, _, first = unpack(self._forest.nodes[inner])
        chance = 1 - purity[inner] / np.maximum(self.rows[inner], 1)
        return np.bincount(feature, purity[first] + purity[first + 1] - purity[inner] - chance, n_features).clip(0)

    def strongest(self, codes: Array, given: Array, other: Array) -> Array:
        """For each row, the node on its paths in which class `other` most clearly outnumbers class `given`."""
        best, leaves = np.zeros(len(codes), np.int64), self._forest.leaves(codes)
        _strongest(leaves, self._parents, self.counts, *self._scales_and_costs, given, other, best)
        return best

    @cached_property
    def _scales_and_costs(self) -> tuple[Array, Array]:
        depths, above = np.zeros(len(self.rows), np.float32), self._parents
        while (above >= 0).any():
            depths += above >= 0
            above = np.where(above >= 0, self._parents[above], -1)
        return 1 / (self.rows + 8), depths * COST_OF_A_CONDITION


@kernel
def _strongest(
    leaves: Array, parents: Array, counts: Array, scales: Array, costs: Array, given: Array, other: Array, best: Array
) -> None:
    for row in range(len(best)):
        most = -np.inf
        for tree in range(len(leaves)):
            node = np.int64(leaves[tree, row])
            while parents[node] >= 0:
                lead = (counts[node, other[row]] - counts[node, given[row]]) * scales[node] - costs[node]
                if lead > most:
                    most, best[row] = lead, node
                node = parents[node]
