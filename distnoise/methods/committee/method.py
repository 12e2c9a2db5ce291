"""The committee's rounds, in order."""

from typing import Any

import numpy as np

from distnoise.engine.job import Job
from distnoise.errors import InputError, listing
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.committee.boosting import pool_boosting
from distnoise.methods.committee.effort import effort_for
from distnoise.methods.committee.history import describe_history
from distnoise.methods.committee.judge import CommitteeJudge
from distnoise.methods.committee.members import UsersLearner
from distnoise.methods.committee.noise import find_anchors, pooled_fit
from distnoise.methods.committee.overlap import MeasureCommitteeOverlap
from distnoise.methods.committee.ridge import pool_ridge
from distnoise.methods.committee.text import is_only_text, pool_text
from distnoise.methods.shared.assessment import assess, request_terms
from distnoise.methods.shared.checks import SMALLEST_CLASS, beats_chance, spare_tiny_classes
from distnoise.methods.shared.costs import CostTable, cost_matrix
from distnoise.methods.shared.forests import Emphasis, pool_forests
from distnoise.methods.shared.reasons import feature_importance, short_rules
from distnoise.methods.slices.noise import learn_noise_by_slice
from distnoise.models.kernel import Array
from distnoise.models.noise.anchors import one_way_confusion, starting_model
from distnoise.models.noise.fitting import fit_noise_model, separation, without_reward
from distnoise.models.noise.model import Fit, starting_weights
from distnoise.models.noise.rarity import class_emphasis
from distnoise.table.labels.kinds import LABEL_TYPES, Numbers
from distnoise.table.values import spelling_keys

TREES_LAG_BY = 0.1
"""Where the forest is this far behind ridge in accuracy, as on embeddings, boosting is not worth its time."""
TEXT_LAGS_BY = 0.05
"""Where the text member is this far behind the forest, other columns decide, and its words would mislead."""
ONE_WAY_SHARE = 0.2
"""A confusion that the fit did not confirm still orders the doubtful rows, so it keeps this much weight."""
CHEAP_BOOSTING_ROWS = 10_000
"""Up to this size boosting takes so little time that it runs even then."""
IN_SAMPLE_ACCURACY = 0.999
"""Probabilities that agree with this share of the labels have probably seen them."""
IN_SAMPLE_LEAD = 0.02
"""Unless the forest comes this close, which shows that the table is just easy."""
CHANCE_NATS = 6
"""Fitting gains a few nats of likelihood even on shuffled labels."""
WEAK_SIGNAL = 0.06
"""Where the votes explain less of the labels' entropy, overlap and heavy noise look the same."""
WEAK_SEPARATION = 0.27
"""Unless two classes have this separation. More classes need less, as labels far out of place give the noise away."""


