"""The scale on which numbers are learnt: straight for an even label, and logarithmic for a skewed one."""

from statistics import NormalDist

import msgspec
import numpy as np

from distnoise.models.kernel import Array

TRUSTED = slice(5, 96)
"""The percentiles that choose the scale. The outer ones may be errors."""
BENDS = 10.0 ** np.arange(2, -6, -0.25)
"""Tried as multiples of the largest trusted value, from the straightest on."""
FIT_TOLERANCE = 0.002
"""A scale bends further only if that raises its correlation with normal scores by more than this."""
STRAIGHT_WITHIN = 3.0
"""Beyond this many deviations, places grow only with the logarithm, so that a long tail stays within reach."""
FURTHEST = 10.0
"""No place counts as further out than this, so that no sum can show how far out a value is."""
LARGEST_EXPONENT = 100
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(share / 100) for share in range(101)[TRUSTED]])


class Scale(msgspec.Struct, frozen=True):
    """`arcsinh(value / bend)`, standardised and with its tails drawn in. Places on it are what the members predict."""

    bend: float
    centre: float = 0.0
    deviation: float = 1.0

    def place(self, numbers: Array) -> Array:
        inner, beyond = _split(self._standardised(numbers))
        places: Array = inner + np.arcsinh(beyond)
        return places

    def number(self, places: Array) -> Array:
        inner, beyond = _split(places)
        bent = (inner + np.sinh(beyond.clip(-FURTHEST, FURTHEST))) * self.deviation + self.centre
        numbers: Array = np.sinh(bent.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)) * self.bend
        return numbers

    def slope(self, numbers: Array) -> Array:
        """How far a value's place moves when it grows by one."""
        _, beyond = _split(self._standardised(numbers))
        slopes: Array = 1 / (np.sqrt((numbers**2 + self.bend**2) * (1 + beyond**2)) * self.deviation)
        return slopes

    def _standardised(self, numbers: Array) -> Array:
        standardised: Array = (np.arcsinh(numbers / self.bend) - self.centre) / self.deviation
        return standardised


def _split(places: Array) -> tuple[Array, Array]:
    inner = np.clip(places, -STRAIGHT_WITHIN, STRAIGHT_WITHIN)
    return inner, places - inner


def deviation_of(percentiles: Array) -> float:
    """The standard deviation of the trusted percentiles, or of all where those are one value."""
    return float(percentiles[TRUSTED].std() / _NORMAL_SCORES.std() or percentiles.std() or 1)


def scale_for(percentiles: Array) -> Scale:
    """The straightest scale on which the 101 `percentiles` are about as normal as on any."""
    trusted = percentiles[TRUSTED]
    bends = BENDS * (np.abs(trusted).max() or 1)
    fits = [np.corrcoef(np.arcsinh(trusted / bend), _NORMAL_SCORES)[0, 1] if np.ptp(trusted) else 0 for bend in bends]
    bend = float(bends[np.argmax(fits >= np.max(fits) - FIT_TOLERANCE)])
    bent = np.arcsinh(percentiles / bend)
    return Scale(bend, float(bent[TRUSTED].mean()), deviation_of(bent))


class Ranges(msgspec.Struct, frozen=True):
    """Ranges of places. Values are taken to be even within an inner one, and to thin out along the outer two."""

    edges: Array
    tails: tuple[float, float]
    """The mean distance of the outer ranges' values from their edge."""

    @property
    def middles(self) -> Array:
        inner = (self.edges[1:] + self.edges[:-1]) / 2
        middles: Array = np.r_[self.edges[0] - self.tails[0], inner, self.edges[-1] + self.tails[1]]
        return middles

    def density(self, places: Array) -> Array:
        """At each place, for a value that is known to lie in that place's range."""
        widths = np.r_[self.tails[0], np.diff(self.edges), self.tails[1]][np.searchsorted(self.edges, places)]
        beyond = np.maximum(self.edges[0] - places, places - self.edges[-1]).clip(0)
        density: Array = np.exp(-beyond / widths) / widths
        return density

    def quantile(self, chances: Array, level: float) -> Array:
        """For each row, the place below which its (ranges, rows) `chances` put this share."""
        below = np.cumsum(chances, axis=0)
        own, each = np.sum(below[:-1] < level * below[-1], axis=0), np.arange(chances.shape[1])
        within = (1 - (below[own, each] - level * below[-1]) / chances[own, each]).clip(1e-3, 1 - 1e-3)
        inner = np.interp(own - 1 + within, np.arange(len(self.edges)), self.edges)
        lower, upper = (own == 0) * np.log(within), (own == len(self.edges)) * -np.log1p(-within)
        places: Array = inner + lower * self.tails[0] + upper * self.tails[1]
        return places


def ranges_for(edges: Array, percentiles: Array, finest: float) -> Ranges:
    """All are places. Tails go by medians, which errors hardly move, and are at least `finest`."""
    beyond = (edges[0] - percentiles, percentiles - edges[-1])
    lower, upper = (float(np.median(own[own > 0]) / np.log(2)) if own.max() > 0 else 0.0 for own in beyond)
    return Ranges(edges, (max(lower, finest), max(upper, finest)))
