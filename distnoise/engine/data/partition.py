"""What a request sees while it runs beside the rows."""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import decided_among
from distnoise.engine.data.rows import Rows, encode_rows
from distnoise.engine.data.slices import SlicedBy, slice_cells
from distnoise.engine.data.store import Drawn, Store, draw_sample, row_ids
from distnoise.engine.messages import EVERY_TARGET, FAMILIAR, Agreed, Fact, Familiarity, FoldByRow, LearntClasses, View
from distnoise.engine.settings import Settings
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import Encoding
from distnoise.threads import Item, Result, in_threads

AnyFact = TypeVar("AnyFact", bound=Fact)
THREADED_ROWS = 8000


def store_of(partition_name: str) -> str:
    return partition_name.rpartition(".")[0]


class Cache:
    """Values computed at most once, however many threads want them."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute()
            return cast(Result, self._values[key])

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        for key in [key for key in list(self._values) if unwanted(key)]:
            self._values.pop(key, None)
            self._locks.pop(key, None)


@dataclass(frozen=True)
class Partition:
    """One shard of one store, seen for one label column."""

    store: Store
    shard: int
    settings: Settings
    published: list[Fact]
    cache: Cache
    target: int = EVERY_TARGET
    threads: int = 1
    host_threads: int = 1
    narrowed: Rows | None = None
    """Some of the sample's rows, which stand in for all of them."""
    _by_kind: dict[type, list[Any]] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        """As in `Job.partitions`."""
        return f"{self.settings.site}/{self.store.number:06d}.{self.shard}"

    def facts(self, kind: type[AnyFact]) -> list[AnyFact]:
        if kind not in self._by_kind:
            own = (fact for fact in self.published if fact.target in (self.target, EVERY_TARGET))
            self._by_kind[kind] = [fact for fact in own if kind in type(fact).__mro__]
        return self._by_kind[kind]

    def fact(self, kind: type[AnyFact]) -> AnyFact:
        """The latest of its kind."""
        return self.facts(kind)[-1]

    def memo(self, key: Hashable, compute: Callable[[], Result], *, all_targets: bool = False) -> Result:
        """Keep something derived from this partition's rows. `key` must tell apart all that it depends on."""
        target = EVERY_TARGET if all_targets else self.target
        return self.cache.get(self._key(target, key), compute)

    def store_memo(self, key: Hashable, compute: Callable[[], Result], *, all_targets: bool = False) -> Result:
        """Like `memo`, once for all the shards of the store."""
        return replace(self, shard=0).memo(key, compute, all_targets=all_targets)

    def _key(self, target: int, key: Hashable) -> Hashable:
        return self.name, target, len(self.facts(Agreed)), key

    @property
    def is_encoded(self) -> bool:
        return self._key(EVERY_TARGET, "encoded") in self.cache

    def model(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keep something derived from the facts alone, once for all the partitions of this process."""
        return self.cache.get(("model", self.target, len(self.facts(Agreed)), key), compute)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], *, rows: int | None = None
    ) -> list[Result]:
        """Use this partition's share of the cores. The outcome must not depend on that share.

        For work made of many NumPy calls, give their `rows`: over few, threads would only queue for the interpreter.
        """
        return list(in_threads(function, items, self.threads if rows is None or rows >= THREADED_ROWS else 1))

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(hashing.salt(self.settings.seed, self.name, self.target, *purpose))

    @property
    def encoding(self) -> Encoding:
        agreed = self.fact(Agreed).encoding
        return self.model("view", lambda: self.fact(View).narrow(agreed, self.target)) if self.facts(View) else agreed

    @property
    def classes(self) -> list[str]:
        """As the method numbers them."""
        names = self.encoding.targets[self.target].classes
        return [names[number] for number in self.fact(LearntClasses).numbers] if self.facts(LearntClasses) else names

    @property
    def n_classes(self) -> int:
        learnt = self.facts(LearntClasses)
        return len(learnt[-1].numbers if learnt else self.classes)

    @property
    def drawn(self) -> Drawn:
        """The sample before encoding."""
        shards = self.cache.get(
            ("drawn", self.store.number), lambda: draw_sample(self.store, self.settings, self.host_threads)
        )
        return shards[self.shard]

    @property
    def encoded(self) -> Rows:
        """The sample with all of its label columns, and its rows without a label."""
        return self.memo("encoded", replace(self, target=EVERY_TARGET)._encode_sample, all_targets=True)

    @property
    def sample(self) -> Rows:
        """The labelled rows to learn from: all of them in a small table, a seeded share in a large one."""
        if self.narrowed is not None:
            return self.narrowed

        def labelled() -> Rows:
            rows = self.encoded
            for view in self.facts(View):
                rows = rows.take(hashing.uniform(rows.ids, "view") < view.share)
            rows = self.for_method(rows)
            # At a site, a class of very few rows stays out of every sum.
            usable = (rows.labels >= 0) & self.shareable(rows.labels - rows.labels.min(initial=0))
            if rows.unfamiliar.size:
                usable &= rows.unfamiliar[:, rows.target] == FAMILIAR
            return rows if usable.all() else rows.take(usable)

        return self.memo(("sample", len(self.facts(FoldByRow)), len(self.facts(LearntClasses))), labelled)

    def for_method(self, encoded: Rows) -> Rows:
        """The rows with this label column's keys and class numbers."""
        rows = encoded.about(self.target, fold_by_row=bool(self.facts(FoldByRow)))
        for view in self.facts(View):
            agreed = self.fact(Agreed).encoding
            left_out = np.array([column.name == agreed.columns[view.without].name for column, _ in agreed.features])
            rows = replace(rows, target=view.label).without(left_out, as_group=view.as_group)
        if not self.facts(LearntClasses):
            return rows
        return rows.among(self.fact(LearntClasses).numbers, len(self.encoding.targets[self.target].classes))

    def _encode_sample(self) -> Rows:
        """Models learn from the labels as a reviewer has corrected them."""
        table, positions = self.drawn.table, self.drawn.positions
        if (share := self.fact(Agreed).share) < 1:
            chosen = hashing.uniform(row_ids(positions, self.settings), "thinning") < share
            table, positions = table.filter(chosen), positions[chosen]
        rows = self.encode(table, positions)
        for number, target in enumerate(
            self.encoding.targets if self.store.decided and not self.store.learnt_from else []
        ):
            decided, decisions = decided_among(self.store.decided, target.column, positions)
            rows.all_labels[decided, number] = target.encode(pa.table({target.column: decisions["truth"]}))
            rows.numbers[decided, number] = target.kind.numbers(decisions["truth"].combine_chunks())
        return rows.with_commonest_vote() if self.settings.labels_are_votes else rows

    def encode(self, batch: pa.Table, positions: Array) -> Rows:
        slices = slice_cells(self.facts(SlicedBy), batch, positions, self.store)
        rows = encode_rows(batch, row_ids(positions, self.settings), slices, self.encoding, self.settings)
        if not (tests := [fact for fact in self.published if isinstance(fact, Familiarity)]):
            return rows
        causes = np.full(rows.all_labels.shape, FAMILIAR)
        for fact in tests:
            about, labels = replace(self, target=fact.target), rows.all_labels[:, fact.target]
            causes[:, fact.target] = fact.causes(about, batch, rows.codes, labels)
        return replace(rows, unfamiliar=causes)

    def shareable(self, groups: Array) -> Array:
        """Which rows lie in a group that is large enough to be summed."""
        large: Array = np.bincount(groups)[groups] >= self.settings.min_rows
        return large
