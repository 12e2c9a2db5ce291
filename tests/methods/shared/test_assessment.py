"""With no decisions: the range of the noise rate, the labels' origin, and which labels may change."""

import numpy as np
import pytest
from typer.testing import CliRunner

import distnoise
from distnoise import InputError
from distnoise.cli import app
from distnoise.methods import METHODS
from tests.tables import CLASSES, borderline_table, f1, noisy_table, outcome_table

RELABELLING = ["committee", "cluster", "cnc-nos"]


def exit_code(tmp_path, frame, *options):
    frame.to_csv(tmp_path / "data.csv", index=False)
    command = ["scan", str(tmp_path / "data.csv"), "--label", "label", "--out", str(tmp_path / "scan"), *options]
    return CliRunner().invoke(app, command).exit_code


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"mr-knn", "cost-guided"}))
def test_classes_that_stand_apart_give_a_narrow_range_around_the_truth(method):
    frame, wrong = noisy_table(2000, noise=0.15, gap=8)
    summary = distnoise.scan(frame, "label", method=method).summary
    low, high = summary["noise_rate_range"]
    assert low - 0.01 <= wrong.mean() <= high + 0.01
    assert low <= summary["estimated_noise_rate"] <= high < low + 0.06
    assert summary["actions"]["relabel"] + summary["actions"]["remove"] > 0.8 * wrong.sum()


@pytest.mark.parametrize("method", RELABELLING)
@pytest.mark.parametrize("seed", range(3))
def test_true_outcomes_are_left_alone(method, seed):
    frame = outcome_table(seed=seed)
    result = distnoise.scan(frame, "label", method=method)
    assert result.summary["noise_rate_range"][0] < 0.02
    assert result.summary["indistinct_classes"] == [["left", "stayed"]]
    assert result.summary["actions"]["relabel"] == 0


def test_a_small_class_that_resembles_another_is_named_and_kept():
    frame, _ = noisy_table(3000, noise=0, gap=8)
    sibling = (frame["label"] == "ash") & (np.random.default_rng(0).random(len(frame)) < 0.25)
    frame.loc[sibling, "label"] = "dwarf ash"
    result = distnoise.scan(frame, "label")
    assert result.summary["indistinct_classes"] == [["ash", "dwarf ash"]]
    assert "'ash' and 'dwarf ash'" in result.summary["warnings"][0]
    assert distnoise.apply(result).equals(frame)
    features = frame.drop(columns="label")
    assert distnoise.CommitteeFilter().fit_resample(features, frame["label"])[1].equals(frame["label"])


def test_the_origin_picks_the_estimate_within_the_same_range():
    frame, truth = borderline_table()
    wrong = frame["label"] != truth
    unknown, judged, observed = (
        distnoise.scan(frame, "label", id="n", label_origin=origin) for origin in (None, "judged", "observed")
    )
    low, high = unknown.summary["noise_rate_range"]
    assert low < 0.01 < wrong.mean() < high
    assert judged.summary["noise_rate_range"] == observed.summary["noise_rate_range"] == [low, high]
    assert f1(judged.verdicts["is_label_issue"], wrong) > 0.9 > 0.3 > f1(unknown.verdicts["is_label_issue"], wrong)
    assert abs(judged.summary["estimated_noise_rate"] - wrong.mean()) < 0.1
    assert observed.summary["actions"]["keep"] == len(frame)
    assert distnoise.apply(judged).equals(frame)
    assert (distnoise.apply(judged, accept="flagged")["label"] != truth).mean() < 0.04


@pytest.mark.parametrize("method", ["committee", "partitioning"])
def test_observed_labels_are_flagged_where_noise_is_proved_but_never_changed(method):
    frame, wrong = noisy_table(1500, gap=8)
    result = distnoise.scan(frame, "label", method=method, label_origin="observed")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9
    assert distnoise.apply(result).equals(frame)


def test_free_text_is_taken_as_judged():
    frame, _ = noisy_table()
    assert distnoise.scan(frame, "label").summary["label_origin"] is None
    words = np.random.default_rng(0).choice([f"word{n}" for n in range(80)], (len(frame), 6))
    assert distnoise.scan(frame.assign(note=list(map(" ".join, words))), "label").summary["label_origin"] == "judged"


def test_accept_none_changes_nothing():
    frame, _ = noisy_table(gap=8)
    result = distnoise.scan(frame, "label")
    assert not distnoise.apply(result).equals(frame)
    assert distnoise.apply(result, accept="none").equals(frame)
    with pytest.raises(InputError, match="Did you mean 'flagged'"):
        distnoise.apply(result, accept="flaged")


def test_the_check_never_passes_what_it_could_not_judge(tmp_path):
    apart, _ = noisy_table(1500, gap=8)
    shuffled = apart.assign(label=apart["label"].sample(frac=1, random_state=0).to_numpy())
    assert distnoise.scan(shuffled, "label").summary["estimated_noise_rate"] is None
    assert exit_code(tmp_path, shuffled, "--max-noise", "0.9") == 4
    assert [exit_code(tmp_path, apart, "--max-noise", limit) for limit in ("0.05", "0.2")] == [3, 0]
    unsure = borderline_table()[0].drop(columns="n")
    origins = ([], ["--label-origin", "judged"], ["--label-origin", "observed"])
    assert [exit_code(tmp_path, unsure, "--max-noise", "0.1", *origin) for origin in origins] == [4, 3, 0]


def test_trusted_rows_are_right_and_their_mark_is_no_feature():
    frame, wrong = noisy_table(2000, noise=0.2, gap=8)
    trusted = ~wrong & (np.arange(len(frame)) % 2 == 0)
    trusted[np.flatnonzero(wrong)[:5]] = True
    result = distnoise.scan(frame.assign(checked=np.where(trusted, "Yes", "")), "label", trusted="checked")
    assert (result.verdicts["action"][trusted] == "keep").all()
    assert f1(result.verdicts["is_label_issue"], wrong & ~trusted) > 0.97
    detector = distnoise.CommitteeFilter().fit(frame.drop(columns="label"), frame["label"], trusted=trusted)
    assert detector.verdicts_["noise_score"].equals(result.verdicts["noise_score"])
    with pytest.raises(InputError, match="only true or false"):
        distnoise.scan(frame, "label", trusted="soil")


def test_a_certain_class_is_only_ever_missing():
    frame, wrong = noisy_table(1500, gap=8)
    result = distnoise.scan(frame, "label", certain="ASH")
    is_ash = frame["label"] == CLASSES[0]
    assert (result.verdicts["action"][is_ash] == "keep").all()
    assert f1(result.verdicts["is_label_issue"], wrong & ~is_ash) > 0.95
    with pytest.raises(InputError, match="Did you mean 'birch'"):
        distnoise.scan(frame, "label", certain=["brich"])
