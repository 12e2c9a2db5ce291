"""Rules in the user's own columns and units."""

from collections.abc import Iterable

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.trees import Condition
from distnoise.table.encoding import (
    FIRST_LEVEL,
    LEVELS_A_FEATURE,
    OTHER_LEVEL,
    WORD_PRESENT,
    CategoryColumn,
    Encoding,
    NumberColumn,
)
from distnoise.table.values import DATE_PARTS, SECONDS_A_DAY


def describe_rule(encoding: Encoding, conditions: Iterable[Condition]) -> str:
    """Such as `odor = none and 2.5 < width <= 4`. Conditions on one feature are merged."""
    allowed: dict[int, Array] = {}
    for condition in conditions:
        codes = np.arange(encoding.code_counts[condition.feature])
        meets = ((condition.low <= codes) & (codes <= condition.high)) == condition.inside
        allowed[condition.feature] = allowed.get(condition.feature, True) & meets
    clauses = [_clause(encoding, feature, meets) for feature, meets in allowed.items()]
    return " and ".join(clauses) or "any row"


def describe_counts(rule: str, label: str, hits: int, rows: int, *, sampled: bool = False) -> str:
    return f"{rule}: {label} in {hits:,} of {rows:,} {'sampled rows' if sampled else 'rows'}"


def _clause(encoding: Encoding, feature: int, allowed: Array) -> str:
    column, position = encoding.features[feature]
    if not isinstance(column, NumberColumn | CategoryColumn):
        return f'{column.name} {"has" if allowed[WORD_PRESENT] else "lacks"} "{column.words[position]}"'
    if not allowed[1:].any():
        return f"{column.name} is missing"
    if allowed[1:].all():
        return f"{column.name} is not missing"
    if isinstance(column, CategoryColumn):
        return _levels_clause(column, position, allowed)
    clause = _range_clause(column, position, allowed)
    return f"({clause} or missing)" if allowed[0] and column.has_gaps else clause


def _levels_clause(column: CategoryColumn, position: int, allowed: Array) -> str:
    levels = column.levels[position * LEVELS_A_FEATURE :]
    excluding = bool(allowed[OTHER_LEVEL])
    named = [levels[level].strip() for level in np.flatnonzero(allowed[FIRST_LEVEL:] != excluding)]
    if allowed[0] != excluding:
        named.append("missing")
    if len(named) == 1:
        return f"{column.name} {'!=' if excluding else '='} {named[0]}"
    return f"{column.name} {'not in' if excluding else 'in'} ({', '.join(named)})"


def _range_clause(column: NumberColumn, position: int, allowed: Array) -> str:
    bins = column.bins[position]
    name = column.name
    if column.kind == "vector":
        name = f"{name}[{bins.part}]"
    elif column.kind == "date" and bins.part:
        name = f"{DATE_PARTS[bins.part]} of {name}"

    def edge(index: int) -> str:
        if column.kind == "date" and not bins.part:
            moment = np.datetime64(round(bins.edges[index] * SECONDS_A_DAY), "s")
            return str(moment)[:-3].replace("T", " ")
        return f"{bins.edges[index]:.10g}"

    inside = np.flatnonzero(allowed[1:])
    first, last = inside[0], inside[-1]
    if first == 0:
        return f"{name} <= {edge(last)}"
    if last == len(bins.edges):
        return f"{name} > {edge(first - 1)}"
    return f"{edge(first - 1)} < {name} <= {edge(last)}"
