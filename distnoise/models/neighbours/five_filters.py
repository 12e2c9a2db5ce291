"""The five noise filters of CNC-NOS. Each proposes a label for every row: the given one, unless it disputes that."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from distnoise.models import hashing
from distnoise.models.grid import sum_by_group
from distnoise.models.kernel import Array
from distnoise.models.lanes import in_lanes
from distnoise.models.neighbours.confident import NO_CLASS, Poll
from distnoise.models.neighbours.editing import centroid_neighbours, relative_neighbours
from distnoise.models.neighbours.search import NOBODY, Neighbours
from distnoise.models.trees.pruning import grow_pruned_tree
from distnoise.models.trees.tree import Forest

FILTERS = ("NCNEdit", "RNG", "CVCF", "EF", "IPF")
"""Editing by centroid neighbours and by relative neighbours; committee, ensemble and iterative partitioning filters."""
CENTROID_NEIGHBOURS = 3
FOLDS = 4
PARTS = 5
QUIET_SHARE = 0.01
QUIET_PASSES = 3
MOST_PASSES = 10
LEAF_ROWS = 2
TREE_ROWS = 10_000
SCATTER_PRODUCTS = 2_000_000_000
Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


class Cases(NamedTuple):
    codes: Array
    points: Array
    labels: Array
    keys: Array

    def take(self, chosen: Array | slice) -> "Cases":
        return Cases(*(array[chosen] for array in self))

    def parts(self, count: int, *purpose: object) -> Array:
        return hashing.buckets(self.keys, count, "five filters", *purpose)


class _Trees:
    def __init__(self, cases: Cases, subsets: list[Array], is_category: Array, run: Map) -> None:
        def grow(rows: Array) -> Any:
            # The rows are in random order, so the first are a fair sample.
            rows = rows[:TREE_ROWS]
            return grow_pruned_tree(cases.codes.take(rows, axis=0), cases.labels[rows], is_category, LEAF_ROWS)

        pairs = run(grow, [rows for rows in subsets if len(rows)])
        self._grown = [len(rows) > 0 for rows in subsets]
        self._forest = Forest([tree for tree, _ in pairs])
        self._labels = np.concatenate([cases.labels[:0], *(labels for _, labels in pairs)])

    def predict(self, codes: Array) -> Array:
        """(rows, trees); NO_CLASS from a tree that had no rows."""
        votes = np.full((len(codes), len(self._grown)), NO_CLASS, self._labels.dtype)
        votes[:, self._grown] = self._labels[self._forest.leaves(codes)].T
        return votes


class _Discriminant:
    """Linear discriminant analysis. Whole weights keep its scores from depending on the batch."""

    def __init__(self, cases: Cases, rows: Array) -> None:
        width = cases.points.shape[1]
        rows = rows[: max(2 * width, SCATTER_PRODUCTS // width**2)]
        self._classes, labels, sizes = np.unique(cases.labels[rows], return_inverse=True, return_counts=True)
        points = cases.points[rows].astype(np.float64)
        means = sum_by_group(points, labels, len(sizes)) / sizes[:, None]
        scatter = (points.T @ points - (means.T * sizes) @ means) / max(len(rows), 1)
        # The levels of a category add up to one, so the scatter alone has no inverse.
        scatter[np.diag_indices(width)] += 1e-3 * np.trace(scatter) / width + 1
        weights = np.linalg.solve(scatter, means.T)
        scale = 2.0**24 / (np.abs(weights).max(initial=0) or 1.0)
        self._weights = np.rint(weights * scale)
        self._offsets = scale * (np.log(sizes) - np.einsum("ij,ji->i", means, weights) / 2)

    def predict(self, points: Array) -> Array:
        if not len(self._classes):
            return np.full(len(points), NO_CLASS)
        labels: Array = self._classes[np.argmax(points @ self._weights + self._offsets, axis=1)]
        return labels


def _by_majority(votes: Array, labels: Array) -> Array:
    """The commonest vote. A tie with the row's label keeps the label."""
    poll = Poll(votes)
    winners = poll.winners()
    return np.where(poll.count(winners) > poll.count(labels), winners, labels)


def _by_dissent(votes: Array, labels: Array, needed: int) -> Array:
    """The commonest vote against a row's label, if at least `needed` votes are against it; else the label."""
    poll = Poll(np.where(votes == labels[:, None], NO_CLASS, votes))
    return np.where(poll.voters >= needed, poll.winners(), labels)


class FiveFilters:
    """Trained on `cases`, they judge those or any other rows alike. `turn`, the round's number, seeds the folds."""

    def __init__(self, cases: Cases, is_category: Array, turn: int, run: Map) -> None:
        self._cases, self._points, self._turn = cases, in_lanes(cases.points), turn
        self._folds = cases.parts(FOLDS, turn)
        others = [np.flatnonzero(self._folds != fold) for fold in range(FOLDS)]
        self._fold_trees = _Trees(cases, others, is_category, run)
        self._discriminants = run(lambda rows: _Discriminant(cases, rows), others)
        self._passes: list[_Trees] = []
        left, quiet = cases._replace(points=cases.points[:, :0]), 0
        while quiet < QUIET_PASSES and len(self._passes) < MOST_PASSES:
            parts = left.parts(PARTS, turn, len(self._passes))
            trees = _Trees(left, [np.flatnonzero(parts == part) for part in range(PARTS)], is_category, run)
            self._passes.append(trees)
            kept = _by_dissent(trees.predict(left.codes), left.labels, PARTS // 2 + 1) == left.labels
            quiet = quiet + 1 if np.count_nonzero(~kept) <= QUIET_SHARE * len(cases.labels) else 0
            left = left.take(kept)

    def propose(self, asked: Cases, near: Neighbours) -> Array:
        """(rows, FILTERS). `near` are the asked rows' nearest few dozen among the trained ones."""
        points, labels = self._points, asked.labels
        known = np.r_[self._cases.labels, NO_CLASS].astype(np.int32)
        by_tree = self._fold_trees.predict(asked.codes)
        return np.column_stack(
            [
                _by_majority(known[centroid_neighbours(asked.points, points, near.rows, CENTROID_NEIGHBOURS)], labels),
                _by_majority(known[relative_neighbours(asked.points, points, near.rows)], labels),
                _by_dissent(by_tree, labels, FOLDS),
                _by_dissent(self._out_of_fold(asked, near, by_tree, known), labels, 3),
                self._iterated(asked),
            ]
        )

    def _out_of_fold(self, asked: Cases, near: Neighbours, by_tree: Array, known: Array) -> Array:
        """The votes of a tree, the nearest row and a linear discriminant, each from the other folds."""
        folds, each = asked.parts(FOLDS, self._turn), np.arange(len(asked.labels))
        elsewhere = near.pick(self._folds, NOBODY) != folds[:, None]
        nearest = np.where(elsewhere.any(axis=1), near.rows[each, elsewhere.argmax(axis=1)], NOBODY)
        linear = np.empty_like(asked.labels)
        for fold, discriminant in enumerate(self._discriminants):
            linear[folds == fold] = discriminant.predict(asked.points[folds == fold])
        return np.column_stack([by_tree[each, folds], known[nearest], linear])

    def _iterated(self, asked: Cases) -> Array:
        proposed, left = asked.labels.copy(), np.arange(len(asked.labels))
        for trees in self._passes:
            proposed[left] = _by_dissent(trees.predict(asked.codes[left]), asked.labels[left], PARTS // 2 + 1)
            left = left[proposed[left] == asked.labels[left]]
        return proposed
