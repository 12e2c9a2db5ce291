import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distnoise.models.trees.forest import LeafShares
from distnoise.models.trees.tree import Forest
from tests.models.binned import covered, encoded, forest_on, trees_on

pytestmark = pytest.mark.parametrize("seed", range(3))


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
