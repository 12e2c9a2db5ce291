"""Two members from one round of pooled Gram matrices: ridge on the columns, and ridge on random features too."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Grams, Sums, from_fixed, to_fixed
from distnoise.methods.shared import privacy
from distnoise.methods.shared.forests import emphasis_of
from distnoise.models import hashing, ridge
from distnoise.models.kernel import Array
from distnoise.models.noise.model import softmax
from distnoise.models.points import Space
from distnoise.table.features.geometry import moments_of, space_of
from distnoise.threads import in_threads, usable_cores

BLOCK_ROWS = 2048
DISCRIMINANT_ABOVE = 40
"""With more classes, linear discriminant analysis takes the place of ridge on the columns."""
LINEAR_ABOVE = 400
"""With more classes, random features are left out. They cost the most, and their votes are too small to count."""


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
    first_is_log_odds: bool = False


def _space(partition: Partition) -> Space:
    return partition.model("ridge space", lambda: space_of(partition.encoding, tame_tails=True))


class FeatureSums(TypedDict):
    grams_by_fold: Grams
    by_fold_and_class: Sums


class SumFeatures(Request[FeatureSums], frozen=True):
    stage = "ridge"
    share: float

    def to_predict(self, partition: Partition, rows: Rows) -> Array | None:
        """A number to predict for each row, with a mean square of about 1. None predicts the classes."""
        return None

    def answer(self, partition: Partition) -> FeatureSums:
        basis, space, n_classes = partition.fact(Basis), _space(partition), partition.n_classes
        sample = partition.sample
        used = hashing.uniform(sample.ids, "ridge") < self.share * emphasis_of(partition)[sample.labels]

        def sum_fold(rows: Array) -> tuple[Array, Array, Array]:
            rows, codes = privacy.rows_for_gram(partition, rows[used[rows]], basis.width)
            labels, targets = sample.labels[rows], self.to_predict(partition, sample.take(rows))
            counts = np.bincount(labels, minlength=n_classes) if targets is None else np.array([len(rows)])
            gram, sums = np.zeros((basis.width, basis.width)), np.zeros((len(counts), basis.width))
            for start in range(0, len(labels), BLOCK_ROWS):
                block = slice(start, start + BLOCK_ROWS)
                features = ridge.expand(basis.points(space, codes[block]), basis.hyperplanes, basis.linear)
                gram += features.T @ features
                if targets is None:
                    present, firsts = np.unique(labels[block], return_index=True)
                    sums[present] += [own.sum(axis=0) for own in np.split(features, firsts[1:])]
                else:
                    sums += targets[block].astype(np.float32) @ features
            return counts, gram, to_fixed(sums)

        counts, grams, sums = zip(*partition.map(sum_fold, sample.by_fold(basis.folds, "ridge")), strict=True)
        families = np.arange(basis.folds) * len(counts[0])
        return {
            "grams_by_fold": Grams.of(np.sum(counts, axis=1), np.array(grams)),
            "by_fold_and_class": Sums(np.concatenate(counts), np.concatenate(sums), families),
        }


def pool_ridge(
    job: Job,
    importance: Array,
    *,
    hyperplanes: int,
    most_rows: int,
    request: Callable[[float], SumFeatures] = SumFeatures,
) -> int:
    """Fit and publish the ridge members, and return how many there are. `importance` is by feature."""
    space = space_of(job.encoding, tame_tails=True)
    centre, spread = moments_of(job.encoding, space)
    rows = int(job.class_counts.sum())
    folds = 5 if rows < 50_000 and len(job.classes) < 200 else 3
    folds, linear, hyperplanes = privacy.ridge_shape(job, folds, space.dimensions, hyperplanes, most_rows)
    is_discriminant = bool(linear) and len(job.classes) > DISCRIMINANT_ABOVE
    hyperplanes *= not (is_discriminant and len(job.classes) > LINEAR_ABOVE)
    by_axis = np.zeros(space.dimensions)
    for axes, own in zip(space.axes, importance, strict=True):
        by_axis[np.unique(axes)] += own / len(np.unique(axes)) ** 0.5
    basis = Basis(folds, centre, linear, ridge.random_hyperplanes(spread, by_axis, hyperplanes, job.random("creases")))
    job.publish(basis)

    reply = job.ask(request(float(most_rows / rows)))
    grams = reply["grams_by_fold"].matrices() / job.copies
    sums = from_fixed(reply["by_fold_and_class"].values) / job.copies
    sums = sums.reshape(folds, -1, basis.width).transpose(0, 2, 1)
    all_grams, all_sums = grams.sum(axis=0), sums.sum(axis=0)
    widths, cores = sorted({1 + linear, basis.width} - {1}), usable_cores()
    penalties = list(in_threads(lambda w: ridge.choose_penalty(all_grams[:w, :w], all_sums[:w]), widths, cores))

    def without(fold: int) -> Array:
        gram, cross = all_grams - grams[fold], all_sums - sums[fold]
        solvers = [ridge.discriminant if is_discriminant else ridge.solve, ridge.solve]
        solved = (
            solve(gram[:w, :w], cross[:w], own) for solve, w, own in zip(solvers, widths, penalties, strict=False)
        )
        return np.hstack([np.pad(weights, ((0, basis.width - len(weights)), (0, 0))) for weights in solved])

    job.publish(RidgeWeights(np.array(list(in_threads(without, range(folds), cores))), is_discriminant))
    return len(widths)


def ridge_votes(partition: Partition, rows: Rows) -> Array:
    """(members, rows, classes) between 0 and 1, each from the weights that did not see the row's fold."""
    by_member = ridge_outputs(partition, rows).reshape(len(rows), -1, partition.n_classes).transpose(1, 0, 2)
    if is_discriminant := partition.fact(RidgeWeights).first_is_log_odds:
        softmax(by_member[0].T)
    by_member[is_discriminant:].clip(0, 1.5, out=by_member[is_discriminant:])
    return by_member


def ridge_outputs(partition: Partition, rows: Rows) -> Array:
    """(rows, members * outputs)."""
    basis, space, by_fold = partition.fact(Basis), _space(partition), partition.fact(RidgeWeights).by_fold
    predictors = partition.model(
        "ridge", lambda: [ridge.Predictor(basis.hyperplanes, basis.linear, own) for own in by_fold]
    )
    votes = np.empty((len(rows), by_fold.shape[2]), np.float32)
    for predict, chosen in zip(predictors, rows.by_fold(basis.folds, "ridge"), strict=True):
        for start in range(0, len(chosen), BLOCK_ROWS):
            block = chosen[start : start + BLOCK_ROWS]
            votes[block] = predict(basis.points(space, rows.codes.take(block, axis=0)))
    return votes
