"""Label correction by K-means and nearest neighbours, within the budget that the noise rate sets."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Judge
from distnoise.engine.replies import Counts, RuleCounts
from distnoise.engine.verdicts import KEEP, RELABEL, REVIEW, Verdicts, row_reasons
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.rate import NEIGHBOURS_DISAGREE, describe_rate, measure_agreement, own_poll
from distnoise.methods.shared import clusterings
from distnoise.methods.shared.checks import spare_tiny_classes
from distnoise.methods.shared.neighbourhood import NEIGHBOUR_ROWS, NeighbourCount, StoreRequest, neighbourhood
from distnoise.models.kernel import Array
from distnoise.models.neighbours.confident import NO_CLASS, Poll
from distnoise.models.neighbours.kmeans import class_weights, commonest
from distnoise.models.neighbours.search import NOBODY

CONFIDENCE_BINS = 1000
NEIGHBOURS_LEAD = 0.2


def _steps(partition: Partition, chosen: Array) -> list[Array]:
    width = partition.n_classes * len(partition.fact(clusterings.Clusterings).centres)
    return neighbourhood(partition).in_steps(chosen, width)


def _confidences(partition: Partition, rows: Rows, clusters: Array, poll: Poll) -> Array:
    """The mean of the label's shares in the row's clusters and among its neighbours."""
    labels, in_clusters = rows.labels.clip(0), np.zeros(len(rows))
    for some in _steps(partition, np.arange(len(rows))):
        counts = clusterings.cluster_counts(partition).counts(clusters[some], rows.keys[some])
        own = counts[np.arange(len(some)), :, labels[some]]
        in_clusters[some] = np.mean(own / np.maximum(np.einsum("ijk->ij", counts), 1), axis=1)
    return (in_clusters + poll.share(labels)) / 2


def _own_confidences(partition: Partition, k: int) -> Array:
    def compute() -> Array:
        rows = neighbourhood(partition).rows
        return _confidences(partition, rows, clusterings.own_clusters(partition), own_poll(partition, k))

    return partition.memo(("confidences", k), compute)


def _bins(confidences: Array) -> Array:
    return (confidences * CONFIDENCE_BINS).astype(np.int64)


class CountConfidences(StoreRequest[Counts], frozen=True):
    stage = "confidence"
    k: NeighbourCount

    def answer_for_store(self, partition: Partition) -> Counts:
        bins = _bins(_own_confidences(partition, self.k))
        return Counts(np.bincount(bins, minlength=CONFIDENCE_BINS + 1))


class CountTrusted(StoreRequest[RuleCounts], frozen=True):
    """Count the clusters' labels without the suspects: the rows whose confidence bin is below `cut`."""

    stage = "count clusters"
    k: NeighbourCount
    cut: int

    def answer_for_store(self, partition: Partition) -> RuleCounts:
        return clusterings.count_labels(partition, _bins(_own_confidences(partition, self.k)) >= self.cut)


def _clusters(partition: Partition, rows: Rows) -> Array:
    local, own = neighbourhood(partition), clusterings.own_clusters(partition)
    known, clusters = local.positions(rows), np.empty((len(rows), own.shape[1]), own.dtype)
    clusters[known != NOBODY] = own[known[known != NOBODY]]
    for some in local.in_steps(np.flatnonzero(known == NOBODY)):
        clusters[some] = clusterings.clusters_of(partition, local.space.points(rows.codes[some]))
    return clusters


