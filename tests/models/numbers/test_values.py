import numpy as np
import pytest

from distnoise.models.numbers.scale import ranges_for, scale_for
from distnoise.models.numbers.values import BELLS, FACTORS, Forecast, ValueModel

EVEN = np.percentile(np.random.default_rng(0).normal(100, 10, 5000), range(101))
SKEWED = np.exp(EVEN / 10)


def test_the_scale_bends_only_for_a_skewed_label():
    assert np.corrcoef(scale_for(EVEN).place(EVEN[1:-1]), EVEN[1:-1])[0, 1] > 0.9999
    assert np.corrcoef(scale_for(SKEWED).place(SKEWED[1:-1]), EVEN[1:-1])[0, 1] > 0.99


@pytest.mark.parametrize("percentiles", [EVEN, SKEWED])
def test_places_lead_back_to_their_numbers_and_have_the_stated_slope(percentiles):
    scale, numbers = scale_for(percentiles), np.array([-50.0, 0, 95, 1e4])
    np.testing.assert_allclose(scale.number(scale.place(numbers)), numbers, atol=1e-6)
    rise = scale.place(numbers + 1e-3) - scale.place(numbers - 1e-3)
    np.testing.assert_allclose(scale.slope(numbers), rise / 2e-3, rtol=1e-4)


def test_each_way_for_a_right_value_is_a_density_and_none_exceeds_one():
    scale, edges, shares = scale_for(EVEN), EVEN[[25, 50, 75]], np.full(4, 0.25)
    ranges = ranges_for(scale.place(edges), scale.place(EVEN), 1e-3)
    model = ValueModel(scale, ranges, np.empty(0), shares, 1e-3, 10.0, (0, 200))
    places = np.linspace(-12, 12, 48_001)
    numbers, ones = scale.number(places), np.ones(len(places))
    forecast = Forecast(0.2 * ones, 0.3 * ones, np.outer([0.1, 0.3, 0.5, 0.1], ones))
    masses = model.likelihoods(forecast, numbers, edges.searchsorted(numbers)).sum(axis=1) * np.diff(places)[0]
    np.testing.assert_allclose(masses[: len(BELLS) + 1], 1, atol=0.01)
    assert masses[: -len(FACTORS)].max() < 1.1  # The grid is too coarse for values a thousand times smaller.
