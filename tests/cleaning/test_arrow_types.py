"""Over Arrow's types and the writers' options: a scan gives verdicts, and `apply` keeps all else or refuses."""

import datetime
import decimal
import random
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import distnoise
from tests.cleaning.planned import applied
from tests.scans import read_review
from tests.tables import noisy_table

ROWS = 40
MOMENTS = [datetime.datetime(2024, 5, 1, 9, 30), datetime.datetime(1969, 1, 2), datetime.datetime(2200, 1, 1, 1)]
FAR = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), MOMENTS[0]]
TEXTS, FLOATS = ["ash", "é\n", "a much longer text than twelve bytes"], [1.5, float("nan"), -2.0, float("inf")]
FLAT = [
    *((kind, [0, 1, 100]) for kind in (pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32())),
    (pa.int64(), [-(2**63), 2**63 - 1, 7]),
    (pa.uint64(), [0, 2**64 - 1, 7]),
    *((kind, FLOATS) for kind in (pa.float16(), pa.float32(), pa.float64())),
    (pa.bool_(), [True, False]),
    *((kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, [b"ab", b"\xff\0", b"cd"]) for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2))),
    *(
        (kind, [decimal.Decimal("1.25"), decimal.Decimal("-30.00")])
        for kind in (
            pa.decimal32(5, 2),
            pa.decimal64(12, 2),
            pa.decimal128(9, 2),
            pa.decimal128(30, 2),
            pa.decimal256(50, 2),
        )
    ),
    *((kind, [own.date() for own in FAR]) for kind in (pa.date32(), pa.date64())),
    *((kind, [datetime.time(1, 2), datetime.time(23)]) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("ns"))),
    *((pa.timestamp(unit, zone), FAR) for unit, zone in (("s", None), ("ms", "UTC"), ("us", None))),
    (pa.timestamp("us", "Asia/Tokyo"), MOMENTS),
    (pa.timestamp("ns"), [1, 1_700_000_000_123_456_789]),
    *((pa.duration(unit), [1, -5, 10**9]) for unit in ("s", "ns")),
    (pa.uuid(), [uuid.UUID(int=own).bytes for own in (1, 2**100)]),
    (pa.json_(), ['{"a": 1}', "2"]),
    (pa.bool8(), [0, 1]),
    (pa.dictionary(pa.int8(), pa.string(), ordered=True), TEXTS),
]
NOT_IN_PARQUET = [
    (pa.month_day_nano_interval(), [(1, 2, 3), (0, 0, 0)]),
    (pa.run_end_encoded(pa.int32(), pa.string()), TEXTS),
    (pa.dictionary(pa.int32(), pa.int64()), [5, 7]),
]


def drawn(kind, choices, rng, rows=ROWS, nulls=0.1):
    cells = [None if rng.random() < nulls else rng.choice(choices) for _ in range(rows)]
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(pa.array(cells, kind.storage_type))
    return pa.array(cells, pa.float32()).cast(kind) if kind == pa.float16() else pa.array(cells, kind)


def any_column(rng, kinds, rows=ROWS, depth=0):
    def inner(rows):
        return any_column(rng, kinds, rows, depth + 1)

    shape = rng.choice(
        ["flat"] * (7 + 20 * depth) + ["list", "large", "view", "fixed", "struct", "map", "tensor", "null"]
    )
    ends = np.cumsum([0, *rng.choices(range(3), k=rows)])
    nulls = pa.array([rng.random() < 0.1 for _ in range(rows)], pa.bool_())
    return {
        "flat": lambda: drawn(*rng.choice(kinds), rng, rows),
        "list": lambda: pa.ListArray.from_arrays(ends, inner(ends[-1]), mask=nulls),
        "large": lambda: pa.LargeListArray.from_arrays(ends, inner(ends[-1])),
        "view": lambda: pa.ListViewArray.from_arrays(ends[:-1], np.diff(ends), inner(ends[-1])),
        "fixed": lambda: pa.FixedSizeListArray.from_arrays(inner(2 * rows), 2),
        "struct": lambda: pa.StructArray.from_arrays([inner(rows), inner(rows)], ["p", "q"], mask=nulls),
        "map": lambda: pa.MapArray.from_arrays(ends, pa.array(map(str, range(ends[-1])), pa.string()), inner(ends[-1])),
        "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0 * rows + 4).reshape(-1, 2, 2))[
            :rows
        ],
        "null": lambda: pa.nulls(rows),
    }[shape]()


