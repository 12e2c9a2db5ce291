"""The opening rounds of a batch's job: compare its columns and classes with those that the model learnt."""

from dataclasses import dataclass, replace
from typing import TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Channel, Job
from distnoise.engine.messages import FAMILIAR, Agreed, Request
from distnoise.engine.replies import Counts, Levels
from distnoise.errors import InputError, listing
from distnoise.methods.columns import roles
from distnoise.methods.columns.agree import ENCODED_SAMPLE_BYTES, pooled_traits
from distnoise.methods.columns.classes import blanks_among, merge_spellings
from distnoise.methods.columns.ranges import CountNumerals
from distnoise.methods.columns.requests import MAX_CLASSES, DescribeColumns, LabelDescription, commonest_levels
from distnoise.methods.committee.history import History, feature_spans
from distnoise.methods.saved.model import SavedModel
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import CategoryColumn, Column, Encoding, NumberColumn, Target
from distnoise.table.labels.kinds import Numbers
from distnoise.table.labels.numerals import decimal_marks_from

NAMED_LEVELS = 20
TRUTH_VALUES = {"false": 0.0, "true": 1.0}
PILED_UP, RARE_BEFORE, FEWEST_PILED = 0.5, 0.02, 20
"""A column has shifted, as to another unit, if this share of a batch lies in an outermost bin that was that rare."""


@dataclass
class Comparison:
    new_levels: dict[str, list[str]]
    shifted: list[int]
    """By column: the outermost code in which the batch has piled up, or 0."""


class Differences(TypedDict):
    new_levels: dict[str, Levels]
    in_outer_bins: Counts


class FindDifferences(Request[Differences], frozen=True):
    stage = "compare"
    encoding: Encoding

    def answer(self, partition: Partition) -> Differences:
        table, levels = partition.drawn.table, {}
        outer = np.zeros((len(self.encoding.columns), 2), np.int64)
        for own, column in zip(outer, self.encoding.columns, strict=True):
            cells = values.plain(table[column.name])
            if isinstance(column, CategoryColumn):
                is_new = values.positions_in(cells, values.spelling_keys(column.levels)) < -1
                levels[column.name] = commonest_levels(values.texts(cells.filter(is_new)), 1, NAMED_LEVELS)
            elif isinstance(column, NumberColumn) and column.kind == "number":
                codes = column.encode(cells)[:, 0]
                own[:] = np.sum(codes == 1), np.sum(codes == len(column.bins[0].centres))
        return {"new_levels": levels, "in_outer_bins": Counts(outer)}


class CountFamiliar(Request[Counts], frozen=True):
    """Of the labelled rows that were drawn: those like the learnt ones, and the others."""

    stage = "compare"

    def answer(self, partition: Partition) -> Counts:
        rows = partition.encoded
        unlike = rows.unfamiliar[:, partition.target] != FAMILIAR
        return Counts(np.bincount(unlike[rows.all_labels[:, partition.target] >= 0], minlength=2))


def agree_on_batch(
    channel: Channel, model: SavedModel, date_order: str | None, unlabelled: list[str] | None
) -> tuple[list[Job], Comparison]:
    """The model's encoding, for the way in which this batch spells its cells, and with its new classes at the end."""
    pooled = channel.ask(DescribeColumns())
    rows, drawn = int(pooled["rows"]) + channel.runner.unasked_rows, int(pooled["drawn"])
    if rows == 0:
        raise InputError("The table is empty: it has no rows.")
    learnt = model.encoding
    matters = np.any([np.zeros(len(learnt.columns)), *(own.matters for own in model.all(History))], axis=0)
    columns = [
        _as_spelt(column, pooled["columns"][column.name], date_order, is_telling)
        for column, is_telling in zip(learnt.columns, matters, strict=True)
    ]
    targets = [_as_labelled(channel, own, pooled["labels"][own.column], unlabelled) for own in learnt.targets]
    encoding = msgspec.structs.replace(learnt, columns=columns, targets=targets)
    found = channel.ask(FindDifferences(encoding))
    new_levels = {
        name: [spellings[0] for spellings, _ in merge_spellings(own.rows)[:NAMED_LEVELS]]
        for name, own in found["new_levels"].items()
        if own.rows
    }
    for name, levels in new_levels.items():
        channel.warn(f"The column {name!r} has values that the model saw once at most: {listing(levels)}.")
    shifted = _shifted(encoding, found["in_outer_bins"].values, drawn)
    for column in (column for column, code in zip(columns, shifted, strict=True) if code):
        channel.warn(f"Most values of {column.name!r} lie beyond those that the model learnt. Has its unit changed?")
    share = min(1.0, ENCODED_SAMPLE_BYTES / max(1, drawn * len(encoding.features)))
    channel.publish(Agreed(encoding, share))
    job = Job(**vars(channel), encoding=encoding, rows=rows, sampled=drawn * share < rows)
    return [replace(job, target=target) for target in range(len(targets))], Comparison(new_levels, shifted)


