"""Every way in which methods adapt to the sites' rule that a reply rests on at least `min_rows` rows.

A site's policy screens each reply by itself. These helpers keep replies useful under it, and cover what it cannot
see in a reply. Without sites `min_rows` is 1, and they change nothing.
"""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Channel, Job
from distnoise.engine.replies import ROWS_A_GRAM_COLUMN
from distnoise.methods.shared.checks import counts_by_store, typical_rows
from distnoise.models.kernel import Array


def hides_small_counts(channel: Channel) -> bool:
    """If so, a missing count does not show that there are no such rows."""
    return channel.runner.min_rows > 1


def smallest_group(partition: Partition) -> int:
    """The fewest rows in a rule, quantile or bundle of points that leaves the partition."""
    return partition.settings.min_rows


def smallest_leaf(partition: Partition, wanted: int = 1) -> int:
    """Many trees cut the same rows in many ways, so a leaf must be larger than other groups. See `Policy.min_leaf`."""
    return max(wanted, partition.settings.min_leaf)


def rows_to_cluster(partition: Partition, rows: int, share: float) -> int:
    """A site bundles all of its rows whatever `share` is asked for, so that no two requests can split a bundle."""
    return rows if partition.settings.min_rows > 1 else int(np.ceil(share * rows))


def cluster_limits(job: Job, rows_a_cluster: int) -> tuple[int, int]:
    """The most clusters, and the fewest rows in one. A site counts only clusters that hold enough of its own rows."""
    counts = counts_by_store(job)
    rows = typical_rows(counts) if hides_small_counts(job) else counts.sum()
    return int(rows // max(rows_a_cluster, 2 * job.runner.min_rows)), max(2, job.runner.min_rows)


def ridge_shape(job: Job, folds: int, linear: int, hyperplanes: int, most_rows: int) -> tuple[int, int, int]:
    """Cut the folds and features until the sites with 80% of the rows can release their Gram matrices."""
    if not hides_small_counts(job):
        return folds, linear, hyperplanes
    sizes, folds = np.sort([counts.sum() for counts in job.partitions.values()]), 3
    typical = sizes[np.searchsorted(np.cumsum(sizes), 0.2 * sizes.sum())] * min(1, most_rows / sizes.sum())
    room = max(2, int(0.8 * typical / folds / ROWS_A_GRAM_COLUMN) - 1)
    linear = linear if linear <= room else 0
    return folds, linear, min(hyperplanes, room - linear)


def rows_for_gram(partition: Partition, rows: Array, width: int) -> tuple[Array, Array]:
    """Those of the sample's `rows` that a Gram matrix may sum, sorted by label, and their codes."""
    sample, min_rows = partition.sample, partition.settings.min_rows
    rows = rows[partition.shareable(sample.labels[rows])]
    if min_rows > 1 and len(rows) < ROWS_A_GRAM_COLUMN * width:
        rows = rows[:0]
    rows = rows[np.argsort(sample.labels[rows], kind="stable")]
    codes = sample.codes[rows]
    if min_rows > 1:
        _blend_in_rare_codes(codes, partition.encoding.is_category, min_rows)
    return rows, codes


def _blend_in_rare_codes(codes: Array, is_category: Array, min_rows: int) -> None:
    """A Gram matrix's line for a level is the sum over that level's rows, so a rare level poses as the commonest."""
    for column, named in zip(codes.T, is_category, strict=True):
        counts = np.bincount(column, minlength=1)
        commonest = counts.argmax()
        column[(counts[column] < min_rows) & (named | (column == 0))] = commonest
        if np.count_nonzero(column != commonest) < min_rows:
            column[:] = commonest
