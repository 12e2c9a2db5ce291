"""The ways in which a number comes about, right or wrong, and how likely each makes a row's label."""

from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.numbers.mixture import ONE_SIDED, RIGHT, SLIP, UNRELATED, Component, total_of
from distnoise.models.numbers.scale import Ranges, Scale

BELLS = np.array([(0, 0.2), (0, 0.5), (0, 1), (0, 2), (0, 4), (-1, 1), (1, 1), (-2, 2), (2, 2)])
"""Normal curves, by their offset from the centre and their width, in spreads. Mixed, they make any skew and tails."""
SHIFTS, SHIFT_BLUR = (1.0, 2.0, 4.0), 0.4
"""Typical sizes of a shift in standard deviations of the label, and the deviation of each one's logarithm."""
FACTORS = (10, 0.1, 100, 0.01, 1000, 0.001, -1)
"""What slips do to a number."""
SLIPS_BEYOND = 2.5
"""In spreads. Slips among usual values would only mimic a shape, such as many small amounts, that the curves lack."""
ROUNDING = 0.4
"""No curve is narrower than this share of the step between values, so that whole numbers look like any others."""
ONE_SIDED_CREDIT, ERROR_CREDIT = 0.6, 0.9
"""Labels that fit as well either way count as right. Far values count as errors unless nearly all are on one side."""

COMPONENTS = (
    *[Component(RIGHT, 0.1)] * len(BELLS),
    Component(RIGHT, 0.05),  # as the votes on the ranges have it
    *[Component(ONE_SIDED, 0.002, ONE_SIDED_CREDIT)] * (2 + 2 * len(SHIFTS)),
    *[Component(UNRELATED, 0.005, ERROR_CREDIT)] * (1 + len(SHIFTS)),
    *[Component(SLIP, 0.002, ERROR_CREDIT)] * (1 + len(FACTORS)),  # any wild value, and then the factors
)
INTERVAL = (0.05, 0.5, 0.95)
"""The levels of the low end, the expected value and the high end."""


class Forecast(NamedTuple):
    """What the members expect of some rows' labels."""

    centres: Array
    spreads: Array
    """Both are on the scale."""
    votes: Array
    """(classes, rows) probabilities."""


class ValueModel(msgspec.Struct, frozen=True):
    scale: Scale
    ranges: Ranges
    spikes: Array
    shares: Array
    """Of all labels, in each range and then each spike."""
    step: float
    deviation: float
    bounds: tuple[float, float]
    """Nothing is expected outside these."""
    hedge: float = 0.0
    """How far the votes are drawn toward the `shares`. Those of a small table are surer than they should be."""

    def likelihoods(self, forecast: Forecast, numbers: Array, groups: Array) -> Array:
        """(COMPONENTS, rows) densities on the scale, or probabilities for the labels that lie in a spike."""
        centres, spreads, votes = forecast
        votes = votes + self.hedge * (self.shares[:, None] - votes)
        count, places = len(self.ranges.edges) + 1, self.scale.place(numbers)
        errors, slopes, in_range = places - centres, self.scale.slope(numbers), self.ranges.density(places)
        expected = self.scale.number(centres)
        blur = (ROUNDING * self.step * self.scale.slope(expected)) ** 2
        bells = [_normal(errors - offset * spreads, (width * spreads) ** 2 + blur) for offset, width in BELLS]

        voted, anyones = votes[groups, np.arange(len(groups))], self.shares[groups]
        lower = np.interp(centres, self.ranges.middles, self.shares[:count].cumsum() - self.shares[:count] / 2)
        sides = [(errors < 0, lower), (errors >= 0, self.shares[:count].sum() - lower)]
        distances = np.abs(numbers - expected) / self.deviation + 1e-12
        per_side, sizes = 1 / (distances * self.deviation * slopes), np.log(distances)
        shifts = [_normal(sizes - np.log(size), SHIFT_BLUR**2) * per_side for size in SHIFTS]
        wild = per_side * distances / (1 + distances) / (1 + np.log1p(distances)) ** 2 / 2
        slips = [self._slip(numbers / factor, centres, spreads**2 + blur) / abs(factor) for factor in FACTORS]
        # A zero shows no digits that could have slipped, and no value is more than certain.
        may_be_slip = (numbers != 0) & (np.abs(errors) > SLIPS_BEYOND * spreads)
        slips = [np.minimum(slip, may_be_slip / self.step) / slopes for slip in slips]

        outside_spikes = total_of(votes[:count])
        densities = np.array(
            [
                *(bell * outside_spikes for bell in bells),
                voted * in_range,
                *(anyones * in_range * side / share * outside_spikes for side, share in sides),
                *(shift * side * outside_spikes for shift in shifts for side, _ in sides),
                anyones * in_range,
                *(shift / 2 for shift in shifts),
                wild,
                *(slip * outside_spikes for slip in slips),
            ]
        )
        if (in_spike := groups >= count).any():
            roles = np.array([own.role for own in COMPONENTS])
            densities[:, in_spike] = np.outer(roles <= ONE_SIDED, voted[in_spike])
            densities[np.argmax(roles == UNRELATED), in_spike] = anyones[in_spike]
        return densities

    def _slip(self, meant: Array, centres: Array, variances: Array) -> Array:
        """The density of the numbers that were `meant`, by Student's t with four degrees of freedom."""
        base = 1 + (self.scale.place(meant) - centres) ** 2 / (4 * variances)
        density: Array = 0.375 / (base * base * np.sqrt(base * variances)) * self.scale.slope(meant)
        return density

    def interval(self, forecast: Forecast, weights: Array) -> Array:
        """(INTERVAL, rows) numbers. The quantiles of the curves and of the ranges are averaged by their weights."""
        centres, spreads, votes = forecast
        count, of_bells, of_ranges = len(self.ranges.edges) + 1, weights[: len(BELLS)], weights[len(BELLS)]
        offsets, share = _bell_quantiles(tuple(of_bells.tolist())), of_ranges / (of_ranges + of_bells.sum())
        places = [
            (1 - share) * (centres + offset * spreads) + share * self.ranges.quantile(votes[:count], level)
            for level, offset in zip(INTERVAL, offsets, strict=True)
        ]
        low, middle, high = self.scale.number(np.array(places)).clip(*self.bounds)
        for spike, chance in zip(self.spikes, votes[count:], strict=True):
            middle = np.where(chance > INTERVAL[1], spike, middle)
            low, high = (np.where(chance > INTERVAL[2], spike, end) for end in (low, high))
            reached = np.where(chance > INTERVAL[0], spike, middle)
            low, high = np.minimum(low, reached), np.maximum(high, reached)
        return np.array([low, middle, high])


def _normal(distances: Array, variances: Array | float) -> Array:
    density: Array = np.exp(-(distances**2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    return density


@cache
def _bell_quantiles(weights: tuple[float, ...]) -> Array:
    grid = np.linspace(-16, 16, 3201)
    density = total_of(
        np.array([w * _normal(grid - at, size**2) for w, (at, size) in zip(weights, BELLS, strict=True)])
    )
    return np.interp(INTERVAL, (density.cumsum() - density / 2) / density.sum(), grid)
