"""From the members' forecast and the mixture to each row's verdict, for numbers and for grades."""

from functools import partial

import msgspec
import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.judging.calibration import REVIEW_ABOVE
from distnoise.engine.messages import Fact, Judge
from distnoise.engine.verdicts import KEEP, REVIEW, Verdicts, row_reasons
from distnoise.methods.committee.members import in_blocks
from distnoise.methods.committee.numbers.members import Placing, fitted_forecast, forecast
from distnoise.methods.shared.reasons import regions
from distnoise.models.kernel import Array
from distnoise.models.numbers import grades, values
from distnoise.models.numbers.mixture import ONE_SIDED_DOUBT, RIGHT, Component, at_own_level, share_products, total_of
from distnoise.models.numbers.values import FACTORS, INTERVAL, Forecast, ValueModel
from distnoise.table.labels.kinds import EXPECTED, LARGEST_NUMBER, LIKELY_ERROR, SUGGESTED, Numbers
from distnoise.table.labels.numerals import in_words

TOO_HIGH, TOO_LOW, DECIMAL_POINT, SIGN = range(len(Numbers.errors))
MOST_UNPROVED = 0.15
"""Being far off only orders the rows that are not doubted."""
SHOWN_DIGITS = 2
"""Of an interval's width. Its ends are rounded to match."""


class Explanations(Fact, frozen=True):
    """The ways in which a label comes about."""

    @property
    def components(self) -> tuple[Component, ...]:
        raise NotImplementedError

    def likelihoods(self, expected: Forecast, rows: Rows) -> Array:
        """(components, rows). Those of rows without a label mean nothing."""
        raise NotImplementedError

    def verdicts(self, partition: Partition, rows: Rows, judge: "MixtureJudge", *, explain_all: bool) -> Verdicts:
        raise NotImplementedError


def fitted_likelihoods(partition: Partition) -> Array:
    def compute() -> Array:
        rows, expected = fitted_forecast(partition)
        return partition.fact(Explanations).likelihoods(expected, rows)

    return partition.memo("likelihoods", compute)


class MixtureJudge(Judge, frozen=True):
    weights: Array
    doubts: Array
    """For each component, the probability that its labels are wrong."""
    unproved: float
    error: float
    """The chance of an error that the mixture could not show, at this distance from the centre."""

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        explanations = partition.fact(Explanations)
        judge = partition.memo("own level", lambda: self._at_site(partition)) if partition.settings.site else self
        blocks = partition.map(
            lambda part: explanations.verdicts(partition, part, judge, explain_all=False),
            in_blocks(rows, len(self.weights), at_least=partition.threads),
        )
        fields = ("predicted", "scores", "flagged", "actions", "reasons")
        joined = {name: np.concatenate([getattr(own, name) for own in blocks]) for name in fields}
        columns = {name: np.concatenate([own.columns[name] for own in blocks]) for name in blocks[0].columns}
        return Verdicts(**joined, columns=columns | {"region": regions(partition, rows)})

    def reasons(self, partition: Partition, rows: Rows, other: Array) -> Array:
        return partition.fact(Explanations).verdicts(partition, rows, self, explain_all=True).reasons

    def _at_site(self, partition: Partition) -> "MixtureJudge":
        products_at = partial(share_products, fitted_likelihoods(partition))
        weights = at_own_level(partition.fact(Explanations).components, self.weights, products_at)
        return msgspec.structs.replace(self, weights=weights)

    def scores(self, terms: Array, distances: Array) -> Array:
        """From the (components, rows) likelihoods times weights. A label that nothing explains is wrong."""
        total, doubts = total_of(terms) + 1e-300, self.doubts[:, None]
        doubted, wrong = ((total_of(terms * own) + 1e-300) / total for own in (doubts, doubts == 1))
        proved = np.maximum(wrong, np.minimum(doubted, ONE_SIDED_DOUBT))
        unproved = self.unproved * (distances / self.error) ** 2
        scores: Array = np.maximum(proved, unproved / (1 + unproved / MOST_UNPROVED))
        return scores


def _verdicts(rows: Rows, other: Array, scores: Array, reasons: Array, columns: dict[str, Array]) -> Verdicts:
    doubted = scores > REVIEW_ABOVE
    predicted = np.where(doubted | (rows.labels < 0), other, rows.labels)
    columns = columns | {"runner_up": other.astype(np.int16)}
    return Verdicts(predicted, scores, scores > 0.5, np.where(doubted, REVIEW, KEEP), reasons, columns)


