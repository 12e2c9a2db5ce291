"""From the members' votes and the noise model to each row's verdict."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.messages import Judge
from distnoise.engine.verdicts import KEEP, RELABEL, REVIEW, Verdicts
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.methods.committee.noise import weighed
from distnoise.methods.committee.text import is_only_text, word_reasons
from distnoise.methods.shared.reasons import NO_RULE, explain, regions
from distnoise.methods.slices.noise import SliceNoise, in_slices, slice_reasons
from distnoise.models.kernel import Array
from distnoise.models.noise.model import NoiseModel, adapted_to_site, class_totals, posterior
from distnoise.models.noise.overlap import ScoreScale

PROBABILITY = "probability_"
"""Before a class's name, it makes a column of the verdicts: what the other columns say, without the label."""
CLEARLY_AHEAD = 0.6
"""The probability that one other class needs for a row to be relabelled."""


class CommitteeJudge(Judge, frozen=True):
    model: NoiseModel
    noise: Array
    sampled: bool
    costs: Array | None = None
    names_words: bool = False
    class_probabilities: bool = False

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        noise = partition.memo("noise", lambda: self._noise_at(partition)) if partition.settings.site else self.noise
        parts = in_blocks(rows, partition.n_classes, at_least=partition.threads)
        blocks = partition.map(lambda part: self._decide(partition, part, noise), parts)
        predicted, runner_up, scores, actions, priority, by_class = map(np.concatenate, zip(*blocks, strict=True))
        wanted, reasons = (actions != KEEP) & (rows.labels >= 0), np.full(len(rows), "", object)
        reasons[wanted] = self.reasons(partition, rows.take(wanted), predicted[wanted])
        if partition.facts(SliceNoise):
            reasons += slice_reasons(partition, rows, wanted)
        columns = {} if self.costs is None else {"review_priority": priority}
        columns |= {"runner_up": runner_up.astype(np.int16), "region": regions(partition, rows)}
        if self.class_probabilities:
            columns |= {PROBABILITY + name: own for name, own in zip(partition.classes, by_class.T, strict=True)}
        return Verdicts(predicted, scores, scores > 0.5, actions, reasons, columns)

    def reasons(self, partition: Partition, rows: Rows, other: Array) -> Array:
        """The words that count. A rule stands in where they do not speak for `other`, and other columns may."""
        words, leads = np.full(len(rows), "", object), np.zeros(len(rows))
        if self.names_words and len(rows):
            words, leads = word_reasons(partition, rows, other)
        by_rule = (words == "") | ((leads <= 0) & (not is_only_text(partition.encoding)))
        rules = explain(partition, rows, other, by_rule, sampled=self.sampled)
        return np.where(by_rule & ((rules != NO_RULE) | (words == "")), rules, words)

    def _noise_at(self, partition: Partition) -> Array:
        blocks = weighed(partition)[:4]
        if not blocks:
            return self.noise
        true_class = np.hstack([self.model.true_class(evidence) for evidence, _ in blocks])
        return adapted_to_site(self.noise, true_class, np.concatenate([labels for _, labels in blocks]))

    def _decide(self, partition: Partition, rows: Rows, noise: Array) -> tuple[Array, ...]:
        labelled, labels, each = rows.labels >= 0, rows.labels.clip(0), np.arange(len(rows))
        prior = self.model.true_class(all_evidence(partition, rows, first_votes(partition, rows)))
        after = posterior(prior, noise, labels)
        by_class, changeable = prior.T[:, : len(prior) * self.class_probabilities].copy(), None
        if partition.facts(SliceNoise):
            # A slice can add flags, but no change that the whole table would not make.
            ahead, (prior, after, unsystematic) = after > CLEARLY_AHEAD, in_slices(partition, rows, prior)
            changeable = ahead & unsystematic
        others = after.copy("K")
        others[labels, each] = 0
        # Summing the others, not taking one less the label's own, keeps small scores apart.
        scale = partition.fact(Assessment).scale or ScoreScale()
        scores = scale.scores(class_totals(others).clip(0, 1).astype(np.float64))
        flagged, runner_up, priority = scores > 0.5, others.argmax(axis=0), scores
        # Where a label records an event, a surprise is no reason to look at it.
        doubted = flagged | ((scale.lean(scores) > 0) & (scale.chosen >= scale.random))
        relabelled = flagged & (others[runner_up, each] > CLEARLY_AHEAD)
        predicted = np.where(doubted, runner_up, labels).astype(labels.dtype)
        predicted[~labelled] = prior[:, ~labelled].argmax(axis=0)
        if self.costs is not None:
            expected = np.einsum("kn,kj->jn", after, self.costs)
            cheapest, priority = expected.argmin(axis=0), expected[labels, each]
            worthwhile = (cheapest != labels) & labelled
            relabelled, doubted = flagged & worthwhile, doubted | worthwhile
            predicted = np.where(worthwhile, cheapest, predicted)
        if changeable is not None:
            relabelled &= changeable[predicted, each]
        actions = np.where(relabelled, RELABEL, np.where(doubted, REVIEW, KEEP))
        return predicted, runner_up, scores, actions, priority, by_class
