"""Each row's cell in each `--by` column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distnoise.engine.data.store import Store
from distnoise.engine.messages import Fact
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.slicing import FIRST_CELL, OTHER, Slicing


class SlicedBy(Fact, frozen=True):
    """One for each `--by` column, in order."""

    is_learnt = False
    slicing: Slicing


def slice_cells(facts: Sequence[SlicedBy], batch: pa.Table, positions: Array, store: Store) -> Array:
    """(rows, `--by` columns)."""
    cells = np.empty((len(positions), len(facts)), np.int16)
    for own, slicing in zip(cells.T, (fact.slicing for fact in facts), strict=True):
        if slicing.kind == "file":
            named = {name: cell for cell, name in enumerate(slicing.levels, FIRST_CELL)}
            by_piece = np.array([named.get(piece.source, OTHER) for piece in store.pieces])
            own[:] = by_piece[np.searchsorted(store.starts, positions, "right") - 1]
        elif len(positions):
            own[:] = slicing.encode(values.plain(batch[slicing.column]))
    return cells
