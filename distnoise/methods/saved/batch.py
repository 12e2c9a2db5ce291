"""A batch's job: publish what was learnt, and fit only how noisy this batch is."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.calibration import Calibration
from distnoise.engine.messages import Agreed, Fact, FoldByRow, Judge, LearntClasses, Request, View
from distnoise.engine.replies import Sums, from_fixed, to_fixed
from distnoise.methods.base import Findings, Method, NoiseRange, Undecided
from distnoise.methods.committee.history import History
from distnoise.methods.committee.judge import CommitteeJudge
from distnoise.methods.committee.method import Committee
from distnoise.methods.committee.noise import Weighing, voted_evidence, weighed_share
from distnoise.methods.committee.numbers.judge import MixtureJudge
from distnoise.methods.committee.numbers.learning import judge_ordered_batch
from distnoise.methods.committee.overlap import MeasureCommitteeOverlap
from distnoise.methods.committee.second_opinion import LEAST_HIDDEN, SecondOpinion, warning_of
from distnoise.methods.saved.columns import Comparison, CountFamiliar
from distnoise.methods.saved.familiarity import Unlike
from distnoise.methods.saved.model import SavedModel
from distnoise.methods.shared.assessment import request_terms
from distnoise.methods.shared.costs import cost_matrix
from distnoise.methods.slices.noise import learn_noise_by_slice
from distnoise.models.kernel import Array
from distnoise.models.noise.batch import BatchNoise, expected_flips, fit_batch_noise, level_of
from distnoise.models.noise.model import NoiseModel
from distnoise.models.noise.slices import systematic

DEVIATIONS = 2
"""The range reaches this many standard deviations to either side."""
NOISIER_BY = 0.02
"""A batch must exceed the earlier level by this, beyond chance, for the earlier decisions not to speak for it."""


class CountFlips(Request[Sums], frozen=True):
    stage = "weigh votes"
    model: NoiseModel
    weighted: Array

    def answer(self, partition: Partition) -> Sums:
        def priors() -> list[tuple[Array, Array, Array]]:
            voted = voted_evidence(partition)
            nothing = np.empty((partition.n_classes, 0), np.float32), np.empty(0, np.int32), np.empty(0)
            return [nothing, *((self.model.true_class(own), block.rows.labels, block.weights) for own, block in voted)]

        blocks = partition.memo("priors", priors)
        sums = sum(expected_flips(prior, self.weighted, labels, weights) for prior, labels, weights in blocks)
        return Sums(np.array([sum(len(labels) for _, labels, _ in blocks)]), to_fixed(sums)[None])


def judge_batch(jobs: Sequence[Job], model: SavedModel, comparison: Comparison, method: Method) -> list[Findings]:
    assert isinstance(method, Committee)
    facts = jobs[0].facts
    facts += filter(None, map(_for_batch, model.facts))
    for job, learnt in zip(jobs, model.encoding.targets, strict=True):
        if len(job.classes) > len(learnt.classes) and not model.all(LearntClasses, job.target):
            job.publish(LearntClasses(np.arange(len(learnt.classes))))
        if model.all(History, job.target):
            job.publish(Unlike(len(learnt.classes), np.array(comparison.shifted)))
    findings = [_judge_label(job, model, method) for job in jobs]
    for job, own, learnt in zip(jobs, findings, model.encoding.targets, strict=True):
        own.details |= {"new_classes": job.classes[len(learnt.classes) :], "new_levels": comparison.new_levels}
    calibrated = all(own.details.get("calibrated") for own in findings if own.judged)
    facts += (msgspec.structs.replace(own, only_raises=not calibrated) for own in model.all(Calibration))
    return findings


def _for_batch(fact: Fact) -> Fact | None:
    """A row's fold must follow from its cells, so that its vote is the same in any batch."""
    if isinstance(fact, Agreed | FoldByRow | Calibration):
        return None
    return msgspec.structs.replace(fact, share=1.0) if isinstance(fact, View) else fact


