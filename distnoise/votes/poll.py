"""A job on votes: the committee learns from the features, the votes are gathered and weighed, and then judged."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import EVERY_TARGET, Fact, Spared
from distnoise.engine.settings import Settings
from distnoise.engine.verdicts import TRUSTED
from distnoise.methods.base import Findings, HiddenNoise, Method, NoiseRange, cannot_judge
from distnoise.methods.committee.second_opinion import take_second_opinions
from distnoise.methods.shared.checks import spare_tiny_classes
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import ScoreScale, logit, sigmoid
from distnoise.results.summary import Summary
from distnoise.votes.ballots import gather_ballots
from distnoise.votes.findings import about_annotators, items_worth_a_vote
from distnoise.votes.judge import VoteJudge
from distnoise.votes.options import require_within_limit
from distnoise.votes.tally import Tally


class _FeaturesJob(Job):
    """The job as the committee gets it. Votes can judge a class that is too small for it, so it spares none."""

    def publish(self, fact: Fact) -> None:
        if not isinstance(fact, Spared):
            super().publish(fact)


@dataclass(frozen=True)
class _Features:
    """What the committee made of the other columns. By default, nothing."""

    facts: int = 0
    safe: Array | None = None
    noise_range: NoiseRange | None = None
    hidden: list[HiddenNoise] = field(default_factory=list)


class Poll:
    def __init__(self, settings: Settings, method: Method) -> None:
        self._settings, self._method = settings, method
        self._tally: Tally | None = None
        self._overall: NoiseRange | None = None

    def weigh(self, jobs: list[Job]) -> list[Findings]:
        """Publish all that judges the votes. There is a job for each label column, and all have the same classes."""
        first = jobs[0]
        require_within_limit(first.rows * len(jobs), len(first.classes))
        learning = _FeaturesJob(**vars(replace(first, warnings=[])))
        features = self._learn_features(learning)
        if features.facts:
            first.narrowed_to(np.arange(len(first.classes)))
        for job in jobs:
            job.publish(Assessment(job.origin))
            job.publish(Spared({job.classes.index(name): TRUSTED for name in job.certain}))
        ballots = gather_ballots(first, self._settings, features.facts)
        first.progress("weigh votes", None)
        tally = Tally(ballots, len(first.classes))
        if not (tally.has_second_votes or features.facts):
            cause = "no item has a second vote, and the other columns say too little about the label"
            return [cannot_judge(job, cause) for job in jobs]
        self._warn(first, tally, features, learning.warnings)

        self._tally, self._overall = tally, _noise_range(tally, features, slice(None))
        shift = _shift_down_to(self._overall.low, tally.scores) if first.origin == "observed" else 0.0
        for job in jobs:
            job.publish(Assessment(job.origin, ScoreScale(chosen=shift)))
        replace(first, target=EVERY_TARGET).publish(_judge(tally, features, first.sampled))
        ranges = [_noise_range(tally, features, tally.columns == column) for column in range(len(jobs))]
        noise_matrix = tally.consensus.confusion if len(jobs) == 1 else None
        return [
            Findings(scores_are_probabilities=True, noise_matrix=noise_matrix, noise_range=own, hidden=features.hidden)
            for own in ranges
        ]

    def _learn_features(self, job: Job) -> _Features:
        if not (job.encoding.features and job.partitions):
            return _Features()
        findings = self._method.learn(job)
        if not findings.judged:
            return _Features()
        *_, assessment = (fact for fact in job.facts if isinstance(fact, Assessment))
        facts = len(job.facts)
        # A column may hide an error from the committee, but not from the item's other votes.
        if self._settings.item is None and not self._settings.labels_are_votes:
            take_second_opinions(job, findings)
        return _Features(facts, assessment.safe, findings.noise_range, findings.hidden)

    def _warn(self, job: Job, tally: Tally, features: _Features, of_committee: list[str]) -> None:
        # What the features cannot tell, further votes can.
        if not tally.has_second_votes or (features.facts and job.runner.probability_classes):
            for warning in of_committee:
                job.warn(warning)
        if not tally.has_second_votes:
            spare_tiny_classes(job)
            if self._settings.item is not None:
                job.warn(f"No value of {self._settings.item!r} has a second vote.")
        if job.encoding.features and not features.facts:
            job.warn("The other columns say too little about the label, so only the votes were weighed.")
        if repeated := len(tally.rows) - len(tally.votes.labels):
            job.warn(f"Votes that repeat their annotator's label for the same item were counted once: {repeated:,}.")

    def describe(self, summary: Summary) -> Summary:
        """What the summary gains."""
        settings, tally = self._settings, self._tally
        about: Summary = {"annotator_column": settings.annotator, "item_column": settings.item}
        if tally is None or self._overall is None:
            return about | {"items": None, "annotators": [], "items_worth_a_vote": []}
        by_label: list[Any] = list(summary.get("by_label", {}).values())
        # A column without votes has no type to give its classes.
        classes = max(by_label or [summary], key=lambda own: own["rows"] - own["unlabelled"])["classes"]
        about |= {
            "items": tally.votes.n_items,
            "annotators": about_annotators(tally, classes),
            "items_worth_a_vote": items_worth_a_vote(tally, classes),
        }
        if by_label and not (summary["measured"] or {}).get("calibrated"):
            # Annotators give different numbers of votes, so the mean of their rates is not the table's.
            votes = [own["rows"] - own["unlabelled"] for own in by_label]
            rate = round(float(np.average([own["estimated_noise_rate"] for own in by_label], weights=votes)), 6)
            low, high = (round(end, 6) for end in self._overall[:2])
            about |= {"estimated_noise_rate": rate, "noise_rate_range": [min(low, rate), max(high, rate)]}
        return about


def _noise_range(tally: Tally, features: _Features, chosen: Array | slice) -> NoiseRange:
    """Of the `chosen` votes. It is widened later to hold their mean score."""
    if features.noise_range is not None and not tally.has_second_votes:
        return features.noise_range._replace(estimate=None)
    foretold = tally.consensus.foretold[tally.counted[chosen]]
    return NoiseRange(tally.disagreement, float(1 - foretold.mean())) if len(foretold) else NoiseRange(0.0, 1.0)


def _shift_down_to(rate: float, scores: Array) -> float:
    """What to add to the scores' log-odds for their mean to be at most `rate`."""
    shifts, log_odds = np.arange(-40.0, 0.1, 0.5), logit(scores)
    return float(np.interp(rate, [sigmoid(log_odds + shift).mean() for shift in shifts], shifts))


def _judge(tally: Tally, features: _Features, sampled: bool) -> VoteJudge:
    ballots, order = tally.ballots, np.argsort(tally.ballots.ids)

    def by_row(of_votes: Array, dtype: type) -> Array:
        cells: Array = np.zeros(ballots.labels.shape, dtype)
        cells[tally.rows, tally.columns] = of_votes
        return cells[order]

    return VoteJudge(
        committee_facts=features.facts,
        sampled=sampled,
        ids=ballots.ids[order],
        items=ballots.items[order].astype(np.int32),
        scores=by_row(tally.scores, np.float32),
        leads=by_row(tally.leads, bool),
        runner_up=by_row(tally.runner_up, np.int16),
        support=by_row(tally.support, np.int32),
        safe=by_row(tally.safe_to_relabel(features.safe), bool),
        consensus=tally.beliefs.argmax(axis=0).astype(np.int16),
        probability=tally.beliefs.max(axis=0).astype(np.float32),
        votes=tally.votes.tallies.sum(axis=0).astype(np.int32),
        known=ballots.known >= 0,
    )
