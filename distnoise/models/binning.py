"""Numbers to bytes: local sketches, the shared bins that follow from them, and the binning itself."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import as_bits, count_bits, load

MAX_BINS = 255
SKETCH_POINTS = 512
RUN = 16


def sketch(values: Array, min_rows: int) -> tuple[Array, Array]:
    """Summarise values as (points, rows): the rounded middles of groups of at least `min_rows` values."""
    ordered = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if len(ordered) < max(min_rows, 1):
        return np.empty(0), np.empty(0, np.int64)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    if len(starts) > SKETCH_POINTS or np.diff(starts, append=len(ordered)).min() < min_rows:
        starts = _group_starts(ordered, min_rows)
    rows = np.diff(starts, append=len(ordered))
    points, group = np.unique(ordered[starts + rows // 2], return_inverse=True)
    gaps = np.diff(points, prepend=-np.inf, append=np.inf)
    # A value that many rows share is a level, which every partition must report alike.
    sharing = np.searchsorted(ordered, points, "right") - np.searchsorted(ordered, points)
    room = np.minimum(np.minimum(gaps[:-1], gaps[1:]), np.abs(points) + 1)
    room = np.where(sharing >= max(min_rows, 2), np.minimum(room, np.abs(points) * 4e-6 + 1e-30), room)
    return _round_within(points, room), np.bincount(group, rows).astype(np.int64)


def _group_starts(ordered: Array, min_rows: int) -> Array:
    """Equal groups, but finer towards both ends, where rare classes often lie."""
    count = len(ordered)
    size = max(min_rows, count // SKETCH_POINTS)
    tail = min_rows * 2 ** np.arange(int(np.log2(size / min_rows)))
    return np.unique(np.r_[np.arange(count // size) * size, tail, count - tail])


def _round_within(values: Array, room: Array) -> Array:
    """Drop as many digits as will move each value by at most a quarter of its `room`."""
    digits = -np.floor(np.log10(room / 2))
    scale = 10.0 ** np.abs(digits)
    return np.where(digits > 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)


def shared_bins(points: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Merge sketches into (edges, centres, rows) of at most MAX_BINS bins. No edge is one of the points."""
    points, group = np.unique(points, return_inverse=True)
    rows = np.bincount(group, rows)
    ends = np.arange(len(points) - 1)
    if len(points) > MAX_BINS:
        # A very common value would otherwise use up the bins of its neighbours, and a thin tail get none.
        weight = np.cumsum(np.clip(rows, np.median(rows), rows.sum() / MAX_BINS))
        ends = np.unique(np.searchsorted(weight, weight[-1] * np.arange(1, MAX_BINS) / MAX_BINS))
        ends = ends[ends < len(points) - 1]
    edges = _round_within((points[ends] + points[ends + 1]) / 2, points[ends + 1] - points[ends])
    starts = np.r_[0, ends + 1]
    in_bin = np.add.reduceat(rows, starts)
    return edges, np.add.reduceat(rows * points, starts) / in_bin, in_bin


def edge_table(edges: list[Array]) -> Array:
    """(features, 17, 16) as `bin_values` searches them: the edges in runs of 16, and then each run's last."""
    table = np.full((len(edges), 17, RUN), np.inf, np.float32)
    for row, own in zip(table, edges, strict=True):
        row.reshape(-1)[: len(own)] = own
    table[:, -1] = table[:, :-1, -1]
    return table


def bin_values(values: Array, edges: Array) -> Array:
    """(rows, features) numbers to bytes: 0 for NaN, else 1 + the number of edges below the value."""
    with np.errstate(over="ignore"):
        singles = np.ascontiguousarray(values, np.float32).view()
    # Arrow's memory is read-only and NumPy's is not; one kind spares a second compilation.
    singles.flags.writeable = False
    codes = np.empty(singles.shape, np.uint8)
    _search(singles, edges, codes)
    return codes


@kernel
def _search(values: Array, edges: Array, codes: Array) -> None:
    for start in range(0, len(values), 64):
        for feature in range(values.shape[1]):
            own = feature * 17 * RUN
            lasts = load(edges, own + 16 * RUN, RUN)
            for row in range(np.uint64(start), np.uint64(min(start + 64, len(values)))):
                value = values[row, feature]
                below = count_bits(as_bits(lasts < value)) * RUN
                below += count_bits(as_bits(load(edges, own + below, RUN) < value))
                codes[row, feature] = below + (value == value)