def _as_spelt(column: Column, kinds: dict[str, Counts], date_order: str | None, matters: bool) -> Column:
    traits = pooled_traits(kinds.values())
    is_vector = isinstance(column, NumberColumn) and column.kind == "vector"
    wanted = {f"vector {getattr(column, 'length', 0)}"} if is_vector else {"number", "text", "date"}
    if "other" in kinds or (traits.present and wanted.isdisjoint(kinds)):
        held = f"lists of {getattr(column, 'length', 0):,} numbers" if is_vector else "single values"
        raise InputError(f"The model learnt from {held} in the column {column.name!r}, and this table has others.")
    if not isinstance(column, NumberColumn) or is_vector or not traits.present:
        return column
    if not (traits.numbers if column.kind == "number" else "date" in kinds or max(traits.dates)):
        raise InputError(f"The model learnt from {column.kind}s in the column {column.name!r}, which has none here.")
    if column.kind == "date" and max(traits.dates):
        # A day's rows often fit both orders. The user need say which only if the verdicts depend on it.
        own = roles.date_format_of(column.name, traits, date_order or (None if matters else roles.DATE_ORDERS[0]))
        return msgspec.structs.replace(column, date_format=own)
    if column.kind == "number" and traits.unit and column.unit in ("", traits.unit):
        return msgspec.structs.replace(column, unit=traits.unit, decimal_marks=traits.decimal_marks)
    return column


def _as_labelled(channel: Channel, target: Target, labels: LabelDescription, unlabelled: list[str] | None) -> Target:
    if not isinstance(kind := target.kind, Numbers):
        rows = labels["classes"].rows
        return _with_new_classes(channel, _respelt(target, list(rows)), rows, unlabelled)
    unit = kind.unit or pooled_traits(labels["kinds"].values()).unit
    marks = channel.ask(CountNumerals([NumberColumn(target.column, "number", unit=unit)]))["marks"].values
    kind = msgspec.structs.replace(kind, unit=unit, decimal_marks=decimal_marks_from(marks))
    return msgspec.structs.replace(target, kind=kind, blanks=[*target.blanks, *(unlabelled or ())])


def _respelt(target: Target, spellings: list[str]) -> Target:
    """One export writes 1 where another writes 1.0 or true. A class takes the batch's spelling."""

    def as_numbers(names: list[str]) -> list[float]:
        numbers = values.numbers(pa.array(names, pa.string())).tolist()
        return [TRUTH_VALUES.get(values.class_key(name), own) for name, own in zip(names, numbers, strict=True)]

    in_batch, learnt = set(map(values.class_key, spellings)), as_numbers(target.classes)
    by_number = dict(zip(as_numbers(spellings), spellings, strict=True))
    classes = [
        by_number.get(number, name) if values.class_key(name) not in in_batch and learnt.count(number) == 1 else name
        for name, number in zip(target.classes, learnt, strict=True)
    ]
    return msgspec.structs.replace(target, classes=classes)


def _with_new_classes(channel: Channel, target: Target, rows: dict[str, int], unlabelled: list[str] | None) -> Target:
    known = [*target.classes, *target.blanks]
    unknown = values.class_positions(pa.array(list(rows), pa.string()), known) < 0
    spellings = [name for name, is_unknown in zip(rows, unknown, strict=True) if is_unknown]
    blanks = blanks_among(channel, target.column, [*target.classes, *spellings], unlabelled)
    blanks = [name for name in blanks if name not in target.classes]
    merged = merge_spellings({name: rows[name] for name in spellings if name not in blanks}, of_classes=True)
    if new := [own[0] for own, _ in merged[: max(0, MAX_CLASSES - len(target.classes))]]:
        channel.warn(f"The model does not know the class {listing(new)}, so those rows are marked for review.")
    return msgspec.structs.replace(target, classes=target.classes + new, blanks=target.blanks + blanks)


def _shifted(encoding: Encoding, in_outer_bins: Array, rows: int) -> list[int]:
    shifted = [0] * len(encoding.columns)
    for position, at_top in np.argwhere(in_outer_bins >= max(FEWEST_PILED, PILED_UP * rows)).tolist():
        feature = int(feature_spans(encoding)[0][position])
        code = int(encoding.code_counts[feature]) - 1 if at_top else 1
        shifted[position] = code * bool(encoding.code_shares[feature, code] <= RARE_BEFORE)
    return shifted
