"""Growing one tree on a model's residuals, from histograms."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import LANES, add_lanes, subtract_lanes
from distnoise.models.trees import Tree, leaf, pack, split_rows

SIDES = LANES // 2
"""Classes are folded into this many groups, so that a row's slopes and curvatures fill one vector."""


COARSE_SHIFT = 3
"""Cuts are compared on bins this many halvings coarser, and only the winner is placed exactly."""


def grow_on_residuals(
    columns: Array,
    count: int,
    derivatives: Array,
    n_classes: int,
    features: Array,
    code_counts: Array,
    is_category: Array,
    *,
    rows: int,
    leaves: int,
    max_depth: int,
    min_leaf: int,
    shrinkage: float,
    random: np.random.Generator,
) -> Tree:
    """Best-first, from the first `count` rows of (features, rows) codes, using only `features`.

    About `rows` of them are drawn, by how much they can still teach.
    """
    side = random.permutation(n_classes) % SIDES
    sign = random.choice(np.array([-1, 1], np.float32), n_classes)
    chosen, sides = _draw_rows(derivatives, side, sign, random.random(count, np.float32), rows)
    shifts = np.where(is_category[features], 0, np.log2(code_counts[features] / 32).clip(0, COARSE_SHIFT)).astype(int)
    bins = ((code_counts[features] - 1 + (1 << shifts) - 1) >> shifts) + 1
    exact, coarse = _gather(columns, chosen, features, shifts)
    arguments = (
        np.r_[0, np.cumsum(bins)],
        is_category[features],
        leaves,
        max_depth,
        min_leaf,
        float(shrinkage),
    )
    return Tree(*_grow(exact, coarse, sides, features, shifts, *arguments))


@kernel
def _draw_rows(derivatives: Array, side: Array, sign: Array, draws: Array, wanted: int) -> tuple[Array, Array]:
    n_classes, count = len(side), len(draws)
    worth, total = np.empty(count, np.float32), 0.0
    for row in range(count):
        square = np.float32(1e-8)
        for k in range(n_classes):
            square += derivatives[row, k] ** 2 + np.float32(0.1) * derivatives[row, n_classes + k]
        worth[row] = np.sqrt(square)
        total += worth[row]
    chosen, taken, scale = np.empty(count + 1, np.uint32), 0, np.float32(wanted / total)
    for row in range(count):
        worth[row] = min(np.float32(1), worth[row] * scale)
        chosen[taken] = row
        taken += draws[row] < worth[row]
    sides = np.zeros((taken, LANES), np.float32)
    for i in range(taken):
        weight = np.float32(1) / worth[chosen[i]]
        for k in range(n_classes):
            sides[i, side[k]] += weight * sign[k] * derivatives[chosen[i], k]
            sides[i, SIDES + side[k]] += weight * derivatives[chosen[i], n_classes + k]
    return chosen[:taken], sides


@kernel
def _gather(columns: Array, rows: Array, features: Array, shifts: Array) -> tuple[Array, Array]:
    """(rows, features) codes, exact and coarse. Coarse ones are rounded up, so that missing values keep theirs."""
    exact, coarse = (
        np.empty((len(rows), len(features)), np.uint8),
        np.empty((len(rows), len(features)), np.uint8),
    )
    for start in range(0, len(rows), 512):
        for j in range(len(features)):
            column, shift = columns[features[j]], shifts[j]
            for i in range(np.uint64(start), np.uint64(min(start + 512, len(rows)))):
                code = column[rows[i]]
                exact[i, j], coarse[i, j] = code, (code + (1 << shift) - 1) >> shift
    return exact, coarse


