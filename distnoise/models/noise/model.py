"""The noise model, and what a partition computes under it.

    p(true | x)  = softmax(evidence(x) @ weights + biases)
    p(given | x) = p(true | x) @ T

Off its diagonal, the noise matrix T is one shared level, adjusted for each true and each given class, plus a few
cells of their own: the confusions that stand out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from distnoise.models.kernel import Array

VOTE_FLOOR = 0.02
"""Added before a vote's logarithm is taken, since a few trees cannot tell small shares apart."""
FLOORS_TOGETHER = 0.8
"""The floors of all classes add up to this at most, or with thousands of them they would drown any vote."""
VOTE_SCALE = 3
"""Gives a vote about the range of its logarithm, so that one prior spread suits the weights of both."""
LOG_WEIGHT = 0.9
"""The members' expected weights on their votes' logarithms add up to this. At 1, a mean vote is taken at its word."""
PLAIN_WEIGHT = 1.4
"""The same for the votes themselves. It sharpens them, since members learnt from noisy labels are too unsure."""
SITE_SPREAD = 0.5
"""Of the logarithm of a site's errors over the pooled ones. It keeps a small site near the pooled matrix."""
SITE_STEPS = 30
"""Of iterative scaling, to fit a site's mix of labels."""
SITE_FACTORS = 2.0 ** np.arange(-5, 4.1, 0.25)
"""The multiples of the pooled errors that are tried for a site."""
MOST_ERRORS = 0.45
"""No class is assumed to lose more of its labels. With two classes, past a half they would swap names."""
TINY = 1e-6
"""Keeps a divisor or a logarithm's argument above zero."""
LOWEST_LOG_ODDS = -40
"""Products of smaller probabilities would underflow in 32 bits."""
MANY_CLASSES = 100
"""From here on, a row's classes lie side by side in memory. NumPy is quick only along runs of some length."""


class NoiseModel(msgspec.Struct, frozen=True, dict=True):
    n_classes: int
    weights: Array
    by_class: Array
    """(3, classes): biases, and the level's log factors by true and by given class. No columns for many classes."""
    level: float
    """Log of the odds of one particular wrong label against the right one."""
    cells: Array
    """(2, cells) true class and given label."""
    cell_levels: Array

    @property
    def vector(self) -> Array:
        vector: Array = np.r_[self.weights, self.by_class.ravel(), self.level, self.cell_levels]
        return vector

    def at(self, vector: Array) -> "NoiseModel":
        weights, classes, level, cells = np.split(vector, np.cumsum([len(self.weights), self.by_class.size, 1]))
        return NoiseModel(self.n_classes, weights, classes.reshape(3, -1), float(level[0]), self.cells, cells)

    @cached_property
    def matrices(self) -> tuple[Array, Array]:
        """T, and the part of it that comes from the shared level."""
        errors = self.errors
        return errors.as_matrix(errors.rates, errors.kept), errors.as_matrix(errors.shared, 0)

    @cached_property
    def errors(self) -> "Errors":
        classes, (true, given), n_cells = np.arange(self.n_classes), self.cells, len(self.cell_levels)
        if self.by_class.size:
            others = ~np.eye(self.n_classes, dtype=bool)
            others[true, given] = False
            true, given = np.hstack([self.cells, np.nonzero(others)])
            counts, factors = np.ones(len(true)), self.by_class[1][true] + self.by_class[2][given]
        else:
            counts = np.r_[np.ones(n_cells), self.n_classes - 1 - np.bincount(true, minlength=self.n_classes)]
            true, given, factors = np.r_[true, classes], np.r_[given, -1 - classes], np.zeros(len(counts))
        shared = np.exp(self.level + factors)
        odds = shared + np.r_[np.exp(self.cell_levels), np.zeros(len(true) - n_cells)]
        kept = 1 / (1 + np.bincount(true, odds * counts, self.n_classes))
        return Errors(true, given, counts, odds * kept[true], shared * kept[true], kept)

    def true_class(self, evidence: Array) -> Array:
        """(classes, rows) probabilities from (signs, classes, rows) evidence."""
        odds, term = by_class(2, *evidence.shape[1:])
        odds[:] = self.by_class[0][:, None] if self.by_class.size else 0
        # Not a matrix product: BLAS would round a row differently in batches of another size.
        for weight, sign in zip(self.weights.astype(np.float32), evidence, strict=True):
            odds += np.multiply(sign, weight, out=term)
        return softmax(odds)


