"""A noise matrix for each slice of a table, such as one annotator's rows or one period's.

    p(true | x, slice)  is in proportion to  p(true | x) * weights[slice]
    p(given | x, slice) = p(true | x, slice) @ matrices[slice]

The weights take up a slice's own mix of classes, so that only what they cannot explain counts as noise.
"""

from typing import NamedTuple

import numpy as np

from distnoise.models.kernel import Array

TINY = 1e-9
PRIOR_ROWS = 15
"""A slice's level of noise, and each row of its matrix, start with this many rows' worth of the whole table's."""
WEIGHT_PRIOR_ROWS = 2
"""The same for each class's weight. It is weak, since a mix of classes that is missed would pass for noise."""
WEIGHT_LEEWAY = np.exp(1.5)
"""How far a weight may go beyond the mix that the slice's features show. Unbounded, it would explain a class that is
recorded as another by saying that there are no such rows."""
STEPS = 25
"""Of expectation-maximisation, in each stage of the fit."""
CHANCE_NATS = 6
"""What the best of many slices gains by chance from a level of its own."""
SYSTEMATIC_SHARE, SYSTEMATIC_LEAD = 0.2, 3
"""A confusion is systematic if it takes this share of its class, and this many times the slice's other errors."""


class SliceFit(NamedTuple):
    weights: Array
    """(slices, classes)."""
    matrices: Array
    """(slices, true class, given label)."""
    gains: Array
    """By slice, the nats a row that its own noise explains beyond chance; 0 where it is like the whole."""


def fit_slices(votes: Array, labels: Array, slices: Array, rows: Array, noise: Array, n_slices: int) -> SliceFit:
    """`votes` is (kinds of row, classes) probabilities of the true class, and `rows` says how many each stands for."""
    classes = len(noise)
    places = (slices[:, None] * classes + np.arange(classes)).ravel()
    cells = places * classes + np.repeat(labels, classes)
    sizes = np.bincount(slices, rows, n_slices)

    def by_slice(shares: Array) -> Array:
        return np.bincount(places, (shares * rows[:, None]).ravel(), n_slices * classes).reshape(n_slices, classes)

    def likelihood(weights: Array, matrices: Array) -> Array:
        chances = (_normalised(votes * weights[slices]) * matrices[slices, :, labels]).sum(axis=1)
        return np.bincount(slices, rows * np.log(chances + TINY), n_slices)

    shares, seen = _normalised(rows @ votes + TINY), np.ones((n_slices, classes))
    for _ in range(STEPS):
        seen = _normalised(by_slice(_normalised(votes * seen[slices])) + WEIGHT_PRIOR_ROWS * classes * shares) / shares
    lowest, highest = np.minimum(seen, 1) / WEIGHT_LEEWAY, np.maximum(seen, 1) * WEIGHT_LEEWAY

    def step(weights: Array, matrices: Array) -> tuple[Array, Array]:
        before = _normalised(votes * weights[slices])
        after = _normalised(before * matrices[slices, :, labels])
        found, expected = by_slice(after) + WEIGHT_PRIOR_ROWS, by_slice(before) + WEIGHT_PRIOR_ROWS * weights
        return np.clip(weights * found / expected, lowest, highest), after

    # The weights go first, so that they get the benefit of the doubt.
    weights, matrices = np.ones((n_slices, classes)), np.tile(noise.astype(np.float64), (n_slices, 1, 1))
    for _ in range(STEPS):
        weights, _ = step(weights, matrices)
    plain, levelled, whole_level = likelihood(weights, matrices), matrices, float(1 - shares @ np.diag(noise))
    for _ in range(STEPS):
        weights, after = step(weights, matrices)
        joint = np.bincount(cells, (after * rows[:, None]).ravel(), matrices.size).reshape(matrices.shape)
        levels = (sizes - np.einsum("skk->s", joint) + PRIOR_ROWS * whole_level) / (sizes + PRIOR_ROWS)
        levelled = _at_levels(noise, whole_level, levels)
        matrices = _normalised(joint + PRIOR_ROWS * levelled)
    best = np.maximum(likelihood(weights, levelled), likelihood(weights, matrices) - classes * (classes - 1) / 2)
    gains = np.maximum(best - plain - CHANCE_NATS, 0) / np.maximum(sizes, 1)
    return SliceFit(weights.astype(np.float32), matrices.astype(np.float32), gains)


def _normalised(weights: Array) -> Array:
    shares: Array = weights / (weights.sum(axis=-1, keepdims=True) + TINY**3)
    return shares


def _at_levels(noise: Array, whole_level: float, levels: Array) -> Array:
    """`noise` for each level: with fewer of the same errors, or with errors at random added."""
    right = np.eye(len(noise))
    fewer = np.maximum(1 - levels / (whole_level + TINY), 0)[:, None, None]
    more = np.maximum((levels - whole_level) / (1 - whole_level + TINY), 0)[:, None, None]
    matrices: Array = (1 - fewer - more) * noise + fewer * right + more * (1 - right) / (len(noise) - 1)
    return matrices


def systematic(matrices: Array) -> Array:
    """Which cells of (..., true class, given label) shares stand out from the other errors of their matrix."""
    classes = matrices.shape[-1]
    errors = matrices * (1 - np.eye(classes, dtype=matrices.dtype))
    others = (errors.sum(axis=(-2, -1), keepdims=True) - errors) / (classes * (classes - 1) - 1)
    # Two classes that swap names have no other errors to stand out from.
    stands_out: Array = (errors > SYSTEMATIC_SHARE) & ((errors > SYSTEMATIC_LEAD * others) | (errors > 0.75))
    return stands_out


def periods(wrong: Array, rows: Array) -> Array:
    """Cut a run of cells where the rate of errors changes, and return each cell's period, from 0.

    Both arguments are (cells, groups) counts; a change in any group counts. The cuts maximise the binomial likelihood,
    less a penalty for each that a steady rate hardly ever earns.
    """
    cells, groups = rows.shape
    penalty = groups + np.log(cells) + CHANCE_NATS / 2
    totals = np.pad(np.cumsum([wrong, rows - wrong], axis=1), ((0, 0), (1, 0), (0, 0)))
    best, start = np.zeros(cells + 1), np.zeros(cells + 1, np.int64)
    for end in range(1, cells + 1):
        within = np.maximum(totals[:, end, None] - totals[:, :end], 0)
        fits = best[:end] + (within * np.log(within / (within.sum(axis=0) + TINY) + TINY)).sum(axis=(0, 2)) - penalty
        best[end], start[end] = fits.max(), fits.argmax()
    cuts, end = np.zeros(cells, np.int64), cells
    while (end := int(start[end])) > 0:
        cuts[end] = 1
    return np.cumsum(cuts)
