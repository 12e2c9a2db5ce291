"""What every method provides."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Judge
from distnoise.engine.settings import SAMPLE_ROWS
from distnoise.engine.verdicts import KEEP, Verdicts
from distnoise.models.kernel import Array


class NoiseRange(NamedTuple):
    """What labels alone tell of the noise rate."""

    low: float
    high: float
    estimate: float | None = None
    """If the labels' origin is known."""
    indistinct: Sequence[tuple[int, int]] = ()
    """The pairs of classes that cannot be told apart."""
    if_random: float = 0.0
    """The rate if errors ignore the features."""
    margin: float | None = None
    """If a saved model's decisions calibrate the scores: the range is their mean, give or take this."""
    unjudged: float = 0.0
    """The share of the labels that a saved model cannot judge. They may all be wrong."""


class HiddenNoise(NamedTuple):
    """What a second opinion proved without one column."""

    column: str
    noise_rate: float
    option: str
    """The option that would take the column for what it seems to be."""


@dataclass
class Findings:
    """What a method learnt about one label column as a whole."""

    judged: bool = True
    scores_are_probabilities: bool = False
    """If so, noise rates are mean scores. If not, they are shares of rows flagged, unless given below."""
    noise_rate: float | None = None
    noise_matrix: Array | None = None
    """(true class, given label), rows adding up to 1. Without one, the flags' predicted labels stand in."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain data for the summary."""
    noise_range: NoiseRange | None = None
    """From `assess`. For a method that leaves it out, a small committee finds it."""
    hidden: list[HiddenNoise] = field(default_factory=list)


class Method(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its fields are the method's parameters, as `--set` and the estimator name them."""

    name: ClassVar[str]
    sample_rows: ClassVar[int] = SAMPLE_ROWS
    """The most rows to learn from, over all partitions."""
    takes_classes: ClassVar[bool] = True
    """False for a method that needs label columns of 0 and 1, even if they are one-hot."""
    label_types: ClassVar[tuple[str, ...]] = ("class",)
    judges: ClassVar[bool] = True
    """False for a method that only measures the table, and gives no verdicts."""

    def learn(self, job: Job) -> Findings:
        """Ask the partitions about `job`'s label column, and publish a `Judge`. Called once for each column."""
        raise NotImplementedError


class Undecided(Judge, frozen=True):
    """Keeps every row, and says why."""

    reason: str
    commonest: int

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        nothing = np.zeros(len(rows))
        predicted = np.where(rows.labels >= 0, rows.labels, self.commonest)
        reasons = np.full(len(rows), self.reason, object)
        return Verdicts(predicted, nothing, nothing > 0, np.full(len(rows), KEEP), reasons)


def cannot_judge(job: Job, cause: str) -> Findings:
    job.warn(f"Cannot judge {job.label.column!r}: {cause}.")
    job.publish(Undecided(f"cannot judge: {cause}", int(np.argmax(job.class_counts))))
    return Findings(judged=False)
