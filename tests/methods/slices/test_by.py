import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import distnoise
from distnoise.cli import app
from distnoise.errors import InputError
from tests.scans import AWKWARD
from tests.tables import CLASSES, f1, noisy_table

ROWS = 2400
HOURS = pd.date_range("2024-01-01", periods=ROWS, freq="h")


def careless_desk():
    frame, _ = noisy_table(ROWS, noise=0, gap=6)
    random, true = np.random.default_rng(1), frame["label"].copy()
    frame["desk"] = random.choice(list("ABCDE"), ROWS)
    frame["label"] = true.where(frame["desk"] != "A", random.choice(CLASSES[:3], ROWS))
    return frame, frame["label"] != true


def merged_since_march_15():
    frame, _ = noisy_table(ROWS, noise=0, gap=6)
    wrong = (pd.Timestamp("2024-03-15") <= HOURS) & (frame["label"] == "cedar")
    return frame.assign(created=HOURS, label=frame["label"].mask(wrong, "birch")), wrong


def test_a_careless_desk_is_found_and_named():
    frame, wrong = careless_desk()
    result = distnoise.scan(frame, "label", by="desk")
    about = result.summary["slices"]["desk"]
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.95
    assert [own["name"] for own in about["slices"] if own["stands_out"]] == ["A"]
    assert {own["name"]: own["rows"] for own in about["slices"]} == frame["desk"].value_counts().to_dict()
    rate = about["slices"][0]["estimated_noise_rate"]
    assert rate == pytest.approx(wrong[frame["desk"] == "A"].mean(), abs=0.04)
    assert about["findings"] == [f"desk A: {rate:.0%} wrong, the others under 1%"]
    assert result.verdicts["reason"][wrong].str.endswith("desk A").mean() > 0.9


@pytest.mark.parametrize("spell", [lambda dates: dates, lambda dates: dates.dt.strftime("%Y-%m-%d")])
def test_a_class_recorded_as_another_is_dated_and_only_reviewed(spell):
    frame, wrong = merged_since_march_15()
    result = distnoise.scan(frame.assign(created=spell(frame["created"])), "label", by="created")
    about = result.summary["slices"]["created"]
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.95
    assert about["findings"][0].startswith("created since 2024-03-15, cedar is labelled birch: ")
    assert sum(step["rows"] for step in about["timeline"]) == ROWS
    assert not (result.verdicts["action"][wrong] == "relabel").any()


def test_of_several_columns_only_the_one_with_the_errors_is_blamed():
    frame, wrong = careless_desk()
    frame["weight"] = np.random.default_rng(2).normal(size=ROWS)
    frame.loc[::9, "weight"] = np.nan
    result = distnoise.scan(frame, "label", by=["weight", "desk"], ignore="desk")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.95
    ranges = result.summary["slices"]["weight"]["slices"]
    assert [(own["name"], own["stands_out"]) for own in ranges] == [("(empty)", False), ("throughout", False)]


@pytest.mark.parametrize("gap", [1.5, 3, 6])
@pytest.mark.parametrize("column", ["desk", "created"])
def test_class_shares_that_truly_differ_are_not_noise(gap, column):
    frame, _ = noisy_table(ROWS, noise=0, gap=gap)
    place = frame["label"].map({"ash": 0, "birch": 1, "cedar": 2}) + np.random.default_rng(3).normal(0, 0.6, ROWS)
    frame = frame.iloc[np.argsort(place)]
    frame[column] = HOURS if column == "created" else np.repeat(list("ABCD"), ROWS // 4)
    summary = distnoise.scan(frame, "label", by=column).summary
    assert not any(own["stands_out"] for own in summary["slices"][column]["slices"])
    assert summary["actions"]["relabel"] <= 2


def test_another_method_reports_its_flags_by_period():
    frame, _ = careless_desk()
    frame = frame.sort_values("desk").drop(columns="desk").assign(created=HOURS)
    result = distnoise.scan(frame, "label", by="created", method="classification")
    first, *_ = periods = result.summary["slices"]["created"]["slices"]
    assert first["stands_out"]
    assert first["name"].startswith("before 2024-01-2")
    assert sum(own["flagged"] for own in periods) == result.summary["flagged"]


def test_files_are_slices_and_their_names_stay_text(tmp_path):
    frame, _ = careless_desk()
    frame["who"] = frame["desk"].map(dict(zip("ABCDE", AWKWARD[1:], strict=True)))
    (tmp_path / "data").mkdir()
    for desk, part in frame.groupby("desk"):
        part.drop(columns="desk").assign(at=HOURS[: len(part)]).to_csv(tmp_path / f"data/{desk}.csv", index=False)
    words = ["scan", str(tmp_path / "data"), "--label", "label", "--out", str(tmp_path / "scan")]
    printed = CliRunner().invoke(app, [*words, "--by", "source", "--by", "who", "--by", "at"]).output
    assert "A.csv: 6" in printed
    page = (tmp_path / "scan/report.html").read_text()
    assert page.count("<svg") == 1
    assert "&lt;script&gt;window.ran" in page
    assert AWKWARD[1] not in page
    assert "<img" not in page


def test_a_cluster_finds_what_one_process_does(start_cluster, tmp_path):
    frame, wrong = merged_since_march_15()
    lazy = dd.from_pandas(pd.concat([frame, frame[:30]], ignore_index=True), npartitions=3)
    alone = distnoise.scan(lazy, "label", by="created").summary
    with start_cluster(2) as client:
        spread = distnoise.scan(lazy, "label", by="created", client=client, out=tmp_path / "scan").summary
        unwritten = distnoise.scan(lazy, "label", by="created", client=client).summary
    assert (spread["slices"], spread["duplicates"]) == (alone["slices"], alone["duplicates"])
    assert spread["duplicates"]["sets"] == 30
    assert spread["slices"]["created"]["slices"][-1]["rows"] > 0.8 * 3 * wrong.sum()
    assert unwritten["duplicates"] is None


@pytest.mark.parametrize(
    ("by", "message"),
    [("dsk", "desk"), ("label", "names the label column"), ("source", "not read from files"), ("name", "occurs twice")],
)
def test_a_column_without_slices_is_refused(by, message):
    frame = careless_desk()[0].assign(name=[f"n{row}" for row in range(ROWS)])
    with pytest.raises(InputError, match=message):
        distnoise.scan(frame, "label", by=by)


def test_sites_refuse_slices():
    frame, _ = careless_desk()
    with pytest.raises(InputError, match="--by does not work across sites"):
        distnoise.scan({"north": frame[::2], "south": frame[1::2]}, "label", by="desk")
