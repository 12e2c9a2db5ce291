"""Estimating the share of wrong labels from neighbours' labels, by confident learning's calibrated joint."""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.lanes import LANES, load, padded, repeated, store, widened

TOLERANCE = 1e-9
"""Shares move in steps and often equal a threshold, whatever the rounding."""
NO_CLASS = -1


class Poll:
    """Tallies `votes`, which is (rows, k): the labels of each row's neighbours, nearest first, or NO_CLASS."""

    def __init__(self, votes: Array) -> None:
        self.votes = votes
        self.voters = np.count_nonzero(votes != NO_CLASS, axis=1)
        wide = np.full((len(votes), padded(votes.shape[1])), NO_CLASS, np.int32)
        wide[:, : votes.shape[1]], alike = votes, np.empty(wide.shape, np.uint8)
        _count_alike(wide, alike)
        self._alike = alike[:, : votes.shape[1]]

    def count(self, labels: Array) -> Array:
        counts: Array = np.count_nonzero((self.votes == labels[:, None]) & (self.votes != NO_CLASS), axis=1)
        return counts

    def share(self, labels: Array) -> Array:
        shares: Array = self.count(labels) / np.maximum(self.voters, 1)
        return shares

    def winners(self) -> Array:
        """Each row's commonest vote. Of classes that tie, the one with the nearest voter."""
        winners: Array = self.votes[np.arange(len(self.votes)), self._alike.argmax(axis=1)]
        return winners

    def confident_classes(self, labels: Array, thresholds: Array) -> Array:
        """The likeliest class if the row reaches its threshold, else NO_CLASS. A tie goes to the row's label.

        A less likely class never counts: one stray neighbour would reach a rare class's low threshold.
        """
        needed = (thresholds[self.votes] - TOLERANCE) * self.voters[:, None]
        likeliest = self._alike == self._alike.max(axis=1, keepdims=True)
        reached = likeliest & (self._alike >= needed) & (self.votes != NO_CLASS)
        rank = reached * (1 + (self.votes == labels[:, None]))
        return np.where(reached.any(axis=1), self.votes[np.arange(len(rank)), rank.argmax(axis=1)], NO_CLASS)


@kernel
def _count_alike(votes: Array, alike: Array) -> None:
    """For each vote, how many in its row are for the same class."""
    width = votes.shape[1]
    for row in range(len(votes)):
        for start in range(0, width, LANES):
            some, count = load(votes, row * width + start, LANES), repeated(np.uint8(0), LANES)
            for place in range(width):
                count += widened((some == votes[row, place]) & (some != NO_CLASS), np.uint8)
            store(alike, row * width + start, count)


def calibrated_rates(labels: Array, confident: Array, weights: Array, classes: int) -> Array:
    """By given class, the share of its confident rows that are confident of another; NaN without any."""
    counted = weights * (confident != NO_CLASS)
    seen = np.bincount(labels, counted, classes)
    return np.bincount(labels, counted * (confident != labels), classes) / np.where(seen > 0, seen, np.nan)


def noise_rates(poll: Poll, labels: Array, classes: int) -> Array:
    """The share of wrong labels by given class; NaN where it cannot be estimated."""
    rows = np.bincount(labels, poll.voters > 0, classes)
    thresholds = np.bincount(labels, poll.share(labels), classes) / np.maximum(rows, 1)
    confident, winners = poll.confident_classes(labels, thresholds), poll.winners().clip(0)
    # Rows of a noisy class reach its threshold less often, so each that does stands for more of them.
    reaching = np.bincount(winners, confident != NO_CLASS, classes)
    weights = np.bincount(winners, poll.voters > 0, classes) / np.maximum(reaching, 1)
    rates = calibrated_rates(labels, confident, weights[winners], classes)
    # A class that is never among its own rows' neighbours may just be too small.
    return np.where((thresholds > 0) | (rows > poll.votes.shape[1]), rates, np.nan)
