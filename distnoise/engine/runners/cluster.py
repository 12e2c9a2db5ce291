"""The runner for a user's own Dask cluster: one task for each worker and round."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import pyarrow as pa

from distnoise.engine.data.store import Store
from distnoise.engine.judging.delivery import Delivery, Destination, part_name
from distnoise.engine.judging.shortlist import merge_shortlists
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.runners.base import NO_SITE, OwnDataRunner
from distnoise.engine.runners.cluster_crew import Crew, Unit
from distnoise.engine.runners.cluster_parcels import Parcel, Units
from distnoise.engine.runners.host import Host, Seat, pieces_of, shards_of
from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError

ROWS_A_TASK = 500_000
"""For each thread. It bounds what a lost worker costs, and how long Ctrl-C waits."""
SHORTLISTS_A_TASK = 64


class ClusterRunner(OwnDataRunner):
    def __init__(
        self,
        crew: Crew,
        stores: Sequence[Store],
        settings: Settings,
        destination: Destination,
        parcels_of: Callable[[Store], list[Parcel]] | None = None,
    ) -> None:
        """`parcels_of` gives a store without its rows, and then what its one piece takes them from."""
        super().__init__(stores, destination)
        self._crew = crew
        self._shared = [Parcel(Host(settings, 1))]
        self._parcels = {
            store.number: parcels_of(store) if parcels_of else [Parcel(store, True, store.shards)] for store in stores
        }
        shards = shards_of(stores)
        self._shards = [Unit(self._parcels[store.number], shard) for store, shard in shards]
        self._places = {(store.number, shard): place for place, (store, shard) in enumerate(shards)}

    def _shared_with(self, facts: Sequence[Fact]) -> list[Parcel]:
        self._shared += map(Parcel, facts[len(self._shared) - 1 :])
        return self._shared

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> dict[str, Reply]:
        sums: dict[int, Reply] = {}
        work = partial(_answer, request, self._places)
        with closing(self._crew.run(request.stage, work, self._shared_with(facts), self._shards)) as results:
            for _, own in results:
                sums |= own
        return {NO_SITE: reduce(add, (sums[place] for place in sorted(sums)))}

    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> dict[str, Totals]:
        destination = self._destination
        seats = [(store, piece) for store, piece in pieces_of(self._stores) if store.pieces[piece].rows]
        units = [Unit(self._parcels[store.number], piece, store.pieces[piece].rows) for store, piece in seats]
        delivery, shortlists = Delivery(), []
        work = partial(_deliver, destination)
        with closing(self._crew.run("judge", work, self._shared_with(facts), units, ROWS_A_TASK)) as results:
            for batch, (own, shortlist) in results:
                delivery = delivery.plus(own)
                shortlists += [shortlist] if shortlist else []
                on_rows(sum(unit.size for unit in batch))
        if destination.filesystem is not None:
            _require_parts(destination, {part_name(store.number, piece) for store, piece in seats})
        self.delivery = replace(delivery, shortlist=self._merged(shortlists))
        return {NO_SITE: delivery.totals}

    def _merged(self, paths: list[str]) -> pa.Table | None:
        """Shortlists hold cells, so they meet in storage, and only the last reaches the client."""
        while len(paths) > 1:
            groups = [paths[i : i + SHORTLISTS_A_TASK] for i in range(0, len(paths), SHORTLISTS_A_TASK)]
            paths = self._crew.map("shortlist", partial(_merge, self._destination), groups)
        return _load(self._destination, paths[0]) if paths else None


def _seated(threads: int, shared: list[Any], units: Units) -> tuple[Host, list[Seat]]:
    host, *facts = shared
    host.threads, host.facts[:] = threads, facts
    return host, [(store.holding(*rows) if rows else store, number) for (store, *rows), number in units]


def _answer(
    request: Request[Reply], places: dict[tuple[int, int], int], threads: int, shared: list[Any], units: Units
) -> dict[int, Reply]:
    """A sum for each run of neighbours, so that the client can add in the same order as one process would."""
    host, shards = _seated(threads, shared, units)
    sums: dict[int, Reply] = {}
    for (store, shard), reply in zip(shards, host.answers(request, shards), strict=True):
        place = places[store.number, shard]
        sums[place] = add(sums.pop(place - 1), reply) if place - 1 in sums else reply
    return sums


def _deliver(destination: Destination, threads: int, shared: list[Any], units: Units) -> tuple[Delivery, str]:
    host, pieces = _seated(threads, shared, units)
    try:
        delivery = host.deliver(destination, pieces)
    except FileNotFoundError as error:
        if destination.folder and destination.folder in str(error):
            raise _not_shared() from None
        raise
    if delivery.shortlist is None:
        return delivery, ""
    return replace(delivery, shortlist=None), _save(destination, delivery.shortlist)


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


def _load(destination: Destination, path: str) -> pa.Table:
    return pa.ipc.open_stream(destination.filesystem.cat_file(path)).read_all()


def _merge(destination: Destination, paths: list[str]) -> str:
    return _save(destination, merge_shortlists([_load(destination, path) for path in paths]))
