"""Finding files, Parquet, workbooks, and several files as one table."""

import datetime
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from distnoise.errors import InputError
from distnoise.table.formats import base
from distnoise.table.options import ReadOptions
from distnoise.table.sources.files import open_files
from distnoise.table.storage.stored_file import without_credentials

TABLE = pa.table({"size": [1.5, 2.5], "label": ["a", "b"]})
CSV = "size,label\n1.5,a\n2.5,b\n"


def whole(files, columns=None):
    return pa.concat_tables(batch for piece in files.pieces for batch in piece.batches(columns))


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sources(files):
    return [file.source for file in files.files]


def test_a_folder_gives_its_tables_in_the_order_of_their_names(tmp_path):
    tables = ["a/part.csv", "b/part.csv", "c.CSV"]
    others = ["_SUCCESS", ".hidden/x.csv", "_temporary/x.csv", "~$c.xlsx", "README.md"]
    scan = ["out/summary.json", "out/verdicts.parquet/part-0.parquet", "out/review.xlsx"]
    write(tmp_path, dict.fromkeys(tables[::-1], CSV) | dict.fromkeys(others + scan, "x") | {"d.csv": ""})
    files = open_files([tmp_path])
    assert sources(files) == tables
    assert [file.url for file in files.files] == [str(tmp_path / name) for name in tables]
    assert [warning.split(": ")[-1] for warning in files.warnings] == ["README.md, d.csv."]
    assert sources(open_files([tmp_path / "*" / "part.csv", tmp_path / "a"])) == tables[:2]


def test_relative_paths_and_brackets(tmp_path, monkeypatch):
    write(tmp_path, {"export [1]/a [2].csv": CSV})
    monkeypatch.chdir(tmp_path)
    opened = [open_files(["export [1]/a [2].csv"]), open_files(["export [1]"])]
    monkeypatch.chdir("/")
    assert [whole(files) for files in opened] == [TABLE, TABLE]


@pytest.mark.parametrize(
    ("path", "message"),
    [("gone.csv", "no such file"), ("", "no table"), ("*.csv", "no table"), ("a/*", "no table")],
)
def test_nothing_to_read(tmp_path, path, message):
    with pytest.raises(InputError, match=message):
        open_files([tmp_path / path])


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"size": [1, 2, 3], "label": ["a/b", "c d", None], "year": [2023, 2024, 2024]})
    pq.write_to_dataset(table, tmp_path / "run=1", partition_cols=["label", "year"])
    files = open_files([tmp_path / "run=1"], labels=["label"])
    assert whole(files).sort_by("size") == table
    assert whole(files, ["label"])["label"].to_pylist() == [None, "a/b", "c d"]
    assert whole(open_files([files.files[1].url], labels=["label"]))["label"].to_pylist() == ["a/b"]


def test_files_are_unified(tmp_path):
    write(
        tmp_path,
        {
            "1.csv": "a,b,c,label\n1,+1,NA,1\n",
            "2.csv": "label;c;b;a\nx;3;two;2,5\n",
            "3.csv": "a,label\n",
            "4.jsonl": '{"a": 4, "label": 2}\n',
        },
    )
    categories = pa.array(["y"]).dictionary_encode()
    pq.write_table(
        pa.table({"b": [5], "a": pa.array([5], "int8"), "c": [None], "label": categories}), tmp_path / "5.pq"
    )
    files = open_files([tmp_path], labels=["label"])
    assert whole(files) == pa.table(
        {
            "a": [1, 2.5, 4, 5],
            "b": ["+1", "two", None, "5"],
            "c": [None, 3, None, None],
            "label": list("1x2y"),
        }
    )
    assert [file.rows for file in files.files] == [1, 1, 0, 1, 1]
    write(tmp_path, {"6.csv": "a,b,label\n1,2,3\n"})
    with pytest.raises(InputError, match=r"6\.csv lacks the column 'c'"):
        open_files([tmp_path])


def test_parquet_keeps_its_types_and_drops_a_pandas_index(tmp_path):
    frame = pd.DataFrame(
        {
            "v": [[1.0, 2.0], [3.0, 4.0]],
            "day": pd.to_datetime(["2024-01-01", None]),
            "label": pd.Categorical(["b", "a"]),
        },
        index=[7, 3],
    )
    frame.to_parquet(tmp_path / "a.parquet.gzip", compression="gzip")
    expected = pq.read_table(tmp_path / "a.parquet.gzip").drop_columns("__index_level_0__")
    assert whole(open_files([tmp_path])) == expected


def test_row_groups_are_gathered_and_a_huge_one_is_streamed(tmp_path):
    table = pa.table({"n": np.arange(400_000)})
    pq.write_table(table, tmp_path / "small.parquet", row_group_size=400)
    pq.write_table(table, tmp_path / "huge.parquet")
    small, huge = open_files([tmp_path / "small.parquet"]), open_files([tmp_path / "huge.parquet"])
    assert [piece.first_row for piece in small.pieces] == [0, 131_200, 262_400, 393_600]
    assert max(len(pickle.dumps(piece)) for piece in small.pieces) < 2000
    assert max(batch.num_rows for batch in huge.pieces[0].batches()) <= 65_536
    assert whole(small) == whole(huge) == table


