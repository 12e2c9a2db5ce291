"""Label correction at 20% uniform noise: the labels afterwards, and models trained on them.

    python -m benchmarks.correction FOLDER [--only NAME ...] [--methods NAME ...] [--no-models]

`right` is the share of right labels among the rows that are left, `spoiled` the share of right labels that
were changed, and `removed` the share of rows left out. Models are tested on untouched rows.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import distnoise
from benchmarks.common import NOISES, add_noise, as_matrix, show, tables

TEST_SHARE = 0.3
LEAST_RIGHT = 0.88
MODELS = {
    "tree": lambda: DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0),
    "1-NN": lambda: KNeighborsClassifier(1),
    "SVM": SVC,
}


def corrected(train: pd.DataFrame, method: str) -> pd.Series:
    if method == "none":
        return train["label"]
    found = distnoise.scan(train, "label", method=method).verdicts
    # Every flag is accepted, as the methods were published.
    return train["label"].mask(found["is_label_issue"], found["predicted_label"])[found["action"] != "remove"]


def compare(frame: pd.DataFrame, methods: list[str], models: dict):
    matrix, true = as_matrix(frame.drop(columns="label")), frame["label"]
    train, test = train_test_split(frame, test_size=TEST_SHARE, stratify=true, random_state=0)
    train = train.assign(label=add_noise(train["label"], *NOISES["uniform 20%"]))
    was_right = train["label"] == true[train.index]
    for method in ("none", *methods):
        labels = corrected(train, method)
        right = labels == true[labels.index]
        found = {
            "right": right.mean(),
            "spoiled": (was_right[labels.index] & ~right).sum() / was_right.sum(),
            "removed": 1 - len(labels) / len(train),
        }
        for name, model in models.items():
            fitted = model().fit(matrix[labels.index], np.array(labels.tolist()))
            found[name] = fitted.score(matrix[test.index], np.array(test["label"].tolist()))
        yield method, found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--only", nargs="+", default=())
    parser.add_argument("--methods", nargs="+", default=["cluster", "cnc-nos", "committee"])
    parser.add_argument("--no-models", action="store_true")
    options = parser.parse_args()
    found = {
        (name, method): figures
        for name, frame in tables(options.folder, options.only)
        for method, figures in compare(frame, options.methods, {} if options.no_models else MODELS)
    }
    table = pd.DataFrame(found).T
    means = table.groupby(level=1, sort=False).mean()
    show(table)
    show(means, "Means")
    return int(means["right"].drop("none").min() < LEAST_RIGHT)


if __name__ == "__main__":
    sys.exit(main())