def any_table(rng, kinds):
    kind, choices = rng.choice(kinds) if rng.random() < 0.6 else (pa.string(), TEXTS)
    choices = [own for own in choices if own == own and own != float("inf")]
    first = [drawn(kind, [own], rng, 1, 0) for own in choices[:2]]
    label = pa.chunked_array([*first, drawn(kind, choices, rng, ROWS - 2)])
    columns = {f"c{number}": any_column(rng, kinds) for number in range(4)}
    return pa.table({**columns, "size": [rng.random() for _ in range(ROWS)], "label": label.combine_chunks()})


def any_options(rng):
    return {
        "version": rng.choice(["1.0", "2.4", "2.6", "2.6"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "compression": rng.choice(["none", "snappy", "gzip", "brotli", "zstd", "lz4"]),
        "row_group_size": rng.choice([7, 100]),
        **{
            option: rng.random() < 0.5
            for option in (
                *("use_dictionary", "write_statistics", "use_deprecated_int96_timestamps", "store_schema"),
                *("use_compliant_nested_type", "store_decimal_as_integer", "write_time_adjusted_to_utc"),
            )
        },
    }


def cells_of(table):
    """Each cell as text, so that NaN equals NaN. Arrow prints any type in full."""
    return [[column[row : row + 1].combine_chunks() for row in range(len(table))] for column in table.columns]


def as_text(cell):
    try:
        return repr(cell.to_pylist())
    except (ValueError, OverflowError):
        return str(cell)


def require_only_edits(before, after, relabel, remove):
    assert after.schema.equals(before.schema, check_metadata=True)
    expected = [list(map(as_text, column)) for column in cells_of(before)]
    expected[-1] = [expected[-1][relabel.get(row, row)] for row in range(len(before))]
    expected = [[cell for row, cell in enumerate(column) if row not in remove] for column in expected]
    assert [list(map(as_text, column)) for column in cells_of(after)] == expected


def stored_types(path):
    return [(own.path, own.physical_type, str(own.logical_type), own.length) for own in pq.ParquetFile(path).schema]


def random_case(seed, folder):
    """The outcome of one random table: kept, refused or unwritable."""
    rng = random.Random(seed)
    is_parquet = seed % 4 > 0
    table = any_table(rng, FLAT if is_parquet else FLAT + NOT_IN_PARQUET)
    path, out = (folder / f"{name}{seed}.{'parquet' if is_parquet else 'feather'}" for name in ("in", "out"))
    try:
        if is_parquet:
            pq.write_table(table, path, **any_options(rng))
            before = [pq.ParquetFile(path, coerce_int96_timestamp_unit=unit).read() for unit in ("us", "ns")]
        else:
            pyarrow.feather.write_feather(table, path, chunksize=rng.choice([7, 100]))
            before = [pyarrow.feather.read_table(path)]
    except (pa.ArrowException, OSError):
        return "unwritable"
    relabel, remove = {0: 1, 1: 0, 20: 1}, rng.sample(range(2, 20), rng.choice([0, 3]))
    distnoise.scan(
        path, "label", out=folder / f"scan{seed}", ignore=rng.choice([[], ["c0"]]), id=rng.choice([None, "c1"])
    )
    try:
        applied(path, out, relabel, remove)
    except distnoise.InputError as refusal:
        if out.exists():
            raise
        return f"refused: {refusal}"
    if is_parquet:
        after = [pq.ParquetFile(out, coerce_int96_timestamp_unit=unit).read() for unit in ("us", "ns")]
        assert stored_types(out) == stored_types(path)
    else:
        after = [pyarrow.feather.read_table(out)]
    for old, new in zip(before, after, strict=True):
        require_only_edits(old, new, relabel, remove)
    return "kept"


@pytest.mark.parametrize("first_seed", range(0, 80, 20))
def test_any_table_is_scanned_and_then_kept_or_refused(tmp_path, first_seed):
    outcomes = [random_case(seed, tmp_path) for seed in range(first_seed, first_seed + 20)]
    assert outcomes.count("kept") >= 12, outcomes


def table_with(**columns):
    return pa.table({**columns, "size": np.arange(6) / 7, "label": list("ababab")})


@pytest.mark.parametrize("moments", [pa.array(FAR * 2), pa.array([1, 2, 1001] * 2, pa.timestamp("ns"))])
def test_sparks_timestamps_keep_far_dates_and_nanoseconds(tmp_path, moments):
    pq.write_table(
        table_with(until=moments), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    applied(tmp_path / "a.parquet", tmp_path / "b.parquet", {0: 1}, [5])
    written = pq.read_table(tmp_path / "b.parquet", coerce_int96_timestamp_unit=moments.type.unit)
    assert written["until"].combine_chunks() == moments[:5]


def test_the_sheet_shows_far_dates(tmp_path):
    frame = noisy_table()[0].assign(until=pd.Series([FAR[0]] * 600, dtype="datetime64[us]"))
    frame.to_parquet(tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    distnoise.scan(tmp_path / "a.parquet", "label", out=tmp_path / "scan")
    assert read_review(tmp_path / "scan" / "review.xlsx")["until"].str.startswith("9999-12-31").all()


def test_far_dates_beside_nanoseconds_are_refused(tmp_path):
    table = table_with(far=FAR * 2, fine=pa.array(range(6), pa.timestamp("ns")))
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(distnoise.InputError, match="cells of column 'far'"):
        applied(tmp_path / "a.parquet", tmp_path / "b.parquet", {0: 1})


@pytest.mark.parametrize(
    ("cell", "is_kept"),
    [
        ("range::INTEGER, range::DECIMAL(9, 2), range::DECIMAL(30, 2), [range], {'p': range}, MAP {'k': range}", True),
        ("uuid(), DATE '2024-01-01', TIMESTAMP '9999-12-31', now(), '{}'::JSON, TIMETZ '12:00:00+00'", True),
        ("'x'::ENUM('x', 'y'), range::UTINYINT, TIME '12:00:00', 'ab'::BLOB", True),
        ("INTERVAL 3 DAY", False),
        ("TIME '12:00:00', TIMETZ '12:00:00+00'", False),
    ],
)
def test_duckdbs_files_read_as_before_or_are_refused(tmp_path, cell, is_kept):
    old, new = tmp_path / "a.parquet", tmp_path / "b.parquet"
    duckdb.sql(f"SELECT {cell}, range / 7 AS size, ['a', 'b'][range % 2 + 1] AS label FROM range(6)").to_parquet(
        str(old)
    )
    if not is_kept:
        with pytest.raises(distnoise.InputError, match="the Parquet type of column"):
            applied(old, new, {0: 1})
        assert not new.exists()
        return
    applied(old, new, {0: 1})
    before, after = (duckdb.read_parquet(str(path)) for path in (old, new))
    assert after.types == before.types
    assert not before.select("* EXCLUDE label").except_(after.select("* EXCLUDE label")).shape[0]


def test_polars_reads_its_own_types_back(tmp_path):
    frame = pl.DataFrame(table_with(v=[[1, 2]] * 6)).cast(
        {"label": pl.Enum(["b", "z", "a"]), "v": pl.Array(pl.Int8, 2)}
    )
    for name, write, read in (
        ("parquet", frame.write_parquet, pl.read_parquet),
        ("arrow", frame.write_ipc, pl.read_ipc),
    ):
        write(tmp_path / f"a.{name}")
        applied(tmp_path / f"a.{name}", tmp_path / f"b.{name}", {0: 1}, [5])
        after = read(tmp_path / f"b.{name}")
        assert (after.schema, after["label"].to_list()) == (frame.schema, list("bbaba"))


@pytest.mark.parametrize("index", [pd.RangeIndex(6, name="order"), pd.RangeIndex(100, 106)])
def test_an_index_stored_as_a_range_is_kept_or_refused(tmp_path, index):
    table_with().to_pandas().set_axis(index).to_parquet(tmp_path / "a.parquet")
    applied(tmp_path / "a.parquet", tmp_path / "b.parquet", {0: 1})
    pd.testing.assert_index_equal(pd.read_parquet(tmp_path / "b.parquet").index, index)
    with pytest.raises(distnoise.InputError, match="pandas index"):
        applied(tmp_path / "a.parquet", tmp_path / "c.parquet", remove=[2])


def test_legacy_lz4_is_written_as_lz4(tmp_path):
    pq.write_table(table_with(), tmp_path / "a.parquet", compression="lz4")
    content = (tmp_path / "a.parquet").read_bytes()
    # In the footer each column's codec follows its name. Arrow's is number 7, and Hadoop's number 5.
    for name in (b"size", b"label"):
        content = content.replace(name + b"\x15\x0e", name + b"\x15\x0a")
    assert content != (tmp_path / "a.parquet").read_bytes()
    (tmp_path / "a.parquet").write_bytes(content)
    applied(tmp_path / "a.parquet", tmp_path / "b.parquet", {0: 1})
    assert pq.read_table(tmp_path / "b.parquet")["label"].to_pylist() == list("bbabab")
