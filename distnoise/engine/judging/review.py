"""Fitting a calibration to a reviewer's decisions, and measuring the noise: in a scan, at a site and in `apply`.

It needs the verdicts on the decided rows and on a random share of the others, and runs where the decisions are.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import Decision, Judged, sample_sizes
from distnoise.engine.judging.calibration import Calibration, LabelColumn, evidence_from, read_verdicts, starts_with
from distnoise.engine.verdicts import KNOWN
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.calibration import Evidence, Posterior, calibrator, hypotheses
from distnoise.table.features.encoding import UNLABELLED

REFERENCE_VERDICTS = 20_000
"""The rate is worked out over about this many, which adds far less error than a few hundred decisions leave."""
FEWEST_DECISIONS = 20
"""With fewer, the scores would be the prior's guess, so they are left as they are."""
FEWEST_ERRORS = 5
"""Decisions must have confirmed this many errors before others like them are relabelled."""
MOST_REMOVED = 0.2
NEARLY_WHOLE = 0.9
"""With this share of a sample decided, the blanks can widen the interval at both ends without making it useless."""
MOST_ADDED = 1 / 3
"""A sample says nothing of rows that came later. Past this share of the table, it no longer calibrates."""
ONE_SIDED = (
    "The decisions are on picked rows, such as only the errors, so they are followed but cannot tell how common errors "
    "are. Decide every row with sampled = yes, and write keep for the right ones."
)


def is_reference(source: str, rows: Array, verdicts: int) -> Array:
    """Which rows are among the random share that stands for all of a scan's `verdicts`."""
    return hashing.uniform(rows, "reference", source) < REFERENCE_VERDICTS / verdicts


class Interval(TypedDict):
    """`low` to `high` holds the true share about 95 times in 100."""

    estimate: float | None
    low: float
    high: float


@dataclass
class Review:
    """Decisions, and what they show."""

    decisions: list[Decision] = field(default_factory=list)
    calibration: Calibration | None = None
    measured: dict[str, Any] | None = None
    rates: dict[str, Interval] = field(default_factory=dict)
    """By label column, if there is a calibration."""
    warnings: list[str] = field(default_factory=list)


