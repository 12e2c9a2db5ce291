import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distnoise.models.trees.explaining import COST_OF_A_CONDITION, RuleBook
from distnoise.models.trees.tree import Forest
from tests.models.binned import conditions, covered, encoded, trees_on

pytestmark = pytest.mark.parametrize("seed", range(3))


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
