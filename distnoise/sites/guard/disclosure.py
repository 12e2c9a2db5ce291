"""The one place that decides what leaves a site. Each type of reply part has a rule, and other types are refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distnoise.engine.judging.totals import Totals, verdict_sums
from distnoise.engine.replies import (
    ROWS_A_GRAM_COLUMN,
    Counts,
    Grams,
    Levels,
    RuleCounts,
    RuleLists,
    Sketch,
    Sums,
    Trees,
)
from distnoise.models.kernel import Array
from distnoise.sites.messages.protocol import Code, RefusedError


def screen(reply: Any, min_rows: int) -> Any:
    """The reply without whatever rests on fewer than `min_rows` rows."""
    if type(reply) is dict:
        _require(all(isinstance(key, str) for key in reply), "a key that is not text")
        return {key: screen(value, min_rows) for key, value in reply.items()}
    if type(reply) is tuple:
        return tuple(screen(value, min_rows) for value in reply)
    _require(type(reply) in _SCREENS, f"a {type(reply).__name__}, for which the policy has no rule")
    return _SCREENS[type(reply)](reply, min_rows)


def screen_totals(totals: Totals, min_rows: int) -> Totals:
    """As `screen`, but the parts that count the same rows by class withhold the same classes."""
    aligned: dict[str, Any] = {}
    for label, parts in totals.items():
        by_class, moves = parts["by_class"], parts["moves"]
        # The coordinator must see a class that is about to be emptied, so that one is the last to be hidden.
        emptied = verdict_sums(by_class).relabelled_or_removed == by_class.rows
        cost = by_class.rows + emptied * by_class.rows.sum()
        shown = _released(by_class.rows, np.zeros(len(cost), np.int64), min_rows, cost)
        aligned[label] = parts | {
            "by_class": _only_groups(by_class, shown),
            "moves": _only_cells(moves, shown[moves.cells // moves.classes]),
        }
        if int(parts["rows"]) < min_rows:
            # So few rows' totals would be their verdicts.
            blank = {name: Counts(0 * part.values) for name, part in parts.items() if type(part) is Counts}
            aligned[label] |= blank | {"rows": parts["rows"]}
    screened: Totals = screen(aligned, min_rows)
    return screened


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
    return Sums(_zeroed(sums.rows, shown), _zeroed(sums.values, shown), sums.families)


def _only_cells(counts: RuleCounts, shown: Array) -> RuleCounts:
    return RuleCounts(counts.classes, counts.cells[shown], counts.counts[shown], counts.families)


def _counts(counts: Counts, min_rows: int) -> Counts:
    _require_integers(counts.values)
    return counts


def _sums(sums: Sums, min_rows: int) -> Sums:
    _require_integers(sums.rows, sums.values)
    return _only_groups(sums, _released(sums.rows, _family_of(np.arange(len(sums.rows)), sums.families), min_rows))


def _rule_counts(counts: RuleCounts, min_rows: int) -> RuleCounts:
    _require_integers(counts.cells, counts.counts)
    rule = counts.cells.astype(np.int64) // counts.classes
    steps = np.diff(rule, prepend=-1)
    _require(bool(np.all(steps >= 0)), "rules that are out of order")
    group = np.cumsum(steps > 0) - 1
    rows = np.bincount(group, counts.counts)
    return _only_cells(counts, _released(rows, _family_of(rule[steps > 0], counts.families), min_rows)[group])


def _grams(grams: Grams, min_rows: int) -> Grams:
    _require_integers(grams.rows, grams.triangles)
    _require(grams.triangles.shape[1:] == (grams.width * (grams.width + 1) // 2,), "a Gram matrix of another width")
    shown = grams.rows >= max(min_rows, ROWS_A_GRAM_COLUMN * grams.width)
    return Grams(_zeroed(grams.rows, shown), grams.width, _zeroed(grams.triangles, shown))


def _levels(levels: Levels, min_rows: int) -> Levels:
    return Levels({level: rows for level, rows in levels.rows.items() if rows >= min_rows})


def _sketch(sketch: Sketch, min_rows: int) -> Sketch:
    shown = sketch.rows >= min_rows
    return Sketch(sketch.parts[shown], sketch.points[shown], sketch.rows[shown])


def _trees(trees: Trees, min_rows: int) -> Trees:
    for tree in trees.by_number.values():
        says_nothing = len(tree.nodes) == 1 and tree.rows[0] == 0
        _require(says_nothing or tree.rows[tree.is_leaf].min() >= min_rows, "a tree with too small a leaf")
    return trees


def _rule_lists(lists: RuleLists, min_rows: int) -> RuleLists:
    for rules, _ in lists.by_number.values():
        _require(bool(np.all(rules[:, 1] >= min_rows)), "a rule that covers too few rows")
    return lists


_SCREENS: dict[type, Callable[[Any, int], Any]] = {
    Counts: _counts,
    Sums: _sums,
    RuleCounts: _rule_counts,
    Grams: _grams,
    Levels: _levels,
    Sketch: _sketch,
    Trees: _trees,
    RuleLists: _rule_lists,
}
