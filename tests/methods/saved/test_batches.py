"""A batch of new rows is judged by what an earlier scan learnt."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise import InputError
from distnoise.results.shown import is_settled
from tests.tables import CLASSES, borderline_table, f1, noisy_table, outcome_table

HISTORY = noisy_table(3000, noise=0, gap=5)[0]
BATCH, WRONG = noisy_table(200, noise=0.12, gap=5, seed=1)
CLEAN = noisy_table(200, noise=0, gap=5, seed=1)[0]
VOTES = [f"probability_{name}" for name in CLASSES[:3]]


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    return distnoise.scan(HISTORY, "label", out=tmp_path_factory.mktemp("history") / "scan")


def run(*words):
    return subprocess.run([sys.executable, "-m", "distnoise", *map(str, words)], capture_output=True, text=True)


def test_a_batch_gets_its_own_level_of_noise(learnt):
    noisy, clean = (distnoise.scan(own, "label", model=learnt) for own in (BATCH, CLEAN))
    assert f1(noisy.verdicts["is_label_issue"], WRONG) > 0.9
    low, high = noisy.summary["noise_rate_range"]
    assert 0.08 < low <= WRONG.mean() <= high < 0.2
    assert clean.summary["flagged"] == 0
    assert clean.summary["noise_rate_range"][1] < 0.04
    assert noisy.summary["model"] == learnt.summary["job"]


def test_the_folder_judges_as_the_result_does_and_names_the_label(learnt):
    expected = distnoise.scan(BATCH, "label", model=learnt).verdicts
    pd.testing.assert_frame_equal(distnoise.scan(BATCH[BATCH.columns[::-1]], model=learnt.out).verdicts, expected)


def test_one_row_is_a_batch(learnt):
    row = BATCH[WRONG][:1]
    assert distnoise.scan(row, model=learnt).verdicts["action"].tolist() == ["relabel"]


def test_a_batch_of_one_class_is_not_noisy():
    learnt = distnoise.scan(noisy_table(3000, noise=0, gap=2.5)[0], "label")
    batch = noisy_table(900, noise=0, gap=2.5, seed=1)[0].query("label == 'ash'")
    assert distnoise.scan(batch, model=learnt).summary["flagged"] <= 3


@pytest.mark.parametrize("history", [HISTORY, HISTORY.round().drop(columns=["girth", "shade"])])
def test_a_rows_vote_is_the_same_in_any_batch(history):
    learnt, batch = distnoise.scan(history, "label"), history[:300].assign(label=noisy_table(300, seed=3)[0]["label"])
    whole = distnoise.scan(batch, model=learnt, class_probabilities=True).verdicts[VOTES]
    part = distnoise.scan(batch[::-7], model=learnt, class_probabilities=True).verdicts[VOTES]
    pd.testing.assert_frame_equal(part, whole[::-7], check_exact=True)


@pytest.mark.parametrize("group", [None, "person"])
def test_rows_that_were_learnt_from_do_not_vouch_for_themselves(group):
    frame, _ = noisy_table(1500, noise=0.2)
    frame = frame.assign(person=frame.index // 3) if group else frame
    learnt = distnoise.scan(frame, "label", group=group, class_probabilities=True, random_state=5)
    again = distnoise.scan(frame[::-3], model=learnt, class_probabilities=True)
    pd.testing.assert_frame_equal(again.verdicts[VOTES], learnt.verdicts[VOTES][::-3], check_exact=True)


def test_a_missing_column_is_named(learnt):
    with pytest.raises(InputError, match="needs the column 'girth'"):
        distnoise.scan(BATCH.drop(columns="girth"), model=learnt)
    with pytest.raises(InputError, match="numbers in the column 'girth'"):
        distnoise.scan(BATCH.assign(girth="thick"), model=learnt)


def test_a_batch_as_it_is_really_saved_gives_the_same(tmp_path):
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(HISTORY["shade"] * 300, "D").dt.floor("D")
    learnt = distnoise.scan(HISTORY.assign(seen=days), "label")
    batch = BATCH.assign(seen=pd.Timestamp("2026-03-25"))
    typed = batch.assign(seen="25.03.2026", label=batch["label"].str.upper()).rename(columns=str.title)
    typed.assign(note="late").to_csv(tmp_path / "batch.csv", sep=";", decimal=",", index=False)
    plain, saved = (distnoise.scan(own, model=learnt).verdicts for own in (batch, tmp_path / "batch.csv"))
    assert saved["noise_score"].tolist() == plain["noise_score"].tolist()
    assert not plain["is_unfamiliar"].any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"girth": BATCH["girth"] * 10}, "girth is far outside"),
        ({"height": np.nan}, "height is empty"),
        ({"label": "oak"}, "does not know this class"),
    ],
)
def test_unfamiliar_rows_are_marked_and_never_relabelled(learnt, change, cause):
    batch = pd.concat([BATCH.assign(**change)[:60], BATCH[60:]])
    result = distnoise.scan(batch, model=learnt, label_origin="judged")
    assert result.verdicts["is_unfamiliar"].tolist() == [True] * 60 + [False] * 140
    assert result.verdicts["reason"][:60].str.contains(cause).all()
    assert distnoise.apply(result, accept="flagged")["label"][:60].equals(batch["label"][:60])
    assert f1(result.verdicts["is_label_issue"][60:], WRONG[60:]) > 0.9
    assert result.summary["noise_rate_range"][1] > 0.3
    assert not is_settled(result.summary)


def test_values_that_never_came_together_are_unfamiliar():
    history = HISTORY.assign(shade=HISTORY["height"] + HISTORY["shade"])
    batch = CLEAN.assign(shade=40 - CLEAN["height"])
    reasons = distnoise.scan(batch, model=distnoise.scan(history, "label")).verdicts["reason"]
    assert reasons.str.contains("never came together").mean() > 0.5


def test_a_column_in_a_smaller_unit_is_noticed():
    history = HISTORY.assign(height=np.exp(HISTORY["height"] / 2))
    result = distnoise.scan(
        history[:100].assign(height=lambda own: own["height"] / 1000), model=distnoise.scan(history, "label")
    )
    assert result.summary["noise_rate_range"] is None
    assert "Has its unit changed?" in result.summary["warnings"][0]


def test_new_levels_and_classes_are_reported(learnt):
    batch = BATCH.assign(
        soil=BATCH["soil"].mask(BATCH.index < 3, "peat"), label=BATCH["label"].mask(BATCH.index > 197, "oak")
    )
    summary = distnoise.scan(batch, model=learnt).summary
    assert (summary["details"]["new_levels"], summary["details"]["new_classes"]) == ({"soil": ["peat"]}, ["oak"])


def test_a_new_one_way_confusion_is_flagged_and_only_reviewed(learnt):
    moved = (CLEAN["label"] == "ash") & (CLEAN.index % 2 == 0)
    verdicts = distnoise.scan(CLEAN.assign(label=CLEAN["label"].mask(moved, "birch")), model=learnt).verdicts
    assert f1(verdicts["is_label_issue"], moved) > 0.9
    assert "relabel" not in set(verdicts["action"])


def decided(frame, truth, folder):
    distnoise.scan(frame, "label", out=folder)
    sheet = pd.read_excel(folder / "review.xlsx", dtype=str, engine="openpyxl").query("sampled == 'yes'")
    right = truth[sheet["row"].astype(int)].to_numpy()
    sheet.assign(decision=np.where(right == sheet["given_label"], "keep", right)).to_csv(
        folder / "done.csv", index=False
    )
    return distnoise.scan(frame, "label", decisions=folder / "done.csv", out=folder / "again").out


def test_the_model_keeps_its_calibration(tmp_path):
    frame, truth = borderline_table()
    model = decided(frame.drop(columns="n"), truth, tmp_path / "scan")
    batch, truth = borderline_table(600, seed=1)
    summary, rate = distnoise.scan(batch, model=model).summary, np.mean(batch["label"] != truth)
    assert summary["details"]["calibrated"]
    assert summary["estimated_noise_rate"] == pytest.approx(rate, abs=0.06)
    assert summary["noise_rate_range"][0] < rate < summary["noise_rate_range"][1]


def test_decisions_on_clean_history_do_not_hide_a_noisy_batch(tmp_path):
    result = distnoise.scan(BATCH, model=decided(HISTORY, HISTORY["label"], tmp_path / "scan"))
    assert f1(result.verdicts["is_label_issue"], WRONG) > 0.9
    assert not result.summary["details"]["calibrated"]
    assert not is_settled(result.summary | {"label_origin": "judged"})


def test_observed_outcomes_stay_as_they_are():
    learnt, batch = distnoise.scan(outcome_table(), "label", label_origin="observed"), outcome_table(300, seed=1)
    result = distnoise.scan(batch, model=learnt)
    assert result.summary["label_origin"] == "observed"
    assert distnoise.apply(result).equals(batch)


def test_a_column_that_hid_errors_does_not_hide_them_in_a_batch():
    def leaked(frame):
        return frame.assign(score=pd.factorize(frame["label"], sort=True)[0] + frame["shade"] / 5)

    result = distnoise.scan(leaked(BATCH), model=distnoise.scan(leaked(noisy_table(3000, gap=6)[0]), "label"))
    assert (result.verdicts["action"][WRONG] == "review").mean() > 0.7
    assert [own["column"] for own in result.summary["second_opinions"]] == ["score"]


def test_slices_of_a_batch_get_their_own_noise(learnt):
    batch = pd.concat([BATCH.assign(desk="A"), noisy_table(400, noise=0, gap=5, seed=2)[0].assign(desk="B")])
    assert "A" in distnoise.scan(batch, model=learnt, by="desk").summary["slices"]["desk"]["findings"][0]


def test_one_hot_labels_keep_their_form():
    def one_hot(frame):
        return frame.drop(columns="label").join(pd.get_dummies(frame["label"], dtype=int))

    learnt = distnoise.scan(one_hot(HISTORY), list(CLASSES[:3]))
    cleaned = distnoise.apply(distnoise.scan(one_hot(BATCH), model=learnt))
    assert (cleaned != one_hot(CLEAN)).any(axis=1).sum() < 5


def test_several_labels_are_judged():
    def two(frame):
        return frame.assign(tall=np.where(frame["height"] > 20, "yes", "no")).rename(columns={"label": "kind"})

    verdicts = distnoise.scan(two(BATCH), model=distnoise.scan(two(HISTORY), ["kind", "tall"])).verdicts
    assert f1(verdicts.query("label == 'kind'")["is_label_issue"], WRONG) > 0.9


def test_a_cluster_judges_as_one_process_does(learnt, start_cluster):
    with start_cluster(2) as client:
        lazy = distnoise.scan(dd.from_pandas(BATCH, npartitions=3), model=learnt.out, client=client)
        found = lazy.verdicts.compute(scheduler=client)
    expected = distnoise.scan(BATCH, model=learnt).verdicts
    assert found["action"].tolist() == expected["action"].tolist()
    assert found["noise_score"].to_numpy() == pytest.approx(expected["noise_score"].to_numpy(), abs=1e-4)


def test_sites_judge_their_batches_with_the_pooled_model(tmp_path):
    sites = {name: HISTORY[i * 1000 : (i + 1) * 1000] for i, name in enumerate("abc")}
    pooled = distnoise.scan(sites, "label", out=tmp_path / "pooled")
    result = distnoise.scan({"a": BATCH, "b": CLEAN.rename(columns=str.upper)}, model=pooled.out)
    assert f1(result.verdicts.loc["a", "is_label_issue"], WRONG) > 0.9
    assert not result.verdicts.loc["b", "is_label_issue"].any()
    assert result.summary["model"] == pooled.summary["job"]
    own = distnoise.scan(BATCH, model=tmp_path / "pooled" / "a" / pooled.summary["job"])
    assert own.verdicts["action"].tolist() == result.verdicts.loc["a", "action"].tolist()
    with pytest.raises(InputError, match="'girth', which site 'b' lacks"):
        distnoise.scan({"a": BATCH, "b": CLEAN.drop(columns="girth")}, model=pooled)


def test_a_pipeline_checks_and_cleans_a_batch(learnt, tmp_path):
    for name, frame in {"noisy": BATCH, "clean": CLEAN}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    noisy, clean = (
        run("scan", tmp_path / f"{name}.csv", "--model", learnt.out, "--out", tmp_path / name, "--max-noise", 0.05)
        for name in ("noisy", "clean")
    )
    assert (noisy.returncode, clean.returncode) == (3, 0)
    distnoise.apply(tmp_path / "noisy", tmp_path / "cleaned.csv")
    assert (pd.read_csv(tmp_path / "cleaned.csv")["label"] != CLEAN["label"]).sum() < 5
    with pytest.raises(InputError, match="itself judged by the model"):
        distnoise.scan(BATCH, model=tmp_path / "noisy")


def test_a_scan_does_not_replace_its_own_model(learnt):
    with pytest.raises(InputError, match="would replace the model"):
        distnoise.scan(BATCH, model=learnt.out, out=learnt.out)
    assert distnoise.scan(BATCH, model=learnt.out).summary["model"] == learnt.summary["job"]


def test_what_cannot_be_saved_or_read_says_so(learnt, tmp_path):
    distnoise.scan(BATCH, "label", method="cluster", out=tmp_path / "scan")
    with pytest.raises(InputError, match="the method cluster cannot be saved"):
        distnoise.scan(BATCH, model=tmp_path / "scan")
    with pytest.raises(InputError, match="no other method"):
        distnoise.scan(BATCH, model=learnt, method="cluster")
    with pytest.raises(InputError, match="holds no scan"):
        distnoise.scan(BATCH, model=tmp_path / "nothing")
    saved = learnt.model.to_bytes()
    for content, message in {
        saved[:-9]: "damaged",
        b"": "damaged",
        saved.replace(b"\n\x01", b"\n\x09", 1): "newer",
    }.items():
        (tmp_path / "model.bin").write_bytes(content)
        with pytest.raises(InputError, match=message):
            distnoise.scan(BATCH, model=tmp_path / "model.bin")


def test_the_filter_predicts():
    X, y = HISTORY.drop(columns="label"), HISTORY["label"]
    for train, new in (
        (X, CLEAN[X.columns]),
        (X.to_numpy()[:, :3].astype(float), CLEAN.to_numpy()[:, :3].astype(float)),
    ):
        fitted = distnoise.CommitteeFilter(class_probabilities=True).fit(train, y)
        assert np.mean(fitted.predict(new) == CLEAN["label"]) > 0.97
        assert fitted.predict_proba(train) == pytest.approx(fitted.verdicts_[VOTES].to_numpy(), abs=1e-6)


def test_the_filter_predicts_whole_numbers_and_leaves_room_for_tiny_classes():
    y = np.r_[[7, 7], pd.factorize(HISTORY["label"][2:], sort=True)[0] * 5]
    fitted = distnoise.CommitteeFilter().fit(X := HISTORY.drop(columns="label"), y, groups=HISTORY.index // 2)
    assert fitted.classes_.tolist() == [0, 5, 7, 10]
    assert not fitted.predict_proba(X[:50])[:, 2].any()
    assert np.mean(fitted.predict(X) == y) > 0.97


def test_dates_that_fit_both_orders_are_asked_about_where_they_decide():
    months = HISTORY["label"].map({"ash": 1, "birch": 2, "cedar": 3}) + HISTORY.index % 4 * 3
    history = HISTORY[["shade", "label"]].assign(day=[f"{1 + i % 27:02}/{m:02}/2025" for i, m in enumerate(months)])
    learnt, batch = distnoise.scan(history, "label"), history[history.index % 27 < 12]
    with pytest.raises(InputError, match="--date-order"):
        distnoise.scan(batch, model=learnt)
    assert distnoise.scan(batch, model=learnt, date_order="day-first").summary["flagged"] == 0


@pytest.mark.parametrize("spelling", [bool, float, lambda own: f"{own}.0"])
def test_a_class_is_known_however_it_is_saved(spelling):
    history, batch = (own.assign(label=(own["label"] == "ash") * 1) for own in (HISTORY, BATCH))
    learnt = distnoise.scan(history, "label")
    expected, found = (
        distnoise.scan(own, model=learnt) for own in (batch, batch.assign(label=batch["label"].map(spelling)))
    )
    assert found.verdicts["action"].equals(expected.verdicts["action"])
    assert distnoise.apply(found)["label"].equals(distnoise.apply(expected)["label"].map(spelling))


@pytest.mark.parametrize("kind", [int, bool])
def test_a_class_that_the_column_cannot_hold_is_named_and_only_reviewed(kind):
    names = {"ash": "0", "birch": "1", "cedar": "other"}
    learnt = distnoise.scan(HISTORY.assign(label=HISTORY["label"].map(names)), "label")
    batch = BATCH.query("label != 'cedar'").assign(label=lambda own: (own["label"] == "birch").astype(kind))
    verdicts = distnoise.scan(batch, model=learnt).verdicts[CLEAN["label"][batch.index] == "cedar"]
    assert set(verdicts["action"]) == {"review"}
    assert verdicts["reason"].str.endswith("cannot hold other").all()


def test_rows_without_labels_get_predictions(learnt):
    result = distnoise.scan(CLEAN.assign(label=None), model=learnt)
    assert np.mean(result.verdicts["predicted_label"] == CLEAN["label"]) > 0.97
    assert result.summary["noise_rate_range"] is None


def test_an_enum_is_widened_for_a_class_that_it_lacks(learnt):
    import polars as pl

    batch = BATCH.query("label != 'cedar'")
    frame = pl.from_pandas(batch).with_columns(pl.col("label").cast(pl.Enum(["ash", "birch"])))
    cleaned = distnoise.apply(distnoise.scan(frame, model=learnt), accept="flagged")["label"]
    assert np.mean(cleaned.to_numpy() == CLEAN["label"][batch.index]) > 0.97


def test_a_row_with_a_new_tag_is_left_alone():
    def tagged(frame, separator):
        return frame.assign(label=frame["label"] + np.where(frame["shade"] > 0.5, f"{separator}shaded", ""))

    learnt, batch = distnoise.scan(tagged(HISTORY, ";"), "label"), tagged(CLEAN, "|")
    batch.loc[:11, "label"] = "oak"
    result = distnoise.scan(batch, model=learnt)
    assert any("does not know the tag 'oak'" in own for own in result.summary["warnings"])
    assert (distnoise.apply(result)["label"] != batch["label"]).sum() <= 1


def test_a_batchs_numbers_are_read_with_its_own_marks():
    def priced(frame):
        return frame.assign(label=(frame["girth"] * 12 + frame["height"] + frame["shade"] * 20).round(2))

    learnt, batch = distnoise.scan(priced(HISTORY), "label"), priced(CLEAN)
    spelt = batch["label"].map("{:,.0f} €".format).str.replace(",", ".")
    assert distnoise.scan(batch.assign(label=spelt), model=learnt).summary["flagged"] <= 2
    assert (
        "unit changed" in distnoise.scan(batch.assign(label=batch["label"] * 100), model=learnt).summary["warnings"][-1]
    )


def test_the_filter_predicts_from_any_container_and_with_probabilities():
    from scipy import sparse

    X, y = HISTORY.drop(columns=["label", "soil"]), HISTORY["label"]
    containers = [X, X.to_numpy(), sparse.csr_matrix(X)]
    for fitted in (distnoise.CommitteeFilter().fit(own, y) for own in containers[1:]):
        assert fitted.predict_proba(containers[1]) == pytest.approx(fitted.predict_proba(containers[2]))
    brought = distnoise.CommitteeFilter().fit(X, y).predict_proba(X)
    assert np.mean(distnoise.CommitteeFilter().fit(X, y, pred_probs=brought).predict(X, pred_probs=brought) == y) > 0.97
