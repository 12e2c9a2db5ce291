"""Nearest-neighbour search: BLAS gives blocks of distances, and a kernel keeps the nearest.

Up to EXACT_ROWS points the search is exact. Above that it is an inverted-file index: the points are clustered into
cells, and a query is compared with its PROBED_CELLS nearest cells only. Points should lie on the grid of `grid.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from distnoise.models.grid import squared_norms, sum_by_group
from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import as_bits, count_bits, first_bit, lane_max, lane_min, load, padded, store, where
from distnoise.threads import in_threads

EXACT_ROWS = 10_000
CELL_ROWS = 256
PROBED_CELLS = 12
BLOCK_ROWS = 1024
NOBODY = -1
_LANES = 64
_SUMMED = 32
_QUERIES_PER_THREAD = 250
_PAIRS_AT_ONCE = 120_000


class Neighbours(NamedTuple):
    """(queries, k) each, nearest first. Where there are fewer than k, the rest are NOBODY at distance 0."""

    rows: Array
    distances: Array

    def first(self, k: int) -> "Neighbours":
        return Neighbours(np.ascontiguousarray(self.rows[:, :k]), np.ascontiguousarray(self.distances[:, :k]))

    def take(self, queries: Array | slice) -> "Neighbours":
        return Neighbours(self.rows[queries], self.distances[queries])

    def pick(self, values: Array, absent: float) -> Array:
        """Each neighbour's entry in `values`."""
        picked: Array = np.r_[values, np.array([absent], values.dtype)][self.rows]
        return picked


class _Block(NamedTuple):
    rows: Array
    columns: Array
    """(dimensions, rows), with the rows padded to whole lanes."""
    offsets: Array
    """Each row's own term of the distance; infinite for padding."""


class NeighbourIndex:
    """Of two points at one distance the earlier is nearer. `power` is that of Minkowski's distance."""

    def __init__(self, points: Array, keys: Array | None = None, *, power: float = 2, exact: bool = False) -> None:
        self._power = float(power)
        self._keys = np.zeros(len(points), np.uint64) if keys is None else keys
        self._centres: NeighbourIndex | None = None
        if exact or len(points) <= EXACT_ROWS:
            cells = [np.arange(at, min(at + EXACT_ROWS, len(points))) for at in range(0, len(points), EXACT_ROWS)]
        else:
            centres, cells = _cut_into_cells(points)
            self._centres = NeighbourIndex(centres, exact=True)
        self._blocks = [self._block(points, rows) for rows in cells]

    def _block(self, points: Array, rows: Array) -> _Block:
        width = padded(len(rows), _LANES)
        columns, offsets = np.zeros((points.shape[1], width), points.dtype), np.full(width, np.inf, points.dtype)
        own = points[rows]
        columns[:, : len(rows)] = own.T * (-2 if self._power == 2 else 1)
        offsets[: len(rows)] = squared_norms(own) if self._power == 2 else 0
        return _Block(rows, columns, offsets)

    def nearest(self, queries: Array) -> Array:
        return self._search(queries, 1, None)[0][:, 0]

    def search(self, queries: Array, k: int, keys: Array | None = None, threads: int = 1) -> Neighbours:
        """With `keys`, a query passes over the points that have its key: itself, its copies or its group."""
        parts = min(threads, len(queries) // _QUERIES_PER_THREAD)
        if parts > 1:
            their_keys = [None] * parts if keys is None else np.array_split(keys, parts)
            shares = zip(np.array_split(queries, parts), [k] * parts, their_keys, strict=True)
            found = in_threads(lambda share: self.search(*share), shares, parts)
            return Neighbours(*map(np.concatenate, zip(*found, strict=True)))
        rows, scores = self._search(queries, k, keys)
        scores[rows == NOBODY] = -np.inf
        if self._power == 2:
            scores += squared_norms(queries)[:, None]
        return Neighbours(rows, np.maximum(scores, 0) ** (1 / self._power))

    def _search(self, queries: Array, k: int, keys: Array | None) -> tuple[Array, Array]:
        rows = np.full((len(queries), k), NOBODY, np.int32)
        scores = np.full(rows.shape, np.finfo(queries.dtype).max, queries.dtype)
        own_keys = np.empty(0, np.uint64) if keys is None else np.ascontiguousarray(keys)
        for number, asking in self._probes(queries):
            block = self._blocks[number]
            step = max(_PAIRS_AT_ONCE // len(block.offsets), min(queries.shape[1], 512))
            for start in range(0, len(asking), step):
                some = asking[start : start + step]
                points = queries.take(some, axis=0)
                terms = points @ block.columns if self._power == 2 else power_sums(points, block.columns, self._power)
                _keep_nearest(terms, block.offsets, block.rows, self._keys, some, own_keys, rows, scores)
        return rows, scores

    def _probes(self, queries: Array) -> list[tuple[int, Array]]:
        """Each block's number, with the queries to compare it with."""
        if self._centres is None:
            return list(enumerate([np.arange(len(queries))] * len(self._blocks)))
        probed = self._centres._search(queries, min(PROBED_CELLS, len(self._blocks)), None)[0]
        # A query's own cell comes first, after which few points are near enough to be looked at twice.
        return [
            (cell, members // cells.shape[1])
            for cells in (probed[:, :1], probed[:, 1:])
            for cell, members in enumerate(_members(cells.ravel(), len(self._blocks)))
        ]


def _members(groups: Array, count: int) -> list[Array]:
    order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=count))[:-1])


