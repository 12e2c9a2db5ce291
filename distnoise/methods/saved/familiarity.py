"""Rows unlike any that were learnt from. The models would still be sure of them, and often wrongly."""

import numpy as np
import pyarrow as pa

from distnoise.engine.data.partition import Partition
from distnoise.engine.messages import FAMILIAR, Familiarity
from distnoise.engine.verdicts import REVIEW, Verdicts, reasons_for
from distnoise.methods.committee.history import Ellipsoid, History, feature_spans
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import OTHER_LEVEL, CategoryColumn, NumberColumn

SEEN_ROWS = 5
"""The trees have learnt what an empty cell or a rare level means if this many rows had one."""
OVERSHOOT = 0.25
"""How far a number may lie outside the learnt range, as a share of that range."""
_KINDS = _EMPTY, _NEW_LEVEL, _OUT_OF_RANGE = range(3)
_WORDING = ("{} is empty", "{} has a new value", "{} is far outside the learnt range")
_COMBINATION, _NEW_CLASS = FAMILIAR - 1, FAMILIAR - 2


class Unlike(Familiarity, frozen=True):
    """A cause is a column's position and a kind, or one of the negative ones above."""

    known_classes: int
    shifted: Array
    """By column: the outermost code in which the whole batch has piled up, or 0."""

    def causes(self, partition: Partition, batch: pa.Table, codes: Array, labels: Array) -> Array:
        history, encoding = partition.fact(History), partition.encoding
        causes = np.full(len(codes), FAMILIAR)
        causes[partition.fact(Ellipsoid).squared_distances(codes) > history.farthest] = _COMBINATION
        firsts, widths = feature_spans(encoding)
        for position in np.flatnonzero(history.matters):
            column, cause = encoding.columns[position], position * len(_KINDS)
            highest = codes[:, firsts[position] : firsts[position] + widths[position]].max(axis=1)
            if history.missing[position] < SEEN_ROWS:
                causes[highest == 0] = cause + _EMPTY
            if not isinstance(column, NumberColumn):
                # Text without any common word counts as a rare level does. A number's code may be new.
                is_code = isinstance(column, CategoryColumn) and _is_also_a_number(partition, column.name)
                if history.other[position] < SEEN_ROWS and not is_code:
                    causes[highest == OTHER_LEVEL] = cause + _NEW_LEVEL
            elif column.kind == "number":
                far = _is_far(column.numbers(values.plain(batch[column.name]))[:, 0], column.bins[0].centres)
                causes[far | ((highest == self.shifted[position]) & (highest > 0))] = cause + _OUT_OF_RANGE
        causes[labels >= self.known_classes] = _NEW_CLASS
        return causes

    def mark(self, verdicts: Verdicts, partition: Partition, causes: Array, labels: Array) -> None:
        def describe(cause: int) -> str:
            if cause == _NEW_CLASS:
                return "cannot judge: the model does not know this class"
            position, kind = divmod(cause, len(_KINDS))
            why = "these values never came together"
            if cause != _COMBINATION:
                why = _WORDING[kind].format(partition.encoding.columns[position].name)
            return f"cannot judge: unlike anything learnt; {why}"

        unlike = (causes != FAMILIAR) & (labels >= 0)
        verdicts.columns["is_unfamiliar"] = causes != FAMILIAR
        verdicts.flagged[unlike], verdicts.actions[unlike] = False, REVIEW
        verdicts.scores[unlike] = 0
        # A new class may be a mistyped one, so there the prediction helps.
        verdicts.predicted[unlike & (causes != _NEW_CLASS)] = labels[unlike & (causes != _NEW_CLASS)]
        verdicts.reasons[unlike] = reasons_for(causes, unlike, describe)[unlike]


def _is_also_a_number(partition: Partition, name: str) -> bool:
    return any(isinstance(column, NumberColumn) and column.name == name for column in partition.encoding.columns)


def _is_far(numbers: Array, centres: Array) -> Array:
    slack = OVERSHOOT * (centres[-1] - centres[0]) or np.inf
    far: Array = (numbers < centres[0] - slack) | (numbers > centres[-1] + slack)
    return far
