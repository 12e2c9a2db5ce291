"""Everything that a partition can send back: rules and sums, never a row.

A reply is one of the parts below, or a dict of replies, which a TypedDict beside the request describes. Each part
says how many rows stand behind its numbers, which is what a site's disclosure policy acts on. All sums are
integers, so the total does not depend on the order of adding.
"""

from collections import Counter
from typing import Any, Self, SupportsInt, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from distnoise.models.kernel import Array
from distnoise.models.trees.tree import Tree

FIXED_POINT = 2.0**20
ROWS_A_GRAM_COLUMN = 3
"""The fewest rows a site sums for each column of a Gram matrix. From fewer, the rows could be worked out."""
Reply = TypeVar("Reply")


def to_fixed(values: ArrayLike) -> Array:
    return np.rint(np.asarray(values, np.float64) * FIXED_POINT).astype(np.int64)


def from_fixed(values: Array) -> Array:
    return values / FIXED_POINT


class Part(msgspec.Struct, frozen=True, tag=True):
    def plus(self, other: Self) -> Self:
        raise NotImplementedError


class Counts(Part, frozen=True):
    """Numbers of rows by outcome, such as flagged or parsed. They must say nothing of a row's features."""

    values: Array

    @classmethod
    def of(cls, number: SupportsInt) -> Self:
        """A single count, which `int` reads back."""
        return cls(np.array([int(number)]))

    def __int__(self) -> int:
        return int(self.values.item())

    def plus(self, other: Self) -> Self:
        return type(self)(self.values + other.values)


class Sums(Part, frozen=True):
    """Sums over groups of rows: the leaves of trees, clusters, classes, or simply all rows."""

    rows: Array
    """(groups,) the number of rows in each group."""
    values: Array
    """(groups, ...) integers: class counts, or `to_fixed` sums."""
    families: Array | None = None
    """The first group of each family: groups that divide the same rows, like one tree's leaves. None: one family."""
    step: int = 0
    """If the method can do with multiples of this and needs no exact `rows`, a site releases nothing finer."""

    def plus(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.values + other.values, self.families, self.step)


class RuleCounts(Part, frozen=True):
    """Class counts under rules, without the zeros: `cells` is rule * classes + class, ascending."""

    classes: int
    cells: Array
    counts: Array
    families: Array
    """The first rule of each tree."""
    rules: int = 0
    """How many rules there are. A site sends a masked count for every cell, so that the zeros do not show."""

    def plus(self, other: Self) -> Self:
        cells = np.r_[self.cells, other.cells]
        order = np.argsort(cells, kind="stable")
        starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        counts = np.add.reduceat(np.r_[self.counts, other.counts][order], starts)
        return type(self)(self.classes, cells[order][starts], counts, self.families, self.rules)


class Grams(Part, frozen=True):
    """For each group of rows, the upper triangle of the sum of its features' outer products."""

    rows: Array
    width: int
    triangles: Array

    @classmethod
    def of(cls, rows: Array, matrices: Array) -> Self:
        upper = _upper(width := matrices.shape[1])
        return cls(rows, width, np.array([to_fixed(own[upper]) for own in matrices]))

    def matrices(self) -> Array:
        matrices, upper = np.empty((len(self.rows), self.width, self.width)), _upper(self.width)
        for matrix, triangle in zip(matrices, from_fixed(self.triangles), strict=True):
            matrix[upper] = matrix.T[upper] = triangle
        return matrices

    def plus(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.width, self.triangles + other.triangles)


def _upper(width: int) -> Array:
    return ~np.tri(width, k=-1, dtype=bool)


class Levels(Part, frozen=True):
    """How many rows have each class, category level or word."""

    rows: dict[str, int]

    def plus(self, other: Self) -> Self:
        return type(self)(dict(Counter(self.rows) + Counter(other.rows)))


class Sketch(Part, frozen=True):
    """Quantiles of a column: rounded points, each the middle of `rows` values of one part (such as a vector's axis).

    No site releases one. Theirs are pooled as counts on a grid.
    """

    parts: Array
    points: Array
    rows: Array

    def plus(self, other: Self) -> Self:
        return type(self)(
            np.r_[self.parts, other.parts], np.r_[self.points, other.points], np.r_[self.rows, other.rows]
        )


class ByPlace(Part, frozen=True):
    """Numbers of rows for each partition or site by name. A site's leave rounded, and only if it is large enough."""

    rows: dict[str, Array]

    def plus(self, other: Self) -> Self:
        both = {name: own + other.rows[name] for name, own in self.rows.items() if name in other.rows}
        return type(self)(self.rows | other.rows | both)


class Flags(Part, frozen=True):
    """Answers of yes or no about each site as a whole, such as whether its columns are like the others'."""

    by_site: dict[str, Array]

    def plus(self, other: Self) -> Self:
        return type(self)(self.by_site | other.by_site)


class Trees(Part, frozen=True):
    """Decision trees grown in partitions, keyed by the numbers that the request assigned."""

    by_number: dict[int, Tree]

    def plus(self, other: Self) -> Self:
        return type(self)(self.by_number | other.by_number)


class RuleLists(Part, frozen=True):
    """Ordered lists of rules that may overlap, keyed by the numbers that the request assigned.

    Each list is (rules, 3) of class, rows covered and rows right, with (conditions, 5) of the rule's position,
    feature, low, high and inside.
    """

    by_number: dict[int, tuple[Array, Array]]

    def plus(self, other: Self) -> Self:
        return type(self)(self.by_number | other.by_number)


def add(first: Reply, second: Reply) -> Reply:
    """Add two replies to one request. An empty dict adds nothing, and a key that only one dict has is kept."""
    left, right = cast(Any, first), cast(Any, second)
    if {} in (left, right):
        return first or second
    if isinstance(left, Part):
        return cast(Reply, left.plus(right))
    return cast(Reply, left | right | {key: add(left[key], right[key]) for key in left if key in right})
