import numpy as np
import pandas as pd
import pytest

import distnoise
from benchmarks.numeric import invented
from distnoise import InputError, scan
from distnoise.engine import packing
from distnoise.results.shown import is_settled
from tests.houses import SLIPPED, houses, true_houses
from tests.sites.planted import EXTREME, released_during
from tests.tables import f1

SHAPES = dict(invented(1000))


@pytest.fixture(scope="module")
def result():
    return scan(houses()[0], "label")


def test_a_continuous_label_is_a_number_whose_wrong_values_are_found(result):
    summary, wrong = result.summary, houses()[1]
    low, high = summary["noise_rate_range"]
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.95
    assert (summary["label_type"], summary["classes"]) == ("number", [])
    assert low <= wrong.mean() <= high < 0.1
    assert sum(summary["likely_errors"].values()) == summary["flagged"]
    assert sum(own["rows"] for own in summary["by_class"]) == len(wrong)


def test_a_slip_is_named_and_undone(result):
    slipped = result.verdicts.loc[SLIPPED]
    pattern = r"usually [\d,]+ to [\d,]+ here; [\d,.]+ looks like a slipped decimal point"
    assert slipped["reason"].str.fullmatch(pattern).all()
    np.testing.assert_allclose(slipped["predicted_label"], true_houses()["label"][SLIPPED], atol=0.06)


def test_the_interval_holds_about_nine_in_ten_true_values(result):
    verdicts, true = result.verdicts, true_houses()["label"]
    assert 0.85 < true.between(verdicts["expected_low"], verdicts["expected_high"]).mean() < 0.97
    assert np.median(np.abs(verdicts["expected_value"] / true - 1)) < 0.045


def test_no_number_changes_unless_flags_are_accepted(result):
    frame, wrong = houses()
    assert distnoise.apply(result).equals(frame)
    cleaned = distnoise.apply(result, accept="flagged")["label"]
    assert (cleaned != frame["label"]).equals(result.verdicts["is_label_issue"])
    assert np.abs(cleaned / true_houses()["label"] - 1)[wrong].median() < 0.06


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_of_right_values_looks_like_errors(shape):
    assert scan(SHAPES[shape], "label", label_type="number").verdicts["is_label_issue"].mean() <= 0.005


def test_a_long_tail_that_the_columns_explain_is_no_error():
    size = np.random.default_rng(0).pareto(1.5, 1500) + 1
    frame = pd.DataFrame({"size": size, "other": size[::-1], "label": 10 + np.round(size + np.sin(size * 99), 2)})
    assert scan(frame, "label").summary["flagged"] <= 3


def test_values_far_off_on_one_side_await_a_review_unless_the_labels_were_judged():
    frame = true_houses()
    raised = frame.index % 25 == 0
    frame["label"] += 3000 * raised
    unknown, judged = (scan(frame, "label", label_origin=origin) for origin in (None, "judged"))
    assert unknown.summary["flagged"] <= 2
    assert (unknown.verdicts["action"][raised] == "review").mean() > 0.9
    assert "one side only" in unknown.summary["warnings"][0]
    assert unknown.summary["noise_rate_range"][1] > raised.mean()
    assert not is_settled(unknown.summary)
    assert f1(judged.verdicts["is_label_issue"], raised) > 0.95


def test_blanks_get_an_expected_value_and_words_get_no_verdict():
    frame, _ = houses()
    frame["label"] = frame["label"].astype(str)
    frame.loc[5:7, "label"] = ["n/a", "-999", "ask us"]
    result = scan(frame, "label", unlabelled="-999")
    verdicts = result.verdicts.loc[5:7]
    assert verdicts["reason"].tolist() == [*["no label was given"] * 2, "cannot judge: the label is not a number"]
    np.testing.assert_allclose(verdicts["predicted_label"].astype(float), true_houses()["label"][5:8], rtol=0.2)
    assert "'ask us'" in result.summary["warnings"][0]


def test_a_column_worked_out_from_the_label_is_set_aside():
    frame, wrong = houses()
    result = scan(frame.assign(with_tax=frame["label"] * 1.2), "label")
    assert list(result.summary["ignored_columns"]) == ["with_tax"]
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.95


