"""Each compiled kernel of the committee against a plain NumPy version."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distnoise.models import hashing, ridge
from distnoise.models.binning import bin_values, edge_table, shared_bins, sketch
from distnoise.models.points import Space
from distnoise.models.trees.boosting import PLAIN_CURVATURE, BoostedModel, Residuals, SmallTrees, as_columns
from distnoise.models.trees.explaining import COST_OF_A_CONDITION, RuleBook
from distnoise.models.trees.forest import LeafShares, RandomTreeGrower
from distnoise.models.trees.growing import ResidualGrower
from distnoise.models.trees.tree import Forest, branches, unpack

pytestmark = pytest.mark.parametrize("seed", range(3))
IS_CATEGORY = np.array([False, False, True, False])
CODE_COUNTS = np.array([256, 40, 6, 3])


def encoded(seed, classes=3, rows=700):
    random = np.random.default_rng(seed)
    codes = random.integers(CODE_COUNTS, size=(rows, 4)).astype(np.uint8)
    labels = (codes[:, 0] // 90 + (codes[:, 2] == 3) + (random.random(rows) < 0.1)) % classes
    return random, codes, labels.astype(np.int32)


def trees_on(random, codes, labels, **changes):
    options = {"tries": 3, "min_leaf": 5, "max_depth": 6, "split_pure": False} | changes
    grower = RandomTreeGrower(codes, labels, IS_CATEGORY)
    return [grower.grow(np.ones(len(codes), bool), random=random, **options) for _ in range(3)]


def forest_on(*arguments, **changes):
    return Forest(trees_on(*arguments, **changes))


def conditions(tree, node):
    parents, leading = branches(tree.nodes)
    return [] if node == 0 else [*conditions(tree, parents[node]), leading[node]]


def covered(tree, node, codes):
    meets = np.ones(len(codes), bool)
    for feature, low, high, inside in conditions(tree, node):
        meets &= ((low <= codes[:, feature]) & (codes[:, feature] <= high)) == inside
    return meets


def even_noise(classes, rate):
    return np.where(np.eye(classes, dtype=bool), 1 - rate, rate / (classes - 1))


def test_binning_is_a_sorted_search(seed):
    random = np.random.default_rng(seed)
    edges = [np.sort(random.normal(size=count)).astype(np.float32) for count in (0, 7, 254)]
    values = random.normal(size=(300, 3)).astype(np.float32)
    values[:3], values[3, 1] = np.array([[np.nan], [np.inf], [-np.inf]]), edges[1][2]
    expected = np.column_stack([np.searchsorted(own, column) + 1 for own, column in zip(edges, values.T, strict=True)])
    assert_array_equal(bin_values(values, edge_table(edges)), np.where(np.isnan(values), 0, expected))


def test_few_distinct_values_each_get_a_bin_however_they_are_split(seed):
    random = np.random.default_rng(seed)
    distinct = np.array([-3.5, 0, 0.001, 0.002, 1, 2, 1e6])
    parts = np.array_split(np.sort(random.choice(distinct, 500)), 9)
    edges, _, rows = shared_bins(*map(np.concatenate, zip(*(sketch(part, 1) for part in parts), strict=True)))
    assert_array_equal(np.searchsorted(edges, distinct), np.arange(len(distinct)))
    assert rows.sum() == 500


def test_a_sketch_hides_the_extremes_when_groups_must_be_large(seed):
    values = np.r_[np.random.default_rng(seed).normal(size=3000), 987_654.0, -123_456.0]
    points, rows = sketch(values, 5)
    assert rows.min() >= 5
    assert np.abs(points).max() < 5


def test_equal_rows_and_only_they_hash_alike(seed):
    _, codes, _ = encoded(seed)
    codes = np.vstack([codes, codes[:50]])
    keys = hashing.hash_rows(codes, seed)
    assert_array_equal(keys[:, None] == keys, (codes[:, None] == codes).all(axis=2))


def test_rows_reach_the_leaf_whose_conditions_they_meet(seed):
    random, codes, labels = encoded(seed)
    forest = Forest(trees := trees_on(random, codes, labels))
    for tree, start, leaves in zip(trees, forest.starts, forest.leaves(codes), strict=False):
        assert tree.is_leaf.sum() > 5
        for node in range(len(tree.nodes)):
            assert covered(tree, node, codes).sum() == tree.rows[node] >= 5
            assert_array_equal(leaves == start + node, covered(tree, node, codes) & tree.is_leaf[node])


def test_rows_of_one_class_are_cut_only_on_request(seed):
    random, codes, labels = encoded(seed)
    assert len(forest_on(random, codes, labels * 0).nodes) == 3
    assert len(forest_on(random, codes, labels * 0, split_pure=True).nodes) > 60


def test_votes_are_mean_leaf_shares(seed):
    random, codes, labels = encoded(seed)
    forest = forest_on(random, codes, labels)
    leaves = forest.leaves(codes)
    cells, counts = np.unique(leaves.astype(int) * 3 + labels, return_counts=True)
    expected = [np.mean([np.eye(3)[labels[own == own[row]]].mean(axis=0) for own in leaves], 0) for row in range(60)]
    assert_allclose(LeafShares(cells, counts, len(forest.nodes), 3).votes(leaves)[:60], expected, atol=1e-3)


def test_the_strongest_rule_is_the_best_of_all_that_a_row_meets(seed):
    random, codes, labels = encoded(seed)
    forest = Forest(trees := trees_on(random, codes, labels, max_depth=3))
    book = RuleBook(forest, *np.unique(forest.leaves(codes).astype(int) * 3 + labels, return_counts=True), 3)
    rules = [(tree, node) for tree in trees for node in range(len(tree.nodes))]
    meets = np.array([covered(*rule, codes) for rule in rules])
    counts, lengths = (
        meets @ np.eye(3)[labels],
        np.array([len(conditions(tree, node)) for tree, node in rules]),
    )
    assert_array_equal(book.counts, counts)
    other = ((labels + 1) % 3).astype(np.int32)
    lead = (counts[:, other] - counts[:, labels]) / (counts.sum(axis=1) + 8)[:, None]
    lead = np.where(meets & (lengths > 0)[:, None], lead - COST_OF_A_CONDITION * lengths[:, None], -np.inf)
    assert_allclose(lead[book.strongest(codes, labels, other), np.arange(len(codes))], lead.max(axis=0), atol=1e-5)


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
    limits = {"features": 4, "rows": 10**6, "leaves": 4, "max_depth": 3, "min_leaf": 1, "shrinkage": 1.0}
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


def test_points_add_up_their_codes_moves(seed):
    random, codes, _ = encoded(seed)
    space = Space(random.integers(7, size=(4, 256)), random.normal(size=(4, 256)), 7)
    moves = [np.eye(7)[space.axes[f, codes[:, f]]] * space.lengths[f, codes[:, f], None] for f in range(4)]
    assert_allclose(space.points(codes), np.sum(moves, axis=0), atol=1e-5)


@pytest.mark.parametrize(("dimensions", "linear", "count"), [(9, 9, 100), (30, 30, 320), (7, 0, 11), (4, 4, 0)])
def test_ridge_predicts_a_row_alike_wherever_it_lies(seed, dimensions, linear, count):
    random = np.random.default_rng(seed)
    points, hyperplanes, weights = (
        random.standard_normal(shape, np.float32)
        for shape in ((333, dimensions), (dimensions + 1, count), (1 + linear + count, 10))
    )
    predict, order = ridge.Predictor(hyperplanes, linear, weights), random.permutation(333)[:200]
    assert_allclose(predict(points), ridge.expand(points, hyperplanes, linear) @ weights, atol=1e-3)
    assert_array_equal(predict(points)[order], predict(points[order]))
