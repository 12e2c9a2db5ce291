"""Work across sites, under the default policy.

python -m benchmarks.sites quality FOLDER   # 8 sites with skewed classes, beside cleanlab on all rows pooled
python -m benchmarks.sites differences      # sites that disagree in names or units, or have other people
python -m benchmarks.sites traffic          # rounds and bytes for each site as the rows grow
python -m benchmarks.sites latency          # real processes and TLS, with a delay on every link
"""

import argparse
import asyncio
import json
import os
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from functools import reduce
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import distnoise
from benchmarks import common, synthetic
from benchmarks.consortium import DISTNOISE, Consortium, free_port
from benchmarks.patients import patients
from benchmarks.quality import splits
from distnoise.sites.guard.audit import AuditLog
from distnoise.sites.guard.audit_view import exchanges

SITES = ("a", "b", "c")


def quality(options: argparse.Namespace) -> None:
    """Sites differ in their true classes, and a fifth of the labels at each are wrong."""
    runs = {}
    for name, frame in common.tables(options.folder, options.only, options.skip, seed=options.seed):
        noisy = frame.assign(label=common.add_noise(frame["label"], "uniform", 0.2, options.seed))
        wrong = (noisy["label"] != frame["label"]).to_numpy()
        parts = splits(frame["label"], options.seed)["skewed"]
        sites = {f"site-{number}": noisy.iloc[rows] for number, rows in enumerate(parts)}
        result = distnoise.scan(sites, "label", random_state=options.seed)
        print(f"{name}: {len(result.summary['contributing_sites'])} sites contribute", flush=True)
        verdicts = result.verdicts.droplevel("site").sort_index()
        found = {"8 sites": (verdicts["is_label_issue"], verdicts["noise_score"])}
        matrix = common.as_matrix(noisy.drop(columns="label"))
        for model in options.models:
            found[f"cleanlab, {model}"] = common.cleanlab_verdicts(matrix, noisy["label"], model)
        runs[name] = {tool: common.measures(wrong, *own)["F1"] for tool, own in found.items()}
    table = pd.DataFrame(runs).T
    table.loc["mean"] = means = table.mean()
    common.show(table, "F1")
    if options.models:
        print(f"\nAhead of the best cleanlab by {means.iloc[0] - means.iloc[1:].max():.3f}; the target is .05.")


MISMATCHES = {
    "header case": lambda frame: frame.rename(columns=str.upper),
    "pounds": lambda frame: frame.assign(weight=(frame["weight"] * 2.2046).round()),
    "mmol/L": lambda frame: frame.assign(glucose=(frame["glucose"] / 18).round(1)),
    "M/male": lambda frame: frame.replace({"sex": {"male": "M", "female": "F"}}),
    "T2DM/diabetes": lambda frame: frame.replace({"label": {"diabetes": "T2DM"}}),
}
POPULATIONS = {"alike": {}, "half treated": {"treated": 0.5}, "careless": {"noise": 0.25}}


def differences(options: argparse.Namespace) -> None:
    """One of three sites differs. The worst site's share of right labels that `apply` would rewrite is the measure."""
    everything = {"all of these": lambda frame: reduce(lambda own, change: change(own), changes[::-1], frame)}
    changes, runs = list(MISMATCHES.values()), []
    for (name, how), rows, seed in product(
        (MISMATCHES | everything | POPULATIONS).items(), (800, 4000), range(options.seeds)
    ):
        tables = {site: patients(1200, 10 * seed + number) for number, site in enumerate(SITES[1:], 1)}
        frame, wrong = patients(rows, 10 * seed, **{} if callable(how) else how)
        tables[SITES[0]] = how(frame) if callable(how) else frame, wrong
        run = {"difference": name, "its rows": rows, "stopped": 1.0}
        with suppress(distnoise.InputError):
            result = distnoise.scan({site: own for site, (own, _) in tables.items()}, "label")
            rewritten = [
                (result.verdicts.loc[site, "action"][~own] == "relabel").mean() for site, (_, own) in tables.items()
            ]
            told = [result.summary["sites"][site] for site in SITES]
            run |= {"stopped": 0.0, "right labels rewritten": max(rewritten), "said to differ": told[0]["differs"]}
            run |= {"its rate": told[0]["estimated_noise_rate"], "another's rate": told[1]["estimated_noise_rate"]}
        runs.append(run)
    by_case = pd.DataFrame(runs).astype({"said to differ": float}).groupby(["difference", "its rows"], sort=False)
    table = by_case.mean().assign(**{"right labels rewritten": by_case["right labels rewritten"].max() * 100})
    common.show(
        table.rename(columns={"right labels rewritten": "most % of right labels rewritten"}), "Means over seeds"
    )


def three_sites(rows: int) -> tuple[dict[str, pd.DataFrame], np.ndarray]:
    features, given, wrong = synthetic.in_memory(rows)
    frame = pd.DataFrame(features).add_prefix("x").assign(label=given)
    parts = np.array_split(np.arange(rows), len(SITES))
    return {site: frame.iloc[own] for site, own in zip(SITES, parts, strict=True)}, wrong


