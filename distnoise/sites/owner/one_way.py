"""A site whose labels differ one way from the other sites'.

Carelessness raises every kind of error. If just one kind stands out, the site may as well have other people, such as
treated patients who look healthy, and labels alone cannot tell. So nothing there is changed without a decision.
"""

import numpy as np

from distnoise.engine.messages import Fact, Spared
from distnoise.models.kernel import Array
from distnoise.results.summary import Summary
from distnoise.sites.messages.protocol import Confusion

STANDS_OUT = 2.5
"""How many times as common as at the other sites a kind of error must be, after allowing for carelessness."""
DEVIATIONS = 3.0
"""And by how many standard deviations of a count."""
MOST_CLASSES = 1000
ONE_WAY_REASON = "disputed, but this site's labels differ one way from the other sites', which may be right"
ONE_WAY_WARNING = (
    "This site's labels differ one way from the other sites'. That may be a different population, so disputed rows "
    "are only marked for review. They count toward the high end of the noise rate, and not in the estimate."
)


def _matrix(confusion: Confusion) -> tuple[Array, Array]:
    """(given, predicted) flagged rows, and the rows that truly are of each class if the flags are right."""
    classes = len(confusion.rows)
    moves = np.bincount(confusion.moves.cells, confusion.moves.counts, classes**2).reshape(classes, classes)
    return moves, confusion.rows - moves.sum(axis=1) + moves.sum(axis=0)


def one_way_excess(own: Confusion, released: Confusion, pooled: Confusion) -> Array:
    """For each given class, the site's flagged rows beyond what the others' flags explain. Zero for most sites."""
    if len(own.rows) > MOST_CLASSES:
        return np.zeros(len(own.rows))
    (moves, true), (all_moves, all_true), (our_moves, our_true) = map(_matrix, (own, pooled, released))
    others, others_true = (all_moves - our_moves).clip(0), (all_true - our_true).clip(0)
    np.fill_diagonal(moves, 0)
    if not others_true.any():
        return np.zeros(len(own.rows))
    # Sites withhold the flags of their small classes, so a kind of error may only seem rarer than the average one.
    usual = (others.sum() + 1) / others_true.sum() / (len(true) - 1)
    expected = true * np.maximum((others + 1) / (others_true + 1 / usual), usual)
    # A site may have more of a true class, or have chosen its rows by their labels. Either may explain its flags.
    expected = np.maximum(expected, others * (own.rows / np.maximum(pooled.rows - released.rows, 1))[:, None])
    np.fill_diagonal(expected, 0)
    carelessness = (moves.sum() - moves + 2) / (expected.sum() - expected + 2)
    expected *= np.maximum(carelessness, 1)
    # The square root gives a count a standard deviation of a half. The others' count is as uncertain.
    doubt = 0.5 * np.sqrt(1 + expected / (others + 1))
    surely = np.sqrt(moves) - np.sqrt(expected) > DEVIATIONS * doubt * (1 + np.log10(len(true) / 2) / 4)
    excess: Array = np.sum((moves - expected) * (surely & (moves > STANDS_OUT * expected)), axis=1)
    return excess


def spared_for(excess: Array, target: int) -> list[Fact]:
    """The classes in question are no longer flagged. The others still are, but only for review."""
    if not excess.any():
        return []
    ways = {still: np.flatnonzero((excess == 0) == still).tolist() for still in (False, True)}
    return [
        Spared(dict.fromkeys(classes, ONE_WAY_REASON), review=True, still_flagged=still, target=target)
        for still, classes in ways.items()
    ]


def without_one_way(summary: Summary, share: float) -> Summary:
    """Take that `share` of the labels out of the estimate and the low end of its range. The high end keeps it."""
    if summary["noise_rate_range"] is None:
        return summary
    (low, high), rate = summary["noise_rate_range"], round(max(summary["estimated_noise_rate"] - share, 0), 6)
    return summary | {"estimated_noise_rate": rate, "noise_rate_range": [round(max(low - share, 0), 6), high]}
