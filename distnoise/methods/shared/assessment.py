"""The round that sets the range of the noise rate, the level of the scores, and which changes are safe."""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import Request
from distnoise.engine.replies import Sums, from_fixed, to_fixed
from distnoise.methods.base import NoiseRange
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import MOST_PAIRED_CLASSES, MOSTLY, Overlap, OverlapSums, overlap_sums
from distnoise.table import values

NAMED_PAIRS = 8
NEIGHBOURS_LEAD, NEIGHBOURS_SHARE, MOST_NEIGHBOURS = 2.0, 0.05, 0.75
"""Numbered classes are like grades if this last share of neighbouring pairs is confused that many times as often as
the others, and in that share of their rows."""


class Block(NamedTuple):
    """Some of the rows that a partition learns from."""

    prior: Array
    """(classes, rows) probabilities of the true class, from models that saw neither the row nor its label."""
    labels: Array
    trusted: Array
    weights: Array
    """How many rows each stands for."""


class OverlapReply(TypedDict):
    by_winner: Sums
    by_class: Sums
    doubts: Sums
    histogram: Sums
    trusted: Sums


class MeasureOverlap(Request[OverlapReply], frozen=True):
    """A method with class probabilities supplies `blocks`."""

    stage = "overlap"
    noise: Array
    shares: Array
    certain: Array
    """The numbers of the classes whose labels are never wrong."""

    def blocks(self, partition: Partition) -> Iterable[Block]:
        raise NotImplementedError

    def answer(self, partition: Partition) -> OverlapReply:
        nothing = Block(np.empty((len(self.noise), 0), np.float32), np.empty(0, int), np.empty(0, bool), np.empty(0))

        def sums(block: Block) -> tuple[Array, ...]:
            open_ = ~block.trusted & ~np.isin(block.labels, self.certain)
            own = overlap_sums(block.prior, self.noise, block.labels, self.shares, open_, block.weights)
            return *own, block.trusted @ block.weights

        *own, trusted = (
            np.sum(parts, axis=0) for parts in zip(*map(sums, [nothing, *self.blocks(partition)]), strict=True)
        )
        total = OverlapSums(*own)

        def of_all_rows(values: Array) -> Sums:
            return Sums(total.rows.sum(keepdims=True), to_fixed(values)[None])

        return {
            "by_winner": Sums(total.rows, to_fixed(total.by_winner)),
            "by_class": of_all_rows(total.by_class),
            "doubts": of_all_rows(total.doubts),
            "histogram": of_all_rows(total.histogram),
            "trusted": of_all_rows(trusted),
        }

    def overlap(self, reply: OverlapReply, copies: float = 1.0) -> Overlap:
        by_class, doubts, histogram, trusted = (
            from_fixed(reply[name].values[0]) for name in ("by_class", "doubts", "histogram", "trusted")
        )
        sums = OverlapSums(reply["by_winner"].rows, from_fixed(reply["by_winner"].values), by_class, doubts, histogram)
        return Overlap(sums, self.noise, copies, float(trusted / max(by_class[0].sum(), 1)))


def request_terms(job: Job, noise: Array) -> tuple[Array, Array, Array]:
    """The fields that every `MeasureOverlap` starts with."""
    certain = np.array([number for number, name in enumerate(job.classes) if name in job.certain], np.int64)
    shares = job.class_counts / job.class_counts.sum()
    # The user expects such a class to be missed, so it counts as rarer than it is, and leads more rows.
    shares[certain] **= 1.5
    return noise, shares, certain


def _behave_like_grades(classes: list[str], labels_by_winner: Array) -> bool:
    numbers = values.numbers(pa.array(classes, pa.string()))
    if len(classes) < 3 or np.isnan(numbers).any():
        return False
    rows = labels_by_winner.sum(axis=0)
    confusion = (labels_by_winner + labels_by_winner.T) / np.maximum(rows[:, None] + rows, 1)
    distant = confusion[np.triu_indices(len(classes), 2)].mean()
    return bool(np.mean(np.diag(confusion, 1) > max(NEIGHBOURS_LEAD * distant, NEIGHBOURS_SHARE)) >= MOST_NEIGHBOURS)


def assess(job: Job, request: MeasureOverlap, *, scales_scores: bool) -> NoiseRange:
    """Publish the `Assessment`. `scales_scores` says whether the method's scores come from the same probabilities."""
    overlap = request.overlap(job.ask(request), job.copies)
    proved = overlap.proved()
    low, high = overlap.noise_range(proved_share := overlap.proved_share(proved))
    scale = overlap.scale(job.origin, low, high)
    all_classes = len(job.label.classes)
    safe, learnt = (
        np.zeros((all_classes, all_classes), bool),
        np.arange(all_classes) if job.learnt is None else job.learnt,
    )
    safe[np.ix_(learnt, learnt)] = proved >= MOSTLY
    job.publish(Assessment(job.origin, scale if scales_scores else None, safe, proved_share))

    pairs = overlap.indistinct(proved)
    if pairs:
        named = "; ".join(f"{job.classes[one]!r} and {job.classes[other]!r}" for one, other in pairs[:NAMED_PAIRS])
        more = f"; and {len(pairs) - NAMED_PAIRS:,} more pairs" * (len(pairs) > NAMED_PAIRS)
        column = f" of {job.label.column!r}" * (len(job.encoding.targets) > 1)
        job.warn(f"These classes{column} cannot be told apart, so only decisions change them: {named}{more}.")
    if len(job.classes) <= MOST_PAIRED_CLASSES and _behave_like_grades(job.classes, overlap.sums.by_winner[:, 2]):
        job.warn(
            f"The numbers in {job.label.column!r} are mostly mistaken for their neighbours, as "
            "grades are. To suspect only those that are far off, pass --label-type ordinal."
        )
    estimate = None if job.origin is None else overlap.rate(scale.chosen)
    indistinct = [(int(learnt[one]), int(learnt[other])) for one, other in pairs]
    return NoiseRange(low, high, estimate, indistinct, overlap.rate(scale.random))
