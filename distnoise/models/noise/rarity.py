"""Rare classes in large tables.

Models learn from a random part of a large table, which holds next to none of a rare class. So each class has an
emphasis, 1 unless it is rare: its rows are that many times as likely to be drawn, and its votes count that much more.
"""

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.noise.model import class_totals

RARE_SHARE = 0.05
"""A class is rare below this part of an even share of the rows. It also bounds the rows that emphasis adds."""
SMALL_TABLE_ROWS = 20_000
"""Every model sees all of a table of this size, so no class needs to seem commoner than it would be there."""


def class_emphasis(class_counts: Array) -> Array:
    wanted = RARE_SHARE * class_counts.mean() / class_counts.clip(1)
    emphasis: Array = wanted.clip(1, max(1, class_counts.sum() / SMALL_TABLE_ROWS)).astype(np.float32)
    return emphasis


def emphasised(votes: Array, emphasis: Array) -> Array:
    """(classes, rows) votes as they would be if each class were `emphasis` times as common. A row keeps its total."""
    if (emphasis == 1).all():
        return votes
    raised = votes * emphasis[:, None]
    scaled: Array = raised * (class_totals(votes) / np.maximum(class_totals(raised), np.finfo(np.float32).tiny))
    return scaled
