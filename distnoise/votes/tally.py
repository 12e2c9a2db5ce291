"""The vote model fitted to the gathered votes, and what it makes of each."""

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.votes import Votes, fit_consensus, with_known
from distnoise.votes.ballots import Ballots

SURE, SURE_FOR_ONLY_VOTE = 0.95, 0.8
"""The probability that another class needs for a vote to be relabelled. Several votes, unlike one, can err together."""
FEWEST_SUPPORTERS = 2


class Tally:
    """Its own arrays have an entry for each cell that holds a vote. Those of `votes` leave out the repeated ones."""

    def __init__(self, ballots: Ballots, n_classes: int) -> None:
        self.ballots = ballots
        self.rows, self.columns = cells = np.nonzero(ballots.labels >= 0)
        self.items, self.labels, annotators = ballots.items[self.rows], ballots.labels[cells], ballots.annotators[cells]
        n_items, unnamed = len(ballots.known), len(ballots.annotator_names)
        # Votes that name no annotator are taken to be different people's.
        voters = np.where(annotators == unnamed, unnamed + np.arange(len(annotators)), annotators)
        triples = (voters * n_items + self.items) * n_classes + self.labels
        _, distinct, self.counted = np.unique(triples, return_index=True, return_inverse=True)
        self.votes = Votes(
            self.items[distinct], annotators[distinct], self.labels[distinct], n_items, unnamed + 1, n_classes
        )
        self.has_second_votes = bool(self.votes.tallies.sum(axis=0).max() > 1)
        self.disagreement = float(1 - self.votes.tallies.max(axis=0).sum() / len(distinct))
        """The share of the votes that must be wrong, whichever classes are the true ones."""

        self.consensus = fit_consensus(self.votes, ballots.from_features, ballots.known)
        self.beliefs = with_known(self.consensus.beliefs, ballots.known)
        # A decided vote keeps the score that the model gives it, which is what a calibration learns from.
        others = np.where(ballots.decided[cells], self.consensus.beliefs[:, self.items], self.beliefs[:, self.items])
        self.leads = others.argmax(axis=0) == self.labels
        others[self.labels, np.arange(len(self.labels))] = -1
        self.runner_up, self._runner_up_probability = others.argmax(axis=0), others.max(axis=0)
        self.scores = others.clip(0).sum(axis=0).clip(max=1)
        self.support = self.votes.tallies[self.runner_up, self.items]

    def safe_to_relabel(self, safe_by_features: Array | None) -> Array:
        """Where the item is known. Or where another class is sure, and has a majority or stands apart by features."""
        votes = self.votes.tallies.sum(axis=0)[self.items]
        plain = (self.support >= FEWEST_SUPPORTERS) & (2 * self.support > votes)
        if safe_by_features is not None:
            # One vote may be a slip. Several that agree may know what the columns do not show.
            alone = self.votes.tallies[self.labels, self.items] == 1
            plain |= alone & safe_by_features[self.runner_up, self.labels]
        sure = self._runner_up_probability > np.where(votes > 1, SURE, SURE_FOR_ONLY_VOTE)
        safe: Array = (plain & sure) | (self.ballots.known[self.items] == self.runner_up)
        return safe
