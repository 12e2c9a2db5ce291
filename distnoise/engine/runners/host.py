"""What one process does for a job: answer requests and judge rows. Every runner ends up calling this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from distnoise.engine.data.partition import Cache, Partition
from distnoise.engine.data.store import Store
from distnoise.engine.judging.delivery import Delivery, Destination, deliver_piece
from distnoise.engine.messages import EVERY_TARGET, Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.settings import Settings
from distnoise.threads import in_threads, keep_freed_memory, one_native_thread

THREADED_CELLS = 40_000
"""With fewer, a request is so short that threads would only queue for the interpreter."""
StorePart = tuple[Store, int]
"""A store, and the number of one of its shards or pieces."""


def shards_of(stores: Sequence[Store]) -> list[StorePart]:
    return [(store, shard) for store in stores if store.learns for shard in range(store.shards)]


def pieces_of(stores: Sequence[Store]) -> list[StorePart]:
    return [(store, piece) for store in stores for piece in range(len(store.pieces))]


def _is_small(partition: Partition) -> bool:
    return partition.store.rows * len(partition.encoding.features) < THREADED_CELLS


class Host:
    """Holds the job's facts, and a cache of all that was derived from them and from the rows."""

    def __init__(self, settings: Settings, threads: int) -> None:
        self.settings = settings
        self.threads = threads
        self._all_threads = threads
        self.facts: list[Fact] = []
        self._cache = Cache()
        keep_freed_memory()

    def __getstate__(self) -> dict[str, Any]:
        """What is cached holds rows, so it never travels."""
        return vars(self) | {"_cache": Cache()}

    def for_task(self, facts: Sequence[Fact], threads: int, sharing: int) -> "Host":
        """A host with the same cache, for one of `sharing` tasks that have `threads` between them."""
        host = Host(self.settings, threads)
        host.threads, host.facts, host._cache = max(1, threads // sharing), list(facts), self._cache
        return host

    def answer(self, request: Request[Reply], shards: Sequence[StorePart]) -> Reply:
        """The sum of the answers of these partitions."""
        return reduce(add, self.answers(request, shards))

    def answers(self, request: Request[Reply], shards: Sequence[StorePart]) -> Iterator[Reply]:
        if request.target != EVERY_TARGET:
            # The columns are agreed by now, so the rows as they were read have served.
            self._cache.drop(lambda key: key[0] == "drawn" and self._is_encoded(key[1], shards))
        partitions = [replace(self._partition(*part, len(shards)), target=request.target) for part in shards]
        threads = 1 if request.target != EVERY_TARGET and all(map(_is_small, partitions)) else self.threads
        with one_native_thread():
            yield from in_threads(request.answer, partitions, min(threads, len(shards)))

    def _is_encoded(self, number: int, shards: Sequence[StorePart]) -> bool:
        return all(self._partition(*part, 1).is_encoded for part in shards if part[0].number == number)

    def deliver(
        self, destination: Destination, pieces: Sequence[StorePart], on_rows: Callable[[int], None] | None = None
    ) -> Delivery:
        """Judge every row of these pieces, and write or keep the verdicts."""

        last_wave = len(pieces) % self.threads

        def deliver_one(number: int) -> Delivery:
            store, piece = pieces[number]
            # The last pieces are fewer than the threads, so each gets several.
            partition = self._partition(store, 0, last_wave if number >= len(pieces) - last_wave else self.threads)
            delivery = deliver_piece(partition, piece, destination, on_rows)
            if not store.learns:
                # A judge may have read this store's sample, and there can be any number of such stores.
                self._cache.drop(lambda key: key == ("drawn", store.number) or key[0] == partition.name)
            return delivery

        with one_native_thread():
            deliveries = in_threads(deliver_one, range(len(pieces)), min(self.threads, len(pieces)))
            return reduce(Delivery.plus, deliveries)

    def _partition(self, store: Store, shard: int, among: int) -> Partition:
        share = max(1, self.threads // among)
        return Partition(store, shard, self.settings, self.facts, self._cache, EVERY_TARGET, share, self._all_threads)
