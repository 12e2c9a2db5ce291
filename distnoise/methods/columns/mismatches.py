"""Sites whose units, levels or class names plainly disagree. Pooled, they would make right labels look wrong.

Each site compares itself with the totals less its own part, and says only yes or no for each column.
"""

from itertools import combinations
from typing import TypedDict

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Channel, Job
from distnoise.engine.messages import Request
from distnoise.engine.replies import Flags, Levels, Sketch, Sums, from_fixed, to_fixed
from distnoise.errors import InputError, listing
from distnoise.methods.columns.histograms import own_sketches, pooled_sketches
from distnoise.models.binning import shared_bins
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import UNKNOWN_CLASS, Bins, CategoryColumn, Column, NumberColumn, Target
from distnoise.table.features.geometry import space_of
from distnoise.table.labels.kinds import Numbers

FEWEST_ROWS = 20
"""With fewer on either side, nothing is plain."""
UNIT_RATIO = 1.8
"""The least ratio of medians that suggests another unit. A kilogram is 2.2 pounds."""
AROUND_MEDIAN = (0.45, 0.55)
MOST_WITHIN_RANGE = 0.4
"""Of the other sites' numbers. Under a half, so that of three equal sites only the odd one is unlike the rest."""
FEWEST_VALUES = 8
"""A number with fewer different values is a code or a count, which has no unit."""
FEW_LEVELS = 3
"""Few levels that no other site has are most likely another spelling. Many are most likely local, such as wards."""
USUAL_MIX = 0.6
"""The share of its mix of classes that a site must have in common with the others. With less, its classes may explain
why a column differs."""
COMMON_CLASS = 0.03
ALIKE_CLASSES = 0.4
"""Two names mean one class if their rows' means lie this close, against the next class. Both distances are squared."""


class Comparison(TypedDict):
    unlike: Flags
    """For each column: whether it is unlike the others', whether larger, and whether the owner vouches for it."""
    usual_mix: Flags
    unknown_class: Flags
    """For each label column: whether the site has a common class that the pool lacks, and lacks a common one."""
    has_class: dict[str, Flags]


class CompareWithOthers(Request[Comparison], frozen=True):
    stage = "compare sites"
    asks_listeners = True
    contributing: list[str]
    columns: list[Column]
    level_rows: list[int]
    """For each column, the rows that its shares are of."""
    targets: list[Target]
    class_rows: list[Array]

    def answer(self, partition: Partition) -> Comparison:
        site, table, differs = partition.settings.site, partition.drawn.table, partition.settings.differs
        in_pool, least = site in self.contributing, partition.settings.min_rows

        def counted(codes: Array, pooled: Array) -> tuple[Array, Array]:
            own = np.bincount(codes[codes >= 0], minlength=len(pooled))
            own[own < least] = 0
            return own, (pooled - in_pool * own).clip(0)

        numeric = [column for column in self.columns if isinstance(column, NumberColumn)]
        sketches = dict(zip((column.name for column in numeric), own_sketches(partition, numeric), strict=True))

        def difference(column: Column, rows: int) -> int:
            if isinstance(column, NumberColumn):
                is_plain = column.kind == "number" and not (column.origins or column.logarithmic or column.as_codes)
                # A label that is shifted at one site hides all errors, however widely its values are spread.
                most_within = np.inf if column.name in partition.settings.labels else MOST_WITHIN_RANGE
                return _other_unit(column, sketches[column.name], in_pool, most_within) if is_plain else 0
            if not isinstance(column, CategoryColumn):
                return 0
            codes = values.positions_in(values.plain(table[column.name]), values.spelling_keys(column.levels))
            own, others = counted(codes, np.rint(np.multiply(column.shares, rows)))
            filled = np.count_nonzero(codes != -1)
            enough = min(filled, others.sum()) >= FEWEST_ROWS
            return int(enough and own[others > 0].sum() == 0 and (own.any() or not in_pool))

        usual, unknown, has_class = [], [], {}
        for number, (target, pooled) in enumerate(zip(self.targets, self.class_rows, strict=True)):
            labels, vouched = target.encode(table), target.column in differs
            if isinstance(target.kind, Numbers):
                unknown.append(False)
                continue
            own, others = counted(labels, pooled)
            shares, strange = others / max(others.sum(), 1), np.count_nonzero(labels == UNKNOWN_CLASS)
            usual.append(np.minimum(own / max(own.sum(), 1), shares).sum() >= USUAL_MIX)
            lacks = np.any((np.bincount(labels[labels >= 0], minlength=len(own)) == 0) & (shares >= 0.1))
            unknown.append(not (in_pool or vouched) and bool(lacks) and bool(strange >= max(least, 0.1 * len(labels))))
            has_class[str(number)] = Flags({site: (own > 0) | vouched} if in_pool else {})
        signs = np.array(list(map(difference, self.columns, self.level_rows)), int)
        unlike = np.array([signs != 0, signs > 0, [column.name in differs for column in self.columns]], bool).T
        return {
            "unlike": Flags({site: unlike}),
            "usual_mix": Flags({site: np.array([all(usual)])}),
            "unknown_class": Flags({site: np.array(unknown, bool)}),
            "has_class": has_class,
        }


