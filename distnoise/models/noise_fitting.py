"""Fitting the noise model from sums, in few steps, since each step is a round.

The likelihood alone cannot tell a sharp model with noisy labels from a soft one with clean labels. Where it is
indifferent, a small reward for noise settles on the sharp one. Where classes overlap, that reward would invent noise,
so it shrinks with the overlap, and a cell is dropped unless it is large for its two classes' overlap.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise import Fit, NoiseModel

MOST_STEPS = 20
FIRST_PRUNING = 3
LEVEL_REWARD = 0.04
CELL_REWARD = 0.05
"""Nats for each wrong label that the model claims."""
REWARDED_ROWS = 1500
"""A table whose classes lie well apart is rewarded as if it had this many more rows, which a small one needs."""
WEIGHT_SPREAD, BIAS_SPREAD, FACTOR_SPREAD, CELL_SPREAD, LEVEL_SPREAD = 0.45, 1.0, 0.25, 0.7, 7.0
HIGHEST_ODDS = 0.5
"""Past these odds of one wrong label against the right one, the two classes would begin to swap names."""


def fit_noise_model(start: NoiseModel, measure: Callable[[NoiseModel], Fit]) -> tuple[NoiseModel, Fit]:
    """Damped Newton steps on the penalised likelihood."""
    model, fit, reach = start, measure(start), 1.0
    for turn in range(MOST_STEPS):
        value, gradient, curvature = _objective(model, fit, fit, start)
        newton = np.linalg.solve(curvature, gradient)
        converged = gradient @ newton < max(0.05, 2e-5 * fit.mass.sum())
        if (converged or turn >= FIRST_PRUNING) and not (kept := _credible_cells(model, fit)).all():
            model = _without_cells(model, fit, kept)
            fit = measure(model)
            continue
        if converged:
            break
        reach = min(reach, 1.5 / np.abs(newton).max())
        step = reach * newton
        trial = model.at(model.vector + step)
        trial_fit = measure(trial)
        trial_value, trial_gradient, _ = _objective(trial, trial_fit, fit, start)
        # How the slope changed along the step tells how long it should have been.
        bend = (gradient - trial_gradient) @ step
        better = np.clip(gradient @ step / bend, 0.2, 3) if bend > 0 else 3
        if trial_value > value:
            model, fit, reach = trial, trial_fit, np.clip(max(reach, 0.5) * better**0.7, 0.1, 4)
        else:
            reach *= min(better, 0.5)
    return model, fit


def _objective(model: NoiseModel, fit: Fit, reference: Fit, start: NoiseModel) -> tuple[float, Array, Array]:
    """Value, gradient and curvature. Rewards are sized by `reference`, so that two models can be compared."""
    n_classes, n_cells, per_class = model.n_classes, len(model.cell_levels), model.by_class.shape[1]
    level = len(model.weights) + 3 * per_class
    usual_cell = (model.cell_levels.sum() - 1.5) / (n_cells + 1)
    sizes = [len(model.weights), per_class, 2 * per_class, 1, n_cells]
    centre = np.repeat([0, 0, 0, -4 - np.log(n_classes - 1), usual_cell], sizes)
    centre[: len(start.weights)] = start.weights
    spread = np.repeat([WEIGHT_SPREAD, BIAS_SPREAD, FACTOR_SPREAD, LEVEL_SPREAD, CELL_SPREAD], sizes)
    # Student's t. The factors' tails are heavy, since some classes get no wrong labels at all.
    freedom = np.repeat([1e3, 1e3, 3, 1e3, 1e3], sizes)
    away = model.vector - centre
    stiffness = (freedom + 1) / (freedom * spread**2 + away**2)
    value = fit.likelihood - np.sum((freedom + 1) / 2 * np.log1p(away**2 / freedom / spread**2))
    gradient = fit.gradient - stiffness * away

    sharp = separation(reference)
    for_level = LEVEL_REWARD * sharp * (reference.mass.sum() + REWARDED_ROWS * sharp**2)
    rewards = np.r_[for_level, CELL_REWARD * reference.mass[model.cells[0]]]
    log_odds = np.r_[model.level + np.log(n_classes - 1), np.logaddexp(model.cell_levels, model.level)]
    rates = 1 / (1 + np.exp(-log_odds))
    pull, own = rewards * rates * (1 - rates), np.exp(model.cell_levels - log_odds[1:])
    excess = np.maximum(model.vector[level:] - np.log(HIGHEST_ODDS), 0)
    value += rewards @ rates - 20 * excess @ excess
    gradient[level:] += np.r_[pull[0] + pull[1:] @ (1 - own), pull[1:] * own] - 40 * excess
    stiffness[level:] += 0.3 * rewards * rates + 40 * (excess > 0)
    return float(value), gradient, fit.information + np.diag(stiffness)


def separation(fit: Fit) -> float:
    """1 if the model is sure of every row, and 0 if it knows only the classes' shares. Classes count alike."""
    shares = fit.mass / fit.mass.sum()
    return float(np.clip(np.mean((fit.sharpness / fit.mass - shares) / (1 - shares + 1e-6)), 0, 1))


def _without_cells(model: NoiseModel, fit: Fit, kept: Array) -> NoiseModel:
    """Half of what the dropped cells explained goes to the shared level, in case it was noise after all."""
    spilt = fit.mass[model.cells[0, ~kept]] @ np.exp(model.cell_levels[~kept]) / fit.mass.sum()
    odds = min(np.exp(model.level) + spilt / 2 / (model.n_classes - 1), 0.9 * HIGHEST_ODDS)
    return msgspec.structs.replace(
        model, level=float(np.log(odds)), cells=model.cells[:, kept], cell_levels=model.cell_levels[kept]
    )


def _credible_cells(model: NoiseModel, fit: Fit) -> Array:
    (noise, shared), (true, given) = model.matrices, model.cells
    overlap = fit.shared / (fit.shared + fit.sharpness[true])
    forth, back = noise[true, given] - shared[true, given], noise[given, true] - shared[given, true]
    one_way = forth - np.minimum(1, overlap / 0.15) * back
    rows_behind = np.diag(fit.information)[len(fit.gradient) - len(true) :]
    credible: Array = (one_way > overlap * (0.2 + 2 * overlap)) & (rows_behind > 2.25)
    return credible
