"""The committee's class probabilities as the measure of overlap, for itself and for methods that have none."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Job
from distnoise.methods.base import NoiseRange
from distnoise.methods.committee.effort import effort_for
from distnoise.methods.committee.noise import find_anchors, pooled_fit, voted_evidence
from distnoise.methods.committee.ridge import pool_ridge
from distnoise.methods.shared.assessment import Block, MeasureOverlap, assess, request_terms
from distnoise.methods.shared.forests import Emphasis, pool_forests
from distnoise.models.noise.anchors import starting_model
from distnoise.models.noise.fitting import fit_noise_model
from distnoise.models.noise.model import NoiseModel, starting_weights
from distnoise.models.noise.rarity import class_emphasis

QUICK_REPEATS, QUICK_HYPERPLANES, QUICK_RIDGE_ROWS = 6, 64, 30_000
"""Weaker models see more overlap, so a small committee errs toward a wider range and fewer changes."""


class MeasureCommitteeOverlap(MeasureOverlap, frozen=True):
    model: NoiseModel

    def blocks(self, partition: Partition) -> Iterator[Block]:
        for evidence, block in voted_evidence(partition):
            yield Block(self.model.true_class(evidence), block.rows.labels, block.rows.trusted, block.weights)


def small_committee(job: Job) -> MeasureCommitteeOverlap:
    """Fit a forest and ridge regression, without boosting. The request carries their noise model."""
    features, emphasis = len(job.encoding.features), class_emphasis(job.class_counts)
    job.publish(Emphasis(emphasis))
    forest = effort_for(int(job.class_counts.sum()), features, len(job.classes), len(job.partitions), job.copies).forest
    pool_forests(job, [replace(forest, repeats=min(forest.repeats, QUICK_REPEATS))])
    members = 1 + pool_ridge(job, np.ones(features), hyperplanes=QUICK_HYPERPLANES, most_rows=QUICK_RIDGE_ROWS)
    members += bool(job.runner.probability_classes)
    anchors = find_anchors(job, members)
    start = starting_model(anchors.counts, anchors.labels, starting_weights(members, emphasis.max()), emphasis)
    model, _ = fit_noise_model(start, lambda model: pooled_fit(job, model), anchors.labels.sum() / emphasis.max())
    return MeasureCommitteeOverlap(*request_terms(job, model.matrices[0]), model)


def assess_by_small_committee(job: Job) -> NoiseRange:
    return assess(job, small_committee(job), scales_scores=False)
