"""An output that differs from its input by more than the edits is noticed, and never moved into place."""

import datetime
import json
import os
import re
import stat
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import distnoise
from distnoise.table.formats.delimited import Delimited
from distnoise.table.sources.files import open_files
from distnoise.table.sources.rewriting import Rewriting, label_folders
from distnoise.table.text import records
from tests.cleaning.planned import applied
from tests.tables import noisy_table

FRAME = pd.DataFrame({"size": [1.5, 2.5, 3.5, 4.5], "note": list("pqrs"), "label": [1, 2, 1, 2]})
EDITS = [(0, "label", False, 2), (2, "label", True, None)]
RIGHT = FRAME.assign(label=[2, 2, 1, 2]).drop(index=2).reset_index(drop=True)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "parquet": lambda frame, path: pq.write_table(pa.table(frame).replace_schema_metadata(), path),
    "feather": lambda frame, path: pyarrow.feather.write_feather(pa.table(frame).replace_schema_metadata(), path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
DAMAGE = {
    "a cell of an edited row": RIGHT.assign(note=list("Pqs")),
    "a cell of another row": RIGHT.assign(size=[1.5, 2.5, 4.25]),
    "another row's label": RIGHT.assign(label=[2, 1, 2]),
    "an edit not made": RIGHT.assign(label=[1, 2, 2]),
    "the label's type": RIGHT.assign(label=["2", "2", "2"]),
    "a lost row": RIGHT[:2],
    "an added row": pd.concat([RIGHT, RIGHT[2:]], ignore_index=True),
    "a column's name": RIGHT.rename(columns={"note": "memo"}),
    "the order": RIGHT.iloc[[0, 2, 1]].reset_index(drop=True),
}


@pytest.mark.parametrize("block_bytes", [9, 2**20])
@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_of_damage_is_noticed(tmp_path, monkeypatch, kind, block_bytes):
    monkeypatch.setattr(records, "BLOCK_BYTES", block_bytes)
    WRITERS[kind](FRAME, old := tmp_path / f"old.{kind}")
    [file] = open_files([old], labels=["label"]).files
    rewriting = Rewriting(file, label_folders([file], ["label"])[file.source], ["label"], lambda: EDITS)
    WRITERS[kind](RIGHT, new := tmp_path / f"new.{kind}")
    rewriting.check(new)
    for damage, frame in DAMAGE.items():
        if (kind, damage) != ("csv", "the label's type"):
            WRITERS[kind](frame, new)
            with pytest.raises(distnoise.InputError, match="would also change"):
                rewriting.check(new)


def test_a_faulty_writer_leaves_no_output(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    monkeypatch.setattr(Delimited, "with_cell", lambda self, record, column, text: record.replace("1", text))
    with pytest.raises(distnoise.InputError, match="cells of column 'size'"):
        applied(tmp_path / "a.csv", tmp_path / "b.csv", {0: 1})
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "scan-for-b.csv"]


@pytest.mark.parametrize("labels", [[True, False, None], ["1", "2", None], ["x", 5, 6], [5, "x", "y"], [[1], [2], []]])
@pytest.mark.parametrize("kind", ["jsonl", "json"])
def test_a_new_json_label_has_the_type_of_its_class(tmp_path, labels, kind):
    rows = [{"size": size, "meta": {"label": label}} for size, label in enumerate(labels)]
    text = json.dumps(rows, indent=2) if kind == "json" else "\n".join(map(json.dumps, rows))
    (tmp_path / f"a.{kind}").write_text(text)
    applied(tmp_path / f"a.{kind}", out := tmp_path / f"b.{kind}", {0: 1, 2: 0}, [1], "meta.label")
    written = json.loads(out.read_text()) if kind == "json" else list(map(json.loads, out.read_text().splitlines()))
    assert repr(written) == repr([{"size": 0, "meta": {"label": labels[1]}}, {"size": 2, "meta": {"label": labels[0]}}])


def workbook(path, labels):
    book = openpyxl.Workbook()
    for row in [["size", "label"], *enumerate(labels)]:
        book.active.append(row)
    book.save(path)
    return path


def replace_in_parts(path, *replacements):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name).decode() for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, text in parts.items():
            for pattern, replacement in replacements:
                text = re.sub(pattern, replacement, text)
            new.writestr(name, text)


@pytest.mark.parametrize(
    "labels",
    [
        [True, False, None],
        ["1", "2", None],
        ["x", 5, 6],
        [5, "x", True],
        [datetime.datetime(2024, month, 1) for month in (1, 2, 3)],
    ],
)
def test_a_new_label_in_a_sheet_has_the_type_of_its_class(tmp_path, labels):
    applied(workbook(tmp_path / "a.xlsx", labels), tmp_path / "b.xlsx", {0: 1, 2: 0})
    written = [cell.value for cell in openpyxl.load_workbook(tmp_path / "b.xlsx").active["B"][1:]]
    assert repr(written) == repr([labels[1], labels[1], labels[0]])


