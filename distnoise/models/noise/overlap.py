"""What labels alone can tell about their noise, given each row's class probabilities.

Near a border between classes, a wrong label and honest overlap look the same. So noise counts as proved only between
classes that stand apart, and the rest lies somewhere between none and all of the overlap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import posterior

APART = 0.75
"""From this apartness on, a label in the other class's territory is an error. Tables of true outcomes reach 0.63."""
INDISTINCT, NOTICEABLE_CONFUSION = 0.5, 0.2
"""Two classes are reported if they are less apart than the first, and one has this share of its labels in the other."""
LEAST_LEVEL = 0.02
"""A rate of noise between classes that stand apart must reach this to count as a sign of noise between the others."""
MOSTLY = 0.6
"""The share of a confusion that must be proved noise for its rows to be relabelled."""
MOST_PAIRED_CLASSES = 200
"""Sums for each pair of classes grow too large beyond this, so each class is then set against all the others."""
RANDOM_NOISE_FROM, RANDOM_NOISE_AT = 0.12, 0.35
"""Between these shares of the doubt that random noise explains, judged labels go over to being scored as that."""
LOG_ODDS = np.linspace(-24, 24, 385)
"""The centres of the bins in which scores are counted."""


def logit(probabilities: Array) -> Array:
    inside = np.clip(probabilities, 1e-12, 1 - 1e-12, dtype=np.float64)
    odds: Array = np.log(inside / (1 - inside))
    return odds


def sigmoid(log_odds: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-np.clip(log_odds, -60, 60)))
    return probabilities


class ScoreScale(msgspec.Struct, frozen=True):
    """Three levels for the same ranking of rows, each as what it adds to the log-odds of the noise model's score."""

    random: float = 0.0
    """If errors ignore the features."""
    even: float = 0.0
    """If people err: it flags as many rows as there are whose features point to another class."""
    chosen: float = 0.0
    """The level of the verdicts, which the labels' origin picks."""

    def scores(self, unscaled: Array) -> Array:
        return sigmoid(logit(unscaled) + self.chosen) if self.chosen else unscaled

    def lean(self, scores: Array) -> Array:
        """Log-odds on the `even` level, from the verdicts' scores."""
        return logit(scores) - self.chosen + self.even


class OverlapSums(NamedTuple):
    """Sums over rows. Those by winner are grouped by each row's likeliest class."""

    rows: Array
    """By winner."""
    by_winner: Array
    """(classes, 3, classes): for each class its probability, its overlap with the winner, and its labels."""
    by_class: Array
    """(2, classes): the probabilities, and their squares."""
    doubts: Array
    """Over the labels that may be wrong: the chance of another class, of another label, and whether one leads."""
    histogram: Array
    """Those labels by the log-odds of their score."""


def overlap_sums(prior: Array, noise: Array, labels: Array, shares: Array, open_: Array, weights: Array) -> OverlapSums:
    """`prior` is (classes, rows), `shares` has each class's share of the labels, and `open_` rows may be wrong."""
    classes, each = len(prior), np.arange(len(labels))
    winner, paired = prior.argmax(axis=0), classes * (classes <= MOST_PAIRED_CLASSES)
    top, by_winner = prior[winner, each], np.zeros((classes, 3, paired))
    for other in range(paired):
        terms = (prior[other], prior[other] * top / (prior[other] + top), labels == other)
        by_winner[:, :, other] = np.transpose([np.bincount(winner, weights * term, classes) for term in terms])
    # Half of the way to equal shares, or a rare class's true members would all seem to belong elsewhere.
    leader = (prior / np.sqrt(shares + 1e-9, dtype=np.float32)[:, None]).argmax(axis=0)
    doubts = [1 - prior[labels, each], 1 - np.einsum("kn,kn->n", prior, noise[:, labels]), leader != labels]
    after = posterior(prior, noise, labels)
    after[labels, each] = 0
    bins = np.rint(np.interp(logit(after.sum(axis=0)), LOG_ODDS, np.arange(len(LOG_ODDS)))).astype(int)
    return OverlapSums(
        np.bincount(winner, minlength=classes),
        by_winner,
        np.array([prior @ weights, prior**2 @ weights]),
        np.array(doubts) @ (weights * open_),
        np.bincount(bins, weights * open_, len(LOG_ODDS)),
    )


