import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

import distnoise
from distnoise.cli import app
from distnoise.engine import catalogue
from distnoise.engine.messages import Fact
from distnoise.votes import options
from distnoise.votes.ballots import Gathering
from distnoise.votes.judge import VoteJudge
from tests.scans import AWKWARD, decide, read_review
from tests.tables import noisy_table
from tests.votes.crowd import ACCURACY, FEATURES, NAMED, by_column, crowd

VOTES, TRUTH = crowd()
BARE = VOTES.drop(columns=FEATURES)
WRONG = VOTES["label"] != TRUTH


@pytest.fixture(scope="module")
def result():
    return distnoise.scan(VOTES, "label", **NAMED)


@pytest.fixture(scope="module")
def bare():
    return distnoise.scan(BARE, "label", **NAMED)


def test_votes_beat_the_majority_and_features_help_further(result, bare):
    majority = VOTES.groupby("tree")["label"].transform(lambda own: own.mode()[0])
    by_majority, by_votes, by_all = (
        np.mean(own == TRUTH)
        for own in (majority, bare.verdicts["consensus_label"], result.verdicts["consensus_label"])
    )
    assert by_majority + 0.02 < by_votes < by_all
    assert bare.summary["warnings"] == []
    for own in (result, bare):
        assert own.summary["label_origin"] == "judged"
        assert np.mean(own.verdicts["is_label_issue"] != WRONG) < 0.06
        assert own.summary["noise_rate_range"][0] <= WRONG.mean() <= own.summary["noise_rate_range"][1]
        assert own.verdicts.groupby("tree")[["consensus_label", "consensus_probability"]].nunique().max().max() == 1
        relabelled = own.verdicts["action"] == "relabel"
        assert relabelled.sum() > 20
        assert np.mean(own.verdicts["predicted_label"][relabelled] == TRUTH[relabelled]) > 0.95


def test_the_summary_names_poor_annotators_their_habits_and_doubtful_items(result):
    entries = {own["annotator"]: own for own in result.summary["annotators"]}
    assert list(entries)[:2] == ["guesser", "mixer"]
    for name, accuracy in (~WRONG).groupby(VOTES["who"]).mean().items():
        assert entries[name]["quality_range"][0] <= accuracy <= entries[name]["quality_range"][1]
    habit = entries["mixer"]["typical_confusion"]
    assert (habit["true"], habit["given"], habit["share"]) == ("cedar", "birch", pytest.approx(0.8, abs=0.15))
    listed = result.verdicts["tree"].isin([own["item"] for own in result.summary["items_worth_a_vote"][:30]])
    mistaken = result.verdicts["consensus_label"] != TRUTH
    assert mistaken[listed].mean() > 5 * mistaken[~listed].mean()


def test_neither_column_is_evidence_and_an_items_votes_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    items = pd.DataFrame({"x": random.random(300), "y": random.random(300), "label": random.choice(["a", "b"], 300)})
    votes = items.loc[items.index.repeat(5)].reset_index(names="tree")
    # Each annotator gives one class only, and the features are noise that tells one item from another.
    votes["who"] = votes["label"] + (votes.index % 5).astype(str)
    votes["x"] += random.normal(0, 0.001, len(votes))
    votes["z"] = random.random(len(votes))
    assert distnoise.scan(votes, "label", **NAMED).summary["warnings"] == [
        "The other columns say too little about the label, so only the votes were weighed."
    ]


def test_naming_the_annotator_of_a_single_vote_ranks_errors_better():
    votes, truth = crowd(1500, each=1, gap=2)
    plain = distnoise.scan(votes, "label", ignore=["who", "tree"], label_origin="judged").verdicts
    named = distnoise.scan(votes, "label", ignore="tree", annotator="who")
    before, after = (
        average_precision_score(votes["label"] != truth, own["noise_score"]) for own in (plain, named.verdicts)
    )
    assert after > before + 0.05
    assert named.summary["annotators"][0]["annotator"] == "guesser"
    assert not distnoise.scan(votes[["who", "label"]], "label", annotator="who").summary["judged"]


