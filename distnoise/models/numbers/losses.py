"""Boosting one number a row: where its label is expected, or how far from there it usually lies.

No row's slope exceeds 1, so a wrong value pulls no harder than a right one that is merely unusual.
"""

from abc import ABC, abstractmethod

import numpy as np

from distnoise.models.kernel import Array
from distnoise.models.trees.boosting import SmallTrees, as_columns
from distnoise.models.trees.tree import Forest

FREEDOM = 3.0
"""Of the Student's t whose scale is the spread. Tails this heavy keep errors from widening it."""
BLOCK_ROWS = 16_384


class Loss(ABC):
    """One model's outputs for some rows, with what follows from them. See `Residuals`, its counterpart for classes."""

    def __init__(self, targets: Array, start: float) -> None:
        self._targets, self._outputs = targets.astype(np.float32), np.full(len(targets), start, np.float32)
        self.derivatives = np.empty((len(targets), 2, 1), np.float32)
        self.likelihoods, self.worth = np.empty((2, len(targets)), np.float32)

    @abstractmethod
    def _derive(self, unit: float) -> tuple[Array, Array | float, Array]:
        """The rows' slopes, curvatures and likelihoods."""

    def measure(self, unit: float) -> None:
        """Work out the derivatives, with errors counted in this unit."""
        self.derivatives[:, 0, 0], self.derivatives[:, 1, 0], self.likelihoods[:] = self._derive(unit)
        self.worth[:] = np.sqrt(self.derivatives[:, 0, 0] ** 2 + 0.1 * self.derivatives[:, 1, 0])

    def advance(self, forest: Forest, leaves: Array, steps: Array) -> None:
        _add_steps(forest, leaves, steps, self._outputs)

    def leaf_sums(self, forest: Forest, leaves: Array, rows: int) -> tuple[Array, Array]:
        counts, sums = np.zeros(len(forest.nodes), np.int32), np.zeros((len(forest.nodes), 2))
        derivatives = self.derivatives[:rows, :, 0].T.astype(np.float64, order="C")
        for start, end, own in zip(forest.starts, forest.starts[1:], leaves, strict=False):
            nodes = own[:rows].astype(np.intp)
            counts[start:end] = np.bincount(nodes, minlength=end - start)
            sums[start:end].T[:] = [np.bincount(nodes, part, end - start) for part in derivatives]
        return counts, sums


class CentreLoss(Loss):
    """The pseudo-Huber loss of places. The log-likelihood that it reports is minus the size of the error."""

    def _derive(self, unit: float) -> tuple[Array, Array, Array]:
        errors = self._targets - self._outputs
        weights = 1 / np.sqrt(1 + (errors / np.float32(unit)) ** 2)
        return weights * errors / np.float32(unit), weights, np.exp(-np.abs(errors))


class SpreadLoss(Loss):
    """The targets are the sizes of errors, and the outputs the logarithm of their scale."""

    def _derive(self, unit: float) -> tuple[Array, float, Array]:
        squares = (self._targets * np.exp(-self._outputs)) ** 2 / FREEDOM
        slopes = ((FREEDOM + 1) * squares / (1 + squares) - 1) / FREEDOM
        likelihoods = np.exp(-self._outputs) / (1 + squares) ** ((FREEDOM + 1) / 2)
        return slopes, 2 / (FREEDOM + 3), likelihoods.clip(1e-6, 1e6)


def boosted_outputs(forest: SmallTrees, steps: Array, codes: Array) -> Array:
    """For each row, the sum of the (nodes, 1) `steps` of its leaves."""
    outputs = np.zeros(len(codes), np.float32)
    for start in range(0, len(codes), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        _add_steps(forest, forest.sweep(as_columns(codes[block])), steps, outputs[block])
    return outputs


def _add_steps(forest: Forest, leaves: Array, steps: Array, outputs: Array) -> None:
    for start, own in zip(forest.starts, leaves, strict=False):
        outputs += steps[start:, 0].take(own[: len(outputs)])
