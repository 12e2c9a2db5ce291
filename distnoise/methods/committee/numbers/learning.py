"""The committee's rounds for numbers and grades, in order."""

import re
from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import Request
from distnoise.engine.replies import Sums, from_fixed, to_fixed
from distnoise.errors import InputError
from distnoise.methods.base import Findings, cannot_judge
from distnoise.methods.committee.boosting import boosting_votes, pool_boosting
from distnoise.methods.committee.effort import MOST_BOOSTED_CLASSES, effort_for
from distnoise.methods.committee.history import describe_history
from distnoise.methods.committee.numbers.judge import (
    Explanations,
    GradeExplanations,
    MixtureJudge,
    ValueExplanations,
    fitted_likelihoods,
)
from distnoise.methods.committee.numbers.members import (
    FINEST_ERROR,
    FITTED_ROWS,
    Placing,
    fitted_forecast,
    pool_members,
)
from distnoise.methods.committee.text import pool_text
from distnoise.methods.saved.model import SavedModel
from distnoise.methods.shared import privacy
from distnoise.methods.shared.forests import pool_forests
from distnoise.methods.shared.reasons import short_rules
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import ScoreScale
from distnoise.models.numbers import mixture
from distnoise.models.numbers.grades import FAR, order_of
from distnoise.models.numbers.scale import FURTHEST, Scale, deviation_of, ranges_for, scale_for
from distnoise.models.numbers.values import ValueModel
from distnoise.table.labels.kinds import Numbers

FEWEST_ROWS = 30
ASSUMED_NOISE = 0.03
"""The votes are learnt as if this share of the labels were random, so that they do not learn the errors too."""
VOTING_ROUNDS = 16
"""The votes need only be rough, and a job should stay under a hundred rounds."""
HEDGING_ROWS = 30
"""Against the votes, the classes' plain shares count as this many rows."""
NEVER_NEGATIVE_FROM = 2
"""If this percentile is not negative, no negative value is expected."""
UNPROVED_SHARE, MOST_UNPROVED_RATE = 0.1, 0.01
"""Of the errors that the range allows beyond the estimate, the scores count this share, on the rows furthest off.

That orders the rows where nothing is proved, and must not add much to the estimate.
"""
UNSEEN_PER_DOUBTFUL = 1.5
"""Errors that land among the usual values look right. For each that is merely doubtful, the range allows this many."""
NOTICEABLE_SHARE, NOTICEABLE_ROWS = 0.02, 10
"""Fewer values that are far off on one side get no warning, as errors on both sides leave that many by chance."""
STRAIGHT = 1e3
"""A bend this far out leaves the scale of grades straight."""
_LEADING_NUMBER = re.compile(r"\D*?(-?\d+(?:[.,]\d+)?)")


class SumVotes(Request[Sums], frozen=True):
    """The votes for each class, by the rows' label."""

    stage = "order grades"

    def answer(self, partition: Partition) -> Sums:
        labels, votes = partition.sample.labels, boosting_votes(partition, partition.sample)
        sums = np.array([np.bincount(labels, own, partition.n_classes) for own in votes.T]).T
        return Sums(np.bincount(labels, minlength=partition.n_classes), to_fixed(sums))


class SumShares(Request[Sums], frozen=True):
    """The products of the rows' shares in the components of the mixture."""

    stage = "weigh errors"
    weights: Array

    def answer(self, partition: Partition) -> Sums:
        likelihoods, weights = fitted_likelihoods(partition), np.abs(self.weights)
        rows, least = fitted_forecast(partition)[0], privacy.smallest_group(partition)
        if least > 1:
            # The sum for a rare kind of error may rest on one row, and must not show the site's extremes.
            order, components = np.argsort(rows.numbers[:, rows.target]), partition.fact(Explanations).components
            outer, likelihoods = np.r_[order[:least], order[-least:]], likelihoods.copy()
            lots = hashing.uniform(rows.ids[outer], "shares")
            likelihoods[:, outer] = mixture.with_far_rows_drawn(components, likelihoods[:, outer], weights, lots)
        return Sums(np.array([len(rows)]), to_fixed(mixture.share_products(likelihoods, weights))[None])


def learn_ordered(job: Job, all_classes: Array) -> Findings:
    """`all_classes` counts the labels, also of the grades that are too rare to learn."""
    target, rows, classes = job.label, int(job.class_counts.sum()), len(job.classes)
    effort = effort_for(rows, len(job.encoding.features), classes, len(job.partitions), job.copies)
    if (plan := effort.boosting) is None:
        raise InputError(
            f"{target.column!r} has {classes:,} grades, and the limit is {MOST_BOOSTED_CLASSES}. "
            "Pass --label-type number."
        )
    if rows < FEWEST_ROWS:
        return cannot_judge(job, f"fewer than {FEWEST_ROWS} rows have a label")
    if not isinstance(target.kind, Numbers) and classes <= FAR:
        return cannot_judge(job, f"no grade is far from another, as only {classes} have enough rows")

    pool_forests(job, [short_rules(job)])
    texts, shares = pool_text(job), (job.class_counts + 1) / (rows + classes)
    noise = ((1 - ASSUMED_NOISE) * np.eye(classes) + ASSUMED_NOISE * shares).astype(np.float32)
    pool_boosting(job, msgspec.structs.replace(plan, rounds=VOTING_ROUNDS), noise)
    if isinstance(target.kind, Numbers):
        placing, explanations = _for_numbers(target.kind, shares, rows)
    else:
        placing, explanations = _for_grades(_ranks(job), shares, rows)
    job.publish(placing)
    error = pool_members(job, effort, plan, texts)
    job.publish(explanations)
    describe_history(job, all_classes, shares)
    weights = mixture.fit_weights(explanations.components, partial(_pooled_products, job))
    return _conclude(job, explanations.components, weights, error)


