"""Text files as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
import zipfile

import openpyxl
import pyarrow as pa
import pytest

from distnoise.errors import InputError
from distnoise.table.formats import base
from distnoise.table.options import ReadOptions
from distnoise.table.sources.files import open_files
from distnoise.table.text import records

CLEAN = [
    {"code": "007", "note": "big, heavy", "count": 1200, "weight": 1234.5, "label": "crate"},
    {"code": "012", "note": "NA", "count": -3, "weight": 0.25, "label": "None"},
    {"code": "100", "note": None, "count": None, "weight": 7.0, "label": "sack"},
    {"code": "101", "note": 'say "café"', "count": 0, "weight": -2.75, "label": "crate"},
]
HEADER = "code,note,count,weight,label\n"
BODY = """007,"big, heavy",1200,1234.5,crate
012,NA,-3,0.25,None
100,,,7.00,sack
101,"say ""café""\",0,-2.75,crate
"""
PLAIN = HEADER + BODY


def dialect(**settings):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **settings).writerows(csv.reader(io.StringIO(PLAIN)))
    return text.getvalue()


SEMICOLONS = dialect(delimiter=";").replace(".", ",")
JSON_LINES = "".join(json.dumps(row) + "\n" for row in CLEAN)
ARFF_HEADER = (
    "% parcels\n@RELATION parcels\n@attribute code string\n@attribute 'note' string\n"
    "@attribute count integer\n@attribute weight real [0, 9]\n@attribute label{crate, None, sack}\n"
)
MESSY = {
    "plain.csv": PLAIN,
    "PLAIN.CSV": PLAIN,
    "no-suffix": PLAIN,
    "bom.csv": "\ufeff" + PLAIN,
    "crlf.csv": PLAIN.replace("\n", "\r\n"),
    "cr.csv": PLAIN.replace("\n", "\r"),
    "unfinished.csv": PLAIN.rstrip(),
    "tabs.tsv": dialect(delimiter="\t"),
    "pipes.txt": dialect(delimiter="|"),
    "spaces.dat": dialect(delimiter=" "),
    "quoted.csv": dialect(quoting=csv.QUOTE_ALL),
    "backslashes.csv": PLAIN.replace('""café""', '\\"café\\"'),
    "bare-quotes.csv": PLAIN.replace('"say ""café"""', 'say "café"'),
    "padded.csv": PLAIN.replace(",", ", ").replace(",  ", ", "),
    "decimal-commas.csv": SEMICOLONS,
    "thousands.csv": PLAIN.replace("1200,1234.5", '"1,200","1,234.5"'),
    "thousands-points.csv": SEMICOLONS.replace("1200;1234,5", "1.200;1.234,5"),
    "thousands-spaces.csv": SEMICOLONS.replace("1200;1234,5", "1\xa0200;1 234,5"),
    "currency.csv": PLAIN.replace("0.25", "$0.25").replace("-2.75", "($2.75)"),
    "na.csv": PLAIN.replace("100,,,", "100,,NA,"),
    "declared.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Goods, spring;;;;\n;;;;\nTarget;label\n\n" + SEMICOLONS,
    "comments.csv": '# the "spring export\n# of parcels\n' + PLAIN,
    "groups.csv": "Parcel,,Size,,\n" + PLAIN,
    "empty-rows.csv": HEADER + "\n,,,,\n  \n" + BODY.replace("\n", '\n"",""\n') + ",,,,\n\n",
    "row-ends.csv": HEADER + BODY.replace("\n", ",\n"),
    "header-end.csv": HEADER.replace("\n", ",\n") + BODY,
    "margins.csv": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "spaced-names.csv": HEADER.replace(",", " ,") + BODY,
    "joined.csv": HEADER + BODY.replace("100,", f"\ufeff{HEADER}100,"),
    "units.csv": HEADER + ",,,kg,\n" + BODY,
    "totals.csv": PLAIN + "Total,,1197,1239,\n",
    "lines.jsonl": JSON_LINES,
    "lines.json": "\ufeff" + JSON_LINES.replace(' "note": null,', "").replace("\n", "\r\n\r\n"),
    "dense.arff": ARFF_HEADER + "@data\n007,'big, heavy',1200,1234.5,crate\n% checked\n012, NA, -3, .25, None\n"
    "100,?,?,7,sack % late\n101,'say \\\"café\\\"',0,-2.75,'crate'\n",
    "sparse.arff": ARFF_HEADER + "@data\n{0 007,1 'big, heavy',2 1200,3 1234.5}\n{0 012,1 NA,2 -3,3 .25,4 None}\n"
    "{0 100, 1 ?, 2 ?, 3 7, 4 sack}\n{0 101,1 'say \"café\"',3 -2.75}\n",
    "keel.dat": ARFF_HEADER + "@inputs code, note, count, weight\n@outputs label\n@data\n"
    "007, 'big, heavy', 1200, 1234.5, crate\n012, NA, -3, 0.25, None\n100, <null>, <null>, 7.0, sack\n"
    "101, 'say \"café\"', 0, -2.75, crate\n",
}


