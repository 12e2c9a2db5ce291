import numpy as np
import pytest

from distnoise.models.trees.pruning import grow_pruned_tree, pessimistic_error
from distnoise.models.trees.rule_induction import induce_rules
from distnoise.models.trees.rule_lists import NO_RULE, JoinedLists, no_rules
from distnoise.models.trees.tree import Condition, Forest

IS_CATEGORY = np.array([False, True, False, True])


def random_rows(rows, seed, noise=0.15):
    random = np.random.default_rng(seed)
    codes = random.integers(0, [256, 6, 30, 4], (rows, 4)).astype(np.uint8)
    labels = (codes[:, 0] > 100) * 1 + (codes[:, 1] == 3) * 3
    return codes, np.where(random.random(rows) < noise, random.integers(5, size=rows), labels).astype(np.int32)


def first_matches_by_loop(book, codes):
    matches = np.full((len(book.starts) - 1, len(codes)), NO_RULE)
    for own, first, end in zip(matches, book.starts, book.starts[1:], strict=False):
        for rule in range(first, end):
            meets = own == NO_RULE
            for c in book.conditions(rule):
                meets &= ((c.low <= codes[:, c.feature]) & (codes[:, c.feature] <= c.high)) == c.inside
            own[meets] = rule
    return matches


@pytest.mark.parametrize(("rows", "accuracy"), [(4, 0.707), (3, 0.630), (2, 0.5)])
def test_pessimistic_accuracy_is_that_of_c45_on_the_golf_rules(rows, accuracy):
    assert 1 - pessimistic_error(rows, 0) == pytest.approx(accuracy, abs=5e-4)


def test_pessimistic_error_rises_with_errors_and_nears_the_rate():
    errors = [pessimistic_error(20, wrong) for wrong in range(21)]
    assert errors == sorted(errors)
    assert 0.2 < pessimistic_error(100_000, 20_000) < 0.202


@pytest.mark.parametrize("seed", range(4))
def test_matching_agrees_with_a_loop(seed):
    lists = [induce_rules(*random_rows(400, seed + k, noise=0.4), IS_CATEGORY) for k in (10, 20)]
    book = JoinedLists([lists[0], no_rules(), lists[1]])
    codes, _ = random_rows(5000, seed)
    rows = np.flatnonzero(np.arange(5000) % 7)
    np.testing.assert_array_equal(book.first_matches(codes, rows), first_matches_by_loop(book, codes[rows]))


@pytest.mark.parametrize(("rows", "min_rows"), [(63, 1), (64, 5), (700, 1), (700, 5), (3001, 20)])
def test_counts_are_true_and_no_rule_is_too_small(rows, min_rows):
    codes, labels = random_rows(rows, rows)
    book = JoinedLists([induce_rules(codes, labels, IS_CATEGORY, min_rows)])
    matched = first_matches_by_loop(book, codes)[0]
    assert book.covered.min() >= min_rows
    for rule, label in enumerate(book.classes):
        assert book.covered[rule] == np.sum(matched == rule)
        assert book.right[rule] == np.sum((matched == rule) & (labels == label))


def test_rules_see_through_noise():
    book = JoinedLists([induce_rules(*random_rows(3000, 0), IS_CATEGORY)])
    codes, labels = random_rows(3000, 1, noise=0)
    assert np.mean(book.classes[book.first_matches(codes, np.arange(3000))[0]] == labels) > 0.97


def test_a_condition_that_the_tree_needed_is_dropped_from_the_rule():
    codes, _ = random_rows(2000, 0)
    labels = ((codes[:, 1] == 2) | (codes[:, 3] == 1)).astype(np.int32)
    book = JoinedLists([induce_rules(codes, labels, IS_CATEGORY)])
    rules = {tuple(book.conditions(rule)) for rule in np.flatnonzero(book.classes == 1)}
    assert rules == {(Condition(1, 2, 2),), (Condition(3, 1, 1),)}


@pytest.mark.parametrize("like", [lambda code: code > 100, lambda code: (code > 100) | (code == 0)])
def test_missing_numbers_go_with_either_side(like):
    codes, _ = random_rows(1000, 0)
    codes[::5, 0] = 0
    labels = like(codes[:, 0]).astype(np.int32)
    tree, commonest = grow_pruned_tree(codes, labels, IS_CATEGORY, 2)
    assert len(tree.nodes) == 3
    np.testing.assert_array_equal(commonest[Forest([tree]).leaves(codes)[0]], labels)


@pytest.mark.parametrize("rows", [0, 1, 200])
def test_one_class_gives_no_rule(rows):
    rules, conditions = induce_rules(random_rows(rows, 0)[0], np.zeros(rows, np.int32), IS_CATEGORY)
    assert (rules.shape, conditions.shape) == ((0, 3), (0, 5))
