"""Ridge regression of the class on random features, from Gram matrices alone."""

import numpy as np

from distnoise.models.kernel import Array, kernel, subroutine
from distnoise.models.lanes import load, plus_product, repeated, store, where

PENALTIES = 10.0 ** np.arange(-4, 2.1, 0.25)
"""Tried as multiples of the Gram matrix's mean eigenvalue."""
LEAST_SPREAD = 0.01
"""Of the mean variance. A feature that is constant within each class would otherwise make every vote certain."""
BLOCK_ROWS = 32


def random_hyperplanes(spread: Array, importance: Array, count: int, random: np.random.Generator) -> Array:
    """(dimensions + 1, count) planes through centred points; the first row is their offsets.

    The distances to them span smooth functions and sharp bends alike. They lean on the important axes, and half of
    them use only a few axes, since a table's columns have meanings of their own.
    """
    dimensions = len(spread)
    weight = (importance / max(importance.sum(), 1e-12) + 0.1 / dimensions) ** 0.35
    density = np.exp(random.uniform(np.log(min(1, 2 / dimensions)), 0, count))
    used = random.random((dimensions, count)) < np.where(np.arange(count) % 2, density, 1)
    used[random.choice(dimensions, count, p=weight / weight.sum()), np.arange(count)] = True
    normals = random.normal(size=(dimensions, count)) * weight[:, None] * used
    normals /= np.sqrt(np.maximum(spread**2 @ normals**2, 0.05 * weight.max() ** 2))
    return np.vstack([random.normal(size=count), normals]).astype(np.float32)


def expand(points: Array, hyperplanes: Array, linear: int) -> Array:
    """The features of each row: a constant, its first `linear` coordinates, and its distance to each hyperplane."""
    plain = 1 + points.shape[1]
    features = np.empty((len(points), plain + hyperplanes.shape[1]), np.float32)
    features[:, 0], features[:, 1:plain] = 1, points
    np.matmul(features[:, :plain], hyperplanes, out=features[:, plain:])
    np.abs(features[:, plain:], out=features[:, plain:])
    return features if linear == points.shape[1] else np.delete(features, slice(1 + linear, plain), axis=1)


class Predictor:
    """Computes `expand(points, ...) @ weights` without BLAS, whose rounding depends on a row's place in the batch."""

    def __init__(self, hyperplanes: Array, linear: int, weights: Array) -> None:
        self._hyperplanes, self._outputs = _in_threes(hyperplanes), weights.shape[1]
        spread = np.zeros((len(hyperplanes) + 3 * len(self._hyperplanes), weights.shape[1]), np.float32)
        spread[: 1 + linear], spread[len(hyperplanes) :][: hyperplanes.shape[1]] = np.split(weights, [1 + linear])
        self._weights = _in_threes(spread)

    def __call__(self, points: Array) -> Array:
        terms = np.ones((self._weights.shape[1] + 3 * len(self._weights), BLOCK_ROWS), np.float32)
        _predict(
            points, self._hyperplanes, self._weights, terms, out := np.empty((len(points), self._outputs), np.float32)
        )
        return out


def _in_threes(matrix: Array) -> Array:
    """Regroup the columns, padded with zeros, as (columns / 3, rows, 3)."""
    wide = np.pad(matrix.astype(np.float32), ((0, 0), (0, -matrix.shape[1] % 3)))
    return np.ascontiguousarray(wide.reshape(len(matrix), wide.shape[1] // 3, 3).transpose(1, 0, 2))


@kernel
def _predict(points: Array, hyperplanes: Array, weights: Array, terms: Array, out: Array) -> None:
    """`terms` is scratch for a block of rows: a line for the constant, each coordinate, hyperplane and output."""
    for start in range(0, len(points), BLOCK_ROWS):
        some = range(np.uint64(min(BLOCK_ROWS, len(points) - start)))
        for i in some:
            for axis in range(points.shape[1]):
                terms[axis + 1, i] = points[np.uint64(start) + i, axis]
        _combine(terms, hyperplanes, np.float32(-1))
        _combine(terms, weights, np.float32(1))
        for i in some:
            for column in range(out.shape[1]):
                out[np.uint64(start) + i, column] = terms[weights.shape[1] + column, i]


@subroutine
def _combine(terms: Array, factors: Array, if_negative: float) -> None:
    """Put weighted sums of the first lines into those that follow. Three at a time fill the registers."""
    lines = factors.shape[1]
    for group in range(len(factors)):
        one = two = three = repeated(np.float32(0), BLOCK_ROWS)
        for line in range(lines):
            own = load(terms, line * BLOCK_ROWS, BLOCK_ROWS)
            one = plus_product(one, own, factors[group, line, 0])
            two = plus_product(two, own, factors[group, line, 1])
            three = plus_product(three, own, factors[group, line, 2])
        at = (lines + 3 * group) * BLOCK_ROWS
        store(terms, at, where(one < 0, one * if_negative, one))
        store(terms, at + BLOCK_ROWS, where(two < 0, two * if_negative, two))
        store(terms, at + 2 * BLOCK_ROWS, where(three < 0, three * if_negative, three))


def _centred(gram: Array, class_sums: Array) -> tuple[Array, Array, Array, Array]:
    rows = max(gram[0, 0], 1.0)
    means, shares = gram[0, 1:] / rows, class_sums[0] / rows
    scatter = gram[1:, 1:] - rows * np.outer(means, means)
    cross = class_sums[1:] - rows * np.outer(means, shares)
    return scatter, cross, means, shares


def choose_penalty(gram: Array, class_sums: Array) -> float:
    """Choose by generalised cross-validation. `class_sums` is (features, classes); feature 0 is the constant."""
    scatter, cross, _, shares = _centred(gram, class_sums)
    rows = max(gram[0, 0], 1.0)
    values, vectors = np.linalg.eigh(scatter)
    values = values.clip(0)
    penalties = PENALTIES[:, None] * (values.mean() + 1e-6)
    explained = ((vectors.T @ cross) ** 2).sum(axis=1) * (values + 2 * penalties) / (values + penalties) ** 2
    residual = rows * (1 - shares @ shares) - explained.sum(axis=1)
    freedom = (1 - (1 + (values / (values + penalties)).sum(axis=1)) / rows).clip(1e-6)
    return float(penalties[np.argmin(residual.clip(1e-6 * rows) / freedom**2), 0])


def solve(gram: Array, class_sums: Array, penalty: float) -> Array:
    """(features, classes) weights. The constant is not penalised."""
    scatter, cross, means, shares = _centred(gram, class_sums)
    scatter[np.diag_indices_from(scatter)] += penalty
    weights = np.linalg.solve(scatter, cross)
    return np.vstack([shares - means @ weights, weights]).astype(np.float32)


def discriminant(gram: Array, class_sums: Array, penalty: float) -> Array:
    """(features, classes) weights of linear discriminant analysis, whose outputs are log-odds.

    Among many classes, regression on each class's indicator leaves every output near 0, and hides one class behind
    its neighbours. This takes the same sums, and has neither fault.
    """
    scatter, cross, means, shares = _centred(gram, class_sums)
    rows = max(gram[0, 0], 1.0)
    offsets = cross / np.maximum(class_sums[0], 1)
    within = scatter - offsets @ cross.T
    within[np.diag_indices_from(within)] += penalty + LEAST_SPREAD * np.trace(scatter) / len(scatter) + 1e-9
    weights = np.linalg.solve(within / rows, offsets)
    biases = np.log(np.maximum(shares, 1e-30)) - np.einsum("fk,fk->k", offsets / 2 + means[:, None], weights)
    return np.vstack([biases, weights]).astype(np.float32)
