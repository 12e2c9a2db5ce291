"""CNC-NOS: five filters vote, and a noise score has each suspect kept, relabelled or removed.

Each store cleans its own sample. The mean score and the decision to stop are pooled.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, NamedTuple, TypedDict

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Judge
from distnoise.engine.replies import Counts, Sums, from_fixed, to_fixed
from distnoise.engine.verdicts import KEEP, RELABEL, REMOVE, Verdicts, row_reasons
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.rate import NEIGHBOURS_DISAGREE, measure_agreement
from distnoise.methods.shared import clusterings
from distnoise.methods.shared.checks import counts_by_store, spare_tiny_classes
from distnoise.methods.shared.neighbourhood import StoreRequest, neighbourhood
from distnoise.models.kernel import Array
from distnoise.models.neighbours import cleaning
from distnoise.models.neighbours.five_filters import FILTERS, Cases
from distnoise.models.neighbours.kmeans import commonest
from distnoise.models.neighbours.search import NOBODY, NeighbourIndex

MOST_ROUNDS = 30
TREE_BINS = 32
LEAST_RISE = 1e-4
FINAL_FILTER_SHARE = 0.2
ScoreNeighbours = Annotated[int, msgspec.Meta(ge=1, le=cleaning.MOST_NEIGHBOURS)]
Steps = Annotated[tuple[float | None, ...], msgspec.Meta(max_length=MOST_ROUNDS + 1)]
"""The mean score of each round so far; None stands for the final filter."""


class Record(NamedTuple):
    """Each row's current label, with the filters' evidence from the round that first changed it, or the latest."""

    labels: Array
    changed_in: Array
    """The round; 0 until the label is changed."""
    disputes: Array
    differing: Array
    scores: Array
    favourite: Array


def _cluster_votes(partition: Partition, points: Array, keys: Array) -> Array:
    """The votes of pooled clusterings, which know the classes that are rare here but common elsewhere."""
    if not partition.facts(clusterings.ClusterLabels) or not len(keys):
        return np.empty((len(keys), 0), np.int32)
    steps = neighbourhood(partition).in_steps(np.arange(len(keys)), partition.n_classes * clusterings.CLUSTERINGS)
    pooled = clusterings.cluster_counts(partition)
    votes = [commonest(pooled.counts(clusterings.clusters_of(partition, points[some]), keys[some])) for some in steps]
    return np.concatenate(votes)


def _cases(partition: Partition, rows: Rows, points: Array) -> Cases:
    """The rows as the filters take them. Adjacent bins are merged, as a tree spends most time trying bin edges."""
    encoding = partition.encoding
    merged = np.where(encoding.is_category, 1, -(-encoding.code_counts // TREE_BINS)).astype(np.uint8)
    codes = (rows.codes // merged + (rows.codes % merged > 0)).astype(np.uint8)
    return Cases(codes, points, np.maximum(rows.labels, NOBODY).astype(np.int32), rows.keys)


def _cleaner(partition: Partition, k: int) -> cleaning.Cleaner:
    local = neighbourhood(partition)
    rows, near = local.rows, local.own(cleaning.CANDIDATES, partition.threads)
    votes = partition.memo("cluster votes", lambda: _cluster_votes(partition, local.points, rows.keys))
    cases = _cases(partition, rows, local.points)
    return cleaning.Cleaner(cases, near, votes, partition.encoding.is_category, local.cap_neighbours(k), partition.map)


def _charges(partition: Partition, k: int, steps: Steps) -> cleaning.Charges:
    """The filters' evidence against each row in the round that follows `steps`."""

    def hold_round() -> cleaning.Charges:
        return cleaning.Round(_cleaner(partition, k), _record(partition, k, steps).labels, len(steps)).charges

    return partition.memo(("charges", k, steps), hold_round)


def _record(partition: Partition, k: int, steps: Steps) -> Record:
    def after_last_step() -> Record:
        if not steps:
            labels = neighbourhood(partition).rows.labels.astype(np.int32)
            nothing = np.zeros_like(labels)
            return Record(labels, nothing, nothing, nothing, np.zeros(len(labels)), labels)
        record = Record(*(array.copy() for array in _record(partition, k, steps[:-1])))
        charges, left = _charges(partition, k, steps[:-1]), np.flatnonzero(record.labels != cleaning.REMOVED)
        labels, mean = record.labels[left], steps[-1]
        treated = charges.filter_finally(labels) if mean is None else charges.treat(labels, mean)
        record.labels[left] = treated = cleaning.spare_small_classes(labels, treated, charges.scores)
        fresh = record.changed_in[left] == 0
        for name in ("disputes", "differing", "scores", "favourite"):
            getattr(record, name)[left[fresh]] = getattr(charges, name)[fresh]
        record.changed_in[left[fresh & (treated != labels)]] = len(steps)
        return record

    return partition.memo(("record", k, steps), after_last_step)


class RoundSums(TypedDict):
    rows: Counts
    suspects: Counts
    changed: Counts
    score: Sums


