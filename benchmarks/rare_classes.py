"""Whether a rare class is judged as well in a large table as in a small one.

python -m benchmarks.rare_classes --rows 20000 600000 2000000
"""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
from scipy.special import softmax

import distnoise
from benchmarks import common

MEMBERS = 200
ERRORS = {"none": (0, 0), "missed": (20, 0), "false": (0, 20), "both": (20, 20)}
"""How many of the rare class's members carry a common label, and how many other rows carry the rare label."""
SHAPES = {
    "plain": (2, 10, 8.0, 0),
    "close": (2, 10, 5.5, 0),
    "wide": (2, 50, 8.0, 0),
    "4 classes": (4, 10, 8.0, 0),
    "4, noisy": (4, 10, 8.0, 0.1),
}
"""Classes, columns, standard deviations between centres, and the share of common rows that draw a common label anew."""


def table(rows: int, shape: str, errors: str, seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Gaussian classes, of which class 0 is rare; the true classes; and the flags of Bayes' rule.

    Bayes' rule knows the centres and the error rates. It too does worse in a larger table, since more of the common
    rows lie near the rare class.
    """
    (classes, columns, gap, redrawn), (missed, false) = SHAPES[shape], ERRORS[errors]
    random = np.random.default_rng(seed)
    true, chosen = random.integers(1, classes, rows), random.choice(rows, MEMBERS + false, replace=False)
    true[chosen[:MEMBERS]] = 0
    centres = np.linalg.qr(random.normal(size=(columns, classes)))[0].T * gap / 2**0.5
    given = np.where((true > 0) & (random.random(rows) < redrawn), random.integers(1, classes, rows), true)
    given[chosen[:missed]], given[chosen[MEMBERS:]] = random.integers(1, classes, missed), 0
    points = centres.astype(np.float32)[true] + random.standard_normal((rows, columns), np.float32)
    joint = softmax(points @ centres.T, axis=1) * pd.crosstab(given, true).to_numpy()[given]
    ideal = joint[np.arange(rows), given] < joint.sum(axis=1) / 2
    return pd.DataFrame(points).add_prefix("x").assign(label=given), true, ideal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 600_000])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--errors", nargs="+", default=list(ERRORS), choices=list(ERRORS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    runs = []
    for shape, errors, rows, seed in itertools.product(options.shapes, options.errors, options.rows, options.seeds):
        frame, true, ideal = table(rows, shape, errors, seed)
        start = time.perf_counter()
        verdicts, given = distnoise.scan(frame, "label", random_state=seed).verdicts, frame["label"].to_numpy()
        # Only errors and flags that involve the rare class count.
        wrong = (given == 0) != (true == 0)
        flagged = (verdicts["is_label_issue"] & (wrong | (given == 0) | (verdicts["predicted_label"] == 0))).to_numpy()
        counts = {"wrong": wrong.sum(), "found": np.sum(flagged & wrong), "false flags": np.sum(flagged & ~wrong)}
        counts |= {"Bayes finds": np.sum(ideal & wrong), "seconds": time.perf_counter() - start}
        runs.append({"shape": shape, "errors": errors, "rows": rows} | counts)
    totals = pd.DataFrame(runs).groupby(["shape", "errors", "rows"], sort=False).sum()
    common.show(totals, "Totals over the seeds")


if __name__ == "__main__":
    main()
