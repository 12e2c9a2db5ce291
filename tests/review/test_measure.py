import numpy as np
import pytest
from scipy.stats import binomtest

from distnoise.review.measure import Stratum, binomial_interval, stratified_share

POPULATIONS = {
    "typical": [(90_000, 0.005), (4_000, 0.05), (2_000, 0.3), (1_500, 0.7), (2_500, 0.97)],
    "human noise": [(6_000, 0.1), (2_000, 0.2), (1_500, 0.4), (400, 0.6), (100, 0.8)],
    "small": [(300, 0.01), (25, 0.1), (12, 0.3), (0, 0), (40, 0.9)],
    "even": [(1_000, 0.5)] * 5,
    "nearly clean": [(10_000, 0.002), (50, 0.02), (0, 0), (0, 0), (1, 1)],
}


@pytest.mark.parametrize("successes", [0, 1, 13, 20])
def test_one_share_has_the_exact_interval(successes):
    interval, exact = binomial_interval(successes, 20), binomtest(successes, 20).proportion_ci()
    assert (interval["low"], interval["high"]) == pytest.approx((exact.low, exact.high))


def reviewed(random, rows, wrong, skipping):
    drawn = min(rows, 20)
    bad = random.hypergeometric(wrong, rows - wrong, drawn) if rows else 0
    good = drawn - bad - random.binomial(drawn - bad, skipping)
    return Stratum(rows, bad + good, bad, bad + good, bad, drawn - bad - good)


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("skipping", [0, 0.6], ids=["all decided", "right rows often skipped"])
def test_intervals_hold_the_true_rate(name, skipping):
    random = np.random.default_rng(0)
    strata = [(rows, round(rows * share)) for rows, share in POPULATIONS[name]]
    truth = round(sum(wrong for _, wrong in strata) / sum(rows for rows, _ in strata), 6)
    found = [stratified_share([reviewed(random, *own, skipping) for own in strata]) for _ in range(1000)]
    assert np.mean([one["low"] <= truth <= one["high"] for one in found]) >= 0.95
    if not skipping:
        assert np.mean([one["estimate"] for one in found]) == pytest.approx(truth, abs=0.005)
        assert np.mean([one["high"] - one["low"] for one in found]) < 0.27


def test_deciding_every_row_leaves_no_doubt():
    census = [Stratum(30, 30, 3, 20, 1, 0), Stratum(10, 10, 9, 10, 9, 0)]
    assert stratified_share(census) == {"estimate": 0.3, "low": 0.3, "high": 0.3}


def test_suspects_alone_give_bounds_and_no_estimate():
    share = stratified_share([Stratum(90, 0, 0, 0, 0, 20), Stratum(10, 10, 8, 10, 8, 0)])
    assert share == {"estimate": None, "low": 0.08, "high": 0.98}
