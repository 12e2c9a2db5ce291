"""Running a job's tasks beside its input, as ordinary Dask futures.

The input is split among a few residents, and each task depends on one of them. Dask places the tasks, balances them,
and runs them again when a worker is lost. Only where rows lie on a worker are its tasks restricted to it.
"""

import math
import operator
import pickle
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import cloudpickle
import distributed
import numpy as np
from dask.base import annotate

from distnoise.engine.runners.resident import Order, Outdated, Resident, Units, Work, pack_unless_rows
from distnoise.engine.runners.workers import Future, Restriction, Workers, task_name, workers_lost
from distnoise.errors import InputError
from distnoise.threads import in_threads
from distnoise.version import __version__

RETRIES = 2
"""Of a task that raises, as when an object store fails for a moment."""
ALLOWED_LOSSES = 3
"""Of a task's resident. Dask's own limit on lost workers has the same default."""
TASKS_A_WORKER = 8
"""Where work can be cut freely: enough for the workers to end together, and for an adaptive cluster to see a queue."""
GROWTH_WORTH_A_MOVE = 1.5
"""The input is split anew once there are this many times as many workers, as each move costs a worker its caches."""


class Unit(NamedTuple):
    """The least work that a task can be given, such as a shard to ask or a piece to judge."""

    source: int
    number: int = 0
    size: int = 1


@dataclass(eq=False)
class _Home:
    """The client's record of a resident."""

    future: Future
    sources: list[int]
    restriction: Restriction
    context_length: int


class _Task(NamedTuple):
    home: _Home
    units: list[Unit]
    losses: int