def test_escapes_in_a_sheets_text_survive(tmp_path):
    labels = ["a_x000D_b", "c_x005F_x000D_", "plain"]
    applied(workbook(tmp_path / "a.xlsx", labels), tmp_path / "b.xlsx", {1: 0, 2: 1})
    read = open_files([tmp_path / "b.xlsx"]).pieces[0].batches()
    assert next(read)["label"].to_pylist() == ["a\rb", "a\rb", "c_x000D_"]


def test_strict_open_xml(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["x", "y", "x"])
    replace_in_parts(
        path,
        ("schemas.openxmlformats.org/spreadsheetml/2006/main", "purl.oclc.org/ooxml/spreadsheetml/main"),
        (
            "schemas.openxmlformats.org/officeDocument/2006/relationships",
            "purl.oclc.org/ooxml/officeDocument/relationships",
        ),
    )
    applied(path, tmp_path / "b.xlsx", {0: 1}, [1])
    assert next(open_files([tmp_path / "b.xlsx"]).pieces[0].batches()).to_pydict() == {
        "size": [0, 2],
        "label": ["y", "x"],
    }


@pytest.mark.parametrize(("formula", "row"), [("<f>A2+7</f>", 0), ('<f t="array" ref="B2:B3">A2:A3+7</f>', 1)])
def test_a_label_that_a_formula_supplies_is_not_overwritten(tmp_path, formula, row):
    replace_in_parts(path := workbook(tmp_path / "a.xlsx", [7, 8, 9]), ("<v>7</v>", formula + "<v>7</v>"))
    with pytest.raises(distnoise.InputError, match="the formula that supplies the label in B2"):
        applied(path, tmp_path / "b.xlsx", {row: 2})
    assert applied(path, tmp_path / "c.xlsx", {2: 0})["relabelled"] == 1


def test_a_label_in_both_folder_and_file_changes_in_both_again_and_again(tmp_path):
    frame = noisy_table()[0].rename_axis("position").reset_index().replace({"label": {"ash": "an ash"}})
    for label, rows in frame.groupby("label"):
        (tmp_path / "0" / f"label={label}").mkdir(parents=True)
        rows.to_parquet(tmp_path / "0" / f"label={label}" / "part.parquet", index=False)
    for turn in range(2):
        scan = tmp_path / f"scan{turn}"
        distnoise.scan(tmp_path / str(turn), "label", id="position", out=scan)
        (part, *_) = sorted((scan / "verdicts.parquet").iterdir())
        verdicts = pd.read_parquet(part)
        verdicts.loc[0, ["action", "predicted_label"]] = "relabel", "birch"
        verdicts.to_parquet(part)
        changed = pd.read_parquet(scan / "verdicts.parquet").query("action == 'relabel'").set_index("position")
        frame.loc[changed.index, "label"] = changed["predicted_label"]
        distnoise.apply(scan, out := tmp_path / str(turn + 1))
        parts = [pq.ParquetFile(path).read().to_pandas().assign(folder=path.parent.name) for path in out.glob("*/*")]
        written = pd.concat(parts).sort_values("position", ignore_index=True)
        assert written.pop("folder").tolist() == ("label=" + frame["label"]).tolist()
        pd.testing.assert_frame_equal(written, frame)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_outputs_keep_the_permissions_of_what_they_replace(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "b.csv").touch(0o600)
    (tmp_path / "folder").mkdir(0o700)
    for turn in range(2):
        applied(tmp_path / "a.csv", tmp_path / "b.csv", {0: 1})
        applied(tmp_path / "a.csv", tmp_path / "folder", {0: 1})
        inner = [tmp_path / "folder" / "a.csv", tmp_path / "scan-for-folder" / "review.xlsx"]
        for path in inner if turn == 0 else ():
            path.chmod(0o640)
    assert [mode(tmp_path / name) for name in ("b.csv", "b.csv.changes.jsonl", "folder")] == [0o600, 0o600, 0o700]
    assert list(map(mode, inner)) == [0o640, 0o640]


def test_an_empty_volume_is_filled_and_not_replaced(tmp_path):
    """A mount point cannot be renamed, and on Linux it starts with `lost+found`."""
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    for name in ("volume", "scan-for-volume"):
        (tmp_path / name / "lost+found").mkdir(parents=True)
    identity = (tmp_path / "volume").stat().st_ino
    applied(tmp_path / "a.csv", tmp_path / "volume", {0: 1})
    assert ((tmp_path / "volume").stat().st_ino, sorted(os.listdir(tmp_path / "volume"))) == (
        identity,
        ["a.csv", "lost+found"],
    )
