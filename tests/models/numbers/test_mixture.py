from functools import partial

import numpy as np

from distnoise.models.numbers.mixture import (
    RIGHT,
    UNRELATED,
    Component,
    at_own_level,
    fit_weights,
    most_weight,
    share_products,
)

COMPONENTS = [Component(RIGHT, 0.5), Component(RIGHT, 0.49), Component(UNRELATED, 0.01)]
WRONG = np.array([False, False, True])


def likelihoods(weights, widths=(1, 2, 30), rows=5000):
    random, widths = np.random.default_rng(0), np.array(widths)
    values = random.normal(0, random.choice(widths, rows, p=weights))
    return np.exp(-((values / widths[:, None]) ** 2) / 2) / widths[:, None]


def test_newtons_steps_reach_what_expectation_maximisation_does():
    own, slow = likelihoods([0.7, 0.2, 0.1]), np.full(3, 1 / 3)
    for _ in range(500):
        slow = share_products(own, slow).sum(axis=1) / own.shape[1]
    np.testing.assert_allclose(fit_weights(COMPONENTS, partial(share_products, own)), slow, atol=0.005)


def test_the_range_is_wide_only_where_errors_look_like_right_values():
    for widths, low, high in (((1, 2, 30), 0.1, 0.12), ((1, 2, 2.01), 0.25, 0.45)):
        products_at = partial(share_products, likelihoods([0.7, 0.2, 0.1], widths))
        weights = fit_weights(COMPONENTS, products_at)
        assert low < most_weight(weights, products_at(weights), WRONG) < high


def test_other_rows_get_their_own_level_and_keep_the_shape():
    noisier = partial(share_products, likelihoods([0.4, 0.4, 0.2]))
    weights = at_own_level(COMPONENTS, np.array([0.5, 0.5, 1e-6]), noisier)
    np.testing.assert_allclose(weights, [0.4, 0.4, 0.2], atol=0.02)
