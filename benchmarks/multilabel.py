"""The multi-label classifiers on fixed splits, and the scans against cleanlab with 5% of label cells flipped.

    python -m benchmarks.multilabel FOLDER [--draws N] [--methods NAME ...] [--peers NAME ...]

Each Parquet file has features, a 0/1 column `label_*` for each label, and `split` (train or test).
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier

import distnoise
from benchmarks.common import PEER_MODELS, as_matrix, measures, show

FLIPPED_SHARE = 0.05


def classify(features, labels, train):
    models = {
        "ML-KNN, raw": distnoise.MLKNN(scale=False),
        "ML-KNN": distnoise.MLKNN(),
        "Mr.KNN": distnoise.MrKNN(),
    }
    for name, model in models.items():
        yield name, model.fit(features[train], labels[train]).evaluate(features[~train], labels[~train])


def by_cleanlab(matrix, given, model):
    from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class

    with warnings.catch_warnings(action="ignore"):
        folds = KFold(5, shuffle=True, random_state=0)
        learner = OneVsRestClassifier(PEER_MODELS[model]())
        probabilities = cross_val_predict(learner, matrix, given, cv=folds, method="predict_proba")
        listed = [np.flatnonzero(row).tolist() for row in given]
        flagged = find_multilabel_issues_per_class(listed, probabilities, n_jobs=1)
    return np.ravel(flagged), np.abs(given - probabilities).ravel()


def detect(features, labels, seed, options):
    flipped = np.random.default_rng(seed).random(labels.shape) < FLIPPED_SHARE
    given = labels ^ flipped
    for method in options.methods:
        found = distnoise.scan(features.join(given), list(labels), method=method).verdicts
        yield method, measures(flipped.ravel(), found["is_label_issue"], found["noise_score"])
    for model in options.peers:
        found = by_cleanlab(as_matrix(features), given.to_numpy(), model)
        yield f"cleanlab, {model}", measures(flipped.ravel(), *found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=())
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=["mr-knn", "committee"])
    parser.add_argument("--peers", nargs="+", default=["logistic", "forest"], choices=PEER_MODELS)
    options = parser.parse_args()
    classified, detected = {}, {}
    for path in sorted(options.folder.glob("*.parquet")):
        if options.only and path.stem not in options.only:
            continue
        frame = pd.read_parquet(path)
        train, labels = frame.pop("split") == "train", frame.filter(regex="^label_")
        features = frame.drop(columns=list(labels))
        classified |= {(path.stem, name): found for name, found in classify(features, labels, train)}
        for seed in range(options.draws):
            detected |= {(path.stem, name, seed): found for name, found in detect(features, labels, seed, options)}
    show(pd.DataFrame(classified).T, "Classifiers")
    means = pd.DataFrame(detected).T.groupby(level=[0, 1], sort=False).mean()
    show(means, f"Flipped cells, means of {options.draws} draws")
    scores = means["F1"].unstack()
    return int((scores[options.methods].max(axis=1) <= scores.drop(columns=options.methods).max(axis=1)).any())


if __name__ == "__main__":
    sys.exit(main())
