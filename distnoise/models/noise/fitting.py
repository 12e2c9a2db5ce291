"""Fitting the noise model from sums, in few steps, since each step is a round.

The likelihood alone cannot tell a sharp model with noisy labels from a soft one with clean labels. Where it is
indifferent, a small reward for noise settles on the sharp one. Where classes overlap, that reward would invent noise,
so it shrinks with the overlap, and a cell is dropped unless it is large for its two classes' overlap.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import Fit, NoiseModel

MOST_STEPS = 20
FIRST_PRUNING = 3
WELL_LEARNT_ROWS = 50
LEVEL_REWARD = 0.04
CELL_REWARD = 0.05
"""Nats for each wrong label that the model claims."""
PLATEAU_REWARD = 0.12
"""And more where the classes lie so far apart that a disagreeing label can hardly be overlap."""
REWARDED_ROWS = 1200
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
    usual_cell = (model.cell_levels.sum() - 1.5) / (n_cells + 1)
    sizes = [len(model.weights), per_class, 2 * per_class, 1, n_cells]
    centre = np.repeat([0, 0, 0, -4 - np.log(n_classes - 1), usual_cell], sizes)
    centre[: len(start.weights)] = start.weights
    centre[len(start.weights) + 2 * per_class :][:per_class] = start.by_class[2]
    spread = np.repeat([WEIGHT_SPREAD, BIAS_SPREAD, FACTOR_SPREAD, LEVEL_SPREAD, CELL_SPREAD], sizes)
    # Student's t. The factors' tails are heavy, since some classes get no wrong labels at all.
    freedom = np.repeat([1e3, 1e3, 3, 1e3, 1e3], sizes)
    away = model.vector - centre
    stiffness = (freedom + 1) / (freedom * spread**2 + away**2)
    value = fit.likelihood - np.sum((freedom + 1) / 2 * np.log1p(away**2 / freedom / spread**2))
    gradient = fit.gradient - stiffness * away

    reward, slopes, bends = _reward(model, reference)
    gradient[len(model.weights) + per_class :] += slopes
    stiffness[len(model.weights) + per_class :] += bends
    return float(value + reward), gradient, fit.information + np.diag(stiffness)


def _reward(model: NoiseModel, reference: Fit) -> tuple[float, Array, Array]:
    """The reward for noise, less a steep price past HIGHEST_ODDS; its slopes and rough bends in T's parameters."""
    (noise, shared), cells = model.matrices, tuple(model.cells)
    earned, pull = _earnings(model, reference)
    excess = np.log(np.maximum(noise / np.diag(noise)[:, None] / HIGHEST_ODDS, 1))
    np.fill_diagonal(excess, 0)

    def by_parameter(by_cell: Array) -> Array:
        through_level = by_cell * shared / noise
        factors = [through_level.sum(axis=1), through_level.sum(axis=0)] if model.by_class.size else []
        return np.concatenate([*factors, [through_level.sum()], (by_cell - through_level)[cells]])

    value = earned.sum(dtype=np.float64) - 20 * np.sum(excess**2)
    return float(value), by_parameter(pull - 40 * excess), by_parameter(0.3 * earned + 40 * (excess > 0))


def _earnings(model: NoiseModel, fit: Fit) -> tuple[Array, Array]:
    """The reward that each cell of T earns, and its slope in the cell's log-odds."""
    noise, cells, sharp = model.matrices[0], tuple(model.cells), separation(fit)
    for_any = (LEVEL_REWARD * sharp + PLATEAU_REWARD * sharp**8) * fit.mass
    for_any *= 1 + REWARDED_ROWS * sharp**2 / fit.mass.sum()
    earned = noise * for_any.astype(np.float32)[:, None]
    earned[cells] = noise[cells] * np.maximum(for_any, CELL_REWARD * fit.mass)[cells[0]]
    np.fill_diagonal(earned, 0)
    return earned, earned - noise * earned.sum(axis=1, keepdims=True)


def without_reward(model: NoiseModel, fit: Fit) -> Array:
    """T as the rows' posteriors count it. The reward acts like extra wrong labels, which this takes off again."""
    counted: Array = (model.matrices[0] - _earnings(model, fit)[1] / fit.mass[:, None]).clip(0)
    return counted / counted.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def separation(fit: Fit) -> float:
    """1 if the model is sure of every row, and 0 if it knows only the classes' shares.

    Classes count alike, unless they are too small to have been learnt well.
    """
    shares, weights = fit.mass / fit.mass.sum(), np.minimum(fit.mass / WELL_LEARNT_ROWS, 1) ** 2
    return float(np.clip(np.average((fit.sharpness / fit.mass - shares) / (1 - shares + 1e-6), weights=weights), 0, 1))


def _without_cells(model: NoiseModel, fit: Fit, kept: Array) -> NoiseModel:
    """Half of what the dropped cells explained goes to the shared level, in case it was noise after all."""
    spilt = fit.mass[model.cells[0, ~kept]] @ np.exp(model.cell_levels[~kept]) / fit.mass.sum()
    outlets = max(1, np.exp(model.by_class[2]).sum() - 1) if model.by_class.size else model.n_classes - 1
    odds = min(np.exp(model.level) + spilt / 2 / outlets, 0.9 * HIGHEST_ODDS)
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
