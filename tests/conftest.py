import logging
import os
from contextlib import contextmanager
from unittest import mock

import pytest

from distnoise.engine.data import store
from tests.tables import noisy_table

NO_LOOKUPS = {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


@contextmanager
def running_cluster(workers, **options):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        mock.patch.dict(os.environ, NO_LOOKUPS),
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def start_cluster():
    return running_cluster


@pytest.fixture(scope="module")
def table():
    """Each row has a `tag` of its own, by which it can be recognised wherever it turns up."""
    frame, _ = noisy_table(3000)
    return frame.assign(tag=[f"TAG{row:06d}" for row in range(len(frame))]).set_axis(frame.index * 3 + 7)


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("input")
    for part in range(6):
        table[part * 500 : (part + 1) * 500].to_parquet(path / f"{part}.parquet", index=False)
    return path


@pytest.fixture(scope="module")
def _sharded():
    """Deal small tables into several partitions, as large ones are."""
    with mock.patch.object(store, "SHARD_ABOVE_ROWS", 1000):
        yield


@pytest.fixture(scope="session")
def s3_options():
    """For an S3 server on loopback, with an empty bucket called `lake`."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "dummy-key-id",
        "secret": "dummy-secret-value",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    with mock.patch.dict(os.environ, NO_LOOKUPS):
        fsspec.filesystem("s3", **options).mkdir("lake")
        yield options
    server.stop()
