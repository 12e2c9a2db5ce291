"""Fitting the weights of a mixture whose components are fixed, from sums over rows.

Each component is one way for a label to come about, right or wrong. A row's share in a component is the probability
that its label came about that way. The sums of the shares, and of their products, give Newton's step.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distnoise.models.kernel import Array

RIGHT, ONE_SIDED, UNRELATED, SLIP = range(4)
"""A component's role. Values that are far off on one side only may be a rarer kind of case, so they count as right.
`UNRELATED` values have nothing to do with their row, and a `SLIP` is a value that no real case would have."""
PRIOR_ROWS = 0.2
"""Each component is credited with this many rows, so that the first error of its kind can still be recognised."""
MOST_ROUNDS, ENOUGH_NATS = 12, 0.2
SMALLEST_STEP, LARGEST_STEP = -0.85, 5.0
"""As a share of a weight. Newton's step would overshoot to nothing."""
DAMPING = 1e-3
"""Keeps the step small between components that are nearly alike, as sites round their sums."""
RANGE_NATS, RANGE_NATS_A_ROW = 2.0, 0.0005
"""The likelihood given up at the ends of the range: for chance, and for shapes that the components only come near."""
LEVEL_ROUNDS, LEVEL_PRIOR_ROWS = 20, 30
"""In finding some rows' own level of noise, the pooled level counts as this many rows."""


class Component(NamedTuple):
    role: int
    start: float
    """Its weight before the fit."""
    credit: float = 1.0
    """The fit counts its likelihood at this share, so that it loses where another explains the same rows as well."""


def total_of(terms: Array) -> Array:
    """The sum over the first axis. NumPy's own would add up a lone row in another order than it does a batch."""
    total: Array = sum(terms, start=np.zeros(terms.shape[1:]))
    return total


def share_products(likelihoods: Array, weights: Array) -> Array:
    """(components, components) sums over rows. As a row's shares add up to 1, a line adds up to the shares' sum."""
    terms = likelihoods * weights[:, None] + 1e-300
    shares = terms / total_of(terms)
    products: Array = shares @ shares.T
    return products


def fit_weights(components: Sequence[Component], products_at: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The likeliest weights, and the last `share_products`, which `products_at` pools for given weights."""
    _, weights, credits = np.array(components, float).T
    weights /= weights.sum()
    for _ in range(MOST_ROUNDS):
        products = products_at(weights * credits)
        rows = products.sum(axis=1) + PRIOR_ROWS
        slopes = rows - rows.sum() * weights
        step = _best_step(products + PRIOR_ROWS * np.eye(len(rows)), slopes, SMALLEST_STEP)
        weights = weights * (1 + step.clip(max=LARGEST_STEP))
        weights /= weights.sum()
        if slopes @ step / 2 < ENOUGH_NATS:
            break
    return weights, products


def _best_step(curvature: Array, slopes: Array, smallest: float) -> Array:
    """Maximise `slopes @ step - step @ curvature @ step / 2` with no entry below `smallest`, by active sets."""
    curvature = curvature + np.diag(DAMPING * np.diag(curvature) + 1e-9)
    step, free = np.zeros(len(slopes)), np.ones(len(slopes), bool)
    for _ in range(4 * len(slopes)):
        move = np.zeros(len(slopes))
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], (slopes - curvature @ step)[free])
        room = np.where(move < 0, (smallest - step) / np.minimum(move, -1e-100), np.inf)
        step += min(1, room.min()) * move
        pulls = np.where(free, 0, slopes - curvature @ step)
        if room.min() < 1:
            free[room.argmin()] = False
        elif pulls.max() > 1e-9:
            free[pulls.argmax()] = True
        else:
            break
    return step


def weight_range(weights: Array, products: Array, chosen: Array) -> tuple[float, float]:
    """The least and the most weight that the `chosen` components could have together, and fit about as well."""
    rows, total = products.sum(), weights @ chosen
    slopes, curvature = products.sum(axis=1) - rows * weights, products + 1e-3 * PRIOR_ROWS * np.eye(len(weights))
    allowed = RANGE_NATS + RANGE_NATS_A_ROW * rows

    def furthest(sign: int) -> float:
        found = total
        for reward in rows * np.geomspace(1e-3, 1, 16):
            step = _best_step(curvature, slopes + sign * reward * weights * (chosen - total), -1)
            loss, moved = step @ curvature @ step / 2 - slopes @ step, weights * (1 + step)
            found = total + (moved @ chosen / moved.sum() - total) * min(1, np.sqrt(allowed / max(loss, 1e-12)))
            if loss > allowed:
                break
        return float(np.clip(found, 0, 1))

    return furthest(-1), furthest(1)


def at_own_level(weights: Array, wrong: Array, likelihoods: Array) -> Array:
    """The weights with those of the `wrong` components raised or lowered together, to fit these rows."""
    pooled = level = weights @ wrong
    if_wrong, if_right = (weights[own] @ likelihoods[own] / weights[own].sum() + 1e-300 for own in (wrong, ~wrong))
    for _ in range(LEVEL_ROUNDS):
        errors = np.sum(level * if_wrong / (level * if_wrong + (1 - level) * if_right))
        level = (errors + LEVEL_PRIOR_ROWS * pooled) / (len(if_wrong) + LEVEL_PRIOR_ROWS)
    adapted: Array = weights * np.where(wrong, level / pooled, (1 - level) / (1 - pooled))
    return adapted
