"""The rows that a site contributes: one for each person, and the same ones until enough people have changed.

With one row a person, every threshold counts people and nobody weighs more than anyone else. With frozen rows, two
jobs a few people apart release the same sums, so nothing follows from their difference. A label that a reviewer has
corrected counts as a change like any other.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.engine.data.decisions import Decision, decided_among
from distnoise.engine.data.inputs import Input
from distnoise.engine.data.store import Store
from distnoise.engine.verdicts import typed_classes
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.sites.guard.memory import Record, read_record, write_record
from distnoise.table import values
from distnoise.table.piece import Piece, in_batches

log = logging.getLogger("distnoise.sites")


class SnapshotRecord(Record):
    number: int
    """How many snapshots came before."""
    columns: list[str]
    group: str | None
    fingerprints: list[str]
    """Of the files that it was taken from, which spares comparing them again."""


@dataclass(frozen=True)
class Contribution:
    store: Store
    snapshot: int = 0
    changed: int = 0
    """How many people differ between the site's data and these rows."""


@dataclass(frozen=True)
class _ChosenRows(Piece):
    whole: Piece
    chosen: Array

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        start = 0
        for batch in self.whole.batches(columns):
            yield batch.filter(self.chosen[start : start + batch.num_rows])
            start += batch.num_rows


@dataclass(frozen=True)
class _CorrectedRows(Piece):
    """A piece with plain label columns, as a reviewer has corrected them."""

    store: Store
    number: int

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        start, decided = int(self.store.starts[self.number]), self.store.decided
        for batch in self.store.read(self.store.pieces[self.number], None if columns is None else list(columns)):
            for label in set(decided["label"].to_pylist() if decided else ()) & set(batch.column_names):
                rows, decisions = decided_among(decided, label, start + np.arange(batch.num_rows))
                given, sources = values.plain(batch[label]), np.arange(batch.num_rows)
                sources[rows] = len(given) + np.arange(len(rows))
                cells = pa.concat_arrays([given, typed_classes(decisions["truth"].to_pylist(), given.type)])
                batch = batch.set_column(
                    batch.column_names.index(label), label, cells.take(sources).cast(batch[label].type)
                )
            yield batch
            start += batch.num_rows


@dataclass(frozen=True)
class _RowGroup(Piece):
    path: Path
    number: int

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with pq.ParquetFile(self.path) as file:
            yield from in_batches(file.read_row_group(self.number, columns, use_threads=False))


def contribution_of(
    opened: Input, offered: list[str], decisions: Sequence[Decision], folder: Path | None, min_changed: int
) -> Contribution:
    """`offered` are the features and labels. Without a `folder` nothing is frozen."""
    own, current = opened.settings, opened.stores[0]
    offered = sorted({*offered, *filter(None, [own.trusted])})
    if (reviewed := current.with_decisions(decisions)).decided or own.label_form:
        pieces = enumerate(current.pieces)
        current = Store(
            [_CorrectedRows("", 0, piece.rows, reviewed, number) for number, piece in pieces], current.schema
        )
    if own.group is not None:
        current = _one_row_a_person(current, offered, own.group)
    if folder is None:
        return Contribution(current)
    last = read_record(folder / "snapshot.json", SnapshotRecord)
    fingerprints = [file.fingerprint for file in opened.files if not decisions]
    kept = [name for name in current.schema.names if name in (*offered, own.group, own.id_column)]
    if last is not None and last.group == own.group and set(offered) <= set(last.columns):
        if fingerprints and fingerprints == last.fingerprints:
            return Contribution(current, last.number)
        hashes, frozen = _row_hashes(current, offered), _stored(folder / f"{last.number}.parquet", kept)
        changed = _changed(hashes, _row_hashes(frozen, offered))
        # Rows that drift back toward an earlier snapshot would subtract from that one.
        earlier = [_changed(hashes, np.load(folder / f"{number}.npy")) for number in range(last.number)]
        if min([changed, *earlier]) < min_changed:
            if changed:
                log.info("%d people have changed, too few to tell. The totals rest on the earlier rows", changed)
            return Contribution(frozen, last.number, changed)
    number = 0 if last is None else last.number + 1
    _write(folder / f"{number}.parquet", current, kept)
    np.save(folder / f"{number}.npy", _row_hashes(current, offered))
    write_record(folder / "snapshot.json", SnapshotRecord(number, offered, own.group, fingerprints))
    (folder / f"{number - 1}.parquet").unlink(missing_ok=True)
    return Contribution(current, number)


