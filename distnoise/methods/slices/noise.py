"""The round that gives each slice its own noise, and how the committee's verdicts then use it."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.data.slices import SlicedBy
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import RuleCounts, add
from distnoise.engine.verdicts import reasons_for
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.model import NoiseModel, normalised
from distnoise.models.noise.slices import fit_slices, periods, systematic
from distnoise.table.features.slicing import FIRST_CELL, OTHER, Slicing

MOST_ROWS, MOST_VOTES = 200_000, 2_000_000
"""The rows, and the rows times classes, that are counted. The coordinator's fit reads the counts many times."""
LEVELS, LEVEL_STEP = 48, 0.5
"""A probability is counted as its log-odds against the likeliest class, in so many steps of this size."""
MOST_MATRIX_CELLS = 2_000_000
"""Slices times classes squared. The smallest slices beyond it share one matrix."""
SEPARATE_CLASSES = 20
"""With more classes, periods are cut by the errors of all classes together."""


class SliceNoise(Fact, frozen=True):
    """One for each `--by` column, in order. The arrays after `slice_of` are those of `SliceFit`."""

    is_learnt = False
    slice_of: Array
    """By cell."""
    weights: Array
    matrices: Array
    gains: Array
    is_systematic: Array
    """For each cell of `matrices`."""
    is_noisier: Array
    """By slice: whether it differs from the whole, and for the worse."""


def _shape(n_cells: int, classes: int) -> tuple[int, ...]:
    """A row is counted by its cell, its likeliest class, a rival, their odds, those of all the rest, and its label."""
    return n_cells, classes, classes, LEVELS, LEVELS, classes


class CountVotesBySlice(Request[dict[str, RuleCounts]], frozen=True):
    stage = "slices"
    model: NoiseModel
    share: float

    def answer(self, partition: Partition) -> dict[str, RuleCounts]:
        slicings, classes, sample = (
            [fact.slicing for fact in partition.facts(SlicedBy)],
            partition.n_classes,
            partition.sample,
        )

        def counted(found: Array) -> RuleCounts:
            return RuleCounts(classes, *np.unique(found, return_counts=True), np.zeros(1, np.int64))

        def count(rows: Rows) -> dict[str, RuleCounts]:
            votes = self.model.true_class(all_evidence(partition, rows, first_votes(partition, rows)))
            kinds = *_rounded(votes, rows.labels), rows.labels
            return {
                own.column: counted(np.ravel_multi_index((cells, *kinds), _shape(own.n_cells, classes)))
                for own, cells in zip(slicings, rows.slices.T, strict=True)
            }

        chosen = sample.take(hashing.uniform(sample.ids, "slices") < self.share)
        nothing = {own.column: counted(np.empty(0, np.int64)) for own in slicings}
        return reduce(add, partition.map(count, in_blocks(chosen, classes)), nothing)


def _rounded(votes: Array, labels: Array) -> tuple[Array, ...]:
    """The rival is the label where that is not the likeliest class, and otherwise the runner-up."""
    each, first, others = np.arange(len(labels)), votes.argmax(axis=0), votes.copy()
    others[first, each] = -1
    rival = np.where(labels == first, others.argmax(axis=0), labels)
    others[first, each] = others[rival, each] = 0
    odds = np.array([votes[rival, each], others.sum(axis=0) / max(len(votes) - 2, 1)]) / votes[first, each]
    levels = np.rint(-np.log(odds + 1e-30) / LEVEL_STEP).clip(0, LEVELS - 1).astype(np.int64)
    return first, rival, *levels


def learn_noise_by_slice(job: Job, model: NoiseModel, noise: Array) -> None:
    slicings, classes = job.slicings, len(noise)
    if slicings:
        share = min(MOST_ROWS, MOST_VOTES / classes) / job.class_counts.sum()
        counts = job.ask(CountVotesBySlice(model, float(share)))
        for slicing in slicings:
            job.publish(_fit(job, slicing, counts[slicing.column], noise))


