import inspect

import msgspec
import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import distnoise
from distnoise.estimators import filters
from distnoise.estimators.base import LabelFilter
from distnoise.estimators.filters import CNCNOS, ClusterCorrector, CommitteeFilter, PartitioningFilter
from distnoise.methods import method_class
from tests.tables import f1, noisy_table

FILTERS = [kind for _, kind in inspect.getmembers(filters, inspect.isclass) if LabelFilter in kind.__bases__]
NUMBERS = ["height", "girth", "shade"]


@parametrize_with_checks([kind() for kind in FILTERS])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", FILTERS)
def test_parameters_and_defaults_are_the_methods(kind):
    fields = msgspec.structs.fields(method_class(kind.method_name))
    expected = {field.name: field.default for field in fields}
    shared = {"label_origin": None, "certain": (), "unlabelled": None, "accept": "safe", "random_state": 0}
    assert kind().get_params() == expected | shared
    assert getattr(distnoise, kind.__name__) is kind


@pytest.mark.parametrize("kind", FILTERS)
def test_fit_resample_does_what_apply_does_to_a_raw_frame(kind):
    frame, wrong = noisy_table()
    frame = frame.astype({"soil": "category", "label": "category"}).set_axis(np.arange(600)[::-1] * 3)
    frame.iloc[::17, 0] = np.nan
    frame.iloc[::19, 3] = None
    estimator = kind()
    X, y = estimator.fit_resample(frame.drop(columns="label"), frame["label"])

    applied = distnoise.apply(distnoise.scan(frame, "label", method=estimator))
    pd.testing.assert_frame_equal(X.assign(label=y), applied)
    assert X.index.equals(frame.index[estimator.sample_indices_])
    assert f1(estimator.verdicts_["is_label_issue"], wrong) > 0.7
    assert list(estimator.classes_) == ["ash", "birch", "cedar"]
    assert list(estimator.feature_names_in_) == [*NUMBERS, "soil"]
    assert estimator.summary_["method"] == kind.method_name


@pytest.mark.parametrize("kind", FILTERS)
def test_improves_a_tree_in_an_imbalanced_learn_pipeline(kind):
    (train, _), (test, _) = noisy_table(noise=0.25), noisy_table(noise=0, seed=1)
    tree = DecisionTreeClassifier(random_state=0)
    plain, filtered = (
        make_pipeline(*steps).fit(train[NUMBERS], train["label"]).score(test[NUMBERS], test["label"])
        for steps in ([tree], [kind(), tree])
    )
    assert filtered > plain + 0.1


def test_parameters_can_be_searched():
    frame, _ = noisy_table(300)
    pipeline = make_pipeline(PartitioningFilter(), DecisionTreeClassifier(random_state=0))
    grid = {"partitioningfilter__subsets": np.array([3, 5])}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(frame[NUMBERS], frame["label"])
    assert search.best_estimator_[0].summary_["details"]["subsets"] in (3, 5)


@pytest.mark.parametrize(
    ("as_x", "as_y"),
    [
        (np.float32, lambda y: y.astype(np.int8)),
        (sparse.csc_matrix, lambda y: y.astype(np.float64)),
        (sparse.coo_array, lambda y: np.array(["a", "bb", "c"])[y]),
        (np.ndarray.tolist, np.ndarray.tolist),
        (pd.DataFrame, lambda y: pd.DataFrame({"kind": y})),
        (pd.DataFrame, lambda y: [(int(k), "x") for k in y]),
    ],
)
@pytest.mark.parametrize("kind", [ClusterCorrector, PartitioningFilter])
def test_fit_resample_keeps_the_types(kind, as_x, as_y):
    frame, _ = noisy_table(300)
    X, y = as_x(frame[NUMBERS].to_numpy()), as_y(pd.factorize(frame["label"])[0])
    estimator = kind()
    new_x, new_y = estimator.fit_resample(X, y)

    assert (type(new_x), type(new_y)) == (type(X), type(y))
    assert getattr(new_y, "dtype", None) == getattr(y, "dtype", None)
    kept = estimator.verdicts_.iloc[estimator.sample_indices_]
    expected = kept["given_label"].where(kept["action"] != "relabel", kept["predicted_label"])
    assert list(new_y["kind"] if isinstance(y, pd.DataFrame) else new_y) == list(expected)
    assert np.shape(new_x) == (len(kept), 3)
    assert estimator.verdicts_["action"].isin(["relabel", "remove"]).sum() > 15
    assert set(estimator.classes_.tolist()) == set(expected)


@pytest.mark.parametrize("as_x", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_rows_of_one_group_do_not_vouch_for_each_other(as_x):
    frame, wrong = noisy_table(200)
    groups = np.repeat(np.arange(200), 12)
    X = frame[NUMBERS].to_numpy()[groups] + np.random.default_rng(0).normal(0, 0.02, (2400, 3))
    y = frame["label"].to_numpy()[groups]
    alone, grouped = (filters.ClassificationFilter().fit(as_x(X), y, own) for own in (None, groups))
    assert f1(alone.verdicts_["is_label_issue"], wrong[groups]) < 0.3
    assert f1(grouped.verdicts_["is_label_issue"], wrong[groups]) > 0.6
    assert grouped.n_features_in_ == 3
    assert (grouped.summary_["labels"], grouped.summary_["group_column"]) == (["label"], "groups")


def test_the_committee_takes_probabilities():
    frame, wrong = noisy_table()
    true = noisy_table(noise=0)[0]["label"]
    fitted = CommitteeFilter().fit(frame[["shade"]], frame["label"], pred_probs=pd.get_dummies(true) * 0.97 + 0.01)
    assert f1(fitted.verdicts_["is_label_issue"], wrong) > 0.9


def test_bad_input_is_named():
    frame, _ = noisy_table(100)
    with pytest.raises(distnoise.InputError, match="one label column"):
        CNCNOS().fit(frame[NUMBERS], frame[["label", "soil"]])
    with pytest.raises(distnoise.InputError, match="each of the 100 rows"):
        CNCNOS().fit(frame[NUMBERS], frame["label"], groups=[1, 2])
    with pytest.raises(distnoise.InputError, match="scheme"):
        PartitioningFilter(scheme="most").fit(frame[NUMBERS], frame["label"])


@pytest.mark.parametrize("request_groups", ["set_fit_request", "set_fit_resample_request"])
def test_groups_reach_a_filter_inside_a_pipeline(request_groups):
    import sklearn
    from imblearn.pipeline import Pipeline
    from sklearn.dummy import DummyClassifier

    frame, _ = noisy_table(200)
    copies = frame.loc[frame.index.repeat(6)].reset_index(names="subject")
    X, y, groups = (
        copies[["height", "girth"]] + np.random.default_rng(0).normal(0, 0.05, (1200, 2)),
        copies["label"],
        copies["subject"],
    )
    with sklearn.config_context(enable_metadata_routing=True):
        cleaner = getattr(distnoise.CommitteeFilter(), request_groups)(groups=True)
        pipeline = Pipeline([("clean", cleaner), ("model", DummyClassifier())])
        pipeline.fit(X, y, groups=groups)
    assert pipeline["clean"].verdicts_.equals(distnoise.CommitteeFilter().fit(X, y, groups).verdicts_)
    assert pipeline["clean"].summary_["group_column"] == "subject"


def test_an_estimator_takes_marks_for_no_label():
    frame, _ = noisy_table()
    labels = frame.pop("label").mask(frame.index < 50, "to do")
    assert distnoise.CommitteeFilter(unlabelled="to do").fit(frame, labels).summary_["unlabelled"] == 50
