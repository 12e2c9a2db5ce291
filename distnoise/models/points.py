"""Embedding binned rows as points, for the models that need distances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distnoise.models.kernel import Array, kernel


@dataclass(frozen=True)
class Space:
    """Code `c` of feature `f` moves a point by `lengths[f, c]` along axis `axes[f, c]`."""

    axes: Array
    lengths: Array
    dimensions: int

    @cached_property
    def _moves(self) -> tuple[Array, ...]:
        """Most features keep to one axis. Adding along a known one is quicker than looking it up for each cell."""
        axes, lengths = self.axes.astype(np.uint16), self.lengths.astype(np.float32)
        is_usual = axes == axes[:, -1:]
        scattered = np.flatnonzero((~is_usual & (lengths != 0)).any(axis=1)).astype(np.uint32)
        return axes[:, -1].copy(), (lengths * is_usual).T.copy(), scattered, axes, lengths * ~is_usual

    def points(self, codes: Array) -> Array:
        """(rows, dimensions) float32 coordinates."""
        _place(codes, *self._moves, points := np.zeros((len(codes), self.dimensions), np.float32))
        return points


@kernel
def _place(
    codes: Array, usual: Array, along: Array, scattered: Array, axes: Array, elsewhere: Array, points: Array
) -> None:
    for row in range(len(codes)):
        for feature in range(len(usual)):
            points[row, usual[feature]] += along[codes[row, feature], feature]
        for other in scattered:
            points[row, axes[other, codes[row, other]]] += elsewhere[other, codes[row, other]]