def _cut_into_cells(points: Array) -> tuple[Array, list[Array]]:
    """A few steps of K-means. A crowded cell keeps its first BLOCK_ROWS points, which bounds every query."""
    centres, few = points[::CELL_ROWS], np.ascontiguousarray(points[:: max(1, CELL_ROWS // 32)])
    for _ in range(3):
        cells = NeighbourIndex(centres, exact=True).nearest(few)
        sizes = np.bincount(cells, minlength=len(centres))
        sums = sum_by_group(few, cells, len(centres))
        centres = np.rint(sums[sizes > 0] / sizes[sizes > 0, None]).astype(points.dtype)
    members = _members(NeighbourIndex(centres, exact=True).nearest(points), len(centres))
    return centres[[len(rows) > 0 for rows in members]], [rows[:BLOCK_ROWS] for rows in members if len(rows)]


@kernel
def _keep_nearest(
    terms: Array,
    offsets: Array,
    candidates: Array,
    keys: Array,
    queries: Array,
    query_keys: Array,
    rows: Array,
    scores: Array,
) -> None:
    """Merge a block into each query's sorted list. The order in which blocks come makes no difference."""
    k, width = rows.shape[1], len(offsets)
    for i in range(len(queries)):
        query = queries[i]
        worst = scores[query, k - 1]
        # An empty list would be filled many times over. So first come the points within a guess, then any others.
        guess = (
            _guess_radius(terms, i * width, offsets, k + (len(query_keys) > 0)) if rows[query, 0] == NOBODY else worst
        )
        done = -np.inf
        while done < worst:
            for start in range(0, width, _LANES):
                some = load(terms, i * width + start, _LANES) + load(offsets, start, _LANES)
                near = as_bits(some <= min(guess, worst))
                while near:
                    at, near = np.uint64(start + first_bit(near)), near & near - 1
                    score = terms[i, at] + offsets[at]
                    if not done < score <= worst:
                        continue
                    row = candidates[at]
                    if score == worst and row > rows[query, k - 1]:
                        continue
                    if len(query_keys) and keys[row] == query_keys[query]:
                        continue
                    place = np.uint64(k - 1)
                    while place:
                        before = place - np.uint64(1)
                        held = scores[query, before]
                        if held < score or (held == score and rows[query, before] < row):
                            break
                        scores[query, place], rows[query, place] = held, rows[query, before]
                        place = before
                    scores[query, place], rows[query, place] = score, row
                    worst = scores[query, k - 1]
            done, guess = guess, worst


@subroutine
def _guess_radius(terms: Array, first: int, offsets: Array, wanted: int) -> Any:
    """A score with about `wanted` points within it, found by bisection among the lanes' minima."""
    least = load(terms, first, _LANES) + load(offsets, 0, _LANES)
    for start in range(_LANES, len(offsets), _LANES):
        some = load(terms, first + start, _LANES) + load(offsets, start, _LANES)
        least = where(some < least, some, least)
    low = lane_min(least)
    high = lane_max(where(least < np.inf, least, low)) if wanted > 1 else low
    for _ in range(6 if wanted > 1 else 0):
        middle = (low + high) * np.float32(0.5)
        is_enough = count_bits(as_bits(least <= middle)) >= wanted
        low, high = low if is_enough else middle, middle if is_enough else high
    return high


def power_sums(points: Array, columns: Array, power: float) -> Array:
    """Sums of `|difference| ** power`. Unlike SciPy's `cdist`, it spares the usual powers `pow`."""
    if power not in (1, 2, 4, 6):
        terms = (np.abs(own[:, None] - others) ** power for own, others in zip(points.T, columns, strict=True))
        return sum(terms, np.zeros((len(points), columns.shape[1]), points.dtype))
    wide = columns if not columns.shape[1] % _SUMMED else np.pad(columns, ((0, 0), (0, -columns.shape[1] % _SUMMED)))
    _add_powers(points, wide, int(power), sums := np.zeros((len(points), wide.shape[1]), points.dtype))
    return sums[:, : columns.shape[1]]


@kernel
def _add_powers(points: Array, columns: Array, power: int, sums: Array) -> None:
    width = columns.shape[1]
    for start in range(0, width, _SUMMED):
        for i in range(len(points)):
            total = load(sums, i * width + start, _SUMMED)
            for axis in range(len(columns)):
                gap = load(columns, axis * width + start, _SUMMED) - points[i, axis]
                square = gap * gap
                if power == 1:
                    total += where(gap < 0, gap * -1, gap)
                elif power == 2:
                    total += square
                else:
                    total += square * square if power == 4 else square * square * square
            store(sums, i * width + start, total)
