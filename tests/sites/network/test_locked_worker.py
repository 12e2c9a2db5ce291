"""A site's own guards, against a stock Dask scheduler that holds the coordinator's kit and stops nothing."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import distributed
import pandas as pd
import pytest
from distributed import Client, Scheduler, Security, WorkerPlugin
from distributed.protocol.serialize import ToPickle, to_serialize

from benchmarks.consortium import Consortium
from distnoise.errors import DistnoiseError
from distnoise.sites.guard.audit import NO_JOB
from distnoise.sites.messages.protocol import Code
from distnoise.sites.network import comms, framing
from tests.sites.planted import body_of, require_tested_distributed, sent_during


class Canary(WorkerPlugin):
    """Merely unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def security_of(consortium):
    files = {"tls_ca_file": consortium.analyst / "ca.pem"}
    for role, kit in {"scheduler": consortium.kits / "coordinator", "client": consortium.analyst}.items():
        files |= {f"tls_{role}_cert": kit / "cert.pem", f"tls_{role}_key": kit / "key.pem"}
    return Security(require_encryption=True, **{key: str(path) for key, path in files.items()})


async def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


async def try_everything(consortium, canary, module):
    security, heard = security_of(consortium), []
    stock = Scheduler(
        host="127.0.0.1",
        port=consortium.port,
        protocol="tls",
        security=security,
        dashboard_address="127.0.0.1:0",
    )
    for op, handler in stock.stream_handlers.items():
        if op in ("task-finished", "task-erred", "log-event", "worker-status-change", "add-keys"):
            stock.stream_handlers[op] = lambda op=op, then=handler, **sent: (
                heard.append((op, sent)),
                then(**sent),
            )
    stock.worker_plugins["early"] = distributed.protocol.pickle.dumps(Canary(canary))
    async with (
        stock,
        Client(stock.address, security=security, asynchronous=True, set_as_default=False) as client,
    ):
        await until(lambda: stock.workers)
        (worker,) = stock.workers.values()
        assert (worker.pid, worker.versions, worker.local_directory) == (0, {}, "")

        for task in (
            client.submit(lambda: canary.mkdir()),
            client.submit(pd.read_csv, "a.csv"),
            client.submit(eval, "1"),
            client.submit(pd.DataFrame, actor=True),
        ):
            with pytest.raises(PermissionError, match="refuses every task"):
                await task
        # These need a connection to the site, which has no port.
        for call in (
            lambda: client.run(canary.mkdir),
            lambda: client.register_plugin(WorkerPlugin()),
            lambda: client.upload_file(str(module)),
            lambda: client.scatter([1]),
            lambda: client.get_worker_logs(),
            lambda: stock.broadcast(msg={"op": "dump_state"}),
        ):
            with pytest.raises(OSError, match="Timed out trying to connect"):
                await call()
        # Nor do they work on the connection that the site opened.
        for op in ("run", "plugin-add", "get_logs", "dump_state", "update_data", "acquire-replicas"):
            payload = {"function": ToPickle(Canary(canary)), "data": to_serialize(Canary(canary))}
            stock.worker_send(worker.address, {"op": op} | payload)

        with dask.annotate(**{framing.ANNOTATION: ("analyst", b"no request")}):
            carrier = client.submit(canary.mkdir, 0o700)
        await until(carrier.done)
        assert list(stock.workers.values()) == [worker]
        return stock.tasks[carrier.key].metadata["reply"], list(heard)


def test_a_site_refuses_each_ordinary_dask_call(site_files, tmp_path):
    require_tested_distributed()
    canary, module = tmp_path / "canary", tmp_path / "uploaded.py"
    module.write_text("")
    with (
        Consortium(tmp_path, ["a"]) as consortium,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
    ):
        consortium.start_site("a", "--data", f"trees={site_files['a']}", "--label", "label")
        reply, heard = asyncio.run(try_everything(consortium, canary, module))
    assert not canary.exists()
    assert body_of(reply).code == Code.MALFORMED
    assert sent_during(tmp_path / "a", NO_JOB) == [reply]
    assert [op for op, _ in heard] == ["task-erred"] * 4 + ["task-finished"]
    assert not any("traceback" in sent or sent.get("startstops") for _, sent in heard)


def test_an_untested_version_of_distributed_is_refused(monkeypatch):
    monkeypatch.setattr(comms, "version", lambda package: "2099.1.0")
    with pytest.raises(DistnoiseError, match=r"not tested with distributed 2099\.1\.0"):
        comms.lock_down(listens=False)


GUARDS = """
import pickle
from distnoise.sites.owner import service
service.enable_bounds_checks()
import numpy as np
from distnoise.models.trees.tree import Forest, Tree, pack
from distnoise.sites.network.worker import refuse_pickles
refuse_pickles()
stray = Tree(pack(np.array([[60_000, 0, 255, 1]])), np.zeros(1))
codes = np.zeros((2, 2), np.uint8)
for attempt in (lambda: pickle.loads(pickle.dumps(print)), lambda: Forest([stray]).leaves(codes)):
    try:
        attempt()
    except Exception as error:
        print(type(error).__name__)
"""


def test_a_sites_process_neither_unpickles_nor_reads_past_an_array():
    printed = subprocess.check_output([sys.executable, "-c", GUARDS], text=True, cwd=Path(__file__).parents[3])
    assert printed.split() == ["PermissionError", "IndexError"]
