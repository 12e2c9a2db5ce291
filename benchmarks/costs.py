"""What a cost-sensitive learner's mistakes cost on untouched test rows, with each filter.

python -m benchmarks.costs FOLDER

The smaller class is the expensive one. Training labels are flipped both ways.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import distnoise
from benchmarks.common import add_noise, as_matrix, show, tables

LEARNERS = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
    "forest": lambda: RandomForestClassifier(50, min_samples_leaf=3, random_state=0),
}


def mean_cost(learner, train, labels, test, truth, costs):
    """The learner predicts the class whose expected cost is least."""
    model = learner.fit(train, labels)
    expected = model.predict_proba(test) @ costs.loc[model.classes_].to_numpy()
    return costs.to_numpy()[costs.index.get_indexer(truth), expected.argmin(axis=1)].mean()


def trial(frame, ratio, noise, seed):
    features, labels = frame.drop(columns="label"), frame["label"]
    classes = labels.value_counts().index
    costs = pd.DataFrame([[0, 1], [ratio, 0]], classes, classes)
    train, test = train_test_split(np.arange(len(frame)), test_size=0.3, stratify=labels, random_state=seed)
    matrix, noisy = as_matrix(features), add_noise(labels.iloc[train], "uniform", noise, seed)
    training = {"no filter": (train, noisy)}
    filters = {
        "classification": distnoise.ClassificationFilter(random_state=seed),
        "cost-guided": distnoise.CostGuidedFilter(costs, random_state=seed),
    }
    for name, chosen in filters.items():
        _, kept_labels = chosen.fit_resample(features.iloc[train], noisy)
        training[name] = train[chosen.sample_indices_], kept_labels
    training["no noise"] = train, labels.iloc[train]
    for learner, make in LEARNERS.items():
        yield {"learner": learner} | {
            name: mean_cost(make(), matrix[rows], own, matrix[test], labels.iloc[test], costs)
            for name, (rows, own) in training.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="Parquet files with their classes in `label`; those with two are used")
    parser.add_argument("--ratio", type=float, default=10)
    parser.add_argument("--noise", type=float, default=0.2)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    results = pd.DataFrame(
        {"table": name} | costs
        for name, frame in tables(arguments.folder)
        if frame["label"].nunique() == 2
        for seed in range(arguments.repeats)
        for costs in trial(frame, arguments.ratio, arguments.noise, seed)
    )
    for learner, own in results.groupby("learner", sort=False):
        by_table = own.groupby("table").mean(numeric_only=True)
        by_table.loc["mean"] = by_table.mean()
        show(by_table, f"Mean cost of a {learner}: cost ratio {arguments.ratio:g}, {arguments.noise:.0%} noise")


if __name__ == "__main__":
    main()
