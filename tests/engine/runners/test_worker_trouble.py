"""Worker processes that pause, die or are too small: a scan ends in its usual verdicts or in a clear error."""

import os
import signal
import time

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import distnoise
from benchmarks.traffic import transfers_between_workers, watching
from distnoise import DistnoiseError
from distnoise.engine.messages import Request
from distnoise.methods.base import Method

pytestmark = pytest.mark.usefixtures("_sharded")


def scan(data, **options):
    return distnoise.scan(data, "label", id="tag", **{"method": "partitioning"} | options)


def set_paused(client, addresses, paused=True):
    """Through the worker's own memory monitor."""

    def set_threshold(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 0.8

    client.run(set_threshold, workers=addresses)
    while any((client.cluster.scheduler.workers[own].status.name == "paused") != paused for own in addresses):
        time.sleep(0.02)


def once_at(wanted, action):
    """A progress function that acts just before the first round of this stage."""
    actions = [action]
    return lambda stage, done: actions.pop()() if stage == wanted and actions else None


@pytest.fixture(scope="module")
def two_workers(start_cluster):
    with start_cluster(2) as client:
        yield client


@pytest.fixture
def client(two_workers):
    yield two_workers
    set_paused(two_workers, list(two_workers.nthreads()), False)


@pytest.mark.parametrize("stage", ["inspect", "judge"])
@pytest.mark.parametrize("kind", ["files", "pandas"])
def test_a_worker_that_pauses_in_mid_scan_changes_nothing(client, folder, table, kind, stage):
    data, victim = {"files": folder, "pandas": table}[kind], min(client.nthreads())
    verdicts = scan(data, client=client, progress=once_at(stage, lambda: set_paused(client, [victim]))).verdicts
    assert_frame_equal(verdicts, scan(data).verdicts, check_exact=True)


def test_tasks_that_a_worker_took_before_it_paused_go_to_another(client, folder):
    """Dask itself leaves them there."""
    victim = min(client.nthreads())

    def pause_behind_a_task():
        def pause_soon():
            from distributed import get_worker

            time.sleep(0.3)
            get_worker().memory_manager.memory_pause_fraction = 1e-9
            time.sleep(0.5)

        blockers.append(client.submit(pause_soon, workers=[victim], priority=1))

    blockers = []
    verdicts = scan(folder, client=client, progress=once_at("inspect", pause_behind_a_task)).verdicts
    assert client.cluster.scheduler.workers[victim].status.name == "paused"
    assert_frame_equal(verdicts, scan(folder).verdicts, check_exact=True)


@pytest.mark.parametrize("stage", ["open", "inspect"])
@pytest.mark.parametrize("kind", ["files", "pandas"])
def test_if_all_workers_pause_the_scan_stops_and_says_so(client, folder, table, kind, stage):
    progress = once_at(stage, lambda: set_paused(client, list(client.nthreads())))
    with dask.config.set({"distnoise.worker-timeout": "1s"}), pytest.raises(DistnoiseError, match=r"Paused.*tcp://"):
        scan({"files": folder, "pandas": table}[kind], client=client, progress=progress)


def test_persisted_rows_wait_for_their_paused_worker_and_never_leave_it(client, folder):
    frame, victim = client.persist(dd.read_parquet(folder)), min(client.nthreads())
    before = transfers_between_workers(client)
    with dask.config.set({"distnoise.worker-timeout": "1s"}), pytest.raises(DistnoiseError, match=f"Paused.*{victim}"):
        scan(frame, client=client, progress=once_at("inspect", lambda: set_paused(client, [victim])))
    assert transfers_between_workers(client) == before


def test_an_error_that_passes_is_retried(client, folder, tmp_path):
    def read(path):
        if not (mark := tmp_path / path.name).exists():
            mark.touch()
            raise ConnectionResetError("the store hiccuped")
        return pd.read_parquet(path)

    paths = sorted(folder.iterdir())
    frame = dd.from_map(read, paths, meta=pd.read_parquet(paths[0])[:0])
    assert scan(frame, client=client).summary["flagged"] == scan(frame).summary["flagged"] > 100


@pytest.mark.parametrize("kind", ["files", "pandas"])
def test_work_that_kills_every_worker_ends_in_an_error(start_cluster, folder, table, kind):
    class Fatal(Request, frozen=True):
        stage = "fatal"

        def answer(self, partition):
            os.kill(os.getpid(), signal.SIGKILL)

    class Deadly(Method, frozen=True):
        name = "deadly"

        def learn(self, job):
            job.ask(Fatal())

    with start_cluster(1) as client, pytest.raises(DistnoiseError, match=r"lost its worker 4 times.*memory"):
        scan({"files": folder, "pandas": table}[kind], method=Deadly(), client=client)


def test_workers_too_small_to_load_the_libraries_end_in_an_error(start_cluster, folder):
    with (
        start_cluster(1, memory_limit="150MB") as client,
        dask.config.set({"distnoise.worker-timeout": "3s"}),
        pytest.raises(DistnoiseError, match="memory"),
    ):
        scan(folder, client=client)


def test_an_adaptive_cluster_grows_from_nothing_to_its_maximum(start_cluster, folder):
    def read_slowly(path):
        time.sleep(0.25)
        return pd.read_parquet(path)

    paths = sorted(folder.iterdir()) * 4
    frame = dd.from_map(read_slowly, paths, meta=pd.read_parquet(paths[0])[:0])
    with start_cluster(0) as client, watching(client.cluster.scheduler) as traffic:
        client.cluster.adapt(minimum=0, maximum=3, interval="200ms", target_duration="500ms", wait_count=100)
        summary = scan(frame, client=client).summary
    assert len({worker for name, worker in traffic.ran if name == "distnoise-judge"}) == 3
    # Copies are counted by row, so without a folder they do not come back from a cluster.
    assert summary | {"job": ""} == scan(frame).summary | {"job": "", "duplicates": None}
