"""The ways in which a grade comes about, right or wrong. A grade next to the true one counts as right."""

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import sigmoid
from distnoise.models.numbers.mixture import RIGHT, UNRELATED, Component, total_of
from distnoise.models.numbers.values import ERROR_CREDIT, Forecast

FAR = 2
"""The fewest steps from the true grade to a wrong one."""
CURVES = ((0, 0.3), (0, 0.6), (-0.7, 0.6), (0.7, 0.6))
"""Logistic curves, by their offset from the centre and their scale, in spreads."""
PLAIN_CURVE = 1
"""The one that stands for the true grade behind an error, together with the votes."""
COMPONENTS = (
    *[Component(RIGHT, 0.15)] * len(CURVES),
    Component(RIGHT, 0.35),  # as the votes have it
    *[Component(UNRELATED, 0.02, ERROR_CREDIT)] * 2,  # any far grade, and the scale read backwards
)


def chances_of_grades(forecast: Forecast, edges: Array) -> Array:
    """(right components, grades, rows) probabilities. The forecast's votes are in the grades' order."""
    centres, spreads, votes = forecast
    below = [sigmoid(((edges[:, None] - centres) / spreads - offset) / width) for offset, width in CURVES]
    return np.array([*np.diff(below, axis=1, prepend=0, append=1), votes])


def likelihoods(chances: Array, ranks: Array) -> Array:
    """(COMPONENTS, rows) probabilities of the given grades."""
    grades, each = np.arange(chances.shape[1]), np.arange(len(ranks))
    true, is_far = (chances[PLAIN_CURVE] + chances[-1]) / 2, np.abs(grades[:, None] - grades) >= FAR
    any_far = is_far / is_far.sum(axis=1, keepdims=True).clip(1)
    backwards = is_far & (grades[::-1, None] == grades)
    return np.array([*chances[:, ranks, each], *(total_of(true * own[:, ranks]) for own in (any_far, backwards))])


def order_of(votes_by_label: Array) -> Array:
    """Each class's rank, from the (label, class) sums of votes: the order that puts confused classes side by side."""
    links = votes_by_label + votes_by_label.T + 1e-9
    roots = np.sqrt(links.sum(axis=1))
    # The first axis of a correspondence analysis. The largest eigenvector only repeats the classes' sizes.
    axis = np.linalg.eigh(links / np.outer(roots, roots))[1][:, -2] / roots
    return np.argsort(np.argsort(axis if axis[0] <= axis[-1] else -axis))
