"""Several K-means clusterings of all partitions at once, and the labels in each row's clusters."""

from typing import Annotated

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact
from distnoise.engine.replies import RuleCounts, Sums
from distnoise.errors import InputError
from distnoise.methods.shared import privacy
from distnoise.methods.shared.neighbourhood import StoreRequest, neighbourhood
from distnoise.models import hashing
from distnoise.models.grid import on_grid
from distnoise.models.kernel import Array
from distnoise.models.neighbours.kmeans import Atoms, assign, cluster_sizes, first_centres, next_centres
from distnoise.table.features.geometry import space_of

MOST_CLASSES = 1000
CLUSTERINGS = 5
MOST_CLUSTERS = 256
ROWS_A_CLUSTER = 10
FITTED_ROWS_A_CLUSTER = 64
STEPS = 8
SETTLING_STEPS = 2


class MoveCentres(StoreRequest[dict[str, Sums]], frozen=True):
    """One step of K-means for every clustering."""

    stage = "k-means"
    centres: Annotated[list[Array], msgspec.Meta(max_length=20)]
    share: float
    """The share of the rows to use; a centre gains little from more than a few dozen."""

    def answer_for_store(self, partition: Partition) -> dict[str, Sums]:
        points, least = neighbourhood(partition).points, privacy.smallest_group(partition)
        rows = privacy.rows_to_cluster(partition, len(points), self.share)
        atoms = partition.memo(("atoms", rows), lambda: Atoms(points[:rows], least))
        return {str(number): Sums(*atoms.sums(centres)) for number, centres in enumerate(self.centres)}


class Clusterings(Fact, frozen=True):
    centres: list[Array]


def find_clusterings(job: Job, clusterings: int = CLUSTERINGS, most_clusters: int = MOST_CLUSTERS) -> list[int]:
    """Publish the clusterings and their pooled label counts, and return how many clusters each has."""
    most, least = privacy.cluster_limits(job, ROWS_A_CLUSTER)
    sizes = cluster_sizes(int(np.count_nonzero(job.class_counts)), min(most, most_clusters), clusterings)
    space, scale = on_grid(space_of(job.encoding, tame_tails=True))
    random = job.random("k-means")
    centres = [first_centres(size, space.dimensions, scale, random) for size in sizes]
    share = min(1.0, FITTED_ROWS_A_CLUSTER * max(sizes) / float(job.class_counts.sum()))
    for step in range(STEPS):
        reply = job.ask(MoveCentres(centres, share))
        wanted = sizes if step < STEPS - SETTLING_STEPS else [0] * len(sizes)
        sums = [reply[str(number)] for number in range(len(sizes))]
        if not sums[0].rows.any():
            break
        centres = [
            next_centres(own.rows, own.values, size, least, random) for own, size in zip(sums, wanted, strict=True)
        ]
    job.publish(Clusterings(centres))
    job.publish(ClusterLabels(job.ask(CountClusters())))
    return [len(own) for own in centres]


def require_few_classes(job: Job, method: str) -> None:
    if len(job.classes) > MOST_CLASSES:
        raise InputError(
            f"{method} takes at most {MOST_CLASSES:,} classes, not {len(job.classes):,}. Use the method committee."
        )


def _starts(partition: Partition) -> Array:
    return np.cumsum([0, *map(len, partition.fact(Clusterings).centres)])


def clusters_of(partition: Partition, points: Array) -> Array:
    """(rows, clusterings) nearest clusters, numbered consecutively across all the clusterings."""
    nearest = [assign(points, centres) for centres in partition.fact(Clusterings).centres]
    clusters: Array = np.column_stack(nearest) + _starts(partition)[:-1]
    return clusters


def own_clusters(partition: Partition) -> Array:
    points = neighbourhood(partition).points
    return partition.store_memo("clusters", lambda: clusters_of(partition, points))


def count_labels(partition: Partition, counted: Array | slice) -> RuleCounts:
    """The labels of the `counted` sampled rows, by cluster."""
    clusters, classes = own_clusters(partition)[counted], partition.n_classes
    cells = clusters * classes + neighbourhood(partition).rows.labels[counted, None]
    counts = np.bincount(cells.ravel()[partition.shareable(clusters.ravel())])
    starts = _starts(partition)
    return RuleCounts(classes, np.flatnonzero(counts), counts[counts > 0], starts[:-1], int(starts[-1]))


class CountClusters(StoreRequest[RuleCounts], frozen=True):
    stage = "count clusters"

    def answer_for_store(self, partition: Partition) -> RuleCounts:
        return count_labels(partition, slice(None))


class ClusterLabels(Fact, frozen=True):
    counts: RuleCounts


class ClusterCounts:
    """Clusters' pooled label counts, less the asking row, its copies and its group in this store."""

    def __init__(self, partition: Partition, pooled: RuleCounts, counted: Array | slice = slice(None)) -> None:
        rows, classes = neighbourhood(partition).rows, partition.n_classes
        clusters, labels, keys = own_clusters(partition)[counted], rows.labels[counted], rows.keys[counted]
        counts = np.bincount((clusters * classes + labels[:, None]).ravel(), minlength=_starts(partition)[-1] * classes)
        # What a site withheld is missing from the pool, but it may use that itself.
        counts[pooled.cells] = np.maximum(counts[pooled.cells], pooled.counts)
        self._counts = counts.reshape(-1, classes).astype(np.int32)
        self._cells, self._repeats = np.unique(
            _pair_hashes(keys, clusters) + labels[:, None].astype(np.uint64), return_counts=True
        )

    def counts(self, clusters: Array, keys: Array) -> Array:
        """(rows, clusterings, classes)."""
        counts: Array = self._counts[clusters.ravel()]
        pairs = _pair_hashes(keys, clusters).ravel()
        # Searching in order is several times as fast.
        asking = np.argsort(pairs)
        at = np.searchsorted(self._cells, pairs[asking])
        while len(asking):
            asking, at = asking[at < len(self._cells)], at[at < len(self._cells)]
            labels = self._cells[at] - pairs[asking]
            own = labels < counts.shape[1]
            asking, at = asking[own], at[own]
            counts[asking, labels[own]] -= self._repeats[at]
            at += 1
        return counts.reshape(*clusters.shape, -1)


def _pair_hashes(keys: Array, clusters: Array) -> Array:
    """A hash of key and cluster, with its lowest bits left free for a label."""
    mixed = hashing.scramble(hashing.scramble(keys, "seats")[:, None] + clusters.astype(np.uint64), "seats")
    return mixed << np.uint64(MOST_CLASSES.bit_length())


def cluster_counts(partition: Partition) -> ClusterCounts:
    return partition.store_memo(
        "cluster counts", lambda: ClusterCounts(partition, partition.fact(ClusterLabels).counts)
    )
