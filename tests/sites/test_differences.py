"""Sites that differ: in names, in units, in their people, or in how careful they are."""

import pandas as pd
import pytest
from typer.testing import CliRunner

import distnoise
from benchmarks.patients import patients
from benchmarks.sites import MISMATCHES
from distnoise.cli import app
from tests.tables import f1, noisy_table

ALIKE = {site: patients(rows, rows)[0] for site, rows in {"a": 700, "b": 1500, "c": 600}.items()}
OWN_WORDS = distnoise.Policy(
    rename={"Dx": "label", "BP": "pressure"}, values={"Dx": {"T2DM": "diabetes"}, "SEX": {"M": "male", "F": "female"}}
)


def in_own_words(frame):
    frame = MISMATCHES["header case"](MISMATCHES["M/male"](MISMATCHES["T2DM/diabetes"](frame)))
    return frame.rename(columns={"LABEL": "Dx", "PRESSURE": "BP"})


@pytest.mark.parametrize(
    ("mismatch", "message"),
    [
        ("pounds", "column 'weight', site 'b' has numbers of another size"),
        ("mmol/L", "column 'glucose', site 'b' has numbers of another size"),
        ("M/male", "column 'sex', site 'b' has none of the other sites' values"),
        ("T2DM/diabetes", "column 'label', site 'a', 'c' has 'diabetes' where site 'b' has 'T2DM'"),
    ],
)
def test_a_plain_mismatch_stops_the_job_and_names_site_and_column(mismatch, message):
    with pytest.raises(distnoise.InputError, match=message):
        distnoise.scan(ALIKE | {"b": MISMATCHES[mismatch](ALIKE["b"])}, "label")


def test_class_names_are_matched_though_the_sites_people_differ_too():
    with pytest.raises(distnoise.InputError, match="site 'a' has 'diabetes' where site 'b' has 'T2DM'"):
        distnoise.scan({"a": patients(900, 0, treated=0.5)[0], "b": MISMATCHES["T2DM/diabetes"](ALIKE["b"])}, "label")


def test_a_class_of_its_own_at_each_site_only_warns():
    frame = noisy_table(1600, classes=4, noise=0)[0]
    sites = {"a": frame[:800].query("label != 'ash'"), "b": frame[800:].query("label != 'birch'")}
    assert any("If they mean the same" in text for text in distnoise.scan(sites, "label").summary["warnings"])


@pytest.mark.parametrize("mismatch", ["pounds", "M/male", "T2DM/diabetes"])
def test_a_listener_is_compared_too(mismatch):
    with pytest.raises(distnoise.InputError, match=r"disagree.*site 'small'"):
        distnoise.scan({"a": ALIKE["a"], "small": MISMATCHES[mismatch](ALIKE["c"][:80])}, "label")


