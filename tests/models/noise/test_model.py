import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from distnoise.models import ridge
from distnoise.models.noise.anchors import anchor_counts, one_way_confusion, starting_model, vote_cells
from distnoise.models.noise.fitting import fit_noise_model, without_reward
from distnoise.models.noise.model import (
    Fit,
    NoiseModel,
    adapted_to_site,
    evidence_of,
    measure_fit,
    starting_weights,
)

EVEN = np.full((3, 3), 0.1) + 0.7 * np.eye(3)
ONE_CELL = np.array([[0.7, 0.3, 0], [0, 1, 0], [0, 0, 1]])


def drawn(noise, seed=0, rows=6000, gap=4.0):
    """True probabilities of three overlapping classes, and labels that went through `noise`."""
    random = np.random.default_rng(seed)
    true = random.integers(3, size=rows)
    odds = np.exp(gap * (gap * np.eye(3)[true] + random.normal(size=(rows, 3))) / 2**0.5 / 1.414)
    labels = (random.random(rows)[:, None] > noise[true].cumsum(axis=1)).sum(axis=1).astype(np.int32)
    return (odds / odds.sum(axis=1, keepdims=True)).T.astype(np.float32), labels


def test_the_gradient_is_that_of_the_likelihood():
    random = np.random.default_rng(0)
    true_class, labels = drawn(EVEN, rows=300, gap=1.5)
    evidence = evidence_of(true_class[None])
    cells, weights = np.array([[0, 2], [1, 0]]), random.uniform(0.5, 1.5, 300)
    model = NoiseModel(3, np.array([0.7, 0.2]), random.normal(size=(3, 3)) / 3, -2.0, cells, np.array([-1.0, -2.0]))

    def likelihood(vector):
        return measure_fit(model.at(vector), evidence, labels, weights).likelihood

    numeric = [(likelihood(model.vector + h) - likelihood(model.vector - h)) / 0.02 for h in 0.01 * np.eye(14)]
    fit = measure_fit(model, evidence, labels, weights)
    assert_allclose(fit.gradient, numeric, atol=0.02)
    assert_allclose(Fit.from_flat(fit.flat(), model).information, fit.information)


@pytest.mark.parametrize("noise", [np.eye(3), EVEN, ONE_CELL], ids=["none", "even", "one cell"])
def test_the_noise_matrix_is_recovered_from_votes_that_learnt_the_noise(noise):
    true_class, labels = drawn(noise)
    votes = (noise.T @ true_class).astype(np.float32)
    anchors, evidence = anchor_counts(*vote_cells(votes, labels), 3), evidence_of(votes[None])
    start = starting_model(anchors, np.bincount(labels), starting_weights(1), np.ones(3))
    model, fit = fit_noise_model(start, lambda model: measure_fit(model, evidence, labels, np.ones(6000)), 6000)
    assert_allclose(without_reward(model, fit), noise, atol=0.025)


@pytest.mark.parametrize("rate", [0.04, 0.4])
def test_a_site_gets_its_own_level_of_noise(rate):
    own = np.full((3, 3), rate / 2) + (1 - 1.5 * rate) * np.eye(3)
    assert_allclose(adapted_to_site(EVEN, *drawn(own, rows=2000)), own, atol=0.04)


def test_a_site_that_holds_mostly_one_label_does_not_look_careless():
    true_class, labels = drawn(EVEN)
    held = (labels == 0) | (np.arange(len(labels)) % 10 == 0)
    assert_allclose(adapted_to_site(EVEN, true_class[:, held], labels[held]), EVEN, atol=0.05)


def test_ridge_from_a_gram_matrix_equals_ridge_from_rows():
    random = np.random.default_rng(0)
    points = random.normal(size=(200, 4)).astype(np.float32)
    features = ridge.expand(points, ridge.random_hyperplanes(np.ones(4), np.ones(4), 10, random), 4).astype(float)
    classes = np.eye(3)[points[:, :3].argmax(axis=1)]
    weights = ridge.solve(features.T @ features, features.T @ classes, 2.0)
    assert_allclose(features @ weights, Ridge(2.0).fit(features[:, 1:], classes).predict(features[:, 1:]), atol=1e-4)
    noise = np.eye(3)[random.integers(3, size=200)]
    gram = features.T @ features
    assert ridge.choose_penalty(gram, features.T @ noise) > 10 * ridge.choose_penalty(gram, features.T @ classes)


def test_a_small_class_swamped_by_a_large_ones_labels_is_not_taken_to_lose_its_own():
    random = np.random.default_rng(0)
    labels = (random.random(4000) < 0.25).astype(np.int32)
    votes = np.array([[0.75], [0.25]]) + np.array([[1], [-1]]) * random.normal(0, 0.05, 4000)
    confusion = one_way_confusion(anchor_counts(*vote_cells(votes, labels), 2))
    assert confusion[0, 1] > 0.2
    assert confusion[1, 0] < 0.05
