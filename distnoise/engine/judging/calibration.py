"""Calibrated verdicts: what a fitted calibrator makes of a method's scores, flags and actions."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import Agreed, Fact
from distnoise.engine.verdicts import ACTIONS, KEEP, KNOWN, RELABEL, REMOVE, REVIEW, SPARED, Verdicts
from distnoise.models.kernel import Array
from distnoise.models.noise.calibration import Calibrator, Evidence
from distnoise.models.noise.overlap import ScoreScale
from distnoise.table import values
from distnoise.table.features.encoding import UNLABELLED
from distnoise.table.labels.kinds import EXPECTED, Classes, LabelKind

RELABEL_ABOVE, REVIEW_ABOVE = 0.8, 0.3
"""The probability that the suggested class is the true one, and that the label is wrong."""
LIKE_WRONG_ROWS = "decided rows like it were often wrong"


class LabelColumn(msgspec.Struct, frozen=True):
    name: str
    classes: list[str]
    scale: ScoreScale | None
    observed: bool = False
    kind: LabelKind = Classes()


def label_columns(facts: Sequence[Fact]) -> list[LabelColumn]:
    targets = [fact for fact in facts if isinstance(fact, Agreed)][-1].encoding.targets
    assessed = {fact.target: fact for fact in facts if isinstance(fact, Assessment)}
    return [
        LabelColumn(own.column, own.classes, assessed[number].scale, assessed[number].origin == "observed", own.kind)
        for number, own in enumerate(targets)
    ]


def lean_of(verdicts: Verdicts, scale: ScoreScale | None) -> Array:
    """Scores that are no probabilities are only spread around the method's own line."""
    if "lean" in verdicts.columns:
        return verdicts.columns["lean"]
    scores = np.nan_to_num(verdicts.scores)
    return 3 * scores + 2 * verdicts.flagged - 3.0 if scale is None else scale.lean(scores)


def evidence_from(verdicts: Verdicts, labels: Array, number: int, column: LabelColumn) -> Evidence:
    lean, scale, nothing = lean_of(verdicts, column.scale), column.scale, np.zeros(len(labels), np.int64)
    runner_up = verdicts.columns.get("runner_up", np.where(verdicts.predicted == labels, -1, verdicts.predicted))
    runner_up = 1 - labels.clip(0) if len(column.classes) == 2 and not column.kind.is_ordered else runner_up
    random_odds = lean + (np.nan if scale is None else scale.random - scale.even)
    region = verdicts.columns.get("region", nothing)
    return Evidence(nothing + number, nothing + labels, nothing + runner_up, region, lean, random_odds)


def starts_with(reasons: Array, prefixes: Sequence[str]) -> Array:
    pattern = f"^({'|'.join(map(re.escape, prefixes))})"
    found: Array = pc.match_substring_regex(pa.array(reasons, pa.string()), pattern).to_numpy(zero_copy_only=False)
    return found


class Calibration(Fact, frozen=True):
    calibrator: Calibrator
    columns: list[LabelColumn]
    may_relabel: bool
    only_raises: bool = False
    """For a batch that is noisier than the decided rows: it keeps the errors that they found, and clears none."""

    def revise(self, verdicts: Verdicts, labels: Array, number: int) -> None:
        """Give the verdicts on one label column their calibrated scores, flags and actions."""
        column = self.columns[number]
        everything = evidence_from(verdicts, labels, number, column)
        # What a later calibration needs, as the scores and predictions are about to change.
        verdicts.columns |= {"runner_up": everything.runner_up.astype(np.int16), "lean": everything.lean}
        rows = np.flatnonzero((labels >= 0) & ~starts_with(verdicts.reasons, KNOWN + SPARED))
        if self.only_raises:
            rows = rows[self.calibrator.wrong(everything.take(rows)) > verdicts.scores[rows]]
        evidence = everything.take(rows)
        scores = self.calibrator.wrong(evidence)
        flagged, doubted = scores > 0.5, scores > REVIEW_ABOVE
        predicted, right = labels[rows].astype(np.int64), np.zeros(len(rows))
        suggested, right[doubted] = self.calibrator.suggest(evidence.take(doubted))
        if column.kind.is_ordered:  # Other rows' corrections say little of this one's value.
            suggested, right[:] = evidence.runner_up[doubted], 0
        predicted[doubted] = np.where(suggested < 0, predicted[doubted], suggested)
        actions = np.where(doubted, REVIEW, KEEP)
        explained = (verdicts.actions[rows] != KEEP) & (verdicts.predicted[rows] == predicted)
        if not column.observed:
            # With costs, only the method knows whether a change pays.
            may_relabel = self.may_relabel and "review_priority" not in verdicts.columns
            actions[(scores * right > RELABEL_ABOVE) & may_relabel] = RELABEL
            # What was safe without decisions stays so, unless they speak against it.
            upheld = flagged & (verdicts.actions[rows] >= RELABEL) & (explained | (verdicts.actions[rows] == REMOVE))
            actions[upheld] = verdicts.actions[rows][upheld]
        verdicts.reasons[rows] = np.where(doubted, np.where(explained, verdicts.reasons[rows], LIKE_WRONG_ROWS), "")
        verdicts.scores[rows], verdicts.flagged[rows] = scores, flagged
        verdicts.actions[rows], verdicts.predicted[rows] = actions, predicted


def read_verdicts(table: pa.Table, column: LabelColumn) -> tuple[Array, Verdicts, Array]:
    """From a table of verdicts: the positions of those on this label column, they themselves, and their labels."""
    positions = np.flatnonzero(pc.equal(table["label"], column.name).to_numpy())
    own = table.take(positions)
    given, predicted = (
        column.kind.groups(values.plain(own[name]), column.classes) for name in ("given_label", "predicted_label")
    )
    scores, flagged, reasons = (own[name].to_numpy().copy() for name in ("noise_score", "is_label_issue", "reason"))
    # A column that cannot be judged has nulls for the evidence that the others have.
    wanted = ("runner_up", "region", "lean", "review_priority", EXPECTED[0])
    kept = [name for name in wanted if name in own.column_names and not own[name].null_count]
    actions = pc.index_in(own["action"], pa.array(ACTIONS)).to_numpy().copy()
    verdicts = Verdicts(predicted, scores, flagged, actions, reasons, {name: own[name].to_numpy() for name in kept})
    return positions, verdicts, np.where(np.isnan(scores), UNLABELLED, given)
