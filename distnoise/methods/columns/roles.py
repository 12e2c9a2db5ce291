"""From pooled traits to each column's role, and from pooled profiles to its encoding."""

import re
from itertools import pairwise

import msgspec
import numpy as np

from distnoise.engine.replies import Levels, Sketch
from distnoise.errors import InputError
from distnoise.methods.columns.classes import merge_spellings
from distnoise.models.binning import run_starts, shared_bins
from distnoise.table.cells import DATE_FORMATS
from distnoise.table.features.encoding import LEVELS_A_FEATURE, Bins, CategoryColumn, Column, NumberColumn, TextColumn
from distnoise.table.features.traits import FEWEST_CODES, Traits

MAX_LEVELS = 8 * LEVELS_A_FEATURE
MAX_WORDS = 1024
DATE_ORDERS = ("day-first", "month-first")
ID_REASON = "an ID: every row has its own value"
NAMED_ID_REASON = "an ID: it is named like one, and every row has its own value"
ORDER_REASON = "follows the order of the rows, which are sorted by label"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|idx|no|nr|row|serial|unnamed)($|[\W_]))|[a-z]I[Dd]$")
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(post(al)?|zip)?(code|zip|plz|sku|id)$)|[a-z]I[Dd]$")


def role_of(name: str, kinds: list[str], traits: Traits, label_sorted: bool, date_order: str | None) -> Column | str:
    """An empty encoding of the right kind, or the reason to set the column aside."""
    if "other" in kinds:
        return "its type holds neither numbers, text nor dates"
    if traits.present == 0:
        return "empty"
    if vectors := [kind for kind in kinds if kind.startswith("vector")]:
        if len(kinds) > 1:
            return "its lists are not all of one length"
        return NumberColumn(name, "vector", length=int(vectors[0].split()[1]))
    distinct = traits.distinct / traits.partitions
    is_date = "date" in kinds or max(traits.dates) >= 0.8 * traits.present > traits.numbers
    # A few words among many different numbers mark missing values. Among few numbers they are levels.
    is_number = traits.numbers == traits.present or (distinct > 20 and traits.distinct_numbers > 0.8 * traits.distinct)
    if distinct >= 50 and label_sorted and traits.ordered >= 0.9 * traits.present:
        return ORDER_REASON
    if is_date:
        return NumberColumn(name, "date", date_format=date_format_of(name, traits, date_order))
    if is_number:
        serial = max(traits.ordered, traits.consecutive) == traits.numbers or _ID_NAME.search(name)
        if traits.present >= 50 and traits.repeated == 0 and traits.integers == traits.numbers and serial:
            return NAMED_ID_REASON if _ID_NAME.search(name) else ID_REASON
        is_named_code = _CODE_NAME.search(name) and traits.integers == traits.numbers and distinct >= FEWEST_CODES
        is_code = (traits.codes > traits.numbers / 2 or is_named_code) and traits.repeated > traits.present / 2
        as_codes = CategoryColumn(name) if is_code and traits.distinct_numbers > 2 * traits.partitions else None
        return NumberColumn(name, "number", unit=traits.unit, decimal_marks=traits.decimal_marks, as_codes=as_codes)
    if traits.phrases > traits.present / 2 and (traits.repeated < 0.8 * traits.present or distinct > LEVELS_A_FEATURE):
        return TextColumn(name)
    if traits.repeated < traits.present / 50:
        return ID_REASON
    in_batches = distinct >= 50 and traits.changes < traits.distinct
    return ORDER_REASON if label_sorted and in_batches else CategoryColumn(name)


def date_format_of(name: str, traits: Traits, date_order: str | None) -> str:
    parsed = dict(zip(DATE_FORMATS, traits.dates, strict=True))
    best = max(parsed, key=parsed.__getitem__)
    if best == "day first" and parsed["month first"] == parsed[best]:
        if date_order is None:
            raise InputError(
                f"The dates in column {name!r} can be read with the day or the month first. "
                f"Pass --date-order {' or '.join(DATE_ORDERS)}, or leave the column out with --ignore."
            )
        return date_order.replace("-", " ")
    return best


def filled_in(column: Column, profile: Sketch | Levels, traits: Traits, has_gaps: bool, looked_at: int) -> Column | str:
    """The column with its bins, levels or words, or the reason to set it aside."""
    if isinstance(profile, Sketch):
        order = profile.parts.argsort(kind="stable")
        parts = [order[start:end] for start, end in pairwise(run_starts(profile.parts[order]))]
        bins = [Bins(int(profile.parts[own[0]]), *shared_bins(profile.points[own], profile.rows[own])) for own in parts]
        bins = [own for own in bins if len(own.edges)] or bins[: int(has_gaps)]
        if not bins and traits.distinct_numbers > 20 * traits.partitions:
            return "nearly all of its numbers are the same"
        if not bins:
            return "constant" if parts else "too few of its cells are filled"
        return msgspec.structs.replace(column, bins=bins, has_gaps=has_gaps)
    merged = merge_spellings(profile.rows)[: MAX_WORDS if isinstance(column, TextColumn) else MAX_LEVELS]
    if not merged:
        return "none of its values is common enough to learn from"
    common, rows = [spellings[0] for spellings, _ in merged], np.array([count for _, count in merged])
    if isinstance(column, TextColumn):
        return TextColumn(column.name, common, (rows / max(looked_at, rows[0])).tolist())
    if len(common) == 1 and not has_gaps:
        return "constant"
    return CategoryColumn(column.name, common, (rows / rows.sum()).tolist())
