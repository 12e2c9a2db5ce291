"""The one place that decides what leaves a site. Each type of reply part has a rule, and other types are refused."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from distnoise.engine.judging.totals import Totals, verdict_sums
from distnoise.engine.replies import (
    ROWS_A_GRAM_COLUMN,
    ByPlace,
    Counts,
    Flags,
    Grams,
    Levels,
    RuleCounts,
    RuleLists,
    Sums,
    Trees,
)
from distnoise.models.kernel import Array
from distnoise.models.trees.tree import Tree
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages.protocol import Code, RefusedError, Standing

RATE_DIGITS = 2


class Limits(NamedTuple):
    """A policy, as it applies to one site in one job."""

    min_rows: int
    min_leaf: int
    is_large: bool
    """Whether the site may release what no other site hides."""


def screen(reply: Any, limits: Limits) -> Any:
    """The reply without whatever rests on too few people, and with its sums no finer than one person's share."""
    if type(reply) is dict:
        _require(all(isinstance(key, str) for key in reply), "a key that is not text")
        return {key: screen(value, limits) for key, value in reply.items()}
    _require(type(reply) in _SCREENS, f"a {type(reply).__name__}, for which the policy has no rule")
    if type(reply) in _NOT_HIDDEN_BY_OTHERS and not limits.is_large:
        return type(reply)({})
    return _SCREENS[type(reply)](reply, limits)


def screen_standing(standing: Standing, policy: Policy, people: int) -> Standing:
    """Whole percents, with the range rounded outward."""
    if people < policy.min_site or standing.rate is None:
        return Standing(differs=standing.differs)
    scale, ends = 10**RATE_DIGITS, standing.rate_range
    return Standing(
        flagged_share=standing.flagged_share and round(standing.flagged_share, RATE_DIGITS),
        rate=round(standing.rate, RATE_DIGITS),
        rate_range=ends and (math.floor(ends[0] * scale) / scale, math.ceil(ends[1] * scale) / scale),
        differs=standing.differs,
    )


