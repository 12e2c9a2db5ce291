"""What the neighbour methods share: a store's rows as points."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from distnoise.engine.data.partition import Cache, Partition
from distnoise.engine.data.rows import BY_ROW, Rows
from distnoise.engine.messages import Request
from distnoise.engine.replies import Reply
from distnoise.models import hashing
from distnoise.models.grid import on_grid
from distnoise.models.kernel import Array
from distnoise.models.neighbours.confident import NO_CLASS, Poll
from distnoise.models.neighbours.search import NOBODY, NeighbourIndex, Neighbours
from distnoise.table.features.geometry import space_of

NeighbourCount = Annotated[int, msgspec.Meta(ge=1, le=100)]
NEIGHBOUR_ROWS = 100_000
MOST_COORDINATES = 32_000_000
COORDINATES_AT_ONCE = 4_000_000


class Neighbourhood:
    """The sampled rows of one store in the order of their ids, which breaks ties. Copies count once."""

    def __init__(self, partition: Partition, rows: Rows) -> None:
        self.space, self.scale = partition.model("grid", lambda: on_grid(space_of(partition.encoding, tame_tails=True)))
        by_id = np.argsort(rows.ids)
        first = np.sort(np.unique(_identities(rows)[by_id], return_index=True)[1])
        width = max(self.space.dimensions, 4 * rows.all_labels.shape[1])
        self.rows = rows.take(by_id[first[: MOST_COORDINATES // width]])
        self.points = self.space.points(self.rows.codes)
        self.class_rows = np.bincount(rows.labels.clip(0), minlength=partition.n_classes)
        """Rows by class, copies included."""
        self._searched = Cache()
        distinct = np.bincount(self.rows.labels.clip(0))
        self._typical_class = int(distinct @ distinct // max(len(self.rows), 1))

    @cached_property
    def index(self) -> NeighbourIndex:
        return NeighbourIndex(self.points, self.rows.keys)

    def cap_neighbours(self, k: int) -> int:
        """Cap `k` at half the size of a typical class, as more neighbours would reach into other classes."""
        return min(k, max(3, self._typical_class // 2))

    def own(self, k: int, threads: int = 1) -> Neighbours:
        """The neighbours of the sampled rows themselves."""
        return self._searched.get(k, lambda: self.index.search(self.points, k, self.rows.keys, threads))

    def around(self, rows: Rows, k: int, among: int = 1) -> Neighbours:
        """The neighbours of any rows. Sampled rows reuse an earlier search by `own` for `k` or `among` neighbours."""
        among = max(k, among)
        known = self.positions(rows) if among in self._searched else np.full(len(rows), NOBODY)
        found = Neighbours(np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32))
        if (old := known != NOBODY).any():
            found.rows[old], found.distances[old] = self.own(among).take(known[old]).first(k)
        for some in self.in_steps(np.flatnonzero(~old)):
            points = self.space.points(rows.codes[some])
            found.rows[some], found.distances[some] = self.index.search(points, k, rows.keys[some])
        return found

    def in_steps(self, chosen: Array, width: int = 1) -> list[Array]:
        """Split `chosen` into batches that fit in memory as points, or as `width` numbers a row."""
        step = COORDINATES_AT_ONCE // max(self.space.dimensions, width)
        return [chosen[start : start + step] for start in range(0, len(chosen), step)]

    def poll(self, near: Neighbours) -> Poll:
        return Poll(near.pick(self.rows.labels, NO_CLASS))

    @cached_property
    def _by_identity(self) -> tuple[Array, Array]:
        identities = _identities(self.rows)
        order = np.argsort(identities)
        return np.r_[identities[order], np.zeros(1, np.uint64)], np.r_[order, NOBODY]

    def positions(self, rows: Rows) -> Array:
        """Where each row, or a copy of it, is in the sample; else NOBODY."""
        (identities, order), wanted = self._by_identity, _identities(rows)
        place = np.searchsorted(identities[:-1], wanted)
        return np.where(identities[place] == wanted, order[place], NOBODY)


def _identities(rows: Rows) -> Array:
    labels = np.ascontiguousarray(rows.all_labels).view(np.uint8)
    cells = hashing.hash_rows(rows.codes, 0) + hashing.hash_rows(labels, 1)
    return hashing.scramble(cells, "identity") + rows.keys


def neighbourhood(partition: Partition, *, all_targets: bool = False) -> Neighbourhood:
    """The neighbourhood of all the store's shards. With `all_targets`, of the rows that have any label."""
    targets = range(len(partition.encoding.targets)) if all_targets else [partition.target]
    shards = range(partition.store.shards)

    def gather() -> Neighbourhood:
        parts = [_union(replace(partition, shard=shard, target=t).sample for t in targets) for shard in shards]
        return Neighbourhood(partition, _joined(parts))

    return partition.store_memo("neighbourhood", gather, all_targets=all_targets)


def _union(samples: Iterable[Rows]) -> Rows:
    rows, *others = samples
    for other in others:
        if other.ids is not rows.ids:
            rows = _joined([rows, other.take(~np.isin(other.ids, rows.ids))])
    return rows


def _joined(parts: list[Rows]) -> Rows:
    joined: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in BY_ROW}
    return replace(parts[0], texts=None, **joined)


class StoreRequest(Request[Reply], frozen=True):
    """A request about a whole store. Its first shard answers, with the cores of all; the others add nothing."""

    def answer(self, partition: Partition) -> Reply:
        if partition.shard:
            return cast(Reply, {})
        threads = partition.host_threads if partition.store.shards > 1 else partition.threads
        return self.answer_for_store(replace(partition, threads=threads))

    def answer_for_store(self, partition: Partition) -> Reply:
        raise NotImplementedError
