"""The spread of numeric columns at sites: counts in the cells of a public grid, which can be masked and added."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.job import Channel
from distnoise.engine.messages import Request
from distnoise.engine.replies import RuleCounts, Sketch
from distnoise.methods.columns.requests import Profile, Profiles, profiled_rows, sketch_column
from distnoise.models import binning
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import Column, NumberColumn
from distnoise.table.values import DATE_PARTS

FEWEST_PARTS = (8, 1)
"""For each time that the grid is refined: the fewest parts that a cell with any rows is cut into."""


def _parts(column: NumberColumn) -> int:
    return len(DATE_PARTS) if column.kind == "date" else column.length


def own_sketches(partition: Partition, columns: list[NumberColumn]) -> list[Sketch]:
    """These never leave a site. Each point stands for `min_rows` values or more, and so does each count."""

    def sketch_all() -> list[Sketch]:
        rows = profiled_rows(partition, columns)
        return partition.map(lambda column: sketch_column(partition, column, rows), columns, rows=rows.num_rows)

    readings = (
        (c.name, c.kind, c.length, c.date_format, c.unit, c.decimal_marks, c.logarithmic, *c.origins) for c in columns
    )
    return partition.memo(("sketches", *readings), sketch_all)


class CountInCells(Request[RuleCounts], frozen=True):
    stage = "profile"
    columns: list[NumberColumn]
    grids: list[Array]
    """Where the cells start, for each number of each column. Empty for the first grid, which all numbers share."""

    def answer(self, partition: Partition) -> RuleCounts:
        counts: list[Array] = []
        for column, sketch in zip(self.columns, own_sketches(partition, self.columns), strict=True):
            for start, end in pairwise(sketch.parts.searchsorted(np.arange(_parts(column) + 1))):
                grid = self.grids[len(counts)] if self.grids else binning.FIRST_GRID
                counts.append(binning.count_in_cells(sketch.points[start:end], sketch.rows[start:end], grid))
        flat, starts = np.concatenate(counts), np.cumsum([0, *map(len, counts)])
        return RuleCounts(1, np.flatnonzero(flat), flat[flat > 0], starts[:-1], len(flat))


def pooled_profiles(channel: Channel, columns: Sequence[Column]) -> Profiles:
    """A site's sketch may not leave it, so there the numbers are counted in cells."""
    gridded = {own.name: own for own in columns if channel.runner.contributing and isinstance(own, NumberColumn)}
    profiles = channel.ask(Profile([column for column in columns if column.name not in gridded]))
    profiles["columns"] |= pooled_sketches(channel, list(gridded.values()))
    return profiles


def pooled_sketches(channel: Channel, columns: list[NumberColumn]) -> dict[str, Sketch]:
    """Each column's sketch, with a round number from each cell as its points."""
    if not columns:
        return {}

    def count(grids: list[Array], sent: list[Array]) -> list[Array]:
        reply = channel.ask(CountInCells(columns, sent))
        flat = np.bincount(reply.cells, reply.counts, reply.rules).astype(np.int64)
        return np.split(flat, np.cumsum(list(map(len, grids)))[:-1])

    grids = [binning.FIRST_GRID] * sum(_parts(column) for column in columns)
    counts, smallest = count(grids, []), 2 * channel.runner.min_rows
    for parts in FEWEST_PARTS:
        grids = [binning.refined(*own, smallest, parts) for own in zip(grids, counts, strict=True)]
        counts = count(grids, grids)
    found, sketches = (binning.cell_points(*own) for own in zip(grids, counts, strict=True)), {}
    for column in columns:
        points, rows = zip(*(next(found) for _ in range(_parts(column))), strict=True)
        which = np.repeat(np.arange(_parts(column)), list(map(len, points)))
        sketches[column.name] = Sketch(which, np.concatenate(points), np.concatenate(rows))
    return sketches
