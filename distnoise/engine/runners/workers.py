"""A Dask cluster's workers as one job sees them: getting values to and from them, and never waiting for ever.

Dask leaves a task where it is while that worker is paused, and keeps a task that no worker may run. A watchdog
thread cancels such tasks, so that their owner can submit them again, and gives up after the time-out.
"""

import pkgutil
import re
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import dask
from dask.utils import parse_timedelta
from distributed import KilledWorker

from distnoise.errors import DistnoiseError
from distnoise.version import __version__

Future = Any
WATCH_SECONDS = 0.5
DRAIN_SECONDS = 20.0
"""How long an error or Ctrl-C waits for the tasks that are running."""


def task_name(stage: str) -> str:
    """Dask's dashboard groups tasks by the leading words. The rest is random, so that it tells nothing."""
    return "-".join(["distnoise", *re.findall("[A-Za-z]+", stage), uuid.uuid4().hex])


class Restriction(NamedTuple):
    """The only worker that may run a task, because its rows lie there."""

    address: str | None = None
    movable: bool = True
    """Whether the task can run elsewhere if it is submitted again. A persisted partition ties it to its worker."""


class Workers:
    def __init__(self, client: Any, outlive_scan: bool, started_by_scan: bool) -> None:
        self.client, self.outlive_scan, self.started_by_scan = client, outlive_scan, started_by_scan
        self._timeout = parse_timedelta(dask.config.get("distnoise.worker-timeout", "5 minutes"))
        self._awaited: WeakKeyDictionary[Future, Restriction] = WeakKeyDictionary()
        self._lock, self._closed, self._served_at = threading.Lock(), threading.Event(), time.monotonic()
        self._reached: set[str] = set()
        self._look()
        self.require_same_version()
        threading.Thread(target=self._watch, name="distnoise-watchdog", daemon=True).start()

    def close(self) -> None:
        """Let go of all that the job kept on the workers."""
        self._closed.set()
        for future in list(self._awaited):
            future.release()

    def require_same_version(self) -> None:
        found = self.client.run(pkgutil.resolve_name, "distnoise.version:__version__", on_error="return")
        advice = f"Install distnoise {__version__} on every worker."
        for address, version in found.items():
            if isinstance(version, ImportError | AttributeError):
                raise DistnoiseError(f"The worker {address} does not have distnoise. {advice}")
            if isinstance(version, str) and version != __version__:
                raise DistnoiseError(f"The worker {address} has distnoise {version}. {advice}")

    def running(self) -> dict[str, int]:
        """The threads of each worker that is not paused, by address, as last seen. It waits for one if need be."""
        while not (running := self._running):
            # An adaptive cluster starts a worker only while some task waits for one.
            self.watch([future := self.client.submit(bytes, key=task_name("wait"))], [Restriction()])
            self.gather([future])
            self._look()
        return running

    def send(self, value: Any, address: str) -> Future | None:
        """Straight to one worker. None if that worker has gone or paused."""
        name = task_name("rows")
        try:
            future: Future = self.client.scatter({name: value}, [address], direct=True, timeout=WATCH_SECONDS)[name]
        except OSError:
            time.sleep(WATCH_SECONDS)
            if address not in self._look():
                return None
            raise DistnoiseError(
                f"Cannot reach the worker {address} directly, and rows never go through the scheduler. "
                "Scan files and give `out`, or run distnoise inside the cluster's network."
            ) from None
        self._reached.add(address)
        return future

    def locate(self, partitions: list[Future]) -> list[str]:
        """The worker that holds each partition of a persisted frame. Dask computes a lost one again, if it can."""
        self._served_at = time.monotonic()
        while True:
            for partition in partitions:
                if partition.status == "error":
                    raise partition.exception()
                if partition.status == "cancelled":
                    raise DistnoiseError("A partition of the Dask frame is gone from the cluster. Load it again.")
            holders = self.client.who_has(partitions)
            if all(holders.get(partition.key) for partition in partitions):
                self._look()
                return [min(holders[own.key], key=self._paused.__contains__) for own in partitions]
            self._require_a_way_on()
            time.sleep(WATCH_SECONDS / 10)

    def watch(self, futures: Sequence[Future], restrictions: Sequence[Restriction]) -> None:
        with self._lock:
            self._served_at = time.monotonic()
            self._awaited.update(zip(futures, restrictions, strict=True))

    def gather(self, futures: list[Future]) -> dict[Future, Any]:
        """The results of the tasks that were not cancelled. Those that are not bytes come straight from the worker."""
        for future in futures:
            future.exception()
        while True:
            live = [future for future in futures if not future.cancelled()]
            if len(live) < len(futures) or self.client.status != "running":
                self._require_a_way_on()
                self._look()
            try:
                if direct := any(future.type is not bytes for future in live):
                    # Dask would fall back on the scheduler for a worker that it cannot reach.
                    for address in set().union(*self.client.who_has(live).values()) - self._reached:
                        self.send(0, address)
                return dict(zip(live, self.client.gather(live, direct=direct), strict=True))
            except CancelledError:
                continue
            except KilledWorker as error:
                raise workers_lost(error.allowed_failures + 1) from None
            except ImportError as error:
                self.require_same_version()
                raise DistnoiseError(f"A worker cannot load what the scan needs: {error}.") from None

    def drain(self, futures: list[Future]) -> None:
        """Cancel these tasks, but let those end that are running: they may be writing to a folder about to go."""
        deadline = time.monotonic() + DRAIN_SECONDS
        with suppress(Exception):
            started = self._executing(futures)
            self.client.cancel([future for future in futures if future not in started])
            while not all(future.done() for future in started) and time.monotonic() < deadline:
                time.sleep(WATCH_SECONDS / 10)
            self.client.cancel(started)

    def _require_a_way_on(self) -> None:
        if self.client.status != "running":
            raise DistnoiseError("The connection to the Dask scheduler is closed. Connect, and scan again.")
        if time.monotonic() > self._served_at + self._timeout:
            paused = f" Paused, as when short of memory: {', '.join(self._paused[:5])}." if self._paused else ""
            raise DistnoiseError(
                f"The Dask cluster had no free worker for the scan for {self._timeout:g} seconds.{paused} "
                "Start some, give them more memory, or raise the Dask setting distnoise.worker-timeout."
            )

    def _look(self) -> dict[str, int]:
        about = self.client.scheduler_info(n_workers=-1)["workers"]
        self._paused = [address for address, own in about.items() if own["status"] == "paused"]
        self._running = {address: own["nthreads"] for address, own in about.items() if own["status"] == "running"}
        return self._running

    def _executing(self, futures: list[Future]) -> list[Future]:
        unfinished = [future for future in futures if not future.done()]
        stacks = self.client.call_stack(unfinished) if unfinished else {}
        return [future for future in unfinished if any(future.key in own for own in stacks.values())]

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_SECONDS):
            # A call that fails while workers come and go is made again next time.
            with suppress(Exception):
                self._cancel_blocked_tasks()

    def _cancel_blocked_tasks(self) -> None:
        with self._lock:
            waiting = {future: own for future, own in self._awaited.items() if not future.done()}
        running, paused = self._look(), self._paused
        assigned = self.client.processing() if paused else {}
        held_up = {key for address in paused for key in assigned.get(address, ())}
        blocked = [task for task, own in waiting.items() if task.key in held_up or own.address not in (None, *running)]
        executing = self._executing(blocked) if paused else []
        cluster_works = any(assigned.get(address) or not paused for address in running)
        if executing or (cluster_works and not 0 < len(waiting) == len(blocked)):
            self._served_at = time.monotonic()
        if time.monotonic() > self._served_at + self._timeout:
            doomed = list(waiting)
        else:
            can_move = (task for task in blocked if waiting[task].movable or waiting[task].address not in paused)
            doomed = [task for task in can_move if running and task not in executing]
        if doomed:
            self.client.cancel(doomed)


def workers_lost(times: int) -> DistnoiseError:
    return DistnoiseError(
        f"The same work lost its worker {times} times in a row. The workers may be short of memory: see their logs."
    )