def test_right_labels_stay_and_single_votes_in_overlapping_classes_are_never_relabelled():
    clean = noisy_table(900, noise=0, gap=6)[0].assign(who=np.arange(900) % 7)
    assert distnoise.scan(clean, "label", annotator="who").summary["flagged"] <= 5
    overlapping = noisy_table(900, noise=0, gap=1.2)[0].assign(who=np.arange(900) % 7)
    assert distnoise.scan(overlapping, "label", annotator="who").summary["actions"]["relabel"] == 0
    unanimous = distnoise.scan(VOTES.assign(label=TRUTH), "label", **NAMED).summary
    assert (unanimous["flagged"], unanimous["noise_rate_range"][0]) == (0, 0)
    observed = distnoise.scan(BARE, "label", label_origin="observed", **NAMED).summary
    assert observed["actions"]["relabel"] == 0
    assert observed["estimated_noise_rate"] == pytest.approx(observed["noise_rate_range"][0], abs=0.005)


def test_a_column_for_each_annotator_gives_what_a_row_for_each_vote_gives(bare, result, tmp_path):
    wide = by_column(BARE).assign(absent=np.nan)
    found = distnoise.scan(wide, annotator=[*ACCURACY, "absent"], id="tree")
    cast = found.verdicts.dropna(subset="given_label").set_index(["tree", "label"]).sort_index()
    expected = bare.verdicts.set_index(["tree", "who"]).sort_index()
    for name in ("given_label", "consensus_label", "action"):
        assert cast[name].tolist() == expected[name].tolist()
    assert np.allclose(cast["noise_score"], expected["noise_score"], atol=1e-6)
    assert found.summary["annotators"] == bare.summary["annotators"]
    assert found.summary["noise_rate_range"] == pytest.approx(bare.summary["noise_rate_range"], abs=1e-5)

    by_column(VOTES).to_csv(tmp_path / "wide.csv", index=False)
    helped = distnoise.scan(tmp_path / "wide.csv", annotator=list(ACCURACY), id="tree", out=tmp_path / "scan").verdicts
    right = helped["consensus_label"] == helped["tree"].map(dict(zip(VOTES["tree"], TRUTH, strict=True)))
    assert right.mean() > np.mean(bare.verdicts["consensus_label"] == TRUTH)
    assert (
        distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")["relabelled"]
        == sum(helped["action"] == "relabel")
        > 0
    )


def test_a_column_for_each_annotator_gives_a_table_of_the_consensus(bare, tmp_path):
    wide, expected = by_column(BARE), bare.verdicts.groupby("tree")["consensus_label"].first()
    frame = distnoise.apply(distnoise.scan(wide.assign(a=np.nan), annotator=["a", *ACCURACY], id="tree"), per_item=True)
    assert frame["tree"].tolist() == wide["tree"].tolist()
    assert frame["consensus_label"].tolist() == expected[frame["tree"]].tolist()

    wide.to_csv(tmp_path / "wide.csv", index=False)
    distnoise.scan(tmp_path / "wide.csv", annotator=list(ACCURACY), id="tree", out=tmp_path / "scan")
    distnoise.apply(tmp_path / "scan", tmp_path / "items.csv", per_item=True)
    assert pd.read_csv(tmp_path / "items.csv")["consensus_label"].tolist() == frame["consensus_label"].tolist()
    sheet = read_review(tmp_path / "scan/review.xlsx").drop_duplicates("row", keep=False).iloc[0]
    assert sheet["given_label"] != expected[sheet["tree"]]
    decide(tmp_path / "scan/review.xlsx", {sheet["row"]: "keep"})
    distnoise.apply(tmp_path / "scan", tmp_path / "items.csv", per_item=True)
    assert pd.read_csv(tmp_path / "items.csv")["consensus_label"][sheet["row"]] == sheet["given_label"]
    with pytest.raises(distnoise.InputError, match="would replace the input"):
        distnoise.apply(tmp_path / "scan", tmp_path / "wide.csv", per_item=True)


