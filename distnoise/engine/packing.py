"""Messages as bytes, for sites and saved models: typed MessagePack with numeric arrays. None of it is code."""

import math
import struct
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
"""Not from `models.kernel`, which imports numba before a site can turn on its bounds checks."""
FORMAT_VERSION = 1
MAX_MESSAGE_MEGABYTES = 256
MAX_BYTES = MAX_MESSAGE_MEGABYTES << 20
_HEADER = struct.Struct("<BQ")
"""The format version, and the size once expanded."""
_DTYPES = [np.dtype(f"<{code}") for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]  # noqa: SIM905
_MAX_DIMENSIONS = 6

Value = TypeVar("Value")


class MalformedError(Exception):
    """Bytes that are not the message they should be."""


class OversizedError(MalformedError):
    pass


class NotPlainError(TypeError):
    """An object that is not plain data, such as a user's estimator."""


def _from_object(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype not in _DTYPES:
        raise NotPlainError(type(value).__name__)
    # An extension's code is the number of dimensions; its data are the dtype, the shape and the cells.
    head = struct.pack(f"<B{value.ndim}I", _DTYPES.index(value.dtype), *value.shape)
    return msgspec.msgpack.Ext(value.ndim, head + value.tobytes())


def _to_array(dimensions: int, data: memoryview) -> Array:
    if not 0 <= dimensions <= _MAX_DIMENSIONS:
        raise ValueError("not an array")
    head = struct.Struct(f"<B{dimensions}I")
    code, *shape = head.unpack_from(data)
    if math.prod(filter(None, shape)) > MAX_BYTES:
        raise ValueError("an empty array of a vast shape")
    # A copy is aligned and writable, like the arrays that the kernels were compiled for.
    return np.frombuffer(data, _DTYPES[code], offset=head.size).reshape(shape).copy()


def _require_array(kind: Any, value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise ValueError("expected an array")
    return value


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=_to_array, dec_hook=_require_array)


def encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_from_object)


def decode(data: bytes | msgspec.Raw, kind: type[Value]) -> Value:
    try:
        return cast(Value, _decoder(cast(Any, kind)).decode(data))
    except (msgspec.MsgspecError, ValueError, TypeError, IndexError, struct.error, RecursionError) as error:
        raise MalformedError(str(error)) from None


def pack(value: Any) -> bytes:
    plain = encode(value)
    compressed: bytes = pa.compress(plain, "zstd", asbytes=True)
    return _HEADER.pack(FORMAT_VERSION, len(plain)) + compressed


def unpack(data: bytes, kind: type[Value], most_bytes: int = MAX_BYTES) -> Value:
    if len(data) <= _HEADER.size or data[0] != FORMAT_VERSION:
        raise MalformedError("not a message of this format")
    _, size = _HEADER.unpack_from(data)
    if max(size, len(data)) > most_bytes:
        raise OversizedError(f"{max(size, len(data)):,} bytes")
    try:
        plain = pa.decompress(data[_HEADER.size :], size, "zstd", asbytes=True)
    except (OSError, pa.ArrowException) as error:
        raise MalformedError(str(error)) from None
    return decode(plain, kind)
