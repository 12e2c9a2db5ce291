"""The last pass: read, encode, judge and write each piece where it lies."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.slices import SlicedBy
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.batch import as_reviewed, carry_out_decisions, judge_rows
from distnoise.engine.judging.calibration import lean_of
from distnoise.engine.judging.copies import merge_registers, register_batch
from distnoise.engine.judging.kept_reasons import with_kept_reasons
from distnoise.engine.judging.shortlist import merge_shortlists, shortlist_batch
from distnoise.engine.judging.slice_totals import slice_totals
from distnoise.engine.judging.totals import Totals, totals_of
from distnoise.engine.messages import Spared
from distnoise.engine.replies import add
from distnoise.engine.settings import PROBABILITIES
from distnoise.engine.verdicts import (
    KNOWN,
    verdict_columns,
    withhold_unstorable,
)
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.models.noise.calibration import sampling_weights
from distnoise.table import values
from distnoise.table.features.encoding import UNLABELLED
from distnoise.table.labels.kinds import EXPECTED, LIKELY_ERROR
from distnoise.threads import in_threads

VERDICT_NAMES = {"row", "source", "label", "given_label", "predicted_label", "noise_score", "is_label_issue"}
VERDICT_NAMES |= {"action", "reason", "sampled", "cells", "runner_up", "region", "lean"}
VERDICT_NAMES |= {"consensus_label", "consensus_probability", "item_number", "item_votes", "is_unfamiliar"}
VERDICT_NAMES |= {LIKELY_ERROR, *EXPECTED}


@dataclass(frozen=True)
class Destination:
    filesystem: Any = None
    """An fsspec file system; None writes nothing."""
    folder: str = ""
    """Gets one Parquet file for each piece, named so that they sort in input order."""
    keep: bool = False
    """Whether to hand the verdicts back in `Delivery.tables`."""
    shortlist: bool = False
    scratch: str = ""
    """A folder on the same file system, for what a cluster's workers hand each other."""
    previewed: int = 0
    """To judge only the rows that a calibration needs: how many verdicts the whole input has."""


@dataclass(frozen=True)
class Delivery:
    """Only `totals` is a reply. The rest is per row, and a runner takes care where it goes."""

    totals: Totals = field(default_factory=dict)
    shortlist: pa.Table | None = None
    tables: dict[tuple[int, int], pa.Table] = field(default_factory=dict)
    """By (store, piece)."""
    schema: pa.Schema | None = None
    """Of the verdicts."""
    register: pa.Table | None = None
    """Of copied rows."""

    def verdicts(self) -> pa.Table:
        """All of them in input order, if the destination keeps them."""
        return pa.concat_tables(self.tables[place] for place in sorted(self.tables))

    def plus(self, other: Self) -> Self:
        shortlists = [table for table in (self.shortlist, other.shortlist) if table is not None]
        shortlist = merge_shortlists(shortlists) if shortlists else None
        totals, tables = add(self.totals, other.totals), self.tables | other.tables
        registers = [table for table in (self.register, other.register) if table is not None]
        register = merge_registers(registers) if registers else None
        return type(self)(totals, shortlist, tables, self.schema or other.schema, register)


def part_name(store: int, piece: int) -> str:
    return f"part-{store:06d}-{piece:06d}.parquet"


