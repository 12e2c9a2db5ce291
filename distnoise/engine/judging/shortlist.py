"""The few rows that the report and the review sheet show: the most suspect, and a sample that calibrates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values

MOST_SUSPECT = 900
SAMPLED = 100
SHOWN_COLUMNS = 100
SHOWN_CHARACTERS = 32_767
"""The most that a cell of a sheet holds."""


def shortlist_batch(verdicts: pa.Table, positions: Array, draws: Array, batch: pa.Table, rows: Array) -> pa.Table:
    """Verdict columns, `sampled`, and `cells`: a struct of the row's own cells.

    `positions` orders the verdicts in the whole input, and `rows` point into `batch`. The verdicts with the lowest
    `draws` are sampled, and one whose draw is infinite is never listed.
    """
    chosen, sampled = _choose(verdicts, positions, draws)
    struct = shown_cells(batch, rows[chosen])
    added = {"sampled": sampled, "cells": struct, "_position": positions[chosen], "_draw": draws[chosen]}
    table = verdicts.take(chosen)
    for name, column in added.items():
        table = table.append_column(name, [column])
    return table


def _shortened(column: pa.ChunkedArray) -> pa.Array:
    cells = values.plain(column)
    is_long = cells.type in (pa.string(), pa.large_string()) and values.is_long_text(cells)
    return pc.utf8_slice_codeunits(cells, 0, SHOWN_CHARACTERS) if is_long else cells


def shown_cells(batch: pa.Table, rows: Array) -> pa.StructArray:
    shown = [field.name for field in batch.schema if values.kind_of(field.type) not in ("vector", "other")]
    cells = batch.select(shown[:SHOWN_COLUMNS]).take(rows)
    return pa.StructArray.from_arrays(list(map(_shortened, cells.columns)), cells.column_names)


def merge_shortlists(shortlists: list[pa.Table]) -> pa.Table:
    """What one pass over all their rows would have chosen, most suspect first."""
    table = pa.concat_tables(shortlists, promote_options="permissive")
    chosen, sampled = _choose(table, table["_position"].to_numpy(), table["_draw"].to_numpy())
    return table.take(chosen).set_column(table.schema.get_field_index("sampled"), "sampled", [sampled])


def _choose(verdicts: pa.Table, positions: Array, draws: Array) -> tuple[Array, Array]:
    scores = verdicts["noise_score"].to_numpy()
    priority = verdicts["review_priority"].to_numpy() if "review_priority" in verdicts.schema.names else scores
    listable = np.isfinite(draws)
    suspects = np.flatnonzero(pc.not_equal(verdicts["action"], "keep").to_numpy() & listable)
    top = suspects[np.lexsort((positions[suspects], -priority[suspects]))[:MOST_SUSPECT]]
    sample = _lowest(np.flatnonzero(listable), draws)
    chosen = np.union1d(top, sample)
    chosen = chosen[np.lexsort((positions[chosen], -priority[chosen]))]
    return chosen, np.isin(chosen, sample)


def _lowest(rows: Array, draws: Array) -> Array:
    if len(rows) <= SAMPLED:
        return rows
    lowest: Array = rows[np.argpartition(draws[rows], SAMPLED)[:SAMPLED]]
    return lowest
