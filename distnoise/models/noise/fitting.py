"""Fitting the noise model from sums, in few steps, since each step is a round.

The likelihood alone cannot tell a sharp model with noisy labels from a soft one with clean labels. Where it is
indifferent, a small reward for noise settles on the sharp one. Where classes overlap, that reward would invent noise,
so it shrinks with the overlap, and a cell is dropped unless it is large for its two classes' overlap.

docs/methods/noise-model.md writes out the objective, and what each constant is worth.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import TINY, Fit, NoiseModel

LABEL_REWARD = 0.05
"""Nats for each wrong label that the model claims: in full in a cell of its own, and else times the separation."""
RATE_REWARD = 200
"""Nats for each unit of the noise rate. A small table has too few wrong labels to outweigh the priors otherwise."""
APART_POWER = 6
"""RATE_REWARD goes with this power of the separation, so it counts only where a stray label can hardly be overlap."""
HIGHEST_ODDS = 0.5
"""Past these odds of one wrong label against the right one, the two classes would begin to swap names."""
EXCESS_PRICE = 20
"""Nats for each squared unit of log-odds past HIGHEST_ODDS."""

WEIGHT_SPREAD = 0.45
"""Of the prior on a member's weight. Members agree so much that a small table cannot choose among them."""
BIAS_SPREAD = 1.0
"""Of the prior on a class's bias. The votes already hold the classes' shares."""
FACTOR_SPREAD = 0.25
"""Of the prior on a class's log factors. It is narrow, so that a small class borrows the level of the others."""
FACTOR_FREEDOM = 3
"""That prior is Student's t with these degrees of freedom, since some classes get no wrong labels at all."""
LEVEL_SPREAD = 7.0
"""Of the prior on the level. It only stops the level of a clean table from falling for ever."""
CELL_SPREAD = 0.7
"""Of the prior on a cell's log-odds, around the mean of the cells."""
USUAL_CELL = -1.5
"""Log-odds that count as one more cell in that mean, so that a lone cell has a prior too."""

OVERLAP_ALLOWANCE = 0.6
"""A cell is kept if its one-way rate exceeds this multiple of its two classes' overlap."""
CELL_INFORMATION = 2.25
"""And if it has this much Fisher information, which is about the number of wrong labels that plainly show it."""
SPILT_SHARE = 0.5
"""This share of what dropped cells explained goes to the shared level, in case it was noise after all."""

MOST_STEPS = 20
"""Each step is a round."""
FIRST_PRUNING = 3
"""Cells are first tested after this many steps, when the overlap is roughly known."""
SETTLED_NATS = 0.05
"""The fit ends when a full step promises less than this."""
SETTLED_NATS_A_ROW = 2e-5
"""Or less than this for each row, which saves rounds on a large table."""
LONGEST_STEP = 1.5
"""No parameter moves further at once, since the curvature holds only nearby."""
STEP_CHANGE = 3
"""A step is at most this many times as long or as short as the last, and as long as Newton's."""
REWARD_BEND = 0.3
"""The share of the reward that is taken as its curvature. It damps steps along which the likelihood is flat."""


def fit_noise_model(start: NoiseModel, measure: Callable[[NoiseModel], Fit], rows: float) -> tuple[NoiseModel, Fit]:
    """Damped Newton steps on the objective. `measure` sums over about `rows` rows, whatever their weights."""
    model, fit, reach = start, measure(start), 1.0
    for turn in range(MOST_STEPS):
        value, gradient, curvature = _objective(model, fit, fit, start)
        newton = np.linalg.solve(curvature, gradient)
        converged = gradient @ newton < max(SETTLED_NATS, SETTLED_NATS_A_ROW * rows)
        if (converged or turn >= FIRST_PRUNING) and not (kept := _credible_cells(model, fit)).all():
            model = _without_cells(model, fit, kept)
            fit = measure(model)
            continue
        if converged:
            break
        # Stiffen the parameters that would go too far, so that they do not hold the others back.
        too_far = np.maximum(np.abs(newton) / LONGEST_STEP - 1, 0)
        newton = np.linalg.solve(curvature + np.diag(too_far / np.diag(np.linalg.inv(curvature))), gradient)
        reach = min(reach, STEP_CHANGE, LONGEST_STEP / np.abs(newton).max())
        step = reach * newton
        trial = model.at(model.vector + step)
        trial_fit = measure(trial)
        trial_value, trial_gradient, _ = _objective(trial, trial_fit, fit, start)
        if trial_value > value:
            # How the slope changed along the step tells how long it should have been.
            slope, bend = gradient @ step, (gradient - trial_gradient) @ step
            model, fit, reach = (
                trial,
                trial_fit,
                reach * slope / np.clip(bend, slope / STEP_CHANGE, slope * STEP_CHANGE),
            )
        else:
            reach /= STEP_CHANGE
    return model, fit


