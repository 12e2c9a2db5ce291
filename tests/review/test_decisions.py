"""A scan, and `apply`, learn from a reviewer's decisions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import distnoise
from distnoise import InputError
from tests.scans import decide, read_log, read_review, scanned
from tests.tables import borderline_table, f1, noisy_table, outcome_table

FRAME, TRUTH = borderline_table()
WRONG = FRAME["label"] != TRUTH


def sampled_rows(sheet):
    return read_review(sheet).query("sampled == 'yes'")["row"].tolist()


def decide_sample(scan, truth, keep=lambda row: True):
    sheet = scan / "review.xlsx"
    return decide(sheet, {row: truth[row] for row in sampled_rows(sheet) if keep(row)})


def assert_measures(summary, rate, width=0.2):
    low, high = summary["noise_rate_range"]
    assert low <= rate <= high < low + width


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    scanned(folder, FRAME, id="n")
    decide_sample(folder / "scan", TRUTH)
    return folder


def test_a_hundred_decisions_settle_the_rate_and_the_other_rows(reviewed, tmp_path):
    sheet = reviewed / "scan/review.xlsx"
    result = distnoise.scan(reviewed / "data.csv", "label", id="n", decisions=sheet, out=tmp_path)
    assert_measures(result.summary, WRONG.mean(), 0.14)
    assert f1(result.verdicts["is_label_issue"], WRONG) > 0.85
    assert len(sampled_rows(sheet)) == len(sampled_rows(tmp_path / "review.xlsx")) == 100
    assert not set(sampled_rows(sheet)) & set(read_review(tmp_path / "review.xlsx")["row"])


def test_apply_calibrates_by_itself_and_the_cleaned_file_does_not_look_spotless(reviewed, tmp_path):
    done = distnoise.apply(reviewed / "scan", tmp_path / "clean.csv")
    left = pd.read_csv(tmp_path / "clean.csv")["label"] != TRUTH
    assert done["measured"]["noise_rate"]["low"] <= WRONG.mean() <= done["measured"]["noise_rate"]["high"]
    assert done["relabelled"] > 100
    assert left.sum() < WRONG.sum() - 0.9 * done["relabelled"]

    distnoise.apply(reviewed / "scan", tmp_path / "decided.csv", accept="none")
    assert {change["by"] for change in read_log(tmp_path / "decided.csv")[1]} == {"reviewer"}
    for name in ("clean.csv", "decided.csv"):
        left = pd.read_csv(tmp_path / name)["label"] != TRUTH
        assert_measures(distnoise.scan(tmp_path / name, "label", id="n").summary, left.mean())


def test_removed_rows_still_count_in_a_cleaned_frame(tmp_path):
    result = distnoise.scan(FRAME, "label", id="n", out=tmp_path)
    sheet = decide_sample(tmp_path, np.where(WRONG, "remove", "keep"))
    cleaned = distnoise.apply(result, decisions=sheet, accept="none")
    assert_measures(distnoise.scan(cleaned, "label", id="n").summary, WRONG[cleaned.index].mean())


def test_a_second_sheet_carries_the_first_and_narrows_the_range(reviewed, tmp_path):
    data, first = reviewed / "data.csv", reviewed / "scan/review.xlsx"
    once = distnoise.scan(data, "label", id="n", decisions=first, out=tmp_path / "two").summary
    second = decide_sample(tmp_path / "two", TRUTH)
    twice, both = (distnoise.scan(data, "label", id="n", decisions=own).summary for own in (second, [first, second]))
    assert twice["measured"]["reviewed"] == both["measured"]["reviewed"] == 200
    assert np.ptp(twice["noise_rate_range"]) < np.ptp(once["noise_rate_range"])
    assert distnoise.apply(tmp_path / "two", tmp_path / "clean.csv")["measured"]["reviewed"] == 200


def test_sheets_that_conflict_are_named(reviewed, tmp_path):
    first = reviewed / "scan/review.xlsx"
    other = decide(first, {(row := sampled_rows(first)[0]): "remove"}, tmp_path / "other.xlsx")
    with pytest.raises(InputError, match=rf"other.xlsx, line \d+: row {row} has another decision in .*review.xlsx"):
        distnoise.scan(reviewed / "data.csv", "label", decisions=[first, other])


def test_decisions_follow_their_ids(reviewed):
    sheet, more = reviewed / "scan/review.xlsx", borderline_table(500, seed=1)[0]
    grown = pd.concat([FRAME, more.assign(n=more["n"] + 1)]).sample(frac=1, random_state=0)
    verdicts = distnoise.scan(grown, "label", id="n", decisions=sheet).verdicts.set_index("n")
    decided = verdicts[verdicts["reason"].str.endswith("by a reviewer")]
    assert sorted(decided.index) == sorted(FRAME["n"][sampled_rows(sheet)])
    assert (decided["predicted_label"] == TRUTH[decided.index // 7].to_numpy()).all()
    with pytest.raises(InputError, match="2 rows now have this ID"):
        distnoise.scan(pd.concat([FRAME, FRAME]), "label", id="n", decisions=sheet)


@pytest.mark.parametrize("marks", ["errors", "right ones"])
def test_a_reviewer_who_marks_one_kind_only_is_noticed(tmp_path, marks):
    before = scanned(tmp_path, FRAME, id="n").summary
    rows = read_review(tmp_path / "scan/review.xlsx")["row"]
    sheet = decide(
        tmp_path / "scan/review.xlsx", {row: TRUTH[row] for row in rows if WRONG[row] == (marks == "errors")}
    )
    summary = distnoise.scan(tmp_path / "data.csv", "label", id="n", decisions=sheet).summary
    assert not summary["measured"]["calibrated"]
    assert any("write keep for the right ones" in warning for warning in summary["warnings"])
    assert summary["noise_rate_range"][1] > 0.6 * before["noise_rate_range"][1]


def test_errors_that_a_rule_made_are_found(tmp_path):
    frame, _ = noisy_table(4000, noise=0, gap=8)
    truth, wrong = frame["label"].copy(), (frame["label"] == "ash") & (frame["shade"] > 0.5)
    frame.loc[wrong, "label"] = "cedar"
    assert scanned(tmp_path, frame).summary["flagged"] < 0.05 * wrong.sum()
    sheet = decide_sample(tmp_path / "scan", truth)
    result = distnoise.scan(tmp_path / "data.csv", "label", decisions=sheet)
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9
    assert_measures(result.summary, wrong.mean())
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", accept="flagged")
    assert (pd.read_csv(tmp_path / "clean.csv")["label"] != truth).sum() < 0.15 * wrong.sum()


@pytest.mark.parametrize("method", ["committee", "cnc-nos"])
def test_decisions_clear_true_outcomes(tmp_path, method):
    frame = outcome_table()
    scanned(tmp_path, frame, method=method, label_origin="judged")
    sheet = decide_sample(tmp_path / "scan", frame["label"])
    summary = distnoise.scan(tmp_path / "data.csv", "label", method=method, decisions=sheet).summary
    assert summary["flagged"] == 0
    assert_measures(summary, 0, 0.05)


def test_decisions_do_not_spoil_a_scan_that_was_right(tmp_path):
    frame, wrong = noisy_table(3000, noise=0.2, gap=8)
    truth = scanned(tmp_path, frame).verdicts["predicted_label"]
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", decide_sample(tmp_path / "scan", truth))
    assert f1(pd.read_csv(tmp_path / "clean.csv")["label"] != frame["label"], wrong) > 0.98


def test_a_table_that_cannot_be_judged_gets_its_rate_from_its_sample(tmp_path):
    frame, wrong = noisy_table(2000, noise=0.3)
    scanned(tmp_path, frame[["shade", "label"]])
    sheet = decide_sample(tmp_path / "scan", np.where(wrong, "remove", "keep"))
    summary = distnoise.scan(tmp_path / "data.csv", "label", decisions=sheet).summary
    assert not summary["judged"]
    assert_measures(summary, wrong.mean())


def test_several_label_columns_share_one_sample(tmp_path):
    frame = FRAME.assign(other=np.where(FRAME["x"] > 0, 1, 0))
    scanned(tmp_path, frame, label=["label", "other"], id="n")
    sheet = read_review(tmp_path / "scan/review.xlsx").query("sampled == 'yes'")
    sheet["decision"] = np.where(sheet["label"] == "other", "keep", TRUTH[sheet["row"]])
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    summary = distnoise.scan(
        tmp_path / "data.csv", ["label", "other"], id="n", decisions=tmp_path / "sheet.csv"
    ).summary
    assert_measures(summary["by_label"]["label"], WRONG.mean(), 0.25)
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", tmp_path / "sheet.csv")
    cleaned = pd.read_csv(tmp_path / "clean.csv")
    assert (cleaned["label"] != TRUTH).sum() < WRONG.sum() - 50
    assert (cleaned["other"] != frame["other"]).sum() < 10


def test_a_cluster_gives_the_same_and_keeps_decisions_off_the_scheduler(reviewed, start_cluster):
    from benchmarks.traffic import watching

    frame = FRAME.assign(n=FRAME["n"].map("TAG{}".format))
    lines = read_review(reviewed / "scan/review.xlsx")
    lines.assign(n="TAG" + lines["n"]).to_csv(sheet := reviewed / "tagged.csv", index=False)
    with start_cluster(2) as client:
        for data in (frame, dd.from_pandas(frame, npartitions=3)):
            with watching(client.cluster.scheduler) as traffic:
                there = distnoise.scan(data, "label", id="n", decisions=sheet, client=client)
            assert b"TAG" not in b"".join(traffic.orders + traffic.replies)
            here = distnoise.scan(data, "label", id="n", decisions=sheet)
            assert there.summary | {"job": ""} == here.summary | {"job": ""}
            assert there.summary["measured"]["calibrated"]


def test_at_a_site_decisions_stay_there(tmp_path):
    sites = {"a": FRAME[:2000], "b": FRAME[2000:]}
    job = distnoise.scan(sites, "label", id="n", out=tmp_path / "one").summary["job"]
    sheet = decide_sample(tmp_path / "one/a" / job, TRUTH)
    assert distnoise.apply(sheet.parent, data=sites["a"]).attrs["distnoise"]["measured"]["calibrated"]
    result = distnoise.scan(sites, "label", id="n", decisions={"a": sheet}, out=tmp_path / "two")
    assert f1(result.verdicts.loc["a", "is_label_issue"], WRONG[:2000]) > 0.8
    assert result.summary["decisions"] == []
    own = pd.read_json(tmp_path / "two/a" / result.summary["job"] / "summary.json", typ="series")
    assert_measures(own, WRONG[:2000].mean())
    with pytest.raises(InputError, match="stay at their site"):
        distnoise.scan(sites, "label", decisions=sheet)


def test_the_verdicts_do_not_depend_on_the_order_of_the_sheet(reviewed, tmp_path):
    lines = read_review(reviewed / "scan/review.xlsx").query("sampled == 'yes'")
    lines[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    one, other = (
        distnoise.scan(reviewed / "data.csv", "label", id="n", decisions=sheet)
        for sheet in (reviewed / "scan/review.xlsx", tmp_path / "reversed.csv")
    )
    assert_frame_equal(one.verdicts, other.verdicts, check_exact=True)


@pytest.mark.parametrize("listed", [True, False])
def test_picked_errors_with_a_few_right_labels_change_no_other_label(tmp_path, listed):
    frame = outcome_table()
    truth, classes = frame["label"].copy(), frame["label"].unique()
    spoiled = frame.index % 12 == 0
    frame.loc[spoiled, "label"] = np.where(truth[spoiled] == classes[0], classes[1], classes[0])
    scanned(tmp_path, frame)
    rows = frame.index[:400] if listed else sampled_rows(tmp_path / "scan/review.xlsx")
    picked = {row: truth[row] for place, row in enumerate(rows) if spoiled[row] or place % (30 if listed else 5) == 0}
    if listed:
        pd.DataFrame({"row": picked.keys(), "decision": picked.values()}).to_csv(sheet := tmp_path / "list.csv")
    else:
        sheet = decide(tmp_path / "scan/review.xlsx", picked)
    done = distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", sheet)
    assert not done["measured"]["calibrated"]
    assert done["relabelled"] == spoiled[list(picked)].sum()


def test_one_blank_does_not_spoil_a_sample_without_errors(tmp_path):
    frame = outcome_table()
    scanned(tmp_path, frame)
    blank = sampled_rows(tmp_path / "scan/review.xlsx")[50]
    sheet = decide_sample(tmp_path / "scan", frame["label"], keep=lambda row: row != blank)
    assert_measures(distnoise.scan(tmp_path / "data.csv", "label", decisions=sheet).summary, 0, 0.06)


@pytest.mark.parametrize("added", [300, 1000])
def test_a_sample_does_not_vouch_for_rows_that_came_later(tmp_path, added):
    clean, (noisy, wrong) = noisy_table(1000, noise=0)[0], noisy_table(added, noise=0.3, seed=1)
    grown = pd.concat([clean, noisy], ignore_index=True).assign(key=lambda frame: frame.index)
    scanned(tmp_path, grown[:1000], id="key")
    sheet = decide_sample(tmp_path / "scan", clean["label"])
    summary = distnoise.scan(grown, "label", id="key", decisions=sheet).summary
    assert summary["noise_rate_range"][1] >= wrong.sum() / len(grown)
    assert any("came after the sample" in warning for warning in summary["warnings"])


def test_the_latest_sheet_has_the_decisions_on_removed_rows(tmp_path):
    scanned(tmp_path, FRAME, id="n")
    decide_sample(tmp_path / "scan", np.where(WRONG, "remove", "keep"))
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", accept="none")
    distnoise.scan(tmp_path / "clean.csv", "label", id="n", out=tmp_path / "two")
    for data in (tmp_path / "clean.csv", pd.read_csv(tmp_path / "clean.csv")[::-1]):
        measured = distnoise.scan(data, "label", id="n", decisions=tmp_path / "two/review.xlsx").summary["measured"]
        assert (measured["reviewed"], measured["calibrated"]) == (100, True)


def test_a_decision_that_changed_after_apply_follows_its_id(tmp_path):
    scanned(tmp_path, FRAME, id="n")
    sheet = decide_sample(tmp_path / "scan", TRUTH)
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", accept="none")
    decide(sheet, {(row := next(row for row in sampled_rows(sheet) if not WRONG[row])): "remove"})
    assert distnoise.scan(tmp_path / "clean.csv", "label", id="n", decisions=sheet).verdicts["action"][row] == "remove"
    assert "lacks 1 decision" in str(
        distnoise.scan(tmp_path / "clean.csv", "label", decisions=sheet).summary["warnings"]
    )


def test_apply_follows_the_sheets_of_sites(tmp_path):
    frame, _ = noisy_table(3000, gap=8)
    result = distnoise.scan(sites := {name: frame[i::3] for i, name in enumerate("abc")}, "label", out=tmp_path)
    sheet = tmp_path / "a" / result.summary["job"] / "review.xlsx"
    rows = read_review(sheet).query("action == 'relabel'")["row"][:5].tolist()
    decide(sheet, dict.fromkeys(rows, "keep"))
    changed = distnoise.apply(result)["a"]["label"] != sites["a"]["label"]
    assert changed.any()
    assert not changed.iloc[rows].any()
