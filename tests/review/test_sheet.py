import io
import shutil
import subprocess
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import distnoise
from distnoise import InputError
from distnoise.cli import app
from distnoise.review.decisions import holds_decisions
from distnoise.review.workbook import read_grids
from tests.scans import AWKWARD, Abstaining, awkward_table, decide, read_log, read_review, scanned
from tests.tables import noisy_table
from tests.tickets import tickets


@pytest.fixture
def sheet(tmp_path):
    scanned(tmp_path, method="partitioning")
    return tmp_path / "scan" / "review.xlsx"


def drop_down(sheet):
    book = openpyxl.load_workbook(sheet)
    (rule,) = book.worksheets[0].data_validations.dataValidation
    (cells,) = rule.sqref.ranges
    assert book.worksheets[0].cell(1, cells.min_col).value == "decision"
    assert (cells.min_row, cells.max_row) == (2, book.worksheets[0].max_row)
    tab, cells = rule.formula1.split("!")
    return [cell.value for (cell,) in book[tab][cells]]


def by_reviewer(tmp_path, sheet):
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", sheet)
    changes = read_log(tmp_path / "clean.csv")[1]
    return {change["row"]: change["new_label"] for change in changes if change["by"] == "reviewer"}


def test_suspects_come_first_with_the_sample_among_them(tmp_path):
    frame, _ = noisy_table(3000, gap=3)
    result = scanned(tmp_path, frame, method="partitioning")
    review = read_review(tmp_path / "scan" / "review.xlsx")
    assert list(review.columns[:2]) == ["source", "row"]
    assert review["girth"].astype(float).tolist() == frame["girth"][review["row"]].tolist()
    assert review["noise_score"][:20].astype(float).tolist() == pytest.approx(
        result.verdicts["noise_score"].nlargest(20).tolist()
    )
    assert review.query("action == 'remove'")["reason"].str.len().min() > 0
    assert "keep" in review["action"][20:40].tolist()
    bands = result.summary["score_bands"]
    assert (review["sampled"] == "yes").sum() == sum(min(20, band["rows"]) for band in bands)


def test_users_text_stays_text(tmp_path):
    frame, _ = awkward_table()
    scanned(tmp_path, frame.assign(decision="mine", Row=2**60), method="partitioning")
    sheet = tmp_path / "scan" / "review.xlsx"
    with zipfile.ZipFile(sheet) as archive:
        parts = b"".join(archive.read(name) for name in archive.namelist())
    assert not any(markup in parts for markup in (b"<f>", b"<hyperlink", b"<r>"))
    header, *lines = read_grids(sheet.read_bytes())["Review"]
    assert {line[header.index(AWKWARD[0])] for line in lines} == set(AWKWARD)
    assert {line[header.index("Row (data)")] for line in lines} == {str(2**60)}
    assert header.count("decision") == 1
    assert sorted(drop_down(sheet)[4:]) == sorted(AWKWARD[:4])

    row = next(int(line[1]) for line in lines if line[header.index("given_label")] != AWKWARD[0])
    assert by_reviewer(tmp_path, decide(sheet, {row: AWKWARD[0]})) == {row: AWKWARD[0]}


def test_the_drop_down_holds_a_thousand_classes(tmp_path):
    classes = [f"class {number:04d}, of many" for number in range(1000)]
    scanned(tmp_path, pd.DataFrame({"x": np.arange(3000) % 7, "label": classes * 3}), method=Abstaining())
    assert drop_down(tmp_path / "scan" / "review.xlsx") == ["keep", "accept", "remove", "unsure", *classes]


def test_classes_called_keep_and_remove(tmp_path):
    frame, _ = noisy_table(20, classes=2)
    scanned(tmp_path, frame.assign(label=["keep", "remove"] * 10), method=Abstaining())
    sheet = tmp_path / "scan" / "review.xlsx"
    assert drop_down(sheet) == ["keep this row", "accept", "remove this row", "unsure", "class: keep", "class: remove"]
    typed = {0: "class: remove", 1: "keep this row", 2: "remove this row", 3: "class: keep", 4: "keep"}
    assert by_reviewer(tmp_path, decide(sheet, typed)) == {0: "remove", 2: None, 3: "keep"}
    with pytest.raises(InputError, match="row 6 is unclear"):
        by_reviewer(tmp_path, decide(sheet, {6: "remove"}))


