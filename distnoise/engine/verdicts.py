"""A method's findings for a batch of rows, and the table that users get from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.messages import Spared
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import UNKNOWN_CLASS, UNLABELLED, Target
from distnoise.table.labels.kinds import Numbers

ACTIONS = ("keep", "review", "relabel", "remove")
KEEP, REVIEW, RELABEL, REMOVE = range(len(ACTIONS))
CONFIRMED, CORRECTED, TRUSTED = "confirmed by a reviewer", "found wrong by a reviewer", "known to be right"
KNOWN = (CONFIRMED, CORRECTED, TRUSTED)
SPARED = ("cannot judge", "disputed, ")
"""How the reasons start of labels that need no verdict, and of those that no score may change."""
CONSENSUS = "consensus_label"
"""The one column of a method's own that holds class numbers, and that users get as classes."""


@dataclass
class Verdicts:
    """One entry per row. For rows without a usable label only `predicted` counts; the engine clears the rest."""

    predicted: Array
    """Class numbers."""
    scores: Array
    flagged: Array
    actions: Array
    reasons: Array
    """Strings in an array of objects, empty for rows that are kept. See `reasons_for`."""
    columns: dict[str, Array] = field(default_factory=dict)
    """The method's own verdict columns. `review_priority`, if there, orders the review sheet."""

    def overrule(self, rows: Array, reason: str, score: float | None = None, action: int = KEEP) -> None:
        self.flagged[rows], self.actions[rows], self.reasons[rows] = False, action, reason
        if score is not None:
            self.scores[rows] = score

    def spare(self, labels: Array, spared: list[Spared], unreadable: str) -> None:
        for fact in spared:
            for label, reason in fact.reasons.items():
                if fact.review:
                    disputed = (labels == label) & self.flagged
                    self.overrule(disputed, reason, action=REVIEW)
                    self.flagged[disputed] = fact.still_flagged
                else:
                    self.overrule(labels == label, reason, score=0.0)
        self.overrule(labels == UNKNOWN_CLASS, unreadable, score=0.0)
        self.overrule(labels == UNLABELLED, "no label was given", score=np.nan)


def reasons_for(causes: Array, wanted: Array, describe: Callable[[int], str]) -> Array:
    """A reason for each `wanted` row. `describe` is called once for each distinct cause."""
    reasons = np.full(len(causes), "", object)
    distinct, position = np.unique(causes[wanted], return_inverse=True)
    reasons[wanted] = np.array(list(map(describe, distinct.tolist())), object)[position]
    return reasons


def row_reasons(wanted: Array, describe: Callable[..., str], *columns: Array) -> Array:
    """A reason for each `wanted` row: `describe` of its entries in `columns`, which are small whole numbers."""
    causes, shape = np.zeros(len(wanted), np.int64), [int(column.max(initial=0)) + 1 for column in columns]
    causes[wanted] = np.ravel_multi_index(tuple(column[wanted] for column in columns), shape)
    steps = [(math.prod(shape[position + 1 :]), size) for position, size in enumerate(shape)]
    return reasons_for(causes, wanted, lambda cause: describe(*(cause // step % size for step, size in steps)))


def withhold_unstorable(verdicts: Verdicts, given: pa.Array, target: Target) -> None:
    """A row cannot be given a class that its column's type cannot hold, so its reason names that class."""
    if not isinstance(target.kind, Numbers) and (classes := typed_classes(target.classes, given.type)).null_count:
        rows = classes.is_null().to_numpy(zero_copy_only=False)[verdicts.predicted] & (verdicts.actions != KEEP)
        verdicts.actions[rows & (verdicts.actions == RELABEL)] = REVIEW
        verdicts.reasons += reasons_for(
            verdicts.predicted, rows, lambda own: f"; a column of {given.type} cannot hold {target.classes[own]}"
        )


def verdict_columns(verdicts: Verdicts, given: pa.Array, labels: Array, target: Target) -> dict[str, pa.Array]:
    classes = typed_classes(target.classes, given.type)
    differs = target.kind.differs(verdicts.predicted, labels, verdicts.actions != KEEP)
    found = target.kind.verdict_columns(given, classes.take(verdicts.predicted), differs, verdicts.columns)
    worded = np.flatnonzero((verdicts.actions != KEEP) | (labels < 0) | (verdicts.scores == 0))
    position = np.zeros(len(labels), np.int64)
    position[worded] = np.arange(1, len(worded) + 1)
    return {
        "given_label": given,
        "predicted_label": found.pop("predicted_label"),
        "noise_score": pa.array(verdicts.scores.astype(np.float64), from_pandas=True),
        "is_label_issue": pa.array(verdicts.flagged),
        "action": pa.array(ACTIONS).take(verdicts.actions),
        "reason": pa.array(["", *verdicts.reasons[worded]], pa.string()).take(position),
        **{name: classes.take(own) if name == CONSENSUS else own for name, own in found.items()},
    }


def typed_classes(classes: Sequence[str | None], dtype: pa.DataType) -> pa.Array:
    """Classes travel as text; this gives them the label column's own type again."""
    text = pa.array(classes, pa.string())
    try:
        return pc.cast(text, dtype)
    except pa.ArrowException:
        # Another site, or a saved model, may have a class that these labels' type cannot hold.
        if len(classes) == 1:
            return pa.nulls(1, dtype)
        return pa.concat_arrays([typed_classes([own], dtype) for own in classes])
