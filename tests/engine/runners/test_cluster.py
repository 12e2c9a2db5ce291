"""Scans on real worker processes."""

import gc
import os
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import distnoise
from benchmarks.traffic import transfers_between_workers, watching
from distnoise import DistnoiseError, InputError
from distnoise.engine.runners.workers import WATCH_SECONDS

pytestmark = pytest.mark.usefixtures("_sharded")
METHODS = ("committee", "partitioning")


def scan(data, method="partitioning", **options):
    return distnoise.scan(data, "label", id="tag", method=method, **options)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def resize(client, workers):
    client.cluster.scale(workers)
    assert eventually(lambda: len(client.nthreads()) == workers, 60)
    # Loaded beforehand, so that a slow machine cannot finish a scan without the new worker.
    client.run(lambda: __import__("distnoise.engine.runners.cluster") and None)


def is_idle(client):
    gc.collect()
    kept = client.run(lambda: sum(type(one).__name__ in ("Resident", "Host") for one in gc.get_objects()))
    return not client.cluster.scheduler.tasks and not any(kept.values())


@pytest.fixture(scope="module")
def cluster_client(start_cluster):
    with start_cluster(1) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    if len(cluster_client.nthreads()) < 2:
        resize(cluster_client, 2)
    return cluster_client


@pytest.fixture(scope="module")
def expected(folder):
    return {method: scan(folder, method).verdicts for method in METHODS}


@pytest.mark.parametrize("workers", [1, 2])
def test_verdicts_do_not_depend_on_the_workers(cluster_client, folder, expected, workers):
    resize(cluster_client, workers)
    for method in METHODS:
        assert expected[method]["is_label_issue"].sum() > 100
        verdicts = scan(folder, method, client=cluster_client).verdicts
        assert_frame_equal(verdicts, expected[method], check_exact=True)


def test_a_late_third_worker_gets_work_and_changes_nothing(client, folder, expected):
    early = set(client.nthreads())

    def join_midway(stage, done):
        if stage == "inspect":
            resize(client, 3)
            time.sleep(2 * WATCH_SECONDS)

    with watching(client.cluster.scheduler) as traffic:
        verdicts = scan(folder, "committee", client=client, progress=join_midway).verdicts
    assert_frame_equal(verdicts, expected["committee"], check_exact=True)
    late_work = {name for name, worker in traffic.ran if worker not in early}
    assert {"distnoise-boost", "distnoise-judge"} <= late_work


@pytest.mark.parametrize("method", METHODS)
def test_three_workers_write_the_same_folder(client, folder, expected, method, tmp_path):
    resize(client, 3)
    there = scan(folder, method, client=client, out=tmp_path / "there")
    assert_frame_equal(there.verdicts, expected[method], check_exact=True)
    assert_frame_equal(pd.read_parquet(tmp_path / "there/verdicts.parquet"), expected[method])
    if method == "partitioning":
        here = scan(folder, method, out=tmp_path / "here")
        assert there.shortlist.equals(here.shortlist)
        own = {"job": "", "sheet_digest": ""}
        assert there.summary | own == here.summary | own


@pytest.mark.parametrize("kind", ["files", "dask", "persisted", "from_pandas", "pandas"])
def test_no_row_passes_through_the_scheduler_or_between_workers(client, table, folder, kind, tmp_path):
    def data(on):
        return {
            "files": lambda: folder,
            "dask": lambda: dd.read_parquet(folder),
            "persisted": lambda: on(dd.read_parquet(folder)),
            "from_pandas": lambda: dd.from_pandas(table, npartitions=5),
            "pandas": lambda: table,
        }[kind]()

    given = data(client.persist)
    before = transfers_between_workers(client)
    with watching(client.cluster.scheduler) as traffic:
        result = scan(given, client=client, out=tmp_path / "there")
    assert len(traffic.replies) > 10
    assert not traffic.scattered
    assert not re.search(rb"TAG\d{6}", b"".join(traffic.orders + traffic.replies))
    assert transfers_between_workers(client) == before
    assert {"distnoise-columns", "distnoise-judge"} <= {name for name, _ in traffic.ran}
    assert len({worker for name, worker in traffic.ran if name == "distnoise-columns"}) > 1

    embedded = scan(data(lambda frame: frame)).verdicts
    if isinstance(embedded, dd.DataFrame):
        assert_frame_equal(client.compute(result.verdicts).result(), embedded.compute(), check_exact=True)
    else:
        assert_frame_equal(result.verdicts, embedded, check_exact=True)
    del given, result
    assert eventually(lambda: is_idle(client))


def test_verdicts_that_are_not_written_come_straight_from_the_workers(client, folder):
    with watching(client.cluster.scheduler) as traffic:
        result = scan(folder, client=client)
        assert b"TAG0" not in b"".join(traffic.replies)
        # The watch would have seen them.
        client.submit(str, "TAG0", pure=False).result()
        assert b"TAG0" in b"".join(traffic.replies)
    assert result.verdicts["tag"].is_unique
    assert eventually(lambda: is_idle(client))


def test_a_shuffled_frame_is_computed_once_and_judged_where_it_lies(client, folder):
    result = scan(dd.read_parquet(folder).shuffle("tag"), client=client)
    verdicts = client.compute(result.verdicts).result()
    assert verdicts["row"].tolist() == list(range(3000))
    assert verdicts["is_label_issue"].sum() == result.summary["flagged"] > 100


