"""Logistic models of several 0/1 labels that were flipped at random, fitted from sums.

A row truly has label `c` with probability `sigmoid(weights[c] @ evidence)`. An absent label is then given
at the rate `rates[0]`, and a present one left out at `rates[1]`. All labels share the two rates.
"""

import numpy as np

from distnoise.models.kernel import Array

FIRST_RATE = 0.02
RATE_RANGE = (1e-4, 0.4)
RATE_SPREAD = 0.03
"""How far the two rates are expected to differ. Overlap alone looks much like labels that were left out."""
RIDGE = 0.01
LONGEST_STEP = 4.0


def presence(evidence: Array, weights: Array) -> Array:
    """Each row's probability of truly having the label. Summed term by term, so that the batch makes no difference."""
    odds = sum(weight * terms for weight, terms in zip(weights, evidence, strict=True))
    probabilities: Array = 1 / (1 + np.exp(-np.clip(odds, -30, 30)))
    return probabilities


def wrong_chances(present: Array, given: Array, rates: Array) -> Array:
    """The probability that each given value is wrong."""
    wrong = np.where(given, (1 - present) * rates[0], present * rates[1])
    right = np.where(given, present * (1 - rates[1]), (1 - present) * (1 - rates[0]))
    chances: Array = wrong / (wrong + right)
    return chances


def scoring_sums(evidence: Array, given: Array, weights: Array, rates: Array) -> tuple[Array, float]:
    """For one label: a Gram matrix, which is Fisher's information on the weights and rates bordered by the
    gradient, and the log likelihood less that of guessing by the label's frequency.
    """
    present, kept = 1 / (1 + np.exp(-np.clip(weights @ evidence, -30, 30))), 1 - rates.sum()
    expected = rates[0] + kept * present
    scale, slopes = 1 / np.sqrt(expected * (1 - expected)), np.empty((len(evidence) + 3, len(given)))
    np.multiply(evidence, kept * present * (1 - present) * scale, out=slopes[:-3])
    slopes[-3:] = (1 - present) * scale, -present * scale, (given - expected) * scale
    counts = np.bincount(given, minlength=2)
    guessing = counts @ np.log(np.maximum(counts, 1) / max(len(given), 1))
    return slopes @ slopes.T, float(np.log(np.where(given, expected, 1 - expected)).sum() - guessing)


def improve(sums: Array, weights: Array, rates: Array, *, hold_rates: bool) -> tuple[Array, Array, float]:
    """A step of Fisher scoring from all labels' Gram matrices: weights, rates, and the expected gain."""
    width = weights.shape[1]
    information, gradient = sums[:, :-1, :-1], sums[:, -1, :-1]
    slopes = gradient[:, :width] - RIDGE * weights
    coupling = information[:, :width, width:]
    solved = np.linalg.solve(
        information[:, :width, :width] + RIDGE * np.eye(width),
        np.concatenate([slopes[..., None], coupling], axis=2),
    )
    # The weights are eliminated, which leaves two equations for the rates.
    through_weights = np.einsum("lwr,lws->rs", coupling, solved)
    prior = np.array([[1, -1], [-1, 1]]) / RATE_SPREAD**2
    curvature = information[:, width:, width:].sum(axis=0) - through_weights[:, 1:] + prior + np.eye(2)
    pull = gradient[:, width:].sum(axis=0) - through_weights[:, 0] - prior @ rates
    moved = rates if hold_rates else _bounded_step(rates, curvature, pull)
    steps = solved[..., 0] - solved[..., 1:] @ (moved - rates)
    gain = float(np.sum(slopes * solved[..., 0]) + abs(pull @ (moved - rates))) / 2
    longest = np.abs(steps).max(axis=1, keepdims=True)
    return weights + steps * LONGEST_STEP / np.maximum(longest, LONGEST_STEP), moved, gain


def _bounded_step(rates: Array, curvature: Array, pull: Array) -> Array:
    """Newton's step, with neither rate changing by more than a factor of two."""
    low, high = np.maximum(rates / 2, RATE_RANGE[0]), np.minimum(rates * 2, RATE_RANGE[1])
    moved = rates.copy()
    for which in (0, 1) * 20:
        left = pull[which] - curvature[which] @ (moved - rates)
        moved[which] = min(max(moved[which] + left / curvature[which, which], low[which]), high[which])
    return moved
