"""Quantile binning: each partition sketches a column, the sketches merge into shared bins, and values become bytes."""

from functools import lru_cache

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import as_bits, count_bits, load

MAX_BINS = 255
SKETCH_POINTS = 512
RUN = 16
_POWERS_OF_TEN = 10.0 ** np.arange(64)
_SIGN = 1 << 31
FIRST_GRID = (np.arange(512) << 23).astype(np.uint32)
"""A grid holds the first `_ordered_bits` of each of its cells. This one has a cell for each sign and power of two."""


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values starts, and then the end of the last."""
    changes = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def sketch(values: Array, min_rows: int) -> tuple[Array, Array]:
    """Summarise values as (points, rows): the rounded middles of groups of at least `min_rows` values."""
    ordered = np.sort(values[np.isfinite(values)])
    if len(ordered) < max(min_rows, 1):
        return np.empty(0), np.empty(0, np.int64)
    runs = starts = run_starts(ordered)
    sharing = runs[1:] - runs[:-1]
    if len(sharing) > SKETCH_POINTS or sharing.min() < min_rows:
        starts = _group_starts(len(ordered), min_rows)
    run = runs.searchsorted((starts[:-1] + starts[1:]) // 2, "right") - 1
    merged = run_starts(run)
    run, starts = run[merged[:-1]], starts[merged]
    points, gaps = ordered[runs[run]].astype(np.float64), np.full(len(run) + 1, np.inf)
    gaps[1:-1] = points[1:] - points[:-1]
    # A value that many rows share is a level, which every partition must report alike.
    room = np.where(sharing[run] >= max(min_rows, 2), np.abs(points) * 4e-6 + 1e-30, np.abs(points) + 1)
    return _round_within(points, np.minimum(np.minimum(gaps[:-1], gaps[1:]), room)), starts[1:] - starts[:-1]


@lru_cache(maxsize=16)
def _group_starts(count: int, min_rows: int) -> Array:
    """Equal groups, but finer towards both ends, where rare classes often lie. Last comes `count`."""
    size = max(min_rows, count // SKETCH_POINTS)
    tail = min_rows * 2 ** np.arange(int(np.log2(size / min_rows)))
    starts: Array = np.unique(np.r_[np.arange(count // size) * size, tail, count - tail, count])
    return starts


def _round_within(values: Array, room: Array) -> Array:
    """Drop as many digits as will move each value by at most a quarter of its `room`."""
    digits = -np.floor(np.log10(room / 2)).astype(int)
    scale = _POWERS_OF_TEN.take(np.abs(digits), mode="clip")
    rounded: Array = np.where(digits > 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)
    return rounded


def _ordered_bits(points: Array) -> Array:
    """Single-precision numbers as integers in the same order."""
    bits = (points.astype(np.float32) + np.float32(0)).view(np.uint32)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _from_ordered_bits(keys: Array) -> Array:
    with np.errstate(invalid="ignore"):
        numbers = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32).astype(np.float64)
    return np.nan_to_num(numbers, nan=0).clip(-3e38, 3e38)


def count_in_cells(points: Array, rows: Array, grid: Array) -> Array:
    return np.bincount(grid.searchsorted(_ordered_bits(points), "right") - 1, rows, len(grid)).astype(np.int64)


def refined(grid: Array, counts: Array, smallest: int, fewest_parts: int) -> Array:
    """Cut each cell that has rows into equal parts, which would hold `smallest` rows or more if evenly filled."""
    filled, bounds = np.flatnonzero(counts), np.r_[grid.astype(np.int64), 1 << 32]
    parts = np.maximum(counts[filled] // max(smallest, counts.sum() // SKETCH_POINTS), fewest_parts)
    cell = np.repeat(np.arange(len(filled)), parts)
    step = np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]
    starts = bounds[filled][cell] + np.diff(bounds)[filled][cell] * step // parts[cell]
    return np.unique(np.r_[0, starts, bounds[filled + 1]].astype(np.uint32))


def cell_points(grid: Array, counts: Array) -> tuple[Array, Array]:
    """(points, rows) as `sketch` gives them: the roundest number in each cell that has rows."""
    filled = np.flatnonzero(counts)
    low, high = _from_ordered_bits(grid[filled]), _from_ordered_bits(np.r_[grid[1:], grid[:1]][filled] - np.uint32(1))
    points, power = low, np.floor(np.log10(np.maximum(high - low, 1e-38)))
    for step in 10.0 ** (power + np.arange(9)[:, None]):
        nearest = np.rint((low + high) / 2 / step) * step
        points = np.where((low <= nearest) & (nearest <= high), nearest, points)
    return points, counts[filled]


def shared_bins(points: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Merge sketches into (edges, centres, rows) of at most MAX_BINS bins. No edge is one of the points."""
    order = points.argsort(kind="stable")
    starts = run_starts(points[order])[:-1]
    points, rows = points[order[starts]], np.add.reduceat(rows[order], starts, dtype=np.float64)
    ends = np.arange(len(points) - 1)
    if len(points) > MAX_BINS:
        # A very common value would otherwise use up the bins of its neighbours, and a thin tail get none.
        weight = np.minimum(np.maximum(rows, np.sort(rows)[len(rows) // 2]), rows.sum() / MAX_BINS).cumsum()
        ends = weight.searchsorted(weight[-1] * np.arange(1, MAX_BINS) / MAX_BINS)
        ends = ends[run_starts(ends)[:-1]]
        ends = ends[ends < len(points) - 1]
    below, above, starts = points[ends], points[ends + 1], np.concatenate([[0], ends + 1])
    in_bin = np.add.reduceat(rows, starts)
    return _round_within((below + above) / 2, above - below), np.add.reduceat(rows * points, starts) / in_bin, in_bin


def edge_table(edges: list[Array]) -> Array:
    """(features, 17, 16) for a search in two steps: 16 runs of 16 edges, and then the last edge of each run."""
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
