"""The share of wrong labels, from leave-one-out nearest neighbours."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.replies import ByPlace, Counts, Sums, from_fixed, to_fixed
from distnoise.errors import listing
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.shared.checks import beats_chance, counts_by_store, require_mixed_neighbours
from distnoise.methods.shared.neighbourhood import NEIGHBOUR_ROWS, NeighbourCount, StoreRequest, neighbourhood
from distnoise.models.kernel import Array
from distnoise.models.neighbours.confident import Poll, noise_rates

PURITY_BINS = 20
CLEAR_SHARE = 1 / 3
TOLERATED_OVERLAP = (0.005, 0.02)
RELIABLE_ROWS = 100
NEIGHBOURS_DISAGREE = "rows that are alike share a label no more often than chance would have it"


def own_poll(partition: Partition, k: int, among: int = 1) -> Poll:
    """The labels of each sampled row's `k` neighbours, cut from a search for `among` if the caller needs that too."""
    local = neighbourhood(partition)
    k = local.cap_neighbours(k)
    return partition.memo(("poll", k, among), lambda: local.poll(local.own(max(k, among), partition.threads).first(k)))


class PollSums(TypedDict):
    wrong_by_class: Sums
    wrong: Sums
    by_site: ByPlace
    """Rows and wrong labels."""
    votes: Counts
    agreeing: Counts
    agreeing_by_chance: Counts
    by_purity: Counts


class PollNeighbours(StoreRequest[PollSums], frozen=True):
    """Estimate the wrong labels by class, and sum how far neighbours agree with the labels and with each other.

    Each store sets its own thresholds and calibration, as pooled ones mislead where the mix of classes differs.
    """

    stage = "neighbours"
    asks_listeners = True
    k: NeighbourCount
    among: NeighbourCount = 1

    def answer_for_store(self, partition: Partition) -> PollSums:
        local, poll = neighbourhood(partition), own_poll(partition, self.k, self.among)
        labels, winners, heard = local.rows.labels, poll.winners(), poll.voters > 0
        rates = noise_rates(poll, labels, partition.n_classes)
        rows, wrong = local.class_rows * ~np.isnan(rates), to_fixed(local.class_rows * np.nan_to_num(rates))
        counts = np.bincount(labels[heard])
        agreeing, by_chance = poll.share(labels).sum(), counts @ (counts - 1) / max(counts.sum() - 1, 1)
        cells = 2 * np.rint(poll.share(winners) * PURITY_BINS).astype(np.int64) + (winners == labels)
        site, own = partition.settings.site, np.rint([rows.sum(), from_fixed(wrong.sum())]).astype(np.int64)
        return {
            "by_site": ByPlace({site: own} if site else {}),
            "wrong_by_class": Sums(rows, wrong),
            "wrong": Sums(rows.sum(keepdims=True), wrong.sum(keepdims=True)),
            "votes": Counts.of(poll.voters.sum()),
            "agreeing": Counts.of(to_fixed(agreeing)),
            "agreeing_by_chance": Counts.of(to_fixed(by_chance)),
            "by_purity": Counts(np.bincount(cells[heard], minlength=2 * PURITY_BINS + 2).reshape(-1, 2)),
        }


def _rates(sums: Sums) -> list[float | None]:
    pairs = zip(from_fixed(sums.values).tolist(), sums.rows.tolist(), strict=True)
    return [round(wrong / rows, 6) if rows else None for wrong, rows in pairs]


@dataclass(frozen=True)
class NeighbourAgreement:
    rate: float
    by_class: Sums
    by_site: dict[str, Array]
    by_purity: Array
    """(bins, 2) rows by how far their neighbours agree: those that the majority disputes, and those it confirms."""
    above_chance: bool

    def where_clear(self) -> tuple[float, int]:
        """Among the rows whose neighbours agree best: the share of disputed labels, and their number."""
        from_the_top = np.cumsum(self.by_purity[::-1], axis=0)
        rows = from_the_top.sum(axis=1)
        enough = np.searchsorted(rows, CLEAR_SHARE * rows[-1])
        return float(from_the_top[enough, 0] / max(rows[enough], 1)), int(rows[enough])

    @property
    def overlap(self) -> bool:
        """Whether overlapping classes inflate the rate. Unlike overlap, noise is as common where neighbours agree."""
        rate, rows = self.where_clear()
        doubt = 2 * np.sqrt(self.rate * (1 - self.rate) / max(rows, 1))
        return bool(self.rate - rate > np.clip(self.rate / 4, *TOLERATED_OVERLAP) + doubt) or not self.above_chance


def measure_agreement(job: Job, method: str, k: int, among: int = 1) -> NeighbourAgreement:
    require_mixed_neighbours(job, method, [counts_by_store(job)])
    reply = job.ask(PollNeighbours(k, among))
    rows, votes = reply["by_purity"].values.sum(), int(reply["votes"])
    agreeing, by_chance = from_fixed(np.r_[reply["agreeing"].values, reply["agreeing_by_chance"].values])
    # Without signal, the share of the possible gain has a standard deviation of about 1.4 / sqrt(votes).
    least_share = min(0.5, 4 / np.sqrt(max(votes, 1)))
    above_chance = rows > 0 and beats_chance(agreeing - by_chance, share=least_share, possible=rows - by_chance)
    rate, sites = _rates(reply["wrong"])[0] or 0.0, dict(sorted(reply["by_site"].rows.items()))
    return NeighbourAgreement(rate, reply["wrong_by_class"], sites, reply["by_purity"].values, bool(above_chance))


def describe_rate(job: Job, agreement: NeighbourAgreement) -> dict[str, Any]:
    """Warn of overlap, and return the details for the summary."""
    column, where_clear = job.label.column, agreement.where_clear()[0]
    if not agreement.above_chance:
        job.warn(f"The rate for {column!r} measures overlap between the classes, not noise: {NEIGHBOURS_DISAGREE}.")
    elif agreement.overlap:
        job.warn(
            f"The classes of {column!r} overlap, which inflates the neighbours' noise rate of "
            f"{agreement.rate:.1%}. Where neighbours agree best, they dispute {where_clear:.1%} of labels."
        )
    return {
        "neighbour_rate": agreement.rate,
        "neighbour_accuracy": round(float(agreement.by_purity[:, 1].sum() / agreement.by_purity.sum()), 6),
        "rate_where_clear": round(where_clear, 6),
        "overlap": agreement.overlap,
        "rate_by_class": _rates(agreement.by_class),
        "rows_by_class": job.class_counts.tolist(),
        "sites": {
            site: {"rows": int(rows), "rate": round(float(wrong / rows), 3) if rows else None}
            for site, (rows, wrong) in agreement.by_site.items()
        },
    }


class NoiseRate(Method, frozen=True):
    name = "rate"
    sample_rows = NEIGHBOUR_ROWS
    judges = False

    n_neighbors: NeighbourCount = 20

    def learn(self, job: Job) -> Findings:
        agreement = measure_agreement(job, "the noise rate", self.n_neighbors)
        if not agreement.by_class.rows.any():
            return cannot_judge(job, "too few rows have neighbours outside their own copies or group")
        if small := [site for site, own in agreement.by_site.items() if own[0] < RELIABLE_ROWS]:
            job.warn(f"The own rate of site {listing(small)} rests on few rows, and tends to be too high.")
        return Findings(noise_rate=agreement.rate, details=describe_rate(job, agreement))
