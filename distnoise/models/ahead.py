"""The first scan after installing compiles the kernels. A second process takes those that the scan needs last."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from distnoise.models.kernel import awaits_compiling
from distnoise.models.trees import boosting
from distnoise.models.trees.explaining import RuleBook
from distnoise.models.trees.growing import ResidualGrower
from distnoise.models.trees.tree import Forest, stump


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Both processes look in numba's cache before they compile, so nothing is lost if the second one fails."""
    if not awaits_compiling(boosting.add_steps):
        yield
        return
    silent = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=silent, stdout=silent, stderr=silent) as helper:
        try:
            yield
        finally:
            helper.terminate()


def _run_on_a_few_rows() -> None:
    """Kernels are compiled for the types of their arguments, which the classes that call them settle."""
    codes, labels, prior = np.ones((8, 1), np.uint8), np.zeros(8, np.int32), np.full(2, 0.5)
    residuals = boosting.Residuals(labels, prior, np.full((2, 2), 0.5, np.float32))
    grower = ResidualGrower(codes, np.arange(len(codes)), np.array([2]), np.array([False]))
    limits = {"rows": 8, "leaves": 2, "max_depth": 1, "min_leaf": 1}
    random, features = np.random.default_rng(0), np.zeros(1, np.int64)
    grower.grow(residuals.derivatives, residuals.worth, 2, features=features, shrinkage=1.0, random=random, **limits)
    trees = boosting.SmallTrees([stump()])
    residuals.leaf_sums(trees, trees.sweep(boosting.as_columns(codes)), len(codes))
    boosting.BoostedModel(prior, trees, np.zeros((1, 2), np.float32)).probabilities(codes)
    RuleBook(Forest([stump()]), labels[:1], labels[:1], 2).strongest(codes, labels, labels)


if __name__ == "__main__":
    _run_on_a_few_rows()
