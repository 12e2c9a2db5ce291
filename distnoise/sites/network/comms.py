"""Dask's TLS connections, made to read plain data only. These lean on private parts of `distributed`."""

import asyncio
import logging
import secrets
import time
from functools import cached_property
from importlib.metadata import version
from typing import Any

import dask
from distributed.comm import registry
from distributed.comm.core import CommClosedError
from distributed.comm.tcp import TLS, TLSBackend, TLSConnector, TLSListener

from distnoise.errors import DistnoiseError
from distnoise.sites.identity.kit import Party
from distnoise.sites.network import framing

TESTED_VERSIONS = ("2026.11.0",)
"""Of `distributed`. A release may unpickle in a new place, so add one only once tests/sites passes on it."""

log = logging.getLogger("distnoise.sites")


class PlainComm(TLS):
    heard_at = 0.0
    """When bytes last came in, on the monotonic clock."""
    most_bytes = 1 << 20
    """Raised once the peer has been admitted."""

    @cached_property
    def party(self) -> Party:
        assert self.stream is not None
        return Party.at(self.stream.socket)  # type: ignore[arg-type]

    def handshake_info(self) -> dict[str, Any]:
        return dict(framing.HANDSHAKE)

    async def read(self, deserializers: object = None) -> Any:
        try:
            length = framing.length_of(await self._take(framing.LENGTH.size), self.most_bytes)
            message, following = framing.unframe(await self._take(length), self.most_bytes)
            await self._take(following)
        except (OSError, framing.FrameError) as error:
            self.abort()
            if isinstance(error, framing.FrameError):
                log.warning("Dropped the connection with %s over %s", self.peer_address, error)
            raise CommClosedError(str(getattr(error, "real_error", None) or error)) from error
        except BaseException:
            self.abort()
            raise
        return message

    async def send(self, message: Any) -> None:
        await self.write(message)  # type: ignore[no-untyped-call]

    async def _take(self, count: int) -> bytes:
        chunks = []
        while count:
            if self.stream is None:
                raise CommClosedError
            chunks.append(await self.stream.read_bytes(min(count, framing.CHUNK_BYTES), partial=True))
            count -= len(chunks[-1])
            self.heard_at = time.monotonic()
        return b"".join(chunks)


class _Connector(TLSConnector):
    comm_class = PlainComm


class _Listener(TLSListener):
    comm_class = PlainComm

    async def _handle_stream(self, stream: Any, address: Any) -> None:
        """Anyone can connect, and one who then says nothing must not hold a socket for ever."""
        try:
            async with asyncio.timeout(framing.SILENT_SECONDS):
                await super()._handle_stream(stream, address)  # type: ignore[no-untyped-call]
        except (TimeoutError, TypeError, ValueError):
            stream.close()

    @property
    def contact_address(self) -> str:
        """Dask would open a socket to an outside address to learn this machine's own."""
        address: str = self.listen_address
        return address


class _Backend(TLSBackend):
    def __init__(self, listens: bool) -> None:
        self._listens = listens

    def get_connector(self) -> TLSConnector:
        if self._listens:
            raise PermissionError("A coordinator dials no one.")
        return _Connector()

    def get_listener(self, loc: str, handle_comm: Any, deserialize: bool, **arguments: Any) -> TLSListener:
        if not self._listens:
            raise PermissionError("A site opens no port.")
        return _Listener(loc, handle_comm, False, **arguments)  # type: ignore[no-untyped-call]

    def resolve_address(self, loc: str) -> str:
        """A site's address is only its name."""
        return loc


def registration(address: str) -> dict[str, Any]:
    """The fields that a scheduler needs of a new worker, with nothing in them about its machine."""
    metrics = {
        "bandwidth": {"total": 100_000_000, "workers": {}, "types": {}},
        "digests_total_since_heartbeat": {},
        "memory": 0,
        "spilled_bytes": {"memory": 0, "disk": 0},
    }
    blank = {"local_directory": "", "now": 0, "memory_limit": 0, "services": {}, "versions": {}, "extra": {}}
    own = {"address": address, "server_id": secrets.token_hex(8), "stimulus_id": "connect", "nanny": None}
    return own | {"status": "running", "nthreads": 1, "metrics": metrics} | blank


def finished(key: str, run_id: int) -> dict[str, Any]:
    """The fields that a scheduler needs of a finished task."""
    blank = {"nbytes": 0, "type": b"", "typename": "", "startstops": [], "metadata": {}}
    return {"key": key, "run_id": run_id, "stimulus_id": "finished"} | blank


def lock_down(*, listens: bool) -> None:
    """For the rest of this process, Dask can only listen or only dial, with TLS, and reads no pickle."""
    if (installed := version("distributed")) not in TESTED_VERSIONS:
        raise DistnoiseError(
            f"The guards were not tested with distributed {installed}. "
            f"Install a version that they were: pip install distributed=={TESTED_VERSIONS[-1]}"
        )
    registry.backends.clear()
    registry.backends["tls"] = _Backend(listens)
    # Dask's own logs of recent messages would keep a thousand requests in memory.
    dask.config.set({"distributed.admin.low-level-log-length": 0, "distributed.worker.profile.enabled": False})
    logging.getLogger("distributed").setLevel(logging.ERROR)