def test_single_votes_still_get_a_second_opinion():
    frame, wrong = noisy_table(3000, noise=0.12, gap=6)
    leak = frame["label"].map({"ash": 0, "birch": 1, "cedar": 2}) + np.random.default_rng(1).normal(0, 0.1, 3000)
    found = distnoise.scan(frame.assign(leak=leak, who=frame.index % 5), "label", annotator="who")
    assert [own["column"] for own in found.summary["second_opinions"]] == ["leak"]
    assert np.mean(found.verdicts["action"][wrong] != "keep") > 0.8


def test_an_items_votes_may_lie_in_several_files_or_partitions_and_on_a_cluster(result, bare, start_cluster, tmp_path):
    for part in range(3):
        VOTES[part * 400 : (part + 1) * 400].to_parquet(tmp_path / f"{part}.parquet", index=False)
    shared = ["consensus_label", "consensus_probability", "noise_score", "action", "reason", "item_number"]

    def verdicts(data, **where):
        found = distnoise.scan(data, "label", **NAMED, **where).verdicts
        return (found.compute(scheduler="sync") if hasattr(found, "compute") else found)[shared].to_numpy().tolist()

    lazy, lazy_bare = (dd.from_pandas(own, npartitions=4) for own in (VOTES, BARE))
    assert verdicts(tmp_path) == result.verdicts[shared].to_numpy().tolist()
    assert verdicts(lazy_bare) == bare.verdicts[shared].to_numpy().tolist()
    with start_cluster(2) as client:
        for data in (tmp_path, lazy, lazy_bare):
            assert verdicts(data, client=client) == verdicts(data)


def test_votes_as_people_type_them(bare):
    typed = BARE.copy()
    typed.loc[5::7, "who"] = typed["who"].str.upper() + " "
    again = distnoise.scan(pd.concat([typed, typed[:50]], ignore_index=True), "label", id="tree", **NAMED)
    assert np.allclose(again.verdicts["noise_score"][: len(BARE)], bare.verdicts["noise_score"])
    assert again.summary["warnings"] == [
        "Votes that repeat their annotator's label for the same item were counted once: 50."
    ]

    gaps = VOTES.assign(label=VOTES["label"].map({"ash": 1, "birch": 2, "cedar": 3}).astype("Int64"))
    gaps.loc[:9, "tree"], gaps.loc[10:19, "who"], gaps.loc[20:29, "label"], gaps.loc[30, "label"] = None, None, None, 7
    found = distnoise.scan(gaps, "label", **NAMED)
    assert found.summary["items"] == 410
    assert [own["votes"] for own in found.summary["annotators"] if own["annotator"] is None] == [10]
    assert found.verdicts["noise_score"][20:30].isna().all()
    assert set(found.verdicts["consensus_label"]) == {1, 2, 3}
    assert found.verdicts["is_label_issue"][30]
    assert distnoise.scan(BARE.drop(columns="who"), "label", item="tree").summary["annotators"] == []


def test_a_decision_or_a_trusted_vote_settles_its_item(tmp_path):
    BARE.to_csv(tmp_path / "votes.csv", index=False)
    first = distnoise.scan(tmp_path / "votes.csv", "label", out=tmp_path / "scan", **NAMED).verdicts
    row = read_review(tmp_path / "scan/review.xlsx")["row"][0]
    item, label = BARE["tree"] == BARE["tree"][row], BARE["label"][row]
    assert first["consensus_label"][row] != label
    sheet = decide(tmp_path / "scan/review.xlsx", {row: "keep"})
    decided = distnoise.scan(tmp_path / "votes.csv", "label", decisions=sheet, **NAMED).verdicts
    trusted = distnoise.scan(BARE.assign(gold=BARE.index == row), "label", trusted="gold", **NAMED).verdicts
    for own in (decided[item], trusted[item]):
        assert set(own["consensus_label"]) == {label}
        assert own["action"].tolist() == np.where(own["given_label"] == label, "keep", "relabel").tolist()
    distnoise.apply(tmp_path / "scan", tmp_path / "items.csv", per_item=True)
    assert pd.read_csv(tmp_path / "items.csv").set_index("tree")["label"][BARE["tree"][row]] == label


