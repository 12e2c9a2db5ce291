"""Two members from one round of pooled Gram matrices: ridge on the columns, and ridge on random features too."""

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import ROWS_A_GRAM_COLUMN, Grams, Sums, from_fixed, to_fixed
from distnoise.models import hashing, ridge
from distnoise.models.kernel import Array
from distnoise.models.points import Space
from distnoise.table.features.geometry import moments_of, space_of
from distnoise.threads import in_threads, usable_cores

BLOCK_ROWS = 2048


class Basis(Fact, frozen=True):
    folds: int
    centre: Array
    linear: int
    hyperplanes: Array

    @property
    def width(self) -> int:
        return 1 + self.linear + int(self.hyperplanes.shape[1])

    def points(self, space: Space, codes: Array) -> Array:
        points = space.points(codes)
        points -= self.centre
        return points


class RidgeWeights(Fact, frozen=True):
    by_fold: Array
    """(folds, features, members * classes)."""


def _space(partition: Partition) -> Space:
    return partition.model("ridge space", lambda: space_of(partition.encoding, tame_tails=True))


class SumFeatures(Request[tuple[Grams, Sums]], frozen=True):
    """For each fold the Gram matrix, and for each fold and class the sum of the features."""

    stage = "ridge"
    share: float

    def answer(self, partition: Partition) -> tuple[Grams, Sums]:
        basis, space, n_classes = partition.fact(Basis), _space(partition), partition.n_classes
        sample, min_rows = partition.sample, partition.settings.min_rows
        labels, used = sample.labels, hashing.uniform(sample.ids, "ridge") < self.share

        def sum_fold(rows: Array) -> tuple[Array, Array, Array]:
            rows = rows[used[rows]]
            rows = rows[partition.shareable(labels[rows])]
            if min_rows > 1 and len(rows) < ROWS_A_GRAM_COLUMN * basis.width:
                rows = rows[:0]
            rows = rows[np.argsort(labels[rows], kind="stable")]
            codes = sample.codes[rows]
            if min_rows > 1:
                _blend_in_rare_codes(codes, partition.encoding.is_category, min_rows)
            gram, sums = np.zeros((basis.width, basis.width)), np.zeros((n_classes, basis.width))
            for start in range(0, len(rows), BLOCK_ROWS):
                block = slice(start, start + BLOCK_ROWS)
                features = ridge.expand(basis.points(space, codes[block]), basis.hyperplanes, basis.linear)
                gram += features.T @ features
                present, firsts = np.unique(labels[rows[block]], return_index=True)
                sums[present] += [own.sum(axis=0) for own in np.split(features, firsts[1:])]
            return np.bincount(labels[rows], minlength=n_classes), gram, to_fixed(sums)

        counts, grams, sums = zip(*partition.map(sum_fold, sample.by_fold(basis.folds, "ridge")), strict=True)
        return (
            Grams.of(np.sum(counts, axis=1), np.array(grams)),
            Sums(np.concatenate(counts), np.concatenate(sums), np.arange(basis.folds) * n_classes),
        )


def _blend_in_rare_codes(codes: Array, is_category: Array, min_rows: int) -> None:
    """A Gram matrix's line for a level is the sum over that level's rows, so a rare level poses as the commonest."""
    for column, named in zip(codes.T, is_category, strict=True):
        counts = np.bincount(column, minlength=1)
        commonest = counts.argmax()
        column[(counts[column] < min_rows) & (named | (column == 0))] = commonest
        if np.count_nonzero(column != commonest) < min_rows:
            column[:] = commonest


def pool_ridge(job: Job, importance: Array, *, hyperplanes: int, most_rows: int) -> int:
    """Return the number of members. `importance` has a number for each feature."""
    space = space_of(job.encoding, tame_tails=True)
    centre, spread = moments_of(job.encoding, space)
    rows = int(job.class_counts.sum())
    folds, linear = 5 if rows < 50_000 and len(job.classes) < 200 else 3, space.dimensions
    if job.runner.min_rows > 1:
        sizes = np.sort([counts.sum() for counts in job.partitions.values()])
        typical = sizes[np.searchsorted(np.cumsum(sizes), 0.2 * rows)] * min(1, most_rows / rows)
        folds = 3
        room = max(2, int(0.8 * typical / folds / ROWS_A_GRAM_COLUMN) - 1)
        linear = linear if linear <= room else 0
        hyperplanes = min(hyperplanes, room - linear)
    by_axis = np.zeros(space.dimensions)
    for axes, own in zip(space.axes, importance, strict=True):
        by_axis[np.unique(axes)] += own / len(np.unique(axes)) ** 0.5
    basis = Basis(folds, centre, linear, ridge.random_hyperplanes(spread, by_axis, hyperplanes, job.random("creases")))
    job.publish(basis)

    triangles, by_class = job.ask(SumFeatures(float(most_rows / rows)))
    grams = triangles.matrices() / job.copies
    sums = (from_fixed(by_class.values) / job.copies).reshape(folds, -1, basis.width).transpose(0, 2, 1)
    all_grams, all_sums = grams.sum(axis=0), sums.sum(axis=0)
    widths = sorted({1 + linear, basis.width} - {1})
    choices = in_threads(lambda w: ridge.choose_penalty(all_grams[:w, :w], all_sums[:w]), widths, usable_cores())
    penalties = list(choices)

    def without(fold: int) -> Array:
        gram, cross = all_grams - grams[fold], all_sums - sums[fold]
        solved = (ridge.solve(gram[:w, :w], cross[:w], penalty) for w, penalty in zip(widths, penalties, strict=True))
        return np.hstack([np.pad(weights, ((0, basis.width - len(weights)), (0, 0))) for weights in solved])

    job.publish(RidgeWeights(np.array(list(in_threads(without, range(folds), usable_cores())))))
    return len(widths)


def ridge_votes(partition: Partition, rows: Rows) -> Array:
    """(members, rows, classes) between 0 and 1, each from the weights that did not see the row's fold."""
    basis, space, by_fold = partition.fact(Basis), _space(partition), partition.fact(RidgeWeights).by_fold
    predictors = partition.model(
        "ridge", lambda: [ridge.Predictor(basis.hyperplanes, basis.linear, own) for own in by_fold]
    )
    votes = np.empty((len(rows), by_fold.shape[2]), np.float32)
    for predict, chosen in zip(predictors, rows.by_fold(basis.folds, "ridge"), strict=True):
        for start in range(0, len(chosen), BLOCK_ROWS):
            block = chosen[start : start + BLOCK_ROWS]
            votes[block] = predict(basis.points(space, rows.codes.take(block, axis=0)))
    return votes.clip(0, 1.5).reshape(len(rows), -1, partition.n_classes).transpose(1, 0, 2)