@kernel
def _grow(
    exact: Array,
    codes: Array,
    sides: Array,
    features: Array,
    shifts: Array,
    bin_starts: Array,
    is_category: Array,
    leaves: int,
    max_depth: int,
    min_leaf: int,
    shrinkage: float,
) -> tuple[Array, Array]:
    most, width = 2 * leaves - 1, bin_starts[-1]
    rows = np.arange(len(codes)).astype(np.uint32)
    histograms = np.empty((leaves, width, LANES), np.float32)
    nodes, gain, cut = np.empty(most, np.uint64), np.zeros(most), np.zeros((most, 3), np.int64)
    first, size = np.zeros(most, np.int32), np.zeros(most, np.int32)
    depth, slot = np.zeros(most, np.int32), np.zeros(most, np.int32)
    scratch, fine = np.empty((LANES + 1, 256), np.float32), np.empty((256, LANES), np.float32)
    all_codes, ordered = np.arange(2) * 256, np.zeros(1, np.bool_)
    size[0], nodes[0], count = len(rows), leaf(0), 1
    _fill(histograms[0], codes, sides, rows, bin_starts)
    gain[0] = _best_cut(histograms[0], bin_starts, is_category, shrinkage, scratch, cut[0])
    while count < most:
        node = 0
        for other in range(count):
            node = other if gain[other] > gain[node] else node
        if gain[node] <= 0:
            break
        gain[node] = 0
        column, own = cut[node, 0], rows[first[node] : first[node] + size[node]]
        if shifts[column]:
            fine[:] = 0
            for row in own:
                add_lanes(fine, exact[row, column], sides, row)
            _best_cut(fine, all_codes, ordered, shrinkage, scratch, cut[node])
        low, high = cut[node, 1], cut[node, 2]
        inside = split_rows(own, exact, column, low, high)
        if min(inside, size[node] - inside) < min_leaf:
            continue
        nodes[node] = pack(features[column], low, high, count)
        first[count], size[count] = first[node], inside
        first[count + 1], size[count + 1] = first[node] + inside, size[node] - inside
        small, large = (count, count + 1) if 2 * inside <= size[node] else (count + 1, count)
        slot[small], slot[large] = count // 2 + 1, slot[node]
        goes_on = depth[node] + 1 < max_depth and count + 2 < most
        if goes_on:
            _fill(
                histograms[slot[small]],
                codes,
                sides,
                rows[first[small] : first[small] + size[small]],
                bin_starts,
            )
            for cell in range(width):
                subtract_lanes(histograms, slot[large] * width + cell, histograms, slot[small] * width + cell)
        for child in range(count, count + 2):
            nodes[child], depth[child] = leaf(child), depth[node] + 1
            if goes_on and size[child] >= 2 * min_leaf:
                gain[child] = _best_cut(
                    histograms[slot[child]], bin_starts, is_category, shrinkage, scratch, cut[child]
                )
        count += 2
    return nodes[:count].copy(), size[:count].copy()


@kernel
def _fill(histogram: Array, codes: Array, sides: Array, rows: Array, bin_starts: Array) -> None:
    flat = histogram.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0
    for row in rows:
        for column in range(codes.shape[1]):
            add_lanes(histogram, bin_starts[column] + codes[row, column], sides, row)


@kernel
def _best_cut(
    histogram: Array, bin_starts: Array, is_category: Array, shrinkage: float, scratch: Array, cut: Array
) -> float:
    """Return the gain in log-likelihood, times two, and put (column, low, high) into `cut`."""
    ridge, zero = np.float32(shrinkage), np.float32(0)
    total = np.zeros(LANES, np.float32)
    for cell in range(bin_starts[1]):
        add_lanes(total, 0, histogram, cell)
    unsplit = zero
    for side in range(SIDES):
        unsplit += total[side] ** 2 / (abs(total[SIDES + side]) + ridge)
    best = unsplit + np.float32(1e-3)
    gains, running = scratch[LANES], scratch[:LANES].reshape(-1)
    for column in range(len(is_category)):
        start, bins = np.uint64(bin_starts[column]), bin_starts[column + 1] - bin_starts[column]
        own = histogram[start : start + np.uint64(bins)].reshape(-1)
        for i in range(len(own)):
            running[i] = own[i]
        if not is_category[column]:
            for cell in range(1, bins):
                add_lanes(running, cell, running, cell - 1)
        for cell in range(bins):
            gain = zero
            for side in range(SIDES):
                slope, curvature = running[cell * LANES + side], running[cell * LANES + SIDES + side]
                inside, outside = abs(curvature) + ridge, abs(total[SIDES + side] - curvature) + ridge
                gain += (slope * slope * outside + (total[side] - slope) ** 2 * inside) / (inside * outside)
            gains[cell] = gain
        for cell in range(bins):
            if gains[cell] > best:
                best = gains[cell]
                cut[0], cut[1], cut[2] = column, cell if is_category[column] else 0, cell
    return best - unsplit - np.float32(2e-3)  # type: ignore[return-value]
