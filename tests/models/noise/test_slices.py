import numpy as np
import pytest

from distnoise.models.noise.slices import fit_slices, periods, systematic

WHOLE = np.full((3, 3), 0.05) + 0.85 * np.eye(3)


def fitted(matrices, shares, gap, seed):
    """Slices of 1,500 rows, with the exact probabilities of a model that takes the classes as equally common."""
    random = np.random.default_rng(seed)
    slices = np.repeat(np.arange(len(matrices)), 1500)
    true = np.concatenate([random.choice(3, 1500, p=own) for own in shares])
    odds = np.exp(gap * (random.normal(size=(len(true), 3)) + gap * np.eye(3)[true]))
    labels = (random.random((len(true), 1)) > np.cumsum(np.array(matrices)[slices, true], axis=1)).sum(axis=1)
    votes = odds / odds.sum(axis=1, keepdims=True)
    return fit_slices(votes, labels, slices, np.ones(len(true)), WHOLE, len(matrices) + 1)


@pytest.mark.parametrize("seed", range(3))
def test_each_slice_gets_its_own_matrix_and_one_without_rows_the_whole_table_s(seed):
    matrices = [np.eye(3), np.full((3, 3), 1 / 3), np.eye(3)[[0, 1, 1]], WHOLE]
    fit = fitted(matrices, [np.full(3, 1 / 3)] * 4, 3.5, seed)
    assert np.abs(fit.matrices - [*matrices, WHOLE]).max() < 0.08
    assert (fit.gains > 0).tolist() == [True, True, True, False, False]
    assert np.argwhere(systematic(fit.matrices)).tolist() == [[2, 2, 1]]


@pytest.mark.parametrize("gap", [1.5, 3.5])
def test_a_slice_s_own_mix_of_classes_is_not_noise(gap):
    fit = fitted([WHOLE] * 3, [[0.9, 0.05, 0.05], [0, 0.5, 0.5], [0.2, 0.2, 0.6]], gap, 0)
    assert not fit.gains.any()


@pytest.mark.parametrize("seed", range(5))
def test_periods_are_cut_where_the_rate_changes_and_nowhere_else(seed):
    random, rows = np.random.default_rng(seed), np.full((200, 3), 30)
    rates = np.full((200, 3), 0.05)
    assert not periods(random.binomial(rows, rates), rows).any()
    rates[120:150, 1] = 0.7
    assert np.bincount(periods(random.binomial(rows, rates), rows)).tolist() == [120, 30, 50]