def test_an_owner_can_vouch_for_a_difference_and_local_levels_only_warn():
    children = ALIKE["b"].assign(age=ALIKE["b"]["age"] // 6, ward="kids " + ALIKE["b"]["ward"])
    with pytest.raises(distnoise.InputError, match=r"column 'age'.*`differs`"):
        distnoise.scan(ALIKE | {"b": children}, "label")
    result = distnoise.scan(ALIKE | {"b": children}, "label", policy={"b": distnoise.Policy(differs=["age"])})
    assert any(text.startswith("In the column 'ward', site 'b'") for text in result.summary["warnings"])


def test_sites_that_each_hold_other_classes_are_no_mismatch():
    frame = patients(2400, 0, noise=0)[0]
    assert distnoise.scan(dict(list(frame.groupby("label"))), "label").summary["classes"] == sorted(set(frame["label"]))


def test_renamed_columns_and_mapped_values_give_the_same_verdicts_in_the_sites_own_words():
    expected = distnoise.scan(ALIKE, "label")
    result = distnoise.scan(ALIKE | {"b": in_own_words(ALIKE["b"])}, "label", policy={"b": OWN_WORDS})
    assert result.summary | {"job": ""} == expected.summary | {"job": ""}
    assert result.verdicts["noise_score"].equals(expected.verdicts["noise_score"])
    cleaned = distnoise.apply(result)["b"]
    pd.testing.assert_frame_equal(cleaned, in_own_words(distnoise.apply(expected)["b"]))
    assert not cleaned["Dx"].equals(in_own_words(ALIKE["b"])["Dx"])


@pytest.mark.parametrize("method", ["committee", "cnc-nos", "partitioning"])
def test_a_different_but_right_site_is_reviewed_and_a_careless_one_stands_out(method):
    (treated, wrong), (careless, _) = patients(800, 1, treated=0.5), patients(800, 2, noise=0.25)
    result = distnoise.scan(ALIKE | {"treated": treated, "careless": careless}, "label", method=method)
    sites, actions = result.summary["sites"], result.verdicts.loc["treated", "action"]
    assert [site for site, own in sites.items() if own["differs"]] == ["treated"]
    assert set(actions) == {"keep", "review"}
    assert sites["treated"]["estimated_noise_rate"] == pytest.approx(wrong.mean(), abs=0.04)
    assert sites["treated"]["noise_rate_range"][1] > 0.1
    assert sites["careless"]["estimated_noise_rate"] > 0.17 > 2 * sites["a"]["estimated_noise_rate"]


def test_no_site_has_a_rate_where_nothing_was_judged():
    shuffled = {
        site: own.assign(label=own["label"].sample(frac=1, random_state=0).to_numpy()) for site, own in ALIKE.items()
    }
    told = distnoise.scan(shuffled, "label").summary["sites"].values()
    assert [(own["estimated_noise_rate"], own["noise_rate_range"]) for own in told] == [(None, None)] * 3


def test_the_owners_check_shows_the_offer_in_the_shared_words(tmp_path):
    frame = in_own_words(ALIKE["c"]).assign(person=[row // 2 for row in range(600)])
    frame.loc[:5, "WARD"] = "zqrare"
    frame.to_csv(tmp_path / "c.csv", index=False)
    (tmp_path / "policy.toml").write_text('[rename]\nDx = "label"\n[values.Dx]\nT2DM = "diabetes"\nHTN = "x"\n')
    offer = ["--data", f"ill={tmp_path / 'c.csv'}", "--label", "Dx", "--policy", str(tmp_path / "policy.toml")]
    shown = CliRunner().invoke(app, ["site", "--check", *offer, "--group", "person"], catch_exceptions=False).output
    assert "600 rows, of 300 people" in shown
    assert "Otherwise it only listens" in shown
    assert "label 'label' (here 'Dx'): values 'healthy', 'diabetes', 'hypertension'; the policy maps 'HTN'" in shown
    assert ("1 rare value would stay here" in shown, "zqrare" in shown) == (True, False)
    assert "Never offered: 'person'." in shown


@pytest.mark.parametrize("rows", [200, 700])
def test_codes_close_numbers_wrapped_labels_and_marks_for_no_label_work_at_sites(rows):
    def table(seed):
        frame, wrong = patients(rows, seed, noise=0.1, gap=5)
        codes = frame["ward"].factorize(sort=True)[0] * 1000 + frame.index % 12 * 7
        frame = frame.assign(code=pd.Categorical(codes), glucose=frame["glucose"] + 1e10)
        labels = frame["label"].mask(frame.index % 20 == 0, "pending")
        return frame.assign(label=[[label] for label in labels], person=frame.index), wrong & (labels != "pending")

    (a, wrong), (b, _) = table(0), table(1)
    result = distnoise.scan({"a": a, "b": b.rename(columns=str.upper)}, "label", unlabelled="pending", group="person")
    assert result.summary["ignored_columns"] == {}
    assert (result.verdicts.loc["b", "reason"] == "no label was given").sum() == rows / 20
    assert f1(result.verdicts.loc["a", "is_label_issue"], wrong) > 0.75
