"""The few rows that the report and the review sheet show: the most suspect, and a sample of all scores."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values

MOST_SUSPECT = 900
SAMPLED_A_BAND = 20
SCORE_BANDS = (0.0, 0.02, 0.1, 0.5, 0.9)
"""The lower ends of the bands that are each sampled at random."""
SHOWN_COLUMNS = 100


def band_of(scores: Array) -> Array:
    return np.searchsorted(SCORE_BANDS, scores, side="right") - 1


def shortlist_batch(verdicts: pa.Table, positions: Array, draws: Array, batch: pa.Table, rows: Array) -> pa.Table:
    """Verdict columns, `sampled`, and `cells`: a struct of the row's own cells.

    `positions` orders the verdicts in the whole input, `draws` are uniform, and `rows` point into `batch`.
    """
    chosen, sampled = _choose(verdicts, positions, draws)
    shown = [field.name for field in batch.schema if values.kind_of(field.type) not in ("vector", "other")]
    cells = batch.select(shown[:SHOWN_COLUMNS]).take(rows[chosen])
    struct = pa.StructArray.from_arrays([values.plain(column) for column in cells.columns], cells.column_names)
    added = {"sampled": sampled, "cells": struct, "_position": positions[chosen], "_draw": draws[chosen]}
    table = verdicts.take(chosen)
    for name, column in added.items():
        table = table.append_column(name, [column])
    return table


def merge_shortlists(shortlists: list[pa.Table]) -> pa.Table:
    """What one pass over all their rows would have chosen, most suspect first."""
    table = pa.concat_tables(shortlists, promote_options="permissive")
    chosen, sampled = _choose(table, table["_position"].to_numpy(), table["_draw"].to_numpy())
    return table.take(chosen).set_column(table.schema.get_field_index("sampled"), "sampled", [sampled])


def _choose(verdicts: pa.Table, positions: Array, draws: Array) -> tuple[Array, Array]:
    scores = verdicts["noise_score"].to_numpy()
    priority = verdicts["review_priority"].to_numpy() if "review_priority" in verdicts.schema.names else scores
    suspects = np.flatnonzero(pc.not_equal(verdicts["action"], "keep").to_numpy())
    top = suspects[np.lexsort((positions[suspects], -priority[suspects]))[:MOST_SUSPECT]]
    bands = np.where(np.isnan(scores), -1, band_of(scores))
    sample = np.concatenate([_lowest(np.flatnonzero(bands == band), draws) for band in range(len(SCORE_BANDS))])
    chosen = np.union1d(top, sample)
    chosen = chosen[np.lexsort((positions[chosen], -priority[chosen]))]
    return chosen, np.isin(chosen, sample)


def _lowest(rows: Array, draws: Array) -> Array:
    if len(rows) <= SAMPLED_A_BAND:
        return rows
    lowest: Array = rows[np.argpartition(draws[rows], SAMPLED_A_BAND)[:SAMPLED_A_BAND]]
    return lowest