def _other_unit(column: NumberColumn, sketch: Sketch, in_pool: bool, most_within: float) -> int:
    """1 if the site's numbers are plainly larger than the others', -1 if smaller, and else 0."""
    bins, rows = column.bins[0], sketch.rows.sum()
    own = np.bincount(bins.edges.searchsorted(sketch.points), sketch.rows, len(bins.rows))
    # A cell of the grid and the bin made from it need not end at the same place, which cumulative counts forgive.
    others = np.maximum.accumulate(np.cumsum(bins.rows - in_pool * own).clip(0))
    if min(rows, others[-1]) < FEWEST_ROWS or len(sketch.points) < min(FEWEST_VALUES, rows // FEWEST_ROWS + 2):
        return 0
    low, median, high = sketch.points[np.cumsum(sketch.rows).searchsorted(np.multiply([0.02, 0.5, 0.98], rows))]
    # Where half of the others' rows are in another unit, their median may lie in either half.
    theirs = np.clip(median, *bins.centres[others.searchsorted(np.multiply(AROUND_MEDIAN, others[-1]))])
    within = np.diff(others, prepend=0)[(bins.centres >= low) & (bins.centres <= high)].sum() / others[-1]
    far = min(median, theirs) > 0 and max(median / theirs, theirs / median) >= UNIT_RATIO
    return int(np.sign(median - theirs)) if far and within < most_within else 0


class SumByClass(Request[Sums], frozen=True):
    stage = "compare sites"

    def answer(self, partition: Partition) -> Sums:
        sample, space = partition.sample, space_of(partition.encoding, tame_tails=True)
        by_class = [space.points(sample.codes[sample.labels == label]) for label in range(partition.n_classes)]
        return Sums(np.array(list(map(len, by_class))), to_fixed([own.sum(axis=0) for own in by_class]))


def numeric_labels(channel: Channel, targets: list[Target]) -> list[Column]:
    """The labels that are numbers, as columns whose units can be compared."""
    columns = [
        NumberColumn(target.column, "number", unit=kind.unit, decimal_marks=kind.decimal_marks)
        for target in targets
        if isinstance(kind := target.kind, Numbers)
    ]
    sketches = zip(columns, pooled_sketches(channel, columns).values(), strict=True)
    return [replace(column, bins=[Bins(0, *shared_bins(own.points, own.rows))]) for column, own in sketches]


def compare_sites(
    channel: Channel,
    columns: list[Column],
    profiles: dict[str, Sketch | Levels],
    targets: list[Target],
    classes: list[Levels],
) -> Comparison:
    def class_rows(target: Target, levels: Levels) -> Array:
        codes = values.class_positions(pa.array(list(levels.rows), pa.string()), target.classes)
        return np.bincount(codes[codes >= 0], np.array(list(levels.rows.values()))[codes >= 0], len(target.classes))

    rows = [sum(own.rows.values()) if isinstance(own := profiles.get(column.name), Levels) else 0 for column in columns]
    by_class = list(map(class_rows, targets, classes))
    return channel.ask(CompareWithOthers(list(channel.runner.contributing), columns, rows, targets, by_class))


def stop_at_mismatches(jobs: list[Job], columns: list[Column], comparison: Comparison) -> None:
    """Raise one error that names every plain mismatch, and warn of those that may be real differences."""
    found, unlike = [], set()
    for position, column in enumerate(columns):
        flags = {site: own[position] for site, own in sorted(comparison["unlike"].by_site.items()) if own[position, 0]}
        if not flags:
            continue
        unlike.add(column.name)
        # If the odd site has most of the rows, all the others are unlike the rest too. Then the fewer sites are named.
        sides = [[site for site in flags if flags[site][1] == larger] for larger in (False, True)]
        sites = list(flags) if len(sides[0]) == len(sides[1]) else min(filter(None, sides), key=len)
        if any(flags[site][2] for site in sites):
            continue
        if isinstance(column, CategoryColumn):
            plain = 2 * len(sites) <= len(column.levels) <= 2 * FEW_LEVELS
            what = f"has none of the other sites' values (pooled: {listing(column.levels, 2 * FEW_LEVELS)})"
        else:
            what, plain = "has numbers of another size than the other sites, as if in another unit", True
        sentence = f"In the column {column.name!r}, site {listing(sites)} {what}."
        if plain and any(comparison["usual_mix"].by_site[site][0] for site in sites):
            found.append(sentence)
        else:
            jobs[0].warn(sentence)
    for job in jobs:
        if not isinstance(job.label.kind, Numbers):
            found += _classes_named_apart(job, comparison, unlike)
    if found:
        raise InputError(
            f"The sites' data disagree. {' '.join(found)} The site's owner can convert the column, or map its values "
            "under `values` in the policy, or list it under `differs` there if the difference is real. "
            "Or leave a column out with --ignore."
        )


def _classes_named_apart(job: Job, comparison: Comparison, unlike: set[str]) -> list[str]:
    column, has = job.label.column, comparison["has_class"][str(job.target)].by_site
    found = [
        f"In the label column {column!r}, site {site!r} has other classes than {listing(job.classes)}."
        for site, own in sorted(comparison["unknown_class"].by_site.items())
        if own[job.target]
    ]
    common = np.flatnonzero(job.class_counts >= max(COMMON_CLASS * job.class_counts.sum(), 1))
    apart = [(a, b) for a, b in combinations(common, 2) if not any(own[a] and own[b] for own in has.values())]
    if not apart or len(common) < 3:
        return found
    sums, space = job.ask(SumByClass()), space_of(job.encoding, tame_tails=True)
    means = from_fixed(sums.values) / np.maximum(sums.rows, 1)[:, None]
    for axes, (feature, _) in zip(space.axes, job.encoding.features, strict=True):
        means[:, axes] *= feature.name not in unlike
    distances = np.array([np.sum((means - own) ** 2, axis=1) for own in means[common]])
    for pair in apart:
        near, (a, b) = distances[np.isin(common, pair)], pair
        sites = [[site for site in sorted(has) if has[site][label]] for label in pair]
        others = np.setdiff1d(common, pair)
        alike_otherwise = all(sites) and all(has[site][others].all() for site in sites[0] + sites[1])
        # Where the sites have all other classes in common, it is enough that one of the two has no nearer class.
        next_class = (np.max if alike_otherwise else np.min)(near[:, others].min(axis=1))
        sentence = (
            f"In the label column {column!r}, site {listing(sites[0])} has {job.classes[a]!r} "
            f"where site {listing(sites[1])} has {job.classes[b]!r}"
        )
        if near[0, b] < ALIKE_CLASSES * next_class:
            found.append(f"{sentence}, for rows that look alike.")
        elif alike_otherwise:
            job.warn(f"{sentence}. If they mean the same, map one to the other under `values` in a site's policy.")
    return found
