import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import distnoise
from distnoise.engine.data import store
from distnoise.methods.committee.method import Committee
from tests.tables import CLASSES, f1, noisy_table


def flags(frame, **options):
    return distnoise.scan(frame, "label", **options).verdicts["is_label_issue"].to_numpy()


def test_scores_are_probabilities_and_the_summary_follows_from_them():
    frame, wrong = noisy_table(4000, classes=4, noise=0.2, gap=2.5)
    result = distnoise.scan(frame, "label")
    scores, flagged, summary = (
        result.verdicts["noise_score"],
        result.verdicts["is_label_issue"],
        result.summary,
    )
    for _, band in pd.DataFrame({"score": scores, "wrong": wrong}).groupby(pd.cut(scores, [-1, 0.1, 0.5, 0.9, 1])):
        assert band["score"].mean() == pytest.approx(band["wrong"].mean(), abs=0.09)
    assert summary["estimated_noise_rate"] == pytest.approx(wrong.mean(), abs=0.02)
    assert summary["expected_precision"] == pytest.approx(wrong[flagged].mean(), abs=0.04)
    assert np.diag(summary["noise_matrix"]) == pytest.approx(0.8, abs=0.05)
    assert [own["estimated_noise_rate"] for own in summary["by_class"]] == pytest.approx([0.2] * 4, abs=0.06)


def test_actions_agree_with_flags_and_relabelling_is_mostly_right():
    frame, _ = noisy_table(1500, noise=0.15, gap=3)
    true = noisy_table(1500, noise=0, gap=3)[0]["label"]
    verdicts = distnoise.scan(frame, "label").verdicts
    relabelled = verdicts[verdicts["action"] == "relabel"]
    assert set(verdicts["action"]) == {"keep", "review", "relabel"}
    assert relabelled["is_label_issue"].all()
    assert not verdicts.loc[verdicts["action"] == "keep", "is_label_issue"].any()
    assert (relabelled["predicted_label"] == true[relabelled.index]).mean() > 0.8


def test_every_reason_is_a_true_rule_that_its_row_meets():
    frame, _ = noisy_table(900, gap=2.5)
    verdicts = distnoise.scan(frame, "label").verdicts
    reasons = verdicts.loc[verdicts["action"] != "keep", "reason"]
    assert len(reasons) > 50
    for row, reason in reasons.items():
        rule, label, hits, rows = re.fullmatch(r"(.*): (\w+) in ([\d,]+) of ([\d,]+) rows", reason).groups()
        covered = frame.query(re.sub(r"(clay|loam|sand)", r"'\1'", rule.replace(" = ", " == ")))
        assert row in covered.index
        assert (f"{(covered['label'] == label).sum():,}", f"{len(covered):,}") == (hits, rows)


def test_overlapping_classes_with_right_labels_are_left_alone():
    frame, _ = noisy_table(2000, classes=5, noise=0, gap=1.5)
    assert flags(frame).mean() < 0.01


def test_noise_that_runs_one_way_is_found_and_shown():
    frame, _ = noisy_table(1500, noise=0)
    wrong = (frame["label"] == "ash") & (frame.index % 3 == 0)
    result = distnoise.scan(frame.assign(label=frame["label"].mask(wrong, "birch")), "label")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.88
    assert result.summary["noise_matrix"][0][1] == pytest.approx(1 / 3, abs=0.06)


def test_boosting_finds_wrong_labels_where_many_small_effects_add_up():
    """Each of five columns votes by the stripe that it falls in. Ridge cannot follow stripes, nor a forest add them."""
    random = np.random.default_rng(0)
    cells, wrong = random.random((3000, 12)), random.random(3000) < 0.1
    true = (np.floor(6 * cells[:, :5]) % 2).sum(axis=1) > 2
    frame = pd.DataFrame(cells).add_prefix("x").assign(label=np.where(true ^ wrong, "yes", "no"))
    assert f1(flags(frame), wrong) > 0.65


def in_partitions(frame, count):
    parts = np.array_split(np.arange(len(frame)), count)
    return dd.from_delayed([dask.delayed(frame.iloc[rows]) for rows in parts], meta=frame.iloc[:0])


def test_copies_in_other_partitions_do_not_vouch():
    frame, wrong = noisy_table(300)
    verdicts = distnoise.scan(in_partitions(pd.concat([frame] * 6), 6), "label").verdicts.compute()
    assert f1(verdicts["is_label_issue"], np.tile(wrong, 6)) > 0.85