class CleanRound(StoreRequest[RoundSums], frozen=True):
    """Treat the suspects of the earlier rounds, then run the filters and score the new suspects."""

    stage = "clean"
    k: ScoreNeighbours
    steps: Steps

    def answer_for_store(self, partition: Partition) -> RoundSums:
        charges = _charges(partition, self.k, self.steps)
        labels = _record(partition, self.k, self.steps).labels
        labels, scores = labels[labels != cleaning.REMOVED], charges.scores[charges.suspect]
        # Whether a row changes does not depend on the mean, only how it does.
        changing = cleaning.spare_small_classes(labels, charges.treat(labels, 0.0), charges.scores) != labels
        return {
            "rows": Counts.of(len(labels)),
            "suspects": Counts.of(len(scores)),
            "changed": Counts.of(np.count_nonzero(changing)),
            "score": Sums(np.array([len(labels)]), to_fixed(scores).sum(keepdims=True)),
        }


class Cleaned(Judge, frozen=True):
    k: ScoreNeighbours
    steps: Steps

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        partition, local, labels = replace(partition, shard=0), neighbourhood(partition), rows.labels
        known, own = local.positions(rows), _record(partition, self.k, self.steps)
        record = Record(*(np.r_[array, np.zeros(1, array.dtype)][known] for array in own))
        for some in local.in_steps(np.flatnonzero(known == NOBODY), max(partition.n_classes, 4 * cleaning.CANDIDATES)):
            for array, found in zip(record, self._judge_unsampled(partition, rows.take(some)), strict=True):
                array[some] = found
        flagged, removed = (record.labels != labels) & (labels >= 0), record.labels == cleaning.REMOVED
        predicted = np.where(removed | (labels < 0), record.favourite, record.labels).clip(0)
        classes, k = partition.classes, local.cap_neighbours(self.k)

        def describe(disputes: int, turn: int, differing: int, removed: int, label: int) -> str:
            when = f" in round {turn}" if turn > 1 else ""
            outcome = "no other label is safe" if removed else f"the filters settle on {classes[label]}"
            return (
                f"{disputes} of {len(FILTERS)} filters disputed it{when}, and {differing} of its {k} "
                f"nearest rows had another label; {outcome}"
            )

        causes = record.disputes, record.changed_in, record.differing, removed, predicted
        reasons = row_reasons(flagged, describe, *causes)
        evidence = (record.disputes / len(FILTERS) + (record.scores + 1) / 2) / 2
        actions = np.where(flagged, np.where(removed, REMOVE, RELABEL), KEEP)
        columns = {"filter_votes": record.disputes, "neighbourhood_score": record.scores}
        return Verdicts(predicted, (flagged + evidence) / 2, flagged, actions, reasons, columns)

    def _judge_unsampled(self, partition: Partition, rows: Rows) -> Record:
        """Rows outside the sample get one round, against the cleaned sample."""

        def after_cleaning() -> tuple[cleaning.Round, NeighbourIndex]:
            labels = _record(partition, self.k, self.steps).labels
            last = cleaning.Round(_cleaner(partition, self.k), labels, len(self.steps))
            return last, NeighbourIndex(last.cases.points, last.cases.keys)

        last, index = partition.memo(("cleaned", self.k, self.steps), after_cleaning)
        points = neighbourhood(partition).space.points(rows.codes)
        asked = _cases(partition, rows, points)
        near = index.search(points, cleaning.CANDIDATES, rows.keys)
        charges = last.charge(asked, near, _cluster_votes(partition, points, rows.keys))
        treated = charges.treat(asked.labels, self.steps[0] or 0.0)
        changed_in = np.ones(len(rows), np.int32)
        return Record(treated, changed_in, charges.disputes, charges.differing, charges.scores, charges.favourite)


class CncNos(Method, frozen=True):
    name = "cnc-nos"
    sample_rows = 40_000

    n_neighbors: ScoreNeighbours = 5
    max_rounds: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROUNDS)] = 10
    final_filter: bool = True

    def learn(self, job: Job) -> Findings:
        clusterings.require_few_classes(job, self.name)
        if not measure_agreement(job, self.name, self.n_neighbors, among=cleaning.CANDIDATES).above_chance:
            return cannot_judge(job, NEIGHBOURS_DISAGREE)
        if len(counts_by_store(job)) > 1:
            clusterings.find_clusterings(job)
        means: list[float] = []
        rounds: list[dict[str, int]] = []
        while len(means) < self.max_rounds and not _has_levelled(means):
            reply = job.ask(CleanRound(self.n_neighbors, tuple(means)))
            rows, suspects, changed = int(reply["rows"]), int(reply["suspects"]), int(reply["changed"])
            means.append(float(from_fixed(reply["score"].values[0])) / max(suspects, 1))
            rounds.append({"rows": rows, "suspects": suspects, "changed": changed})
            if not changed:
                break
        final = self.final_filter and rounds[0]["suspects"] >= FINAL_FILTER_SHARE * rounds[0]["rows"]
        if final:
            # Judging would run the filters as well, but on one core.
            job.ask(CleanRound(self.n_neighbors, tuple(means)))
        spare_tiny_classes(job)
        job.publish(Cleaned(self.n_neighbors, (*means, None) if final else tuple(means)))
        return Findings(details={"rounds": rounds, "mean_scores": means, "final_filter": final})


def _has_levelled(means: list[float]) -> bool:
    return len(means) > 2 and all(later - earlier <= LEAST_RISE for earlier, later in pairwise(means[-3:]))
