"""The share of wrong labels, from leave-one-out nearest neighbours."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from distnoise.engine.job import Job
from distnoise.engine.partition import Partition
from distnoise.engine.replies import Counts, RuleCounts, Sums, add, from_fixed, to_fixed
from distnoise.engine.runner import NO_SITE
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.neighbourhood import (
    NEIGHBOUR_ROWS,
    NeighbourCount,
    StoreRequest,
    counts_by_store,
    neighbourhood,
    require_mixed_classes,
)
from distnoise.models.confident import NO_CLASS, Poll, calibrated_rates
from distnoise.models.kernel import Array

PURITY_BINS = 20
CLEAR_SHARE = 1 / 3
TOLERATED_OVERLAP = 0.02


def own_poll(partition: Partition, k: int, among: int = 1) -> Poll:
    """Of the sampled rows. `among` is the size of a wider search that the caller needs anyway."""
    local = neighbourhood(partition)
    k = local.affordable(k)
    return partition.memo(
        ("poll", k, among), lambda: local.poll(local.own(max(k, among), partition.threads).first(k))
    )


class PollNeighbours(StoreRequest):
    """How far neighbours agree with the labels: by class, against chance, and by how well they agree themselves."""

    stage = "neighbours"
    k: NeighbourCount
    among: NeighbourCount = 1

    def answer_for_store(self, partition: Partition) -> dict[str, Any]:
        poll, classes = own_poll(partition, self.k, self.among), partition.n_classes
        heard = poll.voters > 0
        given, winners = neighbourhood(partition).rows.labels, poll.winners()
        labels, shares, right = given[heard], poll.share(given)[heard], (winners == given)[heard]
        rows = np.bincount(labels, minlength=classes)
        chance = rows @ (rows - 1) / max(len(labels) - 1, 1)
        purity = np.rint(poll.share(winners)[heard] * PURITY_BINS).astype(np.int64)
        return {
            "shares": Sums(rows, np.bincount(labels, to_fixed(shares), classes).astype(np.int64)),
            "agreement": Counts(np.r_[len(labels), poll.voters.sum(), to_fixed(np.r_[shares.sum(), chance])]),
            "purity": Counts(np.bincount(2 * purity + right, minlength=2 * PURITY_BINS + 2).reshape(-1, 2)),
        }


class CountJoint(StoreRequest):
    """Rows by given label and by the class of which their neighbours are confident."""

    stage = "noise rate"
    k: NeighbourCount
    thresholds: Array

    def answer_for_store(self, partition: Partition) -> dict[str, Any]:
        labels, classes = neighbourhood(partition).rows.labels.astype(np.int64), partition.n_classes
        confident = own_poll(partition, self.k).confident_classes(labels, self.thresholds)
        counted = confident != NO_CLASS
        counted[counted] = partition.shareable(labels[counted])
        cells, counts = np.unique((labels * classes + confident)[counted], return_counts=True)
        return {"joint": RuleCounts(classes, cells, counts, np.zeros(1, np.int64))}


@dataclass(frozen=True)
class Agreement:
    thresholds: Array
    """Each class's mean share among the neighbours of its own rows."""
    by_purity: Array
    """(bins, 2) rows whose neighbours' commonest label is not, and is, their own."""
    above_chance: bool

    @property
    def accuracy(self) -> float:
        return float(self.by_purity[:, 1].sum() / max(self.by_purity.sum(), 1))

    def where_clear(self) -> tuple[float, int]:
        """The share of disputed labels among the rows whose neighbours agree best, and the number of those rows.

        Random noise is as common there as anywhere, but overlap between classes is not.
        """
        from_the_top = np.cumsum(self.by_purity[::-1], axis=0)
        rows = from_the_top.sum(axis=1)
        enough = np.searchsorted(rows, CLEAR_SHARE * rows[-1])
        return float(from_the_top[enough, 0] / max(rows[enough], 1)), int(rows[enough])


NO_SIGNAL = "rows that are alike share a label no more often than chance would have it"
NO_NEIGHBOURS = "no row has a neighbour outside its own copies or group"


def measure_agreement(job: Job, method: str, k: int, among: int = 1) -> Agreement:
    require_mixed_classes(job, method, [counts_by_store(job)])
    reply = job.ask(PollNeighbours(k, among))
    rows, votes = reply["agreement"].values[:2]
    agreeing, chance = from_fixed(reply["agreement"].values[2:])
    # Without any signal, the share of the possible gain over chance has a deviation of about 1.4 / sqrt(votes).
    above_chance = rows > 0 and agreeing - chance > (rows - chance) * min(0.5, 4 / np.sqrt(votes))
    thresholds = from_fixed(reply["shares"].values) / np.maximum(reply["shares"].rows, 1)
    return Agreement(thresholds, reply["purity"].values, bool(above_chance))


def estimate_rate(job: Job, k: int, agreement: Agreement) -> Findings:
    by_site = job.ask_by_site(CountJoint(k, agreement.thresholds))
    joint = reduce(add, by_site.values())["joint"]
    rate, by_class = calibrated_rates(joint.cells, joint.counts, job.class_counts)
    # No row of such a class has another among its neighbours, which says nothing of its labels.
    by_class[agreement.thresholds == 0] = np.nan
    clear_rate, clear_rows = agreement.where_clear()
    doubt = 2 * np.sqrt(rate * (1 - rate) / max(clear_rows, 1))
    overlap = bool(rate - clear_rate > TOLERATED_OVERLAP + doubt)
    column = job.encoding.targets[job.target].column
    if not agreement.above_chance:
        job.warn(f"The rate for {column!r} measures overlap between the classes, not noise: {NO_SIGNAL}.")
    elif overlap:
        job.warn(
            f"The classes of {column!r} overlap, which inflates the neighbours' noise rate of {rate:.1%}. "
            f"Where neighbours agree best, they dispute {clear_rate:.1%} of the labels."
        )
    details = {
        "neighbour_rate": round(rate, 6),
        "neighbour_accuracy": round(agreement.accuracy, 6),
        "rate_where_clear": round(clear_rate, 6),
        "overlap": overlap or not agreement.above_chance,
        "rate_by_class": [None if np.isnan(own) else round(own, 6) for own in by_class.tolist()],
        "rows_by_class": job.class_counts.tolist(),
        "sites": {
            site: _about_site(job, site, own["joint"]) for site, own in by_site.items() if site != NO_SITE
        },
    }
    return Findings(noise_rate=round(rate, 6), details=details)


def _about_site(job: Job, site: str, joint: RuleCounts) -> dict[str, Any]:
    own = (counts for name, counts in job.partitions.items() if name.rpartition("/")[0] == site)
    class_rows = sum(own, np.zeros(joint.classes, np.int64))
    rate = round(calibrated_rates(joint.cells, joint.counts, class_rows)[0], 6)
    return {"rows": int(class_rows.sum()), "rate": rate if joint.counts.any() else None}


class NoiseRate(Method):
    name = "rate"
    sample_rows = NEIGHBOUR_ROWS
    judges = False

    n_neighbors: NeighbourCount = 20

    def learn(self, job: Job) -> Findings:
        agreement = measure_agreement(job, "the noise rate", self.n_neighbors)
        if not agreement.by_purity.any():
            return cannot_judge(job, NO_NEIGHBOURS)
        return estimate_rate(job, self.n_neighbors, agreement)
