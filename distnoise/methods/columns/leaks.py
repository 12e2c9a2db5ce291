"""Label leakage: columns derived from the label, which would make wrong labels look right."""

from itertools import count

import numpy as np

from distnoise.engine.job import Job
from distnoise.errors import listing
from distnoise.methods.columns.requests import Inspection
from distnoise.methods.shared import privacy
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import NumberColumn
from distnoise.table.features.traits import Traits
from distnoise.table.labels.kinds import Numbers

COPY_REASON = "agrees one to one with the label, wrong labels included"
SERIAL_REASON = "a serial number or time that puts the rows in the exact order of their labels"
ONE_HOT_REASON = "one of several columns that each mark one class, wrong labels included"
RANKED_REASON = "rises or falls exactly with the label, wrong values included"
FEWEST_RANGES = 4
"""A column could part fewer ranges of a numeric label exactly, and still not have been worked out from it."""
FEWEST_SERIALS = 50
FEW_VALUES = 30
MOST_COPIES = 50


def suspected_features(job: Job, traits: dict[str, Traits]) -> list[int]:
    if isinstance(job.label.kind, Numbers):
        return _may_be_rescaled(job)
    return [
        feature
        for feature, (column, position) in enumerate(job.encoding.features)
        if position == 0 and (_may_be_recoded(job, feature) or _may_be_serial(job, feature, traits[column.name]))
    ]


def _may_be_rescaled(job: Job) -> list[int]:
    """The features that could be a numeric label in another unit, or its logarithm."""
    if privacy.hides_small_counts(job) or len(job.encoding.columns) < 2 or len(job.classes) < FEWEST_RANGES:
        return []
    features = enumerate(job.encoding.features)
    return [feature for feature, (column, _) in features if getattr(column, "kind", "") == "number"]


def _may_be_recoded(job: Job, feature: int) -> bool:
    encoding, classes = job.encoding, len(job.classes)
    column = encoding.features[feature][0]
    if column.width > 1 and getattr(column, "kind", "") != "date":
        return False
    values = encoding.code_counts[feature] - 1 - encoding.is_category[feature]
    few = values <= FEW_VALUES and not privacy.hides_small_counts(job)
    return bool(few or classes / 2 < values <= classes)


def _may_be_serial(job: Job, feature: int, traits: Traits) -> bool:
    column = job.encoding.features[feature][0]
    # A site withholds small counts, and those are the ones that would clear a column.
    if not isinstance(column, NumberColumn) or privacy.hides_small_counts(job):
        return False
    numbered = traits.integers == traits.numbers <= MOST_COPIES * traits.distinct
    counts_up = column.kind == "date" or (column.kind == "number" and numbered)
    return counts_up and len(job.encoding.columns) > 1 and traits.distinct >= FEWEST_SERIALS * traits.partitions


def leaking_columns(job: Job, seen: Inspection, traits: dict[str, Traits]) -> dict[str, str]:
    """Those of the suspected features' columns that give the label away, with the reason."""
    class_rows = seen["classes"].values
    rows, classes = np.sum(class_rows), np.count_nonzero(class_rows)
    distinct_rows = int(seen["duplicates"]["distinct"]) or rows
    reasons: dict[str, str] = {}
    marked = {}
    for key, counts in seen["labels_by_code"].items():
        feature = int(key)
        name = job.encoding.features[feature][0].name
        codes, labels = np.divmod(counts.cells, counts.classes)
        named = codes > job.encoding.is_category[feature]
        covered = counts.counts[named].sum() / max(rows, 1)
        if isinstance(job.label.kind, Numbers):
            reasons |= {name: RANKED_REASON} if covered > 0.5 and _one_run_a_class(codes[named], labels[named]) else {}
            continue
        if _may_be_recoded(job, feature):
            whole = len(codes) == classes and _one_to_one(codes, labels)
            if whole or (covered > 0.5 and _one_to_one(codes[named], labels[named])):
                reasons[name] = COPY_REASON
            elif len(codes) == classes and len(set(codes)) == 2:
                marked[name] = {label for label in labels if np.sum(codes == codes[labels == label]) == 1}
        own = traits[name]
        # Whole numbers that different rows share, such as ages, are measurements.
        names_rows = own.integers == 0 or own.distinct * rows > 0.8 * distinct_rows * own.present
        serial = _may_be_serial(job, feature, own) and names_rows and covered > 0.5
        if serial and _one_run_a_class(codes[named], labels[named]):
            reasons[name] = SERIAL_REASON
    if len(set().union(*marked.values())) >= classes - 1:
        reasons |= {name: ONE_HOT_REASON for name, label in marked.items() if label}
    return reasons


def warn_of_deciding_columns(job: Job, seen: Inspection) -> None:
    """Warn of a column whose value fixes the label. Only the user knows whether it is a cause or a copy."""
    deciding = [
        job.encoding.features[int(feature)][0].name
        for feature, counts in seen["labels_by_code"].items()
        if len(set(counts.cells // counts.classes)) == len(counts.cells) < counts.counts.sum() / 10
    ]
    if deciding and len(job.encoding.columns) > 1 and not privacy.hides_small_counts(job):
        job.warn(
            f"Each value of {listing(deciding)} has one label only, so no label can look wrong. "
            "If it was filled in from the label, leave it out with --ignore."
        )


def _one_to_one(codes: Array, labels: Array) -> bool:
    return len(set(codes)) == len(set(labels)) == len(codes) > 1


def _one_run_a_class(codes: Array, labels: Array) -> bool:
    """Whether the classes follow one another along the ascending `codes`, sharing bins only at their ends."""
    first = codes[np.unique(labels, return_index=True)[1]]
    last = codes[::-1][np.unique(labels[::-1], return_index=True)[1]]
    order = np.lexsort((last, first))
    return bool(np.all(last[order][:-1] <= first[order][1:]) and np.sum(last - first >= 4) >= 2)


def column_hiding_copies(job: Job, seen: Inspection) -> str | None:
    """The one column, such as a time of export, in which rows differ that are otherwise copies."""
    whole, without = int(seen["whole"]["distinct"]), seen["without_column"]
    if not job.encoding.columns:
        return None
    distinct, pairs, position = min(zip(without["distinct"].values, without["with_label"].values, count()))
    name = job.encoding.columns[position].name
    rest = [column.name != name for column, _ in job.encoding.features]
    by_chance = whole * job.encoding.chance_of_twins(np.array(rest))
    one_label_each = pairs - distinct <= 0.01 * (whole - distinct)
    return name if 50 < distinct < 0.9 * whole and by_chance < 0.02 and one_label_each else None
