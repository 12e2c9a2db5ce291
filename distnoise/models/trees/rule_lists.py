"""Ordered lists of rules that may overlap, and the first rule of a list that each row meets."""

from collections.abc import Sequence

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.trees.tree import Condition

RuleList = tuple[Array, Array]
"""(rules, 3) of class, rows covered and rows right; (conditions, 5) of rule, feature, low, high, inside."""
NO_RULE = -1
BLOCK_ROWS = 2048


def no_rules() -> RuleList:
    return np.empty((0, 3), np.int64), np.empty((0, 5), np.int64)


class JoinedLists:
    """Several lists laid end to end. Rule `i` of list `k` is number `starts[k] + i`."""

    def __init__(self, lists: Sequence[RuleList]) -> None:
        self.starts = np.cumsum([0, *(len(rules) for rules, _ in lists)])
        self.classes, self.covered, self.right = np.concatenate([rules for rules, _ in lists]).T
        owners = np.concatenate([own[:, 0] + start for (_, own), start in zip(lists, self.starts, strict=False)])
        self._first_condition = np.searchsorted(owners, np.arange(self.starts[-1] + 1))
        self._conditions = np.concatenate([own[:, 1:] for _, own in lists]).astype(np.int64)
        self._features, place = np.unique(self._conditions[:, 0], return_inverse=True)
        self._tests = np.column_stack([place, self._conditions[:, 1:]])

    def conditions(self, rule: int) -> list[Condition]:
        own = self._conditions[self._first_condition[rule] : self._first_condition[rule + 1]]
        return [Condition(feature, low, high, bool(inside)) for feature, low, high, inside in own.tolist()]

    def first_matches(self, codes: Array, rows: Array) -> Array:
        """(lists, rows) the first rule of each list that these rows of `codes` meet, or NO_RULE."""
        if not ((self._features >= 0) & (self._features < codes.shape[1])).all():
            raise ValueError("A rule names a feature that the rows do not have.")
        matches = np.full((len(self.starts) - 1, len(rows)), NO_RULE, np.int32)
        scratch = np.empty((len(self._features), BLOCK_ROWS + 64), np.uint8), np.empty(BLOCK_ROWS, np.uint8)
        _match(codes, rows, self._features, self._tests, self._first_condition, self.starts, matches, *scratch)
        return matches


@kernel
def _match(
    codes: Array,
    rows: Array,
    features: Array,
    tests: Array,
    first_test: Array,
    starts: Array,
    matches: Array,
    columns: Array,
    meets: Array,
) -> None:
    """A block of rows is turned into columns, so that each condition is tested on many rows at once."""
    for start in range(0, len(rows), BLOCK_ROWS):
        size = min(BLOCK_ROWS, len(rows) - start)
        for i in range(size):
            row = codes[rows[start + i]]
            for place in range(len(features)):
                columns[place, i] = row[np.uint64(features[place])]
        for number in range(len(starts) - 1):
            matched = matches[number, start : start + size]
            for rule in range(starts[number + 1] - 1, starts[number] - 1, -1):
                for i in range(size):
                    meets[i] = 1
                for test in range(first_test[rule], first_test[rule + 1]):
                    column, low = columns[tests[test, 0]], np.uint8(tests[test, 1])
                    span, inside = np.uint8(tests[test, 2] - tests[test, 1]), np.uint8(tests[test, 3])
                    for i in range(size):
                        meets[i] &= np.uint8(np.uint8(column[i] - low) > span) ^ inside
                for i in range(size):
                    matched[i] = np.int32(rule) if meets[i] else matched[i]