def test_a_parquet_cell_past_the_limit(tmp_path):
    pq.write_table(pa.table({"note": ["n" * (base.MAX_CELL_BYTES + 1)]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="limit of 16 MB"):
        whole(open_files([tmp_path]))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_fingerprint_follows_the_content_alone(tmp_path, name):
    def fingerprint(labels):
        frame = pd.DataFrame({"size": [1, 2, 3], "label": labels})
        (frame.to_csv if name.endswith("csv") else frame.to_parquet)(tmp_path / name)
        return open_files([tmp_path / name]).files[0].fingerprint

    first = fingerprint(["a", "b", "a"])
    os.utime(shutil.copy(tmp_path / name, tmp_path / f"copy-{name}"), (0, 0))
    assert open_files([tmp_path / f"copy-{name}"]).files[0].fingerprint == first != fingerprint(["a", "b", "b"])


def test_files_can_be_indexed_in_other_processes(tmp_path):
    write(tmp_path, {"a.csv": CSV, "b.csv": CSV})
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert whole(open_files([tmp_path], map_files=pool.map)) == pa.concat_tables([TABLE, TABLE])


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Parcels")
    for row in (
        ["Parcels received"],
        [],
        [None, "code", "day", "size", "paid", "label"],
        [None, "007", datetime.date(2024, 3, 5), 1.234, True, 1],
        [],
        [None, "012", datetime.datetime(2024, 3, 6, 8, 30), "#DIV/0!", False, 2.0],
        [None, "Total", None, 1.234],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    expected = pa.table(
        {
            "code": ["007", "012"],
            "day": ["2024-03-05", "2024-03-06 08:30:00"],
            "size": [1.234, None],
            "paid": ["TRUE", "FALSE"],
            "label": [1, 2],
        }
    )
    assert whole(open_files([tmp_path], labels=["label"])) == expected
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    for options in (ReadOptions(), ReadOptions(sheet="Parcel")):
        with pytest.raises(InputError, match=r"--sheet.*'Parcels'"):
            open_files([tmp_path], labels=["label"], options=options)
    for options in (ReadOptions(sheet="Parcels"), ReadOptions(sheet="3", header_row=3)):
        assert whole(open_files([tmp_path], options=options)) == expected


def test_stored_numbers_beside_numbers_typed_as_text(tmp_path):
    pd.DataFrame({"typed": ["0,5", "7"], "grouped": ["1.234", "5"], "stored": [1.234, 5]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    table = whole(open_files([tmp_path], options=ReadOptions(decimal=",")))
    assert table.to_pydict() == {"typed": [0.5, 7], "grouped": [1234, 5], "stored": [1.234, 5]}


def test_object_storage(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(base, "PIECE_ROWS", 1)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        storage = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}
        bucket = fsspec.filesystem("s3", **storage)
        bucket.mkdir("bucket")
        bucket.pipe("bucket/set/part=1/a.csv", CSV.encode())
        with bucket.open("bucket/set/part=2/b.parquet", "wb") as out:
            pq.write_table(TABLE, out)
        for url in ("s3://bucket/set", "s3://bucket/set/", "s3://bucket/set/*/*"):
            files = pickle.loads(pickle.dumps(open_files([url], storage_options=storage)))
            assert sources(files) == ["part=1/a.csv", "part=2/b.parquet"]
            assert whole(files).to_pydict() == {
                "size": [1.5, 2.5] * 2,
                "label": ["a", "b"] * 2,
                "part": [1, 1, 2, 2],
            }
        assert files.files[0].url == "s3://bucket/set/part=1/a.csv"
        assert "dummy" not in repr(files)
        with pytest.raises(InputError, match="no such file"):
            open_files(["s3://bucket/gone.csv"], storage_options=storage)
    finally:
        server.stop()


def test_a_web_server_that_serves_only_whole_files(tmp_path):
    write(tmp_path, {"a.csv": CSV})
    pq.write_table(TABLE, tmp_path / "a.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        try:
            for name in ("a.csv", "a.parquet"):
                files = open_files([f"http://me:dummy@{host}/{name}?token=dummy"])
                assert (whole(files), sources(files)) == (TABLE, [name])
                assert files.files[0].url == f"http://{host}/{name}"
            with pytest.raises(InputError) as refusal:
                open_files([f"http://me:dummy@{host}/gone.csv?token=dummy"])
            assert "dummy" not in str(refusal.value)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cret@bucket/a.csv", "s3://bucket/a.csv"),
        ("zip://a.csv::https://token@host:8080/a.zip?sig=1", "zip://a.csv::https://host:8080/a.zip"),
        ("abfs://container@account/a.csv?sig=1", "abfs://container@account/a.csv"),
        ("s3://bucket/by/a@b/part-?.csv", "s3://bucket/by/a@b/part-?.csv"),
    ],
)
def test_credentials_are_taken_out_of_urls(text, shown):
    assert without_credentials(text) == shown
