import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import distnoise
from distnoise.methods.classification.passes import next_training
from distnoise.methods.shared.costs import acceptance, cost_matrix, cost_table
from distnoise.methods.shared.learners import FoldModels
from tests.tables import f1, noisy_table

COSTS = {"ash": {"birch": 10}, "birch": {"ash": 1}}


def scan(data, method="classification", **parameters):
    return distnoise.scan(data, "label", method=method, **parameters)


def test_worked_example_of_the_filter():
    x = np.array([0, 1, 3, 6, 10, 22, 23, 25, 28])
    labels, folds = np.array([0, 0, 1, 0, 0, 1, 1, 1, 1]), np.arange(9) % 3

    def flags(neighbours, usable):
        training = [np.flatnonzero(usable & (folds != fold)) for fold in range(3)]
        models = FoldModels.fit(KNeighborsClassifier(neighbours), x[:, None], labels, training, np.array(["a", "b"]), 0)
        return models.predictions(x[:, None], folds) != labels

    assert x[flags(3, True)].tolist() == [3]
    assert x[flags(1, True)].tolist() == [3, 6]
    second = next_training(labels, flags(1, True), np.random.default_rng(0).random(9), np.ones(2))
    assert x[flags(1, second)].tolist() == [3]


def test_worked_example_of_the_costs():
    matrix = cost_matrix(cost_table(pd.DataFrame([[0, 1, 1], [2, 0, 2], [10, 10, 0]])), ["0", "1", "2"])
    chances = acceptance(matrix)
    assert chances.tolist() == [0.1, 0.2, 1]
    assert (chances * [600, 300, 100]).tolist() == [60, 60, 100]
    kept = next_training(np.array([0, 0, 1, 2]), np.zeros(4, bool), np.array([0.05, 0.15, 0.15, 0.99]), chances)
    assert kept.tolist() == [True, False, True, True]
    assert np.sum(matrix * [[50, 5, 5], [3, 25, 2], [1, 0, 9]]) / 100 == 0.3


@pytest.mark.parametrize(
    "learner",
    [
        None,
        make_pipeline(StandardScaler(), LogisticRegression()),
        LinearSVC(),
        MultinomialNB(),
        RandomForestClassifier(20, min_samples_leaf=5),
    ],
)
def test_wrong_labels_are_found_the_same_way_twice(learner):
    frame, wrong = noisy_table()
    verdicts = scan(frame, learner=learner).verdicts
    assert f1(verdicts["is_label_issue"], wrong) > (0.4 if isinstance(learner, MultinomialNB) else 0.7)
    assert verdicts["is_label_issue"].equals(verdicts["given_label"] != verdicts["predicted_label"])
    assert verdicts.query("is_label_issue")["reason"].str.contains(r": \w+ in \d+ of \d+ rows").all()
    pd.testing.assert_frame_equal(verdicts, scan(frame, learner=learner).verdicts)
    assert not hasattr(learner, "classes_")


@pytest.mark.parametrize("names", [("ash", "birch"), (3, 10), (False, True)])
def test_the_learner_is_honoured_and_knows_the_users_labels(names):
    frame, _ = noisy_table(200, classes=2)
    frame["label"] = frame["label"].map(dict(zip(("ash", "birch"), names, strict=True)))
    result = scan(frame, learner=DummyClassifier(strategy="constant", constant=names[1]))
    assert (result.verdicts["predicted_label"] == names[1]).all()
    assert any("chance" in warning for warning in result.summary["warnings"])


def test_the_learners_own_threshold_decides():
    frame, _ = noisy_table(classes=2, gap=2)
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    assert (scan(frame, learner=strict).verdicts["predicted_label"] == "birch").mean() < 0.35


