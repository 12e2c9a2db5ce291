"""An analyst's connection to the coordinator: a plain socket, which suits notebooks and any Dask version."""

import socket
import ssl
import time
from typing import Any, Self

from distnoise.errors import DistnoiseError
from distnoise.sites.identity.kit import COORDINATOR, Kit, Party, host_and_port
from distnoise.sites.network import framing

_RETRY_SECONDS = 0.25
_MOST_BYTES = 8 * framing.MAX_BYTES
"""A round may hold the answers of many sites."""
_QUIET_SECONDS = 4 * framing.SILENT_SECONDS


class Link:
    def __init__(self, kit: Kit) -> None:
        self._kit, self._tls = kit, kit.tls()
        self._socket: ssl.SSLSocket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._disconnect()

    def status(self, patience: float = 0) -> dict[str, bool]:
        """Whether each admitted site is online."""
        return self.call({"op": "status"}, patience)

    def call(self, message: dict[str, Any], patience: float) -> dict[str, Any]:
        """Send the message and return the answer. If the connection breaks, retry for `patience` seconds."""
        give_up_at = None
        while True:
            try:
                answer = self._exchange(message)
                break
            except (OSError, framing.FrameError) as error:
                self._disconnect()
                give_up_at = give_up_at or time.monotonic() + patience
                if isinstance(error, ssl.SSLCertVerificationError):
                    raise DistnoiseError(
                        f"What answers at {self._kit.coordinator} is not this kit's coordinator: "
                        f"{error.verify_message}."
                    ) from None
                if time.monotonic() >= give_up_at:
                    raise DistnoiseError(
                        f"Cannot reach the coordinator at {self._kit.coordinator}: {error}. Is it running?"
                    ) from None
                time.sleep(_RETRY_SECONDS)
        if answer.get("status") == "uncaught-error":
            raise DistnoiseError(f"The coordinator refused {self._kit.name!r}: {answer['reason']}")
        return answer

    def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._socket is None:
            plain = socket.create_connection(host_and_port(self._kit.coordinator), framing.SILENT_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket = self._tls.wrap_socket(plain)
            if Party.at(self._socket).role != COORDINATOR:
                raise ConnectionError("what answers there is not the coordinator")
            self._socket.sendall(framing.frame(framing.HANDSHAKE))
            receive(self._socket)
            self._socket.settimeout(_QUIET_SECONDS)
        unsent = memoryview(framing.frame(message))
        # In pieces, since the time limit of `sendall` is for the whole.
        for start in range(0, len(unsent), framing.CHUNK_BYTES):
            self._socket.sendall(unsent[start : start + framing.CHUNK_BYTES])
        while (answer := receive(self._socket)) == framing.STILL_WAITING:
            pass
        return dict(answer)

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None


def receive(connection: socket.socket) -> Any:
    length = framing.length_of(bytes(_take(connection, framing.LENGTH.size)), _MOST_BYTES)
    message, following = framing.unframe(_take(connection, length))
    _take(connection, following)
    return message


def _take(connection: socket.socket, count: int) -> bytearray:
    taken = bytearray()
    while len(taken) < count:
        if not (chunk := connection.recv(min(count - len(taken), framing.CHUNK_BYTES))):
            raise ConnectionError("the connection was closed")
        taken += chunk
    return taken