def test_rows_of_a_group_do_not_vouch():
    frame, wrong = noisy_table(200)
    visits = frame.loc[frame.index.repeat(10)].rename_axis("patient").reset_index()
    visits[["height", "girth", "shade"]] += np.random.default_rng(0).normal(0, [0.05, 0.5, 0.01], (len(visits), 3))
    assert f1(flags(visits, group="patient"), wrong.repeat(10)) > 0.8
    assert f1(flags(visits, ignore="patient"), wrong.repeat(10)) < 0.5


@pytest.mark.parametrize("noise", [0, 0.1])
def test_identical_rows_are_evidence_where_few_rows_are_distinct(noise):
    random = np.random.default_rng(0)
    kind, wrong = random.integers(9, size=900), random.random(900) < noise
    label = np.array([0, 1, 2, 2, 0, 1, 1, 2, 0])[kind]
    frame = pd.DataFrame({"a": CLASSES[kind // 3], "b": CLASSES[kind % 3], "label": (label + wrong) % 3})
    result = distnoise.scan(frame, "label")
    assert result.summary["judged"]
    assert np.array_equal(result.verdicts["is_label_issue"], wrong)


def test_partitions_sorted_by_label_do_about_as_well_as_one():
    frame, wrong = noisy_table(1600, classes=4, noise=0.2, gap=3)
    verdicts = distnoise.scan(in_partitions(frame.sort_values("label"), 8), "label").verdicts.compute().sort_index()
    assert f1(verdicts["is_label_issue"], wrong) > f1(flags(frame), wrong) - 0.03


def test_a_sorted_file_is_judged_whole_from_a_sample_however_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_ABOVE_ROWS", 1000)
    monkeypatch.setattr(Committee, "sample_rows", 1500)
    frame, wrong = noisy_table(5000)
    frame = frame.sort_values("label")
    for number, start in enumerate(range(0, 5000, 700)):
        frame.iloc[start : start + 700].to_parquet(tmp_path / f"{number}.parquet", index=False)
    result, whole = distnoise.scan(tmp_path, "label"), distnoise.scan(frame, "label")
    assert result.summary["learnt_from_rows"] < 1700
    assert f1(result.verdicts["is_label_issue"], wrong[frame.index]) > 0.85
    assert np.array_equal(result.verdicts["noise_score"], whole.verdicts["noise_score"])
    assert result.verdicts.loc[result.verdicts["is_label_issue"], "reason"].str.endswith("sampled rows").all()


@pytest.mark.parametrize("seed", range(4))
def test_a_table_without_signal_cannot_be_judged(seed):
    frame, _ = noisy_table(300 * (seed + 1), classes=2 + seed, seed=seed)
    frame["label"] = np.random.default_rng(seed).permutation(frame["label"].to_numpy())
    result = distnoise.scan(frame, "label")
    assert (result.verdicts["action"] == "keep").all()
    assert "say nothing about the label" in result.summary["warnings"][0]


def test_a_class_of_a_few_rows_cannot_be_judged():
    frame, _ = noisy_table()
    frame.loc[[3, 70], "label"] = "yew"
    result = distnoise.scan(frame, "label")
    assert result.verdicts.loc[[3, 70], "action"].tolist() == ["keep", "keep"]
    assert result.verdicts.loc[3, "reason"].startswith("cannot judge")
    assert "'yew'" in result.summary["warnings"][0]


def test_the_users_probabilities_count_as_a_member():
    frame, wrong = noisy_table(gap=0.5)
    true = noisy_table(noise=0)[0]["label"]
    probabilities = pd.get_dummies(true)[["cedar", "ash", "birch"]] * 0.85 + 0.05
    assert f1(flags(frame, pred_probs=probabilities), wrong) > 0.95 > 0.8 > f1(flags(frame), wrong)
    in_sample = distnoise.scan(frame, "label", pred_probs=pd.get_dummies(frame["label"]).astype(float))
    assert "out-of-fold" in in_sample.summary["warnings"][0]
    with pytest.raises(distnoise.InputError, match="no column for the class 'ash'"):
        flags(frame, pred_probs=probabilities.rename(columns={"ash": "oak"}))


def test_the_users_classifier_counts_as_a_member():
    frame, wrong = noisy_table()
    joined = distnoise.scan(frame, "label", learner=LogisticRegression()).verdicts
    assert f1(joined["is_label_issue"], wrong) > 0.85
    assert not joined["noise_score"].equals(distnoise.scan(frame, "label").verdicts["noise_score"])


def test_costs_steer_the_actions_and_leave_the_flags():
    frame, _ = noisy_table(1000, classes=2, gap=2.5)
    costs = pd.DataFrame([[0, 1], [20, 0]], index=CLASSES[:2], columns=CLASSES[:2])
    plain, costly = (distnoise.scan(frame, "label", costs=own).verdicts for own in (None, costs))
    assert costly["is_label_issue"].equals(plain["is_label_issue"])
    dear = frame["label"] == "birch"
    assert (costly["action"][dear] == "relabel").sum() < (plain["action"][dear] == "relabel").sum()
    assert (costly["action"][~dear] != "keep").sum() > (plain["action"][~dear] != "keep").sum()
    assert np.allclose(costly["review_priority"], costly["noise_score"] * np.where(dear, 1, 20), atol=1e-4)


def test_several_label_columns_give_a_verdict_for_each_cell():
    frame, _ = noisy_table(noise=0, gap=6)
    wrong = np.random.default_rng(1).random((len(frame), 2)) < 0.06
    labels = pd.get_dummies(frame.pop("label"))[["ash", "birch"]] ^ wrong
    verdicts = distnoise.scan(frame.join(labels.astype(int)), ["ash", "birch"]).verdicts
    assert verdicts["label"].tolist() == ["ash", "birch"] * len(frame)
    assert f1(verdicts["is_label_issue"], wrong.ravel()) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_small_table_of_well_separated_classes_gives_up_its_wrong_labels(seed):
    frame, wrong = noisy_table(400, gap=6, noise=0.08)
    assert f1(flags(frame, random_state=seed), wrong) > 0.8


def test_labels_may_be_a_plain_list():
    frame, _ = noisy_table(300)
    labels = frame.pop("label")
    for data in (frame, frame[["height", "girth"]].to_numpy()):
        assert distnoise.scan(data, labels.tolist()).verdicts["given_label"].tolist() == labels.tolist()


def test_many_classes():
    random = np.random.default_rng(0)
    true, wrong = random.integers(60, size=3000), random.random(3000) < 0.1
    points = random.normal(size=(60, 16))[true] + random.normal(size=(3000, 16)) / 2
    verdicts = distnoise.scan(points, (true + wrong * random.integers(1, 60, 3000)) % 60).verdicts
    assert f1(verdicts["is_label_issue"], wrong) > 0.93


def test_a_few_mistyped_labels_do_not_hide_the_wrong_ones():
    frame, wrong = noisy_table(3000, classes=4, gap=3)
    frame.loc[:7, "label"] = [f"{name}{mark}" for name in CLASSES[:4] for mark in "!?"]
    costs = pd.DataFrame(1 - np.eye(12), *[sorted(set(frame["label"]))] * 2)
    for options in ({}, {"costs": costs}, {"pred_probs": pd.DataFrame(1 / 12, frame.index, costs.index)}):
        result = distnoise.scan(frame, "label", **options)
        assert f1(result.verdicts["is_label_issue"][8:], wrong[8:]) > 0.8
        assert set(result.verdicts["predicted_label"]) == set(CLASSES[:4])
        assert result.verdicts["reason"][:8].str.startswith("cannot judge").all()
        kept = np.diag(result.summary["noise_matrix"]) == 1
        assert kept.tolist() == [name not in CLASSES for name in result.summary["classes"]]


def test_many_small_classes_that_mean_nothing_do_not_hide_the_wrong_labels():
    frame, wrong = noisy_table(3000, classes=4, gap=3)
    frame.loc[:79, "label"] = [f"misspelt {row % 8}" for row in range(80)]
    assert f1(distnoise.scan(frame, "label").verdicts["is_label_issue"][80:], wrong[80:]) > 0.8


def test_scores_of_many_classes_do_not_depend_on_the_batch(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    labels = random.integers(12, size=600)
    frame = pd.DataFrame(2 * np.eye(12)[labels, :11] + random.normal(size=(600, 11))).assign(label=labels)
    frame.to_csv(tmp_path / "table.csv", index=False)
    whole = distnoise.scan(tmp_path / "table.csv", "label").verdicts
    monkeypatch.setattr("distnoise.table.formats.base.PIECE_ROWS", 13)
    assert distnoise.scan(tmp_path / "table.csv", "label").verdicts.equals(whole)


def test_a_thousand_small_classes_get_their_noise_rate():
    random = np.random.default_rng(0)
    true, wrong = np.arange(15_000) % 1000, random.random(15_000) < 0.15
    points = random.normal(0, 2, (1000, 24))[true] + random.normal(size=(15_000, 24))
    result = distnoise.scan(points, np.where(wrong, (true + random.integers(1, 1000, 15_000)) % 1000, true))
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.97
    assert result.summary["estimated_noise_rate"] == pytest.approx(wrong.mean(), abs=0.01)
