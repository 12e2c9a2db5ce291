"""The runner for a Dask cluster."""

import math
import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import pyarrow as pa

from distnoise.engine.data.store import BYTES_A_CELL, SHARDS, Store
from distnoise.engine.judging.copies import merge_registers
from distnoise.engine.judging.delivery import Delivery, Destination, part_name
from distnoise.engine.judging.shortlist import merge_shortlists
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.runners.base import OwnDataRunner
from distnoise.engine.runners.host import Host, StorePart
from distnoise.engine.runners.placement import TASKS_A_WORKER, Placement, Unit, map_on
from distnoise.engine.runners.resident import Units
from distnoise.engine.runners.workers import Workers
from distnoise.engine.settings import SAMPLE_CELLS, Settings
from distnoise.errors import DistnoiseError
from distnoise.threads import in_threads

MOST_ROWS_A_TASK = 500_000
"""It bounds what a lost worker costs, and how long Ctrl-C waits."""
SHORTLISTS_A_TASK = 64
TRANSFERS = 16
Merge = Callable[[list[pa.Table]], pa.Table]


class ClusterRunner(OwnDataRunner):
    def __init__(
        self,
        workers: Workers,
        stores: Sequence[Store],
        settings: Settings,
        destination: Destination,
        partitions: Sequence[Any] | None = None,
    ) -> None:
        """For a Dask frame, `partitions` has what gives each store its rows, by the store's number."""
        super().__init__(stores, destination)
        self._workers, self._facts_shared = workers, 0
        # A store stands once for each of its shards, so that they can go to different workers.
        self._shards = [(store, shard) for store in stores for shard in range(store.shards)]
        sources: list[tuple[Any, ...]] = [
            (store,) if partitions is None else (store.holding(None), partitions[store.number])
            for store, _ in self._shards
        ]
        cells = min(sum(store.rows for store in stores), settings.sample_rows) * len(stores[0].schema)
        self._placement = Placement(workers, sources, min(cells, SAMPLE_CELLS) * BYTES_A_CELL)
        self._placement.share(Host(settings, 1))

    def _publish(self, facts: Sequence[Fact]) -> None:
        for fact in facts[self._facts_shared :]:
            self._placement.share(fact)
        self._facts_shared = len(facts)

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply:
        self._publish(facts)
        units = [Unit(source, shard) for source, (store, shard) in enumerate(self._shards) if store.learns]
        places = {(self._shards[unit.source][0].number, unit.number): place for place, unit in enumerate(units)}
        # Rounds are short, so each worker gets one task. A lone worker gets a queue, which an adaptive cluster can see.
        size = math.ceil(len(units) / (workers if (workers := len(self._workers.running())) > 1 else SHARDS))
        with closing(self._placement.run(request.stage, partial(_answer, request, places), units, size)) as results:
            sums = {place: reply for _, own in results for place, reply in own.items()}
        total: Reply = reduce(add, (sums[place] for place in sorted(sums)))
        return total

    def judge(self, facts: Sequence[Fact], destination: Destination, on_rows: Callable[[int], None]) -> Delivery:
        delivery, shortlists, registers = Delivery(), [], []
        units = [
            Unit(source, piece, store.pieces[piece].rows)
            for source, (store, shard) in enumerate(self._shards)
            for piece in range(shard, len(store.pieces), store.shards)
            if store.pieces[piece].rows
        ]
        self._publish(facts)
        # The last facts can be large, and would otherwise travel with every task.
        list(self._placement.run("publish", _do_nothing, units, float("inf")))
        tasks = TASKS_A_WORKER * len(self._workers.running())
        size = min(MOST_ROWS_A_TASK, sum(unit.size for unit in units) / tasks)
        with closing(self._placement.run("judge", partial(_deliver, destination), units, size)) as results:
            for batch, (own, shortlist, register) in results:
                delivery = delivery.plus(own)
                shortlists += [shortlist] if shortlist else []
                registers += [register] if register else []
                on_rows(sum(unit.size for unit in batch))
        if destination.filesystem is not None:
            _require_parts(destination, {part_name(self._shards[own.source][0].number, own.number) for own in units})
        register = self._merged(registers, merge_registers) if registers else delivery.register
        return replace(delivery, shortlist=self._merged(shortlists, merge_shortlists), register=register)

    def _merged(self, paths: list[str], merge: Merge) -> pa.Table | None:
        """Shortlists and registers are per row, so they meet in storage. The client reads only the last few."""
        while len(paths) > SHORTLISTS_A_TASK:
            groups = [paths[i : i + SHORTLISTS_A_TASK] for i in range(0, len(paths), SHORTLISTS_A_TASK)]
            paths = map_on(self._workers, "shortlist", partial(_merge, self._destination, merge), groups)
        return _load(self._destination, merge, paths) if paths else None


def _host_and_parts(context: list[Any], units: Units, threads: int, sharing: int) -> tuple[Host, list[StorePart]]:
    host, *facts = context
    parts = [(store.holding(*rows) if rows else store, number) for (store, *rows), number in units]
    return host.for_task(facts, threads, sharing), parts


def _do_nothing(*_: Any) -> None:
    pass


def _answer(request: Request[Reply], places: dict[tuple[int, int], int], *task: Any) -> dict[int, Reply]:
    """A sum for each run of neighbours, so that the client can add in the same order as one process would."""
    host, shards = _host_and_parts(*task)
    sums: dict[int, Reply] = {}
    for (store, shard), reply in zip(shards, host.answers(request, shards), strict=True):
        place = places[store.number, shard]
        sums[place] = add(sums.pop(place - 1), reply) if place - 1 in sums else reply
    return sums


def _deliver(destination: Destination, *task: Any) -> tuple[Delivery, str, str]:
    host, pieces = _host_and_parts(*task)
    try:
        delivery = host.deliver(destination, pieces)
    except FileNotFoundError as error:
        if destination.folder and destination.folder in str(error):
            raise _not_shared() from None
        raise
    if destination.filesystem is None:
        # The register goes only where the verdicts go too.
        return delivery if destination.keep else replace(delivery, register=None), "", ""
    shortlist, register = (
        "" if own is None else _save(destination, own) for own in (delivery.shortlist, delivery.register)
    )
    return replace(delivery, shortlist=None, register=None), shortlist, register


def _require_parts(destination: Destination, names: set[str]) -> None:
    destination.filesystem.invalidate_cache()
    if not names <= {path.rpartition("/")[2] for path in destination.filesystem.find(destination.folder)}:
        raise _not_shared()


def _not_shared() -> DistnoiseError:
    return DistnoiseError(
        "The workers and this process do not see the same output folder. "
        "Give --out a path on a shared file system, or an object store's URL."
    )


def _save(destination: Destination, shortlist: pa.Table) -> str:
    path = f"{destination.scratch}/shortlist-{secrets.token_hex(8)}.arrow"
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, shortlist.schema) as writer:
        writer.write_table(shortlist)
    destination.filesystem.pipe_file(path, sink.getvalue().to_pybytes())
    return path


def _load(destination: Destination, merge: Merge, paths: list[str]) -> pa.Table:
    contents = in_threads(destination.filesystem.cat_file, paths, TRANSFERS)
    return merge([pa.ipc.open_stream(content).read_all() for content in contents])


def _merge(destination: Destination, merge: Merge, paths: list[str]) -> str:
    return _save(destination, _load(destination, merge, paths))
