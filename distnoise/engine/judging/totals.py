"""The sums that judging sends back. Their size depends on the classes, never on the rows."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from distnoise.engine.judging.slice_totals import SliceTotals
from distnoise.engine.replies import Counts, Levels, RuleCounts, Sums, to_fixed
from distnoise.engine.verdicts import ACTIONS, RELABEL, Verdicts
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import UNKNOWN_CLASS, UNLABELLED, Target

SCORE_BINS = 20
SCORE_BANDS = (0.0, 0.02, 0.1, 0.5, 0.9)
"""The lower ends of coarser bands, which tell small scores apart."""


class VerdictSums(NamedTuple):
    """The columns of one `Sums`, so that a site releases or withholds them together. Scores are fixed-point."""

    flagged: Array
    may_leave: Array
    """The rows that `apply` could take out of their class, if it accepts every flag."""
    score: Array
    flagged_score: Array


class LabelTotals(TypedDict):
    rows: Counts
    unlabelled: Counts
    flagged: Counts
    actions: Counts
    scores: Counts
    bands: Counts
    by_class: Sums
    all_classes: Sums
    """Includes the small classes that a site withholds from `by_class`, which often hold much of its noise."""
    moves: RuleCounts
    """Flagged rows by given and predicted class."""
    unknown_classes: Levels
    errors: Counts
    """Flagged rows by the kinds of error that the kind of label knows."""
    slices: NotRequired[dict[str, SliceTotals]]


Totals = dict[str, LabelTotals]


def verdict_sums(sums: Sums) -> VerdictSums:
    return VerdictSums(*sums.values.T)


def totals_of(verdicts: Verdicts, given: pa.Array, labels: Array, target: Target) -> LabelTotals:
    known, n_classes = labels >= 0, len(target.classes)
    label, flagged, scores = labels[known], verdicts.flagged[known], verdicts.scores[known]
    may_leave = flagged | (verdicts.actions[known] >= RELABEL)
    by_class = VerdictSums(flagged, may_leave, to_fixed(scores), to_fixed(scores) * flagged)
    sums = np.column_stack([np.bincount(label, column, n_classes) for column in by_class]).astype(np.int64)
    scored = verdicts.scores[labels != UNLABELLED]
    moves = label[flagged].astype(np.int64) * n_classes + verdicts.predicted[known][flagged]
    unknown = values.texts(given.filter(labels == UNKNOWN_CLASS)).value_counts().slice(0, 100).to_pylist()
    return {
        "rows": Counts.of(len(labels)),
        "unlabelled": Counts.of(np.sum(labels == UNLABELLED)),
        "flagged": Counts.of(verdicts.flagged.sum()),
        "actions": Counts(np.bincount(verdicts.actions, minlength=len(ACTIONS))),
        "scores": Counts(np.bincount((scored * SCORE_BINS).astype(int).clip(0, SCORE_BINS - 1), minlength=SCORE_BINS)),
        "bands": Counts(np.bincount(np.searchsorted(SCORE_BANDS, scored, "right") - 1, minlength=len(SCORE_BANDS))),
        "by_class": Sums(np.bincount(label, minlength=n_classes), sums),
        "all_classes": Sums(np.array([len(label)]), sums.sum(axis=0, keepdims=True)),
        "moves": RuleCounts(n_classes, *np.unique(moves, return_counts=True), np.zeros(1, np.int64), n_classes),
        "unknown_classes": Levels({entry["values"]: entry["counts"] for entry in unknown}),
        "errors": Counts(target.kind.count_errors(verdicts.columns, verdicts.flagged)),
    }
