"""Points rounded to integer coordinates, which makes distances exact.

Their dot products and sums are exact in floating point, in whatever order BLAS adds them up. Distances,
and so ties between them, then do not depend on the batch, the threads or the processor.
"""

import numpy as np

from distnoise.models.kernel import Array, kernel
from distnoise.models.points import Space


def grid_radius(dtype: type[np.floating]) -> float:
    """The largest norm at which every squared distance is still a whole number that `dtype` can hold."""
    return float(2.0 ** ((np.finfo(dtype).nmant - 1) / 2))


def on_grid(space: Space) -> tuple[Space, float]:
    """`space` enlarged as far as single precision allows and rounded, with the factor of enlargement."""
    reach = np.zeros(space.dimensions)
    # Features that share an axis can add up along it.
    for axes, lengths in zip(space.axes, np.abs(space.lengths), strict=True):
        reach[np.unique(axes[lengths > 0])] += 1
    sharing = reach[space.axes]
    furthest = np.sqrt(np.sum(np.max(sharing * space.lengths.astype(np.float64) ** 2, axis=1)))
    # Rounding may lengthen a point, or a mean of points, by half a step along each axis.
    slack = np.sqrt(np.sum(reach**2)) / 2
    scale = max(1.0, (grid_radius(np.float32) - slack) / (furthest or 1.0))
    return Space(space.axes, np.rint(space.lengths * scale), space.dimensions), float(scale)


def sum_by_group(points: Array, groups: Array, count: int) -> Array:
    """(count, dimensions) sums in double precision."""
    _add_by_group(points, groups.astype(np.int64, copy=False), sums := np.zeros((count, points.shape[1])))
    return sums


@kernel
def _add_by_group(points: Array, groups: Array, sums: Array) -> None:
    for row in range(len(points)):
        group = groups[row]
        for axis in range(points.shape[1]):
            sums[group, axis] += points[row, axis]


def squared_norms(points: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", points, points)
    return norms
