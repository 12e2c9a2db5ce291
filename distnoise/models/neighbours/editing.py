"""For CNC-NOS: nearest centroid neighbours, the relative neighbourhood graph, and the terms of the noise score."""

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import LANES, in_lanes, lane_sum, load, repeated, store
from distnoise.models.neighbours.search import NOBODY, Neighbours


def centroid_neighbours(queries: Array, points: Array, candidates: Array, k: int) -> Array:
    """(queries, k): each next candidate brings the chosen ones' centroid nearest to the query."""
    chosen, queries = np.full((len(queries), k), NOBODY, np.int32), in_lanes(queries)
    _choose_by_centroid(queries, in_lanes(points), candidates.copy(), np.empty_like(queries[:1]), chosen)
    return chosen


def relative_neighbours(queries: Array, points: Array, candidates: Array) -> Array:
    """`candidates`, nearest first, with NOBODY where a third point is nearer to both one and the query."""
    linked, reach = candidates.copy(), np.empty(candidates.shape[1], np.float32)
    _unlink(in_lanes(queries), in_lanes(points), candidates, reach, linked)
    return linked


@kernel
def _choose_by_centroid(queries: Array, points: Array, candidates: Array, gap: Array, chosen: Array) -> None:
    """`gap` is where the next point would have to lie for the centroid to be the query."""
    width = points.shape[1]
    for i in range(len(queries)):
        for axis in range(0, width, LANES):
            store(gap, axis, load(queries, i * width + axis, LANES))
        for step in range(chosen.shape[1]):
            best, least = -1, np.inf
            for place in range(candidates.shape[1] if step else 1):
                if candidates[i, place] != NOBODY:
                    distance = _squared_distance(gap, np.int64(0), points, candidates[i, place])
                    if distance < least:
                        best, least = place, distance
            if best >= 0:
                row = chosen[i, step] = candidates[i, best]
                candidates[i, best] = NOBODY
                for axis in range(0, width, LANES):
                    missed = load(queries, i * width + axis, LANES) - load(points, row * width + axis, LANES)
                    store(gap, axis, load(gap, axis, LANES) + missed)


@kernel
def _unlink(queries: Array, points: Array, candidates: Array, reach: Array, linked: Array) -> None:
    for i in range(len(queries)):
        for place in range(candidates.shape[1]):
            row = candidates[i, place]
            if row == NOBODY:
                break
            own = reach[place] = _squared_distance(queries, i, points, row)
            for nearer in range(place):
                if (
                    reach[nearer] < own
                    and _squared_distance(points, np.int64(candidates[i, nearer]), points, row) < own
                ):
                    linked[i, place] = NOBODY
                    break


@subroutine
def _squared_distance(these: Array, this: int, those: Array, that: int) -> float:
    width, total = these.shape[1], repeated(np.float32(0), LANES)
    for axis in range(0, width, LANES):
        difference = load(these, this * width + axis, LANES) - load(those, that * width + axis, LANES)
        total += difference * difference
    return lane_sum(total)  # type: ignore[no-any-return]


def confidence_and_cleanness(near: Neighbours, suspect: Array) -> tuple[Array, Array]:
    """Confidence falls as more suspects have a row as neighbour; cleanness falls with its own suspect neighbours."""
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
