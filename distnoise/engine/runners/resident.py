"""The worker's side of a cluster job: what stays there between tasks, and how values are packed for the way.

Tasks and results are bytes that the scheduler never opens, so it needs no distnoise. A value that holds rows is never
packed: it goes straight from the client to one worker, or back.
"""

import io
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.errors import DistnoiseError, InputError
from distnoise.table.storage.stored_file import without_credentials
from distnoise.version import __version__

ROWS_IN_A_META = 2
"""Dask describes a frame's types by a frame of up to this many invented rows."""
SCRATCH_BYTES = 48 * 2**20
SCRATCH_BLOCK_BYTES = 120 * 2**10
"""Just under the size from which glibc maps a block of its own."""

Units = list[tuple[tuple[Any, ...], int]]
"""For each unit of a task: its source's parts, and its number."""
Work = Callable[[list[Any], Units, int, int], Any]
"""Takes the context's values, the units, a worker's threads, and how many of the job's tasks share those."""


class _RowsFound(Exception):
    pass


def pack_unless_rows(value: Any, matrices_are_rows: bool = False) -> bytes | None:
    """The pickled value, or None if there are rows anywhere in it."""

    class RowFinder(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if (
                (isinstance(part, pa.Table | pa.RecordBatch) and part.num_rows)
                or (isinstance(part, pd.DataFrame | pd.Series) and len(part) > ROWS_IN_A_META)
                or (matrices_are_rows and isinstance(part, np.ndarray) and part.ndim > 1 and part.size)
            ):
                raise _RowsFound
            return super().reducer_override(part)

    try:
        RowFinder(file := io.BytesIO()).dump(value)
    except _RowsFound:
        return None
    return file.getvalue()


class Context:
    """The values that all tasks of a job need, such as its facts. A process unpacks each of them once."""

    def __init__(self) -> None:
        self.packed: list[bytes] = []
        self.values: list[Any] = []
        self._lock = threading.Lock()
        self._scratch_ends: dict[int, Any] = {}

    def reserve_scratch(self) -> None:
        """Keep some free memory in this thread's heap until the job ends, for its temporary arrays.

        Dask starts workers with a setting under which glibc maps and zeroes every large array afresh, which makes a
        scan half as long again. It still reuses a gap that lies below a live block, so no setting has to change.
        """
        blocks = [np.empty(SCRATCH_BLOCK_BYTES, np.uint8) for _ in range(SCRATCH_BYTES // SCRATCH_BLOCK_BYTES)]
        self._scratch_ends[threading.get_ident()] = blocks[-1]

    def extend(self, start: int, packed: list[bytes]) -> bool:
        """Add the values from position `start` on. False if some before it are missing."""
        with self._lock:
            if start > len(self.packed):
                return False
            for one in packed[len(self.packed) - start :]:
                self.values.append(pickle.loads(one))
                self.packed.append(one)
            return True


_contexts: WeakValueDictionary[str, Context] = WeakValueDictionary()
"""By job. Only residents keep one alive, so it goes when Dask drops them, even if the client has died."""


class Order(NamedTuple):
    """What one task is to do."""

    work: Work
    units: list[tuple[int, int]]
    """Each one's source and number."""
    threads: int
    sharing: int
    context_start: int
    """The position of the context's first value that comes with the task."""


class Outdated:
    """The answer of a resident that was moved, spilled or made again, and so lacks rows or part of the context."""


@dataclass
class Resident:
    """A task's result that stays on a worker. Later tasks depend on it, so Dask sends them to its caches.

    Dask may copy or spill it like any result. Its caches and rows are then left behind.
    """

    version: str
    job: str
    packed_context: list[bytes] = field(repr=False)
    sources: dict[int, tuple[Any, ...]] = field(repr=False)
    cache_bytes: int
    holds_rows: bool = False
    context: Context | None = field(default=None, repr=False)
    """None on the client."""

    def __reduce__(self) -> tuple[Any, ...]:
        packed = self.packed_context if self.context is None else list(self.context.packed)
        sources = {} if self.holds_rows and self.context is not None else self.sources
        return _settle, (self.version, self.job, packed, sources, self.cache_bytes, self.holds_rows)

    def __sizeof__(self) -> int:
        """What moving its tasks would waste, which Dask weighs before it lets another worker steal them."""
        return self.cache_bytes

    def settle(self) -> Context:
        """Join this process's context for the job."""
        if self.version != __version__:
            raise ImportError(f"distnoise {__version__} cannot serve a client with {self.version}")
        if self.context is None:
            self.context = _contexts.setdefault(self.job, Context())
            self.context.extend(0, self.packed_context)
        return self.context

    def __call__(self, packed_order: bytes, new_context: list[bytes], partitions: list[Any]) -> Any:
        """`partitions` are those of a persisted frame, one for each unit. The result is bytes if it has no rows."""
        order, context = pickle.loads(packed_order), self.settle()
        if not (self.sources and context.extend(order.context_start, new_context)):
            return pickle.dumps(Outdated())
        units = [((*self.sources[source], *partitions[i : i + 1]), n) for i, (source, n) in enumerate(order.units)]
        context.reserve_scratch()
        try:
            result = order.work(context.values, units, order.threads, order.sharing)
            return pack_unless_rows(result) or result
        except InputError as error:
            # Another try would not help, and Dask would write the message, which may quote a cell, to its logs.
            return pickle.dumps(InputError(str(error)))
        except OSError as error:
            cause = without_credentials(str(error))
        # Out here, so that the original, with any credentials in it, is not attached.
        raise DistnoiseError(f"On a worker: {cause}")


def _settle(*fields: Any) -> Resident:
    (resident := Resident(*fields)).settle()
    return resident
