"""Encoded rows as points in space, for the models that need distances or linear algebra."""

from statistics import NormalDist

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.points import Space
from distnoise.table.features.encoding import WORD_PRESENT, Bins, CategoryColumn, Encoding, NumberColumn

MAX_DIMENSIONS = 1280
_GRID = np.linspace(0.0005, 0.9995, 1000)
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(share) for share in _GRID])


def space_of(encoding: Encoding, *, tame_tails: bool = False) -> Space:
    """Numbers are standardised, with missing ones at the mean; each level and word gets an axis of its own.

    `tame_tails` draws numbers halfway to their normal scores, so that outliers do not set a column's scale.
    Axes past MAX_DIMENSIONS are shared.
    """
    axes = np.zeros((len(encoding.features), 256), np.int64)
    lengths = np.zeros(axes.shape, np.float32)
    used = 0
    for feature, (column, position) in enumerate(encoding.features):
        count = int(encoding.code_counts[feature])
        axes[feature] = used
        if isinstance(column, CategoryColumn):
            # Two levels then lie as far apart as two typical values of a standardised number.
            axes[feature, :count] += np.r_[0, 0 : count - 1]
            lengths[feature, :count] = np.r_[-1, np.ones(count - 1)] if position == 0 else np.arange(count) > 1
            used += count - 1
        elif isinstance(column, NumberColumn):
            lengths[feature, 1:count] = standardised(column.bins[position], tame_tails)
            if column.has_gaps and column.kind != "vector":
                used += 1
                axes[feature, 0], lengths[feature, 0] = used, 1
            used += 1
        else:
            lengths[feature, WORD_PRESENT] = 1
            used += 1
    return Space(axes % MAX_DIMENSIONS, lengths, min(used, MAX_DIMENSIONS))


def moments_of(encoding: Encoding, space: Space) -> tuple[Array, Array]:
    """Each axis's rough mean and standard deviation, going by the pooled counts behind the encoding."""
    mean, square = np.zeros(space.dimensions), np.zeros(space.dimensions)
    for axes, lengths, shares in zip(space.axes, space.lengths, encoding.code_shares, strict=True):
        mean += np.bincount(axes, shares * lengths, space.dimensions)
        square += np.bincount(axes, shares * lengths**2, space.dimensions)
    return mean.astype(np.float32), np.sqrt(np.maximum(square - mean**2, 0.01))


def standardised(bins: Bins, tame_tails: bool) -> Array:
    def standardise(values: Array) -> Array:
        centred: Array = values - (values * shares).sum()
        return centred / (np.sqrt((centred * centred * shares).sum()) or 1.0)

    shares = bins.rows / bins.rows.sum()
    scores = standardise(bins.centres)
    if tame_tails:
        ranks = shares.cumsum() - shares / 2
        scores = standardise(scores.clip(-4, 4) + np.interp(ranks, _GRID, _NORMAL_SCORES)).clip(-5, 5)
    return scores
