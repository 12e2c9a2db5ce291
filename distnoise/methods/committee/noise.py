"""The rounds that fit the noise model."""

from typing import NamedTuple, TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Counts, RuleCounts, Sums, from_fixed, to_fixed
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.anchors import VOTE_BINS, anchor_counts, vote_cells
from distnoise.models.noise.model import Fit, NoiseModel, measure_fit

MOST_ROWS = 60_000
MOST_VOTES = 3_000_000


class Weighing(Fact, frozen=True):
    share: float
    """The share of the sample that the noise model is fitted to."""
    members: int
    """How many members vote, apart from boosting."""


def _voted(partition: Partition) -> list[tuple[Rows, Array]]:
    def vote() -> list[tuple[Rows, Array]]:
        sample = partition.sample
        chosen = sample.take(hashing.uniform(sample.ids, "weighing") < partition.fact(Weighing).share)
        blocks = in_blocks(chosen, max(partition.n_classes, 64))
        return list(zip(blocks, partition.map(lambda rows: first_votes(partition, rows), blocks), strict=True))

    return partition.memo("first votes", vote)


def weighed(partition: Partition) -> list[tuple[Array, Array]]:
    """The members' evidence on the rows that the noise model is fitted to, and their labels, in blocks."""

    def evidence(block: tuple[Rows, Array]) -> tuple[Array, Array]:
        return all_evidence(partition, *block), block[0].labels

    return partition.memo("evidence", lambda: partition.map(evidence, _voted(partition)))


class VoteCounts(TypedDict):
    labels_by_vote: RuleCounts
    labels: Counts
    right_by_member: Counts


class CountAnchors(Request[VoteCounts], frozen=True):
    """Count the labels at each level of the mean vote for each class, and how many each member predicts."""

    stage = "count votes"

    def answer(self, partition: Partition) -> VoteCounts:
        n_classes, nothing = partition.n_classes, np.empty(0, np.int64)
        total = RuleCounts(n_classes, nothing, nothing, np.arange(n_classes) * VOTE_BINS, n_classes * VOTE_BINS)
        labels, right = np.zeros(n_classes, np.int64), np.zeros(partition.fact(Weighing).members, np.int64)
        for rows, votes in _voted(partition):
            total = total.plus(RuleCounts(n_classes, *vote_cells(votes.mean(axis=0), rows.labels), total.families))
            labels += np.bincount(rows.labels, minlength=n_classes)
            right += np.sum(votes[:, rows.labels, np.arange(len(rows))] >= votes.max(axis=1), axis=1)
        return {"labels_by_vote": total, "labels": Counts(labels), "right_by_member": Counts(right)}


class Anchors(NamedTuple):
    counts: Array
    """(class, label), of the rows with each class's highest votes."""
    labels: Array
    """The label counts of all the rows that are weighed."""
    accuracies: Array
    """For each member, the share of those labels that get its highest vote."""


def find_anchors(job: Job, members: int) -> Anchors:
    rows = min(MOST_ROWS, MOST_VOTES / len(job.classes))
    job.publish(Weighing(float(rows / job.class_counts.sum()), members))
    reply = job.ask(CountAnchors())
    votes, labels, right = reply["labels_by_vote"], reply["labels"], reply["right_by_member"]
    counts = anchor_counts(votes.cells, votes.counts / job.copies, len(job.classes))
    return Anchors(counts, labels.values / job.copies, right.values / max(labels.values.sum(), 1))


class MeasureFit(Request[Sums], frozen=True):
    stage = "weigh votes"
    model: NoiseModel

    def answer(self, partition: Partition) -> Sums:
        blocks = weighed(partition)
        rows = sum(len(labels) for _, labels in blocks)
        nothing = (np.empty((len(self.model.weights), partition.n_classes, 0), np.float32), np.empty(0, np.int32))
        fits = partition.map(
            lambda block: measure_fit(self.model, *block).flat(),
            blocks or [nothing],
            rows=rows * partition.n_classes // 8,
        )
        return Sums(np.array([rows]), to_fixed(np.sum(fits, axis=0))[None])


def pooled_fit(job: Job, model: NoiseModel) -> Fit:
    return Fit.from_flat(from_fixed(job.ask(MeasureFit(model)).values[0]) / job.copies, model)
