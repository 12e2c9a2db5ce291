"""A coarse grid over a row's codes, on which rows that differ only in their last digits fall together."""

from typing import NamedTuple

import numpy as np

from distnoise.models import hashing
from distnoise.models.kernel import Array

GRID_FEATURES = 8
"""Each one more is one more edge that can part two copies, so the other continuous features are left out."""
CONTINUOUS = 0.03
"""A number is continuous if two random rows share its code less often than this."""
MATCHING_BINS, MATCHING_TWINS = (16, 32), 0.05
"""Copies are told by the first of these grids on which the average row shares its cell with so few unrelated ones."""
FOLDING_BINS, FOLDING_TWINS = (3, 4, 6, 8, 12, 16, 24, 32), 0.5
"""Folds follow a coarser grid: an edge between two copies lets them vouch, while a stranger in a cell does no harm."""


class CopyGrid(NamedTuple):
    exact: Array
    """The discrete features, in which copies must agree."""
    binned: Array
    code_shares: Array

    def matching_bins(self, rows: int) -> int:
        """0 if the features are too few or too coarse for a shared cell to mean anything."""
        return self._coarsest(MATCHING_BINS, MATCHING_TWINS / rows)

    def folding_bins(self, rows: int) -> int:
        return self._coarsest(FOLDING_BINS, FOLDING_TWINS / rows)

    def _coarsest(self, choices: tuple[int, ...], most_chance: float) -> int:
        twins = np.sum(self.code_shares**2, axis=1)
        for bins in choices if len(self.binned) else ():
            chance = np.prod(twins[self.exact]) * np.prod(np.maximum(twins[self.binned], 1 / bins))
            if chance < most_chance:
                return bins
        return 0

    def keys(self, codes: Array, bins: int, seed: int) -> Array:
        """Equal for the rows of one cell. Each feature's bins hold about as many rows each."""
        cells = codes.take(np.r_[self.binned, self.exact], axis=1)
        for position, shares in enumerate(self.code_shares[self.binned]):
            bin_of = 1 + np.minimum((np.cumsum(shares) - shares / 2) * bins, 254).astype(np.uint8)
            bin_of[0] = 0
            cells[:, position] = bin_of.take(cells[:, position])
        return hashing.hash_rows(cells, seed)


def copy_grid(code_shares: Array, is_number: Array, is_compared: Array) -> CopyGrid:
    is_continuous = is_number & (np.sum(code_shares**2, axis=1) < CONTINUOUS)
    continuous, exact = np.flatnonzero(is_continuous & is_compared), np.flatnonzero(~is_continuous & is_compared)
    spread = np.linspace(0, len(continuous) - 1, min(GRID_FEATURES, len(continuous))).astype(int)
    return CopyGrid(exact, continuous[spread], code_shares)