def test_numbers_and_blanks_as_labels(tmp_path):
    frame, _ = noisy_table(20)
    scanned(tmp_path, frame.assign(label=["007", "010", "007", ""] * 5), method=Abstaining())
    (tmp_path / "list.csv").write_text("row,decision\n0,10\n1,7.0\n2,007\n3,010\n")
    assert by_reviewer(tmp_path, tmp_path / "list.csv") == {0: "010", 1: "007", 3: "010"}


@pytest.mark.parametrize(("stored", "typed"), [("e\u0301rable", "\xe9rable"), ("\xe9rable", "E\u0301RABLE")])
def test_a_class_is_found_however_its_accent_is_stored(tmp_path, stored, typed):
    scanned(tmp_path, noisy_table(20)[0].assign(label=["ash", stored] * 10), method=Abstaining())
    (tmp_path / "list.csv").write_text(f"row,decision\n0,{typed}\n", encoding="utf-8")
    assert by_reviewer(tmp_path, tmp_path / "list.csv") == {0: stored}


def test_an_id_of_bytes_is_shown_in_hex(tmp_path):
    frame = noisy_table(20)[0].assign(key=[bytes([255, row]) for row in range(20)])
    distnoise.scan(frame, "label", id="key", method=Abstaining(), out=tmp_path / "scan")
    review = read_review(tmp_path / "scan" / "review.xlsx")
    assert review.sort_values("row")["key"].tolist() == [f"ff{row:02x}" for row in range(20)]


def resorted(sheet):
    review = read_review(sheet).sort_values("girth")
    review[review["decision"] != ""].iloc[:, ::-1].to_excel(sheet.with_name("sorted.xlsx"), index=False)
    return sheet.with_name("sorted.xlsx")


def as_european_csv(sheet):
    review = read_review(sheet).replace("\xa0", " ", regex=True).assign(note="café; ok")
    review.to_csv(sheet.with_name("saved.csv"), sep=";", encoding="cp1252", index=False)
    return sheet.with_name("saved.csv")


