"""Fitting the weights of a mixture whose components are fixed, from sums over rows.

Each component is one way for a label to come about, right or wrong. A row's share in a component is the probability
that its label came about that way. The sums of the shares, and of their products, give Newton's step.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distnoise.models.kernel import Array

RIGHT, ONE_SIDED, UNRELATED, SLIP = range(4)
"""A component's role. Values that are far off on one side only may be a rarer kind of case.
`UNRELATED` values have nothing to do with their row, and a `SLIP` is a value that no real case would have."""
PRIOR_ROWS = 0.2
"""Each component is credited with this many rows, so that the first error of its kind can still be recognised."""
MOST_ROUNDS, ENOUGH_NATS = 12, 0.2
SMALLEST_STEP, LARGEST_STEP = -0.85, 5.0
"""As a share of a weight. Newton's step would overshoot to nothing."""
DAMPING = 1e-3
"""Keeps the step small between components that are nearly alike, as sites round their sums."""
RANGE_NATS, RANGE_NATS_A_ROW = 2.0, 0.0005
"""The likelihood given up at the range's high end: for chance, and for shapes that the components only come near."""
LEVEL_ROUNDS, LEVEL_PRIOR_ROWS, LEAST_LEVEL = 6, 30, 0.01
"""In finding some rows' own level of noise, the earlier level counts as this many rows, and as at least this high."""
FAR_OFF = 0.1
"""A row is far off if the right components have less than this share of it."""
ONE_SIDED_DOUBT, RARE_SHARE = 0.45, 0.07
"""Values far off on one side are worth a look, though never a flag, while they are under this share of the rows."""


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


def with_far_rows_drawn(components: Sequence[Component], likelihoods: Array, weights: Array, lots: Array) -> Array:
    """Give each row that is far off to one component, drawn by its shares. Those would show how far off it is."""
    terms, is_right = likelihoods * weights[:, None] + 1e-300, np.array([own.role == RIGHT for own in components])
    below = np.cumsum(terms, axis=0)
    drawn = np.arange(len(weights))[:, None] == np.sum(below < lots * below[-1], axis=0)
    return np.where(total_of(terms[is_right]) < FAR_OFF * below[-1], drawn, likelihoods)


def fit_weights(components: Sequence[Component], products_at: Callable[[Array], Array]) -> Array:
    """The likeliest weights. `products_at` pools the `share_products` for given weights."""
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
    return np.asarray(weights)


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


def most_weight(weights: Array, products: Array, chosen: Array) -> float:
    """The most weight that the `chosen` components could have together, and fit about as well."""
    rows, total = products.sum(), weights @ chosen
    slopes, allowed = products.sum(axis=1) - rows * weights, RANGE_NATS + RANGE_NATS_A_ROW * rows
    curvature = products + DAMPING * PRIOR_ROWS * np.eye(len(weights))
    most, spent = total, 0.0
    for reward in rows * np.geomspace(1e-3, 1, 16):
        step = _best_step(curvature, slopes + reward * weights * (chosen - total), -1)
        loss, moved = step @ curvature @ step / 2 - slopes @ step, weights * (1 + step)
        reached = moved @ chosen / moved.sum()
        if loss > allowed:
            return float(most + (reached - most) * (allowed - spent) / (loss - spent))
        most, spent = reached, loss
    return float(most)


def at_own_level(components: Sequence[Component], weights: Array, products_at: Callable[[Array], Array]) -> Array:
    """Like `fit_weights`, for a site's or a batch's rows. Only how common each kind of error is may change."""
    roles, starts, credits = np.array(components, float).T
    wrong = roles >= UNRELATED
    earlier = np.maximum(weights, LEAST_LEVEL * starts / starts[wrong].sum())
    own = np.where(wrong, earlier, weights)
    for _ in range(LEVEL_ROUNDS):  # expectation-maximisation
        products = products_at(own * credits)
        errors = wrong * (products.sum(axis=1) + LEVEL_PRIOR_ROWS * earlier) / (products.sum() + LEVEL_PRIOR_ROWS)
        own = np.where(wrong, errors, weights * (1 - errors.sum()) / weights[~wrong].sum())
    return own


def doubts_of(components: Sequence[Component], weights: Array, origin: str | None) -> Array:
    """For each component, the probability that a label which came about that way is wrong."""
    roles = np.array([own.role for own in components])
    if origin == "observed" and SLIP in roles:  # Where a label records an event, a surprise is no error.
        return np.where(roles == SLIP, 1.0, 0.0)
    one_sided = ONE_SIDED_DOUBT / (1 + (weights[roles == ONE_SIDED].sum() / RARE_SHARE) ** 4)
    return np.where(roles == ONE_SIDED, 1 if origin == "judged" else one_sided, roles >= UNRELATED)
