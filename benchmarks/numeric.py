"""Wrong numbers, beside cleanlab's regression with LightGBM.

python -m benchmarks.numeric tables FOLDER    values spoiled at random, no noise, and FOLDER/real-noise
python -m benchmarks.numeric shapes           invented labels that are skewed, bounded, two-peaked and so on
python -m benchmarks.numeric speed [ROWS]     from a file to a file, as whole processes

cleanlab's results are kept in the folder that --cache names, as it fits some sixty models for each table.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import as_matrix, measures, show

SPOILED = 0.05
SHOWN = ["AP", "F1", "mistakes"]


def spoil(labels: pd.Series, rate: float, seed: int) -> tuple[pd.Series, np.ndarray]:
    """A third each: another row's value; times or over ten; a shift of 1 to 3 standard deviations."""
    random, true = np.random.default_rng(seed), labels.to_numpy(float)
    rows = len(true)
    errors = [
        random.permutation(true),
        true * random.choice([10, 0.1], rows),
        true + random.choice([-1, 1], rows) * random.uniform(1, 3, rows) * true.std(),
    ]
    given = np.where(random.random(rows) < rate, np.choose(random.integers(0, 3, rows), errors), true)
    given = given.round() if (true == true.round()).all() else given
    return pd.Series(given, labels.index).astype(labels.dtype), given != true


def by_cleanlab(frame: pd.DataFrame) -> pd.DataFrame:
    from cleanlab.regression.learn import CleanLearning
    from lightgbm import LGBMRegressor

    matrix = as_matrix(frame.drop(columns="label"))
    matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix
    with warnings.catch_warnings(action="ignore"):
        learner = CleanLearning(LGBMRegressor(random_state=0, verbose=-1), seed=0)
        found = learner.find_label_issues(matrix, frame["label"].to_numpy(float))
    return pd.DataFrame({"is_label_issue": found["is_label_issue"], "noise_score": 1 - found["label_quality"]})


def cached(path: Path, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not path.exists():
        compute().to_parquet(path)
    return pd.read_parquet(path)


def measured(wrong: np.ndarray, verdicts: pd.DataFrame) -> dict[str, float]:
    found = measures(wrong, verdicts["is_label_issue"], verdicts["noise_score"].fillna(0))
    return {name: found[name] for name in SHOWN}


def compare(name: str, frame: pd.DataFrame, wrong: np.ndarray, cache: Path | None) -> dict[tuple[str, str], float]:
    import distnoise

    result = distnoise.scan(frame, "label", label_type="number")
    verdicts, (low, high) = result.verdicts, result.summary["noise_rate_range"]
    inside = frame["label"].between(verdicts["expected_low"], verdicts["expected_high"])
    own = measured(wrong, verdicts) | {"low": low, "high": high, "in interval": inside[~wrong].mean()}
    peer = {} if cache is None else measured(wrong, cached(cache / f"{name}.parquet", lambda: by_cleanlab(frame)))
    return {(who, key): value for who, row in (("distnoise", own), ("cleanlab", peer)) for key, value in row.items()}


def with_and_without_noise(tables: dict[str, pd.DataFrame], seeds: int, cache: Path | None) -> None:
    for rate, draws in ((SPOILED, seeds), (0.0, 1)):
        rows = {}
        for name, frame in tables.items():
            for seed in range(draws):
                given, wrong = spoil(frame["label"], rate, seed)
                rows[name, seed] = compare(f"{name}-{rate}-{seed}", frame.assign(label=given), wrong, cache)
        show_with_mean(pd.DataFrame(rows).T.groupby(level=0, sort=False).mean(), f"{rate:.0%} of the values spoiled")


def show_with_mean(table: pd.DataFrame, title: str) -> None:
    show(pd.concat([table, table.mean().to_frame("mean").T]).dropna(axis=1, how="all"), title)


def real_noise(folder: Path, cache: Path | None) -> None:
    rows = {}
    for path in sorted(folder.glob("*.parquet")):
        frame = pd.read_parquet(path)
        wrong = frame.pop("is_error").to_numpy(bool)
        rows[path.stem] = compare(path.stem, frame.drop(columns="true_label"), wrong, cache)
    show_with_mean(pd.DataFrame(rows).T, "Real errors")


def invented(rows: int, seed: int = 0) -> Iterator[tuple[str, pd.DataFrame]]:
    """Tables in which every label is right, however it looks."""
    random = np.random.default_rng(seed)
    x, noise, lot = random.normal(size=(6, rows)), random.normal(size=rows), random.random(rows)
    signal = x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3]
    labels = {
        "plain": 50 + 8 * signal + 2 * noise,
        "nearly exact": 100 + 10 * x[0] + 5 * x[1] + 0.05 * noise,
        "around zero": signal + 0.3 * noise,
        "skewed": np.exp(5 + 0.8 * signal + 0.3 * noise),
        "skewed noise": 20 + 3 * signal + random.exponential(3, rows),
        "heavy tails": 50 + 8 * signal + 2 * random.standard_t(4, rows),
        "product": np.exp(x[0]) * np.exp(2 + x[1] / 2),
        "bounded": 100 / (1 + np.exp(-1.5 * signal - 0.6 * noise)),
        "capped": np.clip(60 + 25 * signal + 8 * noise, 0, 100),
        "many zeros": (lot < 1 / (1 + np.exp(-2 * x[4]))) * np.exp(4 + 0.5 * signal + 0.2 * noise),
        "counts": random.poisson(np.exp(1 + 0.7 * signal)),
        "two peaks": 30 + 2 * signal + 25 * (lot < 0.4) + noise,
        "a small second peak": 30 + 4 * signal + 25 * (lot < 0.1) + noise,
        "varying spread": 100 + 15 * signal + 3 * np.exp(0.8 * x[4]) * noise,
        "weak signal": np.exp(3 + 0.15 * signal + 0.7 * noise),
        "no signal": 30 + 25 * (lot < 0.2) + 3 * noise,
    }
    features = pd.DataFrame(x.T).add_prefix("x")
    return ((name, features.assign(label=np.round(label, 3))) for name, label in labels.items())


