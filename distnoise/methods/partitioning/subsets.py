"""Which rows form which subset."""

from collections import Counter

import numpy as np

from distnoise.engine.data.partition import Partition, store_of
from distnoise.engine.messages import Fact
from distnoise.models import hashing
from distnoise.models.kernel import Array

MOST_INDUCING_STORES = 15
"""With more stores than this, only some induce rules, so that a row meets a bounded number of rule lists."""
SMALLEST_SUBSET = 0.25
"""A store gets no subset of its own if that would be under this part of the usual size."""


class Subsets(Fact, frozen=True):
    """The subsets that each store is divided into. A file is one store; so is each Dask partition or site."""

    by_store: dict[str, list[int]]

    @property
    def count(self) -> int:
        return sum(map(len, self.by_store.values()))

    def of(self, partition: Partition) -> list[int]:
        return self.by_store.get(store_of(partition.name), [])

    def own_subsets(self, partition: Partition, keys: Array, round_number: int) -> Array:
        """Each row's own subset, drawn anew in every round, and shared with its copies or group.

        In a store that has no subset, the rows are spread over those of the other stores.
        """
        own = np.array(self.of(partition) or range(self.count))
        return own[hashing.buckets(keys, len(own), "subsets", round_number)]


def assign_subsets(partitions: dict[str, Array], subsets: int) -> Subsets:
    """Make at least `subsets` of similar size: few stores are subdivided, and of many only some take part."""
    rows = Counter[str]()
    for name, class_counts in partitions.items():
        rows[store_of(name)] += int(class_counts.sum())
    usual = rows.total() / max(subsets, len(rows))
    stores = [store for store in rows if rows[store] >= SMALLEST_SUBSET * usual]
    if len(stores) > (most := max(subsets, MOST_INDUCING_STORES)):
        stores = [stores[i * len(stores) // most] for i in range(most)]
    allotted = dict.fromkeys(stores, 1)
    for _ in range(subsets - len(stores)):
        allotted[max(stores, key=lambda store: rows[store] / (allotted[store] + 0.5))] += 1
    numbers = iter(range(sum(allotted.values())))
    return Subsets({store: [next(numbers) for _ in range(count)] for store, count in allotted.items()})