def _one_row_a_person(store: Store, columns: list[str], group: str) -> Store:
    """A person's row is chosen by its cells, whatever the order. A row with a blank `group` is a person of its own."""
    people, blank = _row_hashes(store, [group]), [np.empty(0, bool)]
    for batch in _batches(store, [group]):
        blank.append(values.texts(values.plain(batch[group])).is_null().to_numpy(zero_copy_only=False))
    order = np.argsort(_row_hashes(store, [*columns, group]), kind="stable")
    chosen = np.concatenate(blank)
    chosen[order[np.unique(people[order], return_index=True)[1]]] = True
    by_piece = zip(store.pieces, np.split(chosen, store.starts[1:-1]), strict=True)
    return Store([_ChosenRows("", 0, int(own.sum()), piece, own) for piece, own in by_piece], store.schema)


def _batches(store: Store, columns: list[str]) -> Iterator[pa.Table]:
    return (batch for piece in store.pieces for batch in piece.batches(columns))


def _row_hashes(store: Store, columns: list[str]) -> Array:
    hashes = [np.empty(0, np.uint64)]
    for batch in _batches(store, columns):
        cells = (hashing.scramble(_cell_hashes(values.plain(batch[name])), name) for name in columns)
        hashes.append(sum(cells, np.zeros(batch.num_rows, np.uint64)))
    return np.concatenate(hashes)


def _cell_hashes(cells: pa.Array) -> Array:
    """A number hashes alike whatever its type, since one added cell can turn a whole column into text."""
    kind = values.kind_of(cells.type)
    if kind == "other":
        return np.zeros(len(cells), np.uint64)
    if kind == "vector":
        numbers = values.numbers(cells.flatten()).astype(np.float64)
        return _cell_hashes(pa.array(np.bincount(cells.value_parent_indices(), np.nan_to_num(numbers), len(cells))))
    # Parquet stores whole seconds as milliseconds, which are spelt differently.
    cells = cells.cast(pa.time64("ns")) if pa.types.is_time(cells.type) else cells
    numbers = values.date_parts(cells, "")[:, 0] if kind == "date" else values.numbers(cells).astype(np.float64)
    hashes: Array = pd.util.hash_array(numbers)
    if (worded := np.isnan(numbers)).any():
        text = values.texts(cells.filter(worded)).fill_null("")
        hashes[worded] = pd.util.hash_array(text.to_numpy(zero_copy_only=False))
    return hashes


def _changed(one: Array, other: Array) -> int:
    """The people added or the people removed, whichever are more. An edited person is among both."""
    positions = np.unique(np.r_[one, other], return_inverse=True)[1]
    surplus = np.bincount(positions, np.repeat([1, -1], [len(one), len(other)]))
    return int(max(surplus.clip(0).sum(), (-surplus).clip(0).sum()))


def _write(path: Path, store: Store, columns: list[str]) -> None:
    schema = pa.schema(store.schema.field(name) for name in columns)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in _batches(store, columns):
            writer.write_table(batch.select(columns))


def _stored(path: Path, columns: list[str]) -> Store:
    with pq.ParquetFile(path) as file:
        rows = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        schema = pa.schema(field for field in file.schema_arrow if field.name in columns)
    return Store([_RowGroup("", 0, count, path, number) for number, count in enumerate(rows)], schema)
