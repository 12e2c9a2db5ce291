import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distnoise.models.trees.boosting import PLAIN_CURVATURE, BoostedModel, Residuals, SmallTrees, as_columns
from distnoise.models.trees.growing import ResidualGrower
from distnoise.models.trees.tree import unpack
from tests.models.binned import CODE_COUNTS, IS_CATEGORY, covered, encoded, trees_on

pytestmark = pytest.mark.parametrize("seed", range(3))


def even_noise(classes, rate):
    return np.where(np.eye(classes, dtype=bool), 1 - rate, rate / (classes - 1))


@pytest.mark.parametrize("classes", [2, 5, 11])
def test_boosting_follows_the_likelihood_of_the_given_labels(seed, classes):
    random, codes, labels = encoded(seed, classes)
    forest, noise, prior = (
        SmallTrees(trees_on(random, codes, labels)),
        even_noise(classes, 0.2),
        random.dirichlet([5] * classes),
    )
    steps, leaves = random.normal(size=(len(forest.nodes), classes)).astype(np.float32), forest.leaves(codes)
    residuals = Residuals(labels, prior, noise)
    swept = forest.sweep(as_columns(codes))
    assert_array_equal(swept[:, : len(codes)] + forest.starts[:-1, None], leaves)
    residuals.advance(forest, swept, steps)

    p = prior * np.exp(steps[leaves].sum(axis=0))
    p /= p.sum(axis=1, keepdims=True)
    given = p @ noise
    slopes = p[:, :, None] * noise / given[:, None] - p[:, :, None]
    information = np.einsum("ny,nky->nk", given, slopes**2) + PLAIN_CURVATURE * p * (1 - p)
    expected = np.hstack([slopes[np.arange(len(p)), :, labels], information])
    assert_allclose(residuals.derivatives[:, :, :classes].reshape(expected.shape), expected, atol=1e-5)
    assert_allclose(BoostedModel(prior, forest, steps).probabilities(codes), p, atol=1e-5)
    rows, sums = residuals.leaf_sums(forest, swept, 500)
    membership = (leaves[:, :500, None] == np.arange(len(forest.nodes))).sum(axis=0).T
    assert_array_equal(rows, membership.sum(axis=1))
    assert_allclose(sums, membership @ expected[:500], atol=1e-3)


def test_each_cut_of_a_boosted_tree_is_the_best_by_brute_force(seed):
    random, codes, labels = encoded(seed, rows=9000)
    residuals = Residuals(labels, np.full(3, 1 / 3), even_noise(3, 0.1))
    derivatives = residuals.derivatives[:, :, :3].reshape(-1, 6)
    limits = {"features": np.arange(4), "rows": 10**6, "leaves": 4, "max_depth": 3, "min_leaf": 1, "shrinkage": 1.0}
    grower = ResidualGrower(codes, np.arange(len(codes)), CODE_COUNTS, IS_CATEGORY)
    tree = grower.grow(residuals.derivatives, residuals.worth, 3, random=random, **limits)

    def gain(rows, inside):
        sums = [derivatives[rows & side].sum(axis=0, dtype=float) for side in (inside, ~inside)]
        return sum(np.sum(own[:3] ** 2 / (own[3:6] + 1)) for own in sums)

    assert tree.is_leaf.sum() == 4
    for node in np.flatnonzero(~tree.is_leaf):
        rows = covered(tree, node, codes)
        cuts = [
            column == code if named else column <= code
            for column, named, count in zip(codes.T, IS_CATEGORY, CODE_COUNTS, strict=True)
            for code in range(count)
        ]
        chosen = covered(tree, unpack(tree.nodes)[3][node], codes)
        assert gain(rows, chosen) == pytest.approx(max(gain(rows, cut) for cut in cuts), rel=1e-3)
