"""The verdicts on the votes, as a fact in which each partition looks up its own rows."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.calibration import REVIEW_ABOVE
from distnoise.engine.messages import Judge
from distnoise.engine.verdicts import CONSENSUS, KEEP, RELABEL, REVIEW, Verdicts, row_reasons
from distnoise.methods.shared.reasons import explain, regions
from distnoise.models.kernel import Array
from distnoise.models.noise.overlap import ScoreScale
from distnoise.votes.ballots import as_committee_saw


class VoteJudge(Judge, frozen=True):
    committee_facts: int
    sampled: bool
    ids: Array
    """Of all rows, ascending. The arrays below have an entry for each, or one for each and each label column."""
    items: Array
    scores: Array
    leads: Array
    """Whether the vote's own class is the likeliest. It may be that and still be more likely wrong than right."""
    runner_up: Array
    support: Array
    """The item's votes for the runner-up."""
    safe: Array
    consensus: Array
    """By item, like the arrays below."""
    probability: Array
    votes: Array
    known: Array

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        at = np.searchsorted(self.ids, rows.ids), partition.target
        items, runner_up, labelled = self.items[at[0]], self.runner_up[at], rows.labels >= 0
        scores = (partition.fact(Assessment).scale or ScoreScale()).scores(self.scores[at].astype(np.float64))
        leads = self.leads[at]
        flagged, doubted = (scores > 0.5) & ~leads, scores > REVIEW_ABOVE
        predicted = np.where(labelled, np.where(doubted & ~leads, runner_up, rows.labels), self.consensus[items])
        actions = np.where(flagged & self.safe[at], RELABEL, np.where(doubted, REVIEW, KEEP))
        support, votes, known = self.support[at], self.votes[items], self.known[items]
        reasons = self._tallies(partition, at, doubted & labelled)
        columns = {
            CONSENSUS: self.consensus[items],
            "consensus_probability": self.probability[items],
            "item_number": items,
            "item_votes": votes,
            "runner_up": runner_up,
        }
        if self.committee_facts:
            seen = as_committee_saw(partition, self.committee_facts)
            as_learnt, place = seen.for_method(rows), {name: number for number, name in enumerate(seen.classes)}
            other = np.array([place.get(name, -1) for name in partition.classes])[runner_up]
            by_rule = doubted & (support == 0) & ~known & (as_learnt.labels >= 0) & (other >= 0)
            # The rules count the labels of the first column, which with several is not the one that is judged.
            if len(partition.encoding.targets) == 1:
                reasons[by_rule] = explain(seen, as_learnt, other, by_rule, sampled=self.sampled)[by_rule]
            columns["region"] = regions(seen, as_learnt)
        return Verdicts(predicted, scores, flagged, actions, reasons, columns)

    def reasons(self, partition: Partition, rows: Rows, other: Array) -> Array:
        return self._tallies(partition, (np.searchsorted(self.ids, rows.ids), partition.target), rows.labels >= 0)

    def _tallies(self, partition: Partition, at: tuple[Array, int], wanted: Array) -> Array:
        items, classes = self.items[at[0]], partition.classes

        def describe(other: int, support: int, votes: int, is_known: int) -> str:
            if is_known:
                return f"this item is known to be {classes[other]}"
            evidence = "the other columns and " * bool(self.committee_facts) + "the annotators' records"
            if not support:
                return f"{evidence} point to {classes[other]}"
            tally = f"{support:,} of the item's {votes:,} votes {'is' if support == 1 else 'are'} {classes[other]}"
            return tally if 2 * support > votes else f"{tally}, weighed by {evidence}"

        return row_reasons(wanted, describe, self.runner_up[at], self.support[at], self.votes[items], self.known[items])
