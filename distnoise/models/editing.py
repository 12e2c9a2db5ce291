"""CNC-NOS's geometry: two kinds of neighbours that surround a row, and its noise score."""

import numpy as np

from distnoise.models.grid import grid_kernel
from distnoise.models.kernel import Array
from distnoise.models.neighbours import NOBODY, Neighbours


@grid_kernel
def centroid_neighbours(queries: Array, points: Array, candidates: Array, k: int) -> Array:
    """(queries, k): each next candidate brings the chosen ones' centroid nearest to the query."""
    chosen = np.full((len(queries), k), NOBODY, np.int32)
    gap, taken = np.empty(points.shape[1]), np.empty(candidates.shape[1], np.bool_)
    for i in range(len(queries)):
        gap[:], taken[:] = 0, False
        for step in range(k):
            for axis in range(len(gap)):
                gap[axis] += queries[i, axis]
            best, least = -1, np.inf
            for place in range(candidates.shape[1] if step else 1):
                row = candidates[i, place]
                if row != NOBODY and not taken[place]:
                    distance = 0.0
                    for axis in range(len(gap)):
                        distance += (gap[axis] - points[row, axis]) ** 2
                    if distance < least:
                        best, least = place, distance
            if best >= 0:
                chosen[i, step], taken[best] = candidates[i, best], True
                for axis in range(len(gap)):
                    gap[axis] -= points[chosen[i, step], axis]
    return chosen


@grid_kernel
def relative_neighbours(queries: Array, points: Array, candidates: Array) -> Array:
    """`candidates`, nearest first, with NOBODY where a third point is nearer to both one and the query."""
    linked = candidates.copy()
    reach = np.empty(candidates.shape[1], np.float32)
    for i in range(len(queries)):
        for place in range(candidates.shape[1]):
            row = candidates[i, place]
            if row == NOBODY:
                break
            reach[place] = _squared_distance(queries, i, points, row)
            for nearer in range(place):
                if reach[nearer] < reach[place] and (
                    _squared_distance(points, candidates[i, nearer], points, row) < reach[place]
                ):
                    linked[i, place] = NOBODY
                    break
    return linked


@grid_kernel
def _squared_distance(these: Array, this: int, those: Array, that: int) -> np.float32:
    total = np.float32(0)
    for axis in range(these.shape[1]):
        total += (these[this, axis] - those[that, axis]) ** 2
    return total


def standing(near: Neighbours, suspect: Array) -> tuple[Array, Array]:
    """Each row's (confidence, cleanness), from how it lies among the suspects."""
    listed = near.rows[suspect]
    confidence = 1 / np.sqrt(1 + np.bincount(listed[listed != NOBODY], minlength=len(suspect)) ** 2)
    # Where all neighbours lie on the row itself, they count equally.
    weights = np.where(near.distances.any(axis=1, keepdims=True), near.distances, near.rows != NOBODY)
    share = np.sum(weights * near.pick(suspect, False), axis=1) / np.maximum(weights.sum(axis=1), 1e-30)
    return confidence, np.where(suspect, share / 2, 1 - share / 2)


def neighbourhood_scores(near: Neighbours, labels: Array, their_labels: Array, their_weights: Array) -> Array:
    """From -1, where all neighbours are trusted and have the row's label, to 1, where they have another."""
    signs = np.where(near.pick(their_labels, NOBODY) == labels[:, None], -1, 1)
    voters = np.maximum(np.count_nonzero(near.rows != NOBODY, axis=1), 1)
    scores: Array = np.sum(signs * near.pick(their_weights, 0), axis=1) / voters
    return scores