def libreoffice(ending):
    def convert(sheet):
        if not (program := shutil.which("soffice")):
            pytest.skip("LibreOffice is not installed")
        folder = sheet.parent.with_name("office")
        command = [program, f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
        subprocess.run([*command, "--convert-to", ending, "--outdir", folder, sheet], check=True)
        return folder / f"review.{ending}"

    return pytest.param(convert, id=f"LibreOffice {ending}")


@pytest.mark.parametrize("save", [lambda _: None, resorted, as_european_csv, *map(libreoffice, ["xlsx", "ods"])])
def test_decisions_overrule_the_scan_however_they_are_saved(tmp_path, sheet, save):
    review = read_review(sheet)
    kept, renamed, confirmed = review["row"][:3]
    removed = review.query("action == 'keep'")["row"].iloc[0]
    new = review["predicted_label"][1]
    typed = {
        kept: " KEEP",
        renamed: new.title() + "\xa0",
        confirmed: review["given_label"][2],
        removed: "Remove ",
    }
    assert by_reviewer(tmp_path, save(decide(sheet, typed))) == {renamed: new, removed: None}
    changed = {change["row"] for change in read_log(tmp_path / "clean.csv")[1]}
    assert changed == set(review.query("action == 'remove'")["row"]) - {kept, confirmed} | {removed}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "row,decision\n1,keep\n17,brich\n",
            "line 3: the decision 'brich' for row 17 .* Did you mean 'birch'",
        ),
        ("row,decision\n600,keep\n", "line 2: there is no row 600"),
        ("row,decision\n,keep\n", "line 2: `row` must be a whole number"),
        ("row,decision\n4,keep\n4,remove\n", "line 3: row 4 has another decision in .*line 2"),
        ("source,row,decision\nother.csv,4,keep\n", "'other.csv' is not one of the files"),
        ("row,given_label,decision\n4,ash,keep\n4,birch,keep\n", "row 4 is labelled"),
        ("row,decision,scan\n4,keep,v9/a/b/c\n", "newer version"),
        ("row,verdict\n4,keep\n", "not a review sheet"),
        ("PK\x03\x04 cut short", "cannot be read"),
    ],
)
def test_names_what_it_cannot_understand(tmp_path, sheet, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        by_reviewer(tmp_path, tmp_path / "list.csv")
    assert not (tmp_path / "clean.csv").exists()


def test_holds_decisions(sheet):
    assert not holds_decisions(io.BytesIO(sheet.read_bytes()))
    assert holds_decisions(io.BytesIO(sheet.read_bytes()[:500]))
    row = read_review(sheet)["row"].iloc[-1]
    for typed, holds in [(" ", False), (0, True), ("#N/A", True), ("=A1", True)]:
        assert holds_decisions(io.BytesIO(decide(sheet, {row: typed}).read_bytes())) == holds


def test_a_sheet_belongs_to_its_data_and_label_column(tmp_path, sheet):
    old = decide(sheet, {read_review(sheet)["row"][0]: "keep"}, tmp_path / "old.xlsx")
    with pytest.raises(InputError, match="another label column"):
        distnoise.scan(tmp_path / "data.csv", "soil", decisions=old)
    scanned(tmp_path, noisy_table()[0].assign(shade=0.5), method="partitioning")
    with pytest.raises(InputError, match="another version of the data"):
        by_reviewer(tmp_path, old)
    with pytest.raises(InputError, match="another version of the data"):
        distnoise.scan(tmp_path / "data.csv", "label", decisions=old)


def test_confirmations_carry_into_later_sheets_and_the_cleaned_file(tmp_path):
    scanned(tmp_path, noisy_table()[0].rename_axis("n").reset_index(), method="partitioning", id="n")
    first, second = read_review(tmp_path / "scan" / "review.xlsx")["row"][:2]

    def again(data, sheet, out):
        result = distnoise.scan(
            tmp_path / data, "label", method="partitioning", id="n", decisions=sheet, out=tmp_path / out
        )
        confirmed = result.verdicts.query("reason == 'confirmed by a reviewer'")
        assert not confirmed["is_label_issue"].any()
        return set(confirmed["n"].astype(int))

    assert again("data.csv", decide(tmp_path / "scan" / "review.xlsx", {first: "keep"}), "two") == {first}
    sheet = tmp_path / "two" / "review.xlsx"
    assert not holds_decisions(io.BytesIO(sheet.read_bytes()))
    assert again("data.csv", decide(sheet, {second: "keep"}), "three") == {first, second}

    assert distnoise.apply(tmp_path / "two", tmp_path / "clean.csv")["removed"] > 20
    assert again("clean.csv", sheet, "four") == {first, second}
    for name, stored in (("clean.csv", "one.csv"), ("clean.csv.changes.jsonl", "other")):
        (tmp_path / name).rename(tmp_path / stored)
        (tmp_path / name).symlink_to(stored)
    assert again("clean.csv", sheet, "through links") == {first, second}
    with (tmp_path / "clean.csv").open("a") as file:
        file.write("600,1,2,3,clay,ash\n")
    assert again("clean.csv", sheet, "by ID") == {first, second}
    with pytest.raises(InputError, match="another version of the data"):
        distnoise.scan(tmp_path / "clean.csv", "label", decisions=sheet)


def test_a_full_review_measures_precision_and_noise(tmp_path):
    frame, wrong = noisy_table(12_000, noise=0.15, gap=2.5)
    flagged = scanned(tmp_path, frame).verdicts["is_label_issue"]
    sheet = tmp_path / "scan" / "review.xlsx"
    truth = {row: "remove" if wrong[row] else "keep" for row in read_review(sheet)["row"]}
    measured = distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", decide(sheet, truth))["measured"]
    assert (measured["reviewed"], measured["sample_open"]) == (len(truth), 0)
    for name, share in [("noise_rate", wrong.mean()), ("precision", wrong[flagged].mean())]:
        assert measured[name]["low"] <= share <= measured[name]["high"] < measured[name]["low"] + 0.35


def test_a_sheet_without_decisions_confirms_nothing_in_the_cleaned_file(tmp_path):
    scanned(tmp_path, method="partitioning")
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    again = distnoise.scan(tmp_path / "clean.csv", "label", decisions=tmp_path / "scan" / "review.xlsx")
    assert again.summary["confirmed"] == []


def test_the_text_comes_first_and_is_wrapped(tmp_path):
    frame = tickets()[0].assign(priority=np.arange(600) % 3)[["priority", "label", "message"]]
    scanned(tmp_path, frame)
    header, first, *_ = openpyxl.load_workbook(tmp_path / "scan" / "review.xlsx").worksheets[0].iter_rows()
    assert [cell.value for cell in header[2:7]] == ["message", "given_label", "predicted_label", "decision", "reason"]
    assert (first[2].alignment.wrap_text, first[6].alignment.wrap_text) == (True, True)


def test_accept_takes_the_suggestion_and_unsure_holds_the_row(tmp_path):
    scanned(tmp_path)
    review = read_review(sheet := tmp_path / "scan" / "review.xlsx").set_index("row")
    (accepted, unsure, other), kept = review.query("action == 'relabel'").index[:3], review.query("action == 'keep'")
    decide(sheet, {accepted: "Accept", unsure: "unsure", kept.index[0]: "accept"})
    assert by_reviewer(tmp_path, sheet) == {accepted: review["predicted_label"][accepted]}
    heading, changes = read_log(tmp_path / "clean.csv")
    assert {change["row"] for change in changes} & {unsure, other} == {other}
    assert heading["decisions"] == 2


def test_a_class_called_accept_is_still_meant(tmp_path):
    scanned(tmp_path, noisy_table(20)[0].assign(label=["accept", "unsure"] * 10), method=Abstaining())
    sheet = tmp_path / "scan" / "review.xlsx"
    assert drop_down(sheet)[:4] == ["keep", "accept the suggestion", "remove", "unsure of this row"]
    typed = {0: "unsure", 1: "accept", 2: "unsure of this row"}
    assert by_reviewer(tmp_path, decide(sheet, typed)) == {0: "unsure", 1: "accept"}


def test_all_bad_cells_are_named_at_once(tmp_path, sheet):
    rows = read_review(sheet)["row"]
    decide(sheet, {rows[0]: "yes", rows[1]: "keep", rows[2]: "bich", rows[5]: "yes"})
    with pytest.raises(InputError, match=r"3 lines .* lines 2, 7: .*'yes'.*keep.*accept.* line 4: .*mean 'birch'"):
        by_reviewer(tmp_path, sheet)


def test_a_preview_lists_every_change_and_takes_decisions(tmp_path):
    frame, _ = noisy_table(8000, noise=0.2)
    scanned(tmp_path, frame.assign(key=frame.index + 5), id="key")
    command = ["apply", str(tmp_path / "scan"), "--preview", str(preview := tmp_path / "changes.xlsx")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert isinstance(CliRunner().invoke(app, command).exception, InputError)
    listed = read_review(preview).sort_values("row")
    distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv")
    changes = {change["row"]: change["new_label"] for change in read_log(tmp_path / "clean.csv")[1]}
    assert len(changes) > 1000
    assert dict(zip(listed["row"], listed["predicted_label"], strict=True)) == changes
    assert listed["girth"].astype(float).tolist() == frame["girth"][listed["row"]].tolist()
    assert (listed["key"].astype(int) == listed["row"] + 5).all()
    done = distnoise.apply(tmp_path / "scan", tmp_path / "clean.csv", decide(preview, {min(changes): "keep"}))
    assert done["relabelled"] == len(changes) - 1
