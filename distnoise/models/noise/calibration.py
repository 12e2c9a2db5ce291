"""From a reviewer's decisions on a few rows to the probability that each other label is wrong.

A Bayesian logistic regression on what the scan knows of a row. Besides its score, that is its given class, its
runner-up, and the leaves of a few short trees, each with an effect of its own. A model learns the errors that a
labelling rule makes, so its score misses them; but its trees then give them leaves of their own.

Several hypotheses about the errors each have a Gaussian prior, and count by how well they foretell the decisions.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import sigmoid

REGION_TREES, REGION_BITS = 7, 9
"""A region is a row's node in each of so many trees, packed into one number."""
SLOTS = 8192
"""Effects are hashed into this many weights. A few hundred decisions touch far fewer, so they seldom collide."""
TERMS = 4
"""The intercept, the lean, the log-odds under random noise, and whether the reviewer chose the row."""
LONGEST_LEAN = 6.0
PEOPLE = (-0.3, 0.6)
"""The intercept and the slope on the lean that errors of people and rules have. `benchmarks.real` fits them."""
CHOSEN_SPREAD = 0.7
"""Rows that a reviewer picked may be more or less often wrong than sampled rows like them, by about this log-odds."""
MOST_FITTED = 1500
DRAWS = 64
MOST_HALVINGS, UNFORESEEN_NATS = 3, 4.0
"""A draw is halved while it fits the decisions this much worse than Laplace's approximation allows for."""
GUESS_ROWS = 3
"""How many like rows it takes to weigh as much as the scan's own suggestion of a class."""


class Hypothesis(NamedTuple):
    mean: tuple[float, float, float]
    spread: tuple[float, float, float]
    """Of the first three terms."""
    class_spread: tuple[float, float, float]
    """Of the effects of the given class, the runner-up, and the pair."""
    region_spread: float
    """Of the leaves' effects together."""


def hypotheses(places_known: bool = True) -> list[Hypothesis]:
    """Without `places_known`, neither leaves nor runners-up have an effect."""
    full = [
        # Errors lie where the features point elsewhere.
        Hypothesis((*PEOPLE, 0), (1, 0.25, 0), (0.5, 0.3, 0.3), 0.5),
        # They also follow rules of the features.
        Hypothesis((*PEOPLE, 0), (1, 0.25, 0), (1, 0.5, 0.5), 2.5),
        # The features settle the true class, so that nearly every label against them is wrong.
        Hypothesis((0, 2, 0), (1, 1, 0), (0.3, 0.2, 0.2), 0.3),
        # There are hardly any.
        Hypothesis((-6, PEOPLE[1], 0), (1.5, 0.25, 0), (0.3, 0.1, 0.1), 0.3),
        # They ignore the features, as the scan's noise model has it.
        Hypothesis((0, 0, 1), (0.5, 0, 0.1), (0.1, 0.1, 0.1), 0),
    ]
    if places_known:
        return full
    return [own._replace(class_spread=(own.class_spread[0], 0, 0), region_spread=0) for own in full]