class ValueExplanations(Explanations, frozen=True):
    model: ValueModel

    @property
    def components(self) -> tuple[Component, ...]:
        return values.COMPONENTS

    def likelihoods(self, expected: Forecast, rows: Rows) -> Array:
        numbers = np.nan_to_num(rows.numbers[:, rows.target]).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        with np.errstate(over="ignore"):
            return self.model.likelihoods(expected, numbers, rows.labels.clip(0))

    def verdicts(self, partition: Partition, rows: Rows, judge: "MixtureJudge", *, explain_all: bool) -> Verdicts:
        kind, expected = partition.encoding.targets[partition.target].kind, forecast(partition, rows)
        assert isinstance(kind, Numbers)
        given, terms = rows.numbers[:, rows.target], self.likelihoods(expected, rows) * judge.weights[:, None]
        placing, has_place = partition.fact(Placing), (rows.labels >= 0) & (rows.labels <= len(kind.edges))
        distances = np.where(has_place, placing.places(rows) - expected.centres, 0)
        scores = np.where(rows.labels >= 0, judge.scores(terms, distances), 0)
        ends = self.model.interval(expected, judge.weights)
        low, middle, high = np.where(np.isin(ends, kind.spikes), ends, kind.on_grid(ends))

        slips = terms[-len(FACTORS) :]
        factors = np.array(FACTORS)[slips.argmax(axis=0)]
        slipped = (slips.max(axis=0) > total_of(terms * judge.doubts[:, None]) / 2) & (scores > REVIEW_ABOVE)
        suggested = np.where(slipped, (given / factors).round(kind.decimals), middle)
        by_side, by_slip = np.where(given > middle, TOO_HIGH, TOO_LOW), np.where(factors < 0, SIGN, DECIMAL_POINT)
        errors = np.where(slipped, by_slip, by_side)

        reasons, wanted = np.full(len(rows), "", object), (scores > REVIEW_ABOVE) | explain_all
        facts = (own[wanted].tolist() for own in (low, high, given, np.where(scores > REVIEW_ABOVE, errors, -1)))
        reasons[wanted] = [_reason(kind.decimals, *own) for own in zip(*facts, strict=True)]
        columns = dict(zip(EXPECTED, (middle, low, high), strict=True))
        columns |= {LIKELY_ERROR: np.where(rows.labels >= 0, errors, -1), SUGGESTED: suggested}
        return _verdicts(rows, kind.groups_of(suggested), scores, reasons, columns)


def _reason(decimals: int, low: float, high: float, given: float, error: int) -> str:
    # An end must keep a few digits of its own, as in 3.5 to 1,200.
    size = min(filter(None, (high - low, abs(low), abs(high))), default=1)
    shown = min(decimals, SHOWN_DIGITS - 1 - int(np.floor(np.log10(size)))) if high > low else decimals
    usual = f"usually {' to '.join(dict.fromkeys(in_words(end, shown) for end in (low, high)))} here"
    if error < 0:
        return usual
    finding = {
        TOO_HIGH: "is far above that" if given > high else "is unusual",
        TOO_LOW: "is far below that" if given < low else "is unusual",
        DECIMAL_POINT: "looks like a slipped decimal point",
        SIGN: "looks like a wrong sign",
    }
    return f"{usual}; {in_words(given, decimals + 3 * (error == DECIMAL_POINT and abs(given) < 1))} {finding[error]}"


class GradeExplanations(Explanations, frozen=True):
    ranks: Array
    """Of each class."""
    edges: Array
    """The places between neighbouring grades."""

    @property
    def components(self) -> tuple[Component, ...]:
        return grades.COMPONENTS

    def _chances(self, expected: Forecast) -> Array:
        return grades.chances_of_grades(expected._replace(votes=expected.votes[np.argsort(self.ranks)]), self.edges)

    def likelihoods(self, expected: Forecast, rows: Rows) -> Array:
        return grades.likelihoods(self._chances(expected), self.ranks[rows.labels.clip(0)])

    def verdicts(self, partition: Partition, rows: Rows, judge: "MixtureJudge", *, explain_all: bool) -> Verdicts:
        expected, given, weights = forecast(partition, rows), self.ranks[rows.labels.clip(0)], judge.weights
        chances, distances = self._chances(expected), partition.fact(Placing).scale.place(given) - expected.centres
        scores = judge.scores(grades.likelihoods(chances, given) * weights[:, None], distances)
        is_right = np.array([own.role == RIGHT for own in self.components])
        below = np.cumsum(total_of(chances * weights[is_right, None, None]), axis=0)
        low, middle, high = (np.sum(below[:-1] < level * below[-1], axis=0) for level in INTERVAL)
        # However sure the members are, a neighbour of the expected grade is not even doubted.
        scores = np.where(np.abs(given - middle) >= grades.FAR, scores, scores * REVIEW_ABOVE)
        order = np.argsort(self.ranks)
        names = [partition.classes[label] for label in order]

        def describe(low: int, high: int, given: int, middle: int) -> str:
            usual = f"usually {' to '.join(dict.fromkeys((names[low], names[high])))} here"
            steps = abs(given - middle)
            return usual + f"; {names[given]} is {steps} grades from {names[middle]}" * (steps >= grades.FAR)

        reasons = row_reasons((scores > REVIEW_ABOVE) | explain_all, describe, low, high, given, middle)
        return _verdicts(rows, order[middle], scores, reasons, {})
