"""From the labels of each row's neighbours to the share of wrong labels: confident learning's calibrated joint."""

import numpy as np

from distnoise.models.kernel import Array, kernel

TOLERANCE = 1e-5
"""Shares move in steps and often equal a threshold, which has passed through fixed point."""
NO_CLASS = -1


class Poll:
    """What rows' neighbours say. `votes` is (rows, k) of their labels, nearest first, and NO_CLASS for nobody."""

    def __init__(self, votes: Array) -> None:
        self.votes = votes
        self.voters = np.count_nonzero(votes != NO_CLASS, axis=1)
        self._alike = _count_alike(votes)

    def count(self, labels: Array) -> Array:
        counts: Array = np.count_nonzero((self.votes == labels[:, None]) & (self.votes != NO_CLASS), axis=1)
        return counts

    def share(self, labels: Array) -> Array:
        shares: Array = self.count(labels) / np.maximum(self.voters, 1)
        return shares

    def winners(self) -> Array:
        """Of classes that tie, the one with the nearest voter."""
        winners: Array = self.votes[np.arange(len(self.votes)), self._alike.argmax(axis=1)]
        return winners

    def confident_classes(self, labels: Array, thresholds: Array) -> Array:
        """The likeliest class if the row reaches its threshold, else NO_CLASS. A tie goes to the row's label.

        A less likely class never counts: a rare one has so low a threshold that one stray neighbour reaches it.
        """
        needed = (thresholds[self.votes] - TOLERANCE) * self.voters[:, None]
        likeliest = self._alike == self._alike.max(axis=1, keepdims=True)
        reached = likeliest & (self._alike >= needed) & (self.votes != NO_CLASS)
        rank = reached * (1 + (self.votes == labels[:, None]))
        return np.where(reached.any(axis=1), self.votes[np.arange(len(rank)), rank.argmax(axis=1)], NO_CLASS)


@kernel
def _count_alike(votes: Array) -> Array:
    """For each vote, how many in its row are for the same class."""
    alike = np.zeros(votes.shape, np.int32)
    tally = np.zeros((votes.max() if votes.size else 0) + 1, np.int32)
    for row in range(len(votes)):
        for vote in votes[row]:
            if vote != NO_CLASS:
                tally[vote] += 1
        for place, vote in enumerate(votes[row]):
            if vote != NO_CLASS:
                alike[row, place] = tally[vote]
        for vote in votes[row]:
            tally[vote] = 0
    return alike


def calibrated_rates(cells: Array, counts: Array, class_rows: Array) -> tuple[float, Array]:
    """The rate overall and by given class, from counts of `given * classes + confident class`.

    A class without a confident row has the rate NaN, and does not count overall.
    """
    classes = len(class_rows)
    given, confident = np.divmod(cells, classes)
    seen = np.bincount(given, counts, classes)
    rates = np.bincount(given, counts * (given != confident), classes) / np.where(seen > 0, seen, np.nan)
    weights = class_rows * (seen > 0)
    return float(np.nansum(rates * weights) / max(weights.sum(), 1)), rates
