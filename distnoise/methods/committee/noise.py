"""The rounds that fit the noise model."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Counts, RuleCounts, Sums, add, from_fixed, to_fixed
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.methods.shared.forests import emphasis_of
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.anchors import VOTE_BINS, anchor_counts, vote_cells
from distnoise.models.noise.model import Fit, NoiseModel, measure_fit

MOST_ROWS = 60_000
"""The noise model has few parameters, and every step of its fit reads these rows again."""
MOST_VOTES = 3_000_000
"""Rows times classes. It bounds the memory that the evidence takes where there are many classes."""
FEWEST_CLASSES_A_BLOCK = 64
"""Blocks are sized as for at least this many classes, so that there are enough of them to share among threads."""
VOTES_LIKE_A_ROW = 8
"""In deciding whether threads pay, this many votes are as much work as a row is elsewhere."""


class Weighing(Fact, frozen=True):
    share: float
    """The share of the sample that the noise model is fitted to."""
    members: int
    """How many members vote, apart from boosting."""


class VoteCounts(TypedDict):
    labels_by_vote: RuleCounts
    labels: Counts
    right_by_member: Counts


@dataclass(frozen=True)
class Voted:
    """Some rows that were voted on: counts over all of them, and those that are kept for the fit."""

    counts: VoteCounts
    rows: Rows
    votes: Array
    weights: Array
    """How many of the rows voted on each kept row stands for."""


def _voted(partition: Partition) -> list[Voted]:
    """The rows to fit to: a random share, and more of those whose label or votes point to a rare class."""
    share, emphasis = partition.fact(Weighing).share, emphasis_of(partition)
    voted_share = min(1.0, share * float(emphasis.max()))

    def vote(rows: Rows) -> Voted:
        votes = first_votes(partition, rows)
        by_votes = 1 + ((emphasis - 1)[:, None] * votes.mean(axis=0)).sum(axis=0, dtype=np.float64)
        chances = np.minimum(voted_share, share * np.maximum(emphasis[rows.labels], by_votes))
        kept = _lots(rows) < chances
        labels, weights = rows.labels[kept], voted_share / chances[kept]
        # With each label's total exact, the likelihood can be compared with the labels' entropy.
        weights *= np.bincount(rows.labels)[labels] / np.bincount(labels, weights)[labels]
        return Voted(_count(votes, rows.labels), rows.take(kept), votes[:, :, kept], weights.astype(np.float32))

    def vote_all() -> list[Voted]:
        chosen = partition.sample.take(_lots(partition.sample) < voted_share)
        return partition.map(vote, in_blocks(chosen, max(partition.n_classes, FEWEST_CLASSES_A_BLOCK)))

    return partition.memo("first votes", vote_all)


def _lots(rows: Rows) -> Array:
    return hashing.uniform(rows.ids, "weighing")


def voted_evidence(partition: Partition) -> list[tuple[Array, Voted]]:
    def evidence(block: Voted) -> tuple[Array, Voted]:
        return all_evidence(partition, block.rows, block.votes), block

    return partition.memo("evidence", lambda: partition.map(evidence, [own for own in _voted(partition) if own.rows]))


def weighed(partition: Partition) -> list[tuple[Array, Array]]:
    """The members' evidence on a plain random share of the rows, and their labels, in blocks."""
    share = partition.fact(Weighing).share
    blocks = ((evidence, block.rows, _lots(block.rows) < share) for evidence, block in voted_evidence(partition))
    return [(evidence[:, :, plain], rows.labels[plain]) for evidence, rows, plain in blocks if plain.any()]


def _count(votes: Array, labels: Array) -> VoteCounts:
    n_classes = votes.shape[1]
    cells, counts = vote_cells(votes.mean(axis=0), labels)
    return {
        "labels_by_vote": RuleCounts(n_classes, cells, counts, np.arange(n_classes) * VOTE_BINS, n_classes * VOTE_BINS),
        "labels": Counts(np.bincount(labels, minlength=n_classes)),
        "right_by_member": Counts(np.sum(votes[:, labels, np.arange(len(labels))] >= votes.max(axis=1), axis=1)),
    }


class CountAnchors(Request[VoteCounts], frozen=True):
    """Count the labels at each level of the mean vote for each class, and how many each member predicts."""

    stage = "count votes"

    def answer(self, partition: Partition) -> VoteCounts:
        no_votes = np.empty((partition.fact(Weighing).members, partition.n_classes, 0), np.float32)
        return reduce(add, (block.counts for block in _voted(partition)), _count(no_votes, np.empty(0, np.int64)))


class Anchors(NamedTuple):
    counts: Array
    """(class, label), of the rows with each class's highest votes."""
    labels: Array
    """The label counts of all the rows that are weighed."""
    accuracies: Array
    """For each member, the share of those labels that get its highest vote."""


def weighed_share(job: Job) -> float:
    return float(min(MOST_ROWS, MOST_VOTES / len(job.classes)) / job.class_counts.sum())


def find_anchors(job: Job, members: int) -> Anchors:
    job.publish(Weighing(weighed_share(job), members))
    reply = job.ask(CountAnchors())
    votes, labels, right = reply["labels_by_vote"], reply["labels"], reply["right_by_member"]
    counts = anchor_counts(votes.cells, votes.counts / job.copies, len(job.classes))
    return Anchors(counts, labels.values / job.copies, right.values / max(labels.values.sum(), 1))


class MeasureFit(Request[Sums], frozen=True):
    stage = "weigh votes"
    model: NoiseModel

    def answer(self, partition: Partition) -> Sums:
        blocks = [(evidence, block.rows.labels, block.weights) for evidence, block in voted_evidence(partition)]
        rows = sum(len(labels) for _, labels, _ in blocks)
        no_evidence = np.empty((len(self.model.weights), partition.n_classes, 0), np.float32)
        fits = partition.map(
            lambda block: measure_fit(self.model, *block).flat(),
            blocks or [(no_evidence, np.empty(0, np.int32), np.empty(0, np.float32))],
            rows=rows * partition.n_classes // VOTES_LIKE_A_ROW,
        )
        return Sums(np.array([rows]), to_fixed(np.sum(fits, axis=0))[None])


def pooled_fit(job: Job, model: NoiseModel) -> Fit:
    return Fit.from_flat(from_fixed(job.ask(MeasureFit(model)).values[0]) / job.copies, model)