def test_two_scans_at_once_do_not_disturb_each_other(client, folder, table, expected):
    with ThreadPoolExecutor() as pool:
        files = pool.submit(scan, folder, client=client)
        frame = pool.submit(scan, table, client=client, random_state=5)
    assert_frame_equal(files.result().verdicts, expected["partitioning"], check_exact=True)
    assert_frame_equal(frame.result().verdicts, scan(table, random_state=5).verdicts, check_exact=True)


def test_spilling_changes_nothing(client, table):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    verdicts = scan(table, client=client, progress=lambda *_: client.run(spill)).verdicts
    assert_frame_equal(verdicts, scan(table).verdicts, check_exact=True)


def test_the_active_client_or_an_address_is_used_and_left_running(client, folder):
    from distributed import Client

    with watching(client.cluster.scheduler) as traffic, Client(client.scheduler.address) as active:
        scan(folder)
        assert active.status == "running"
        tasks = len(traffic.ran)
    with watching(client.cluster.scheduler) as traffic:
        scan(folder, scheduler=client.scheduler.address)
    assert min(tasks, len(traffic.ran)) > 10
    assert client.submit(sum, [1, 2]).result() == 3


def test_bad_input_found_on_a_worker_reaches_the_user_as_it_is(client, folder):
    with pytest.raises(InputError, match=r"^The probabilities of row 0 .* add up to 1.5") as caught:
        scan(folder, client=client, pred_probs=np.full((3000, 3), 0.5))
    assert not hasattr(caught.value, "__notes__")
    del caught
    assert eventually(lambda: is_idle(client))


def test_workers_read_and_write_object_storage(client, folder, expected, s3_options, caplog):
    caplog.set_level("INFO")
    s3 = fsspec.filesystem("s3", **s3_options)
    s3.put(f"{folder}/", "lake/trees/", recursive=True)
    result = scan("s3://lake/trees", client=client, out="s3://lake/scan/", storage_options=s3_options)
    assert_frame_equal(result.verdicts, expected["partitioning"], check_exact=True)
    s3.invalidate_cache()
    assert len(s3.ls("lake/scan")) == 5
    with pytest.raises(DistnoiseError) as caught:
        scan("s3://lake/trees", client=client, out="s3://no-such-bucket/scan", storage_options=s3_options)
    assert not s3.exists("no-such-bucket")
    said = [caplog.text, caught.value, client.get_worker_logs(), client.get_scheduler_logs()]
    said += [s3.cat_file(f"lake/scan/{name}") for name in ("summary.json", "report.html")]
    assert "s3://lake/trees" in str(said)
    assert s3_options["secret"] not in str(said)
    assert s3_options["key"] not in str(said)


def test_workers_that_write_elsewhere_are_noticed(client, folder):
    with pytest.raises(DistnoiseError, match="do not see the same output folder"):
        scan(folder, client=client, out="memory://private-to-each-process")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("types.SimpleNamespace(__version__='0.0.0')", "has distnoise 0.0.0"),
        ("None", "does not have distnoise"),
    ],
)
def test_a_worker_with_the_wrong_software_is_named(client, folder, change, message):
    address = min(client.nthreads())
    hide = f"import sys, types; sys.modules['distnoise.version'] = {change}"
    # Without the module, resolving its name falls back on the package's attribute.
    client.run(exec, hide + "; vars(sys.modules['distnoise']).pop('version', 0)", {}, workers=[address])
    try:
        with pytest.raises(DistnoiseError, match=f"{address} {message}"):
            scan(folder, client=client)
    finally:
        client.run(exec, "import sys; del sys.modules['distnoise.version']", {}, workers=[address])


@pytest.mark.parametrize(("seed", "kind"), [(0, "files"), (1, "persisted"), (2, "judging")])
def test_a_killed_worker_changes_nothing(client, folder, table, seed, kind, tmp_path):
    resize(client, 3)
    data = {"files": folder, "persisted": dd.read_parquet(folder), "judging": table}[kind]
    calm = scan(data, out=tmp_path / "calm")
    chance, stages = random.Random(seed), []
    fatal_round = chance.randrange(2, calm.summary["rounds"])
    # The first by address is among those that hold partitions.
    victim = min(client.run(os.getpid).items())
    killer = threading.Timer(chance.random() * 0.01, os.kill, (victim[1], signal.SIGKILL))

    def progress(stage, done):
        stages.append(stage)
        if killer.ident is None and (stage == "judge" if kind == "judging" else len(stages) == fatal_round):
            killer.start()

    given = client.persist(data) if kind == "persisted" else data
    scan(given, client=client, out=tmp_path / "rough", progress=progress)
    assert victim[0] not in client.nthreads()
    calm_verdicts, verdicts = (pd.read_parquet(tmp_path / f"{name}/verdicts.parquet") for name in ("calm", "rough"))
    assert_frame_equal(verdicts, calm_verdicts, check_exact=True)


def test_a_cluster_without_workers_is_not_waited_on_for_ever(start_cluster, folder):
    with (
        start_cluster(0) as client,
        dask.config.set({"distnoise.worker-timeout": "300ms"}),
        pytest.raises(DistnoiseError, match="no free worker"),
    ):
        scan(folder, client=client)


def test_only_one_place_to_run_can_be_named(folder):
    with pytest.raises(InputError, match="only one of"):
        scan(folder, workers=2, scheduler="tcp://127.0.0.1:1")


def test_workers_that_the_scan_did_not_start_keep_their_allocator(client, folder):
    def page_faults():
        import resource

        bytearray(2**24)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        bytearray(2**24)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def progress(stage, done):
        if stage == "inspect":
            during.extend(client.run(page_faults).values())

    during, before = [], min(client.run(page_faults).values())
    scan(folder, client=client, progress=progress)
    assert min(during) >= 0.9 * before
