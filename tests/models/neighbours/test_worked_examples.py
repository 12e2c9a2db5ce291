"""Small examples that can be followed by hand. Rows count from 0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from distnoise.estimators.multilabel import MLKNN, multilabel_metrics
from distnoise.models.neighbours.cleaning import REMOVED, Charges, count_votes, spare_small_classes
from distnoise.models.neighbours.confident import Poll, calibrated_rates
from distnoise.models.neighbours.editing import (
    centroid_neighbours,
    confidence_and_cleanness,
    neighbourhood_scores,
    relative_neighbours,
)
from distnoise.models.neighbours.kmeans import class_weights
from distnoise.models.neighbours.relevance import margin_ratios, soft_relevance, vote_scores
from distnoise.models.neighbours.search import NOBODY, NeighbourIndex

LINE = [0, 1, 3, 7, 15, 20, 22, 26, 31, 37]
X = np.array([[0], [1], [3], [7], [9.5]])
HAS = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], bool)


def own_neighbours(values, k):
    points, keys = (
        np.array(values, np.float32).reshape(len(values), -1),
        np.arange(len(values), dtype=np.uint64),
    )
    return NeighbourIndex(points, keys).search(points, k, keys)


def test_noise_rate():
    labels = np.array([0, 0, 1, 0, 0, 1, 1, 1, 1, 1])
    poll = Poll(own_neighbours(LINE, 3).pick(labels, NOBODY))
    assert poll.count(labels).tolist() == [2, 2, 0, 2, 1, 2, 2, 3, 3, 3]
    thresholds = np.bincount(labels, poll.share(labels)) / np.bincount(labels)
    assert_allclose(thresholds, [0.5833, 0.7222], atol=1e-4)
    confident = poll.confident_classes(labels, thresholds)
    assert np.bincount((2 * labels + confident)[confident >= 0]).tolist() == [3, 0, 1, 3]
    assert calibrated_rates(labels, confident, np.ones(10), 2) @ [4, 6] / 10 == pytest.approx(0.15)


def test_cluster_weights():
    weights = class_weights(np.array([[4, 1], [0, 5]]), np.array([0.4, 0.6]))
    assert_allclose(weights, [[0.5242, -0.3495], [-0.8737, 0.5825]], atol=1e-4)


def test_noise_score():
    labels, suspect = np.array([0, 0, 1, 0, 1, 1, 1, 0, 1]), np.isin(np.arange(9), [2, 4, 7])
    near = own_neighbours(LINE[:9], 3)
    confidence, cleanness = confidence_and_cleanness(near, suspect)
    assert_allclose(confidence**-2 - 1, np.square([1, 1, 0, 2, 0, 2, 2, 0, 1]), atol=1e-9)
    assert_allclose(cleanness, [0.8636, 0.8889, 0, 0.8824, 0, 0.5769, 0.5769, 0, 0.9], atol=1e-4)
    scores = confidence * neighbourhood_scores(near, labels, labels, confidence * cleanness)
    assert_allclose(scores[suspect], [0.5446, -0.0405, 0.3841], atol=1e-4)


@pytest.mark.parametrize(
    ("label", "score", "proposals", "outcome"),
    [
        (1, -0.0405, (0, 0, 0, 0, 0), 1),
        (1, 0.5446, (0, 0, 0, 0, 0), 0),
        (0, 0.3841, (1, 1, 1, 0, 0), 1),
        (0, 0.3841, (1, 1, 2, 0, 0), REMOVED),
        (0, 0.1, (1, 1, 1, 0, 0), REMOVED),
        (0, 0.1, (1, 1, 1, 1, 1), 1),
        (0, 0.9, (1, 1, 0, 0, 0), 0),
    ],
)
def test_treatment_of_a_suspect(label, score, proposals, outcome):
    labels = np.array([label])
    votes = count_votes(np.array([proposals]), labels, np.empty((1, 0)))
    assert Charges(*votes, np.array([score]), np.zeros(1)).treat(labels, mean=0.2961).tolist() == [outcome]


def test_a_class_keeps_its_two_least_suspect_rows():
    labels, treated = np.array([0, 0, 0, 1, 1, 1]), np.array([1, REMOVED, 1, 1, 1, REMOVED])
    assert spare_small_classes(labels, treated, np.array([0.2, 0.1, 0.3, 0, 0, 1])).tolist() == [
        0,
        0,
        1,
        1,
        1,
        REMOVED,
    ]


def test_centroid_neighbours_surround_the_row():
    points = np.array([[0], [1], [2], [3], [-4]], np.float32)
    assert centroid_neighbours(points, points, own_neighbours(points, 4).rows, 3)[0].tolist() == [1, 2, 4]


def test_relative_neighbours_equal_the_definition():
    points = np.random.default_rng(0).integers(50, size=(25, 2)).astype(np.float32)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    linked = relative_neighbours(points, points, own_neighbours(points, 24).rows)
    for i, found in enumerate(linked):
        expected = {j for j in range(25) if j != i and not (np.maximum(apart[i], apart[j]) < apart[i, j]).any()}
        assert set(found) - {NOBODY} == expected


def test_soft_relevance_votes_and_margins():
    relevance, centres = soft_relevance(X, HAS, 2, rounds=1)
    assert_allclose(centres[:, 0], [0.6667, 3.6667, 9], atol=1e-4)
    assert_allclose(relevance[1], [0.9846, 0.0154, 0], atol=1e-4)
    relevance, centres = soft_relevance(X, HAS, 2, tolerance=1e-10)
    assert_allclose(centres[:, 0], [0.4670, 3.0400, 8.3957], atol=1e-4)
    assert_allclose(relevance[1:4], [[0.9361, 0.0639, 0], [0.0002, 0.9998, 0], [0, 0.1105, 0.8895]], atol=1e-4)
    near = NeighbourIndex(X).search(np.array([[2.2]]), 3)
    assert near.rows.tolist() == [[2, 1, 0]]
    scores = next(vote_scores(near, relevance, [3]))
    assert_allclose(scores, [[0.4561, 0.5439, 0]], atol=1e-4)
    for truth, ratio, ndcg in [([1, 1, 0], 0.8386, 1), ([1, 0, 1], -1, 0.6934)]:
        assert_allclose(margin_ratios(scores, np.array([truth], bool)), [ratio], atol=1e-4)
        assert multilabel_metrics([truth], scores > 0.5, scores)["ndcg"] == pytest.approx(ndcg, abs=1e-4)


def test_ml_knn():
    model = MLKNN(2).fit(X, HAS.astype(int))
    assert_allclose(model.predict_proba([[2.2]]), [[0.8163, 0.2703, 0.1837]], atol=1e-4)
    assert model.predict([[2.2]]).tolist() == [[1, 0, 0]]
