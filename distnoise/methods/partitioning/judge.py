"""Verdicts for any row, by replaying the rounds until it is flagged or set aside."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Judge
from distnoise.engine.verdicts import KEEP, REMOVE, REVIEW, Verdicts, reasons_for
from distnoise.methods.partitioning.rounds import RoundRules, SetAside
from distnoise.methods.partitioning.voting import ABSTAIN, Ballot, backers
from distnoise.methods.shared.reasons import rule_writer
from distnoise.models.kernel import Array
from distnoise.table.features.wording import describe_counts


class ReplayRounds(Judge, frozen=True):
    commonest: int

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        labels, count = rows.labels, len(rows)
        verdicts = Verdicts(
            np.where(labels >= 0, labels, self.commonest),
            np.zeros(count),
            np.zeros(count, bool),
            np.full(count, KEEP),
            np.full(count, "", object),
            {name: np.zeros(count, np.int32) for name in ("local_errors", "global_errors")},
        )
        active, asides = np.arange(count), partition.facts(SetAside)
        for rules in partition.facts(RoundRules):
            ballot = rules.ballot(partition, rows, active)
            flagged = ballot.flags(rules.scheme)
            if rules.number < len(asides):
                predicted = (labels[active] < 0) & (ballot.votes != ABSTAIN).any(axis=0)
                leaving = flagged | predicted | asides[rules.number].leaving(rows, active, ballot.undisputed)
            else:
                leaving = np.ones(len(active), bool)
            # The defaults above already fit a labelled row that nobody disputes.
            told = np.flatnonzero(leaving & (~ballot.undisputed | (labels[active] < 0)))
            _record(verdicts, active[told], labels, partition, rules, ballot.take(told))
            active = active[~leaving]
        return verdicts


def _record(
    verdicts: Verdicts, at: Array, labels: Array, partition: Partition, rules: RoundRules, ballot: Ballot
) -> None:
    """Enter the outcome of the last round that these rows took part in."""
    book, votes, subsets = rules.book(partition), ballot.votes, len(ballot.votes)
    flagged, errors = ballot.flags(rules.scheme), ballot.local_errors + ballot.global_errors
    # Its own subset may have learnt the same mistake, as when one site mislabels a whole region.
    shielded = (ballot.local_errors == 0) & (2 * ballot.global_errors > subsets)

    against = (votes != ABSTAIN) & (votes != labels[at])
    trust = np.r_[(book.right + 1) / (book.covered + 2), 0][ballot.rules] * against
    backing = backers(votes) * against
    best, each = (backing + trust).argmax(axis=0), np.arange(len(at))
    overruled = flagged | (backing[best, each] > ballot.agreeing)

    classes, writer = partition.classes, rule_writer(partition)
    texts: dict[int, str] = partition.model(("rule texts", rules.number), dict)

    def describe(cause: int) -> str:
        rule, disputing = divmod(cause, subsets + 1)
        if rule not in texts:
            text, label = writer.describe(book.conditions(rule)), classes[book.classes[rule]]
            texts[rule] = describe_counts(text, label, book.right[rule], book.covered[rule], sampled=True)
        return f"{texts[rule]}; disputed by {disputing} of {subsets} subsets"

    causes = ballot.rules[best, each].astype(np.int64) * (subsets + 1) + errors
    reasons = reasons_for(causes, flagged | shielded, describe)
    reasons[shielded] += ", but not by its own"
    verdicts.predicted[at[overruled]] = votes[best, each][overruled]
    verdicts.scores[at] = (flagged + trust.sum(axis=0) / subsets) / 2
    verdicts.flagged[at], verdicts.reasons[at] = flagged, reasons
    verdicts.actions[at] = np.select([flagged, shielded], [REMOVE, REVIEW], KEEP)
    verdicts.columns["local_errors"][at] = ballot.local_errors
    verdicts.columns["global_errors"][at] = ballot.global_errors