@dataclass(frozen=True)
class Evidence:
    """What the scan knows of each of some labels."""

    column: Array
    """The number of the label column."""
    given: Array
    runner_up: Array
    """The likeliest other class, or -1."""
    region: Array
    lean: Array
    """Log-odds that are positive where the scan leans toward another class."""
    random_odds: Array
    """The log-odds of an error if noise is random; NaN for a method without probabilities."""

    def take(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def terms(self, chosen: Array | float = 0.0) -> Array:
        """(rows, TERMS)."""
        lean = LONGEST_LEAN * np.tanh(self.lean / LONGEST_LEAN)
        random = np.nan_to_num(self.random_odds).clip(-2 * LONGEST_LEAN, 2 * LONGEST_LEAN)
        return np.column_stack(np.broadcast_arrays(1.0, lean, random, chosen))

    def slots(self) -> Array:
        """(rows, effects): three of classes, then one for each tree. A leaf has an effect for each given class."""
        given, other = ((self.column << 16 | own & 0xFFFF) << 16 for own in (self.given, self.runner_up))
        nodes = (self.region >> REGION_BITS * tree & (2**REGION_BITS - 1) for tree in range(REGION_TREES))
        keys = [given, other, given | self.runner_up & 0xFFFF, *(given | own for own in nodes)]
        return np.column_stack([hashing.buckets(own, SLOTS, "effect", number) for number, own in enumerate(keys)])


def pack_regions(nodes: Array) -> Array:
    """One number for each row, from its (trees, rows) nodes, numbered within each tree."""
    regions: Array = np.zeros(nodes.shape[1], np.int64)
    for tree, own in enumerate(nodes[:REGION_TREES]):
        regions |= (own.astype(np.int64) & (2**REGION_BITS - 1)) << REGION_BITS * tree
    return regions


class Calibrator(msgspec.Struct, frozen=True):
    weights: Array
    """For the terms, and then the slots."""
    corrections: Array
    """(3, any): a leaf's slot, a class, and how many decisions in that leaf changed a label to it."""
    runner_up_right: float
    """How often the scan's runner-up was the class that a reviewer chose."""

    def wrong(self, evidence: Evidence) -> Array:
        """The probability that each label is wrong."""
        columns = [*(evidence.terms() * self.weights[:TERMS]).T, *self.weights[TERMS:][evidence.slots()].T]
        return sigmoid(sum(columns[1:], start=columns[0]))

    def suggest(self, evidence: Evidence) -> tuple[Array, Array]:
        """For labels that are wrong: the likeliest class, or -1, and its probability."""
        slots, classes, counts = self.corrections
        leaves, best = evidence.slots()[:, 3:], evidence.runner_up.copy()
        guess = GUESS_ROWS * self.runner_up_right * (best >= 0)
        most, total = guess.copy(), np.full(len(best), float(GUESS_ROWS))
        for label in np.unique(classes):
            votes = np.bincount(slots[classes == label], counts[classes == label], SLOTS)[leaves].mean(axis=1)
            votes *= label != evidence.given
            total += votes
            votes += guess * (label == evidence.runner_up)
            best, most = np.where(votes > most, label, best), np.maximum(votes, most)
        return best, most / total


class Posterior:
    """`wrong` and `sampled` describe the decided rows. The sampled ones were drawn by what the scan knows alone."""

    def __init__(self, evidence: Evidence, wrong: Array, sampled: Array, priors: list[Hypothesis]) -> None:
        self._random = np.random.default_rng(0)
        # The sampled rows first, and beyond those as many as are quick to fit.
        used = np.argsort(self._random.random(len(wrong)) - sampled)[:MOST_FITTED]
        has_odds = not np.isnan(evidence.random_odds).any()
        design = _Design(evidence.take(used), ~sampled[used])
        fits = [self._fit(design, wrong[used], prior) for prior in priors if has_odds or not prior.mean[2]]
        self._modes, self._draws, support = zip(*fits, strict=True)
        self._shares = np.exp(np.array(support) - max(support))
        self._shares /= self._shares.sum()
        self.weights: Array = self._shares @ np.array(self._modes)

    def _fit(self, design: "_Design", wrong: Array, prior: Hypothesis) -> tuple[Array, Array, float]:
        """Laplace's approximation, worked out over the rows: the mode, draws around it, and the log evidence."""
        mean = np.r_[prior.mean, np.zeros(1 + SLOTS)]
        spread = np.r_[prior.spread, CHOSEN_SPREAD, np.full(SLOTS, prior.region_spread / np.sqrt(REGION_TREES))]
        spread[TERMS + design.slots[:, :3]] = prior.class_spread
        touched, rows = design.dense()
        scaled, start = rows * spread[touched], rows @ mean[touched]
        kernel, pulls, odds = scaled @ scaled.T, np.zeros(len(wrong)), start
        for _ in range(40):
            chances = sigmoid(odds)
            root = np.sqrt(np.maximum(chances * (1 - chances), 1e-9))
            system = np.eye(len(wrong)) + root[:, None] * kernel * root
            target = root**2 * (odds - start) + wrong - chances
            step = target - root * np.linalg.solve(system, root * (kernel @ target)) - pulls
            # Newton's steps overshoot far where a probability is near 0 or 1.
            pulls += step * 3 / max(longest := np.abs(kernel @ step).max(), 3)
            odds = start + kernel @ pulls
            if longest < 1e-3:
                break
        misfit = np.logaddexp(0, np.where(wrong, -odds, odds)).sum()
        support = -misfit - (pulls @ (odds - start) + np.linalg.slogdet(system)[1]) / 2
        mean[touched] += spread[touched] * (scaled.T @ pulls)
        # A draw from the prior becomes one from the posterior once what the decisions pin down is taken off.
        draws = self._random.standard_normal((len(mean), DRAWS))
        seen = root[:, None] * (scaled @ draws[touched]) + self._random.standard_normal((len(wrong), DRAWS))
        draws[touched] -= scaled.T @ (root[:, None] * np.linalg.solve(system, seen))
        # Where the decisions part cleanly, the curvature at the mode misses how badly a flatter slope would fit.
        moves, signs = scaled @ draws[touched], np.where(wrong, -1, 1)[:, None]
        for _ in range(MOST_HALVINGS):
            misfits = np.max([np.logaddexp(0, signs * (odds[:, None] + own)).sum(axis=0) for own in (moves, -moves)], 0)
            foreseen = np.abs((chances - wrong) @ moves) + root**2 @ moves**2 / 2
            too_far = misfits - misfit > 2 * foreseen + UNFORESEEN_NATS
            moves[:, too_far], draws[:, too_far] = moves[:, too_far] / 2, draws[:, too_far] / 2
        return mean, draws * spread[:, None], float(support)

    def shares(self, evidence: Evidence, groups: Array) -> tuple[Array, Array]:
        """For each of the (groups, rows) masks: how many of its labels are wrong, and that number's variance."""
        design = _Design(evidence, 0.0)
        expected = groups @ (chances := sigmoid(design.times(self.weights[:, None])[:, 0]))
        variance = groups @ (chances * (1 - chances))
        for share, mode, draws in zip(self._shares, self._modes, self._draws, strict=True):
            if share > 0.01:
                centre, spread = design.times(mode[:, None]), design.times(draws)
                drawn = groups @ sigmoid(np.hstack([centre + spread, centre - spread]))
                variance += share * (drawn.var(axis=1) + (groups @ sigmoid(centre[:, 0]) - expected) ** 2)
        return expected, variance


class _Design:
    def __init__(self, evidence: Evidence, chosen: Any) -> None:
        self.terms, self.slots = evidence.terms(chosen), evidence.slots()

    def times(self, weights: Array) -> Array:
        product: Array = self.terms @ weights[:TERMS] + sum(weights[TERMS + own] for own in self.slots.T)
        return product

    def dense(self) -> tuple[Array, Array]:
        """The positions of the weights that these rows touch, and the rows over those."""
        touched, places = np.unique(self.slots, return_inverse=True)
        rows = np.zeros((len(self.slots), len(touched)))
        np.add.at(rows, (np.arange(len(rows))[:, None], places.reshape(self.slots.shape)), 1)
        return np.r_[np.arange(TERMS), TERMS + touched], np.hstack([self.terms, rows])


def calibrator(weights: Array, evidence: Evidence, chosen: Array, two_classes: bool) -> Calibrator:
    """`chosen` has the class that a reviewer gave each of the rows of `evidence` in place of its label."""
    leaves = evidence.slots()[:, 3:]
    pairs, counts = np.unique(np.c_[leaves.ravel(), chosen.repeat(REGION_TREES)], axis=0, return_counts=True)
    leaning = evidence.lean > 0
    right = 1.0 if two_classes else (np.sum((chosen == evidence.runner_up)[leaning]) + 1) / (leaning.sum() + 2)
    return Calibrator(weights, np.vstack([pairs.T, counts]), float(right))


def sampling_weights(lean: Array) -> Array:
    """A decision teaches most where the outcome is least sure. The floor keeps every row within reach."""
    chances = sigmoid(PEOPLE[0] + PEOPLE[1] * LONGEST_LEAN * np.tanh(lean / LONGEST_LEAN))
    weights: Array = np.sqrt(chances * (1 - chances) + 0.03)
    return weights