def aligned_totals(totals: Totals, min_rows: int) -> Totals:
    """Ahead of `screen`: the parts that count the same rows by class must withhold the same classes."""
    aligned: dict[str, Any] = {}
    for label, parts in totals.items():
        by_class, moves = parts["by_class"], parts["moves"]
        # The coordinator must see a class that is about to be emptied, so that one is the last to be hidden.
        emptied = verdict_sums(by_class).may_leave == by_class.rows
        cost = by_class.rows + emptied * by_class.rows.sum()
        shown = _released(by_class.rows, np.zeros(len(cost), np.int64), min_rows, cost)
        aligned[label] = parts | {
            "by_class": _only_groups(by_class, shown),
            "moves": _only_cells(moves, shown[moves.cells // moves.classes]),
        }
    return aligned


def _released(rows: Array, family: Array, min_rows: int, cost: Array | None = None) -> Array:
    """Which groups may leave. A family is a set of groups that divide the same rows, such as one tree's leaves.

    A family's total is often known, so its withheld groups must hold no rows or at least `min_rows`. If they hold
    fewer, the large group of least `cost`, by default the smallest, is withheld with them.
    """
    large = rows >= min_rows
    remainder = np.bincount(family, np.where(large, 0, rows))[family]
    covers = np.flatnonzero(large & (remainder > 0) & (remainder < min_rows))
    covers = covers[np.lexsort(((rows if cost is None else cost)[covers], family[covers]))]
    large[covers[np.diff(family[covers], prepend=-1) > 0]] = False
    return large


def _family_of(groups: Array, families: Array | None) -> Array:
    starts = np.empty(0, np.int64) if families is None else families
    _require(bool(np.all(np.diff(starts) >= 0)), "families that are out of order")
    return np.searchsorted(starts, groups, side="right")


def _require(holds: bool, found: str) -> None:
    if not holds:
        raise RefusedError(Code.WITHHELD, f"the reply has {found}")


def _require_integers(*arrays: Array) -> None:
    _require(all(array.dtype.kind in "iub" for array in arrays), "fractions where counts belong")


def _zeroed(values: Array, shown: Array) -> Array:
    _require(len(values) == len(shown), "sums without a number of rows")
    kept = values.copy()
    kept[~shown] = 0
    return kept


def _only_groups(sums: Sums, shown: Array) -> Sums:
    return replace(sums, rows=_zeroed(sums.rows, shown), values=_zeroed(sums.values, shown))


def _only_cells(counts: RuleCounts, shown: Array) -> RuleCounts:
    return replace(counts, cells=counts.cells[shown], counts=counts.counts[shown])


def _rounded(values: Array, step: Array | int) -> Array:
    rounded: Array = (values + step // 2) // step * step
    return rounded


def _power_of_two_below(share: Array) -> Array:
    """A step that depended more closely on the sum would give the sum away."""
    return np.exp2(np.floor(np.log2(np.maximum(share, 1)))).astype(np.int64)


def _counts(counts: Counts, limits: Limits) -> Counts:
    _require_integers(counts.values)
    return counts


def _sums(sums: Sums, limits: Limits) -> Sums:
    _require_integers(sums.rows, sums.values)
    sums = _only_groups(
        sums, _released(sums.rows, _family_of(np.arange(len(sums.rows)), sums.families), limits.min_rows)
    )
    if sums.step:
        return replace(sums, rows=_rounded(sums.rows, limits.min_rows), values=_rounded(sums.values, sums.step))
    mean_share = (np.abs(sums.values.T) / np.maximum(sums.rows, 1)).T
    return replace(sums, values=_rounded(sums.values, _power_of_two_below(mean_share)))


def _rule_counts(counts: RuleCounts, limits: Limits) -> RuleCounts:
    _require_integers(counts.cells, counts.counts)
    rule = counts.cells.astype(np.int64) // counts.classes
    _require(bool(np.all(rule < counts.rules)), "counts under more rules than it names")
    steps = np.diff(rule, prepend=-1)
    _require(bool(np.all(steps >= 0)), "rules that are out of order")
    group = np.cumsum(steps > 0) - 1
    rows = np.bincount(group, counts.counts)
    return _only_cells(counts, _released(rows, _family_of(rule[steps > 0], counts.families), limits.min_rows)[group])


def _grams(grams: Grams, limits: Limits) -> Grams:
    _require_integers(grams.rows, grams.triangles)
    _require(grams.triangles.shape[1:] == (grams.width * (grams.width + 1) // 2,), "a Gram matrix of another width")
    shown = grams.rows >= max(limits.min_rows, ROWS_A_GRAM_COLUMN * grams.width)
    first, second = np.triu_indices(grams.width)
    sizes = np.sqrt(np.abs(grams.triangles[:, first == second]) / np.maximum(grams.rows, 1)[:, None])
    triangles = _rounded(grams.triangles, _power_of_two_below(sizes[:, first] * sizes[:, second]))
    return Grams(_zeroed(grams.rows, shown), grams.width, _zeroed(triangles, shown))


def _levels(levels: Levels, limits: Limits) -> Levels:
    return Levels({level: rows for level, rows in levels.rows.items() if rows >= limits.min_rows})


def _by_place(counts: ByPlace, limits: Limits) -> ByPlace:
    _require_integers(*counts.rows.values())
    return ByPlace({name: _rounded(rows, limits.min_rows) for name, rows in counts.rows.items()})


def _flags(flags: Flags, limits: Limits) -> Flags:
    _require(all(own.dtype == bool for own in flags.by_site.values()), "numbers where yes or no belongs")
    return flags


def _trees(trees: Trees, limits: Limits) -> Trees:
    for tree in trees.by_number.values():
        says_nothing = len(tree.nodes) == 1 and tree.rows[0] == 0
        _require(says_nothing or tree.rows[tree.is_leaf].min() >= limits.min_leaf, "a tree with too small a leaf")
    return Trees({number: Tree(tree.nodes, 0 * tree.rows) for number, tree in trees.by_number.items()})


def _rule_lists(lists: RuleLists, limits: Limits) -> RuleLists:
    for rules, _ in lists.by_number.values():
        _require(bool(np.all(rules[:, 1] >= limits.min_rows)), "a rule that covers too few rows")
    # The method ranks rules by these counts, so they cannot go altogether.
    steps = np.array([1, limits.min_rows, limits.min_rows])
    return RuleLists({number: (_rounded(rules, steps), tests) for number, (rules, tests) in lists.by_number.items()})


_SCREENS: dict[type, Callable[[Any, Limits], Any]] = {
    Counts: _counts,
    Sums: _sums,
    RuleCounts: _rule_counts,
    Grams: _grams,
    Levels: _levels,
    ByPlace: _by_place,
    Flags: _flags,
    Trees: _trees,
    RuleLists: _rule_lists,
}
_NOT_HIDDEN_BY_OTHERS = (ByPlace, Trees, RuleLists)
