"""Trees of rules on binned bytes, and routing rows through them.

A node is one 64-bit word: a feature, a range of codes, and its first child. A row whose code lies in the range goes
to the first child, any other row to the second. A leaf is its own first child and its range holds every code, so that
rows can be routed in step without a test for leaves.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from distnoise.models.kernel import Array, kernel


class Tree(msgspec.Struct, frozen=True):
    nodes: Array
    """uint64, root first; children come after their parent. See `pack`."""
    rows: Array
    """For each node, how many of the rows that the tree was grown on it covers."""

    @property
    def is_leaf(self) -> Array:
        leaf: Array = unpack(self.nodes)[3] == np.arange(len(self.nodes))
        return leaf

    def parents(self) -> Array:
        """Each node's parent; -1 for the root."""
        inner = np.flatnonzero(~self.is_leaf)
        first = unpack(self.nodes[inner])[3]
        parents = np.full(len(self.nodes), -1)
        parents[first] = parents[first + 1] = inner
        return parents

    def conditions(self, node: int) -> list["Condition"]:
        """What a row must meet to reach `node`, from the root down."""
        parents, path = self.parents(), []
        while (parent := int(parents[node])) >= 0:
            feature, low, high, first = map(int, unpack(self.nodes[parent]))
            path.append(Condition(feature, low, high, inside=node == first))
            node = parent
        return path[::-1]


class Condition(msgspec.Struct, frozen=True):
    """`low <= codes[feature] <= high`, or its opposite."""

    feature: int
    low: int
    high: int
    inside: bool = True


@kernel
def pack(feature: int, low: int, high: int, first_child: int) -> np.uint64:
    return np.uint64(first_child << 32 | feature << 16 | (high - low) << 8 | low)


@kernel
def leaf(node: int) -> np.uint64:
    return pack(0, 0, 255, node)


def stump() -> Tree:
    """The tree without a condition."""
    return Tree(np.array([0xFF00], np.uint64), np.zeros(1, np.int32))


def unpack(nodes: Array) -> tuple[Array, Array, Array, Array]:
    """(feature, low, high, first child) of each node."""
    words = nodes.astype(np.int64)
    return words >> 16 & 0xFFFF, words & 0xFF, (words & 0xFF) + (words >> 8 & 0xFF), words >> 32


class Forest:
    """Trees laid end to end. Node `i` of tree `t` is number `starts[t] + i`."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = list(trees)
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        self.starts = np.r_[0, np.cumsum(sizes)]
        nodes = np.concatenate([np.empty(0, np.uint64), *(tree.nodes for tree in trees)])
        self.nodes = nodes + (np.repeat(self.starts[:-1], sizes).astype(np.uint64) << np.uint64(32))

    def leaves(self, codes: Array) -> Array:
        """(trees, rows) numbers of the leaves that the rows reach."""
        return self.descend(np.repeat(self.starts[:-1, None].astype(np.uint32), len(codes), axis=1), codes)

    def descend(self, at: Array, codes: Array) -> Array:
        """Move (any, rows) uint32 node numbers down to their leaves, in place."""
        _descend(self.nodes, at, codes)
        return at

    def with_inner_nodes(self, by_leaf: Array) -> Array:
        """Fill in each inner node as the sum of its children."""
        totals = by_leaf.copy()
        _sum_upward(self.nodes, totals)
        return totals


ROUTE_ROWS = 128


@kernel
def _descend(nodes: Array, at: Array, codes: Array) -> None:
    flat, (rows, width) = codes.reshape(-1), codes.shape
    for start in range(0, rows, 16 * ROUTE_ROWS):
        for tree in range(at.shape[0]):
            for first in range(start, min(start + 16 * ROUTE_ROWS, rows), ROUTE_ROWS):
                # Rows move in step, so that no load waits for another. The bound guards against a malformed tree.
                own = at[tree, first : first + ROUTE_ROWS]
                for _ in range(256):
                    moving, offset = np.uint64(0), np.uint64(first * width)
                    for i in range(len(own)):
                        word = nodes[own[i]]
                        code = flat[offset + (word >> np.uint64(16) & np.uint64(0xFFFF))]
                        outside = np.uint8(code - np.uint8(word)) > np.uint8(word >> np.uint64(8))
                        own[i] = (word >> np.uint64(32)) + np.uint64(outside)
                        moving |= ~word
                        offset += np.uint64(width)
                    if not moving & np.uint64(0xFF00):
                        break


@kernel
def split_rows(rows: Array, codes: Array, feature: int, low: int, high: int) -> int:
    """Reorder `rows` so that those inside the range come first, and return how many they are."""
    inside: Any = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i] = rows[inside]
        rows[inside] = row
        inside += np.uint8(codes[row, feature] - low) <= high - low
    return int(inside)


@kernel
def _sum_upward(nodes: Array, totals: Array) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        first = np.int64(nodes[node] >> np.uint64(32))
        if first != node:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[first, column] + totals[first + 1, column]
