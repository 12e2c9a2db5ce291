"""A batch's own noise matrix and mix of classes, by expectation-maximisation over class probabilities that are fixed.

The earlier scan is the prior, so that a batch of a few rows stays close to it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import MOST_ERRORS, TINY, posterior

PRIOR_ROWS = 20
"""The earlier scan's level of noise and its mix of classes weigh as much as this many rows."""
LEAST_PRIOR_LEVEL = 0.01
"""However clean the earlier rows were, a batch may have an error."""
PRIOR_ERRORS = 4
"""Errors that each class is taken to have had already, spread as expected. A confusion must outweigh them."""
MOST_PAIRED_CLASSES = 200
"""With more, a batch gets a level of its own, and no confusions."""
FIRST_LEVEL = 0.1
MOST_STEPS, SETTLED = 40, 2e-4


class Expected(NamedTuple):
    """Sums over rows, of the probabilities of the true class once the label is seen."""

    wrong: float
    variance: float
    """Of the number of wrong labels."""
    by_class: Array
    flips: Array
    """(true class, given label); empty for very many classes."""


class BatchNoise(NamedTuple):
    matrix: Array
    """(true class, given label)."""
    class_weights: Array
    """How much commoner each true class is than before."""
    level: float
    deviation: float
    """Of the share of the batch's labels that are wrong."""

    @property
    def weighted(self) -> Array:
        weighted: Array = (self.matrix * self.class_weights[:, None]).astype(np.float32)
        return weighted


def expected_flips(prior: Array, weighted: Array, labels: Array, weights: Array) -> Array:
    """`Expected`, laid end to end. `prior` is (classes, rows), and each row counts `weights` times."""
    after, classes = posterior(prior, weighted, labels).astype(np.float64), len(prior)
    wrong = 1 - after[labels, np.arange(len(labels))]
    after *= weights
    flips = [np.bincount(labels, own, classes) for own in after] if classes <= MOST_PAIRED_CLASSES else []
    flat: Array = np.r_[wrong @ weights, (wrong * (1 - wrong)) @ weights, after.sum(axis=1), np.ravel(flips)]
    return flat


def fit_batch_noise(earlier: Array, shares: Array, pooled: Callable[[Array], Array]) -> BatchNoise:
    """`earlier` and `shares` are the earlier scan's noise matrix and true classes. `pooled` sums `expected_flips`."""
    classes, before = len(shares), level_of(earlier, shares)
    noise = BatchNoise(_at_level(earlier, before, max(before, FIRST_LEVEL)), np.ones(classes), np.inf, 0.0)
    for _ in range(MOST_STEPS):
        flat = pooled(noise.weighted)
        sums = Expected(flat[0], flat[1], flat[2 : 2 + classes], flat[2 + classes :].reshape(-1, classes))
        rows = max(sums.by_class.sum(), 1.0)
        level = (sums.wrong + PRIOR_ROWS * max(before, LEAST_PRIOR_LEVEL)) / (rows + PRIOR_ROWS)
        # Past this, two classes would swap names.
        level = min(level, max(MOST_ERRORS, 1 - 1.5 / classes))
        matrix = _at_level(earlier, before, level)
        if sums.flips.size:
            matrix = sums.flips + PRIOR_ERRORS / level * matrix
            matrix /= matrix.sum(axis=1, keepdims=True)
        class_weights = (sums.by_class + PRIOR_ROWS * shares) / (rows + PRIOR_ROWS) / (shares + TINY)
        # The less a label says about its row, the less is known of the level too (Louis's missing information).
        known = max(1 - sums.variance / ((rows + PRIOR_ROWS) * level * (1 - level)), 0.05)
        last, noise = noise, BatchNoise(matrix, class_weights, level, float(np.sqrt(sums.variance / known) / rows))
        if abs(level - last.level) < SETTLED and np.abs(matrix - last.matrix).max() < 10 * SETTLED:
            break
    return noise


def level_of(matrix: Array, shares: Array) -> float:
    return float(shares @ (1 - np.diag(matrix)))


def _at_level(earlier: Array, before: float, level: float) -> Array:
    """The earlier errors as far as they go, and beyond them errors that strike all classes alike."""
    errors = earlier * min(1.0, level / (before + TINY)) + max(0.0, level - before) / (len(earlier) - 1)
    np.fill_diagonal(errors, 0)
    errors /= np.maximum(1, errors.sum(axis=1, keepdims=True) / (1 - TINY))
    np.fill_diagonal(errors, 1 - errors.sum(axis=1))
    matrix: Array = errors
    return matrix
