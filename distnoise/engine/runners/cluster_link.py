"""Every call to Dask. None blocks for long, since a task pinned to a lost worker would wait for ever."""

import asyncio
import operator
import pickle
import pkgutil
import queue
import re
import uuid
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import as_completed
from distributed.utils_comm import gather_from_workers

from distnoise.engine.runners.cluster_parcels import Cargo, NewDesk
from distnoise.errors import DistnoiseError
from distnoise.version import __version__


class Unreachable(Exception):
    """The client has no direct line to the worker."""


@dataclass(eq=False)
class Call:
    """Some tasks on one worker, which end in a result or an error."""

    address: str
    errand: Callable[["Call"], Coroutine[Any, Any, Any]]
    futures: list[Any] = field(default_factory=list)
    result: Any = None
    error: BaseException | None = None
    abandoned: bool = False


class Link:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.ended: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._running: set[asyncio.Task[None]] = set()

    def workers(self) -> dict[str, int]:
        """Each worker's address, with its number of threads."""
        if self.client.status != "running":
            raise DistnoiseError("The connection to the Dask scheduler is closed. Connect, and scan again.")
        threads: dict[str, int] = self.client.nthreads()
        return threads

    def start(self, calls: Sequence[Call]) -> None:
        """All in one turn of the client's loop: of two messages to the scheduler, the second waits 10 ms."""

        def start_all() -> None:
            for call in calls:
                task = asyncio.ensure_future(self._see_through(call))
                self._running.add(task)
                task.add_done_callback(self._running.discard)

        if calls:
            self.client.loop.add_callback(start_all)

    async def _see_through(self, call: Call) -> None:
        try:
            call.result = await call.errand(call)
        except (Exception, asyncio.CancelledError) as error:
            call.error = error.with_traceback(None)
        if call.abandoned:
            self.release([call])
        else:
            self.ended.put(call)

    def release(self, calls: Sequence[Call]) -> None:
        """Drop the calls' tasks and results, whether they have run or not."""
        for call in calls:
            call.abandoned = True
            while call.futures:
                with suppress(IndexError):
                    call.futures.pop().release()

    def _submit(self, call: Call, stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if call.abandoned:
            raise asyncio.CancelledError
        pin = [call.address] if call.address else None
        future = self.client.submit(function, *arguments, key=_key(stage), workers=pin)
        call.futures.append(future)
        return future

    async def _finished(self, future: Any) -> None:
        async for _ in as_completed([future], loop=self.client.loop):
            pass
        if future.status != "finished":
            raise (await future.exception() if future.status == "error" else asyncio.CancelledError())

    async def summon(self, call: Call) -> None:
        """An adaptive cluster starts workers only while some task waits for one."""
        await self._finished(self._submit(call, "wait", int))

    async def greet(self, call: Call) -> Any:
        """Check the worker's distnoise, and return the future of a new desk there."""
        advice = f"Install distnoise {__version__} on every worker."
        try:
            version = await self._submit(call, "greet", pkgutil.resolve_name, "distnoise.version:__version__")
        except ImportError:
            raise DistnoiseError(f"The worker {call.address} does not have distnoise. {advice}") from None
        if version != __version__:
            raise DistnoiseError(f"The worker {call.address} has distnoise {version}. {advice}")
        desk = self._submit(call, "desk", pickle.loads, pickle.dumps(NewDesk()))
        try:
            await self._finished(desk)
        except ImportError as error:
            raise DistnoiseError(f"The worker {call.address} cannot load distnoise: {error}.") from None
        return desk

    async def carry(
        self, stage: str, desk: Any, order: bytes, cargo: dict[int, Any], lying: list[Any], call: Call
    ) -> Any:
        """Run one order at a desk, and fetch its result."""
        sent = None
        if cargo:
            parcels = {_key("input"): Cargo(cargo)}
            try:
                scattered = await self.client.scatter(parcels, [call.address], direct=True, asynchronous=True)
            except OSError:
                raise Unreachable from None
            call.futures += scattered.values()
            sent = call.futures[-1]
        future = self._submit(call, stage, operator.call, desk, order, sent, *lying)
        await self._finished(future)
        if future.type is bytes:
            return await future
        # Client.gather, even when told to go direct, may fall back on the scheduler.
        fetched, *_ = await gather_from_workers({future.key: [call.address]}, self.client.rpc)
        if not fetched:
            raise Unreachable
        return fetched[future.key]


def _key(stage: str) -> str:
    """Dask's dashboard groups tasks by the leading words of their keys."""
    return "-".join(["distnoise", *re.findall("[A-Za-z]+", stage), uuid.uuid4().hex])