def test_a_fold_that_lacks_classes_gives_them_no_probability():
    points, labels = np.arange(8.0)[:, None], np.array([0, 0, 0, 2, 2, 2, 1, 1])
    training = [np.arange(6), np.arange(6, 8), np.arange(0)]
    models = FoldModels.fit(KNeighborsClassifier(1), points, labels, training, np.array(["z", "b", "k"]), 0)
    shares = models.probabilities(points[[0, 5, 0, 0]], np.array([0, 0, 1, 2]))
    np.testing.assert_allclose(shares, [[1, 0, 0], [0, 0, 1], [0, 1, 0], [1 / 3] * 3])


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        ("forest", "not a str"),
        (LogisticRegression, "not the class"),
        (LinearRegression(), "not a LinearRegression"),
        (make_pipeline(make_column_transformer(("passthrough", [0])), LinearSVC()), "ColumnTransformer"),
        (KNeighborsClassifier(500), "KNeighborsClassifier failed"),
    ],
)
def test_a_learner_that_cannot_be_honoured_is_refused(learner, cause):
    with pytest.raises(distnoise.InputError, match=cause):
        scan(noisy_table(200)[0], learner=learner)


def test_a_learner_runs_on_mixed_partitions_but_not_on_sorted_ones_or_at_sites():
    frame, wrong = noisy_table(1200)
    verdicts = scan(dd.from_pandas(frame, npartitions=4), learner=LogisticRegression()).verdicts.compute()
    assert f1(verdicts["is_label_issue"], wrong) > 0.75
    by_label = dd.from_pandas(frame.sort_values("label", ignore_index=True), npartitions=4)
    with pytest.raises(distnoise.InputError, match="partitions are too skewed"):
        scan(by_label, learner=LogisticRegression())
    with pytest.raises(distnoise.InputError, match="learner"):
        scan({"a": frame[:600], "b": frame[600:]}, learner=LogisticRegression())


def test_the_pooled_learner_runs_on_partitions_sorted_by_label():
    frame, wrong = noisy_table(1800)
    order = np.argsort(frame["label"].to_numpy(), kind="stable")
    verdicts = scan(dd.from_pandas(frame.iloc[order].reset_index(drop=True), npartitions=6)).verdicts.compute()
    assert f1(verdicts["is_label_issue"], wrong[order]) > 0.75


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
def test_costs_protect_the_expensive_class(learner):
    frame, wrong = noisy_table(3000, classes=2, noise=0.2, gap=2)
    right_ash = (frame["label"] == "ash") & ~wrong
    plain, guided = scan(frame, learner=learner), scan(frame, "cost-guided", costs=COSTS, learner=learner)
    lost = [result.verdicts["is_label_issue"][right_ash].mean() for result in (plain, guided)]
    assert lost[1] < 0.7 * lost[0]
    assert guided.verdicts["is_label_issue"][wrong].mean() > 0.65
    details = guided.summary["details"]
    assert details["acceptance"] == {"ash": 1, "birch": 0.1}
    assert details["passes"][0]["flagged"] == plain.summary["flagged"]
    assert details["passes"][-1]["flagged"] == guided.summary["flagged"]
    assert len(details["passes"]) == 3
    settled = scan(frame, "cost-guided", costs=COSTS, learner=learner, stop_share=0.5)
    assert len(settled.summary["details"]["passes"]) == 2


def test_scaling_the_costs_changes_nothing():
    frame, _ = noisy_table(classes=2, gap=2)
    scaled = {"ash": {"birch": 500}, "birch": {"ash": 50}}
    pd.testing.assert_frame_equal(*(scan(frame, "cost-guided", costs=own).verdicts for own in (COSTS, scaled)))


@pytest.mark.parametrize(
    ("costs", "cause"),
    [(None, "needs --costs"), ({"ash": {"birch": 0}, "birch": {"ash": 1}}, "'ash' costs anything")],
)
def test_costs_must_be_given_and_matter(costs, cause):
    with pytest.raises(distnoise.InputError, match=cause):
        scan(noisy_table(classes=2)[0], "cost-guided", costs=costs)
