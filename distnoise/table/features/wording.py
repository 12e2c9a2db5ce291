"""Put a tree's rules into words, with the user's own column names, values and units."""

from collections.abc import Iterable

import numpy as np

from distnoise.errors import shortened
from distnoise.models.trees.tree import Condition
from distnoise.table.features.encoding import (
    FIRST_LEVEL,
    LEVELS_A_FEATURE,
    OTHER_LEVEL,
    WORD_PRESENT,
    CategoryColumn,
    Encoding,
    NumberColumn,
)
from distnoise.table.features.units import OTHER_UNIT
from distnoise.table.values import DATE_PARTS, SECONDS_A_DAY

LONGEST_LEVEL = 200
"""A level may be a whole document, and a reason is repeated for many rows."""


class RuleWriter:
    """Words rules about encoded features. It caches clauses, since rules share most of them."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._every_code = encoding, [(1 << count) - 1 for count in encoding.code_counts.tolist()]
        self._clauses: dict[tuple[int, int], str] = {}

    def describe(self, conditions: Iterable[Condition]) -> str:
        """Such as `odor = none and 2.5 < width <= 4`. Conditions on one feature are merged."""
        allowed: dict[int, int] = {}
        for one in conditions:
            codes = (2 << one.high) - (1 << one.low)
            before = allowed.get(one.feature, self._every_code[one.feature])
            allowed[one.feature] = before & (codes if one.inside else ~codes)
        for clause in allowed.items():
            if clause not in self._clauses:
                self._clauses[clause] = _clause(self._encoding, *clause)
        return " and ".join(self._clauses[clause] for clause in allowed.items()) or "any row"


def describe_counts(rule: str, label: str, hits: int, rows: int, *, sampled: bool = False) -> str:
    return f"{rule}: {label} in {hits:,} of {rows:,} {'sampled rows' if sampled else 'rows'}"


def _clause(encoding: Encoding, feature: int, allowed: int) -> str:
    """One feature's condition in words. Bit `n` of `allowed` is set if code `n` meets it."""
    column, position = encoding.features[feature]
    if not isinstance(column, NumberColumn | CategoryColumn):
        return f'{column.name} {"has" if allowed >> WORD_PRESENT & 1 else "lacks"} "{column.words[position]}"'
    if allowed <= 1:
        return f"{column.name} is missing"
    if allowed.bit_count() - (allowed & 1) == encoding.code_counts[feature] - 1:
        return f"{column.name} is not missing"
    if isinstance(column, CategoryColumn):
        return _levels_clause(column, position, allowed)
    clause = _range_clause(column, position, allowed)
    return f"({clause} or missing)" if allowed & 1 and column.has_gaps else clause


def _levels_clause(column: CategoryColumn, position: int, allowed: int) -> str:
    levels = column.levels[position * LEVELS_A_FEATURE :][:LEVELS_A_FEATURE]
    excluding = allowed >> OTHER_LEVEL & 1
    named = [
        shortened(level.strip(), LONGEST_LEVEL)
        for code, level in enumerate(levels, FIRST_LEVEL)
        if allowed >> code & 1 != excluding
    ]
    if allowed & 1 != excluding:
        named.append("missing")
    if len(named) == 1:
        return f"{column.name} {'!=' if excluding else '='} {named[0]}"
    return f"{column.name} {'not in' if excluding else 'in'} ({', '.join(named)})"


def _range_clause(column: NumberColumn, position: int, allowed: int) -> str:
    bins = column.bins[position]
    name = column.name
    if column.kind == "vector":
        name = f"{name}[{bins.part}]"
    elif column.kind == "date" and bins.part:
        name = f"{DATE_PARTS[bins.part]} of {name}"

    def edge(index: int) -> str:
        number, is_fine = column.in_own_terms(bins.edges[index], bins.part), bool(column.origins)
        if column.kind == "date" and not bins.part:
            if is_fine:
                return str(np.datetime64(round(number * SECONDS_A_DAY * 1000), "ms")).replace("T", " ")
            return str(np.datetime64(round(number * SECONDS_A_DAY), "s"))[:-3].replace("T", " ")
        unit = "" if column.unit in ("", OTHER_UNIT) else f" {column.unit}"
        return f"{number:.{16 if is_fine else 10}g}{unit}"

    inside = allowed >> 1
    first, last = (inside & -inside).bit_length() - 1, inside.bit_length() - 1
    if first == 0:
        return f"{name} <= {edge(last)}"
    if last == len(bins.edges):
        return f"{name} > {edge(first - 1)}"
    return f"{edge(first - 1)} < {name} <= {edge(last)}"
