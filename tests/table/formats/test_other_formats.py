"""Delta tables, Feather, JSON arrays, and the formats that are only read or only named."""

import io
import json
import pickle
import sqlite3
import sys
import tarfile

import deltalake
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt

import distnoise
from distnoise.table import piece
from distnoise.table.sources.files import open_files
from tests.cleaning.planned import applied
from tests.scans import read_review
from tests.tables import noisy_table

FRAME = pd.DataFrame({"size": [1.5, 2.25, None, 4.5], "code": ["007", "NA", "b", "c"], "label": list("xyxy")})


def whole(path, **options):
    files = open_files([path], labels=["label"], **options)
    return pa.concat_tables(batch for own in files.pieces for batch in own.batches())


def cells(table):
    return pa.table(table).to_pydict()


def write_xls(frame, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Trees")
    for number, row in enumerate([frame.columns, *frame.itertuples(index=False)]):
        for column, cell in enumerate(row):
            sheet.write(number, column, None if cell != cell else cell)
    book.save(path)


def write_spss(frame, path):
    coded = frame.assign(label=frame["label"].map({"x": 1, "y": 2}))
    pyreadstat.write_sav(coded, path, variable_value_labels={"label": {1: "x", 2: "y"}})


READ_ONLY = {
    "xls": write_xls,
    "ods": lambda frame, path: frame.to_excel(path, index=False, engine="odf"),
    "dta": lambda frame, path: frame.astype({"label": "category"}).to_stata(path, write_index=False),
    "sav": write_spss,
}
AS_TYPED = {"keep_default_na": False, "na_values": [""], "dtype": {"code": str}}
READ_BACK = {
    "csv": lambda path: pd.read_csv(path, **AS_TYPED),
    "parquet": pd.read_parquet,
    "xlsx": lambda path: pd.read_excel(path, **AS_TYPED),
}


@pytest.mark.parametrize("kind", READ_ONLY)
def test_a_format_that_is_only_read_is_written_as_another(tmp_path, kind):
    READ_ONLY[kind](FRAME, path := tmp_path / f"a.{kind}")
    assert cells(whole(path)) == cells(FRAME)
    with pytest.raises(distnoise.InputError, match=r"which apply cannot write.*\.csv, \.parquet"):
        applied(path, tmp_path / f"b.{kind}", {0: 1})
    for other, read in READ_BACK.items():
        done = applied(path, tmp_path / f"b.{other}", {0: 1}, [3])
        assert cells(read(tmp_path / f"b.{other}")) == cells(FRAME.assign(label=list("yyxy"))[:3])
        assert "cannot write" in done["warnings"][0]


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrows_own_files(tmp_path, new):
    with new(tmp_path / "a.arrow", pa.table(FRAME).schema) as writer:
        writer.write_table(pa.table(FRAME), 3)
    applied(tmp_path / "a.arrow", tmp_path / "b.arrow", {0: 1}, [3])
    assert cells(whole(tmp_path / "b.arrow")) == cells(FRAME.assign(label=list("yyxy"))[:3])
    assert (tmp_path / "a.arrow").read_bytes()[:4] == (tmp_path / "b.arrow").read_bytes()[:4]


@pytest.mark.parametrize("remove", [[], [0], [3], [1, 2], [0, 1, 2, 3]])
def test_a_json_array_keeps_its_layout(tmp_path, remove):
    rows = [{"size": size, "label": label} for size, label in enumerate("xyxy")]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    applied(tmp_path / "a.json", tmp_path / "b.json", remove=remove)
    kept = [row for number, row in enumerate(rows) if number not in remove]
    assert json.loads((tmp_path / "b.json").read_text()) == kept
    assert not kept or (tmp_path / "b.json").read_text() == json.dumps(kept, indent=2)


def test_an_export_of_label_studio(tmp_path):
    def task(number, label):
        results = [
            {"from_name": "note", "value": {"text": ["?"]}},
            {"from_name": "mood", "value": {"choices": [label]}},
        ]
        return {"id": number, "annotations": [{"result": results}] if label else [], "data": {"text": "good day"}}

    (tmp_path / "a.json").write_text(json.dumps(list(map(task, range(4), ["up", "down", "up", None]))))
    with pytest.raises(distnoise.InputError, match=r"Label Studio\. Pass --label (\S+)\.$") as refusal:
        distnoise.scan(tmp_path / "a.json", "mood")
    label = str(refusal.value).split()[-1][:-1]
    applied(tmp_path / "a.json", tmp_path / "b.json", {0: 1}, label=label)
    assert json.loads((tmp_path / "b.json").read_text()) == list(map(task, range(4), ["down", "down", "up", None]))
    with pytest.raises(distnoise.InputError, match="has no place"):
        applied(tmp_path / "a.json", tmp_path / "c.json", {3: 1}, label=label)


@pytest.fixture
def delta(tmp_path):
    """A table whose first version is overwritten, and which then gains a column."""
    path, options = tmp_path / "lake" / "trees", {"partition_by": ["label"]}
    table = pa.table({"size": [1, 2, 3], "label": ["a b", "c/d", "a b"]})
    deltalake.write_deltalake(path, table.set_column(0, "size", [[7, 8, 9]]), **options)
    deltalake.write_deltalake(path, table, mode="overwrite", **options)
    added = pa.table({"size": [4], "label": ["c/d"], "note": ["new"]})
    deltalake.write_deltalake(path, added, mode="append", schema_mode="merge", **options)
    return path


CURRENT = {"size": [1, 2, 3, 4], "note": [None, None, None, "new"], "label": ["a b", "c/d", "a b", "c/d"]}


def test_a_delta_table_has_only_its_current_rows(delta):
    memory = fsspec.filesystem("memory")
    memory.put(str(delta), "/trees", recursive=True)
    try:
        for path in (delta, delta.parent, delta / "*" / "*.parquet", "memory://trees"):
            assert whole(path).sort_by("size").to_pydict() == CURRENT
    finally:
        memory.rm("/trees", recursive=True)
    assert whole(next(delta.glob("label=a*")))["size"].to_pylist() == [1, 3]


def test_a_delta_table_is_cleaned_into_parquet_unless_it_has_changed(delta, tmp_path):
    assert "plain Parquet" in applied(delta, tmp_path / "out")["warnings"][0]
    assert sorted(pq.read_table(tmp_path / "out")["size"].to_pylist()) == [1, 2, 3, 4]
    with pytest.raises(distnoise.InputError, match="would replace the input"):
        distnoise.apply(tmp_path / "scan-for-out", delta / "cleaned")
    deltalake.DeltaTable(delta).delete("size = 1")
    with pytest.raises(distnoise.InputError, match="has changed"):
        distnoise.apply(tmp_path / "scan-for-out", tmp_path / "out")


def test_a_missing_extra_is_named(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(distnoise.InputError, match=r"Delta table.*distnoise\[delta\]"):
        whole(delta)


@pytest.mark.parametrize(
    ("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
@pytest.mark.parametrize("given", ["", "data", "data/*.parquet"])
def test_other_table_formats_are_refused_by_name(tmp_path, marker, name, given):
    for path in (tmp_path / marker, tmp_path / "data" / "a.parquet"):
        path.parent.mkdir()
        FRAME.to_parquet(path)
    with pytest.raises(distnoise.InputError, match=name):
        whole(tmp_path / given)


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"), io.BytesIO())


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda path: pyarrow.orc.write_table(pa.table(FRAME), path), "ORC"),
        (lambda path: path.write_bytes(pickle.dumps(FRAME)), "pickle"),
        (lambda path: FRAME.to_sql("trees", sqlite3.connect(path)), "SQLite"),
        (lambda path: FRAME.to_html(path), "HTML"),
        (lambda path: path.write_bytes(pa.compress(b"a,b", "lz4")), "LZ4"),
        (write_tar, "tar archive"),
    ],
)
def test_known_formats_are_refused_by_name(tmp_path, write, name):
    write(tmp_path / "table")
    with pytest.raises(distnoise.InputError, match=name) as refusal:
        whole(tmp_path / "table")
    assert "--encoding" not in str(refusal.value)


@pytest.mark.parametrize("names", [["size", "code", "label"], ["label"], [2023, 2024, "label"]])
@pytest.mark.parametrize("label", [["label"], []])
def test_a_sheet_whose_first_header_cell_is_blank(tmp_path, names, label):
    frame = FRAME.iloc[:, -len(names) :].set_axis(names, axis=1)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Trees of the park"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Trees")
    files = open_files([tmp_path / "a.xlsx"], labels=label)
    assert (files.schema.names, files.files[0].rows) == (["column_1", *map(str, names)], 4)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda cells: cells, {}),
        (lambda cells: cells, {"store_schema": False}),
        (
            lambda cells: cells.cast(pa.string()),
            {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}},
        ),
    ],
)
def test_batches_follow_the_decoded_size(tmp_path, monkeypatch, wrap, options):
    monkeypatch.setattr(piece, "BATCH_BYTES", 10**5)
    rows = np.arange(2000)
    notes = pa.DictionaryArray.from_arrays(
        (rows > 700 * bool(options.get("store_schema") is False)) * 1, ["", "n" * 5000]
    )
    pq.write_table(pa.table({"note": wrap(notes), "label": rows % 2}), tmp_path / "a.parquet", **options)
    batches = list(open_files([tmp_path / "a.parquet"]).pieces[0].batches())
    assert sum(map(len, batches)) == 2000
    assert max(batch["note"].cast(pa.string()).nbytes for batch in batches) < 2 * 10**5


@pytest.mark.parametrize("kind", ["parquet", "csv", "frame"])
def test_an_ignored_column_cannot_stop_a_scan_and_a_light_one_is_shown(tmp_path, kind):
    frame, _ = noisy_table()
    frame = frame.assign(link="see there", huge=["n" * 17 * 2**20, *["n"] * 599])
    data = tmp_path / f"a.{kind}"
    if kind == "parquet":
        broken = pa.array([b"\xff"] * 600).view(pa.string())
        pq.write_table(pa.table(frame).append_column("odd", broken), data)
    elif kind == "csv":
        frame.round(1).assign(odd="1,234").astype(str).replace(r"\.\d$", "", regex=True).to_csv(
            data, sep=";", index=False
        )
    else:
        data = frame.assign(odd=pd.Series([object(), "\ud800"] * 300, dtype=object))
    assert distnoise.scan(data, "label", ignore=["link", "huge", "odd"], out=tmp_path / "scan").summary["flagged"] > 30
    shown = read_review(tmp_path / "scan" / "review.xlsx").columns
    assert ("link" in shown, "huge" in shown) == (True, False)
    if kind != "frame":
        assert distnoise.apply(tmp_path / "scan", tmp_path / f"b.{kind}")["relabelled"]
