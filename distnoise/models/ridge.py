"""Ridge regression of the class on random features, from Gram matrices alone."""

import numpy as np

from distnoise.models.kernel import Array, kernel

PENALTIES = 10.0 ** np.arange(-4, 2.1, 0.25)
"""Tried as multiples of the Gram matrix's mean eigenvalue."""


def random_creases(spread: Array, importance: Array, count: int, random: np.random.Generator) -> Array:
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


def expand(points: Array, creases: Array, linear: int) -> Array:
    """(rows, 1 + linear + creases): a constant, the first `linear` coordinates, and the distance to each crease."""
    plain = 1 + points.shape[1]
    features = np.empty((len(points), plain + creases.shape[1]), np.float32)
    features[:, 0], features[:, 1:plain] = 1, points
    np.matmul(features[:, :plain], creases, out=features[:, plain:])
    _fold(features, plain)
    return features if linear == points.shape[1] else np.delete(features, slice(1 + linear, plain), axis=1)


@kernel
def _fold(features: Array, first: int) -> None:
    """`np.abs` in place, which is slow on a part of each row."""
    for row in range(len(features)):
        for column in range(np.uint64(first), np.uint64(features.shape[1])):
            features[row, column] = abs(features[row, column])


def _centred(gram: Array, class_sums: Array) -> tuple[Array, Array, Array, Array]:
    rows = max(gram[0, 0], 1.0)
    means, shares = gram[0, 1:] / rows, class_sums[0] / rows
    return (
        gram[1:, 1:] - rows * np.outer(means, means),
        class_sums[1:] - rows * np.outer(means, shares),
        means,
        shares,
    )


def choose_penalty(gram: Array, class_sums: Array) -> float:
    """By generalised cross-validation. `class_sums` is (features, classes); feature 0 is the constant."""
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
