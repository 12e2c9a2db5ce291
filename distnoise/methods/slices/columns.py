"""The rounds that agree on the cells of each `--by` column."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.slices import SlicedBy
from distnoise.engine.job import Channel
from distnoise.engine.messages import Request
from distnoise.engine.replies import Counts, Levels, Sketch
from distnoise.errors import InputError
from distnoise.methods.columns.agree import pooled_traits
from distnoise.methods.columns.classes import merge_spellings
from distnoise.methods.columns.roles import date_format_of
from distnoise.models.binning import sketch
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.slicing import Slicing
from distnoise.table.features.traits import Traits, measure

MOST_VALUES = 1000
"""The rarer values of a column share one slice."""
ROWS_A_VALUE = 20
"""Whole numbers with fewer rows each are cut into ranges, like any other numbers."""
RUNS = 256
"""A period can start at this many places at most."""
FEWEST_RUNS = 48
"""Runs start at the roundest times that leave this many."""
TIME_UNITS = (values.SECONDS_A_DAY, 3600, 60, 1)
PARSED = 0.8
"""The share of a column's cells that must be dates or numbers for it to be ordered."""


class DescribeSlices(Request[dict[str, dict[str, Counts]]], frozen=True):
    """Each `--by` column's `Traits`, by the kind of its cells. The input's files have none."""

    stage = "slices"

    def answer(self, partition: Partition) -> dict[str, dict[str, Counts]]:
        table = partition.drawn.table

        def traits(name: str) -> dict[str, Counts]:
            kind = values.kind_of(table[name].type) if name in table.column_names else "file"
            own = measure(values.plain(table[name]), 1.0) if kind in ("text", "number", "date") else Traits()
            return {kind: Counts(own.to_counts())}

        return {name: traits(name) for name in partition.settings.by}


class ProfileSlices(Request[dict[str, Sketch | Levels]], frozen=True):
    stage = "slices"
    slicings: list[Slicing]

    def answer(self, partition: Partition) -> dict[str, Sketch | Levels]:
        return {slicing.column: _profile(partition, slicing) for slicing in self.slicings}


def _profile(partition: Partition, slicing: Slicing) -> Sketch | Levels:
    if slicing.kind == "file":
        rows = Counter[str]()
        for piece in partition.store.pieces:
            rows[piece.source] += piece.rows
        return Levels(dict(+rows))
    cells = values.plain(partition.drawn.table[slicing.column])
    if slicing.is_ordered:
        # The sketch rounds, and in days it leaves midnight where it is.
        unit = values.SECONDS_A_DAY if slicing.kind == "date" else 1
        points, counts = sketch(slicing.numbers(cells) / unit, 1)
        return Sketch(np.zeros(len(points), np.int64), points * unit, counts)
    names, counts = values.texts(cells).drop_null().value_counts().flatten()
    commonest = Counter(dict(zip(names.to_pylist(), counts.to_pylist(), strict=True))).most_common(4 * MOST_VALUES)
    # A value that occurs once may identify its row.
    return Levels({name: count for name, count in commonest if count > 1})


def agree_on_slices(channel: Channel, date_order: str | None) -> None:
    slicings = [_kind_of(name, kinds, date_order) for name, kinds in channel.ask(DescribeSlices()).items()]
    profiles = channel.ask(ProfileSlices(slicings))
    for slicing in slicings:
        profile = profiles[slicing.column]
        if isinstance(profile, Sketch):
            channel.publish(SlicedBy(replace(slicing, starts=_starts(profile, slicing.kind).tolist())))
            continue
        if "" in profile.rows:
            raise InputError(f"--by {slicing.column}: the table has no such column, and was not read from files.")
        if not profile.rows:
            raise InputError(f"--by {slicing.column}: no value occurs twice, so the column has no slices.")
        names = [spellings[0].strip() for spellings, _ in merge_spellings(profile.rows)]
        names = list(profile.rows) if slicing.kind == "file" else names
        if len(names) > MOST_VALUES:
            channel.warn(f"{slicing.column!r} has over {MOST_VALUES:,} values. The rest share the slice '(other)'.")
        channel.publish(SlicedBy(replace(slicing, levels=names[:MOST_VALUES])))


def _kind_of(name: str, kinds: dict[str, Counts], date_order: str | None) -> Slicing:
    if "file" in kinds:
        return Slicing(name, "file")
    traits = pooled_traits(kinds.values())
    if not traits.present:
        raise InputError(f"--by {name}: the column has no text, numbers or dates.")
    if "date" in kinds or max(traits.dates) >= PARSED * traits.present > traits.numbers:
        return Slicing(name, "date", date_format=date_format_of(name, traits, date_order))
    distinct = traits.distinct / traits.partitions
    names_things = traits.integers == traits.numbers and distinct <= min(MOST_VALUES, traits.present / ROWS_A_VALUE)
    is_measure = traits.numbers >= PARSED * traits.present and distinct > ROWS_A_VALUE and not names_things
    return Slicing(name, "number" if is_measure else "value")


def _starts(profile: Sketch, kind: str) -> Array:
    """Of runs with about as many rows each."""
    order = np.argsort(profile.points, kind="stable")
    below = np.cumsum(profile.rows[order])
    points = np.unique(profile.points[order][np.searchsorted(below, below[-1] * np.arange(RUNS) / RUNS, "right")])
    if kind == "number":
        return points
    rounded = [np.unique(np.rint(points) // unit * unit) for unit in TIME_UNITS]
    starts: Array = next(own for own in rounded if len(own) >= min(FEWEST_RUNS, len(rounded[-1])))
    return starts
