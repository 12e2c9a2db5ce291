"""The members that say where a row's label is expected, and how far from there it usually lies.

Boosting and ridge predict the label's place on a scale. Boosting and the text member also vote on its range or grade.
A last regression weighs them all. No member has seen the row that it speaks of, nor its copies or group.
"""

from dataclasses import replace

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Sums, from_fixed, to_fixed
from distnoise.methods.committee.boosting import Booster, BoostingPlan, Training, boost, boosted_trees, boosting_votes
from distnoise.methods.committee.effort import Effort
from distnoise.methods.committee.ridge import RidgeWeights, SumFeatures, pool_ridge, ridge_outputs
from distnoise.methods.committee.text import text_votes
from distnoise.methods.shared.reasons import feature_importance
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.numbers.losses import CentreLoss, Loss, SpreadLoss, boosted_outputs
from distnoise.models.numbers.mixture import total_of
from distnoise.models.numbers.scale import FURTHEST, Scale
from distnoise.models.numbers.values import ROUNDING, Forecast

FITTED_ROWS = 60_000
"""The members' weights, the spread and the mixture have few parameters, and are fitted to about this many rows."""
HUBER_UNIT = 1.0
"""Errors count in full up to about this many times their mean size."""
RIDGE_REACH = 3.0
"""Ridge sees a label as at most this many mean errors from boosting's centre, since squares would follow outliers."""
WEIGHING_ROUNDS, WEIGHING_REACH = 2, 2.0
"""Rounds of reweighted least squares, and the number of mean errors at which a row counts half."""
WEIGHING_PRIOR_ROWS = 2.0
"""How firmly the members' weights are drawn toward boosting alone."""
FINEST_ERROR = 1e-4
"""In deviations of the label. Features have 255 bins, so no forecast is closer than this."""
SPREAD_PLAN = {"rounds": 10, "leaves": 8, "rate": 0.25, "trees": 3, "min_leaf": 20}
"""The size of an error tells little, so the spread gets few and small trees."""
CODES_A_UNIT, MIDDLE_CODE, DERIVED_FEATURES = 20, 128, 3


