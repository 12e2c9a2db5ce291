"""K-means from sums that add up over partitions, and what its clusters say about labels."""

import numpy as np

from distnoise.models.grid import squared_norms, sum_by_group
from distnoise.models.kernel import Array
from distnoise.models.neighbours.search import NeighbourIndex

ABSTAIN = -1
NUDGE = 0.05


def assign(points: Array, centres: Array) -> Array:
    return NeighbourIndex(centres, exact=True).nearest(points)


class Atoms:
    """Micro-clusters: bundles of at least `least` nearby points, each of which joins a cluster as a whole.

    Subtracting one cluster's sums from another's then never reveals fewer rows than a bundle.
    """

    def __init__(self, points: Array, least: int) -> None:
        if least > 1:
            points = points if len(points) >= least else points[:0]
            bundles = _bundles(points, least)
            self._rows = np.bincount(bundles)
            self._sums = sum_by_group(points, bundles, len(self._rows))
            self._squares = np.bincount(bundles, squared_norms(points))
            self._places = np.rint(self._sums / self._rows[:, None]).astype(points.dtype)
        else:
            self._rows, self._squares = np.ones(len(points), np.int64), squared_norms(points)
            self._sums = self._places = points

    def sums(self, centres: Array) -> tuple[Array, Array]:
        """For each centre: its rows, and their summed coordinates followed by their summed squared norms."""
        clusters, count = assign(self._places, centres), len(centres)
        sums = np.c_[sum_by_group(self._sums, clusters, count), np.bincount(clusters, self._squares, count)]
        return np.bincount(clusters, self._rows, count).astype(np.int64), sums.astype(np.int64)


def _bundles(points: Array, least: int) -> Array:
    """Halve each run of points along the line between two far ones, until none can be halved again."""
    order, starts = np.arange(len(points)), np.zeros(min(len(points), 1), np.int64)
    while True:
        sizes = np.diff(starts, append=len(points))
        run = np.repeat(np.arange(len(starts)), sizes)
        if not (sizes >= 2 * least).any():
            return np.asarray(run[np.argsort(order)])
        own = points[order]
        far = np.lexsort((-squared_norms(own - own[starts][run]), run))[starts]
        order = order[np.lexsort((np.einsum("ij,ij->i", own, (own[far] - own[starts])[run]), run))]
        starts = np.sort(np.r_[starts, (starts + sizes // least // 2 * least)[sizes >= 2 * least]])


def first_centres(count: int, dimensions: int, radius: float, random: np.random.Generator) -> Array:
    """Random directions from the origin, so that no start is a row."""
    directions = random.normal(size=(count, dimensions))
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    return np.asarray(np.rint(directions * radius / lengths), np.float32)


def next_centres(rows: Array, sums: Array, count: int, least: int, random: np.random.Generator) -> Array:
    """The means of the clusters of `least` rows or more. The widest are split, up to `count` in all."""
    kept = rows >= min(least, max(rows.max(), 1))
    rows, means = rows[kept], sums[kept, :-1] / rows[kept, None]
    scatter = np.maximum(sums[kept, -1] - rows * squared_norms(means), 0) * (rows >= 2 * least)
    widest = np.argsort(-scatter, kind="stable")[: max(0, min(count - len(rows), np.count_nonzero(scatter)))]
    spread = np.sqrt(scatter[widest] / rows[widest] / means.shape[1])
    nudges = random.normal(size=means[widest].shape) * np.maximum(NUDGE * spread, 1)[:, None]
    twins = means[widest] + nudges
    means[widest] -= nudges
    return np.asarray(np.rint(np.r_[means, twins]), np.float32)


def cluster_sizes(classes: int, most: int, clusterings: int) -> list[int]:
    """The numbers of clusters to try: from twice the classes up to `most`, spaced geometrically."""
    sizes = np.geomspace(max(2 * classes, most), 2 * classes, clusterings)
    return sorted({round(size) for size in sizes})


def commonest(counts: Array) -> Array:
    """The position of the highest count along the last axis; ABSTAIN on a tie or without any count."""
    highest = counts.max(axis=-1, keepdims=True)
    alone = (np.count_nonzero(counts == highest, axis=-1) == 1) & (highest[..., 0] > 0)
    return np.where(alone, counts.argmax(axis=-1), ABSTAIN)


def class_weights(counts: Array, class_shares: Array) -> Array:
    """Nicholson's weight of each class, for a member of a cluster with these counts along the last axis."""
    rows = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    present = class_shares > 0
    excess = (counts / rows - 1 / present.sum()) * present
    weights: Array = np.minimum(np.log10(rows), 2) * excess / np.where(present, class_shares, 1)
    return weights