class Placement:
    """`sources` are what the work is done on, each a tuple. Its last part may be a persisted partition's future."""

    def __init__(self, workers: Workers, sources: Sequence[tuple[Any, ...]], cache_bytes: int = 0) -> None:
        self._workers, self._cache_bytes, self._job = workers, cache_bytes, uuid.uuid4().hex
        self._partitions = [own[-1] for own in sources if isinstance(own[-1], distributed.Future)]
        self._sources = [own[:-1] if self._partitions else own for own in sources]
        self._holds_rows = pack_unless_rows(self._sources, matrices_are_rows=True) is None
        self._context: list[bytes] = []
        self._homes: dict[int, _Home] = {}
        self._placed_on = 0
        self._spent: list[Any] = []

    def share(self, value: Any) -> None:
        """Add to the context that `work` gets. It travels with each resident's next task."""
        self._context.append(cloudpickle.dumps(value))

    def run(
        self, stage: str, work: Work, units: Sequence[Unit], size_a_task: float
    ) -> Generator[tuple[list[Unit], Any]]:
        """Yield the units of each task with its result."""
        # The earlier residents keep each worker's caches alive until the new ones have arrived.
        earlier, workers = list(self._homes.values()), len(self._workers.running())
        if min(workers, len(self._sources)) >= GROWTH_WORTH_A_MOVE * self._placed_on:
            self._place(list(range(len(self._sources))), workers)
            self._placed_on = workers
        tasks = self._submit(stage, work, units, size_a_task, losses=0)
        # Released only now, as the message would hold up the new tasks by 10 ms.
        self._spent = [*earlier]
        try:
            while tasks:
                results = self._workers.gather(ready := [own for own in tasks if own.done()] or [next(iter(tasks))])
                for future in ready:
                    home, batch, losses = tasks.pop(future)
                    result = results.get(future, Outdated())
                    if isinstance(result, bytes):
                        result = pickle.loads(result)
                        self._spent.append(future)
                    if isinstance(result, InputError):
                        raise result
                    if not isinstance(result, Outdated):
                        yield batch, result
                        continue
                    if losses == ALLOWED_LOSSES:
                        raise workers_lost(losses + 1)
                    if self._homes[batch[0].source] is home:
                        self._place(home.sources)
                    tasks |= self._submit(stage, work, batch, size_a_task, losses + 1)
        finally:
            if tasks:
                self._workers.drain(list(tasks))

    def _place(self, sources: list[int], workers: int = 1) -> None:
        """Give these sources new residents: one for each of so many workers, or for each worker that holds some."""
        if self._partitions:
            holders, by_holder = self._workers.locate([self._partitions[i] for i in sources]), defaultdict(list)
            for source, holder in zip(sources, holders, strict=True):
                by_holder[holder].append(source)
            groups = [(own, Restriction(holder, movable=False)) for holder, own in by_holder.items()]
        elif self._holds_rows:
            # The workers with the fewest sources first.
            load = Counter(home.restriction.address for source, home in self._homes.items() if source not in sources)
            addresses = sorted(self._workers.running(), key=lambda address: load[address])
            groups = list(zip(_runs(sources, workers), map(Restriction, addresses), strict=False))
        else:
            groups = [(own, Restriction()) for own in _runs(sources, workers)]
        name = task_name("partition")
        for number, (group, restriction) in enumerate(groups):
            own = {source: self._sources[source] for source in group}
            cache_bytes = self._cache_bytes * len(group) // len(self._sources)
            resident = Resident(__version__, self._job, list(self._context), own, cache_bytes, self._holds_rows)
            if self._holds_rows:
                future = self._workers.send(resident, str(restriction.address))
            else:
                future = self._workers.client.submit(
                    pickle.loads, cloudpickle.dumps(resident), key=(name, number), workers=restriction.address
                )
            if future is None:
                self._place(group)
            else:
                self._workers.watch([future], [restriction])
                self._homes |= dict.fromkeys(group, _Home(future, group, restriction, len(self._context)))

    def _submit(
        self, stage: str, work: Work, units: Sequence[Unit], size_a_task: float, losses: int
    ) -> dict[Future, _Task]:
        by_home = defaultdict(list)
        for unit in units:
            if self._homes[unit.source].future.cancelled():
                self._place(self._homes[unit.source].sources)
        for unit in units:
            by_home[self._homes[unit.source]].append(unit)
        # The homes take turns, so that tasks end in about the order in which they are awaited.
        queues = [[_Task(home, batch, losses) for batch in _batches(own, size_a_task)] for home, own in by_home.items()]
        tasks = [task for turn in zip_longest(*queues) for task in turn if task is not None]
        running = self._workers.running()
        threads, sharing = min(running.values()), math.ceil(len(tasks) / len(running))

        def order(task: _Task) -> Order:
            return Order(work, [own[:2] for own in task.units], threads, sharing, task.home.context_length)

        name = task_name(stage)
        restrictions = [task.home.restriction for task in tasks]
        addresses = {(name, i): [own.address] if own.address else [] for i, own in enumerate(restrictions)}
        with annotate(**{"workers": addresses.get} if self._holds_rows or self._partitions else {}):
            futures = self._workers.client.map(
                operator.call,
                [task.home.future for task in tasks],
                [cloudpickle.dumps(order(task)) for task in tasks],
                [self._context[task.home.context_length :] for task in tasks],
                [[self._partitions[unit.source] for unit in task.units if self._partitions] for task in tasks],
                key=list(addresses),
                retries=RETRIES,
            )
        self._workers.watch(futures, restrictions)
        for home in by_home:
            home.context_length = len(self._context)
        return dict(zip(futures, tasks, strict=True))


def map_on(workers: Workers, stage: str, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """Like the built-in `map`. The last argument may be the future of a persisted partition."""
    placement = Placement(workers, sources := list(zip(*arguments, strict=True)))
    placement.share(function)
    units, results = [Unit(number, number) for number in range(len(sources))], dict[int, Any]()
    for _, some in placement.run(stage, _call_each, units, len(units) / (TASKS_A_WORKER * len(workers.running()))):
        results |= some
    return [results[number] for number in range(len(sources))]


def _call_each(context: list[Any], units: Units, threads: int, sharing: int) -> dict[int, Any]:
    results = in_threads(lambda unit: context[0](*unit[0]), units, threads // sharing)
    return dict(zip((number for _, number in units), results, strict=True))


def _runs(items: list[int], count: int) -> list[list[int]]:
    """Up to `count` runs of neighbours, of about equal length."""
    return [run.tolist() for run in np.array_split(items, min(count, len(items)))]


def _batches(units: list[Unit], size: float) -> list[list[Unit]]:
    """Runs of units that add up to about `size`."""
    runs, start = defaultdict(list), 0
    for unit in units:
        runs[start // size].append(unit)
        start += unit.size
    return list(runs.values())