def _fit(job: Job, slicing: Slicing, counts: RuleCounts, noise: Array) -> SliceNoise:
    classes, rows = len(noise), counts.counts / job.copies
    cells, first, rival, rival_level, rest_level, labels = np.unravel_index(
        counts.cells, _shape(slicing.n_cells, classes)
    )
    slice_of = np.arange(slicing.n_cells)
    if slicing.is_ordered:
        table = np.zeros((2, slicing.n_cells, classes if classes <= SEPARATE_CLASSES else 1))
        np.add.at(table, ((labels != first) * 1, cells, first % table.shape[2]), rows)
        slice_of[FIRST_CELL:] = FIRST_CELL + periods(table[1, FIRST_CELL:], table.sum(axis=0)[FIRST_CELL:])
    elif slicing.n_cells > (most := max(FIRST_CELL, MOST_MATRIX_CELLS // classes**2)):
        slice_of[most:] = OTHER
        job.warn(f"With so many classes, only {most - FIRST_CELL:,} slices of {slicing.column!r} get their own noise.")
    votes, each = np.repeat(np.exp(-LEVEL_STEP * rest_level)[:, None], classes, axis=1), np.arange(len(rows))
    votes[each, first], votes[each, rival] = 1, np.exp(-LEVEL_STEP * rival_level)
    votes /= votes.sum(axis=1, keepdims=True)
    fit = fit_slices(votes, labels, slice_of[cells], rows, noise, int(slice_of.max()) + 1)
    is_noisier = (np.einsum("skk->s", fit.matrices) < np.trace(noise)) & (fit.gains > 0)
    return SliceNoise(slice_of, *fit, systematic(fit.matrices), is_noisier)


class InSlices(NamedTuple):
    """(classes, rows) probabilities of the true class before and after the label is seen, and which errors to trust."""

    prior: Array
    after: Array
    unsystematic: Array
    """(classes, rows). A systematic confusion looks just like a true change of the classes, so it is only reviewed."""


def _deciding(partition: Partition, rows: Rows) -> tuple[Array, Array]:
    """For each row, the `--by` column whose slice departs most from the whole, and (columns, rows) slices.

    To multiply the columns' effects would count an error twice where they go together, as a desk and its shift do.
    """
    facts = partition.facts(SliceNoise)
    slices = np.array([fact.slice_of[cells] for fact, cells in zip(facts, rows.slices.T, strict=True)])
    ranks = [(fact.gains + 1000 * fact.is_noisier)[own] for fact, own in zip(facts, slices, strict=True)]
    return np.argmax(ranks, axis=0), slices


def in_slices(partition: Partition, rows: Rows, prior: Array) -> InSlices:
    deciding, slices = _deciding(partition, rows)
    weights, chances, suspect = np.empty_like(prior), np.empty_like(prior), np.empty(prior.shape, bool)
    for number, fact in enumerate(partition.facts(SliceNoise)):
        mine = np.flatnonzero(deciding == number)
        own, labels = slices[number, mine], rows.labels[mine].clip(0)
        weights[:, mine], chances[:, mine] = fact.weights[own].T, fact.matrices[own, :, labels].T
        suspect[:, mine] = fact.is_systematic[own, :, labels].T
    prior = normalised(prior * weights)
    return InSlices(prior, normalised(prior * chances), ~suspect)


def slice_reasons(partition: Partition, rows: Rows, wanted: Array) -> Array:
    """What to add to the reasons of the `wanted` rows that lie in a noisy slice."""
    added = np.full(len(rows), "", object)
    deciding, slices = _deciding(partition, rows)
    for number, (fact, by) in enumerate(zip(partition.facts(SliceNoise), partition.facts(SlicedBy), strict=True)):

        def describe(own: int, fact: SliceNoise = fact, slicing: Slicing = by.slicing) -> str:
            cells = np.flatnonzero(fact.slice_of == own)
            return f"; errors are common in its slice, {slicing.column} {slicing.name_of(cells[0], cells[-1])}"

        added += reasons_for(slices[number], wanted & (deciding == number) & fact.is_noisier[slices[number]], describe)
    return added