def test_rows_of_one_group_do_not_vouch_for_each_other():
    frame = true_houses(240).assign(seller=[f"s{row}" for row in range(240)])
    frame.loc[:3, "label"] *= 10
    visits = frame.loc[frame.index.repeat(8)].reset_index(drop=True)
    visits["area"] += np.random.default_rng(0).normal(0, 3, len(visits))
    assert scan(visits, "label", group="seller").verdicts["is_label_issue"][:32].all()


def test_words_tell_where_a_number_is_expected():
    random, sizes = np.random.default_rng(0), {"tiny": 100, "small": 200, "roomy": 400, "vast": 800}
    words = random.choice(list(sizes), 600)
    texts = [f"a {word} flat, number {row} in the street" for row, word in enumerate(words)]
    frame = pd.DataFrame({"text": texts, "label": [sizes[word] * random.normal(1, 0.05) for word in words]})
    frame.loc[0, "label"] *= 10
    verdicts = scan(frame, "label").verdicts
    assert verdicts["noise_score"].idxmax() == 0
    assert np.abs(verdicts["expected_value"] / pd.Series(words).map(sizes) - 1).median() < 0.03


def test_a_batch_is_judged_by_a_model_at_its_own_level(tmp_path):
    scan(true_houses(seed=1), "label", out=tmp_path)
    batch, wrong = houses(200)
    whole, few = (scan(rows, model=tmp_path).verdicts for rows in (batch, batch[3:4]))
    assert f1(whole["is_label_issue"], wrong) > 0.9
    assert few["expected_value"].equals(whole["expected_value"][3:4])
    with pytest.raises(InputError, match="--label-type number"):
        scan(batch, model=tmp_path, label_type="class")


def test_a_cluster_gives_the_same_verdicts(result, start_cluster):
    with start_cluster(2, processes=False, protocol="tcp") as client:
        pd.testing.assert_frame_equal(scan(houses()[0], "label", client=client).verdicts, result.verdicts)


def test_sites_find_wrong_numbers_and_release_no_value(tmp_path):
    frame, wrong = houses(900)
    frame.loc[0, "label"] = EXTREME
    sites = {name: frame[300 * n : 300 * n + 300] for n, name in enumerate("abc")}
    result = scan(sites, "label", out=tmp_path / "first")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9
    assert result.summary["warnings"] == []
    assert all(own["noise_rate_range"][1] < 0.2 for own in result.summary["sites"].values())

    # However far out the largest value is, the site releases the same.
    sites["a"] = sites["a"].replace(EXTREME, 1001 * EXTREME)
    again = scan(sites, "label", out=tmp_path / "second")
    released = [
        packing.encode(released_during(tmp_path / name / "a", own.summary["job"])[1:])
        for name, own in (("first", result), ("second", again))
    ]
    assert released[0] == released[1]
    assert not any(str(value).encode() in released[0] for value in frame["label"][:300])


@pytest.mark.parametrize("factor", [2.2, 100])
def test_a_site_in_another_unit_stops_the_job(factor):
    frame = true_houses(900)
    sites = {"a": frame[:300], "b": frame[300:600], "c": frame[600:].assign(label=frame["label"] * factor)}
    with pytest.raises(distnoise.InputError, match="'label', site 'c' has numbers of another size"):
        scan(sites, "label")
    assert scan(sites, "label", policy={"c": distnoise.Policy(differs=["label"])}).summary["judged"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "partitioning"}, "continuous.*by the committee"),
        ({"method": "cluster", "label_type": "ordinal"}, "needs a scan by the committee"),
        ({"certain": "1"}, "does not go with --certain"),
        ({"class_probabilities": True}, "are for classes"),
        ({"label_type": "numeric"}, "Did you mean 'number'"),
        ({"label": "town", "label_type": "number"}, "needs numbers"),
    ],
)
def test_what_cannot_apply_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        scan(houses(100)[0], **{"label": "label"} | options)


def test_too_few_rows_are_not_judged():
    summary = scan(houses(25)[0], "label").summary
    assert (summary["judged"], summary["flagged"], summary["noise_rate_range"]) == (False, 0, None)
