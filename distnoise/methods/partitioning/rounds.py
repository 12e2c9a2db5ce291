"""What a partition does in each round. A row's fate follows from the rules, its cells and its id alone."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Counts, RuleLists
from distnoise.methods.partitioning.subsets import Subsets
from distnoise.methods.partitioning.voting import ABSTAIN, Ballot, Scheme, backers, vote
from distnoise.methods.shared import privacy
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.trees.rule_induction import induce_rules
from distnoise.models.trees.rule_lists import JoinedLists, RuleList

SUBSET_ROWS = 25_000
"""A larger subset induces its rules from this many of its rows."""


class RoundRules(Fact, frozen=True):
    number: int
    lists: list[tuple[Array, Array]]
    """One for each subset. The rules that are not good stay in, since they mask later ones."""
    good: Array
    scheme: Scheme

    def book(self, partition: Partition) -> JoinedLists:
        return partition.model(("rule book", self.number), lambda: JoinedLists(self.lists))

    def ballot(self, partition: Partition, rows: Rows, active: Array) -> Ballot:
        own_subsets = partition.fact(Subsets).own_subsets(partition, rows.keys[active], self.number)
        return vote(self.book(partition), self.good, rows.codes, active, rows.labels[active], own_subsets)


class SetAside(Fact, frozen=True):
    """For each class, the chance that an undisputed row leaves after this round."""

    number: int
    chances: Array

    def leaving(self, rows: Rows, active: Array, undisputed: Array) -> Array:
        labels = rows.labels[active]
        drawn = hashing.uniform(rows.ids[active], "set aside", self.number) < self.chances[labels.clip(0)]
        leaving: Array = undisputed & drawn & (labels >= 0)
        return leaving


@dataclass(frozen=True)
class _Outcome:
    active: Array
    flagged: Array
    undisputed: Array


def _outcome(partition: Partition, number: int) -> _Outcome:
    def compute() -> _Outcome:
        rules, active = partition.facts(RoundRules)[number], _active(partition, number)
        ballot = rules.ballot(partition, partition.sample, active)
        return _Outcome(active, ballot.flags(rules.scheme), ballot.undisputed)

    return partition.memo(("round", number), compute)


def _active(partition: Partition, number: int) -> Array:
    """The positions of the sample's rows that are still there when this round starts."""
    if number == 0:
        return np.arange(len(partition.sample))
    last = _outcome(partition, number - 1)
    aside = partition.facts(SetAside)[number - 1].leaving(partition.sample, last.active, last.undisputed)
    return last.active[~(last.flagged | aside)]


class InduceRules(Request[RuleLists], frozen=True):
    stage = "induce rules"
    number: int

    def answer(self, partition: Partition) -> RuleLists:
        layout = partition.fact(Subsets)
        # A store's shards share its subsets out, and each subset draws on all the shards.
        subsets = layout.of(partition)[partition.shard :: partition.store.shards]
        if not subsets:
            return RuleLists({})
        shards = [replace(partition, shard=shard) for shard in range(partition.store.shards)]
        samples = [(shard.sample, _active(shard, self.number)) for shard in shards]
        own_subsets = [layout.own_subsets(partition, rows.keys[active], self.number) for rows, active in samples]

        def induce(subset: int) -> RuleList:
            parts = []
            for (rows, active), subset_of in zip(samples, own_subsets, strict=True):
                own, most = active[subset_of == subset], SUBSET_ROWS // len(shards)
                if len(own) > most:
                    own = np.sort(partition.random("subset", self.number, subset).choice(own, most, replace=False))
                parts.append((rows.codes[own], rows.labels[own]))
            codes, labels = map(np.concatenate, zip(*parts, strict=True))
            return induce_rules(codes, labels, partition.encoding.is_category, privacy.smallest_group(partition))

        return RuleLists(dict(zip(subsets, partition.map(induce, subsets), strict=True)))


class FlagCounts(TypedDict):
    flagged: Counts
    undisputed_by_class: Counts


class CountVotes(Request[FlagCounts], frozen=True):
    stage = "vote"
    number: int

    def answer(self, partition: Partition) -> FlagCounts:
        outcome = _outcome(partition, self.number)
        good = partition.sample.labels[outcome.active[outcome.undisputed]]
        by_class = Counts(np.bincount(good, minlength=partition.n_classes))
        return {"flagged": Counts.of(outcome.flagged.sum()), "undisputed_by_class": by_class}


class Accuracy(TypedDict):
    right: Counts
    given: Counts
    predicted: Counts


class CheckSignal(Request[Accuracy], frozen=True):
    """How well the first round's rules predict the labels of rows outside their own subset."""

    stage = "vote"

    def answer(self, partition: Partition) -> Accuracy:
        sample, each = partition.sample, np.arange(min(len(partition.sample), SUBSET_ROWS))
        rows = each if len(each) == len(sample) else np.argpartition(sample.ids, len(each))[each]
        votes = partition.facts(RoundRules)[0].ballot(partition, sample, rows).votes
        votes[partition.fact(Subsets).own_subsets(partition, sample.keys[rows], 0), each] = ABSTAIN
        predicted = votes[backers(votes).argmax(axis=0), each]
        given, predicted = sample.labels[rows][predicted != ABSTAIN], predicted[predicted != ABSTAIN]
        return {
            "right": Counts.of(np.sum(given == predicted)),
            "given": Counts(np.bincount(given, minlength=partition.n_classes)),
            "predicted": Counts(np.bincount(predicted, minlength=partition.n_classes)),
        }
