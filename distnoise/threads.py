"""Sharing a process's cores."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, so each block of rows would fault all of its pages in again.

    It keeps twice the largest block that was ever freed, up to 32 MB. This one is never touched, so it costs nothing.
    """
    bytes(30 << 20)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=1)
def _native_pools(modules_loaded: int) -> Any:
    """Looking for the libraries is slow, and only an import can add one."""
    return ThreadpoolController()


def _one_openmp_thread() -> Any:
    """OpenMP's limit holds for the calling thread alone."""
    return _native_pools(len(sys.modules)).select(user_api="openmp").limit(limits=1)


class _BlasLimit:
    """BLAS's limit holds for the process, so only the last of several scans to leave may lift it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._before: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        with self._lock:
            for library in _native_pools(len(sys.modules)).select(user_api="blas").lib_controllers:
                if library.filepath not in self._before:
                    self._before[library.filepath] = library, library.num_threads
                    library.set_num_threads(1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            while self._before and not self._inside:
                _, (library, threads) = self._before.popitem()
                library.set_num_threads(threads)


_ONE_BLAS_THREAD = _BlasLimit()


@contextmanager
def one_native_thread() -> Iterator[None]:
    """Our own threads already fill the cores, and BLAS rounds differently with each number of threads."""
    with _ONE_BLAS_THREAD, _one_openmp_thread():
        yield


class Later(Generic[Result]):
    """A result that a thread works out meanwhile. Unlike a pool's thread, it does not hold up an exit."""

    def __init__(self, compute: Callable[[], Result]) -> None:
        self._future = Future[Result]()
        threading.Thread(target=self._run, args=[compute], name="distnoise", daemon=True).start()

    def _run(self, compute: Callable[[], Result]) -> None:
        try:
            self._future.set_result(compute())
        except Exception as error:
            self._future.set_exception(error)

    def result(self) -> Result:
        return self._future.result()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`. Unlike `Executor.map` it takes items only a little ahead of use, which bounds memory."""
    if threads <= 1 or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "distnoise", _one_openmp_thread)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