def _judge_label(job: Job, model: SavedModel, method: Committee) -> Findings:
    judge, column = model.all(Judge, job.target)[-1], job.label.column
    if not isinstance(judge, CommitteeJudge | MixtureJudge):
        cause = judge.reason.partition(": ")[2] if isinstance(judge, Undecided) else "it learnt nothing"
        job.warn(f"Cannot judge {column!r}, as the model's own scan could not: {cause}.")
        return Findings(judged=False)
    (history,), earlier = model.all(History, job.target), model.all(Assessment, job.target)[-1]
    job.class_counts = history.class_counts
    classes = [fact.numbers for fact in model.all(LearntClasses, job.target)] or [np.arange(len(history.true_shares))]
    familiar, unlike = job.ask(CountFamiliar()).values.tolist()
    seen = replace(job, learnt=classes[-1], class_counts=history.true_shares * max(familiar, 1))
    method.require_fitting(job)
    if isinstance(judge, CommitteeJudge):
        costs = judge.costs if method.costs is None else cost_matrix(method.costs, seen.classes)
        judge = msgspec.structs.replace(judge, costs=costs, class_probabilities=method.class_probabilities)
    details = {"unfamiliar_share": round(unlike / max(familiar + unlike, 1), 6)}
    if unlike:
        job.warn(
            f"{details['unfamiliar_share']:.1%} of the rows are unlike anything that the model learnt. "
            "They are marked for review, and never relabelled."
        )
    if not familiar:
        cause = "no labelled row is like those that the model learnt from" if unlike else "no row has a label"
        job.warn(f"Cannot judge {column!r}: {cause}.")
        job.publish(judge)
        job.publish(_assessment(job, earlier))
        return Findings(judged=False, details=details)
    if isinstance(judge, MixtureJudge):
        return replace(judge_ordered_batch(seen, model), details=details)

    _weigh(seen, model)
    votes, before = judge.model, judge.model.matrices[0]
    noise = fit_batch_noise(
        before, history.true_shares, lambda own: from_fixed(seen.ask(CountFlips(votes, own)).values[0])
    )
    level_before = level_of(before, history.true_shares)
    is_noisier = noise.level - DEVIATIONS * noise.deviation > level_before + NOISIER_BY
    details["calibrated"] = bool(model.all(Calibration)) and not is_noisier
    if details["calibrated"]:
        job.publish(_assessment(job, earlier))
        margin = model.provenance.margin + DEVIATIONS * _chance_deviation(level_before, familiar)
        noise_range = NoiseRange(0.0, 1.0, if_random=noise.level, margin=margin)
    else:
        if model.all(Calibration):
            details["noisier_than_decided"] = True
            job.warn("This batch is noisier than the rows whose decisions calibrated the model. Decide its own sample.")
        judge = msgspec.structs.replace(judge, noise=noise.weighted)
        noise_range = _assess(seen, judge, noise, earlier, history.true_shares)
    learn_noise_by_slice(seen, judge.model, noise.matrix.astype(np.float32))
    job.publish(judge)
    matrix = np.eye(len(job.classes))
    matrix[np.ix_(classes[-1], classes[-1])] = noise.matrix
    noise_range = noise_range._replace(unjudged=details["unfamiliar_share"])
    findings = Findings(scores_are_probabilities=True, noise_matrix=matrix, details=details, noise_range=noise_range)
    _repeat_second_opinions(seen, model, findings)
    return findings


def _weigh(job: Job, model: SavedModel) -> None:
    job.publish(Weighing(weighed_share(job), model.all(Weighing, job.target)[-1].members))


def _chance_deviation(level: float, rows: int) -> float:
    """Of the share of wrong labels among a few rows. Decisions may have found more than the model's own `level`."""
    return float(np.sqrt(max(level, 0.05) * (1 - level) / rows))


def _assessment(job: Job, earlier: Assessment) -> Assessment:
    """The earlier one, with no change safe for a new class."""
    if earlier.safe is None:
        return earlier
    safe = np.pad(earlier.safe, (0, len(job.label.classes) - len(earlier.safe)))
    return msgspec.structs.replace(earlier, origin=job.origin, safe=safe)


def _assess(job: Job, judge: CommitteeJudge, noise: BatchNoise, earlier: Assessment, shares: Array) -> NoiseRange:
    """Which classes stand apart is known from the earlier rows. A batch is too small to show it."""
    safe, learnt = _assessment(job, earlier).safe, np.ix_(job.learnt, job.learnt)  # type: ignore[arg-type]
    assert safe is not None
    errors = shares[:, None] * noise.weighted * (1 - np.eye(len(shares)))
    proved_share = float(errors[safe[learnt]].sum() / errors.sum())
    # A new confusion of one class with another looks just like a true change of the classes.
    safe[learnt] &= ~systematic(noise.matrix) | systematic(judge.model.matrices[0])
    request = MeasureCommitteeOverlap(*request_terms(job, noise.matrix.astype(np.float32)), judge.model)
    overlap = request.overlap(job.ask(request))
    low, high = overlap.noise_range(proved_share)
    low, high = max(0.0, low - DEVIATIONS * noise.deviation), min(1.0, high + DEVIATIONS * noise.deviation)
    scale = overlap.scale(job.origin, low, high)
    job.publish(Assessment(job.origin, scale, safe, proved_share))
    estimate = None if job.origin is None else overlap.rate(scale.chosen)
    return NoiseRange(low, high, estimate, if_random=overlap.rate(scale.random))


def _repeat_second_opinions(job: Job, model: SavedModel, findings: Findings) -> None:
    for opinion in model.all(SecondOpinion, job.target):
        (view,), (classes,) = model.all(View, opinion.view), model.all(LearntClasses, opinion.view)
        encoding = view.narrow(job.encoding, opinion.view)
        seen = replace(job, target=opinion.view, encoding=encoding, learnt=classes.numbers)
        _weigh(seen, model)
        request = MeasureCommitteeOverlap(*request_terms(seen, opinion.model.matrices[0]), opinion.model)
        overlap, first = request.overlap(seen.ask(request)), findings.noise_range
        if first is not None and overlap.noise_range(opinion.proved_share)[0] - first.if_random >= LEAST_HIDDEN:
            opinion.note(findings, overlap, job.encoding.columns[view.without].name)
            job.warn(warning_of(job, findings.hidden[-1]))
