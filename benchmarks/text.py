"""Free text: real wrong labels, added noise, and the time of a scan, each beside cleanlab.

python -m benchmarks.text real FOLDER [--embed MODEL]   # tables with `text`, `label` and `true_label`
python -m benchmarks.text noise FILE                    # `text` and `label`, with 10% uniform noise added
python -m benchmarks.text speed FILE [--rows N]
"""

import argparse
import time

import numpy as np
import pandas as pd
import pyarrow as pa

import distnoise
from benchmarks import common
from distnoise.table.sources.embeddings import Embedder

NOISE = 0.1
REASONS_SHOWN = 30


def by_cleanlab(frame: pd.DataFrame, embed: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """With logistic regression, on TF-IDF or on the embeddings."""
    if embed is None:
        matrix = common.as_matrix(frame[["text"]])
    else:
        vectors = Embedder(embed, ["text"]).vectors(pa.array(frame["text"].tolist()))
        matrix = vectors.flatten().to_numpy().reshape(len(frame), -1)
    return common.cleanlab_verdicts(matrix, frame["label"], "logistic")


def compared(frame: pd.DataFrame, wrong: pd.Series, options: argparse.Namespace) -> tuple[dict, pd.DataFrame]:
    verdicts = distnoise.scan(frame, "label", embed=options.embed, random_state=options.seed).verdicts
    found = {"": (verdicts["is_label_issue"], verdicts["noise_score"])}
    found |= {} if options.alone else {"cleanlab ": by_cleanlab(frame, options.embed)}
    figures = {who: common.measures(wrong, *own) for who, own in found.items()}
    return {who + name: own[name] for name in ("AP", "F1", "mistakes") for who, own in figures.items()}, verdicts


def real(options: argparse.Namespace) -> None:
    runs = {}
    for name, frame in common.tables(options.path, skip=options.skip, most_rows=10**9, seed=options.seed):
        if "text" in frame:
            features = frame.drop(columns=["true_label", "annotator"], errors="ignore")
            runs[name] = compared(features, frame["label"] != frame["true_label"], options)[0]
    table = pd.DataFrame(runs).T
    common.show(pd.concat([table, table.mean().to_frame("mean").T]), "Real wrong labels")


def noise(options: argparse.Namespace) -> None:
    frame = pd.read_parquet(options.path)
    noisy = frame.assign(label=common.add_noise(frame["label"], "uniform", NOISE, options.seed))
    figures, verdicts = compared(noisy, noisy["label"] != frame["label"], options)
    for row, reason in verdicts.query("action != 'keep'")["reason"].sample(REASONS_SHOWN, random_state=0).items():
        print(f"{frame['text'][row]!r}\n    {reason}")
    print(pd.Series(figures).round(4).to_string())


def speed(options: argparse.Namespace) -> None:
    """More rows than the file has are made of the start of one text and the end of another of its class."""
    frame = pd.read_parquet(options.path).sample(options.rows, replace=True, random_state=0, ignore_index=True)
    others = frame.groupby("label")["text"].transform(lambda own: np.roll(own, 1))
    halves = zip(frame["text"].str.split(), others.str.split(), strict=True)
    frame["text"] = [" ".join(first[: len(first) // 2] + last[len(last) // 2 :]) for first, last in halves]
    frame["label"] = common.add_noise(frame["label"], "uniform", NOISE)
    ways = {"distnoise": lambda rows: distnoise.scan(rows, "label"), "cleanlab": by_cleanlab}
    runs = []
    for repeat in range(4):
        for name, way in ways.items():
            started = time.perf_counter(), time.process_time()
            way(frame if repeat else frame[:2000])  # The first run loads the libraries.
            seconds = {"seconds": time.perf_counter() - started[0], "CPU seconds": time.process_time() - started[1]}
            runs += [{"by": name, **seconds}] * bool(repeat)
    common.show(pd.DataFrame(runs).groupby("by").median(), f"{options.rows:,} messages, median of three runs")


def main() -> None:
    suites = {suite.__name__: suite for suite in (real, noise, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=list(suites))
    parser.add_argument("path")
    parser.add_argument("--embed", metavar="MODEL")
    parser.add_argument("--skip", nargs="*", default=[], metavar="TABLE")
    parser.add_argument("--alone", action="store_true", help="without cleanlab")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    suites[options.suite](options)


if __name__ == "__main__":
    main()
