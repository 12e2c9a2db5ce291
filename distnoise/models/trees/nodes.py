"""A tree while a kernel grows it: a table of nodes, each owning `size` entries of a list of rows from `first` on."""

from typing import Any

import numpy as np

from distnoise.models.kernel import Array, subroutine
from distnoise.models.lanes import LANES, as_bits, lane, load, store
from distnoise.models.trees.tree import Tree, pack

_INTEGERS = ("feature", "low", "high", "child", "first", "size", "depth", "histogram", "label")
NODE = np.dtype([*((name, np.int64) for name in _INTEGERS), ("score", np.float64), ("errors", np.float64)])
"""`child` is 0 in a leaf. `score` rates the best cut so far, and is 0 without one. Boosting keeps where the node's
`histogram` starts; pruning keeps its commonest `label` and the `errors` to expect of it."""


def new_nodes(rows: int, most_leaves: int) -> Array:
    """Room for a tree, with a root that holds all rows."""
    nodes = np.zeros(2 * most_leaves + 1, NODE)
    nodes["size"][0] = rows
    return nodes


def as_tree(nodes: Array) -> Tree:
    return Tree(pack(nodes.view(np.int64).reshape(len(nodes), -1)[:, :4]), nodes["size"].astype(np.int32))


def workspace(rows: int) -> tuple[Array, Array]:
    """Scratch for `gather_codes` and `split_rows`: three lists of rows, the first the tree's, and a code a row."""
    return np.zeros((3, rows + LANES), np.uint32), np.zeros(rows + LANES, np.uint8)


@subroutine
def gather_codes(node: Any, rows: Array, codes: Array, column: int, keys: Array) -> None:
    """Put the node's codes in one column into `keys`."""
    first, size = np.uint64(node.first), np.uint64(node.size)
    for i in range(size):
        keys[i] = codes[rows[0, first + i], np.uint64(column)]


@subroutine
def split_rows(node: Any, one: Any, other: Any, rows: Array, keys: Array) -> Any:
    """Share a node's rows between two new ones by their `keys`, and return the size of the smaller.

    Both sides keep their order, and so are read from memory in one direction.
    """
    first, size, inside, outside = node.first, node.size, 0, 0
    for start in range(0, size, LANES):
        some, real = load(rows, first + start, LANES), (1 << min(size - start, LANES)) - 1
        meets = as_bits(load(keys, start, LANES) - node.low <= node.high - node.low)
        for i in range(LANES):
            rows[1, np.uint64(inside)] = rows[2, np.uint64(outside)] = lane(some, i)
            inside, outside = inside + ((real & meets) >> i & 1), outside + ((real & ~meets) >> i & 1)
    for start in range(0, outside, LANES):
        store(rows, rows.shape[1] + inside + start, load(rows, 2 * rows.shape[1] + start, LANES))
    for at in range(np.uint64(size)):
        rows[0, np.uint64(first) + at] = rows[1, at]
    one.first, one.size, other.first, other.size = first, inside, first + inside, outside
    one.depth = other.depth = node.depth + 1
    return min(inside, outside)
