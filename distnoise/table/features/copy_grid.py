"""A coarse grid over a row's codes, on which rows that differ only in their last digits fall together."""

from typing import NamedTuple

import numpy as np

from distnoise.models import hashing
from distnoise.models.kernel import Array

GRID_FEATURES = 8
"""Each one more is one more edge that can part two copies, so the other continuous features are left out."""
BIN_COUNTS = (16, 32, 64)
"""The first of these that keeps unrelated rows apart is used."""
CONTINUOUS = 0.03
"""A number is continuous if two random rows share its code less often than this."""
MOST_CHANCE_TWINS = 0.02
"""How many unrelated rows may share a row's cell, on average, if the features are independent."""


class CopyGrid(NamedTuple):
    exact: Array
    """The discrete features, in which copies must agree."""
    binned: Array
    code_shares: Array

    def bins_for(self, rows: int) -> int:
        """0 if the features are too few or too coarse for a shared cell to mean anything."""
        twins = np.sum(self.code_shares**2, axis=1)
        for bins in BIN_COUNTS if len(self.binned) else ():
            chance = np.prod(twins[self.exact]) * np.prod(np.maximum(twins[self.binned], 1 / bins))
            if rows * chance < MOST_CHANCE_TWINS:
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