class Errors(NamedTuple):
    """T off its diagonal, starting with the model's own cells. Thousands of classes have too many cells to list."""

    true: Array
    given: Array
    """Negative where one entry stands for all the other cells of its row, which are equal."""
    counts: Array
    """Of the cells that each entry stands for."""
    rates: Array
    shared: Array
    """The part of `rates` that comes from the shared level."""
    kept: Array
    """T's diagonal."""

    def as_matrix(self, values: Array, diagonal: Array | float) -> Array:
        (matrix,), named = by_class(1, len(self.kept), len(self.kept)), self.given >= 0
        matrix[:] = np.bincount(self.true, values * ~named, len(self.kept)).astype(np.float32)[:, None]
        matrix[self.true[named], self.given[named]] = values[named]
        np.fill_diagonal(matrix, diagonal)
        return np.asarray(matrix)


def by_class(count: int, classes: int, rows: int) -> Array:
    """An empty (count, classes, rows) array, in the layout that suits so many classes."""
    if classes < MANY_CLASSES:
        return np.empty((count, classes, rows), np.float32)
    return np.empty((count, rows, classes), np.float32).transpose(0, 2, 1)


def by_label(matrix: Array, labels: Array) -> Array:
    """`matrix[:, labels]`, in the layout of `by_class`."""
    return matrix.take(labels, axis=1) if len(matrix) < MANY_CLASSES else matrix.T[labels].T


def softmax(odds: Array) -> Array:
    """(classes, rows) log-odds to probabilities, in place."""
    odds -= odds.max(axis=0)
    return normalised(np.exp(np.maximum(odds, LOWEST_LOG_ODDS, out=odds), out=odds))


def class_totals(values: Array) -> Array:
    """The sum of each row's classes, added in one order whatever the other rows. NumPy's order goes by the layout."""
    if len(values) < MANY_CLASSES:
        return np.asarray(sum(values[1:], start=values[0]))
    totals: Array = np.ascontiguousarray(values.T).sum(axis=1)
    return totals


def normalised(values: Array) -> Array:
    values /= class_totals(values)
    return values


def evidence_of(votes: Array) -> Array:
    """(2 * members, classes, rows) from (members, classes, rows) votes: each one's logarithm, and itself."""
    evidence = by_class(2 * len(votes), *votes.shape[1:])
    floor = min(VOTE_FLOOR, FLOORS_TOGETHER / votes.shape[1])
    for own, logarithm, plain in zip(votes, evidence[::2], evidence[1::2], strict=True):
        np.log(np.add(own, np.float32(floor), out=plain), out=logarithm)
        np.multiply(own, VOTE_SCALE, out=plain)
    return evidence


def starting_weights(members: int, emphasis: float = 1) -> Array:
    """A rare class's bias takes its `emphasis` off again, so the weights grow to keep a unanimous vote as sure."""
    unanimous = LOG_WEIGHT * np.log1p(1 / VOTE_FLOOR) + PLAIN_WEIGHT * VOTE_SCALE
    return np.tile(np.array([LOG_WEIGHT, PLAIN_WEIGHT]) * (1 + np.log(emphasis) / unanimous) / members, members)


def posterior(true_class: Array, noise: Array, labels: Array) -> Array:
    """(classes, rows) probabilities of the true class once the given label is known too."""
    return normalised(true_class * by_label(noise, labels))


