"""The coordinator: a Dask scheduler that admits only holders of kits, relays requests, and adds up replies.

It unpickles nothing and serves none of Dask's own calls, so neither a site nor an analyst can run code on it.
"""

import asyncio
import logging
import math
import secrets
import tempfile
import time
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from dask.task_spec import Task
from distributed import Scheduler, Security
from distributed.comm.core import CommClosedError
from distributed.core import error_message
from tornado.ioloop import PeriodicCallback

from distnoise.errors import DistnoiseError, InputError
from distnoise.sites.identity.kit import ANALYST, SITE, Kit, Members, host_and_port
from distnoise.sites.messages.protocol import pooled
from distnoise.sites.network import comms, framing
from distnoise.sites.network.comms import PlainComm

_OWN_CLIENT = "distnoise"
_REFUSAL = "A distnoise coordinator refuses Dask's own calls. Use `distnoise scan --kit`."
MAX_RERUNS = 3
"""A site that is lost more often than this during one request is not sent it again."""

log = logging.getLogger("distnoise.sites")


class Round(msgspec.Struct):
    sites: Annotated[list[str], msgspec.Meta(min_length=1)]
    message: bytes
    pool: bool
    timeout: float
    wait: float = math.inf
    """After this many seconds, the answers so far will do."""


class _KitSecurity(Security):
    def __init__(self, kit: Kit) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.context = kit.tls()

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return {"ssl_context": self.context, "require_encryption": True}