def test_the_sampled_decisions_calibrate(tmp_path):
    distnoise.scan(VOTES, "label", out=tmp_path, **NAMED)
    rows = read_review(tmp_path / "review.xlsx").query("sampled == 'yes'")["row"]
    sheet = decide(tmp_path / "review.xlsx", TRUTH[rows].to_dict())
    found = distnoise.scan(VOTES, "label", decisions=sheet, **NAMED)
    assert found.summary["measured"]["calibrated"]
    assert found.summary["estimated_noise_rate"] == pytest.approx(WRONG.mean(), abs=0.04)
    assert np.mean(found.verdicts["is_label_issue"] != WRONG) < 0.04


def test_apply_gives_one_row_for_each_item(result):
    lazy = distnoise.scan(dd.from_pandas(BARE, npartitions=3), "label", **NAMED)
    for scan, items, verdicts in [
        (result, distnoise.apply(result, per_item=True, accept="flagged"), result.verdicts),
        (lazy, distnoise.apply(lazy, per_item=True, accept="flagged").compute(), lazy.verdicts.compute()),
    ]:
        assert len(items) == scan.summary["items"] == items["tree"].nunique()
        assert items["label"].tolist() == verdicts["consensus_label"][items.index].tolist()
    with pytest.raises(distnoise.InputError, match="--per-item takes a scan with --item"):
        distnoise.apply(distnoise.scan(noisy_table()[0], "label"), per_item=True)


def test_the_terminal_and_the_report_show_annotators_and_items_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BARE.replace({"guesser": AWKWARD[1], "mixer": AWKWARD[5]}).to_csv("votes.csv", index=False)
    command = ["scan", "votes.csv", "--label", "label", "--annotator", "who", "--item", "tree", "--out", "scan"]
    shown, page = CliRunner().invoke(app, command).output, (tmp_path / "scan/report.html").read_text()
    for text in (shown, page):
        assert "of cedar labelled birch" in text
        assert "worth another vote" in text
    assert "\x1b[31m" not in shown
    assert AWKWARD[1] not in page
    assert len(json.loads(CliRunner().invoke(app, [*command, "--json"]).output)["annotators"]) == 6
    assert CliRunner().invoke(app, ["apply", "scan", "--out", "items.csv", "--per-item"]).exit_code == 0
    assert len(pd.read_csv("items.csv")) == 400


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        ({"north": VOTES, "south": VOTES}, NAMED, "do not work across sites"),
        (VOTES, {"annotator": "whom"}, "annotator column 'whom' is not in the table"),
        (VOTES, {"annotator": ["who", "soil"]}, "no --label"),
        (VOTES, {"annotator": "who", "item": "who"}, "different columns"),
        (VOTES, {"item": "tree", "method": "partitioning"}, "committee only"),
        (VOTES, {"item": "tree", "group": "who"}, "several groups"),
    ],
)
def test_what_cannot_work_is_refused(data, given, message):
    with pytest.raises(distnoise.InputError, match=message):
        distnoise.scan(data, "label", **given)


def test_too_many_votes_are_refused_before_any_round(monkeypatch):
    monkeypatch.setattr(options, "MOST_VOTES", 1000)
    stages = []
    with pytest.raises(distnoise.InputError, match="1,200 votes, empty ones included, and the limit is 1,000"):
        distnoise.scan(VOTES, "label", progress=lambda stage, _: stages.append(stage), **NAMED)
    assert stages == ["open"]


def test_a_site_cannot_be_sent_a_fact_about_single_votes():
    assert not {Gathering, VoteJudge} & set(catalogue.built_in_subclasses(Fact))
