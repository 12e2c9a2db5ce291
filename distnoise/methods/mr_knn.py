"""Wrong and missing labels in multi-label data.

Neighbours vote on each label as in Mr.KNN and ML-KNN. A pooled model weighs those votes together with the
row's other labels, and allows for flipped cells. All label columns are learnt in the same rounds.
"""

import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import EVERY_TARGET, Fact, Judge
from distnoise.engine.replies import ROWS_A_GRAM_COLUMN, ByPlace, Counts, Grams, Sums, from_fixed, to_fixed
from distnoise.engine.verdicts import KEEP, RELABEL, REVIEW, Verdicts, row_reasons
from distnoise.errors import InputError, listing
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.shared.assessment import Block, MeasureOverlap, assess, request_terms
from distnoise.methods.shared.checks import beats_chance, require_mixed_neighbours
from distnoise.methods.shared.neighbourhood import NEIGHBOUR_ROWS, NeighbourCount, StoreRequest, neighbourhood
from distnoise.models.kernel import Array
from distnoise.models.neighbours import relevance
from distnoise.models.neighbours.search import Neighbours
from distnoise.models.noise import flips
from distnoise.models.noise.overlap import ScoreScale

ABSENT = ("0", "-1", "false", "f", "no", "n")
MOST_PARTNERS = 12
OWN_TERMS = 3
CLEARLY_MORE = 0.04
FITTED_ROWS = 30_000
KEPT_TERMS = 4_000_000
"""Up to this many numbers of evidence are kept between the steps of the fit."""
MOST_STEPS = 25
SETTLED_GAIN, SETTLED_GAIN_A_CELL = 0.05, 1e-4
"""Fitting stops when a step gains fewer nats than this for each label, or for each cell."""
FLAG_ABOVE = 1 / 3
RELABEL_ABOVE = 2 / 3


class FlipModel(msgspec.Struct, frozen=True):
    k: NeighbourCount
    among: NeighbourCount
    """The size of the search that was made while learning."""
    partners: Array
    """(labels, any) the other labels that each is predicted from."""
    reads_row: bool
    """Whether the row's own values for those count, and not only its neighbours'."""
    weights: Array
    rates: Array


class Votes(NamedTuple):
    """What the neighbours say about some rows. The arrays are (labels, rows)."""

    labels: Array
    scores: Array
    """Mr.KNN's voting scores."""
    having: Array
    """How many neighbours have the label."""
    voters: Array
    """How many neighbours have a value for it."""
    carried: Array
    """(rows,) how many labels the row has."""

    def shares(self, labels: Array | int) -> Array:
        shares: Array = (self.having[labels] + 0.5) / (self.voters[labels] + 1)
        return shares

    def evidence(self, label: int, model: FlipModel) -> Array:
        """(terms, rows). The row's own value for `label` is not among them."""
        partners, share = model.partners[label], self.shares(label)
        theirs, given = self.shares(partners), self.labels[partners]
        terms = [np.ones(len(share)), 2 * share - 1, self.scores[label], 2 * theirs - 1]
        if model.reads_row:
            terms.append(np.log(share / (1 - share)))
            terms += [self.carried == (self.labels[label] == 1), 2 * np.where(given < 0, theirs, given) - 1]
        return np.vstack(terms)


class _Voters:
    """A store's sampled rows with their soft relevance, which stays in the store."""

    def __init__(self, partition: Partition) -> None:
        self.local = neighbourhood(partition, all_targets=True)
        labels = np.ascontiguousarray(self.local.rows.all_labels)
        self.has, self._known = labels == 1, labels >= 0
        self._relevance = relevance.soft_relevance(self.local.points, self.has, 2, rounds=10, tolerance=0.01)[0]
        self._latest = threading.local()

    def scores(self, near: Neighbours, counts: list[int]) -> Any:
        return relevance.vote_scores(Neighbours(near.rows, near.distances / self.local.scale), self._relevance, counts)

    def votes(self, rows: Rows, near: Neighbours) -> Votes:
        scores = next(self.scores(near, [near.rows.shape[1]])).astype(np.float32)
        counts = (relevance.label_counts(near, which).astype(np.int16) for which in (self.has, self._known))
        labels, scores, having, voters = (np.ascontiguousarray(a.T) for a in (rows.all_labels, scores, *counts))
        return Votes(labels, scores, having, voters, np.count_nonzero(labels == 1, axis=0))

    def batch_votes(self, rows: Rows, k: int, among: int) -> Votes:
        """A batch is judged for one label column after another, in one thread; it is searched only once."""
        if getattr(self._latest, "ids", None) is not rows.ids:
            near = self.local.around(rows, k, among).first(self.local.cap_neighbours(k))
            self._latest.votes, self._latest.ids = self.votes(rows, near), rows.ids
        votes: Votes = self._latest.votes
        return votes


