import bz2
import gzip
import io
import lzma
import random
import re
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from distnoise.errors import InputError
from distnoise.table.options import ReadOptions
from distnoise.table.sources.files import open_files
from distnoise.table.sources.rewriting import Rewriting, label_folders
from distnoise.table.text import records

REMOVE = object()
ARFF = "@relation r\n@attribute a string\n@attribute label {x,'y z'}\n@data\n"


def edits_of(changes, column="label"):
    return [(row, column, new is REMOVE, None if new is REMOVE else new) for row, new in sorted(changes.items())]


def rewriting(file, edits, labels=("label",), among=None):
    return Rewriting(file, label_folders(among or [file], labels)[file.source], labels, lambda: edits)


@pytest.fixture
def rewritten(tmp_path):
    def run(content, changes, name="table.csv", column="label", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        [file] = open_files([tmp_path / name], labels=[column], options=ReadOptions(**options)).files
        out = tmp_path / "out"
        out.unlink(missing_ok=True)
        rewriting(file, edits_of(changes, column), [column]).write(out)
        return out.read_bytes().decode() if isinstance(content, str) else out.read_bytes()

    return run


def saved(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


@pytest.mark.parametrize("seed", range(60))
def test_a_csv_differs_only_where_it_is_edited(rewritten, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(records, "BLOCK_BYTES", rng.choice([5, 60, 10**6]))
    separator, label_at, quote_all = rng.choice(",;\t|"), rng.randrange(3), rng.random() < 0.3
    classes = ["crate", "None", " sack ", f"a{separator}b", 'a "b"', "two\nlines", "=é"]
    others = ["007", "1.50", "", '"x"', '"a\r\nb"', '5" pipe', f'"{separator}"', " y ", '"a ""b"""']

    def needs_quotes(text):
        return bool(set(text) & set(separator + '"\n'))

    def line(cells, label, quote=quote_all):
        label = '"' + label.replace('"', '""') + '"' if quote or needs_quotes(label) else label
        return separator.join([*cells[:label_at], label, *cells[label_at:]])

    top = rng.choice(["", "\ufeff"]) + rng.choice(["", "A title\n\n", f"sep={separator}\r\n"])
    before = after = top + line(["a", "b"], "label") + "\n"
    changes = {}
    for row in range(25):
        cells, label = rng.choices(others, k=2), rng.choice(classes)
        end = rng.choice(["\n", "\r\n", "\r"] + [""] * 3 * (row == 24))
        gap = rng.choice(["", "", "\r\n", " \n", separator * 2 + "\n"])
        new = rng.choice([label] * 6 + [REMOVE, rng.choice(classes)])
        before += gap + line(cells, label) + end
        if new != label:
            changes[row] = new
        after += gap + ("" if new is REMOVE else line(cells, new, quote_all and not needs_quotes(label)) + end)
    assert rewritten(before, {}) == before
    assert rewritten(before, changes) == after


@pytest.mark.parametrize(
    ("name", "before", "changes", "after"),
    [
        ("a.csv", "a,label\n1,1\n2,2\n", {0: 2}, "a,label\n1,2\n2,2\n"),
        ("a.csv", "a,label\n1,1.0\n2,2.0\n", {0: 2.0, 1: 3.0}, "a,label\n1,2.0\n2,3.0\n"),
        ("a.csv", "a;label\n1;1,50\n2;2\n", {0: 2.0, 1: 1.5}, "a;label\n1;2\n2;1,50\n"),
        ("a.csv", 'a,label\n1,"1,5"\n2,2\n', {1: 1.5}, 'a,label\n1,"1,5"\n2,"1,5"\n'),
        ("a.csv", "a, label\n1, x\n2, y\n", {0: "y", 1: "p,q"}, 'a, label\n1, y\n2, "p,q"\n'),
        ("a.csv", "a,label\n1,\n2,y", {0: "y", 1: REMOVE}, "a,label\n1,y\n"),
        ("a.txt", " a  label\n 1  x\n20  y\n", {0: "y"}, " a  label\n 1  y\n20  y\n"),
        ("a.csv", "p,a,label\nq,1,x\nr,2,y\nTotal,3,\n", {1: REMOVE}, "p,a,label\nq,1,x\nTotal,3,\n"),
        (
            "a.jsonl",
            '{"m": {"label": "x"},"label" : "x", "a": 1.50}\n\n{"label": 5}\n{"a": 2 }\n{"label": "y"}\n',
            {0: 'é"', 1: "6", 2: "y", 3: REMOVE},
            '{"m": {"label": "x"},"label" : "é\\"", "a": 1.50}\n\n{"label": 6}\n{"a": 2 , "label": "y"}\n',
        ),
        ("a.jsonl", '{"label":true}\n{"label":false}', {0: "false"}, '{"label":false}\n{"label":false}'),
        ("a.jsonl", '{"label":"1"}\n{"label":null}\n', {0: 2, 1: 2}, '{"label":"2"}\n{"label":"2"}\n'),
        (
            "a.arff",
            ARFF + "'p,q', x % c\n%\np,'y z'\n{0 p}\n{}\np,x\n",
            {0: "y z", 1: "x", 2: "y z", 3: "y z", 4: REMOVE},
            ARFF + "'p,q', 'y z' % c\n%\np,x\n{0 p,1 'y z'}\n{1 'y z'}\n",
        ),
    ],
)
def test_a_new_label_is_spelt_as_the_file_does(rewritten, name, before, changes, after):
    assert rewritten(before, {}, name) == before
    assert rewritten(before, changes, name) == after


def test_a_nested_json_label(rewritten):
    assert rewritten('{"m": {"a": {}, "y": 1}, "y": 1}', {0: 2}, "a.jsonl", "m.y") == '{"m": {"a": {}, "y": 2}, "y": 1}'


def zipped(data):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("inner.csv", data)
    return out.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack", "unpack"),
    [
        ("gz", gzip.compress, gzip.decompress),
        ("bz2", bz2.compress, bz2.decompress),
        ("xz", lzma.compress, lzma.decompress),
        (
            "zst",
            lambda data: pa.compress(data, "zstd", asbytes=True),
            lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
        ),
        ("zip", zipped, lambda data: zipfile.ZipFile(io.BytesIO(data)).read("inner.csv")),
    ],
)
def test_compression_is_kept(rewritten, suffix, pack, unpack):
    assert unpack(rewritten(pack(b"a,label\n1,x\n2,y\n"), {0: "y"}, f"a.csv.{suffix}")) == b"a,label\n1,y\n2,y\n"


@pytest.mark.parametrize(("codec", "named"), [("cp1252",) * 2, ("utf-16-le", "utf-16"), ("utf-16-be", "utf-16")])
def test_the_encoding_is_kept(rewritten, codec, named):
    text = "\ufeff" * (named == "utf-16") + "é,label\r\n1,{}\r\n2,ü\r\n"
    assert rewritten(text.format("x").encode(codec), {0: "ü"}, encoding=named) == text.format("ü").encode(codec)


def test_several_labels_of_one_row(tmp_path):
    (tmp_path / "a.csv").write_text("p,a,q\n0,1,0\n1,2,1\n")
    [file] = open_files([tmp_path], labels=["p", "q"]).files
    edits = [(0, "p", False, 1), (0, "q", False, 1), (1, "p", True, 1), (1, "q", False, 1)]
    rewriting(file, edits, ["p", "q"]).write(tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"p,a,q\n1,1,1\n"


@pytest.mark.parametrize("rows", [[1, 0], [2], [-1]])
def test_edits_that_fit_no_row_are_not_dropped_quietly(tmp_path, rows):
    (tmp_path / "a.csv").write_text("a,label\n1,x\n2,y\n")
    edits = [edit for row in rows for edit in edits_of({row: "x"})]
    with pytest.raises(ValueError, match="row"):
        rewriting(open_files([tmp_path]).files[0], edits).write(tmp_path / "out")


@pytest.mark.parametrize("seed", range(20))
def test_parquet_differs_only_where_it_is_edited(rewritten, seed):
    rng = random.Random(seed)
    classes, kind = [
        (["z", "a", "m"], "str"),
        (["z", "a", "m"], pd.CategoricalDtype(["z", "unused", "m", "a"], ordered=True)),
        ([1, 2, None], "Int8"),
        ([0.5, 1.5], "float32"),
        ([True, False], "bool"),
    ][seed % 5]
    frame = pd.DataFrame(
        {
            "v": [[rng.random()] * 2 for _ in range(30)],
            "label": pd.array(rng.choices(classes, k=30), kind),
            "at": pd.date_range("2024-01-01", periods=30, freq="1ns", tz="UTC"),
        },
        index=rng.sample(range(99), 30),
    )
    codec = rng.choice(["zstd", "snappy", None, "lz4"])
    before = saved(lambda out: frame.to_parquet(out, row_group_size=rng.randint(1, 40), compression=codec))
    old, same = (
        pq.ParquetFile(io.BytesIO(before)),
        pq.ParquetFile(io.BytesIO(rewritten(before, {}, "a.parquet"))),
    )
    assert same.read().equals(old.read(), check_metadata=True)
    assert (same.schema, same.num_row_groups) == (old.schema, old.num_row_groups)
    assert same.metadata.row_group(0).column(0).compression == old.metadata.row_group(0).column(0).compression

    changes = {row: rng.choice([REMOVE, *classes]) for row in rng.sample(range(30), 10)}
    for row, new in changes.items():
        if new is not REMOVE:
            frame.iloc[row, 1] = new
    expected = frame.iloc[[changes.get(row) is not REMOVE for row in range(30)]]
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(rewritten(before, changes, "a.parquet"))), expected)


def test_a_relabelled_row_moves_to_its_label_folder(tmp_path):
    for label, sizes in {"a": [1, 2, 3], "b c": [4]}.items():
        table = pa.table({"size": sizes, "label": [label] * len(sizes)})
        pq.write_to_dataset(table, tmp_path / "old", ["label"], basename_template="part-{i}.parquet")
    files = open_files([tmp_path / "old"], labels=["label"]).files
    edits = edits_of({0: "b c", 2: REMOVE})
    with pytest.raises(InputError, match="folder"):
        rewriting(files[0], edits).write(tmp_path / "out")
    for file, own in zip(files, [edits, []], strict=True):
        for destination in rewriting(file, own, among=files).destinations():
            (tmp_path / "new" / destination).parent.mkdir(parents=True, exist_ok=True)
            rewriting(file, own, among=files).write(tmp_path / "new" / destination, destination)
    moved = pq.read_table(tmp_path / "new").sort_by("size").to_pydict()
    assert moved == {"size": [1, 2, 4], "label": ["b c", "a", "b c"]}


@pytest.fixture
def workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "My parcels"
    for row in [
        ["Title"],
        ["size", "label", "twice"],
        *([size, "x", f"=A{size + 2}*2"] for size in range(1, 5)),
    ]:
        sheet.append(row)
    sheet["B3"].font = Font(bold=True)
    sheet["A4"].comment, sheet["A6"].comment = Comment("goes", ""), Comment("stays", "")
    sheet["A4"].hyperlink = "#A1"
    sheet.add_table(Table(displayName="Parcels", ref="A2:C6"))
    other = book.create_sheet("Other")
    other.append(["=SUM('My parcels'!$A$3:$A$6)+A5", "=LOG10('My parcels'!A6)&\"A6\"", "='My parcels'!A4"])
    chart = BarChart()
    chart.add_data(Reference(sheet, 1, 3, 1, 6))
    other.add_chart(chart)
    return saved(book.save)


def parts_of(workbook):
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_workbook_keeps_everything_else(rewritten, workbook):
    assert parts_of(rewritten(workbook, {}, "a.xlsx")) == parts_of(workbook)
    after = rewritten(workbook, {0: "=1<2", 1: REMOVE}, "a.xlsx")
    sheet, other = openpyxl.load_workbook(io.BytesIO(after))
    assert list(sheet.values)[2:] == [(1, "=1<2", "=A3*2"), (3, "x", "=A4*2"), (4, "x", "=A5*2")]
    assert (sheet["B3"].data_type, sheet["B3"].font.bold) == ("s", True)
    assert (sheet["A4"].comment, sheet["A4"].hyperlink, sheet["A5"].comment.text) == (None, None, "stays")
    assert sheet.tables["Parcels"].ref == "A2:C5"
    assert next(other.values) == (
        "=SUM('My parcels'!$A$3:$A$5)+A5",
        "=LOG10('My parcels'!A5)&\"A6\"",
        "='My parcels'!#REF!",
    )
    assert re.findall(rb":Row>(\d+)", parts_of(after)["xl/drawings/commentsDrawing1.vml"]) == [b"4"]
    assert b"$A$3:$A$5" in parts_of(after)["xl/charts/chart1.xml"]


def test_shared_formulas_and_their_results_outlive_their_first_row(rewritten, workbook):
    parts = parts_of(workbook)
    parts["xl/worksheets/sheet1.xml"] = re.sub(
        rb"<f>A(\d)\*2</f><v ?(/>|></v>)",
        lambda cell: (
            (b'<f t="shared" ref="C3:C6" si="0">A3*2</f>' if cell[1] == b"3" else b'<f t="shared" si="0"/>')
            + b"<v>%d</v>" % (2 * int(cell[1]) - 4)
        ),
        parts["xl/worksheets/sheet1.xml"],
    )
    before = io.BytesIO()
    with zipfile.ZipFile(before, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    after = io.BytesIO(rewritten(before.getvalue(), {0: REMOVE}, "a.xlsx"))
    for data_only, expected in ((True, [4, 6, 8]), (False, ["=A3*2", "=A4*2", "=A5*2"])):
        assert [cell.value for cell in openpyxl.load_workbook(after, data_only=data_only).active["C"][2:]] == expected
