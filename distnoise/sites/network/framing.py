"""Dask's framing of a message, read as plain data. The frames that hold pickles are skipped unread."""

import struct
from typing import Any

import msgspec

from distnoise.engine.packing import MAX_MESSAGE_MEGABYTES

MAX_BYTES = (MAX_MESSAGE_MEGABYTES + 1) << 20
MAX_FRAMES = 10_000
CHUNK_BYTES = 1 << 18
LENGTH = struct.Struct("Q")
HANDSHAKE = {"compression": None, "python": (3, 11, 0), "pickle-protocol": 4}
"""What Dask expects each end to say first. No pickle is ever read."""

ANNOTATION = "distnoise"
"""The annotation of a Dask task that holds the analyst's name and the message for the site."""
BEAT_SECONDS = 1.0
"""How often a site, and a coordinator that is waiting for sites, show that they are alive."""
STILL_WAITING = "still waiting"
SILENT_SECONDS = 15.0
"""A party that is connected but silent for this long is taken to be down."""


class FrameError(ValueError):
    pass


def frame(message: Any) -> bytes:
    body = msgspec.msgpack.encode(message)
    return struct.pack("3Q", len(body) + 2 * LENGTH.size, 1, len(body)) + body


def length_of(prefix: bytes, most_bytes: int) -> int:
    length: int = LENGTH.unpack(prefix)[0]
    if length > most_bytes:
        raise FrameError(f"a message of {length:,} bytes is too large")
    return length


def unframe(block: bytes | bytearray, most_bytes: int = MAX_BYTES) -> tuple[Any, int]:
    """The message in the first frame, and how many bytes of other frames still follow the block."""
    try:
        (count,) = LENGTH.unpack_from(block)
        lengths = struct.unpack_from(f"{min(count, MAX_FRAMES)}Q", block, LENGTH.size)
        start = LENGTH.size * (1 + count)
        following = start + sum(lengths) - len(block)
        if count > MAX_FRAMES or not 0 <= following <= most_bytes:
            raise ValueError("the frames do not add up")
        return msgspec.msgpack.decode(memoryview(block)[start : start + lengths[0]]), following
    except (struct.error, msgspec.MsgspecError, ValueError, TypeError, IndexError, RecursionError) as error:
        raise FrameError(f"a malformed message: {error}") from None
