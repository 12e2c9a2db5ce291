"""The rounds of CNC-NOS within one set of rows: vote, score, and keep, relabel or remove."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.neighbours.confident import NO_CLASS, Poll
from distnoise.models.neighbours.editing import confidence_and_cleanness, neighbourhood_scores
from distnoise.models.neighbours.five_filters import FILTERS, Cases, FiveFilters, Map
from distnoise.models.neighbours.search import NOBODY, NeighbourIndex, Neighbours

CANDIDATES = 32
MOST_NEIGHBOURS = CANDIDATES // 2
MAJORITY = len(FILTERS) // 2 + 1
SMALLEST_CLASS = 2
REMOVED = -3


class Charges(NamedTuple):
    """The evidence against each row's label in one round of CNC-NOS."""

    disputes: Array
    """How many filters flag it."""
    suspect: Array
    favourite: Array
    """The label that most filters propose."""
    backing: Array
    """How many propose that."""
    scores: Array
    """The noise score, wNS."""
    differing: Array
    """How many of its nearest rows have another label."""

    def treat(self, labels: Array, mean: float) -> Array:
        """Each row's next label, or REMOVED. `mean` is the mean score of all suspects."""
        sure = (self.backing == len(FILTERS)) | ((self.backing >= MAJORITY) & (self.scores >= mean))
        return np.where(self.suspect & (self.scores > 0), np.where(sure, self.favourite, REMOVED), labels)

    def filter_finally(self, labels: Array) -> Array:
        return np.where(self.suspect & (self.disputes == len(FILTERS)), REMOVED, labels)


def count_votes(proposals: Array, labels: Array, defence: Array) -> tuple[Array, Array, Array, Array]:
    """The first four of `Charges`. A label that most of the votes in `defence` back is never suspect."""
    disputes = np.count_nonzero(proposals != labels[:, None], axis=1)
    defended = 2 * np.count_nonzero(defence == labels[:, None], axis=1) > defence.shape[1]
    poll = Poll(np.where(proposals < 0, NO_CLASS, proposals).astype(np.int32))
    favourite = poll.winners()
    return disputes, (disputes >= MAJORITY) & ~defended, favourite, poll.count(favourite)


@dataclass(frozen=True)
class Cleaner:
    cases: Cases
    near: Neighbours
    """Each row's CANDIDATES nearest."""
    defence: Array
    """(rows, any) labels that models of all partitions give the rows."""
    is_category: Array
    k: int
    run: Map

    def near_among(self, left: Array) -> Neighbours:
        """Neighbours within the rows `left`. Only a row that has lost most of its own is searched again."""
        if len(left) == len(self.near.rows):
            return self.near
        renumbered = np.full(len(self.near.rows) + 1, NOBODY, np.int32)
        renumbered[left] = np.arange(len(left))
        rows = renumbered[self.near.rows[left]]
        order = np.argsort(rows == NOBODY, axis=1, kind="stable")
        distances = self.near.distances[left] * (rows != NOBODY)
        near = Neighbours(np.take_along_axis(rows, order, 1), np.take_along_axis(distances, order, 1))
        if (lonely := near.rows[:, MOST_NEIGHBOURS - 1] == NOBODY).any():
            points, keys = self.cases.points[left], self.cases.keys[left]
            again = NeighbourIndex(points, keys).search(points[lonely], CANDIDATES, keys[lonely])
            near.rows[lonely], near.distances[lonely] = again
        return near


class Round:
    """The filters and the scores, for the rows that `labels` has not REMOVED."""

    def __init__(self, cleaner: Cleaner, labels: Array, turn: int) -> None:
        self.left = np.flatnonzero(labels != REMOVED)
        self.cases = cleaner.cases._replace(labels=labels).take(self.left)
        self._k = cleaner.k
        self._filters = FiveFilters(self.cases, cleaner.is_category, turn, cleaner.run)
        near = cleaner.near_among(self.left)
        step = min(4096, len(self.left) // 2 + 1)
        steps = [slice(start, start + step) for start in range(0, max(len(self.left), 1), step)]
        proposals = cleaner.run(lambda some: self._filters.propose(self.cases.take(some), near.take(some)), steps)
        votes = count_votes(np.concatenate(proposals), self.cases.labels, cleaner.defence[self.left])
        confidence, cleanness = confidence_and_cleanness(near.first(self._k), votes[1])
        self._weights = confidence * cleanness
        self.charges = self._charges(votes, self.cases.labels, near, confidence)

    def charge(self, asked: Cases, near: Neighbours, defence: Array) -> Charges:
        """The evidence against rows not trained on. They are nobody's neighbours, so their confidence is 1."""
        votes = count_votes(self._filters.propose(asked, near), asked.labels, defence)
        return self._charges(votes, asked.labels, near, np.ones(len(asked.labels)))

    def _charges(
        self, votes: tuple[Array, Array, Array, Array], labels: Array, near: Neighbours, confidence: Array
    ) -> Charges:
        near = near.first(self._k)
        scores = confidence * neighbourhood_scores(near, labels, self.cases.labels, self._weights)
        differing = (near.pick(self.cases.labels, NO_CLASS) != labels[:, None]) & (near.rows != NOBODY)
        return Charges(*votes, scores, np.count_nonzero(differing, axis=1))


def spare_small_classes(labels: Array, treated: Array, scores: Array) -> Array:
    """Undo the least suspect changes where they would take a class under SMALLEST_CLASS rows."""
    treated, changed = treated.copy(), treated != labels
    lacking = SMALLEST_CLASS - np.bincount(labels, ~changed).astype(np.int64)
    for label in np.intersect1d(np.flatnonzero(lacking > 0), labels):
        own = np.flatnonzero(changed & (labels == label))
        treated[own[np.argsort(scores[own], kind="stable")[: lacking[label]]]] = label
    return treated
