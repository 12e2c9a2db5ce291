"""Every feature through every interface, each timed beside its peers in the same run.

    python -m benchmarks.speed SCRATCH [--only PART ...] [--size 0.1] [--million TABLE ...] [--real FOLDER]

A ratio is the peer's time over ours, so above 1 distnoise is faster. F1 is of the flags. A `--million` TABLE is
a Parquet file with its true labels beside it as NAME.true.npy. `--real` names a folder of large real tables.
"""

import argparse
import compileall
import shutil
import time
from functools import cache
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq

import distnoise
from benchmarks import common, feature_speed, neighbour_speed, scale, shapes
from benchmarks.consortium import Consortium
from benchmarks.timing import in_process_peer, line, python, repeats, scanned, settled, timed
from distnoise.table.sources.files import open_files
from distnoise.threads import in_threads, usable_cores

SITES = ("a", "b", "c")
FILTERS = ("partitioning", "classification", "cost-guided")
NEIGHBOUR_PEERS = {
    "rate": "imbalanced-learn, edited neighbours",
    "cluster": "scikit-learn, K-means and neighbours",
    "cnc-nos": "imbalanced-learn, repeated edited neighbours",
    "mr-knn": "scikit-learn, neighbours",
}


class Speed:
    def __init__(self, options):
        self.options, self.scratch = options, options.scratch
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.table, self.peer = cache(self._table), cache(self._peer)

    def _table(self, shape):
        return shapes.with_noise(*shapes.SHAPES[shape](self.options.size))

    def _peer(self, shape, model):
        return in_process_peer(self.table(shape)[0], model)

    def file(self, shape, extension):
        path, frame = self.scratch / f"{shape}.{extension}", self.table(shape)[0]
        write = pyarrow.csv.write_csv if extension == "csv" else pq.write_table
        write(pyarrow.Table.from_pandas(frame, preserve_index=False), path)
        return path

    def our_process(self, path, times=1, **environment):
        out = self.scratch / "scan"
        command = ("-m", "distnoise", "scan", path, "--label", "label", "--out", out)
        seconds, _ = timed(lambda: python(*command, **environment), times)
        return seconds, pd.read_parquet(out / "verdicts.parquet")["is_label_issue"]

    def peer_process(self, path, model, times=1):
        out = self.scratch / "peer.parquet"
        seconds, _ = timed(lambda: python("-m", "benchmarks.peer", path, model, out), times)
        return seconds, pd.read_parquet(out)["is_label_issue"]

    def million(self):
        for path in self.options.million:
            wrong = np.load(path.with_suffix(".true.npy")) != pd.read_parquet(path, columns=["label"])["label"]
            ours = self.our_process(path, 3)
            for model in ("boosting", "logistic"):
                yield line(f"command, {path.name}", ours, f"cleanlab, {model}", self.peer_process(path, model), wrong)

    def start(self):
        ours, theirs = (
            timed(lambda a=a: python(*a), 5) for a in (("-m", "distnoise", "--help"), ("-c", "import sklearn"))
        )
        yield line("--help", ours, "import sklearn", theirs)
        path, wrong = self.file("small", "csv"), self.table("small")[1]
        ours = self.our_process(path, 3)
        for model in ("logistic", "lightgbm", "forest"):
            theirs = self.peer_process(path, model, 2)
            yield line("command, small CSV", ours, f"cleanlab, {model}", theirs, wrong)
        shutil.rmtree(kernels := self.scratch / "kernels", ignore_errors=True)
        first = self.our_process(path, NUMBA_CACHE_DIR=str(kernels))
        yield line("the same, first run after install", first, "cleanlab, forest", theirs, wrong)

    def shapes(self):
        for shape in self.options.shapes:
            frame, wrong = self.table(shape)
            ours = scanned(frame)
            for model in ("logistic", "lightgbm"):
                yield line(f"committee, {shape}", ours, f"cleanlab, {model}", self.peer(shape, model), wrong)

    def real(self):
        for path in sorted(self.options.real.glob("*.parquet")) if self.options.real else ():
            distinct = pd.read_parquet(path).drop_duplicates(ignore_index=True)
            frame, wrong = shapes.with_noise(distinct.drop(columns="label"), distinct["label"])
            ours = scanned(frame)
            for model in ("logistic", "lightgbm"):
                yield line(f"committee, {path.stem}", ours, f"cleanlab, {model}", in_process_peer(frame, model), wrong)

    def methods(self):
        for shape in ("small", "long"):
            frame, wrong = self.table(shape)
            classes = sorted(frame["label"].unique())
            costs = pd.DataFrame((1 - np.eye(len(classes))) * np.arange(1, len(classes) + 1)[:, None], classes, classes)
            for method in FILTERS:
                ours = scanned(frame, method=method, costs=costs if method == "cost-guided" else None)
                yield line(f"{method}, {shape}", ours, "cleanlab, lightgbm", self.peer(shape, "lightgbm"), wrong)
        for job, peer in NEIGHBOUR_PEERS.items():
            for rows in (5_000, int(50_000 * self.options.size)):
                ours, theirs = (
                    min((neighbour_speed.timed(run, job, rows) for _ in range(repeats(rows))), key=itemgetter("wall s"))
                    for run in (neighbour_speed.ours, neighbour_speed.peer)
                )
                quality = ("rate error", "peer rate error") if job == "rate" else ("F1", "peer F1")
                figures = line(f"{job}, {rows:,} rows", (ours["wall s"],), peer, (theirs["wall s"],))
                yield figures | dict(zip(quality, (ours["quality"], theirs["quality"]), strict=True))

    def classifiers(self):
        from sklearn.metrics import f1_score
        from sklearn.model_selection import GridSearchCV
        from sklearn.neighbors import KNeighborsClassifier

        for rows in (5_000, int(50_000 * self.options.size)):
            X, Y, flipped = neighbour_speed.table("mr-knn", rows)
            half, true = len(X) // 2, Y ^ flipped.reshape(Y.shape)

            def run(model, X=X, Y=Y, half=half, true=true, times=3):
                seconds, predicted = timed(lambda: model.fit(X[:half], Y[:half]).predict(X[half:]), times)
                return seconds, f1_score(true[half:], predicted, average="micro")

            theirs = run(KNeighborsClassifier(10))
            for kind in (distnoise.MLKNN, distnoise.MrKNN):
                ours = run(kind())
                figures = line(f"{kind.__name__}, {rows:,} rows", ours, "scikit-learn, neighbours", theirs)
                yield figures | {"F1": ours[1], "peer F1": theirs[1]}
            if rows == 5_000:
                theirs = run(GridSearchCV(KNeighborsClassifier(10), {"p": [1, 2, 4, 6]}, cv=3), times=1)
                figures = line(f"MrKNN, {rows:,} rows", ours, "the same, choosing its distance too", theirs)
                yield figures | {"F1": ours[1], "peer F1": theirs[1]}

    def at_real_sites(self, frame):
        shutil.rmtree(folder := self.scratch / "sites", ignore_errors=True)
        folder.mkdir()
        with Consortium(folder, SITES) as consortium:
            consortium.start_coordinator()
            for number, site in enumerate(SITES):
                frame.iloc[number::3].to_parquet(folder / f"{site}.parquet", index=False)
                consortium.start_site(site, "--data", f"rows={folder / site}.parquet", "--label", "label")
            consortium.wait_for(SITES)
            seconds, result = timed(lambda: distnoise.scan("rows", kit=consortium.analyst), 3)
        flags = np.empty(len(frame), bool)
        for number, site in enumerate(SITES):
            verdicts = pd.read_parquet(folder / site / result.summary["job"] / "verdicts.parquet")
            flags[number::3] = verdicts["is_label_issue"]
        return seconds, flags

    def interfaces(self):
        import dask.dataframe as dd

        for shape in ("small", "long"):
            frame, wrong = self.table(shape)
            X, y, parquet = frame.drop(columns="label"), frame["label"], self.file(shape, "parquet")
            ways = {
                "estimator": settled(
                    lambda X=X, y=y: distnoise.CommitteeFilter().fit(X, y).verdicts_["is_label_issue"]
                ),
                "Dask frame": scanned(dd.from_pandas(frame, npartitions=8)),
                "3 sites in process": scanned({name: frame.iloc[i::3] for i, name in enumerate(SITES)}),
                "3 sites over TLS": self.at_real_sites(frame),
            }
            with scale.cluster(2) as client:
                scanned(self.table("small")[0], client=client)
                ways["2 workers"] = scanned(parquet, client=client)
            if shape == "long":
                ways |= {f"command, {kind}": self.our_process(self.file(shape, kind)) for kind in ("parquet", "csv")}
            for way, ours in ways.items():
                yield line(f"{way}, {shape}", ours, "cleanlab, lightgbm", self.peer(shape, "lightgbm"), wrong)

    def files(self):
        formats = {
            "csv": (pyarrow.csv.read_csv, pyarrow.csv.write_csv),
            "parquet": (pq.read_table, pq.write_table),
        }
        for kind, (read, write) in formats.items():
            path, out = self.file("long", kind), self.scratch / f"clean.{kind}"
            theirs = timed(lambda read=read, path=path: read(path), 3)
            yield line(f"read {kind}", timed(lambda path=path: read_all(path), 3), "pyarrow", theirs)
            stages = {}
            result = distnoise.scan(
                path,
                "label",
                out=self.scratch / "scan",
                progress=lambda stage, _, s=stages: s.update({stage: time.perf_counter()}),
            )
            report = (time.perf_counter() - stages["report"],)
            copy = timed(lambda read=read, write=write, path=path: write(read(path), self.scratch / "copy"), 3)
            yield line(f"apply, {kind}", timed(lambda r=result, out=out: distnoise.apply(r, out), 2), "pyarrow", copy)
        shown = result.shortlist.flatten().to_pandas()
        theirs = timed(lambda: (shown.to_excel(self.scratch / "shown.xlsx"), shown.to_html()), 2)
        yield line("report and sheet", report, "pandas", theirs)


