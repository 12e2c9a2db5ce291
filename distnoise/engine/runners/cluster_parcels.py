"""What travels between the client and a worker, and by which road.

Tasks and their results are bytes that the scheduler never opens, so it need not have distnoise. Whatever
turns out to hold rows is `Cargo` instead, and goes straight from one end to the other.
"""

import io
import itertools
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.engine.runners.cluster_memory import reuse_memory_while_alive
from distnoise.errors import DistnoiseError

Units = list[tuple[list[Any], int]]
"""On a worker: the values of each unit's parcels, and its number."""
Work = Callable[[int, list[Any], Units], Any]
"""Runs on a worker, with its number of threads, the shared values, and the units."""

_SAMPLE_ROWS_IN_META = 2
_names = itertools.count()


class _RowsFound(Exception):
    pass


class _RowFinder(cloudpickle.Pickler):  # type: ignore[misc]
    matrices_are_rows = False

    def reducer_override(self, value: Any) -> Any:
        if (
            (isinstance(value, pa.Table | pa.RecordBatch) and value.num_rows)
            or (isinstance(value, pd.DataFrame | pd.Series) and len(value) > _SAMPLE_ROWS_IN_META)
            or (self.matrices_are_rows and isinstance(value, np.ndarray) and value.ndim > 1 and value.size)
        ):
            raise _RowsFound
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    packed: bytes = cloudpickle.dumps(value)
    return packed


def pack(value: Any, matrices_are_rows: bool = False) -> bytes | None:
    """None if there are rows in `value`."""
    file = io.BytesIO()
    pickler = _RowFinder(file)
    pickler.matrices_are_rows = matrices_are_rows
    try:
        pickler.dump(value)
    except _RowsFound:
        return None
    return file.getvalue()


@dataclass(frozen=True)
class Cargo:
    value: Any


class Parcel:
    """Something that tasks need. A worker gets it once, and keeps it on its desk."""

    def __init__(self, value: Any, is_input: bool = False, copies: int = 1) -> None:
        self.name = next(_names)
        self.value = value
        self.is_input = is_input
        self.copies = copies
        """How many workers may have it, if it holds rows."""

    @property
    def stays(self) -> bool:
        """Whether it is a Dask future, so that tasks must go to it."""
        return type(self.value).__module__.startswith("distributed.")

    @cached_property
    def packed(self) -> bytes | None:
        if self.stays:
            return None
        return pack(self.value, matrices_are_rows=True) if self.is_input else dumps(self.value)


@dataclass(frozen=True)
class Order:
    """One task. Parcels are known by their names."""

    work: bytes
    threads: int
    shared: list[int]
    units: list[tuple[list[int], int]]
    new: dict[int, bytes]
    lying: list[int]
    """The futures that follow as the task's arguments."""


class Forgotten:
    """The desk lacks a parcel that it was sent: it was spilled, or made again."""


@dataclass(frozen=True)
class Failure:
    error: Exception
    trace: str


class NewDesk:
    """Arrives as an empty desk. Dask may also spill or move a full one; the client then sends all again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Desk, ()


class Desk(NewDesk):
    """All that one job keeps on one worker. It is a task's result, so it goes when the client does."""

    def __init__(self) -> None:
        self._parcels: dict[int, Any] = {}
        reuse_memory_while_alive(self)

    def __call__(self, order: bytes, cargo: Cargo | None, *lying: Any) -> bytes | Cargo:
        # Dask would log a failed task together with its arguments, which can hold credentials.
        try:
            result = self._carry_out(pickle.loads(order), cargo, lying)
            return pack(result) or Cargo(result)
        except Exception as error:
            return dumps(Failure(_portable(error), traceback.format_exc()))

    def _carry_out(self, order: Order, cargo: Cargo | None, lying: tuple[Any, ...]) -> Any:
        self._parcels |= {name: pickle.loads(packed) for name, packed in order.new.items()}
        self._parcels |= cargo.value if cargo else {}
        at_hand = self._parcels | dict(zip(order.lying, lying, strict=True))
        try:
            shared = [at_hand[name] for name in order.shared]
            units = [([at_hand[name] for name in names], number) for names, number in order.units]
        except KeyError:
            return Forgotten()
        return pickle.loads(order.work)(order.threads, shared, units)


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(dumps(error))
    except Exception:
        return DistnoiseError(f"{type(error).__name__}: {error}")
    return error
