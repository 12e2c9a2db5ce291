"""From bytes to coordinates."""

from dataclasses import dataclass

import numpy as np

from distnoise.models.kernel import Array, kernel


@dataclass(frozen=True)
class Space:
    """Code `c` of feature `f` moves a point by `lengths[f, c]` along axis `axes[f, c]`."""

    axes: Array
    lengths: Array
    dimensions: int

    def points(self, codes: Array) -> Array:
        """(rows, dimensions) float32 coordinates."""
        return _place(codes, self.axes.astype(np.uint16), self.lengths.astype(np.float32), self.dimensions)


@kernel
def _place(codes: Array, axes: Array, lengths: Array, dimensions: int) -> Array:
    points = np.zeros((codes.shape[0], dimensions), np.float32)
    for start in range(0, codes.shape[0], 64):
        for feature in range(codes.shape[1]):
            for row in range(start, min(start + 64, codes.shape[0])):
                code = codes[row, feature]
                points[row, axes[feature, code]] += lengths[feature, code]
    return points
