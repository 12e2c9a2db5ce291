"""Each item's true class from its votes: Dawid and Skene's model, with class probabilities from the item's features.

    p(true class | item) ∝ exp(weight * log p(class | features) + bias) * product of confusion[annotator, true, vote]

An annotator's confusion matrix is shrunk toward everyone's, with the errors scaled to that annotator's accuracy. A vote
is weighed by the matrix that the annotator's other votes give, so that it never vouches for itself.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distnoise.models.kernel import Array

# The constants below were chosen on the sets of benchmarks/votes.py.
ACCURACY_VOTES = 20.0
"""An annotator starts with this many votes at everyone's accuracy."""
CONFUSION_VOTES = 3.0
"""Each row of an annotator's matrix starts with this many votes for each class, spread as their accuracy suggests."""
START_VOTES, START_ACCURACY = 5.0, 0.8
"""Each row of everyone's matrix starts with these. They keep the classes from swapping names in a small table."""
FEATURE_FLOOR = 0.002
"""Added to the features' probabilities, so that enough votes can outweigh them."""
FEATURE_WEIGHT, WEIGHT_SPREAD = 1.5, 0.3
"""The prior on the features' weight. It lies above 1, since models learnt from noisy votes are too unsure."""
LEAST_CONFIDENCE = 0.4
"""People err together on a hard item, which the model does not know. So its log-odds are scaled down in the end: not
at all for one vote, and toward this factor for many. That changes no item's class."""
MOST_STEPS, SETTLED = 40, 2e-4
"""The fit ends once the items' probabilities move less than this on average."""
TINY = 1e-9


@dataclass(frozen=True)
class Votes:
    """An entry for each vote. Items, annotators and classes are numbered from 0."""

    items: Array
    annotators: Array
    labels: Array
    n_items: int
    n_annotators: int
    n_classes: int

    @cached_property
    def tallies(self) -> Array:
        """(classes, items) votes."""
        cells = self.labels.astype(np.int64) * self.n_items + self.items
        return np.bincount(cells, minlength=self.n_classes * self.n_items).reshape(self.n_classes, -1)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Each `annotator * classes + label` that occurs, and each vote's place among those."""
        return np.unique(self.annotators.astype(np.int64) * self.n_classes + self.labels, return_inverse=True)

    def by_annotator(self, values: Array | None = None) -> Array:
        return np.bincount(self.annotators, values, self.n_annotators)


@dataclass(frozen=True)
class Consensus:
    beliefs: Array
    """(classes, items) probabilities of the true class, from votes and features alone."""
    if_independent: Array
    """For each vote, the probability that it is right if annotators err independently."""
    foretold: Array
    """For each vote, how likely its annotator was to give that label, by all else that is known."""
    confusion: Array
    """(true class, given label) over all annotators."""


def fit_consensus(votes: Votes, from_features: Array | None, known: Array) -> Consensus:
    """`from_features` is (classes, items), from models that saw none of the item's votes.

    `known` has each item's true class, or -1. Such items teach the model, which still says what it makes of them.
    """
    evidence = np.zeros(votes.tallies.shape) if from_features is None else np.log(from_features + FEATURE_FLOOR)
    beliefs = _softmax(evidence + votes.tallies * np.log(START_ACCURACY / (1 - START_ACCURACY) * (votes.n_classes - 1)))
    weight, biases = FEATURE_WEIGHT, np.zeros((votes.n_classes, 1))
    for _ in range(MOST_STEPS):
        taught = with_known(beliefs, known)
        weight, biases = _refit_prior(evidence, weight, biases, taught)
        confusion, likelihoods = _likelihoods(votes, taught)
        log_odds = weight * evidence + biases + _sums(votes.items, np.log(likelihoods), votes.n_items)
        # Half steps, since all items move at once and two of them could chase each other.
        step = (_softmax(log_odds) - beliefs) / 2
        beliefs += step
        if np.abs(step).sum(axis=0).mean() < SETTLED:
            break
    caution = LEAST_CONFIDENCE + (1 - LEAST_CONFIDENCE) / votes.tallies.sum(axis=0).clip(1)
    beliefs = _softmax(log_odds * caution)
    before = _softmax((log_odds[:, votes.items] - np.log(likelihoods)) * caution[votes.items])
    if_independent = _softmax(log_odds)[votes.labels, votes.items]
    return Consensus(beliefs, if_independent, (before * likelihoods).sum(axis=0), confusion)