def _voters(partition: Partition) -> _Voters:
    return partition.store_memo("voters", lambda: _Voters(partition), all_targets=True)


class LabelSums(TypedDict):
    ratios: Sums
    rows: Counts
    together: Counts
    stores: ByPlace


class TryNeighbourCounts(StoreRequest[LabelSums], frozen=True):
    """The voting-margin ratio for each count of neighbours, and how often labels come together."""

    stage = "neighbours"
    counts: Annotated[list[NeighbourCount], msgspec.Meta(min_length=1, max_length=20)]

    def answer_for_store(self, partition: Partition) -> LabelSums:
        voters = _voters(partition)
        local, fitted = voters.local, slice(FITTED_ROWS)
        near = local.own(self.counts[-1], partition.threads).take(fitted)
        scores = voters.scores(near, [local.cap_neighbours(k) for k in self.counts])
        ratios = np.array([to_fixed(relevance.margin_ratios(own, voters.has[fitted])).sum() for own in scores])
        has = voters.has.astype(np.float32)
        by_value = np.column_stack([np.sum(local.rows.all_labels == value, axis=0) for value in (0, 1)])
        return {
            "ratios": Sums(np.array([len(near.rows)]), ratios[None]),
            "rows": Counts.of(len(has)),
            "together": Counts((has.T @ has).astype(np.int64)),
            "stores": ByPlace({partition.name: by_value}),
        }


def _own_votes(partition: Partition, model: FlipModel) -> Votes:
    """On the rows that the model is fitted to."""

    def vote() -> Votes:
        voters, fitted = _voters(partition), slice(FITTED_ROWS)
        near = voters.local.own(model.among, partition.threads).take(fitted)
        return voters.votes(voters.local.rows.take(fitted), near.first(voters.local.cap_neighbours(model.k)))

    return partition.memo(("votes", model.k, model.among), vote, all_targets=True)


class FlipSums(TypedDict):
    grams: Grams
    gain: Sums


class FitFlips(StoreRequest[FlipSums], frozen=True):
    stage = "noise model"
    model: FlipModel

    def answer_for_store(self, partition: Partition) -> FlipSums:
        model, votes = self.model, _own_votes(partition, self.model)
        counted = (votes.labels >= 0) & (votes.voters > 0)

        is_small = model.weights.size * counted.shape[1] <= KEPT_TERMS

        def sums(label: int) -> tuple[Array, float]:
            def gather() -> Array:
                return votes.evidence(label, model).compress(counted[label], axis=1)

            key = "evidence", label, model.k, model.among, model.reads_row, model.partners.tobytes()
            evidence = partition.memo(key, gather) if is_small else gather()
            return flips.scoring_sums(evidence, votes.labels[label][counted[label]], model.weights[label], model.rates)

        grams, gains = zip(*partition.map(sums, range(len(counted)), rows=counted.shape[1]), strict=True)
        return {
            "grams": Grams.of(counted.sum(axis=1), np.array(grams)),
            "gain": Sums(np.array([counted.any(axis=0).sum()]), to_fixed(np.array([sum(gains)]))),
        }


class FittedFlips(Fact, frozen=True):
    model: FlipModel
    rows: Array
    """For each label, how many rows its model rests on."""
    informed: bool
    """Whether the model beats guessing by more than its weights could by chance."""


class MeasureLabelOverlap(MeasureOverlap, frozen=True):
    def blocks(self, partition: Partition) -> Iterator[Block]:
        if partition.shard == 0:
            model, label = partition.fact(FittedFlips).model, partition.target
            votes, trusted = _own_votes(partition, model), _voters(partition).local.rows.trusted[:FITTED_ROWS]
            known = votes.labels[label] >= 0
            present = flips.presence(votes.evidence(label, model), model.weights[label])[known]
            yield Block(
                np.array([1 - present, present]), votes.labels[label][known], trusted[known], np.ones(len(present))
            )


class JudgeLabel(Judge, frozen=True):
    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        model, label = partition.fact(FittedFlips).model, partition.target
        votes, given = _voters(partition).batch_votes(rows, model.k, model.among), rows.labels == 1
        present = flips.presence(votes.evidence(label, model), model.weights[label])
        unscaled = flips.wrong_chances(present, given, model.rates)
        scores = (partition.fact(Assessment).scale or ScoreScale()).scores(unscaled)
        flagged = scores > FLAG_ABOVE
        predicted = np.where(rows.labels < 0, present > 0.5, given != flagged).astype(np.int64)

        def describe(given: int, having: int, voters: int, percent: int) -> str:
            return (
                f"perhaps {'wrong' if given else 'missing'}: {having} of its {voters} nearest rows have "
                f"this label; all told, it is {percent}% likely to apply"
            )

        percents = np.rint(100 * present).astype(np.int64)
        reasons = row_reasons(flagged, describe, given, votes.having[label], votes.voters[label], percents)
        actions = np.where(flagged, np.where(unscaled > RELABEL_ABOVE, RELABEL, REVIEW), KEEP)
        verdicts = Verdicts(predicted, scores, flagged, actions, reasons)
        verdicts.overrule(votes.voters[label] == 0, "cannot judge: it has no neighbour to ask", score=0.0)
        return verdicts


