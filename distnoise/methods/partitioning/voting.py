"""The filter's arithmetic: good rules, error counts, schemes, and how many good rows to set aside."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.trees.rule_lists import JoinedLists

Scheme = Literal["majority", "peer-majority", "non-objection", "consensus"]
Ranking = Literal["confidence", "precision"]
ABSTAIN = -1


def best_rules(lists: Sequence[Array], theta: float, ranking: Ranking) -> Array:
    """Which rules are among the best L of their own list. A list is (rules, 3), as in `RuleList`."""
    most = max(1, round(theta * sum(map(len, lists)) / len(lists)))
    good = []
    for rules in lists:
        _, covered, right = rules.T
        merit = right / covered if ranking == "precision" else assured_precision(covered, right)
        good.append(np.argsort(np.lexsort((-covered, -merit))) < most)
    return np.concatenate(good)


def assured_precision(covered: Array, right: Array) -> Array:
    """Wilson's lower bound at two standard errors. Raw precision would put tiny pure rules first."""
    bound: Array = (right + 2 - 2 * np.sqrt(right * (covered - right) / covered + 1)) / (covered + 4)
    return bound


def rules_above(lists: Sequence[Array], min_precision: float, min_coverage: int) -> Array:
    _, covered, right = np.concatenate(lists).T
    good: Array = (right / covered >= min_precision) & (covered >= min_coverage)
    return good


@dataclass(frozen=True)
class Ballot:
    """One round's votes on some rows."""

    rules: Array
    """(subsets, rows) the first rule that matched."""
    votes: Array
    """(subsets, rows) its class, or ABSTAIN if there was none or it is not good."""
    local_errors: Array
    global_errors: Array
    agreeing: Array

    def take(self, rows: Array) -> "Ballot":
        return Ballot(*(array[..., rows] for array in vars(self).values()))

    def flags(self, scheme: Scheme) -> Array:
        subsets, others = len(self.votes), self.global_errors
        enough: Array
        match scheme:
            case "majority":
                enough = 2 * (1 + others) > subsets
            case "peer-majority":
                enough = others >= (subsets - 1) // 2 + 1
            case "non-objection":
                enough = (self.agreeing == 0) & (others >= 1)
            case "consensus":
                enough = others == subsets - 1
        flagged: Array = enough & (self.local_errors == 1)
        return flagged

    @property
    def undisputed(self) -> Array:
        good: Array = self.local_errors + self.global_errors == 0
        return good


def vote(book: JoinedLists, good: Array, codes: Array, rows: Array, labels: Array, own_subsets: Array) -> Ballot:
    """Vote on these `rows` of `codes`. `labels` and `own_subsets` have an entry for each of `rows`."""
    rules = book.first_matches(codes, rows)
    votes = np.r_[np.where(good, book.classes, ABSTAIN), ABSTAIN].astype(np.int16)[rules]
    cast = (votes != ABSTAIN) & (labels >= 0)
    errors = cast & (votes != labels)
    local = errors[own_subsets, np.arange(len(rows))].astype(np.int32)
    disputing = errors.sum(axis=0, dtype=np.int32)
    return Ballot(rules, votes, local, disputing - local, cast.sum(axis=0, dtype=np.int32) - disputing)


def backers(votes: Array) -> Array:
    """For each of the (subsets, rows) votes, how many subsets cast the same on that row; 0 if none is."""
    counts: Array = np.array([(votes == own).sum(axis=0) for own in votes]) * (votes != ABSTAIN)
    return counts


def set_aside_quotas(flagged: int, good: Array, share: float) -> Array:
    """How many of each class's `good` rows leave the later rounds: equally many, while a class lasts."""
    left = float(min(flagged, round(share * good.sum())))
    quotas = np.zeros(len(good))
    for done, label in enumerate(np.argsort(good, kind="stable")):
        quotas[label] = min(good[label], left / (len(good) - done))
        left -= quotas[label]
    return quotas
