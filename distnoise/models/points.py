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
        points = np.zeros((len(codes), self.dimensions), np.float32)
        _place(codes, np.asarray(self.axes, np.uint16), np.asarray(self.lengths, np.float32), points)
        return points


@kernel
def _place(codes: Array, axes: Array, lengths: Array, points: Array) -> None:
    for start in range(0, codes.shape[0], 64):
        for feature in range(codes.shape[1]):
            for row in range(np.uint64(start), np.uint64(min(start + 64, len(codes)))):
                code = codes[row, feature]
                points[row, axes[feature, code]] += lengths[feature, code]