@dataclass(frozen=True)
class Fit:
    """Sums over rows under one model."""

    likelihood: float
    gradient: Array
    information: Array
    """The sum of the outer products of the rows' gradients, which stands in for the Hessian."""
    mass: Array
    """How many rows truly are of each class."""
    sharpness: Array
    """For each class, the sum of its squared probabilities."""
    shared: Array
    """For each cell, the sum of the products of its two classes' probabilities."""

    def flat(self) -> Array:
        upper = self.information[np.triu_indices(len(self.gradient))]
        flat: Array = np.r_[self.likelihood, self.gradient, upper, self.mass, self.sharpness, self.shared]
        return flat

    @classmethod
    def from_flat(cls, flat: Array, model: NoiseModel) -> "Fit":
        size = len(model.vector)
        sizes = [1, size, size * (size + 1) // 2, model.n_classes, model.n_classes]
        likelihood, gradient, upper, mass, sharpness, shared = np.split(flat, np.cumsum(sizes))
        information = np.zeros((size, size))
        information[np.triu_indices(size)] = information.T[np.triu_indices(size)] = upper
        return cls(float(likelihood[0]), gradient, information, mass + TINY, sharpness + TINY, shared)


def measure_fit(model: NoiseModel, evidence: Array, labels: Array, weights: Array) -> Fit:
    """Each row counts `weights` times."""
    (noise, shared), (true, given), rows = model.matrices, model.cells, np.arange(len(labels))
    prior = model.true_class(evidence)
    joint = prior * by_label(noise, labels)
    likelihoods = joint.sum(axis=0)
    after = joint / likelihoods
    change = after - prior
    from_shared = prior * by_label(shared, labels) / likelihoods
    errors = model.errors
    shared_by_true = np.bincount(errors.true, errors.shared * errors.counts, model.n_classes).astype(np.float32)
    by_true = from_shared - after * shared_by_true[:, None]
    slopes = [np.einsum("jkn,kn->jn", evidence, change)]
    if model.by_class.size:
        by_given = -shared.T @ after
        by_given[labels, rows] += from_shared.sum(axis=0)
        slopes += [change, by_true, by_given]
    in_cell, own_share = noise[true, given][:, None], (1 - shared[true, given] / noise[true, given])[:, None]
    slopes += [by_true.sum(axis=0)[None], after[true] * ((labels == given[:, None]) - in_cell) * own_share]
    stacked = np.vstack(slopes, dtype=np.float32)
    roots, mass = np.sqrt(weights), prior * weights
    stacked *= roots
    return Fit(
        float((np.log(likelihoods) * weights).sum(dtype=np.float64)),
        (stacked @ roots).astype(np.float64),
        stacked @ stacked.T,
        mass.sum(axis=1),
        (mass * prior).sum(axis=1),
        (mass[true] * prior[given]).sum(axis=1),
    )


def adapted_to_site(noise: Array, true_class: Array, labels: Array) -> Array:
    """The pooled T with its errors scaled to what one site's labels show, shrunk toward no change.

    Each label gets a free weight as well, so that a site with its own mix of labels does not look careless.
    """
    errors = noise - np.diag(np.diag(noise))
    counts = np.bincount(labels, minlength=len(noise))

    def scaled(factor: float) -> Array:
        own = errors * np.minimum(factor, max(1.0, MOST_ERRORS / max(errors.sum(axis=1).max(), TINY)))
        return np.asarray(own + np.diag(1 - own.sum(axis=1)), np.float32)

    def support(factor: float) -> float:
        given, weights = scaled(factor).T @ true_class, np.ones(len(noise), np.float32)
        for _ in range(SITE_STEPS):
            weights = (counts / (given @ (1 / (weights @ given)) + TINY)).astype(np.float32)
        fit = np.log(weights[labels] * given[labels, np.arange(len(labels))] / (weights @ given)).sum()
        return float(fit - (np.log(factor) / SITE_SPREAD) ** 2 / 2)

    return scaled(max(SITE_FACTORS, key=support))
