"""From the members' votes and the noise model to each row's verdict."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Judge
from distnoise.engine.verdicts import KEEP, RELABEL, REVIEW, Verdicts
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.methods.committee.noise import weighed
from distnoise.methods.shared.reasons import explain
from distnoise.models.kernel import Array
from distnoise.models.noise.model import NoiseModel, adapted_to_site, posterior

CLEARLY_AHEAD = 0.6
"""The probability that one other class needs for a row to be relabelled."""
PREFERRED = 1.4
"""A row is worth a review when its features alone make another class this many times as likely as its label."""


class CommitteeJudge(Judge, frozen=True):
    model: NoiseModel
    noise: Array
    sampled: bool
    costs: Array | None = None

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        noise = partition.memo("noise", lambda: self._noise_at(partition)) if partition.settings.site else self.noise
        parts = in_blocks(rows, partition.n_classes, at_least=partition.threads)
        blocks = partition.map(lambda part: self._decide(partition, part, noise), parts)
        predicted, scores, actions, priority = map(np.concatenate, zip(*blocks, strict=True))
        reasons = explain(partition, rows, predicted, (actions != KEEP) & (rows.labels >= 0), sampled=self.sampled)
        columns = {} if self.costs is None else {"review_priority": priority}
        return Verdicts(predicted, scores, scores > 0.5, actions, reasons, columns)

    def _noise_at(self, partition: Partition) -> Array:
        blocks = weighed(partition)[:4]
        if not blocks:
            return self.noise
        true_class = np.hstack([self.model.true_class(evidence) for evidence, _ in blocks])
        return adapted_to_site(self.noise, true_class, np.concatenate([labels for _, labels in blocks]))

    def _decide(self, partition: Partition, rows: Rows, noise: Array) -> tuple[Array, Array, Array, Array]:
        labelled, labels, each = rows.labels >= 0, rows.labels.clip(0), np.arange(len(rows))
        prior = self.model.true_class(all_evidence(partition, rows, first_votes(partition, rows)))
        after = posterior(prior, noise, labels)
        others = after.copy()
        others[labels, each] = 0
        # Summing the others, not taking one less the label's own, keeps small scores apart.
        scores = sum(others[1:], start=others[0]).clip(0, 1).astype(np.float64)
        flagged, doubted = scores > 0.5, prior.max(axis=0) > PREFERRED * prior[labels, each]
        relabelled = others.max(axis=0) > CLEARLY_AHEAD
        predicted, priority = labels.copy(), scores
        predicted[doubted | ~labelled] = prior[:, doubted | ~labelled].argmax(axis=0)
        predicted[flagged & labelled] = others[:, flagged & labelled].argmax(axis=0)
        if self.costs is not None:
            expected = np.einsum("kn,kj->jn", after, self.costs)
            cheapest, priority = expected.argmin(axis=0), expected[labels, each]
            worthwhile = (cheapest != labels) & labelled
            relabelled, doubted = flagged & worthwhile, doubted | worthwhile
            predicted = np.where(worthwhile, cheapest, predicted)
        actions = np.where(relabelled, RELABEL, np.where(flagged | doubted, REVIEW, KEEP))
        return predicted, scores, actions, priority
