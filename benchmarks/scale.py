"""Memory, speed-up, recovery and traffic at scale.

    python -m benchmarks.scale SCRATCH_FOLDER [--size 0.1] [--only memory traffic ...]

At full size the tables take about 4 GB of SCRATCH_FOLDER, where they are kept for the next run.
"""

import argparse
import hashlib
import logging
import multiprocessing
import os
import random
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import distnoise
from benchmarks import synthetic
from benchmarks.timing import timed

MILLION = 1_000_000


class Bench:
    def __init__(self, scratch: Path, size: float, method: str):
        self.scratch, self.size, self.method = scratch, size, method

    def table(self, rows, files=20, **shape):
        rows = int(rows * self.size)
        folder = self.scratch / "-".join(map(str, ("table", rows, files, *shape.values())))
        if not (done := folder.with_name(f"{folder.name}.npy")).exists():
            np.save(done, synthetic.write_parquet(folder, rows, files, **shape))
        return folder

    def scan(self, data, **options):
        """(seconds, result), with the scan's folder written."""
        start = time.perf_counter()
        result = distnoise.scan(data, "label", method=self.method, out=self.scratch / "out", **options)
        return time.perf_counter() - start, result

    def best(self, data, **options):
        """Of two runs, so that loading code on the first does not count."""
        return min(self.scan(data, **options)[0] for _ in range(2))

    def alone(self, folder, as_dask=False):
        """(seconds, peak gigabytes) in a new process."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(self._measured, folder, as_dask).result()

    def _measured(self, folder, as_dask):
        if as_dask:
            import dask.dataframe as dd
        seconds, _ = self.scan(dd.read_parquet(folder) if as_dask else folder)
        # Unlike ru_maxrss, this does not start from the parent's peak.
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return seconds, int(status["VmHWM"].split()[0]) * 1024 / 1e9


@contextmanager
def cluster(workers):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        # A nanny limits this process's native threads too, which would slow the peer that runs later.
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as started,
        Client(started, set_as_default=False) as client,
    ):
        yield client


def memory(bench):
    bench.scan(bench.table(MILLION))
    (small, _), (large, peak) = (bench.alone(bench.table(rows)) for rows in (MILLION, 10 * MILLION))
    yield "10 million rows: peak GB", peak, "< 1"
    yield f"10 million rows against 1 ({large:.1f} s, {small:.1f} s)", large / small, "<= 11"


def partitions(bench):
    for name, as_dask in (("files", False), ("Dask partitions", True)):
        few, many = (bench.alone(bench.table(10 * MILLION, files), as_dask)[0] for files in (20, 1000))
        yield f"1,000 {name} against 20 ({many:.1f} s, {few:.1f} s)", many / few, "<= 2"


def workers(bench):
    for rows in (MILLION, 10 * MILLION):
        table, seconds = bench.table(rows), {}
        for count in (1, 2):
            with cluster(count) as client:
                warm = bench.best(bench.table(MILLION), client=client)
                seconds[count] = warm if rows == MILLION else bench.scan(table, client=client)[0]
        one, two = seconds.values()
        yield (
            f"2 workers against 1, {rows // MILLION} million ({two:.1f} s, {one:.1f} s)",
            one / two,
            ">= 1.7",
        )
        if rows == MILLION:
            embedded = bench.best(table)
            yield f"2 workers against embedded ({two:.1f} s, {embedded:.1f} s)", two / embedded, "<= 1.3"


def embeddings(bench):
    from benchmarks.common import cleanlab_verdicts

    matrix, labels, wrong = synthetic.in_memory(int(200_000 * bench.size), columns=384, classes=20, spread=0.2)
    # Both sides load their code first.
    distnoise.scan(matrix[:500], labels[:500], method=bench.method)
    cleanlab_verdicts(matrix[:500], labels[:500], "logistic")
    start = time.perf_counter()
    ours = distnoise.scan(matrix, labels, method=bench.method).verdicts["is_label_issue"]
    middle = time.perf_counter()
    theirs, _ = cleanlab_verdicts(matrix, labels, "logistic")
    own, peer = middle - start, time.perf_counter() - middle
    yield f"embeddings: speed against cleanlab ({own:.1f} s, {peer:.1f} s)", peer / own, ">= 3"
    yield "embeddings: mistakes", np.sum(ours != wrong), f"<= {np.sum(theirs != wrong)}"


def classes(bench):
    seconds, peak = bench.alone(bench.table(200_000, 1, classes=1000, blobs=1))
    yield f"1,000 classes: peak GB ({seconds:.1f} s)", peak, "< 2"
    times = []
    for count in (500, 5000):
        matrix, labels, wrong = synthetic.in_memory(20 * count, classes=count, blobs=1, spread=1.5)
        seconds, result = timed(partial(distnoise.scan, matrix, labels, method=bench.method), 2)
        times.append(seconds)
        error = abs(result.summary["estimated_noise_rate"] - wrong.mean())
        yield f"{count:,} classes of 20 rows: error of the rate in points ({seconds:.1f} s)", 100 * error, "<= 1"
    yield "5,000 classes against 500", times[1] / times[0], "<= 12"


def kills(bench, runs=20):
    def digest(result):
        return hashlib.sha256(pd.util.hash_pandas_object(result.verdicts).to_numpy()).digest()

    table, chance, identical, struck = bench.table(200_000), random.Random(0), 0, 0
    expected = digest(bench.scan(table)[1])
    while struck < runs:
        # Dask's nanny does not always bring a killed worker back. The runs then go on with a new cluster.
        with cluster(2) as client, suppress(TimeoutError):
            seconds = bench.best(table, client=client)
            while struck < runs:
                client.wait_for_workers(2, timeout=8)
                victim = chance.choice(sorted(client.run(os.getpid).values()))
                killer = threading.Timer(chance.uniform(0, seconds), os.kill, (victim, signal.SIGKILL))
                killer.start()
                _, result = bench.scan(table, client=client)
                in_time = killer.finished.is_set()
                killer.cancel()
                struck += in_time
                identical += in_time and digest(result) == expected
                time.sleep(0.5)
    yield f"identical results in {runs} runs with a worker killed", identical, f"== {runs}"


def traffic(bench):
    import dask.dataframe as dd

    from benchmarks.traffic import transfers_between_workers, watching

    for count in (1, 2, 4):
        with cluster(count) as client:
            inputs = {f"{rows * bench.size:,.0f} rows": bench.table(rows) for rows in (MILLION, 10 * MILLION)}
            inputs["the latter in 1,000 Dask partitions"] = dd.read_parquet(bench.table(10 * MILLION, 1000))
            for name, data in inputs.items():
                with watching(client.cluster.scheduler) as seen:
                    _, result = bench.scan(data, client=client)
                about = f"{result.summary['rounds']} rounds, {len(seen.ran)} tasks"
                about += f", {sum(map(len, seen.orders)) / 1e6:.1f} MB out"
                yield f"{count} workers, {name}: MB through the scheduler ({about})", seen.bytes / 1e6, ""
            yield f"{count} workers: transfers between workers", transfers_between_workers(client), "== 0"


PARTS = {own.__name__: own for own in (memory, partitions, workers, embeddings, classes, kills, traffic)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--size", type=float, default=1.0, help="Multiplies every number of rows.")
    parser.add_argument("--method", default="committee")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    bench = Bench(given.scratch.resolve(), given.size, given.method)
    print(f"{'measured':>10}  {'target':<9} (rows x {given.size:g})")
    for part in given.only:
        for what, measured, target in PARTS[part](bench):
            print(f"{measured:10.2f}  {target:<9} {what}", flush=True)


if __name__ == "__main__":
    main()