def with_known(beliefs: Array, known: Array) -> Array:
    return np.where(known < 0, beliefs, np.arange(len(beliefs))[:, None] == known)


def _softmax(log_odds: Array) -> Array:
    odds: Array = np.exp(log_odds - log_odds.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds


def _sums(groups: Array, by_class: Array, n_groups: int) -> Array:
    """(classes, groups) from (classes, votes)."""
    return np.array([np.bincount(groups, values, n_groups) for values in by_class])


def _refit_prior(evidence: Array, weight: float, biases: Array, beliefs: Array) -> tuple[float, Array]:
    """One step toward the features' weight and the classes' biases that foretell `beliefs` best."""
    prior = _softmax(weight * evidence + biases)
    centred = evidence - (prior * evidence).sum(axis=0)
    slope = (beliefs * centred).sum() + (FEATURE_WEIGHT - weight) / WEIGHT_SPREAD**2
    curvature = (prior * centred**2).sum() + 1 / WEIGHT_SPREAD**2
    wanted, expected = (own.sum(axis=1, keepdims=True) + 1 for own in (beliefs, prior))
    return max(0.0, weight + float(slope / curvature)), biases + np.log(wanted / expected)


def _likelihoods(votes: Votes, beliefs: Array) -> tuple[Array, Array]:
    """Everyone's confusion matrix, and (classes, votes): how likely each vote is if that class is the true one."""
    n_classes, of_vote = votes.n_classes, beliefs[:, votes.items]
    start = np.where(np.eye(n_classes), START_ACCURACY, (1 - START_ACCURACY) / (n_classes - 1))
    confusion = _sums(votes.labels, of_vote, n_classes) + START_VOTES * start
    confusion /= confusion.sum(axis=1, keepdims=True)

    right = of_vote[votes.labels, np.arange(len(votes.labels))]
    everyone = (right.sum() + START_VOTES * START_ACCURACY) / (len(right) + START_VOTES)
    others_right, others = (votes.by_annotator(own)[votes.annotators] - own for own in (right, np.ones(len(right))))
    accuracy = (others_right + ACCURACY_VOTES * everyone) / (others + ACCURACY_VOTES)
    error_odds = (1 - accuracy) / accuracy * everyone / (1 - everyone)
    kept = np.diag(confusion)[:, None]
    expected = np.where(np.arange(n_classes)[:, None] == votes.labels, kept, confusion[:, votes.labels] * error_odds)
    expected /= kept + (1 - kept) * error_odds

    pairs, pair = votes.pairs
    same_label = _sums(pair, of_vote, len(pairs))[:, pair] - of_vote
    any_label = _sums(votes.annotators, of_vote, votes.n_annotators)[:, votes.annotators] - of_vote
    strength = CONFUSION_VOTES * n_classes
    return confusion, (same_label.clip(0) + strength * expected + TINY) / (any_label + strength)


def annotator_quality(votes: Votes, right: Array, if_independent: Array) -> tuple[Array, Array, Array]:
    """Each annotator's share of right votes, and the ends of its range. `right` has each vote's probability.

    The range is Agresti and Coull's, widened for the doubt about each vote and about how far people err together.
    """
    counted = votes.by_annotator()
    padded = counted + 4
    centre = (votes.by_annotator(right) + 2) / padded
    margin = 1.96 * np.sqrt(centre * (1 - centre) / padded + votes.by_annotator(right * (1 - right)) / padded**2)
    margin += np.abs(votes.by_annotator(if_independent - right)) / padded
    return votes.by_annotator(right) / counted.clip(1), (centre - margin).clip(0), (centre + margin).clip(max=1)


def typical_confusions(votes: Votes, beliefs: Array) -> tuple[Array, Array, Array, Array]:
    """Each annotator's commonest error: the true class, the label, its expected votes, and their share of the class."""
    (pairs, pair), of_vote = votes.pairs, beliefs[:, votes.items]
    annotators, labels = np.divmod(pairs, votes.n_classes)
    errors = _sums(pair, of_vote, len(pairs))
    errors[labels, np.arange(len(pairs))] = 0
    order = np.lexsort((-errors.max(axis=0), annotators))
    worst = order[np.flatnonzero(np.diff(annotators[order], prepend=-1))]
    true, count = errors.argmax(axis=0)[worst], errors.max(axis=0)[worst]
    seen = _sums(votes.annotators, of_vote, votes.n_annotators)[true, annotators[worst]]
    return true, labels[worst], count, count / (seen + TINY)