@dataclass(frozen=True)
class Overlap:
    """What follows from the sums over a whole table."""

    sums: OverlapSums
    noise: Array
    copies: float = 1.0
    trusted: float = 0.0
    """The share of rows whose labels are known to be right."""

    @property
    def _mass(self) -> Array:
        mass: Array = self.sums.by_class[0] + 1e-9
        return mass

    def apartness(self) -> Array:
        """(classes, classes): 1 if each row is surely of the one or the other, and 0 if they are mixed evenly.

        It is `1 - sum(pa * pb / (pa + pb)) / (sum(pa + pb) * s * (1 - s))` over the rows that a or b wins, where s is
        a's share of the two.
        """
        if not self.sums.by_winner.size:
            shares = self._mass / self._mass.sum()
            alone = ((self.sums.by_class[1] / self._mass - shares) / (1 - shares)).astype(np.float32)
            return np.asarray(np.minimum.outer(alone, alone))
        won, overlap = self.sums.by_winner[:, 0], self.sums.by_winner[:, 1]
        mass = np.diag(won)[:, None] + won.T + 1e-9
        apart: Array = (1 - (overlap + overlap.T + 1e-9) * (mass + mass.T) / (mass * mass.T)).clip(0, 1)
        return apart

    def proved(self) -> Array:
        """(true class, given label): the share of each confusion that is noise beyond doubt."""
        # Few rows can seem apart by luck.
        luck = (1 / np.sqrt(2 * self._mass / self.copies)).astype(np.float32)
        apart = self.apartness() - np.maximum.outer(luck, luck) > APART
        np.fill_diagonal(apart, False)
        # Noise that shows between most classes that stand apart strikes the others too.
        level = float(np.median(self.noise[apart])) if apart.any() else 0.0
        level *= level * (len(apart) - 1) >= LEAST_LEVEL
        proved: Array = np.maximum(apart, np.minimum(1, level / (self.noise + 1e-12)))
        np.fill_diagonal(proved, 0)
        return proved

    def proved_share(self, proved: Array) -> float:
        """Of all the noise that the model claims."""
        claimed = self._mass @ (1 - np.diag(self.noise))
        return float(min(1, self._mass @ np.einsum("ij,ij->i", self.noise, proved) / max(claimed, 1e-12)))

    def indistinct(self, proved: Array) -> list[tuple[int, int]]:
        """The pairs of classes that cannot be told apart, most confused first."""
        if not self.sums.by_winner.size:
            return []
        labels = self.sums.by_winner[:, 2]
        confusion = labels / (labels.sum(axis=0) + 1e-9) * (proved < MOSTLY) * (self.apartness() < INDISTINCT)
        confusion = np.triu(np.maximum(confusion, confusion.T), 1)
        pairs = [(one, other) for one, other in np.argwhere(confusion >= NOTICEABLE_CONFUSION).tolist()]
        return sorted(pairs, key=lambda pair: -confusion[pair])

    def rate(self, shift: float) -> float:
        """The mean score at this level."""
        return float(self.sums.histogram @ sigmoid(LOG_ODDS + shift) / self._mass.sum())

    def noise_range(self, proved_share: float) -> tuple[float, float]:
        """From the noise that is proved to all of the overlap."""
        other_class, other_label, _ = self.sums.doubts / self._mass.sum()
        shares = self._mass / self._mass.sum()
        separation = (self.sums.by_class[1].sum() / self._mass.sum() - shares @ shares) / (1 - shares @ shares + 1e-9)
        # A model that is sure of its classes has seen through the noise. Any other may have learnt some of it as
        # classes, and then only the chance of another label bounds it.
        high = other_class + (1 - separation**2) * max(other_label - other_class, 0)
        return proved_share * self.rate(self._random), float(max(high, self.rate(self._random)))

    @property
    def _random(self) -> float:
        """The noise model spreads the errors over all rows, though the trusted ones have none."""
        return math.log(1 / max(1 - self.trusted, 0.01))

    def scale(self, origin: str | None, low: float, high: float) -> ScoreScale:
        random, led = self._random, self.sums.doubts[2]
        above = np.cumsum(self.sums.histogram[::-1])
        threshold = np.interp(led, above, LOG_ODDS[::-1] - (LOG_ODDS[1] - LOG_ODDS[0]) / 2)
        # Where hardly any row is led elsewhere, the threshold lies among rows that are plainly right.
        even = max(random, min(-float(threshold), self._shift_for(2 * max(high, led / self._mass.sum()))))
        if origin == "observed":
            return ScoreScale(random, even, min(random, self._shift_for(low)))
        explained = self.rate(random) / max(self.sums.doubts[0] / self._mass.sum(), 1e-9)
        by_people = np.interp(explained, [RANDOM_NOISE_FROM, RANDOM_NOISE_AT], [1, 0]) * (origin == "judged")
        if not by_people:
            return ScoreScale(random, even, random)
        flagged = np.interp([random, even], -LOG_ODDS[::-1], above)
        wanted = np.interp(flagged @ [1 - by_people, by_people], above, -LOG_ODDS[::-1])
        return ScoreScale(random, even, float(np.clip(wanted, random, even)))

    def _shift_for(self, rate: float) -> float:
        sums = sigmoid(np.linspace(2 * LOG_ODDS[0], 2 * LOG_ODDS[-1], 2 * len(LOG_ODDS) - 1))
        return float(np.interp(rate, np.correlate(sums, self.sums.histogram) / self._mass.sum(), LOG_ODDS))
