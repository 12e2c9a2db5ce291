"""A first noise matrix, from the labels of the rows that the votes are surest of."""

from typing import Any

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import NoiseModel

VOTE_BINS = 50
MOST_CLASSES_WITH_PARAMETERS = 40
MOST_CELLS = 120
RIVAL_SHARE = 0.7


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
    share = (from_the_top(counts * (labels == voted)) + 0.5) / (rows + 2)
    surely = share - 1.5 * (np.sqrt(share * (1 - share) / (rows + 1)) + 1 / (rows + 1))
    chosen = bins >= np.where(rows > 0, surely, -np.inf).argmax(axis=1)[voted]
    anchors = np.zeros((n_classes, n_classes), np.float32)
    np.add.at(anchors, (voted[chosen], labels[chosen]), counts[chosen])
    # Where another label is about as common, the top rows are largely that class's. A small class that gets many of a
    # large one's labels looks like this, and taking it for confusion the other way would hide them.
    anchors[(anchors > RIVAL_SHARE * np.diag(anchors)[:, None]) & ~np.eye(n_classes, dtype=bool)] = 0
    return anchors


def starting_model(anchors: Array, class_counts: Array, weights: Array) -> NoiseModel:
    """The shared level is that of the ordinary cells, and those that stand out from it get their own."""
    n_classes = len(anchors)
    rows, wrong = anchors.sum(axis=1, keepdims=True), ~np.eye(n_classes, dtype=bool)
    rates = (anchors + 0.3 / n_classes) / (rows + 1)
    overall = np.clip(((anchors * wrong).sum() + 1) / (rows.sum() + 2), 0.02, 0.3)
    has_parameters = n_classes <= MOST_CLASSES_WITH_PARAMETERS
    room, outlets = _room(class_counts, overall) if has_parameters else (np.ones(n_classes), n_classes - 1)
    weighing: Any = {"weights": np.outer(room, room)[wrong], "method": "inverted_cdf"} if has_parameters else {}
    ordinary = wrong & (rates / room <= np.quantile((rates / room)[wrong], 0.6, **weighing))
    for _ in range(3):
        level = (anchors[ordinary].sum() + 0.5) / ((ordinary * rows).sum(axis=0) @ room + 1)
        level = np.clip(level, 1e-3 / outlets, 0.45 / outlets)
        expected = rows * (room * level).astype(np.float32)
        # One stray label is no pattern, however many classes there are to stray to.
        standing = np.where(wrong, (anchors - expected) / np.sqrt(expected + 0.5), -np.inf)
        ordinary = wrong & (standing < 1.5)
    cells = np.array(np.nonzero(wrong & ~ordinary))
    cells = cells[:, np.argsort(-standing[tuple(cells)], kind="stable")[: min(3 * n_classes, MOST_CELLS)]]
    # The fit comes down from too high a level far more readily than it climbs from too low a one.
    level = (level + overall / outlets) / 2
    by_class = np.zeros((3, n_classes * has_parameters))
    if by_class.size:
        by_class[2] = np.log(np.minimum(1, (class_counts + 0.5) / (level * class_counts.sum())))
    odds = np.minimum(rates[tuple(cells)] / np.diag(rates)[cells[0]], 0.6)
    return NoiseModel(
        n_classes,
        weights,
        by_class,
        float(np.log(level / (1 - level * outlets))),
        cells,
        np.log(odds),
    )


def _room(class_counts: Array, rate: float) -> tuple[Array, float]:
    """A class cannot have received more wrong labels than it has rows, so the empty cells of a small one say little.

    Returns each class's part of an even share of wrong labels, and how many such shares a row can stray to.
    """
    shares, outlets = (class_counts + 0.5) / class_counts.sum(), len(class_counts) - 1.0
    for _ in range(8):
        room = np.minimum(1, shares * outlets / rate)
        outlets = max(room.sum() - shares @ room, 0.3)
    return room, outlets


def one_way_confusion(anchors: Array) -> Array:
    """How much more often each class's anchors carry a label than the other way round.

    Classes that overlap are confused both ways, so this is the part that looks like noise.
    """
    rates = (anchors + 0.2) / (anchors + 0.2).sum(axis=1, keepdims=True)
    one_way: Array = np.maximum(rates - rates.T, 0.1 * rates)
    np.fill_diagonal(one_way, 0)
    return one_way