def large_table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(0)
    x, shop = random.normal(size=(10, rows)), random.integers(0, 8, rows)
    signal = x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3] + 0.5 * np.abs(x[4]) + 0.2 * shop
    price = np.exp(5 + 0.4 * signal + 0.08 * np.exp(0.3 * x[5]) * random.normal(size=rows))
    given, wrong = spoil(pd.Series(price), SPOILED, 0)
    names = np.array(list("abcdefgh"))[shop]
    return pd.DataFrame(x.T).add_prefix("x").assign(shop=names, label=given.round(2)), wrong


def timed(out: Path, *arguments: object) -> pd.DataFrame:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    return pd.read_parquet(out, columns=["is_label_issue", "noise_score"]).assign(seconds=seconds)


def speed(rows: int, cache: Path | None) -> None:
    frame, wrong = large_table(rows)
    with tempfile.TemporaryDirectory() as folder:
        table, scan, out = (Path(folder, name) for name in ("table.parquet", "scan", "cleanlab.parquet"))
        frame.to_parquet(table)
        found = {}
        if cache is not None:
            peer = (out, "benchmarks.numeric", "peer", table, out)
            found["cleanlab"] = cached(cache / f"speed-{rows}.parquet", lambda: timed(*peer))
        own = ("distnoise", "scan", table, "--label", "label", "--out", scan)
        found["distnoise"] = timed(scan / "verdicts.parquet", *own)
    results = {who: measured(wrong, own) | {"seconds": own["seconds"].iloc[0]} for who, own in found.items()}
    show(pd.DataFrame(results).T, f"{rows:,} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["tables", "shapes", "speed", "peer"])
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="Without it, cleanlab is left out.")
    options = parser.parse_args()
    arguments, cache = options.arguments, options.cache
    if cache is not None:
        cache.mkdir(parents=True, exist_ok=True)
    if options.part == "tables":
        folder = Path(arguments[0])
        tables = {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))}
        with_and_without_noise(tables, options.seeds, cache)
        real_noise(folder / "real-noise", cache)
    elif options.part == "shapes":
        with_and_without_noise(dict(invented(int(arguments[0]) if arguments else 3000)), options.seeds, cache)
    elif options.part == "speed":
        speed(int(arguments[0]) if arguments else 1_000_000, cache)
    else:
        by_cleanlab(pd.read_parquet(arguments[0])).to_parquet(arguments[1])


if __name__ == "__main__":
    main()
