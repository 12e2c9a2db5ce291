"""Runs the commands of docs/walkthrough.md, and scores them against the table's reference labels.

python -m benchmarks.walkthrough TABLE SCRATCH

TABLE is NoisyAG-News's samples10000valMed.csv, or a Parquet file with `text`, `label` and `true_label`.
SCRATCH is a new folder.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

CLASSES = {0: "World", 1: "Sports", 2: "Business", 3: "SciTech"}
HISTORY_ROWS = 9_000
CARELESS_SHARE = 0.3


def read(path: str) -> pd.DataFrame:
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    table = pd.read_csv(path)
    return table.assign(label=table["label"].map(CLASSES), true_label=table["gt"].map(CLASSES))


def careless(table: pd.DataFrame) -> pd.DataFrame:
    """Some labels replaced by a guess."""
    random = np.random.default_rng(0)
    guesses = random.choice(list(CLASSES.values()), len(table))
    return table.assign(label=table["label"].mask(random.random(len(table)) < CARELESS_SHARE, guesses))


def distnoise(arguments: str) -> None:
    print(f"\n$ distnoise {arguments}", flush=True)
    done = subprocess.run([sys.executable, "-m", "distnoise", *arguments.split()], check=False)
    print(f"(exit code {done.returncode})")


def decide_sample(path: str, truth: pd.Series) -> None:
    """Stands in for a reviewer who always gives the reference label."""
    book = openpyxl.load_workbook(path)
    header, *lines = book["Review"].iter_rows()
    for line in lines:
        cells = {name.value: cell for name, cell in zip(header, line, strict=True)}
        if cells["sampled"].value == "yes":
            cells["decision"].value = truth[int(cells["row"].value)]
    book.save(path)


def score(path: str, table: pd.DataFrame) -> None:
    labels = pd.read_csv(path)["label"]
    changed, right, was_right = labels != table["label"], labels == table["true_label"], ~is_wrong(table)
    print(
        f"{path}: {(~right).sum()} wrong ({(~right).mean():.1%}); {changed.sum()} changed, of which "
        f"{(changed & right).sum()} mended and {(changed & was_right).sum()} spoiled"
    )


def is_wrong(table: pd.DataFrame) -> pd.Series:
    return table["label"] != table["true_label"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("scratch", type=Path)
    options = parser.parse_args()
    table = read(options.table)
    options.scratch.mkdir()
    os.chdir(options.scratch)
    news, batch = table[:HISTORY_ROWS], table[HISTORY_ROWS:]
    batches = {"batch": batch, "careless": careless(batch), "perfect": batch.assign(label=batch["true_label"])}
    for name, own in ({"news": news} | batches).items():
        own[["text", "label"]].to_csv(f"{name}.csv", index=False)
        print(f"{name}.csv: {is_wrong(own).sum()} of {len(own)} wrong ({is_wrong(own).mean():.1%})")

    distnoise("scan news.csv --label label --out scan")
    verdicts, wrong = pd.read_parquet("scan/verdicts.parquet"), is_wrong(news)
    print(f"Wrong among the 100 highest scores: {wrong[verdicts['noise_score'].nlargest(100).index].sum()}")
    print(f"Wrong among the flagged rows: {wrong[verdicts['is_label_issue']].sum()}")
    distnoise("apply scan --out news-undecided.csv")
    score("news-undecided.csv", news)

    decide_sample("scan/review.xlsx", news["true_label"])
    distnoise("scan news.csv --label label --decisions scan --out reviewed")
    distnoise("apply reviewed --out news-clean.csv")
    score("news-clean.csv", news)
    distnoise("apply reviewed --accept flagged --out news-flagged.csv")
    score("news-flagged.csv", news)
    for name in batches:
        distnoise(f"scan {name}.csv --model reviewed --max-noise 0.25 --out {name}-scan")


if __name__ == "__main__":
    main()
