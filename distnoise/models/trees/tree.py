"""Trees of rules on binned bytes, and routing rows through them.

A node is one 64-bit word: a feature, a range of codes, and its first child. A row whose code lies in the range goes
to the first child, any other row to the second. A leaf is its own first child and its range holds every code, so that
rows can be routed in step without a test for leaves.
"""

from collections.abc import Sequence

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
        return is_leaf(self.nodes)


class Condition(msgspec.Struct, frozen=True):
    """`low <= codes[feature] <= high`, or its opposite."""

    feature: int
    low: int
    high: int
    inside: bool = True


_PLACE_VALUES = np.array([1 << 16, 1 - (1 << 8), 1 << 8, 1 << 32])


def pack(fields: Array) -> Array:
    """Node words from (nodes, 4) of feature, low, high and first child. A first child of 0 marks a leaf."""
    inner = fields @ _PLACE_VALUES
    return np.where(fields[:, 3], inner, np.arange(0xFF00, len(inner) << 32, 1 << 32)).view(np.uint64)


def stump() -> Tree:
    """The tree that is a single leaf."""
    return Tree(np.array([0xFF00], np.uint64), np.zeros(1, np.int32))


def unpack(nodes: Array) -> tuple[Array, Array, Array, Array]:
    """(feature, low, high, first child) of each node."""
    words = nodes.astype(np.int64)
    return words >> 16 & 0xFFFF, words & 0xFF, (words & 0xFF) + (words >> 8 & 0xFF), words >> 32


def is_leaf(nodes: Array) -> Array:
    leaf: Array = unpack(nodes)[3] == np.arange(len(nodes))
    return leaf


def branches(nodes: Array) -> tuple[Array, Array]:
    """Each node's parent, -1 for a root, and the (nodes, 4) fields of the `Condition` that leads to it from there."""
    inner, parents = np.flatnonzero(~is_leaf(nodes)), np.full(len(nodes), -1)
    first = unpack(nodes[inner])[3]
    parents[first] = parents[first + 1] = inner
    feature, low, high, first = unpack(nodes[parents])
    return parents, np.column_stack([feature, low, high, first == np.arange(len(nodes))])


class Forest:
    """Trees laid end to end. Node `i` of tree `t` is number `starts[t] + i`."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        self.starts = np.r_[0, np.cumsum(sizes)]
        nodes = np.concatenate([np.empty(0, np.uint64), *(tree.nodes for tree in trees)])
        self.nodes = nodes + (np.repeat(self.starts[:-1], sizes).astype(np.uint64) << np.uint64(32))

    def leaves(self, codes: Array) -> Array:
        """(trees, rows) numbers of the leaves that the rows reach."""
        return self.descend(np.repeat(self.starts[:-1, None].astype(np.uint32), len(codes), axis=1), codes)

    def descend(self, at: Array, codes: Array) -> Array:
        """Move (any, rows) uint32 node numbers down to their leaves, in place if they lie in order."""
        at = np.ascontiguousarray(at)
        _descend(self.nodes, at.reshape(-1), len(at), codes.reshape(-1), *codes.shape)
        return at

    def with_inner_nodes(self, by_leaf: Array) -> Array:
        """Fill in each inner node as the sum of its children."""
        totals = by_leaf.copy()
        _sum_upward(self.nodes, totals)
        return totals


ROUTE_ROWS = 128


@kernel
def _descend(nodes: Array, at: Array, trees: int, codes: Array, rows: int, width: int) -> None:
    for start in range(0, rows, 16 * ROUTE_ROWS):
        for tree in range(trees):
            for first in range(start, min(start + 16 * ROUTE_ROWS, rows), ROUTE_ROWS):
                # Rows move in step, so that no load waits for another. The bound guards against a malformed tree.
                begin, end = np.uint64(tree * rows + first), np.uint64(tree * rows + min(first + ROUTE_ROWS, rows))
                for _ in range(256):
                    moving, offset = 0, first * width
                    for i in range(begin, end):
                        word = np.int64(nodes[at[i]])
                        code = codes[np.uint64(offset + (word >> 16 & 0xFFFF))]
                        at[i] = (word >> 32) + (np.uint8(code - word) > np.uint8(word >> 8))
                        moving |= ~word  # type: ignore[assignment]
                        offset += width
                    if not moving & 0xFF00:
                        break


@kernel
def _sum_upward(nodes: Array, totals: Array) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        first = np.int64(nodes[node]) >> 32
        if first != node:
            for column in range(totals.shape[1]):
                totals[node, column] = totals[first, column] + totals[first + 1, column]