def zipped(data, names=("table.csv", "__MACOSX/._table.csv")):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name in names:
            archive.writestr(name, data)
    return out.getvalue()


@pytest.fixture
def opened(tmp_path):
    def open_one(content, name="table.csv", labels=("label",), as_text=(), **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        how = {"labels": labels, "as_text": as_text, "options": ReadOptions(**options)}
        files = open_files([tmp_path / name], **how)
        assert whole(open_files([tmp_path / name], read_here=True, **how)).equals(whole(files))
        return files

    return open_one


def whole(files):
    table = pa.concat_tables(batch for piece in files.pieces for batch in piece.batches())
    assert table.schema == files.schema
    assert table.num_rows == sum(file.rows for file in files.files)
    return table


def test_kept_cells_spare_a_second_parse_within_their_bound_and_never_travel(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 100)
    monkeypatch.setattr(base, "PIECE_ROWS", 17)
    path = tmp_path / "table.csv"
    path.write_text("x,label\n" + "".join(f"{row}.5,marker\n" for row in range(100)))
    kept = open_files([path], read_here=True)
    monkeypatch.setattr("distnoise.table.sources.files.KEPT_BYTES", 500)
    too_large = open_files([path], read_here=True)
    expected = whole(too_large)
    path.unlink()
    assert whole(kept).equals(expected)
    assert b"marker" not in pickle.dumps(kept)
    with pytest.raises(InputError, match="no such file"):
        whole(too_large)


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_reads_as_its_clean_form(opened, name):
    assert whole(opened(MESSY[name], name)).equals(pa.Table.from_pylist(CLEAN))


@pytest.mark.parametrize("labels", [["lable"], ["crate"], []])
@pytest.mark.parametrize("name", ["title.csv", "decimal-commas.csv", "comments.csv", "groups.csv"])
def test_the_header_is_found_without_the_right_label(opened, name, labels):
    assert opened(MESSY[name] + MESSY[name].splitlines(True)[-1], labels=labels).schema.names == list(CLEAN[0])


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("csv.gz", lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:])),
        ("CSV.BZ2", bz2.compress),
        ("csv.xz", lzma.compress),
        ("csv.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressed_files(opened, suffix, compress):
    assert whole(opened(compress(PLAIN.encode()), f"table.{suffix}")).to_pylist() == CLEAN
    for misnamed in ("table.csv", "table", "table.csv.gz"):
        assert whole(opened(compress(PLAIN.encode()), misnamed)).to_pylist() == CLEAN
    assert whole(opened(PLAIN, f"plain.{suffix}")).to_pylist() == CLEAN
    with pytest.raises(InputError, match="cannot be read"):
        opened(compress(PLAIN.encode())[:-12], f"cut.{suffix}")


@pytest.mark.parametrize(("saved", "named"), [("cp1252",) * 2, ("utf-16",) * 2, ("utf-16-be", "utf-16")])
def test_other_encodings_need_the_option(opened, saved, named):
    content = ("\ufeff" * (saved == "utf-16-be") + PLAIN).encode(saved)
    with pytest.raises(InputError, match="--encoding"):
        opened(content)
    assert whole(opened(content, encoding=named)).to_pylist() == CLEAN


def test_a_sheet_is_read_wherever_its_table_starts(opened):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for number, row in enumerate([[None, "n", "label"], [1.5, 1, "ash"], ["#DIV/0!", 2, True], [3, 3, "ash"]], 4):
        for column, value in enumerate(row, 3):
            book.active.cell(number, column, value)
    book.save(saved)
    found = whole(opened(saved.getvalue(), "table.xlsx")).to_pydict()
    assert found == {"column_3": [1.5, None, 3], "n": [1, 2, 3], "label": ["ash", "TRUE", "ash"]}


def test_rows_of_units_and_totals_are_passed_over_with_a_warning(opened):
    files = opened("part,a,b,label\n,kg,cm,\n" + "p,1,2,x\n" * 4 + "Total,4,8,\n")
    assert whole(files).to_pylist() == [{"part": "p", "a": 1, "b": 2, "label": "x"}] * 4
    assert ["units" in files.warnings[0], "totals" in files.warnings[1]] == [True, True]
    assert opened("part,a,b,label\np,n,n,x\n" + "p,1,2,x\n" * 4 + "Total,4,8,x\n").files[0].rows == 6


def test_options_settle_the_layout(opened):
    assert opened("a:label\n1:x\n", separator=":").schema.names == ["a", "label"]
    assert opened("x,label\n\na,label\n1,x\n", header_row=3).schema.names == ["a", "label"]
    assert whole(opened("1,x\n2,y\n", header_row=0)).to_pydict() == {
        "column_1": [1, 2],
        "column_2": ["x", "y"],
    }
    assert whole(opened(JSON_LINES, "table.csv", format="jsonl")).to_pylist() == CLEAN
    assert whole(opened("  a  label\n1.5      x\n 10  y\n")).to_pydict() == {
        "a": [1.5, 10],
        "label": ["x", "y"],
    }


def test_repeated_and_blank_names(opened):
    assert opened(",a,a,a_2,label\n1,2,3,4,x\n").schema.names == ["column_1", "a", "a_3", "a_2", "label"]


@pytest.mark.parametrize(
    ("cells", "as_feature", "as_label", "as_id"),
    [
        (["1", "-20", ""], [1, -20, None], [1, -20, None], [1, -20, None]),
        (["1", "+2", " 3"], [1, 2, 3], None, None),
        (["1", "2", "NA"], [1, 2, None], None, None),
        (["1", "2.50"], [1.0, 2.5], [1.0, 2.5], None),
        (["1", "2,5", "1e3"], [1.0, 2.5, 1000.0], [1.0, 2.5, 1000.0], None),
        (["1.5", "?", "NaN", "inf"], [1.5, None, None, float("inf")], None, None),
        (["5%", "7.5%"], [5.0, 7.5], None, None),
        (["9007199254740993", "1"], [2**53 + 1, 1], [2**53 + 1, 1], [2**53 + 1, 1]),
        (["1", "12345678901234567890"], None, None, None),
        (["1", "02"], None, None, None),
        (["1.5", "-02.5"], None, None, None),
        (["1", "0x1F"], None, None, None),
        (["1.5", "2,5"], None, None, None),
        (["NA", "None"], None, None, None),
        (["true", "false"], None, None, None),
        (["[1, 2.5]", "", "[3,4]"], [[1.0, 2.5], None, [3.0, 4.0]], None, None),
        (["[1, 2]", "[3]"], None, None, None),
    ],
)
@pytest.mark.parametrize("block_bytes", [4, 2**20])
def test_column_types(opened, monkeypatch, block_bytes, cells, as_feature, as_label, as_id):
    """None stands for the text as it was typed."""
    monkeypatch.setattr(records, "BLOCK_BYTES", block_bytes)
    text = "n\tfeature\tlabel\tid\n" + "".join(f"1\t{cell}\t{cell}\t{cell}\n" for cell in cells)
    table = whole(opened(text, as_text=["id"]))
    for name, expected in {"feature": as_feature, "label": as_label, "id": as_id}.items():
        assert table[name].combine_chunks().equals(pa.array(expected or [cell or None for cell in cells])), name


def test_a_mark_that_reads_both_ways_is_settled_or_refused(opened):
    ambiguous = "a;label\n1.234;x\n12;y\n"
    with pytest.raises(InputError, match=r"column 'a'.*--decimal"):
        opened(ambiguous)
    assert whole(opened(ambiguous, decimal="."))["a"].to_pylist() == [1.234, 12]
    assert whole(opened(ambiguous, decimal=","))["a"].to_pylist() == [1234, 12]
    assert whole(opened("a;b;label\n1.234;0,5;x\n"))["a"].to_pylist() == [1234]
    assert whole(opened("a,label\n1.234,x\n"))["a"].to_pylist() == [1.234]


def test_nested_json(opened):
    table = whole(opened('{"v": [1, 2], "m": {"label": true, "x": NaN}}\n{"v": [3, 4], "m": {"x": 1.5}}', "a.jsonl"))
    assert table.to_pydict() == {"v": [[1, 2], [3, 4]], "m.label": ["true", None], "m.x": [None, 1.5]}


@pytest.mark.parametrize("seed", range(60))
def test_rows_are_the_same_wherever_a_csv_is_cut(opened, monkeypatch, seed):
    rng = random.Random(seed)
    separator, line_end = rng.choice(",;\t"), rng.choice(["\n", "\r\n", "\r"])
    parts = [
        "a",
        "é",
        '"',
        '""',
        "\n",
        "\r\n",
        "\\",
        separator,
        f"\n1{separator}x{separator}y\n",
        "\ufeff",
        " ",
    ]
    rows = [
        ["".join(rng.choices(parts, k=rng.randint(0, 4))) + "z" * rng.randint(0, 1), str(row), "x"] for row in range(30)
    ]
    lines = [separator.join(["note", "row", "label"])]
    for row in rows:
        quoted = '"' + row[0].replace('"', '""') + '"'
        if rng.random() < seed % 3 / 10:
            row[0] = quoted = rng.choice(['5" pipe', '"Hi" she said', "\ufeffb"])
        lines += [separator.join([quoted, *row[1:]]), *rng.choices(["", separator * 2], k=rng.randint(0, 1))]
    monkeypatch.setattr(records, "BLOCK_BYTES", rng.choice([1, 7, 40, 200, 10**6]))
    monkeypatch.setattr(base, "PIECE_ROWS", rng.randint(1, 9))
    monkeypatch.setattr(base, "PIECE_BYTES", rng.choice([50, 10**6]))
    files = opened(line_end.join(lines))
    assert len(files.pieces) > 3
    assert whole(files)["note"].to_pylist() == [row[0] or None for row in rows]
    for piece in pickle.loads(pickle.dumps(files.pieces)):
        numbers = pa.concat_tables(piece.batches(["row"]))["row"].to_pylist()
        assert numbers == list(range(piece.first_row, piece.first_row + piece.rows))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "no rows"),
        ("a.csv", "\n \n", {}, "no rows"),
        ("a.csv", HEADER, {}, "no rows"),
        (
            "a.csv",
            'a,label\r\n"1\r\n",x\r\n\r\n2,y,z\r\n',
            {},
            "line 5: the row has 3 cells where the header has 2",
        ),
        ("a.csv", PLAIN + BODY * 99 + "1,2\n", {}, "line 402: the row has 2 cells"),
        ("a.csv", "a,b,label\n1,5,2,5,x\n3,5,4,5,y\n", {}, "line 2: the row has 5 cells"),
        ("a.csv", (PLAIN + BODY * 99).encode() + b"1,\xe9,1,1,x\n", {}, "line 402.*--encoding"),
        ("a.csv", "label,a,label\n1,2,3\n", {}, "2 columns named 'label'"),
        ("a.csv", ",".join(f"c{n}" for n in range(20_001)) + "\n", {}, "limit is 20,000"),
        ("a.csv", PLAIN, {"header_row": 9}, "--header-row"),
        ("a.csv", PLAIN, {"separator": "ab"}, "--separator"),
        ("a.csv", PLAIN, {"encoding": "klingon"}, "--encoding"),
        ("a.csv", PLAIN, {"format": "doc"}, "--format"),
        ("a.csv", PLAIN, {"decimal": ";"}, "--decimal"),
        ("a.jsonl", JSON_LINES + '{"code": 1\n', {}, "line 5.*JSON object"),
        ("a.json", json.dumps(CLEAN)[:-9], {}, "line 1: this is not one whole JSON array"),
        ("a.json", '[{"label": 1},\n 2]', {}, "line 2: this item is no object"),
        ("a.tsv", 'a\tlabel\n"x\t1\ny\t0\nz"\t1\nw\t0\n', {}, "line 2: a quote joins .* --quote none"),
        ("a.arff", ARFF_HEADER, {}, "@data"),
        ("a.arff", ARFF_HEADER + "@data\n1,2\n", {}, "line 9: the row has 2 cells"),
        ("a.zip", zipped(PLAIN, ["a.csv", "b.csv"]), {}, "holds 2 files"),
        ("a.csv", gzip.compress(gzip.compress(PLAIN.encode(), mtime=0), mtime=0), {}, "compressed twice"),
        ("a.parquet", PLAIN, {}, "cannot be read"),
        ("a.xlsx", PLAIN, {}, "cannot be read"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(99), {}, "damaged or has a password"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals_are_one_line_that_names_the_cause(opened, name, content, options, message):
    with pytest.raises(InputError, match=message) as refusal:
        opened(content, name, **options)
    assert "\n" not in str(refusal.value)


def test_the_limit_on_a_cell(opened):
    text = "label,note\nx,a\ny,b\nx,c\ny,d\nx,{}\n"
    assert len(whole(opened(text.format("n" * base.MAX_CELL_BYTES)))["note"][4].as_py()) == base.MAX_CELL_BYTES
    with pytest.raises(InputError, match="column 'note' is over the limit of 16 MB"):
        opened(text.format("n" * (base.MAX_CELL_BYTES + 1)))


def test_a_file_that_changes_after_it_was_opened_is_noticed(opened):
    files = opened(PLAIN)
    opened(PLAIN.replace("100,,,7.00,sack", " " * 15))
    with pytest.raises(InputError, match="changed while"):
        whole(files)


def test_long_documents_and_an_open_quote_in_the_title(opened):
    document = "one, two, three; four, five, six, label\n" * 500
    table = whole(opened(f'text,label\n"{document}",x\n"{document}",y\n'))
    assert table.to_pydict() == {"text": [document] * 2, "label": ["x", "y"]}
    assert whole(opened('"Spring\na,label\n1,x\n')).to_pydict() == {"a": [1], "label": ["x"]}


def test_quotes_as_ordinary_characters(opened):
    text = 'a\tlabel\n"x\t1\ny\t0\nz"\t1\nw\t0\n'
    assert whole(opened(text, quote="none"))["a"].to_pylist() == ['"x', "y", 'z"', "w"]
    assert whole(opened(text, quote="double"))["a"].to_pylist() == ["x\t1\ny\t0\nz", "w"]


@pytest.mark.parametrize("cells", [["1.5", "2.5", "3.5", "4.5"], ["red", "blue", "red", "blue"]])
def test_a_class_called_like_the_label_does_not_make_its_row_the_header(opened, cells):
    rows = "".join(f"{cell},{cell},{label}\n" for cell, label in zip(cells, ["label", "p", "q", "p"], strict=True))
    assert opened("a,b,kind\n" + rows).schema.names == ["a", "b", "kind"]


def test_years_as_names_below_a_title_are_a_header(opened):
    assert opened("Sales\n2020,2021,label\n1,2,x\n3,4,y\n").schema.names == ["2020", "2021", "label"]


def test_arff_rows_as_weka_writes_them(opened):
    header = "@relation r\n@attribute n numeric\n@attribute zone {1,2,NA}\n@attribute code string\n"
    rows = ["1\t2\t10\t1.10", "2 NA '20' 1.1 {0.5}", "3,1,30,1.10, {2} % heavy", "{0 4,2 40}, {3} % {1 2, 3 1.1}"]
    table = whole(opened(header + "@attribute label {1.10,1.1}\n@data\n" + "\n".join(rows), "a.arff"))
    assert table.to_pydict() == {
        "n": [1, 2, 3, 4],
        "zone": ["2", "NA", "1", "1"],
        "code": ["10", "20", "30", "40"],
        "label": ["1.10", "1.1", "1.10", "1.10"],
    }