def traffic(options: argparse.Namespace) -> None:
    runs = {}
    for rows in options.rows:
        with TemporaryDirectory() as out:
            job = distnoise.scan(three_sites(rows)[0], "label", out=out).summary["job"]
            logs = [exchanges(AuditLog(Path(out, site)), job)[0] for site in SITES]
        runs[f"{rows:,}"] = {
            "rounds": len(logs[0]),
            "MB to a site": max(sum(own.received_bytes for own in log) for log in logs) / 1e6,
            "MB from a site": max(sum(own.sent_bytes for own in log) for log in logs) / 1e6,
        }
    common.show(pd.DataFrame.from_dict(runs, orient="index"), "By rows in all, over three sites")


def start_slow_link(port: int, target: int, one_way_seconds: float) -> None:
    """Relay a loopback port to another. Bytes arrive late, but those behind them are not held up."""

    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def take() -> None:
            while True:
                chunk = await reader.read(1 << 18)
                in_flight.put_nowait((loop.time() + one_way_seconds, chunk))
                if not chunk:
                    return

        async def give() -> None:
            while (due := await in_flight.get())[1]:
                await asyncio.sleep(max(0, due[0] - loop.time()))
                writer.write(due[1])

        try:
            await asyncio.gather(take(), give())
        finally:
            writer.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))
        except OSError:
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(relay, "127.0.0.1", port)).serve_forever()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()


def start_consortium(consortium: Consortium, sites: dict[str, pd.DataFrame], milliseconds: float) -> None:
    folder, hidden_port = consortium.folder, free_port()
    start_slow_link(consortium.port, hidden_port, milliseconds / 2000)
    consortium.start_coordinator("--listen", f"127.0.0.1:{hidden_port}")
    for site, frame in sites.items():
        frame.to_parquet(folder / f"{site}.parquet", index=False)
        consortium.start_site(site, "--data", f"rows={folder / site}.parquet", "--label", "label")
    consortium.wait_for(SITES)


def timed_job(consortium: Consortium, wrong: np.ndarray) -> dict[str, float]:
    def processor_seconds() -> float:
        services = (psutil.Process(own.pid).cpu_times() for own in consortium.processes.values())
        return sum(os.times()[2:4]) + sum(own.user + own.system for own in services)

    folder = consortium.folder
    scan = ["scan", "--kit", consortium.analyst, "--dataset", "rows", "--out", folder / "totals", "--json"]
    start, used = time.perf_counter(), processor_seconds()
    summary = json.loads(subprocess.check_output([*DISTNOISE, *scan], **consortium.popen))
    found = {"seconds": time.perf_counter() - start, "CPU seconds": processor_seconds() - used}
    verdicts = pd.concat(pd.read_parquet(folder / site / summary["job"] / "verdicts.parquet") for site in SITES)
    f1 = common.measures(wrong, verdicts["is_label_issue"], verdicts["noise_score"])["F1"]
    return {"version": summary["version"], "rounds": summary["rounds"], **found, "F1": f1}


def latency(options: argparse.Namespace) -> None:
    """The analyst and every site are each that far from the coordinator, so a round pays the delay twice."""
    sites, wrong = three_sites(options.rows)
    with ExitStack() as stack:
        consortia = []
        for checkout in (None, *options.against):
            folder = Path(stack.enter_context(TemporaryDirectory()))
            consortia.append(stack.enter_context(Consortium(folder, SITES, checkout=checkout)))
            start_consortium(consortia[-1], sites, options.milliseconds)
        jobs = [{"job": turn + 1, **timed_job(own, wrong)} for turn in range(options.jobs) for own in consortia]
    common.show(pd.DataFrame(jobs).set_index("job"), f"{options.rows:,} rows. The first job may compile.")
    print("The target is 30 s for 100,000 rows at 50 ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    own = {run: commands.add_parser(run.__name__) for run in (quality, differences, traffic, latency)}
    for run, command in own.items():
        command.set_defaults(run=run)
    own[quality].add_argument("folder")
    own[quality].add_argument("--only", nargs="*", default=())
    own[quality].add_argument("--skip", nargs="*", default=())
    own[quality].add_argument("--models", nargs="*", default=["forest", "boosting"], choices=common.PEER_MODELS)
    own[quality].add_argument("--seed", type=int, default=0)
    own[differences].add_argument("--seeds", type=int, default=3)
    own[traffic].add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000, 3_000_000])
    own[latency].add_argument("--rows", type=int, default=100_000)
    own[latency].add_argument("--milliseconds", type=float, default=50, help="Added to each round trip.")
    own[latency].add_argument("--against", nargs="*", type=Path, default=(), help="Other checkouts, timed in turn.")
    own[latency].add_argument("--jobs", type=int, default=3)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
