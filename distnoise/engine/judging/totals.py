"""The sums that judging sends back. Their size depends on the classes, never on the rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from distnoise.engine.judging.shortlist import SCORE_BANDS, band_of
from distnoise.engine.replies import Counts, Levels, RuleCounts, Sums, to_fixed
from distnoise.engine.verdicts import ACTIONS, RELABEL, Verdicts
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import UNKNOWN_CLASS, UNLABELLED

SCORE_BINS = 20
BY_CLASS = ("flagged", "leaving", "score", "flagged_score")
"""Columns of `by_class`: rows flagged, rows relabelled or removed, and fixed-point sums of scores."""

Totals = dict[str, dict[str, Any]]
"""For each label column, the reply parts that `totals_of` names."""


def totals_of(verdicts: Verdicts, given: pa.Array, labels: Array, n_classes: int) -> dict[str, Any]:
    known = labels >= 0
    label, flagged, scores = labels[known], verdicts.flagged[known], verdicts.scores[known]
    by_class = (flagged, verdicts.actions[known] >= RELABEL, to_fixed(scores), to_fixed(scores) * flagged)
    sums = np.column_stack([np.bincount(label, column, n_classes) for column in by_class]).astype(np.int64)
    scored = verdicts.scores[labels != UNLABELLED]
    moves = label[flagged].astype(np.int64) * n_classes + verdicts.predicted[known][flagged]
    unknown = values.texts(given.filter(labels == UNKNOWN_CLASS)).value_counts().slice(0, 100).to_pylist()
    return {
        "rows": Counts(np.array([len(labels), np.sum(labels == UNLABELLED), verdicts.flagged.sum()])),
        "actions": Counts(np.bincount(verdicts.actions, minlength=len(ACTIONS))),
        "scores": Counts(np.bincount((scored * SCORE_BINS).astype(int).clip(0, SCORE_BINS - 1), minlength=SCORE_BINS)),
        "bands": Counts(np.bincount(band_of(scored), minlength=len(SCORE_BANDS))),
        "by_class": Sums(np.bincount(label, minlength=n_classes), sums),
        # A site withholds its small classes, which often hold much of its noise.
        "all_classes": Sums(np.array([len(label)]), sums.sum(axis=0, keepdims=True)),
        "moves": RuleCounts(n_classes, *np.unique(moves, return_counts=True), np.zeros(1, np.int64)),
        "unknown_classes": Levels({entry["values"]: entry["counts"] for entry in unknown}),
    }
