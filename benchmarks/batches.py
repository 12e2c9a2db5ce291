"""A small noisy batch, judged by a scan of clean history, by a scan of itself, and by cleanlab.

python -m benchmarks.batches TABULAR [--noise uniform|pair] [--rate 0.1] [--seeds 5]
"""

import argparse

import numpy as np
import pandas as pd

import distnoise
from benchmarks.common import RANGE_TOLERANCE, add_noise, as_matrix, measures, peer_model, tables

BATCH_ROWS = 200


def by_cleanlab(probabilities, labels, classes):
    from cleanlab.filter import find_label_issues

    codes = pd.Index(classes).get_indexer(labels)
    return find_label_issues(codes, probabilities, n_jobs=1), 1 - probabilities[np.arange(len(codes)), codes]


def compare(frame, options):
    batches = min(options.seeds, len(frame) // (2 * BATCH_ROWS))
    start = batches * BATCH_ROWS
    learnt = distnoise.scan(frame[start:], "label")
    if options.peers:
        matrix = as_matrix(frame.drop(columns="label"))
        peer = peer_model("lightgbm").fit(matrix[start:], frame["label"][start:])
    for seed in range(options.seeds):
        rows = slice(seed % batches * BATCH_ROWS, (seed % batches + 1) * BATCH_ROWS)
        batch = frame[rows].assign(label=add_noise(frame["label"], options.noise, options.rate, seed)[rows])
        wrong = batch["label"] != frame["label"][rows]
        for name, model in ({"saved model": learnt} | ({"alone": None} if options.peers else {})).items():
            result = distnoise.scan(batch, "label", model=model)
            verdicts, (low, high) = result.verdicts, result.summary["noise_rate_range"] or (0, 1)
            yield (
                {"judge": name}
                | measures(wrong, verdicts["is_label_issue"], verdicts["noise_score"])
                | {
                    "rate error": abs((result.summary["estimated_noise_rate"] or 0) - wrong.mean()),
                    "range holds": low - RANGE_TOLERANCE <= wrong.mean() <= high + RANGE_TOLERANCE,
                    "width": high - low,
                    "unfamiliar": result.summary["details"].get("unfamiliar_share"),
                    "right relabelled": np.mean((verdicts["action"] == "relabel") & ~wrong),
                }
            )
        if options.peers:
            found = by_cleanlab(peer.predict_proba(matrix[rows]), batch["label"], peer.classes_)
            yield {"judge": "cleanlab, LightGBM"} | measures(wrong, *found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--noise", default="uniform")
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    rows = [own | {"table": name} for name, frame in tables(options.folder) for own in compare(frame, options)]
    results = pd.DataFrame(rows).drop(columns=["ER1", "ER2", "NEP"]).astype({"range holds": float, "unfamiliar": float})
    print(results[results["judge"] == "saved model"].groupby("table").mean(numeric_only=True).round(3).to_string())
    print(results.groupby("judge").mean(numeric_only=True).round(4).to_string())