class MrKnnScan(Method, frozen=True):
    name = "mr-knn"
    sample_rows = NEIGHBOUR_ROWS
    takes_classes = False

    n_neighbors: NeighbourCount | None = None
    """By default, the count with the best voting-margin ratio."""

    def learn(self, job: Job) -> Findings:
        if not any(isinstance(fact, FittedFlips) for fact in job.facts):
            self._learn_all(replace(job, target=EVERY_TARGET))
        fitted = next(fact for fact in job.facts if isinstance(fact, FittedFlips))
        if not fitted.rows[job.target]:
            return cannot_judge(job, "too few rows have neighbours to learn from")
        if not fitted.informed:
            return cannot_judge(job, "neither neighbours nor the other labels predict the labels better than chance")
        job.publish(JudgeLabel())
        spurious, missing = fitted.model.rates.tolist()
        noise = np.array([[1 - spurious, spurious], [missing, 1 - missing]])
        return Findings(
            scores_are_probabilities=True,
            noise_matrix=noise,
            noise_range=assess(job, MeasureLabelOverlap(*request_terms(job, noise)), scales_scores=True),
            details={"n_neighbors": fitted.model.k},
        )

    def _learn_all(self, job: Job) -> None:
        for target in job.encoding.targets:
            if len(target.classes) != 2 or target.classes[0].casefold() not in ABSENT:
                raise InputError(
                    f"mr-knn takes label columns of 0 and 1, but {target.column!r} has "
                    f"{listing(target.classes)}. Give each label a column, or use the method committee."
                )
        counts = [self.n_neighbors] if self.n_neighbors else list(relevance.NEIGHBOUR_COUNTS)
        reply = job.ask(TryNeighbourCounts(counts))
        by_label = np.stack([own for _, own in sorted(reply["stores"].rows.items())], axis=1)
        require_mixed_neighbours(job, self.name, list(by_label))
        affordable = (by_label.sum(axis=2).max() // ROWS_A_GRAM_COLUMN - OWN_TERMS - 5) // 2
        partners = _partners(reply["together"].values, int(reply["rows"]), min(MOST_PARTNERS, affordable))
        k = counts[int(np.argmax(reply["ratios"].values[0]))]

        def fit(reads_row: bool) -> FittedFlips:
            weights = np.zeros((len(partners), OWN_TERMS + partners.shape[1] * (1 + reads_row) + 2 * reads_row))
            weights[:, 1] = 2
            return _fit(job, FlipModel(k, counts[-1], partners, reads_row, weights, np.full(2, flips.FIRST_RATE)))

        # Where a row's labels go wrong together, as when one is put for another, they vouch for each other.
        # The neighbours alone then find clearly more noise.
        with_row, without_row = fit(reads_row=True), fit(reads_row=False)
        clearly_more = without_row.model.rates.sum() > 2 * with_row.model.rates.sum() + CLEARLY_MORE
        job.publish(without_row if without_row.informed and clearly_more else with_row)


def _partners(together: Array, rows: int, most: int) -> Array:
    """For each label, the others that are most correlated with it."""
    shares = np.diag(together) / rows
    strength = np.abs(together / rows - np.outer(shares, shares)) / np.sqrt(shares * (1 - shares) + 1e-9)
    np.fill_diagonal(strength, -1)
    return np.argsort(-strength, axis=1, kind="stable")[:, : max(0, min(most, len(shares) - 1))].copy()


def _fit(job: Job, model: FlipModel) -> FittedFlips:
    stride, last_gain = 1.0, np.inf
    for step in range(MOST_STEPS):
        reply = job.ask(FitFlips(model))
        grams = reply["grams"]
        weights, rates, gain = flips.improve(grams.matrices(), model.weights, model.rates, hold_rates=step < 2)
        # Where a few cells decide a weight, whole steps swing back and forth.
        stride, last_gain = stride / 2 if step > 5 and gain > last_gain else stride, gain
        weights = model.weights + stride * (weights - model.weights)
        rates = model.rates + stride * (rates - model.rates)
        model = msgspec.structs.replace(model, weights=weights, rates=rates)
        if step >= 2 and stride * gain < max(SETTLED_GAIN * len(weights), SETTLED_GAIN_A_CELL * grams.rows.sum()):
            break
    # A weight that predicts nothing still gains half a nat on average.
    return FittedFlips(model, grams.rows, beats_chance(from_fixed(reply["gain"].values).item(), margin=weights.size))
