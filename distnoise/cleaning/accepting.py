"""Which verdicts `apply` carries out: those that decisions leave open, calibrated by them, as far as accepted."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.data.decisions import Decision, Place
from distnoise.engine.judging.calibration import Calibration, LabelColumn, read_verdicts
from distnoise.engine.judging.review import Review, calibrate, is_reference
from distnoise.engine.verdicts import ACTIONS, KEEP, SPARED, typed_classes
from distnoise.errors import InputError, nearest
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import ScoreScale
from distnoise.results.shown import about_label, kind_of_label
from distnoise.results.summary import Summary
from distnoise.review.choices import classes_of
from distnoise.review.matching import at_places
from distnoise.table import values
from distnoise.threads import one_native_thread

ACCEPTED = ("none", "safe", "flagged")


@dataclass(frozen=True)
class Acceptance:
    accept: str = "safe"
    decisions: Sequence[Decision] = field(default_factory=list)
    calibration: Calibration | None = None
    """If the decisions are more than the scan had."""
    kept: dict[str, Array] | None = None
    """To write one row for each item: by source, the rows that stay."""
    unsure: Set[Place] = frozenset()
    """Labels that a reviewer could not decide, which stay as they are."""

    def __post_init__(self) -> None:
        if self.accept not in ACCEPTED:
            raise InputError(f"--accept does not take {self.accept!r}. {nearest(str(self.accept), ACCEPTED)}")

    @cached_property
    def by_place(self) -> dict[Place, Decision]:
        return {own.place: own for own in self.decisions if own.row is not None}

    def revised(self, verdicts: pa.Table) -> pa.Table:
        """The verdicts with the actions to carry out where there is no decision."""
        if self.calibration is not None:
            verdicts = _calibrated(verdicts, self.calibration)
        action = verdicts["action"]
        if self.accept == "none":
            action = pc.if_else(pc.equal(action, "keep"), "keep", "review")
        elif self.accept == "flagged":
            differs = pc.not_equal(verdicts["predicted_label"], verdicts["given_label"]).fill_null(False)
            spared = pc.starts_with(verdicts["reason"], SPARED[1])
            open_flag = pc.and_not(pc.and_(verdicts["is_label_issue"], pc.equal(action, "review")), spared)
            action = pc.if_else(pc.and_(open_flag, differs), "relabel", action)
        if self.unsure:
            places, held = at_places(verdicts, [row for _, _, row in self.unsure]), np.zeros(len(verdicts), bool)
            held[[position for position, place in places if place in self.unsure]] = True
            action = pc.if_else(held, "review", action)
        if self.kept is not None:
            stays = np.isin(verdicts["row"].to_numpy(), self.kept.get(verdicts["source"][0].as_py(), []))
            action = pc.if_else(stays, action, "remove")
            reason = pc.if_else(stays, verdicts["reason"], "another vote stands for the item")
            verdicts = verdicts.set_column(verdicts.column_names.index("reason"), "reason", reason)
        return verdicts.set_column(verdicts.column_names.index("action"), "action", action)


def _calibrated(table: pa.Table, calibration: Calibration) -> pa.Table:
    parts, order = [], []
    for number, column in enumerate(calibration.columns):
        positions, verdicts, labels = read_verdicts(table, column)
        own, before, kept = table.take(positions), verdicts.predicted.copy(), verdicts.actions == KEEP
        calibration.revise(verdicts, labels, number)
        suggested = typed_classes(column.classes, own["predicted_label"].type).take(verdicts.predicted.clip(0))
        differs = column.kind.differs(verdicts.predicted, before, kept & (verdicts.actions != KEEP))
        found = column.kind.verdict_columns(values.plain(own["predicted_label"]), suggested, differs, verdicts.columns)
        revised = {
            "predicted_label": found["predicted_label"],
            "noise_score": pa.array(verdicts.scores, pa.float64(), from_pandas=True),
            "is_label_issue": verdicts.flagged,
            "action": pa.array(ACTIONS).take(verdicts.actions),
            "reason": pa.array(verdicts.reasons, pa.string()),
        }
        parts.append(pa.table(dict(zip(own.column_names, own.columns, strict=True)) | revised))
        order.append(positions)
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(order)))


def review_stored(summary: Summary, verdicts: Callable[[], Iterable[pa.Table]], decisions: list[Decision]) -> Review:
    """Calibrate a finished scan's verdicts, in one pass over them."""
    total, decided = summary["rows"] * len(summary["labels"]), [own.row for own in decisions if own.row is not None]

    def needed(batch: pa.Table) -> pa.Table:
        rows = batch["row"].to_numpy()
        return batch.filter(np.isin(rows, decided) | is_reference(batch["source"][0].as_py(), rows, total))

    columns = [
        LabelColumn(
            label,
            kind_of_label(summary, label).group_names(classes_of(summary, label)),
            msgspec.convert(about_label(summary, label).get("score_scale"), ScoreScale | None),
            summary.get("label_origin") == "observed",
            kind_of_label(summary, label),
        )
        for label in summary["labels"]
    ]
    with one_native_thread():
        return calibrate(pa.concat_tables(map(needed, verdicts())), decisions, columns, total)
