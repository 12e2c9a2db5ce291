"""The register of copied rows. It is per row, so it travels as the shortlist does, and never as a reply.

Rows are entered by a hash of their content. A row and its copies are then all in or all out, wherever they lie.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows, content_keys
from distnoise.engine.messages import Fact
from distnoise.models import hashing
from distnoise.models.binning import run_starts
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import CategoryColumn, Encoding

REGISTERED_ROWS = 200_000
MOST_CHANCE_TWINS = 0.05
"""Where the average row would have more equals than this by chance, equal rows are not taken for copies."""
COMPARED_COLUMNS = 16
"""So many columns are compared cell by cell, and all of them by their codes."""


class RegisterCopies(Fact, frozen=True):
    is_learnt = False
    share: float
    """Of the distinct rows."""


def register_for(encoding: Encoding, rows: int) -> RegisterCopies | None:
    by_chance = rows * encoding.chance_of_twins(encoding.is_compared) > MOST_CHANCE_TWINS
    return None if by_chance else RegisterCopies(min(1.0, REGISTERED_ROWS / rows))


def register_batch(partition: Partition, batch: pa.Table, positions: Array, rows: Rows) -> pa.Table | None:
    """`key`, `labels` (a hash; 0 for none), `position`, `rows`, and the cell in each `--by` column under its number."""
    if not partition.facts(RegisterCopies):
        return None
    settings, encoding = partition.settings, partition.encoding
    if encoding.copy_bins:
        keys = encoding.copy_grid.keys(rows.codes, encoding.copy_bins[0], settings.seed)
    else:
        keys = rows.keys if settings.group is None else content_keys(rows.codes, encoding, settings)
    chosen = np.flatnonzero(hashing.uniform(keys, "register") < partition.fact(RegisterCopies).share)
    labels = rows.all_labels[chosen]
    factors = hashing.scramble(np.arange(labels.shape[1]), "labels") | np.uint64(1)
    columns = {
        "key": keys[chosen] if encoding.copy_bins else keys[chosen] + _cell_hashes(batch, chosen, encoding),
        "labels": (labels.clip(-1) + 1).astype(np.uint64) @ factors,
        "position": positions[chosen],
        "rows": np.ones(len(chosen), np.int64),
    }
    return pa.table(columns | {str(number): cells for number, cells in enumerate(rows.slices[chosen].T)})


def _cell_hashes(batch: pa.Table, chosen: Array, encoding: Encoding) -> Array:
    """Codes alone would take close numbers, or texts that differ in rare words, for copies."""
    measured = [own.name for own in encoding.columns if not isinstance(own, CategoryColumn)]
    names = {*measured[:: len(measured) // COMPARED_COLUMNS + 1], encoding.ignored_in_comparison}
    total = np.zeros(len(chosen), np.uint64)
    for name in filter(None, names):
        cells = values.plain(batch[name])
        if (kind := values.kind_of(cells.type)) == "vector":
            continue
        cells = cells if len(chosen) == len(cells) else cells.take(chosen)
        if kind == "number":
            total += hashing.scramble(
                (np.nan_to_num(values.numbers(cells).astype(np.float64)) + 0.0).view(np.uint64), name
            )
        else:
            texts = values.texts(cells).fill_null("").to_numpy(zero_copy_only=False)
            total += hashing.scramble(pd.util.hash_array(texts, categorize=False), name)
    return total


def merge_registers(registers: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(registers)
    # Only a row with very many copies can take the register this far beyond its expected size.
    return condensed(table) if table.num_rows > 2 * REGISTERED_ROWS else table


def condensed(register: pa.Table) -> pa.Table:
    """One entry for the rows that agree in key, labels and cells: the first of them, with how many they are."""
    alike = [name for name in register.column_names if name not in ("position", "rows")]
    kinds = np.sum([hashing.scramble(register[name].to_numpy(), name) for name in alike], axis=0)
    order = np.argsort(kinds)
    starts = run_starts(kinds[order])[:-1]
    columns = {name: register[name].to_numpy()[order[starts]] for name in register.column_names}
    columns["position"] = np.minimum.reduceat(register["position"].to_numpy()[order], starts)
    columns["rows"] = np.add.reduceat(register["rows"].to_numpy()[order], starts)
    return pa.table(columns)