def calibrate(table: pa.Table, decisions: list[Decision], columns: list[LabelColumn], verdicts: int) -> Review:
    """`table` has the verdicts on the decided rows and the reference rows, with `source` and `label`.

    A decision that does not say how the scan judged the label that the reviewer saw is looked up there.
    """
    positions, evidence, flagged, known = _read_all(table, columns)
    sources, rows = table["source"].take(positions).to_numpy(), table["row"].take(positions).to_numpy()
    labels = (columns[number].name for number in evidence.column)
    at = {place: i for i, place in enumerate(zip(sources, labels, rows.tolist(), strict=True))}
    decisions = [
        msgspec.structs.replace(own, judged=_judged(evidence, flagged, at[own.place]))
        if own.judged is None and own.place in at
        else own
        for own in decisions
    ]
    if not (telling := [own for own in decisions if own.judged is not None and own.seen]):
        return Review(decisions)
    usable, open_rows, warnings = _unbiased(telling)
    if added := _added_share(usable, verdicts // len(columns)):
        warnings.append(
            f"{added:.0%} of the rows came after the sample was drawn. Decide this scan's sampled rows too."
        )
        usable = usable if added <= MOST_ADDED else []
    decided = _evidence_of(usable, columns)
    wrong, sampled = (np.array([bool(getattr(own, name)) for own in usable], bool) for name in ("was_wrong", "sample"))

    reference, still_wrong = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    for source in set(sources):
        reference[sources == source] = is_reference(source, rows[sources == source], verdicts)
    for own in (own for own in decisions if own.place in at):
        known[at[own.place]], still_wrong[at[own.place]] = True, own.action != "keep"
        reference[at[own.place]] &= bool(own.seen) or own.action == "keep"
    groups = reference & np.array([reference, flagged, *(evidence.column == n for n in range(len(columns)))])
    # Removed rows are in no leaf of this scan's trees. If many errors are, the leaves would all seem to be right.
    priors = hypotheses(places_known=sum(own.row is None for own in usable) <= MOST_REMOVED * wrong.sum())
    posterior = Posterior(decided, wrong, sampled, priors) if len(usable) >= FEWEST_DECISIONS else None
    seen = sampled.sum() / (sampled.sum() + open_rows) if sampled.any() else 1.0
    # Blanks in a sample could all be wrong, and so could every doubtful row that came after it.
    unseen_wrong = (1 - seen) * (seen >= NEARLY_WHOLE) + min(added, float(np.mean(evidence.lean[reference] > 0)))
    slack = seen * (1 - added), unseen_wrong
    overall, precision, *by_label = _intervals(posterior, evidence, groups, known, still_wrong, slack)

    reviewed_flags = [own.was_wrong for own in telling if own.judged and own.judged.flagged]
    measured = {
        "reviewed": len(telling),
        "wrong": sum(own.was_wrong for own in telling),
        "reviewed_flags": len(reviewed_flags),
        "wrong_flags": sum(reviewed_flags),
        "sample_open": open_rows,
        "added_share": round(added, 6),
        "calibrated": posterior is not None,
        "reviewed_precision": binomial_interval(sum(reviewed_flags), len(reviewed_flags)) if reviewed_flags else None,
        "precision": precision,
        "noise_rate": overall,
    }
    if posterior is None:
        return Review(decisions, None, measured, warnings=warnings)
    chosen = _class_numbers(usable, "truth", columns)
    corrected = wrong & (chosen >= 0) & (decided.runner_up >= -1)
    binary = all(len(column.classes) == 2 for column in columns)
    fitted = calibrator(posterior.weights, decided.take(corrected), chosen[corrected], binary)
    rates = {column.name: own for column, own in zip(columns, by_label, strict=True) if own is not None}
    return Review(decisions, Calibration(fitted, columns, corrected.sum() >= FEWEST_ERRORS), measured, rates, warnings)


def _read_all(table: pa.Table, columns: list[LabelColumn]) -> tuple[Array, Evidence, Array, Array]:
    """For the labelled verdicts: their positions, their evidence, their flags, and which are known to be right."""
    parts = []
    for number, column in enumerate(columns):
        positions, verdicts, labels = read_verdicts(table, column)
        arrays = [positions, verdicts.flagged, starts_with(verdicts.reasons, KNOWN)]
        arrays += vars(evidence_from(verdicts, labels, number, column)).values()
        parts.append([array[labels != UNLABELLED] for array in arrays])
    positions, flagged, known, *evidence = map(np.concatenate, zip(*parts, strict=True))
    return positions, Evidence(*evidence), flagged, known


def _judged(evidence: Evidence, flagged: Array, i: int) -> Judged:
    odds = None if np.isnan(evidence.random_odds[i]) else float(evidence.random_odds[i])
    return Judged(float(evidence.lean[i]), odds, bool(flagged[i]), int(evidence.runner_up[i]), int(evidence.region[i]))


def _class_numbers(decisions: list[Decision], which: str, columns: list[LabelColumn]) -> Array:
    numbers, names = np.full(len(decisions), -1), pa.array([getattr(own, which) for own in decisions], pa.string())
    for column in columns:
        own = np.array([decision.label == column.name for decision in decisions], bool)
        numbers[own] = column.kind.groups(names.filter(own), column.classes)
    return numbers


def _evidence_of(decisions: list[Decision], columns: list[LabelColumn]) -> Evidence:
    judged, names = [own.judged for own in decisions if own.judged], [column.name for column in columns]
    # Each row that is gone gets effects that it shares with no other.
    gone, unlike = np.array([own.row is None for own in decisions], bool), np.arange(len(decisions))
    return Evidence(
        np.array([names.index(own.label) for own in decisions], np.int64),
        _class_numbers(decisions, "seen", columns),
        np.where(gone, -2 - unlike, np.array([own.runner_up for own in judged], np.int64)),
        np.where(gone, hashing.scramble(unlike).view(np.int64), np.array([own.region for own in judged], np.int64)),
        np.array([own.lean for own in judged], float),
        np.array([own.random_odds for own in judged], float),
    )


def _unbiased(decisions: list[Decision]) -> tuple[list[Decision], int, list[str]]:
    """The decisions that may calibrate, how many rows of their samples are undecided, and what to say about it."""
    samples = Counter(own.sample for own in decisions if own.sample)
    open_by_sample = {name: max(0, sample_sizes(name)[0] - count) for name, count in samples.items()}
    usable, open_rows = [], sum(open_by_sample.values())
    for sample in {own.sample: None for own in decisions}:
        group = [own for own in decisions if own.sample == sample]
        if sample and len(group) >= NEARLY_WHOLE * sample_sizes(sample)[0]:
            usable += group
        elif (in_turn := [own for own in group if not own.skimmed]) and not _is_one_sided(in_turn):
            usable += in_turn
    if len(decisions) >= FEWEST_DECISIONS / 2 and (
        not usable or sum(bool(own.sample) for own in usable) < samples.total()
    ):
        return usable, open_rows, [ONE_SIDED]
    skipped = (
        f"{open_rows:,} of the rows with sampled = yes have no decision. If they were passed over for how they look, "
        "the estimate is off. The range allows for their being right."
    )
    return usable, open_rows, [skipped] * bool(open_rows)


def _added_share(decisions: list[Decision], rows: int) -> float:
    """Of the table's rows, those that no sample could have drawn."""
    populations = [sample_sizes(own.sample)[1] or rows for own in decisions if own.sample]
    return max(0.0, 1 - max(populations, default=rows) / rows)


def _is_one_sided(decisions: list[Decision]) -> bool:
    """Whether no label was found wrong, or hardly any was kept: of all, or of those that the scan did not doubt."""
    undoubted = [own.was_wrong for own in decisions if own.judged and own.judged.lean < 0]
    wrong = np.mean([own.was_wrong for own in decisions])
    return bool(not 0 < wrong <= 0.9 or (len(undoubted) >= FEWEST_ERRORS and np.mean(undoubted) > 0.8))


def _intervals(
    posterior: Posterior | None,
    evidence: Evidence,
    groups: Array,
    known: Array,
    wrong: Array,
    slack: tuple[float, float],
) -> list[Interval | None]:
    """The share of wrong labels in each of the (groups, rows) masks.

    `slack` has a factor for the low ends, and a share of rows to add to the high ones.
    """
    unknown = groups[0] & ~known
    rows, least, open_rows = groups.sum(axis=1), (groups & wrong).sum(axis=1), groups[:, unknown].sum(axis=1)
    expected, low, high = None, np.zeros(len(groups)), open_rows
    if posterior is not None:
        expected, variance = posterior.shares(evidence.take(unknown), groups[:, unknown].astype(float))
        margin = 1.96 * np.sqrt(variance)
        low, high = (expected - margin).clip(0) * slack[0], np.minimum(expected + margin + slack[1] * rows, open_rows)

    def share(unknown_wrong: Array, i: int) -> float:
        return round(float((least[i] + unknown_wrong[i]) / rows[i]), 6)

    return [
        {"estimate": None if expected is None else share(expected, i), "low": share(low, i), "high": share(high, i)}
        if rows[i]
        else None
        for i in range(len(groups))
    ]


def binomial_interval(successes: int, trials: int) -> Interval:
    """Clopper and Pearson's, which stays valid near 0 and 1."""
    from scipy.special import betaincinv

    failures = trials - successes
    return {
        "estimate": successes / trials,
        "low": float(betaincinv(successes, failures + 1, 0.025)) if successes else 0.0,
        "high": float(betaincinv(successes + 1, failures, 0.975)) if failures else 1.0,
    }