class Coordinator(Scheduler):
    def __init__(self, kit: Kit, listen: str, scratch: str) -> None:
        self._kit, self._members = kit, kit.members()
        self._list_failed = False
        self._admitted: set[PlainComm] = set()
        self._sites: dict[str, PlainComm] = {}
        self._replies: dict[str, asyncio.Future[bytes]] = {}
        host_and_port(listen)
        super().__init__(
            host=f"tls://{listen}",
            security=_KitSecurity(kit),
            allowed_failures=MAX_RERUNS,
            extensions={},
            local_directory=scratch,
        )
        self.handlers, self.stream_handlers = {}, {}
        self.periodic_callbacks = {"gate": PeriodicCallback(self._drop_revoked, 1000 * framing.BEAT_SECONDS)}

    def start_http_server(self, *arguments: Any, **keywords: Any) -> None:
        """The coordinator opens one port only."""

    def _current_members(self) -> Members:
        try:
            self._members, self._list_failed = self._kit.members(), False
        except InputError as error:
            # Such as while a new list is being copied into place.
            if not self._list_failed:
                log.error("%s The list that was read last stays in force.", error)
            self._list_failed = True
        return self._members

    def _drop_revoked(self) -> None:
        members = self._current_members()
        for comm in [comm for comm in self._admitted if not members.admits(comm.party)]:
            log.warning("Dropped the %s %s, whose kit was revoked", comm.party.role, comm.party.name)
            comm.abort()

    async def _handle_comm(self, comm: Any) -> None:
        """Serve a new connection in the role that its certificate names, or refuse it."""
        try:
            party = comm.party
            if not self._current_members().admits(party):
                await asyncio.wait_for(comm.read(), framing.SILENT_SECONDS)
                raise PermissionError("This kit is not on the coordinator's list, or was revoked.")
            self._admitted.add(comm)
            comm.most_bytes = framing.MAX_BYTES
            await {SITE: self._serve_site, ANALYST: self._serve_analyst}[party.role](comm)
        except PermissionError as error:
            log.warning("Refused the %s %r at %s: %s", party.role, party.name, comm.peer_address, error)
            with suppress(CommClosedError):
                await comm.send(_refusal(str(error)))
                await comm.close()
        except (CommClosedError, TimeoutError):
            pass
        except Exception as error:
            log.warning("Dropped %s over a malformed message: %.200r", comm.peer_address, error)
        finally:
            self._admitted.discard(comm)
            comm.abort()

    async def _serve_site(self, comm: PlainComm) -> None:
        name, message = comm.party.name, await comm.read()
        resources = {f"site:{name}": 1.0}
        if [message.get(key) for key in ("op", "name", "resources")] != ["register-worker", name, resources]:
            raise PermissionError(f"The kit of site {name} can only serve as that site.")
        if (earlier := self._sites.get(name)) is not None:
            if self._silence(name) > framing.SILENT_SECONDS:
                earlier.abort()
            raise PermissionError(f"Site {name} is already connected. Is it running twice?")
        self._sites[name] = comm
        log.info("Site %s is connected from %s", name, comm.peer_address)
        try:
            fields = comms.registration(_address(name))
            await self.add_worker(comm, name=name, resources=resources, **fields)
        finally:
            del self._sites[name]
            log.info("Site %s is gone", name)

    async def handle_stream(self, comm: Any, extra: dict[str, Any] | None = None) -> None:
        """Of all that a site sends, only its replies to its own tasks count."""
        address = _address(comm.party.name)
        with suppress(CommClosedError):
            while True:
                for message in await comm.read():
                    match message:
                        case {"key": str(key), "run_id": int(run), "metadata": {"reply": bytes(reply)}}:
                            self._take_reply(address, key, run, reply)

    def _take_reply(self, address: str, key: str, run_id: int, reply: bytes) -> None:
        task = self.tasks.get(key)
        if task and task.processing_on and (task.processing_on.address, task.run_id) == (address, run_id):
            self.handle_task_finished(worker=address, **comms.finished(key, run_id))
            self._replies.pop(key).set_result(reply)
            self.client_releases_keys([key], _OWN_CLIENT)

    def _silence(self, site: str) -> float:
        return time.monotonic() - self._sites[site].heard_at

    async def _serve_analyst(self, comm: PlainComm) -> None:
        while True:
            message = await comm.read()
            match message["op"]:
                case "status":
                    online = {name for name in self._sites if self._silence(name) < framing.SILENT_SECONDS}
                    await comm.send({name: name in online for name in self._current_members().names(SITE)})
                case "round":
                    await comm.send(await self._round(comm, msgspec.convert(message, Round)))
                case "identity":
                    await comm.send({"type": "Scheduler", "id": self.id, "services": {}, "workers": {}})
                case "register-client":
                    return await _refuse_every_task(comm)
                case "register-worker":
                    raise PermissionError("An analyst's kit cannot serve as a site.")
                case _:
                    await comm.send(_refusal(_REFUSAL))

    async def _round(self, comm: PlainComm, asked: Round) -> dict[str, Any]:
        if strangers := set(asked.sites) - set(self._members.names(SITE)):
            return {"down": sorted(strangers)}
        keys = {site: self._submit(site, comm.party.name, asked.message) for site in set(asked.sites)}
        replies = {site: self._replies[key] for site, key in keys.items()}
        seen = dict.fromkeys(keys, time.monotonic())
        deadline = time.monotonic() + asked.wait
        try:
            while (waiting := [site for site in keys if not replies[site].done()]) and time.monotonic() < deadline:
                if lost := [site for site in waiting if self.tasks[keys[site]].state == "erred"]:
                    return {"stopping": sorted(lost)}
                if down := [site for site in waiting if self._is_down(site, seen, asked.timeout)]:
                    return {"down": sorted(down)}
                _, late = await asyncio.wait(replies.values(), timeout=framing.BEAT_SECONDS / 4)
                if late:
                    await comm.send(framing.STILL_WAITING)
        finally:
            for key in keys.values():
                self._replies.pop(key, None)
            self.client_releases_keys(list(keys.values()), _OWN_CLIENT)
        answers = {site: reply.result() for site, reply in replies.items() if reply.done()}
        return {"answers": await asyncio.to_thread(pooled, answers) if asked.pool else answers}

    def _is_down(self, site: str, seen: dict[str, float], timeout: float) -> bool:
        """`seen` keeps when each site was last heard, or else when the round began."""
        if site in self._sites:
            seen[site] = self._sites[site].heard_at
            return self._silence(site) > max(timeout, framing.SILENT_SECONDS / 3)
        return time.monotonic() - seen[site] > timeout

    def _submit(self, site: str, analyst: str, message: bytes) -> str:
        """A task pinned by resource waits for its site, and is run again if the site restarts."""
        key = f"request-{secrets.token_hex(16)}"
        task = self.new_task(key, Task(key, bytes), "released")
        task.annotations = {framing.ANNOTATION: (analyst, message)}
        task.resource_restrictions = {f"site:{site}": 1}
        task.priority = (time.monotonic(),)
        self._replies[key] = asyncio.get_running_loop().create_future()
        self.client_desires_keys([key], _OWN_CLIENT)
        self.transitions({key: "waiting"}, stimulus_id=key)
        return key


def _address(site: str) -> str:
    return f"tls://{site}:0"


def _refusal(reason: str) -> Any:
    return error_message(PermissionError(reason), status="uncaught-error") | {"reason": reason}


async def _refuse_every_task(comm: PlainComm) -> None:
    """A stock Dask client gets a clear error for each task, rather than a wait without end."""
    await comm.send([{"op": "stream-start"}])
    while True:
        for message in await comm.read():
            if message["op"] in ("close-client", "close-stream"):
                return await comm.send([{"op": "stream-closed"}])
            if message["op"] == "update-graph":
                keys = message["keys"]["as-list"] if isinstance(message["keys"], dict) else message["keys"]
                erred = {"op": "task-erred", "exception": _refusal(_REFUSAL)["exception"], "traceback": None}
                await comm.send([erred | {"key": key} for key in keys])


async def serve(kit: Kit, listen: str | None) -> None:
    """Listen until cancelled."""
    comms.lock_down(listens=True)
    address = listen or kit.coordinator
    with tempfile.TemporaryDirectory() as scratch:
        try:
            coordinator = await Coordinator(kit, address, scratch)
        except RuntimeError as error:
            raise DistnoiseError(
                f"Cannot listen on {address}: {error.__cause__}. Name another address with --listen."
            ) from None
        log.info("The coordinator is listening on %s", address)
        await coordinator.finished()
