"""Further rounds for the few columns that one profile does not serve. Most tables have none of them."""

import numpy as np
from msgspec.structs import replace

from distnoise.engine.job import Channel
from distnoise.engine.replies import Levels, Sketch
from distnoise.engine.settings import PROBABILITIES
from distnoise.methods.columns import roles
from distnoise.methods.columns.histograms import pooled_profiles
from distnoise.methods.columns.requests import Profile, Profiles
from distnoise.table.features.encoding import CategoryColumn, Column, NumberColumn
from distnoise.table.features.traits import Traits
from distnoise.table.values import DATE_PARTS

ENOUGH_POINTS = 64
CLOSE_TOGETHER = 1e-3
"""A spread of this share of the values leaves single precision too few digits for all the bins."""
MOST_ROUNDS = 3
"""Each gains five digits or more, and a double has sixteen."""


def sharpened(channel: Channel, columns: list[Column], profiles: Profiles, traits: dict[str, Traits]) -> list[Column]:
    """Shift or rescale the numbers that single precision blurred, and put their new sketches into `profiles`."""
    by_name = {column.name: column for column in columns}
    blurred = [column for column in columns if isinstance(column, NumberColumn)]
    for _ in range(MOST_ROUNDS):
        attempts = (_sharper(own, profiles["columns"][own.name], traits[own.name]) for own in blurred)
        if not (blurred := [column for column in attempts if column is not None]):
            break
        profiles["columns"] |= pooled_profiles(channel, blurred)["columns"]
        by_name |= {column.name: column for column in blurred}
    return list(by_name.values())


def _sharper(column: NumberColumn, sketch: Sketch | Levels, traits: Traits) -> NumberColumn | None:
    if column.logarithmic or not isinstance(sketch, Sketch):
        return None
    is_written = column.kind == "date" and not traits.numbers
    distinct = (
        traits.present if column.kind == "vector" else traits.distinct if is_written else traits.distinct_numbers
    ) / traits.partitions
    shifts = np.zeros(len(DATE_PARTS) if column.kind == "date" else column.length)
    order = np.lexsort((sketch.points, sketch.parts))
    edges = sketch.parts[order].searchsorted(np.arange(len(shifts) + 1))
    for part in range(1 if column.kind == "date" else len(shifts)):
        own = order[edges[part] : edges[part + 1]]
        points, rows = sketch.points[own], sketch.rows[own].cumsum()
        if len(own) and np.count_nonzero(np.diff(points)) + 1 < min(distinct, ENOUGH_POINTS):
            low, middle, high = points[rows.searchsorted(rows[-1] * np.array([0.25, 0.5, 0.75]))]
            # Small whole numbers are exact as they are.
            is_exact = middle == round(middle) and abs(middle) < 1 / CLOSE_TOGETHER and column.kind == "vector"
            shifts[part] = middle if high - low < CLOSE_TOGETHER * abs(middle) and not is_exact else 0
    if shifts.any():
        return replace(column, origins=(shifts + np.array(column.origins or 0)).tolist())
    is_out_of_range = distinct > 2 and not sketch.points.any() and column.kind == "number" and not column.origins
    return replace(column, logarithmic=True) if is_out_of_range else None


def with_codes(channel: Channel, found: dict[str, Column | str], traits: dict[str, Traits]) -> dict[str, Column | str]:
    """The numeric columns that may hold codes, with the levels of those."""
    numeric = [column for column in found.values() if isinstance(column, NumberColumn) and column.as_codes]
    profiles = channel.ask(Profile([CategoryColumn(column.name) for column in numeric]))["columns"] if numeric else {}
    filled: dict[str, Column | str] = {}
    for column in numeric:
        codes = roles.filled_in(CategoryColumn(column.name), profiles[column.name], traits[column.name], False, 0)
        filled[column.name] = replace(column, as_codes=codes if isinstance(codes, CategoryColumn) else None)
    return filled


def probabilities_as_features(channel: Channel, traits: dict[str, Traits]) -> dict[str, Column | str]:
    """Where a table has no column to learn from, the user's own probabilities stand in. This adds them to `traits`."""
    columns = [NumberColumn(PROBABILITIES + name, "number") for name in channel.runner.probability_classes]
    profiles = channel.ask(Profile(list(columns)))["columns"] if columns else {}
    traits |= {column.name: Traits() for column in columns}
    filled = {own.name: roles.filled_in(own, profiles[own.name], Traits(), False, 0) for own in columns}
    return {name: column for name, column in filled.items() if not isinstance(column, str)}