def _for_numbers(kind: Numbers, shares: Array, rows: int) -> tuple[Placing, Explanations]:
    percentiles, spikes = np.array(kind.percentiles), np.array(kind.spikes, float)
    scale = scale_for(percentiles)
    finest = max(FINEST_ERROR, float(kind.step * scale.slope(np.array(kind.edges)).min()))
    ranges = ranges_for(scale.place(np.array(kind.edges)), scale.place(percentiles), finest)
    lowest = max(percentiles[0], 0) if percentiles[NEVER_NEGATIVE_FROM] >= 0 else percentiles[0]
    bounds = float(np.min([lowest, *spikes])), float(np.max([percentiles[-1], *spikes]))
    hedge = HEDGING_ROWS / (HEDGING_ROWS + rows)
    model = ValueModel(scale, ranges, spikes, shares, kind.step, deviation_of(percentiles), bounds, hedge)
    middles = ranges.middles.clip(-FURTHEST, FURTHEST)
    return Placing(scale, kind.step, middles, None, FITTED_ROWS / rows), ValueExplanations(model)


def _for_grades(ranks: Array, shares: Array, rows: int) -> tuple[Placing, Explanations]:
    mean = float(shares @ ranks)
    scale = Scale(STRAIGHT, mean / STRAIGHT, float(np.sqrt(shares @ (ranks - mean) ** 2)) / STRAIGHT)
    edges = scale.place(np.arange(len(ranks) - 1) + 0.5)
    return Placing(scale, 1.0, scale.place(ranks), ranks, FITTED_ROWS / rows), GradeExplanations(ranks, edges)


def _ranks(job: Job) -> Array:
    """By the numbers in the grades' names. If they have none, by which grades are mistaken for which."""
    found = [_LEADING_NUMBER.match(name) for name in job.classes]
    numbers = [float(own[1].replace(",", ".")) for own in found if own]
    if len(set(numbers)) == len(job.classes):
        return np.argsort(np.argsort(numbers))
    ranks = order_of(from_fixed(job.ask(SumVotes()).values))
    job.warn(
        f"The grades were put in this order, going by the other columns: "
        f"{', '.join(job.classes[label] for label in np.argsort(ranks))}. "
        "If it is wrong, start each grade's name with its number."
    )
    return ranks


def _pooled_products(job: Job, weights: Array) -> Array:
    return from_fixed(job.ask(SumShares(weights)).values[0]) / job.copies


def judge_ordered_batch(job: Job, model: SavedModel) -> Findings:
    """After the model's facts: fit how common each kind of error is in these rows."""
    (placing,), (explanations,) = model.all(Placing, job.target), model.all(Explanations, job.target)
    (judge,) = model.all(MixtureJudge, job.target)
    job.publish(msgspec.structs.replace(placing, share=float(FITTED_ROWS / job.class_counts.sum())))
    weights = mixture.at_own_level(explanations.components, judge.weights, partial(_pooled_products, job))
    if weights @ mixture.doubts_of(explanations.components, weights, "judged") > 1 / 2:
        job.warn(f"Most values of {job.label.column!r} look wrong. Has its unit changed?")
    return _conclude(job, explanations.components, weights, judge.error)


def _conclude(job: Job, components: Sequence[mixture.Component], weights: Array, error: float) -> Findings:
    """`error` is the mean distance of a label from its centre."""
    products = _pooled_products(job, weights)
    roles, doubts = np.array([own.role for own in components]), mixture.doubts_of(components, weights, job.origin)
    # The mean score of the errors: one that is certain counts in full, and a mere chance hardly at all.
    proved = float(np.clip(doubts @ products @ doubts / max(doubts @ products.sum(axis=1), 1e-9), 0, 1))
    high = mixture.most_weight(weights, products, roles != mixture.RIGHT)
    rate, one_sided = float(weights @ doubts), float(weights[roles == mixture.ONE_SIDED].sum())
    if job.origin is None and one_sided > max(NOTICEABLE_SHARE, NOTICEABLE_ROWS / max(products.sum(), 1)):
        job.warn(
            f"About {one_sided:.0%} of the values of {job.label.column!r} are far off on one "
            "side only. They may be a rarer kind of case, so they are not flagged. If they cannot be right, pass "
            "--label-origin judged."
        )
    above = max(0.0, high - rate)
    unseen = UNSEEN_PER_DOUBTFUL * (1 - proved) * rate
    job.publish(Assessment(job.origin, ScoreScale(), margins=(proved, above + unseen)))
    job.publish(MixtureJudge(weights, doubts, min(UNPROVED_SHARE * above, MOST_UNPROVED_RATE), error))
    return Findings(scores_are_probabilities=True)