def _objective(model: NoiseModel, fit: Fit, reference: Fit, start: NoiseModel) -> tuple[float, Array, Array]:
    """Value, gradient and curvature. Rewards are sized by `reference`, so that two models can be compared."""
    n_cells, per_class = len(model.cell_levels), model.by_class.shape[1]
    sizes = [len(model.weights), per_class, 2 * per_class, 1, n_cells]
    usual_cell = (model.cell_levels.sum() + USUAL_CELL) / (n_cells + 1)
    away = model.vector - np.r_[start.weights, start.by_class.ravel(), start.level, np.full(n_cells, usual_cell)]
    variance = np.repeat([WEIGHT_SPREAD, BIAS_SPREAD, FACTOR_SPREAD, LEVEL_SPREAD, CELL_SPREAD], sizes) ** 2
    is_factor, squares = np.repeat([False, False, True, False, False], sizes), away**2 / variance
    penalties = np.where(is_factor, (FACTOR_FREEDOM + 1) * np.log1p(squares / FACTOR_FREEDOM), squares) / 2
    stiffness = np.where(is_factor, (FACTOR_FREEDOM + 1) / (FACTOR_FREEDOM + squares), 1) / variance
    value, gradient = fit.likelihood - penalties.sum(), fit.gradient - stiffness * away

    reward, slopes, bends = _reward(model, reference)
    gradient[len(model.weights) + per_class :] += slopes
    stiffness[len(model.weights) + per_class :] += bends
    return float(value + reward), gradient, fit.information + np.diag(stiffness)


def _reward(model: NoiseModel, reference: Fit) -> tuple[float, Array, Array]:
    """The reward for noise, less a steep price past HIGHEST_ODDS; its slopes and rough bends in T's parameters."""
    errors, (earned, pull) = model.errors, _earnings(model, reference)
    excess = np.log(np.maximum(errors.rates / errors.kept[errors.true] / HIGHEST_ODDS, 1))

    def by_parameter(by_entry: Array) -> Array:
        through_level = errors.counts * by_entry * errors.shared / errors.rates
        classes = (errors.true, errors.given) if model.by_class.size else ()
        factors = [np.bincount(own, through_level, model.n_classes) for own in classes]
        return np.concatenate([*factors, [through_level.sum()], (by_entry - through_level)[: len(model.cell_levels)]])

    value, steepness = errors.counts @ (earned - EXCESS_PRICE * excess**2), 2 * EXCESS_PRICE
    slopes, bends = pull - steepness * excess, REWARD_BEND * earned + steepness * (excess > 0)
    return float(value), by_parameter(slopes), by_parameter(bends)


def _earnings(model: NoiseModel, fit: Fit) -> tuple[Array, Array]:
    """For each of the model's `errors`: the reward that a cell earns, and its slope in the cell's log-odds."""
    errors, apart = model.errors, separation(fit)
    for_any = LABEL_REWARD * apart + RATE_REWARD * apart**APART_POWER / fit.mass.sum()
    is_own_cell = np.arange(len(errors.true)) < len(model.cell_levels)
    earned = errors.rates * fit.mass[errors.true] * np.maximum(for_any, LABEL_REWARD * is_own_cell)
    by_true = np.bincount(errors.true, earned * errors.counts, model.n_classes)
    return earned, earned - errors.rates * by_true[errors.true]


def without_reward(model: NoiseModel, fit: Fit) -> Array:
    """T as the rows' posteriors count it. The reward acts like extra wrong labels, which this takes off again."""
    errors, (earned, pull) = model.errors, _earnings(model, fit)
    counted = (errors.rates - pull / fit.mass[errors.true]).clip(0)
    kept = errors.kept * (1 + np.bincount(errors.true, earned * errors.counts, model.n_classes) / fit.mass)
    totals = kept + np.bincount(errors.true, counted * errors.counts, model.n_classes)
    return errors.as_matrix(counted / totals[errors.true], kept / totals)


def separation(fit: Fit) -> float:
    """1 if the model is sure of every row, and 0 if it knows only the classes' shares. Classes count alike."""
    shares = fit.mass / fit.mass.sum()
    return float(np.clip(np.mean((fit.sharpness / fit.mass - shares) / (1 - shares + TINY)), 0, 1))


def _without_cells(model: NoiseModel, fit: Fit, kept: Array) -> NoiseModel:
    spilt = fit.mass[model.cells[0, ~kept]] @ np.exp(model.cell_levels[~kept]) / fit.mass.sum()
    outlets = max(1, np.exp(model.by_class[2]).sum() - 1) if model.by_class.size else model.n_classes - 1
    odds = min(np.exp(model.level) + SPILT_SHARE * spilt / outlets, HIGHEST_ODDS)
    return msgspec.structs.replace(
        model, level=float(np.log(odds)), cells=model.cells[:, kept], cell_levels=model.cell_levels[kept]
    )


def _credible_cells(model: NoiseModel, fit: Fit) -> Array:
    (noise, shared), (true, given) = model.matrices, model.cells
    overlap = fit.shared / (fit.shared + fit.sharpness[true])
    forth, back = noise[true, given] - shared[true, given], noise[given, true] - shared[given, true]
    rows_behind = np.diag(fit.information)[len(fit.gradient) - len(true) :]
    credible: Array = (forth - back > OVERLAP_ALLOWANCE * overlap) & (rows_behind > CELL_INFORMATION)
    return credible
