"""The share of wrong labels among many rows, from a reviewer's decisions on a stratified sample of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

TAIL = 0.025
UNSEEN_SHARE = 0.02
"""No single figure is given if strata with more than this share of the rows have no decision to go by."""


class Interval(TypedDict):
    """`low` to `high` holds the true share at least 95 times in 100."""

    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Stratum:
    rows: int
    decided: int
    """Rows with a decision, however they came to be reviewed."""
    wrong: int
    sample_decided: int
    """Those of them that were drawn at random."""
    sample_wrong: int
    sample_open: int
    """Rows that were drawn, and have no decision."""


def binomial_interval(successes: int, trials: int) -> Interval:
    """Clopper and Pearson's, which stays valid for the rare errors among trusted rows."""
    from scipy.special import betaincinv

    failures = trials - successes
    return {
        "estimate": successes / trials if trials else None,
        "low": float(betaincinv(successes, failures + 1, TAIL)) if successes else 0.0,
        "high": float(betaincinv(successes + 1, failures, 1 - TAIL)) if failures else 1.0,
    }


def stratified_share(strata: Sequence[Stratum]) -> Interval | None:
    """Each stratum counts by its size. None if there are no rows."""
    strata = [stratum for stratum in strata if stratum.rows]
    if not strata:
        return None
    weights = np.array([stratum.rows for stratum in strata]) / sum(stratum.rows for stratum in strata)
    low, least, share, most, high = np.array([_bounds(stratum) for stratum in strata]).T
    unseen = np.isnan(share)
    estimate = weights @ np.where(unseen, (least + most) / 2, share)
    # Sampling errors are independent, so they add in squares. Doubt about undecided rows does not.
    return {
        "estimate": round(float(estimate), 6) if weights[unseen].sum() <= UNSEEN_SHARE else None,
        "low": round(float(weights @ least - np.linalg.norm(weights * (least - low))), 6),
        "high": round(float(weights @ most + np.linalg.norm(weights * (high - most))), 6),
    }


def _bounds(stratum: Stratum) -> list[float]:
    """In rising order: the lower limit, the share if every open row of the sample is right, the share among
    the decided ones, the share if every open row is wrong, and the upper limit.

    Reviewers skip rows for reasons, such as marking only the wrong ones, so open rows are no random few.
    """
    floor = stratum.wrong / stratum.rows
    ceiling = 1 - (stratum.decided - stratum.wrong) / stratum.rows
    if floor >= ceiling or stratum.decided == stratum.rows:
        return [floor] * 5
    if not stratum.sample_decided:
        return [floor, floor, np.nan, ceiling, ceiling]
    drawn = stratum.sample_decided + stratum.sample_open
    least, most = stratum.sample_wrong, stratum.sample_wrong + stratum.sample_open
    shares = (
        binomial_interval(least, drawn)["low"],
        least / drawn,
        least / stratum.sample_decided,
        most / drawn,
        binomial_interval(most, drawn)["high"],
    )
    return [min(max(share, floor), ceiling) for share in shares]