def read_all(path):
    opened = open_files([path], labels=["label"], read_here=True)
    rows = sum(in_threads(lambda piece: sum(map(len, piece.batches())), opened.pieces, usable_cores()))
    return rows, opened.files[0].fingerprint


PARTS = ("million", "start", "shapes", "real", "methods", "classifiers", "interfaces", "files", *feature_speed.PARTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", type=float, default=1.0, help="Multiplies the rows of the larger tables.")
    parser.add_argument("--million", nargs="*", type=Path, default=[])
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, default=list(shapes.SHAPES))
    parser.add_argument("--real", type=Path)
    speed, lines = Speed(options := parser.parse_args()), []
    # pip does this on installing, and has done it for the peers.
    compileall.compile_dir(Path(distnoise.__file__).parent, quiet=1)
    warm = speed.table("small")[0].head(500)
    scanned(warm), in_process_peer(warm, "lightgbm")
    for part in options.only:
        for figures in feature_speed.PARTS[part](speed) if part in feature_speed.PARTS else getattr(speed, part)():
            print(
                ", ".join(f"{k} {v:.3g}" if isinstance(v, float) else v for k, v in figures.items()),
                flush=True,
            )
            lines.append(figures)
            pd.DataFrame(lines).to_csv(options.scratch / "speed.csv", index=False)
    common.show(pd.DataFrame(lines).set_index(["job", "peer"]))


if __name__ == "__main__":
    main()
