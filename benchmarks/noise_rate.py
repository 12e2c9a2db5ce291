"""The neighbours' noise rate against the share of labels that were moved, on scikit-learn's own tables.

python -m benchmarks.noise_rate [--draws N]
"""

import argparse
import sys

import numpy as np
import pandas as pd
from sklearn import datasets

import distnoise
from benchmarks.common import show

TABLES = {"wine": datasets.load_wine, "wdbc": datasets.load_breast_cancer, "digits": datasets.load_digits}
SITES = 4
MOST_ERROR = 0.04


def rates(features, labels, noise, seed):
    random, classes = np.random.default_rng(seed), labels.nunique()
    moved = random.permutation(len(labels)) < round(noise * len(labels))
    frame = features.assign(label=(labels + moved * random.integers(1, classes, len(labels))) % classes)
    sites = {f"site {site}": rows for site, rows in frame.groupby(random.permutation(len(frame)) % SITES)}
    return [distnoise.estimate_noise_rate(data, "label").rate for data in (frame, sites)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=10)
    draws, found = parser.parse_args().draws, {}
    for name, load in TABLES.items():
        features, labels = load(return_X_y=True, as_frame=True)
        for noise in (0, 0.1, 0.3):
            pooled, at_sites = np.array([rates(features, labels, noise, seed) for seed in range(draws)]).T
            found[name, noise] = {
                "rate": pooled.mean(),
                "error": abs(pooled.mean() - noise),
                "worst draw's error": np.abs(pooled - noise).max(),
                f"rate at {SITES} sites": at_sites.mean(),
            }
    table = pd.DataFrame(found).T
    show(table, f"Means of {draws} draws")
    return int(table["error"].max() > MOST_ERROR)


if __name__ == "__main__":
    sys.exit(main())
