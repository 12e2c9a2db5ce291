"""Which rows form which subset."""

from collections import Counter

import numpy as np

from distnoise.engine.data.partition import Partition, store_of
from distnoise.engine.messages import Fact
from distnoise.models import hashing
from distnoise.models.kernel import Array

MOST_SEATED = 15
"""Of more stores than this only some induce rules, so that every row meets a bounded number of lists."""
SMALLEST_SEAT = 0.25
"""A store gets no subset of its own if that would be under this part of the usual size."""


class Seats(Fact, frozen=True):
    """The subsets that each store is divided into. A file is one store; so is each Dask partition or site."""

    by_store: dict[str, list[int]]

    @property
    def count(self) -> int:
        return sum(map(len, self.by_store.values()))

    def of(self, partition: Partition) -> list[int]:
        return self.by_store.get(store_of(partition.name), [])

    def homes(self, partition: Partition, keys: Array, round_number: int) -> Array:
        """Each row's own subset, drawn anew in every round, and shared with its copies or group.

        In a store without one, any other stands in.
        """
        own = np.array(self.of(partition) or range(self.count))
        homes: Array = own[hashing.buckets(keys, len(own), "subsets", round_number)]
        return homes


def deal_seats(partitions: dict[str, Array], subsets: int) -> Seats:
    """At least `subsets` of similar size: few stores are subdivided, and of many only some take part."""
    rows = Counter[str]()
    for name, class_counts in partitions.items():
        rows[store_of(name)] += int(class_counts.sum())
    usual = rows.total() / max(subsets, len(rows))
    stores = [store for store in rows if rows[store] >= SMALLEST_SEAT * usual]
    if len(stores) > (most := max(subsets, MOST_SEATED)):
        stores = [stores[i * len(stores) // most] for i in range(most)]
    seats = dict.fromkeys(stores, 1)
    for _ in range(subsets - len(stores)):
        seats[max(stores, key=lambda store: rows[store] / (seats[store] + 0.5))] += 1
    numbers = iter(range(sum(seats.values())))
    return Seats({store: [next(numbers) for _ in range(count)] for store, count in seats.items()})
