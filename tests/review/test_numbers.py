"""The review loop for labels that are numbers."""

from decimal import Decimal

import pandas as pd
import pytest

import distnoise
from distnoise import InputError
from tests.houses import houses, true_houses
from tests.scans import decide, read_log, read_review, scanned

TO_GERMAN = str.maketrans(",.", ".,")


def spelt(spell, rows=200):
    frame, _ = houses(rows)
    return frame.assign(label=frame["label"].map(spell))


@pytest.mark.parametrize(
    ("spell", "typed", "written"),
    [
        ("{:.0f}".format, "1490", "1490"),
        ("{:.2f}".format, "1490,5", "1490.50"),
        (lambda price: f"{price:.1f}".replace(".", ","), "1490.5", "1490,5"),
        (lambda price: f"{price:,.2f} €".translate(TO_GERMAN), "1490,5", "1.490,50 €"),
        (lambda price: f"{price:,.0f} €".translate(TO_GERMAN), "1490", "1.490 €"),
        ("${:,.2f}".format, "1490.5", "$1,490.50"),
        ("{:.1f} kg".format, "1490500 g", "1490.5 kg"),
    ],
)
def test_a_new_number_is_spelt_like_the_old_one_and_no_other_changes(tmp_path, spell, typed, written):
    spelt(spell).to_csv(tmp_path / "data.csv", sep=";", index=False)
    verdicts = distnoise.scan(tmp_path / "data.csv", "label", out=tmp_path / "scan").verdicts
    assert verdicts["is_label_issue"][:4].all()
    decide(tmp_path / "scan/review.xlsx", {0: typed, 1: "accept", 2: "keep"})
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    before, after = (pd.read_csv(tmp_path / name, sep=";", dtype=str) for name in ("data.csv", "clean.csv"))
    assert after["label"][:2].tolist() == [written, spell(round(houses(200)[0]["label"][1] / 10, 2))]
    assert after[2:].equals(before[2:])


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx", "jsonl"])
def test_whole_numbers_stay_whole_in_every_format(tmp_path, suffix):
    frame, source, out = spelt(round), tmp_path / f"data.{suffix}", tmp_path / f"clean.{suffix}"
    name = {"xlsx": "excel", "jsonl": "json"}.get(suffix, suffix)
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {}
    getattr(frame, f"to_{name}")(source, **options, **{"index": False} if suffix == "xlsx" else {})
    result = distnoise.scan(source, "label", out=tmp_path / "scan")
    distnoise.apply(result, out, accept="flagged")
    labels = getattr(pd, f"read_{name}")(out, **{"engine": "openpyxl"} if suffix == "xlsx" else options)["label"]
    assert labels.dtype == "int64"
    assert labels.equals(frame["label"].mask(result.verdicts["is_label_issue"], result.verdicts["predicted_label"]))


@pytest.mark.parametrize("dtype", ["int16", "Int64", "float32", "category", "decimal", "object"])
def test_a_frame_keeps_its_type(dtype):
    frame = spelt(lambda price: Decimal(f"{price:.2f}") if dtype == "decimal" else round(price))
    frame["label"] = frame["label"].astype(object if dtype == "decimal" else dtype)
    if dtype == "object":
        frame.loc[9, "label"] = "?"
    labels = distnoise.apply(distnoise.scan(frame, "label"), accept="flagged")["label"]
    assert (labels.dtype.name, type(labels[0])) == (frame["label"].dtype.name, type(frame["label"][0]))
    assert float(labels[0]) == pytest.approx(true_houses(200)["label"][0], abs=1)


def test_a_decision_that_cannot_be_taken_as_typed_is_refused(tmp_path):
    scanned(tmp_path, spelt(round))
    for typed, cause in {"490.5": "holds whole numbers", "cheap": "or a number", "1.000": "could be 1 or 1000"}.items():
        sheet = decide(tmp_path / "scan/review.xlsx", {0: typed}, tmp_path / "typed.xlsx")
        with pytest.raises(InputError, match=cause):
            distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", sheet)


def test_decisions_calibrate_teach_and_follow_their_ids_but_change_no_other_number(tmp_path):
    (frame, wrong), true = houses(), true_houses()["label"]
    scanned(tmp_path, frame := frame.assign(ad=[f"ad{row}" for row in frame.index]), id="ad")
    sheet = read_review(tmp_path / "scan/review.xlsx")
    rows = sheet["row"][(sheet["sampled"] == "yes") | (sheet.index < 8)]
    decide(tmp_path / "scan/review.xlsx", {row: true[row] if wrong[row] else "keep" for row in rows})
    measured = distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")["measured"]
    assert measured["calibrated"]
    assert 0.02 < measured["noise_rate"]["low"] <= wrong.mean() <= measured["noise_rate"]["high"] < 0.08
    corrected = {row: true[row] for row in rows if wrong[row]}
    assert {own["row"]: own["new_label"] for own in read_log(tmp_path / "clean.csv")[1]} == corrected

    again = distnoise.scan(frame[::-1], "label", id="ad", decisions=tmp_path / "scan").verdicts
    assert again["predicted_label"][again["action"] == "relabel"].to_dict() == corrected
    cleaned = distnoise.scan(tmp_path / "clean.csv", "label", id="ad").verdicts
    assert set(cleaned["reason"][rows]) == {"confirmed by a reviewer"}


def test_a_list_made_by_hand_may_give_any_number(tmp_path):
    (tmp_path / "list.csv").write_text("row,decision\n0,1234.5\n")
    verdicts = distnoise.scan(houses(200)[0], "label", decisions=tmp_path / "list.csv").verdicts
    assert verdicts.loc[0, ["action", "predicted_label"]].tolist() == ["relabel", 1234.5]