class CorrectByConfidence(Judge, frozen=True):
    k: NeighbourCount
    cut: int
    trusted: RuleCounts

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        local, labels = neighbourhood(partition), rows.labels
        poll, clusters = local.poll(local.around(rows, local.cap_neighbours(self.k))), _clusters(partition, rows)
        confidences = _confidences(partition, rows, clusters, poll)
        suspect = (_bins(confidences) < self.cut) & (poll.voters > 0)
        votes = np.full(clusters.shape, NO_CLASS, labels.dtype)
        for some in _steps(partition, np.flatnonzero(suspect | (labels < 0))):
            votes[some] = commonest(self._trusted_counts(partition).counts(clusters[some], rows.keys[some]))
        ballot = Poll(votes)
        winners = ballot.winners()
        backing, ballots = ballot.count(winners), clusters.shape[1]
        decided = 2 * backing > ballots
        flagged = suspect & ~(decided & (winners == labels))
        predicted = np.where(decided, winners, np.where(flagged | (labels < 0), poll.winners(), labels)).clip(0)
        classes = partition.classes

        def describe(own: int, voters: int, label: int, backing: int) -> str:
            vote = f"{backing} of {ballots} clusterings put it among rows of {classes[label]}"
            outcome = vote if backing else "the clusterings do not agree on a class"
            return f"{own} of its {voters} nearest rows have its label, and {outcome}"

        reasons = row_reasons(flagged, describe, poll.count(labels), poll.voters, predicted, backing * decided)
        # Near a border between classes, a cluster's majority says little about any one row.
        neighbours_agree = poll.count(winners) - poll.count(labels) > NEIGHBOURS_LEAD * poll.voters
        actions = np.where(flagged, np.where(decided & neighbours_agree, RELABEL, REVIEW), KEEP)
        verdicts = Verdicts(predicted, 1 - confidences, flagged, actions, reasons)
        verdicts.overrule(poll.voters == 0, "cannot judge: no other row is near enough to ask", score=0.0)
        return verdicts

    def _trusted_counts(self, partition: Partition) -> clusterings.ClusterCounts:
        def build() -> clusterings.ClusterCounts:
            counted = _bins(_own_confidences(partition, self.k)) >= self.cut
            return clusterings.ClusterCounts(partition, self.trusted, counted)

        return partition.store_memo("trusted counts", build)


class CorrectByWeights(Judge, frozen=True):
    class_shares: Array

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        labels, clusters = rows.labels, _clusters(partition, rows)
        heaviest, scores, positive = np.zeros_like(labels), np.zeros(len(rows)), np.zeros(len(rows), bool)
        for some in _steps(partition, np.arange(len(rows))):
            counts = clusterings.cluster_counts(partition).counts(clusters[some], rows.keys[some])
            weights = class_weights(counts, self.class_shares).sum(axis=1)
            own, top = weights[np.arange(len(some)), labels[some].clip(0)], weights.max(axis=1)
            heaviest[some], positive[some] = weights.argmax(axis=1), top > np.maximum(own, 0)
            scores[some] = 1 - own.clip(0) / np.maximum(weights.clip(0).sum(axis=1), 1e-9)
        classes = partition.classes
        reasons = row_reasons(positive, lambda label: f"{classes[label]} weighs most in its clusters", heaviest)
        predicted = np.where(positive | (labels < 0), heaviest, labels)
        return Verdicts(predicted, scores, positive, np.where(positive, RELABEL, KEEP), reasons)


class ClusterCorrection(Method, frozen=True):
    name = "cluster"
    sample_rows = NEIGHBOUR_ROWS

    n_neighbors: NeighbourCount = 10
    n_clusterings: Annotated[int, msgspec.Meta(ge=1, le=20)] = clusterings.CLUSTERINGS
    max_clusters: Annotated[int, msgspec.Meta(ge=2, le=2048)] = clusterings.MOST_CLUSTERS
    scheme: Literal["confidence", "weights"] = "confidence"

    def learn(self, job: Job) -> Findings:
        k = self.n_neighbors
        clusterings.require_few_classes(job, self.name)
        agreement = measure_agreement(job, self.name, k)
        if not agreement.above_chance:
            return cannot_judge(job, NEIGHBOURS_DISAGREE)
        details = describe_rate(job, agreement)
        details["clusters"] = clusterings.find_clusterings(job, self.n_clusterings, self.max_clusters)
        if self.scheme == "weights":
            job.publish(CorrectByWeights(job.class_counts / job.class_counts.sum()))
        else:
            below = np.r_[0, np.cumsum(job.ask(CountConfidences(k)).values)]
            # A budget that overlap has inflated would be spent on right labels.
            details["budget"] = budget = agreement.where_clear()[0] if agreement.overlap else agreement.rate
            cut = int(np.argmin(np.abs(below - budget * below[-1])))
            job.publish(CorrectByConfidence(k, cut, job.ask(CountTrusted(k, cut))))
        spare_tiny_classes(job)
        return Findings(details=details)
