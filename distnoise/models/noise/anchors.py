"""A first noise matrix, from the labels of the rows that the votes are surest of."""

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import MOST_ERRORS, NoiseModel, by_class

VOTE_BINS = 50
"""Votes travel as a histogram. A class's anchors are cut at the edge of a bin."""
PRIOR_ROWS = 0.5
"""Added to a count, so that a share of few rows is neither 0 nor 1."""
ANCHOR_CAUTION = 1.5
"""Standard errors taken off a label's share of the top rows, so that a lucky handful are not the anchors."""
RIVAL_SHARE = 0.7
"""A label with this many anchors, for each with the class's own, is taken for a larger class and not for confusion."""
STANDING_OUT = 1.5
"""Standard errors above the shared level at which a confusion starts with a cell of its own."""
LEVEL_PASSES = 3
"""Each pass leaves the cells that stand out from the level out of it, which lowers it."""
MOST_CELLS = 120
"""The information matrix that each round sends grows with the square of the parameters."""
MOST_CLASSES_WITH_PARAMETERS = 40
"""Above this, classes get no biases and factors, for the same reason."""
TWO_WAY_SHARE = 0.1
"""This share of a confusion that runs both ways still counts as noise. People's errors do run both ways."""


def vote_cells(votes: Array, labels: Array) -> tuple[Array, Array]:
    """The histogram of (classes, rows) votes by class, bin and label, as (cell, count). The lowest bin is left out."""
    bins = np.minimum((votes * VOTE_BINS).astype(np.int32), VOTE_BINS - 1)
    voted, rows = np.nonzero(bins)
    return np.unique((voted * VOTE_BINS + bins[voted, rows]) * len(votes) + labels[rows], return_counts=True)


def anchor_counts(cells: Array, counts: Array, n_classes: int) -> Array:
    """(class, label) counts of each class's anchors: its top rows, cut where the label's share is most surely high."""
    rules, labels = np.divmod(cells, n_classes)
    voted, bins = np.divmod(rules, VOTE_BINS)

    def from_the_top(weights: Array) -> Array:
        by_bin = np.bincount(rules, weights, n_classes * VOTE_BINS).reshape(n_classes, VOTE_BINS)
        return np.cumsum(by_bin[:, ::-1], axis=1)[:, ::-1]

    rows = from_the_top(counts)
    share = (from_the_top(counts * (labels == voted)) + PRIOR_ROWS) / (rows + 2)
    surely = share - ANCHOR_CAUTION * (np.sqrt(share * (1 - share) / (rows + 1)) + 1 / (rows + 1))
    chosen = bins >= np.where(rows > 0, surely, -np.inf).argmax(axis=1)[voted]
    (anchors,) = by_class(1, n_classes, n_classes)
    anchors[:] = 0
    np.add.at(anchors, (voted[chosen], labels[chosen]), counts[chosen])
    # Where another label is about as common, the top rows are largely that class's. A small class that gets many of a
    # large one's labels looks like this, and taking it for confusion the other way would hide them.
    rivals = (anchors[voted, labels] > RIVAL_SHARE * anchors[voted, voted]) & (voted != labels)
    anchors[voted[rivals], labels[rivals]] = 0
    return np.asarray(anchors)


def starting_model(anchors: Array, class_counts: Array, weights: Array, emphasis: Array) -> NoiseModel:
    """The shared level is that of the ordinary cells, and those that stand out from it get their own."""
    n_classes, rows, filled = len(anchors), anchors.sum(axis=1), np.array(np.nonzero(anchors))
    true, given = filled = filled[:, filled[0] != filled[1]]
    # A class cannot have received more wrong labels than it has rows, so the empty cells of a small one say little.
    # `room` is the part of the level that each class can have received.
    counts, stands_out, room = anchors[true, given], np.zeros(len(true), bool), class_counts / class_counts.max()
    for _ in range(LEVEL_PASSES):
        outlets = max(1, room.sum() - 1)
        chances = rows @ (room.sum() - room) - (rows[true] * room[given]) @ stands_out
        level = min((counts[~stands_out].sum() + PRIOR_ROWS) / (chances + 1), MOST_ERRORS / outlets)
        room = np.minimum(1, (class_counts + PRIOR_ROWS) / (level * class_counts.sum()))
        expected = rows[true] * room[given] * level
        # One stray label is no pattern, however many classes there are to stray to.
        standing = (counts - expected) / np.sqrt(expected + PRIOR_ROWS)
        stands_out = standing >= STANDING_OUT
    cells = filled[:, stands_out][:, np.argsort(-standing[stands_out], kind="stable")[:MOST_CELLS]]
    classes = np.zeros((3, n_classes if n_classes <= MOST_CLASSES_WITH_PARAMETERS else 0))
    if classes.size:
        classes[0], classes[2] = -np.log(emphasis), np.log(room)
    odds = anchors[tuple(cells)] / (np.diag(anchors)[cells[0]] + PRIOR_ROWS)
    return NoiseModel(n_classes, weights, classes, float(np.log(level / (1 - level * outlets))), cells, np.log(odds))


def one_way_confusion(anchors: Array) -> Array:
    """How much more often each class's anchors carry a label than the other way round.

    Classes that overlap are confused both ways, so this is the part that looks like noise.
    """
    rates = (anchors + PRIOR_ROWS) / (anchors + PRIOR_ROWS).sum(axis=1, keepdims=True)
    one_way: Array = np.maximum(rates - rates.T, TWO_WAY_SHARE * rates)
    np.fill_diagonal(one_way, 0)
    return one_way
