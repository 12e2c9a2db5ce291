"""From pooled counts of labels to the list of classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distnoise.engine.job import Channel
from distnoise.errors import InputError, folded_name, listing
from distnoise.methods.columns.requests import MAX_CLASSES
from distnoise.methods.shared import privacy
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import NO_LABEL_MARKS, SHEET_ERRORS
from distnoise.table.features.encoding import Target
from distnoise.table.features.traits import Traits
from distnoise.table.labels.finding import SEPARATORS, holds_tags
from distnoise.table.labels.kinds import Classes

MANY_CLASSES, PEAK_OVER_MEDIAN = 20, 3
"""With more numbers than this, and the commonest that many times as common as most, they may be a measurement."""


def merge_spellings(rows: dict[str, int], of_classes: bool = False) -> list[tuple[list[str], int]]:
    """For each value, commonest first: its spellings, commonest first, and its rows."""
    ranked = sorted(rows, key=lambda spelling: (-rows[spelling], spelling != spelling.strip(), spelling))
    spellings, total = defaultdict(list), Counter[str]()
    keys = map(values.class_key, ranked) if of_classes else values.spelling_keys(ranked).to_pylist()
    for spelling, key in zip(ranked, keys, strict=True):
        spellings[key].append(spelling)
        total[key] += rows[spelling]
    return [(spellings[key], count) for key, count in total.most_common()]


def agree_on_classes(
    channel: Channel, column: str, traits: Traits, rows: dict[str, int], unlabelled: Sequence[str] | None, kind: Classes
) -> Target:
    """`unlabelled` are the values that the user says mean no label. Without them, the sure ones are found."""
    if is_mostly_unique(traits) and traits.repeated < traits.present / 10:
        raise InputError(f"The label column {column!r} is not a set of classes: nearly every row has its own value.")
    blanks = blanks_among(channel, column, list(rows), unlabelled)
    blank_keys = set(map(values.class_key, blanks))
    merged = [own for own, _ in merge_spellings(rows, of_classes=True) if values.class_key(own[0]) not in blank_keys]
    if len(merged) > MAX_CLASSES:
        raise InputError(f"The label column {column!r} has more than {MAX_CLASSES:,} classes, which is the limit.")
    shared = " with enough rows for a site to name it" if privacy.hides_small_counts(channel) else ""
    if not merged:
        raise InputError(f"The label column {column!r} has no labels{shared}.")
    if len(merged) == 1:
        raise InputError(f"The label column {column!r} has only one class{shared}, {merged[0][0]!r}; it takes two.")
    if variants := [" = ".join(map(repr, spellings)) for spellings in merged if len(spellings) > 1]:
        channel.warn(f"Spellings that differ only in case, spaces or marks were merged: {'; '.join(variants[:20])}.")
    # The tidy spelling names the class, even where a stray space or full stop is commoner.
    names = [
        min(own, key=lambda name: (folded_name(name) != values.class_key(name), name != name.strip())) for own in merged
    ]
    if privacy.hides_small_counts(channel) and any(holds_tags(rows, separator) for separator in SEPARATORS):
        channel.warn(f"{column!r} seems to hold sets of tags. At sites each set is a class, so give each tag a column.")
    numbers = values.numbers(pa.array(names, pa.string()))
    if not kind.is_ordered and _may_measure(numbers, np.array(list(rows.values()))):
        channel.warn(
            f"The numbers in {column!r} were taken as {len(names):,} classes with no order. "
            "If they measure something, pass --label-type number."
        )
    keys = values.spelling_keys(names).to_pylist() if np.isnan(numbers).any() else numbers.tolist()
    return Target(column, [name for _, name in sorted(zip(keys, names, strict=True))], blanks, kind)


def blanks_among(channel: Channel, column: str, spellings: list[str], unlabelled: Sequence[str] | None) -> list[str]:
    """A spreadsheet's errors are never classes, nor is `NA` among numbered ones. Among named ones it may be."""
    sure = [spelling for spelling in spellings if spelling.strip().upper() in SHEET_ERRORS]
    marks = [own for own in spellings if own in sure or own.strip().lower() in NO_LABEL_MARKS]
    numbers = values.numbers(pa.array(spellings, pa.string()))
    if unlabelled is None and np.isfinite(numbers).sum() + len(marks) == len(spellings) > len(marks) + 1:
        sure = marks
    warn_of_blanks(channel, column, sure)
    finder, stated = values.ClassFinder(spellings), list(filter(str.strip, unlabelled or ()))
    if absent := [value for value in stated if finder.find(value) is None]:
        channel.warn(f"--unlabelled names {listing(absent)}, which was not seen in {column!r}.")
    return sure + [finder.find(value) or value for value in stated]


def warn_of_blanks(channel: Channel, column: str, blanks: list[str]) -> None:
    if blanks:
        advice = "" if blanks[0].startswith("#") else ' If it is a class, pass --unlabelled "".'
        channel.warn(f"Rows with {listing(blanks)} in {column!r} were taken as unlabelled.{advice}")


def _may_measure(numbers: Array, rows: Array) -> bool:
    """Numbered classes count up from 0 or 1, and are of like sizes. Ages and counts are not."""
    starts_late = numbers.min() > 1 and np.ptp(numbers) < 2 * len(numbers)
    has_thin_tails = len(numbers) > MANY_CLASSES and rows.max() > PEAK_OVER_MEDIAN * np.median(rows)
    return bool(len(numbers) > 12 and np.isfinite(numbers).all() and (starts_late or has_thin_tails))


def is_mostly_unique(traits: Traits) -> bool:
    return traits.distinct / traits.partitions > 20 and traits.repeated < traits.present / 2
