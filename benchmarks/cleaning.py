"""Does cleaning help? Accuracy on untouched test rows of models trained on noisy, applied and filtered rows.

    python -m benchmarks.cleaning FOLDER [--only NAME ...] [--models NAME ...] [--cache DIR]

cleanlab removes the rows that it flags with the probabilities of the model that is then trained.
"""

import argparse
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.model_selection import train_test_split

import distnoise
from benchmarks.common import (
    MOST_ROWS,
    NOISES,
    PEER_MODELS,
    add_noise,
    as_matrix,
    cleanlab_verdicts,
    show,
    tables,
)

TEST_SHARE = 0.3
MOST_LOST_POINTS = 0.2


def applied(train: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each choice of --accept. By way of files, as a user would."""
    with TemporaryDirectory() as scratch:
        data, scan, clean = (Path(scratch, name) for name in ("data.parquet", "scan", "clean.parquet"))
        train.to_parquet(data, index=True)
        distnoise.scan(data, "label", out=scan)
        return {own: pd.read_parquet(distnoise.apply(scan, clean, accept=own)["out"]) for own in ("safe", "flagged")}


def accuracy(model: str, matrix, labels, test_matrix, test_labels) -> float:
    with warnings.catch_warnings(action="ignore"):
        return 100 * PEER_MODELS[model]().fit(matrix, labels).score(test_matrix, test_labels)


def compare(frame: pd.DataFrame, noise: str, models: list[str], memory: Memory, seed: int):
    matrix = as_matrix(frame.drop(columns="label"))
    train, test = train_test_split(frame, test_size=TEST_SHARE, stratify=frame["label"], random_state=seed)
    train = train.assign(label=add_noise(train["label"], *NOISES[noise], seed))
    cleaned = applied(train)

    def labels(rows: pd.DataFrame) -> np.ndarray:
        return np.array(rows["label"].astype(str).tolist())

    for model in models:
        flagged, _ = memory.cache(cleanlab_verdicts)(matrix[train.index], labels(train), model)
        versions = {"as given": train, "cleanlab": train[~flagged], **cleaned}
        yield {"noise": noise, "model": model} | {
            name: memory.cache(accuracy)(model, matrix[rows.index], labels(rows), matrix[test.index], labels(test))
            for name, rows in versions.items()
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="Parquet files with their classes in `label`")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME")
    parser.add_argument("--models", nargs="+", default=list(PEER_MODELS), choices=PEER_MODELS)
    parser.add_argument("--rows", type=int, default=MOST_ROWS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", metavar="DIR", help="keep the peers' results here between runs")
    options = parser.parse_args()

    memory = Memory(options.cache, verbose=0)
    results = pd.DataFrame(
        {"table": name, **row}
        for name, frame in tables(options.folder, options.only, most_rows=options.rows, seed=options.seed)
        for noise in ("none", "uniform 20%")
        for row in compare(frame, noise, options.models, memory, options.seed)
    )
    for by in ("table", "model"):
        show(results.groupby(["noise", by]).mean(numeric_only=True), f"Test accuracy in percent, by {by}")
    means = results.groupby("noise").mean(numeric_only=True)
    show(means, "Mean")
    gain = means.loc["uniform 20%", "flagged"] - means.loc["uniform 20%", "cleanlab"]
    loss = means.loc["none", "as given"] - means.loc["none", "safe"]
    print(f"\nAt 20% noise, points above cleanlab with --accept flagged: {gain:.2f} (target: above 0)")
    print(f"With no noise, points lost by default: {loss:.2f} (target: at most {MOST_LOST_POINTS})")
    return int(gain <= 0 or loss > MOST_LOST_POINTS)


if __name__ == "__main__":
    sys.exit(main())
