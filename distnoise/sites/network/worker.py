"""A site's Dask worker, locked down: it dials out, runs only `Site.handle`, and tells nothing of its machine."""

import asyncio
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

from dask.task_spec import Task
from distributed import Worker
from distributed.comm import registry
from distributed.comm.core import Comm
from distributed.protocol.serialize import to_serialize
from distributed.worker_state_machine import ComputeTaskEvent
from tornado.ioloop import PeriodicCallback

from distnoise.sites.identity.kit import COORDINATOR, Kit
from distnoise.sites.network import comms, framing
from distnoise.sites.owner.site import Site

RETRY_SECONDS = (0.2, 5.0)
"""The first wait before dialling again, and the longest."""
_NO_ADDRESS = "tls://127.0.0.1:0"
_REFUSAL = "A distnoise site refuses every task but its own fixed requests."

log = logging.getLogger("distnoise.sites")


class LockedWorker(Worker):
    """Serves one connection to the coordinator, and is replaced when that ends."""

    def __init__(self, kit: Kit, handle: Callable[[bytes, str], bytes], scratch: str) -> None:
        super().__init__(
            f"tls://{kit.coordinator}",
            name=kit.name,
            nthreads=1,
            resources={f"site:{kit.name}": 1},
            contact_address=_NO_ADDRESS,
            memory_limit=0,
            local_directory=scratch,
            extensions={},
            deserialize=False,
        )
        self._handle = handle
        self.handlers = {}
        kept = {op: self.stream_handlers[op] for op in ("free-keys", "cancel-compute")}
        self.stream_handlers = kept | {"compute-task": self._compute_task}
        self.periodic_callbacks = {
            "keep-alive": PeriodicCallback(lambda: self.batched_send({"op": "keep-alive"}), 1000 * framing.BEAT_SECONDS)
        }

    async def start_unsafe(self) -> "LockedWorker":
        """Dask's own would open two ports, describe this machine, and load the scheduler's plugins."""
        self.state.address = _NO_ADDRESS
        return self

    async def work(self, comm: Comm) -> None:
        """Register, and serve until the connection ends."""
        own = {"op": "register-worker", "reply": False, "name": self.name, "resources": self.state.total_resources}
        await comm.write(own | comms.registration(_NO_ADDRESS))
        answer = await asyncio.wait_for(comm.read(), framing.SILENT_SECONDS)
        if answer["status"] != "OK":
            raise PermissionError(answer.get("exception_text") or answer.get("message"))
        log.info("Site %s is connected to %s", self.name, comm.peer_address)
        self.batched_stream.start(comm)
        self.periodic_callbacks["keep-alive"].start()
        while True:
            for order in await comm.read():
                if (op := order.pop("op")) in ("close", "close-stream"):
                    return
                if op in self.stream_handlers:
                    self.stream_handlers[op](**order)

    def _compute_task(self, key: Any, run_id: int, annotations: dict[str, Any], **unread: Any) -> None:
        """Run `Site.handle` on the task's annotation. The task's own function, among the `unread`, is never loaded."""
        match annotations.get(framing.ANNOTATION), key, unread.get("who_has"), unread.get("actor"):
            case [str(analyst), bytes(message)], str(), {} as needs, False if not needs:
                task = Task(key, self._handle, message, analyst[:64])
                unused: dict[str, Any] = {"who_has": {}, "nbytes": {}, "resource_restrictions": {}, "annotations": {}}
                unused |= {"priority": (0,), "actor": False, "span_id": None, "stimulus_id": "request"}
                self.handle_stimulus(ComputeTaskEvent(key=key, run_id=run_id, run_spec=task, **unused))
            case _:
                log.warning("Site %s refused a Dask task that is none of its requests", self.name)
                self.batched_send({"op": "task-erred", "key": key, "run_id": run_id})

    def batched_send(self, msg: dict[str, Any]) -> None:
        """Send only what the coordinator needs. Dask's own messages would add logs, timings and tracebacks."""
        sent = {"op": msg["op"]}
        if msg["op"] == "task-finished":
            sent |= comms.finished(msg["key"], msg["run_id"]) | {"metadata": {"reply": self.data[msg["key"]]}}
        elif msg["op"] == "task-erred":
            sent |= {"key": msg["key"], "run_id": msg["run_id"], "stimulus_id": "refused"}
            sent |= {"exception": to_serialize(PermissionError(_REFUSAL)), "exception_text": _REFUSAL}
        elif msg["op"] != "keep-alive":
            return
        super().batched_send(sent)


def refuse_pickles() -> None:
    """A backstop for the whole process. Only numba may unpickle: its compiled code, from the local disk."""

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "pickle.find_class" and not sys._getframe(1).f_globals["__name__"].startswith("numba."):
            raise PermissionError("A distnoise site never unpickles.")

    sys.addaudithook(watch)


async def serve(kit: Kit, site: Site, prepare: Callable[[], None]) -> None:
    """Stay connected until cancelled, after `comms.lock_down`. Requests wait until `prepare` has run."""
    tls, loop = kit.tls(), asyncio.get_running_loop()

    preparing = threading.Thread(target=prepare, daemon=True)
    preparing.start()

    def handle(message: bytes, analyst: str) -> bytes:
        preparing.join()
        return site.handle(message, analyst)

    PeriodicCallback(lambda: _enforce_time_limits(site), 1000).start()
    wait, last_problem = RETRY_SECONDS[0], ""
    with tempfile.TemporaryDirectory() as scratch:
        while True:
            started = loop.time()
            try:
                await _connect_and_work(kit, tls, handle, scratch)
                problem = "the coordinator closed the connection"
            except Exception as error:
                problem = str(error.__cause__ or error) or type(error).__name__
            if loop.time() - started > RETRY_SECONDS[1]:
                wait, last_problem = RETRY_SECONDS[0], ""
            if problem != last_problem:
                log.warning("No connection to %s, and trying on: %.300r", kit.coordinator, problem)
            await asyncio.sleep(wait)
            wait, last_problem = min(1.5 * wait, RETRY_SECONDS[1]), problem


async def _connect_and_work(kit: Kit, tls: Any, handle: Callable[[bytes, str], bytes], scratch: str) -> None:
    connector: Any = registry.backends["tls"].get_connector()
    async with asyncio.timeout(framing.SILENT_SECONDS):
        comm = await connector.connect(kit.coordinator, deserialize=False, ssl_context=tls)
    try:
        if comm.party.role != COORDINATOR:
            raise PermissionError("what answers there is not the coordinator")
        async with asyncio.timeout(framing.SILENT_SECONDS):
            await comm.write(comm.handshake_info())
            await comm.read()
        comm.most_bytes = framing.MAX_BYTES
        worker = await LockedWorker(kit, handle, scratch)
        try:
            await worker.work(comm)
        finally:
            comm.abort()
            await worker.close(timeout=0.1, executor_wait=False)
    finally:
        comm.abort()


def _enforce_time_limits(site: Site) -> None:
    site.drop_idle_jobs()
    if site.busy_since is not None and time.monotonic() - site.busy_since > site.policy.max_seconds:
        # A thread cannot be stopped, and the site needs nothing that is in its memory.
        log.error("A request has taken longer than the policy's max_seconds, so the site starts afresh")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
