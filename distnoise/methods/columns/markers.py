"""Values like `NA` and -1, which mark a missing label in most tables and name a class in some."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from distnoise.engine.job import Job
from distnoise.engine.replies import RuleCounts
from distnoise.errors import listing
from distnoise.methods.columns.classes import warn_of_blanks
from distnoise.methods.columns.requests import Inspect
from distnoise.methods.shared import privacy
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import NO_LABEL_MARKS
from distnoise.table.features.encoding import Target
from distnoise.table.features.traits import Traits

MOST_FEATURES = 2000
GROUPS = 6
"""A feature's codes are pooled into this many groups, so that a few rows fill each."""
STANDS_APART_BY = 0.3
"""The share of a class's rows that lie where no mix of the others does, summed over the features that show any."""
_CHANCE = 25.0
"""Chi-squared with five degrees of freedom passes this once in 7,000 times."""
_SHORT_CODE = re.compile(r"[A-Z]{2}")


def without_markers(job: Job, traits: dict[str, Traits]) -> Target:
    """The job's label column, with those of its classes made blanks that only say that there is no label."""
    target = job.label
    doubtful = _doubtful(target.classes)
    if not doubtful:
        return target
    # A site withholds the small counts that the test needs.
    is_tested = not privacy.hides_small_counts(job)
    apart = _standing_apart(job, traits, doubtful) if is_tested else doubtful
    if apart:
        because = ", since its rows stand apart like one" * is_tested
        job.warn(
            f"{listing(apart)} in {target.column!r} was taken as a class{because}. "
            f"If it means no label, pass --unlabelled={apart[0]}."
        )
    blanks = [name for name in doubtful if name not in apart]
    warn_of_blanks(job, target.column, blanks)
    return replace(
        target, classes=[name for name in target.classes if name not in blanks], blanks=target.blanks + blanks
    )


def _doubtful(classes: Sequence[str]) -> list[str]:
    """The classes that look like markers, unless the others look like them."""
    numbers = dict(zip(classes, values.numbers(pa.array(classes, pa.string())).tolist(), strict=True))
    marks = [name for name in classes if values.class_key(name) in NO_LABEL_MARKS or numbers[name] == -1]
    others = [name for name in classes if name not in marks]
    has_negative = any(numbers[name] < 0 for name in others)
    are_codes = 2 * sum(bool(_SHORT_CODE.fullmatch(name)) for name in others) > len(others)
    like_the_others = [
        own for own in marks if (has_negative if numbers[own] == -1 else are_codes and own.upper() == "NA")
    ]
    return [name for name in marks if name not in like_the_others] if len(others) > 1 else []


def _standing_apart(job: Job, traits: dict[str, Traits], doubtful: list[str]) -> list[str]:
    """Unlabelled rows are some mix of the real classes. A class of its own is none."""
    # The rows that were added last are often the unlabelled ones, which a time or a serial number would set apart.
    features = [
        feature
        for feature, (column, _) in enumerate(job.encoding.features[:MOST_FEATURES])
        if getattr(column, "kind", "") != "date" and traits[column.name].ordered <= traits[column.name].present / 2
    ]
    if not features:
        return []
    by_code = job.ask(Inspect(features))["labels_by_code"]
    counts = np.array([_grouped(by_code[str(feature)]) for feature in features]) / job.copies
    is_real = ~np.isin(job.classes, doubtful) & (counts[0].sum(axis=0) > 0)
    return [
        name
        for name in doubtful
        if _distance(counts[:, :, job.classes.index(name)], counts[:, :, is_real]) > STANDS_APART_BY
    ]


def _grouped(by_code: RuleCounts) -> Array:
    """(GROUPS, classes) rows, with neighbouring codes pooled into groups of about equal size."""
    counts = np.bincount(by_code.cells, by_code.counts, 256 * by_code.classes).reshape(256, -1)
    rows = counts.sum(axis=1)
    place = (
        (rows > 0).cumsum() - 1
        if np.count_nonzero(rows) <= GROUPS
        else (rows.cumsum() - rows / 2) * GROUPS / rows.sum()
    )
    grouped = np.zeros((GROUPS, by_code.classes))
    np.add.at(grouped, place.astype(int).clip(0, GROUPS - 1), counts)
    return grouped


def _distance(own: Array, others: Array) -> float:
    """From the (features, groups) counts of one class to the nearest mix of the (features, groups, classes) others."""
    rows, other_rows = own[0].sum(), others[0].sum(axis=0)
    if not rows or not len(other_rows):
        return 0.0
    shares, weights = (others + 0.1) / (other_rows + 0.1 * GROUPS), np.full(len(other_rows), 1 / len(other_rows))
    for _ in range(100):  # expectation-maximisation
        weights *= np.einsum("fg,fgk->k", own / (shares @ weights), shares) / own.sum()
    mixed, seen = shares @ weights, own / rows
    variance = (mixed + seen) / 2 * (1 / rows + np.sum(weights**2 / other_rows))
    beyond_chance = np.sum((seen - mixed) ** 2 / variance, axis=1) > _CHANCE + 2 * np.log(len(own))
    return float(np.abs(seen - mixed)[beyond_chance].sum() / 2)