class Placing(Fact, frozen=True):
    """Where labels lie on the scale."""

    scale: Scale
    step: float
    middles: Array
    """Of the classes that have a place. A spike has none: the votes alone speak of it."""
    ranks: Array | None
    """For grades, the number that each class stands for."""
    share: float
    """Of the sample, to fit the last stages to."""

    def places(self, rows: Rows) -> Array:
        numbers = rows.numbers[:, rows.target] if self.ranks is None else self.ranks[rows.labels]
        return self.scale.place(numbers).clip(-FURTHEST, FURTHEST)

    def placed(self, rows: Rows) -> Rows:
        return rows.take(rows.labels < len(self.middles))

    def moments(self, votes: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of the places that (classes, rows) votes point to."""
        own = votes[: len(self.middles)] + 1e-9
        mean, square = (total_of(own * self.middles[:, None] ** power) / total_of(own) for power in (1, 2))
        return mean, np.sqrt((square - mean**2).clip(FINEST_ERROR**2))


class _NumberBooster(Booster, frozen=True):
    def prepare(self, residuals: Loss, unit: float) -> None:
        residuals.measure(unit)

    def outputs(self, partition: Partition, rows: Rows, codes: Array) -> Array:
        outputs = np.empty(len(rows))
        by_fold = rows.by_fold(self.plan.folds, "boosting")
        for (trees, steps), chosen in zip(boosted_trees(partition, self), by_fold, strict=True):
            outputs[chosen] = boosted_outputs(trees, steps, codes[chosen])
        return outputs


class CentreBooster(_NumberBooster, frozen=True):
    def training(self, partition: Partition) -> Training:
        placing, encoding = partition.fact(Placing), partition.encoding
        places = placing.places(rows := placing.placed(partition.sample))
        return Training(rows, encoding.code_counts, encoding.is_category, 1, lambda own: CentreLoss(places[own], 0))

    def unit_after(self, fit: float) -> float:
        return HUBER_UNIT * max(-fit, FINEST_ERROR)


class SpreadBooster(_NumberBooster, frozen=True):
    start: float
    """The logarithm of the usual spread."""

    def training(self, partition: Partition) -> Training:
        placing, encoding = partition.fact(Placing), partition.encoding
        rows, opinions, votes = _fitted_opinions(partition)
        centres, chosen = _centres(partition, opinions), rows.labels < len(placing.middles)
        blur = ROUNDING * placing.step * placing.scale.slope(placing.scale.number(centres))
        errors = np.hypot(placing.places(rows) - centres, blur.clip(FINEST_ERROR, 1))[chosen]
        rows = replace(rows, codes=_with_derived(partition, rows, opinions, votes)).take(chosen)
        counts = np.r_[encoding.code_counts, [256] * DERIVED_FEATURES]
        is_category = np.r_[encoding.is_category, [False] * DERIVED_FEATURES]
        return Training(rows, counts, is_category, 1, lambda own: SpreadLoss(errors[own], self.start))


class SumPlaces(SumFeatures, frozen=True):
    reach: float

    def to_predict(self, partition: Partition, rows: Rows) -> Array:
        placing = partition.fact(Placing)
        centres = partition.fact(CentreBooster).outputs(partition, rows, rows.codes)
        errors = np.where(rows.labels < len(placing.middles), placing.places(rows) - centres, 0)
        targets: Array = (centres + errors.clip(-self.reach, self.reach)).clip(-FURTHEST, FURTHEST)
        return targets


class MemberWeights(Fact, frozen=True):
    weights: Array
    """For a constant, and then for each member."""


def _opinions(partition: Partition, rows: Rows) -> tuple[Array, Array]:
    """(1 + members, rows): a constant, and each member's centre, boosting's first. Also the (classes, rows) votes."""
    placing, votes = partition.fact(Placing), boosting_votes(partition, rows).T.astype(np.float64)
    opinions = [np.ones(len(rows)), partition.fact(CentreBooster).outputs(partition, rows, rows.codes)]
    opinions += list(ridge_outputs(partition, rows).T) if partition.facts(RidgeWeights) else []
    opinions += [placing.moments(own)[0] for own in (votes, *(own.T for own in text_votes(partition, rows)))]
    return np.clip(opinions, -FURTHEST, FURTHEST), votes


def _fitted_opinions(partition: Partition) -> tuple[Rows, Array, Array]:
    def compute() -> tuple[Rows, Array, Array]:
        rows = partition.sample.take(hashing.uniform(partition.sample.ids, "weighing") < partition.fact(Placing).share)
        return rows, *_opinions(partition, rows)

    return partition.memo("opinions", compute)


def _centres(partition: Partition, opinions: Array) -> Array:
    return total_of(opinions * partition.fact(MemberWeights).weights[:, None]).clip(-FURTHEST, FURTHEST)


def _with_derived(partition: Partition, rows: Rows, opinions: Array, votes: Array) -> Array:
    """The codes, with the centre, how far the members are from it, and how widely the votes are spread."""
    centres = _centres(partition, opinions)
    discord = np.sqrt(total_of((opinions[1:-1] - centres) ** 2) + FINEST_ERROR**2)
    derived = np.array([centres, np.log(discord), np.log(partition.fact(Placing).moments(votes)[1])])
    return np.hstack([rows.codes, (MIDDLE_CODE + CODES_A_UNIT * derived.T).clip(1, 255).astype(np.uint8)])


def _forecast(partition: Partition, rows: Rows, opinions: Array, votes: Array) -> Forecast:
    booster = partition.fact(SpreadBooster)
    logarithms = booster.start + booster.outputs(partition, rows, _with_derived(partition, rows, opinions, votes))
    return Forecast(_centres(partition, opinions), np.exp(logarithms), votes)


def forecast(partition: Partition, rows: Rows) -> Forecast:
    return _forecast(partition, rows, *_opinions(partition, rows))


def fitted_forecast(partition: Partition) -> tuple[Rows, Forecast]:
    """The rows to fit the mixture to, with their forecast."""
    rows, *said = _fitted_opinions(partition)
    return rows, partition.memo("forecast", lambda: _forecast(partition, rows, *said))


class WeighMembers(Request[Sums], frozen=True):
    """The weighted products of the members' centres and the label's place. Rows far from the centre count little."""

    stage = "weigh members"
    weights: Array
    reach: float

    def answer(self, partition: Partition) -> Sums:
        placing, (rows, opinions, _) = partition.fact(Placing), _fitted_opinions(partition)
        chosen = rows.labels < len(placing.middles)
        opinions = opinions[:, chosen]
        errors = (placing.places(rows)[chosen] - self.weights @ opinions) / self.reach
        # Members are nearly alike, so it is their differences that must survive a site's rounding.
        terms = np.vstack([opinions[:2], ((opinions[2:] - opinions[1]) / self.reach), errors]).clip(-FURTHEST, FURTHEST)
        return Sums(np.array([len(errors)]), to_fixed(terms / (1 + errors**2) @ terms.T)[None])


def pool_members(job: Job, effort: Effort, plan: BoostingPlan, texts: int) -> float:
    """Fit and publish the rest of what `forecast` needs, after the votes. Return the mean size of an error."""
    error = max(-boost(job, CentreBooster(plan)), FINEST_ERROR)
    ridges = pool_ridge(
        job,
        feature_importance(job),
        hyperplanes=effort.hyperplanes,
        most_rows=effort.ridge_rows,
        request=lambda share: SumPlaces(share, RIDGE_REACH * error),
    )
    weights, reach = np.eye(3 + ridges + texts)[1], WEIGHING_REACH * error
    for _ in range(WEIGHING_ROUNDS):
        products = from_fixed(job.ask(WeighMembers(weights, reach)).values[0]) / job.copies
        prior = WEIGHING_PRIOR_ROWS * np.eye(len(weights))
        step = np.linalg.lstsq(products[:-1, :-1] + prior, products[:-1, -1])[0]
        weights = weights + np.r_[reach * step[0], reach * step[1] - step[2:].sum(), step[2:]]
    job.publish(MemberWeights(weights))
    features = plan.features + DERIVED_FEATURES
    boost(job, SpreadBooster(msgspec.structs.replace(plan, features=features, **SPREAD_PLAN), float(np.log(error / 2))))
    return error
