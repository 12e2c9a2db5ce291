"""The opening rounds of every job: three for most tables, however many columns there are, and a few more at sites."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from distnoise.engine.job import Channel, Job
from distnoise.engine.messages import Agreed, FoldByRow
from distnoise.engine.replies import Counts, Flags, add
from distnoise.errors import InputError, listing
from distnoise.methods.columns import leaks, markers, mismatches, near_copies, refining, roles
from distnoise.methods.columns.histograms import pooled_profiles
from distnoise.methods.columns.requests import DescribeColumns, Duplicates, Inspect, Inspection
from distnoise.methods.columns.targets import agree_on_targets
from distnoise.table.features.encoding import Column, Encoding, NumberColumn, Target, TextColumn
from distnoise.table.features.traits import Traits
from distnoise.table.labels.kinds import Numbers

MAX_FEATURES = 20_000
ENCODED_SAMPLE_BYTES = 64_000_000


@dataclass
class Agreement:
    jobs: list[Job]
    """One for each label column."""
    ignored: dict[str, str]
    """The columns that were set aside, with the reason."""


def agree_on_columns(
    channel: Channel,
    date_order: str | None,
    unlabelled: Sequence[str] | None,
    label_type: str | None,
    takes_numbers: bool,
) -> Agreement:
    pooled, at_sites = channel.ask(DescribeColumns()), bool(channel.runner.contributing)
    rows, drawn = int(pooled["rows"]) + channel.runner.unasked_rows, int(pooled["drawn"])
    if rows == 0:
        raise InputError("The table is empty: it has no rows.")
    labels = {name: (pooled_traits(own["kinds"].values()), own["classes"]) for name, own in pooled["labels"].items()}
    targets = agree_on_targets(channel, labels, unlabelled, label_type, takes_numbers)
    label_sorted = any(_is_sorted(target, labels[target.column][0]) for target in targets)

    traits = {name: pooled_traits(kinds.values()) for name, kinds in pooled["columns"].items()}
    # Sites may order their columns differently, which must not matter.
    columns = dict(sorted(pooled["columns"].items())) if at_sites else pooled["columns"]
    found = {
        name: roles.role_of(name, _kinds_with_cells(kinds), traits[name], label_sorted, date_order)
        for name, kinds in columns.items()
    }
    found |= _unreconciled(channel, found, pooled["sites_columns"])
    if len(found) == 1 and next(iter(found.values())) in (roles.ID_REASON, roles.ORDER_REASON):
        # With nothing else to go by, a lone column of numbers is meant as the feature.
        found |= {name: NumberColumn(name, "number") for name in found if traits[name].numbers}
    wanted = _kept(found)
    if sum(getattr(column, "length", 1) for column in wanted) > MAX_FEATURES:
        raise InputError(f"The table has more than {MAX_FEATURES:,} numbers a row, which is the limit.")

    profiles = pooled_profiles(channel, wanted)
    wanted = refining.sharpened(channel, wanted, profiles, traits)
    most_present = max([own.present for own in traits.values()] + [own.present for own, _ in labels.values()])
    for column in wanted:
        own = traits[column.name]
        filled = own.numbers if getattr(column, "kind", "") == "number" else own.present
        profile = profiles["columns"][column.name]
        found[column.name] = roles.filled_in(column, profile, own, filled < most_present, int(profiles["looked_at"]))
    found |= refining.with_codes(channel, found, traits)
    if not _kept(found):
        found |= refining.probabilities_as_features(channel, traits)

    compared, comparison = _kept(found), None
    if at_sites:
        classes = [levels for _, levels in labels.values()]
        compared += mismatches.numeric_labels(channel, targets)
        comparison = mismatches.compare_sites(channel, compared, profiles["columns"], targets, classes)

    def publish(stamp: str | None = None, copy_bins: tuple[int, int] | None = None) -> list[tuple[Job, Inspection]]:
        encoding = Encoding(_with_codes(_kept(found)), targets, stamp, copy_bins)
        if len(encoding.features) > MAX_FEATURES:
            raise InputError(f"The columns come to more than {MAX_FEATURES:,} features. Leave some out with --ignore.")
        share = min(1.0, ENCODED_SAMPLE_BYTES / max(1, drawn * len(encoding.features)))
        channel.publish(Agreed(encoding, share))
        job = Job(**vars(channel), encoding=encoding, rows=rows, sampled=drawn * share < rows)
        jobs = [replace(job, target=target) for target in range(len(targets))]
        pairs = (
            0 if copy_bins else encoding.copy_grid.matching_bins(max(drawn, 1)),
            near_copies.COUNTED_ROWS / max(drawn * share, 1),
        )
        return [(job, job.ask(Inspect(leaks.suspected_features(job, traits), *pairs))) for job in jobs]

    inspected = publish()
    leaking = [leaks.leaking_columns(job, seen, traits) for job, seen in inspected]
    if any(leaking):
        found |= {name: reason for reasons in leaking for name, reason in reasons.items()}
        inspected = publish()
    if unlabelled is None and targets != (targets := [markers.without_markers(job, traits) for job, _ in inspected]):
        inspected = publish()
    if stamp := leaks.column_hiding_copies(*inspected[0]):
        inspected = publish(stamp)
    if near_copies.has_near_copies(inspected[0][1]["pairs"]):
        grid = inspected[0][0].encoding.copy_grid
        inspected = publish(stamp, (grid.matching_bins(drawn), grid.folding_bins(drawn)))
    for job, seen in inspected:
        leaks.warn_of_deciding_columns(job, seen)
        job.partitions = {name: own for name, own in sorted(seen["classes_by_partition"].rows.items()) if own.any()}
        job.class_counts = seen["classes"].values
        _refuse_classes_as_groups(job, seen)
        if not job.encoding.copy_bins and _duplicates_are_independent(seen["duplicates"], job):
            job.publish(FoldByRow())
        else:
            job.copies = _copies(seen["duplicates"]) if int(seen["duplicates"]["rows"]) else _rows_a_label(job, seen)
    if comparison is not None:
        mismatches.stop_at_mismatches([job for job, _ in inspected], compared, comparison)
    return Agreement([job for job, _ in inspected], {name: why for name, why in found.items() if isinstance(why, str)})


def _is_sorted(target: Target, traits: Traits) -> bool:
    if isinstance(target.kind, Numbers):
        return traits.ordered == traits.numbers
    return traits.changes < traits.distinct * 2


def _kept(found: dict[str, Column | str]) -> list[Column]:
    return [column for column in found.values() if not isinstance(column, str)]


def _with_codes(columns: list[Column]) -> list[Column]:
    return columns + [own.as_codes for own in columns if isinstance(own, NumberColumn) and own.as_codes]


def pooled_traits(counts: Iterable[Counts]) -> Traits:
    return Traits.from_counts(reduce(add, counts).values)


def _kinds_with_cells(kinds: dict[str, Counts]) -> list[str]:
    return [kind for kind, counts in kinds.items() if kind == "other" or pooled_traits([counts]).present]


def _unreconciled(channel: Channel, found: dict[str, Column | str], by_column: dict[str, Flags]) -> dict[str, str]:
    """The columns that some site cannot supply, each with the site and the cause."""
    reasons, sites = {}, sorted({*channel.runner.contributing, *(s for own in by_column.values() for s in own.by_site)})
    for name, flags in sorted(by_column.items()):
        held = dict(sorted(flags.by_site.items()))
        numeric, with_text, frees_text = ([site for site in held if held[site][i]] for i in range(3))
        if lacking := [site for site in sites if site not in held]:
            reasons[name] = f"site {listing(lacking)} does not have it"
        elif numeric and with_text:
            reasons[name] = f"site {listing(with_text)} has text in it, and site {listing(numeric)} has numbers"
        elif isinstance(found[name], TextColumn) and (refusing := [site for site in held if site not in frees_text]):
            reasons[name] = f"free text, which the policy of site {listing(refusing)} does not release"
        else:
            continue
        channel.warn(f"The column {name!r} was left out: {reasons[name]}.")
    return reasons


def _refuse_classes_as_groups(job: Job, seen: Inspection) -> None:
    groups, with_label = int(seen["whole"]["distinct"]), int(seen["whole"]["with_label"])
    grouped = not int(seen["duplicates"]["rows"])
    if grouped and groups > 1 and with_label == np.count_nonzero(job.class_counts):
        raise InputError(
            "Each class lies within one value of the --group column, so nothing can vouch for a label. "
            "Name a finer column, such as a patient or a document, or leave --group out."
        )


def _duplicates_are_independent(counts: Duplicates, job: Job) -> bool:
    """Whether identical rows are separate observations, not copies. If so, they may vote on each other."""
    rows, distinct = int(counts["rows"]), int(counts["distinct"])
    if rows == 0 or (copies := _copies(counts)) < 2:
        return False
    twins = rows * job.encoding.chance_of_twins(job.encoding.is_compared)
    # Twins in different partitions cannot compare their labels, so there it is enough that chance explains them.
    expected_by_chance = twins >= 8 or (copies > rows / distinct and copies < 1.5 * (1 + twins))
    # Copies carry one label between them. Only the repeats within a partition can show otherwise.
    labelled_apart = int(counts["with_label"]) - distinct > 0.05 * (rows - distinct) / (copies - 1)
    are_few = distinct / int(counts["partitions"]) <= 50 and rows >= 2 * distinct
    return bool(expected_by_chance or labelled_apart or are_few)


def _copies(counts: Duplicates) -> float:
    """How many times the average row occurs, within and across partitions."""
    rows, distinct = int(counts["rows"]), int(counts["distinct"])
    across = min(np.mean(counts["signed"].values ** 2) / distinct, int(counts["partitions"]))
    # The estimate is good to about an eighth.
    return float(rows / distinct * (across if across > 1.5 else 1))


def _rows_a_label(job: Job, seen: Inspection) -> float:
    """A group whose rows all share one label is labelled once, like a row with its copies."""
    groups, with_label = int(seen["whole"]["distinct"]), int(seen["whole"]["with_label"])
    return min(float(job.class_counts.sum() / groups), 10.0) if 0 < with_label <= 1.05 * groups else 1.0
