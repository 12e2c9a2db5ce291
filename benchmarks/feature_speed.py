"""The parts of `benchmarks.speed` that time single features, each on a small and a long table."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

import distnoise
from benchmarks import batches, common, votes
from benchmarks.timing import line, python, scanned, settled, timed

SIZES = ("small", "long")
FASTEST_PEER = "cleanlab, logistic"
BATCH_ROWS = 200
ANNOTATORS, VOTES_AN_ITEM, MOST_ITEMS = 30, 3, 30_000


def decisions(speed):
    """The peer cannot use decisions, other than by running again on the corrected labels."""
    for shape in SIZES:
        (frame, wrong), folder = speed.table(shape), speed.scratch / "decided"
        distnoise.scan(frame, "label", out=folder)
        sheet = pd.read_excel(folder / "review.xlsx", engine="calamine", dtype=str).query("sampled == 'yes'")
        sheet["decision"] = np.where(wrong[sheet["row"].astype(int)], "remove", "keep")
        sheet.to_csv(decided := speed.scratch / "decided.csv", index=False)
        theirs = speed.peer(shape, "logistic")
        yield line(f"scan with 100 decisions, {shape}", scanned(frame, decisions=decided), FASTEST_PEER, theirs, wrong)
        ours = settled(partial(distnoise.apply, folder, decisions=decided, data=frame))
        yield line(f"apply with 100 decisions, {shape}", ours, FASTEST_PEER, theirs)


def hidden(speed):
    """One desk made all the errors. The peer's table lacks that column."""
    for shape in SIZES:
        (frame, wrong), random = speed.table(shape), np.random.default_rng(0)
        desks = frame.assign(desk=np.where(wrong, "A", random.choice(list("ABCDEFGHIJKLMNOPQRS"), len(frame))))
        for job, options in {"second opinion": {}, "--by": {"by": "desk"}}.items():
            yield line(f"{job}, {shape}", scanned(desks, **options), FASTEST_PEER, speed.peer(shape, "logistic"))


def crowds(speed):
    for shape in SIZES:
        frame, random = speed.table(shape)[0].head(MOST_ITEMS), np.random.default_rng(0)
        items = np.arange(len(frame)).repeat(VOTES_AN_ITEM)
        annotators = (random.integers(ANNOTATORS, size=len(frame))[items] + np.arange(len(items))) % ANNOTATORS
        cast = frame.iloc[items].assign(item=items, annotator=annotators).reset_index(drop=True)
        cast["label"] = common.add_noise(cast["label"], "uniform", 0.2)
        ours = settled(partial(distnoise.scan, cast, "label", annotator="annotator", item="item"))
        theirs = settled(partial(votes.crowdlab, cast, frame.drop(columns="label"), "logistic"))
        yield line(f"{len(cast):,} votes", ours, "CROWDLAB, logistic", theirs)


def saved(speed):
    """The peer's model is trained beforehand too, and gets a ready matrix."""
    frame, wrong = speed.table("long")
    history, matrix = frame[:5000], common.as_matrix(frame.drop(columns="label"))
    learnt = distnoise.scan(history, "label", out=speed.scratch / "history")
    peer = common.peer_model("lightgbm").fit(matrix[:5000], history["label"])
    for rows in (slice(5000, 5000 + BATCH_ROWS), slice(5000, None)):
        batch = frame[rows]

        def judge(rows=rows, batch=batch):
            return batches.by_cleanlab(peer.predict_proba(matrix[rows]), batch["label"], peer.classes_)[0]

        job = f"--model, {len(batch):,} rows"
        yield line(job, scanned(batch, model=learnt), "cleanlab, lightgbm", settled(judge), wrong[rows])
    frame[-BATCH_ROWS:].to_csv(path := speed.scratch / "batch.csv", index=False)
    command = "-m", "distnoise", "scan", path, "--model", learnt.out, "--out", speed.scratch / "batch"
    ours, theirs = (timed(partial(python, *own), 7) for own in (command, ("-c", "import sklearn")))
    yield line(f"command, --model, {BATCH_ROWS} rows", ours, "import sklearn", theirs)


def readers(speed):
    """Whole scans, so that a slow reader shows against the same scan of a pandas frame."""
    import deltalake
    import duckdb
    import polars as pl

    for shape in SIZES:
        frame = speed.table(shape)[0]
        table, path = pa.Table.from_pandas(frame, preserve_index=False), speed.scratch / shape
        frame.to_feather(path.with_suffix(".feather"))
        frame.to_json(path.with_suffix(".json"), orient="records")
        frame.to_stata(path.with_suffix(".dta"), write_index=False)
        deltalake.write_deltalake(path, table, mode="overwrite")
        inputs = {"Polars": pl.from_arrow(table), "DuckDB": duckdb.from_arrow(table), "Delta": path}
        inputs |= {kind: path.with_suffix(f".{kind}") for kind in ("feather", "json", "dta")}
        for kind, data in inputs.items():
            yield line(f"{kind}, {shape}", scanned(data), FASTEST_PEER, speed.peer(shape, "logistic"))


PARTS = {own.__name__: own for own in (decisions, hidden, crowds, saved, readers)}