def deliver_piece(
    partition: Partition, piece: int, destination: Destination, on_rows: Callable[[int], None] | None
) -> Delivery:
    def judge(batch: tuple[pa.Table, Array]) -> tuple[pa.Table, Delivery]:
        # Batches run side by side, so each gets the cores in proportion to its rows.
        threads = max(1, round(partition.threads * len(batch[1]) / partition.store.pieces[piece].rows))
        return _judge_batch(replace(partition, threads=threads), piece, *batch, destination)

    kept: list[pa.Table] = []

    def deliveries() -> Iterator[Delivery]:
        with ExitStack() as stack:
            writer = None
            for table, delivery in in_threads(judge, partition.store.batches(piece), partition.threads):
                if destination.filesystem is not None:
                    if writer is None:
                        path = f"{destination.folder}/{part_name(partition.store.number, piece)}"
                        file = stack.enter_context(destination.filesystem.open(path, "wb"))
                        repetitive = [name for name in table.column_names if name not in ("row", "noise_score")]
                        writer = stack.enter_context(pq.ParquetWriter(file, table.schema, use_dictionary=repetitive))
                    writer.write_table(table)
                if destination.keep and table.num_rows:
                    kept.append(table)
                if on_rows:
                    on_rows(table.num_rows // len(partition.settings.labels))
                yield delivery

    delivery = reduce(Delivery.plus, deliveries(), Delivery())
    return replace(delivery, tables={(partition.store.number, piece): pa.concat_tables(kept)} if kept else {})


def _judge_batch(
    partition: Partition, piece: int, batch: pa.Table, positions: Array, destination: Destination
) -> tuple[pa.Table, Delivery]:
    settings, read = partition.settings, partition.store.pieces[piece]
    row = positions - partition.store.starts[piece] + read.first_row
    if destination.previewed:
        batch, positions, row = as_reviewed(partition, batch, positions, row, read.source, destination.previewed)
        if not len(row):
            return pa.table({}), Delivery()
    encoded = partition.encode(batch, positions)
    place = {"row": pa.array(row)}
    if read.source or destination.previewed:
        place["source"] = pa.repeat(read.source, len(row))
    for name in (own for own in (settings.id_column, settings.item, settings.annotator) if own is not None):
        place[id_verdict_name(name)] = values.plain(batch[name])

    tables, totals, weights = [], {}, []
    for number, target in enumerate(partition.encoding.targets):
        about = replace(partition, target=number)
        labels, verdicts = encoded.all_labels[:, number], judge_rows(about, encoded)
        undecided = np.ones(len(row), bool)
        if partition.store.decided is not None and not destination.previewed:
            undecided[carry_out_decisions(about, verdicts, labels, positions)] = False
        given = values.plain(batch[target.column])
        given = given.cast(pa.string()) if pa.types.is_null(given.type) else given
        withhold_unstorable(verdicts, given, target)
        several = len(settings.labels) > 1 or destination.previewed
        which = {"label": pa.repeat(target.column, len(row))} if several else {}
        tables.append(pa.table(place | which | verdict_columns(verdicts, given, labels, target)))
        totals[target.column] = totals_of(verdicts, given, labels, target)
        if sliced := partition.facts(SlicedBy):
            totals[target.column]["slices"] = slice_totals(
                verdicts, labels, len(target.classes), sliced, encoded.slices
            )
        if destination.shortlist:
            certain = [own for fact in about.facts(Spared) for own, why in fact.reasons.items() if why in KNOWN]
            undecided &= (labels != UNLABELLED) & ~encoded.trusted & ~np.isin(labels, certain)
            weights.append(undecided * sampling_weights(lean_of(verdicts, about.fact(Assessment).scale)))

    table = tables[0] if len(tables) == 1 else _interleave(tables)
    register = register_batch(partition, batch, positions, encoded)
    if not destination.shortlist:
        return table, Delivery(totals, schema=table.schema, register=register)
    own_row, label = np.divmod(np.arange(table.num_rows), len(tables))
    order = positions[own_row] * len(tables) + label
    cells = batch.select([name for name in batch.column_names if not name.startswith(PROBABILITIES)])
    # An exponential race: the lowest draws are a sample in proportion to the weights, however the rows are split.
    with np.errstate(divide="ignore"):
        draws = -np.log(hashing.uniform(order, settings.seed, settings.site, "review")) / np.ravel(weights, "F")
    shortlist = with_kept_reasons(shortlist_batch(table, order, draws, cells, own_row), partition, encoded, positions)
    return table, Delivery(totals, shortlist, schema=table.schema, register=register)


def id_verdict_name(id_column: str) -> str:
    return f"{id_column}_id" if id_column in VERDICT_NAMES else id_column


def _interleave(tables: list[pa.Table]) -> pa.Table:
    """One verdict per (row, label column), row by row. Label columns of several types all become text."""
    if len({table["given_label"].type for table in tables}) > 1:
        labels = ("given_label", "predicted_label", "consensus_label")
        tables = [
            table.cast(pa.schema(own.with_type(pa.string()) if own.name in labels else own for own in table.schema))
            for table in tables
        ]
    # A column that cannot be judged lacks the method's own verdict columns.
    stacked = pa.concat_tables(tables, promote_options="default")
    return stacked.take(np.arange(stacked.num_rows).reshape(len(tables), -1).T.ravel())