class Committee(Method, frozen=True):
    name = "committee"
    label_types = LABEL_TYPES
    learner: Any = None
    """A scikit-learn classifier, as one more member."""
    costs: CostTable | None = None
    class_probabilities: bool = False
    """Whether the verdicts get a column for each class."""

    def require_fitting(self, job: Job) -> None:
        """Raise if a parameter does not fit the kind of label."""
        for_classes = self.costs is not None or self.learner is not None or self.class_probabilities
        if (kind := job.label.kind).is_ordered and (for_classes or job.runner.probability_classes):
            raise InputError(f"Costs, class probabilities and a learner are for classes. This label is a {kind.noun}.")

    def learn(self, job: Job) -> Findings:
        self.require_fitting(job)
        if isinstance(job.label.kind, Numbers):
            return self._learn(job, 0, None, job.class_counts)
        costs = None if self.costs is None else cost_matrix(self.costs, job.classes)
        users_members = self._add_users_members(job)
        if np.count_nonzero(job.class_counts >= SMALLEST_CLASS) < 2:
            return cannot_judge(job, f"fewer than two classes have {SMALLEST_CLASS} rows")
        spare_tiny_classes(job)
        # Each mistyped label makes a class, whose empty cells would pass for a sign that there is little noise.
        learnt = np.flatnonzero(job.class_counts >= SMALLEST_CLASS)
        if len(learnt) == len(job.classes):
            return self._learn(job, users_members, costs, job.class_counts)
        cells = np.ix_(learnt, learnt)
        costs = None if costs is None else costs[cells]
        findings = self._learn(job.narrowed_to(learnt), users_members, costs, job.class_counts)
        if findings.noise_matrix is not None:
            whole = np.eye(len(job.classes), dtype=np.float32)
            whole[cells], findings.noise_matrix = findings.noise_matrix, whole
        return findings

    def _learn(self, job: Job, users_members: int, costs: Array | None, all_classes: Array) -> Findings:
        if job.label.kind.is_ordered:
            from distnoise.methods.committee.numbers.learning import learn_ordered

            return learn_ordered(job, all_classes)
        rows, n_features = int(job.class_counts.sum()), len(job.encoding.features)
        effort = effort_for(rows, n_features, len(job.classes), len(job.partitions), job.copies)

        emphasis = class_emphasis(job.class_counts)
        job.publish(Emphasis(emphasis))
        pool_forests(job, [effort.forest, short_rules(job)])
        texts, ridges = pool_text(job), 0
        # On text alone, ridge and boosting see only the commonest words, and mostly learn the errors from them.
        if not (text_alone := texts and is_only_text(job.encoding)):
            importance = feature_importance(job)
            ridges = pool_ridge(job, importance, hyperplanes=effort.hyperplanes, most_rows=effort.ridge_rows)
        members = 1 + ridges + texts + users_members
        anchors = find_anchors(job, members)
        (of_forest,), of_ridges, of_text, of_users = np.split(anchors.accuracies, np.cumsum([1, ridges, texts]))
        if job.runner.probability_classes and of_users[0] > IN_SAMPLE_ACCURACY > of_forest + IN_SAMPLE_LEAD:
            job.warn("The probabilities agree with every label. If they are not out-of-fold, they hide the wrong ones.")
        trees_lag = max([*of_ridges, *of_text]) - of_forest > TREES_LAG_BY
        boosting = None if text_alone or (trees_lag and rows > CHEAP_BOOSTING_ROWS) else effort.boosting
        weights = starting_weights(members + (boosting is not None), emphasis.max())
        start = starting_model(anchors.counts, anchors.labels, weights, emphasis)
        one_way = one_way_confusion(anchors.counts)
        if boosting is not None:
            pool_boosting(job, boosting, _at_least(start.matrices[1], one_way, 1.0))
        model, fit = fit_noise_model(start, lambda model: pooled_fit(job, model), anchors.labels.sum() / emphasis.max())
        if cause := _lack_of_signal(fit, anchors.labels):
            return cannot_judge(job, cause)

        noise = _at_least(model.matrices[0], one_way, ONE_WAY_SHARE)
        noise_range = assess(job, MeasureCommitteeOverlap(*request_terms(job, noise), model), scales_scores=True)
        learn_noise_by_slice(job, model, noise)
        names_words = bool(texts and of_text[0] > of_forest - TEXT_LAGS_BY)
        describe_history(job, all_classes, fit.mass / fit.mass.sum())
        job.publish(CommitteeJudge(model, noise, job.sampled, costs, names_words, self.class_probabilities))
        return Findings(scores_are_probabilities=True, noise_matrix=without_reward(model, fit), noise_range=noise_range)

    def _add_users_members(self, job: Job) -> int:
        if self.learner is not None:
            from distnoise.methods.shared.learners import require_learner

            require_learner(job, self.learner)
            job.publish(UsersLearner(self.learner))
        if brought := list(job.runner.probability_classes):
            _require_all_classes(job, brought)
        return (self.learner is not None) + bool(brought)


def _require_all_classes(job: Job, brought: list[str]) -> None:
    known = set(spelling_keys(brought).to_pylist())
    keys = spelling_keys(job.classes).to_pylist()
    if lacking := [name for name, key in zip(job.classes, keys, strict=True) if key not in known]:
        raise InputError(
            f"The probabilities have no column for the class {listing(lacking)}. Their columns are {listing(brought)}."
        )


def _at_least(noise: Array, errors: Array, share: float) -> Array:
    """Move each cell off the diagonal that lies below `errors` this share of the way up to it."""
    raised: Array = np.subtract(errors, noise, out=np.empty_like(noise))
    np.maximum(raised, 0, out=raised)
    raised *= share
    raised += noise
    np.fill_diagonal(raised, 0)
    # A class keeps its own label at least as often as chance would.
    raised *= np.minimum(1, (1 - 1 / len(raised)) / raised.sum(axis=1, keepdims=True))
    np.fill_diagonal(raised, 1 - raised.sum(axis=1))
    return raised


def _lack_of_signal(fit: Fit, label_counts: Array) -> str | None:
    counts = label_counts[label_counts > 0]
    entropy = -counts @ np.log(counts / counts.sum())
    explained = fit.likelihood + entropy
    if not beats_chance(explained, margin=CHANCE_NATS):
        return "the other columns say nothing about the label"
    if explained < WEAK_SIGNAL * entropy and separation(fit) < WEAK_SEPARATION / np.sqrt(len(counts) - 1):
        return "the other columns say too little about the label to tell wrong labels from chance"
    return None
