"""Which Dask client a scan uses. One that the scan makes, it also closes; a user's, never."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distnoise.errors import DistnoiseError, InputError
from distnoise.threads import usable_cores

_WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_REUSE_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": 32 * 2**20, "MALLOC_TRIM_THRESHOLD_": 64 * 2**20}
"""The limits that glibc would reach by itself. Under Dask's, every temporary array is mapped and zeroed afresh."""


@dataclass(frozen=True)
class Where:
    """At most one is given. With none, an active Dask client is used if there is one, else this process."""

    client: Any = None
    scheduler: str | None = None
    workers: int | None = None


@contextmanager
def connect(where: Where) -> Iterator[Any]:
    """None stands for this process."""
    if sum(given is not None for given in vars(where).values()) > 1:
        raise InputError("Give only one of --workers, --scheduler and a client.")
    if where.workers is not None:
        with _local_cluster(where.workers) as cluster, _client(cluster.scheduler_address) as client:
            yield client
    elif where.scheduler is not None:
        with _client(where.scheduler) as client:
            yield client
    elif where.client is None:
        yield _active_client()
    elif not hasattr(where.client, "submit") or where.client.asynchronous:
        raise InputError("`client` takes a dask.distributed.Client that is not asynchronous.")
    else:
        yield where.client


def _active_client() -> Any:
    # Whoever has a client has imported the library, which is slow to load.
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        # A scan inside a task would wait for the very thread that it runs on.
        distributed.get_worker()
        return None
    with suppress(ValueError):
        client = distributed.default_client()
        return None if client.asynchronous else client
    return None


def _client(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address!r} is not a scheduler's address, such as tcp://HOST:8786: {error}") from None
    except OSError:
        raise DistnoiseError(f"No Dask scheduler answers at {address}. Check the address.") from None


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    if not isinstance(workers, int) or workers < 1:
        raise InputError(f"--workers takes a whole number from 1, not {workers!r}.")
    import dask
    from distributed import LocalCluster

    # A nanny sets these in this process too, each time that it starts a worker.
    environment = dask.config.get(_WORKER_ENVIRONMENT) | _REUSE_FREED_MEMORY
    with ExitStack() as stack:
        stack.callback(_restore, {name: os.environ.get(name) for name in (*environment, "PYTHONHASHSEED")})
        try:
            with dask.config.set({_WORKER_ENVIRONMENT: environment}):
                cluster = LocalCluster(
                    n_workers=workers,
                    threads_per_worker=max(1, usable_cores() // workers),
                    memory_limit=0,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    silence_logs=logging.CRITICAL,
                    preload=[__name__],
                )
        except RuntimeError as error:
            raise DistnoiseError(
                "The workers did not start. A script must call distnoise under `if __name__ == '__main__':`."
            ) from error
        yield stack.enter_context(cluster)


def _restore(environment: dict[str, str | None]) -> None:
    for name, value in environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def dask_setup(worker: Any) -> None:
    """Runs in each worker that we start. Ctrl-C reaches them too, but it is for the scan to stop them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
