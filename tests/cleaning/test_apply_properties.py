"""With nothing to change, `apply` returns its input. Otherwise only the logged cells and rows differ."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

import distnoise
from tests.scans import Abstaining, read_log, set_verdicts

ROWS = 12
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
plans = st.dictionaries(
    st.integers(0, ROWS - 1), st.tuples(st.sampled_from(["relabel", "remove", "review"]), st.integers(1, 2))
)
notes = st.lists(st.text('ab ,;"\n=é0', max_size=6), min_size=ROWS, max_size=ROWS)


def applied(data, classes, plan):
    """The output's path and its log by row, after a scan whose verdicts follow the plan."""
    scan, out = data.with_name("scan"), data.with_stem("clean")
    distnoise.scan(data, "label", method=Abstaining(), out=scan)

    def change(verdicts):
        for row, (action, step) in plan.items():
            verdicts.loc[row, ["action", "predicted_label"]] = action, classes[(row + step) % 3]

    set_verdicts(scan, change)
    distnoise.apply(scan, out)
    log = {change["row"]: change for change in read_log(out)[1]}
    assert {row: log[row]["action"] for row in log} == {r: a for r, (a, _) in plan.items() if a != "review"}
    assert all(c["new_label"] == classes[(r + plan[r][1]) % 3] for r, c in log.items() if c["action"] == "relabel")
    return out, log


@quick
@given(
    notes,
    plans,
    st.sampled_from([["ash", "big, old", 'say "a"'], ["007", "008", "009"], [-1, 0, 1], ["=a", "é;", "None"]]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
)
def test_a_csv_differs_only_as_logged(tmp_path_factory, notes, plan, classes, separator, end, mark, is_ended):
    def cell(value):
        text = str(value)
        return '"' + text.replace('"', '""') + '"' if set(text) & {separator, '"', "\n"} else text

    def line(row, label):
        return separator.join([f"{row:04d}", cell(label), f"{row}.50", cell(notes[row])]) + end * (
            is_ended or row < ROWS - 1
        )

    header = mark + separator.join(["key", "label", "size", "note"]) + end
    data = tmp_path_factory.mktemp("csv") / "data.csv"
    data.write_bytes((header + "".join(line(row, classes[row % 3]) for row in range(ROWS))).encode())
    assert applied(data, classes, {})[0].read_bytes() == data.read_bytes()

    out, log = applied(data, classes, plan)
    labels = {row: log[row]["new_label"] if row in log else classes[row % 3] for row in range(ROWS)}
    wanted = header + "".join(line(row, label) for row, label in labels.items() if label is not None)
    assert out.read_bytes() == wanted.encode()


@quick
@given(
    notes,
    plans,
    st.sampled_from(
        [
            (["a", "b", "c"], pa.string()),
            (["a", "b", "c"], pa.dictionary(pa.int8(), pa.string())),
            ([3, 5, 250], pa.uint8()),
            ([0.5, 1.0, 2.0], pa.float32()),
        ]
    ),
    st.integers(1, ROWS),
)
def test_a_parquet_table_differs_only_as_logged(tmp_path_factory, notes, plan, typed, group_rows):
    classes, dtype = typed
    table = pa.table(
        {
            "note": [note or None for note in notes],
            "label": pa.array([classes[row % 3] for row in range(ROWS)], dtype),
            "when": pa.array([datetime.datetime(2020, 1, 1 + row) for row in range(ROWS)], pa.timestamp("ms", "UTC")),
            "parts": [{"sizes": [row, None]} for row in range(ROWS)],
        },
        metadata={"owner": "lab"},
    )
    data = tmp_path_factory.mktemp("parquet") / "data.parquet"
    pq.write_table(table, data, row_group_size=group_rows)
    for own in ({}, plan):
        out, log = applied(data, classes, own)
        wanted = [
            cells | ({"label": log[row]["new_label"]} if row in log else {})
            for row, cells in enumerate(table.to_pylist())
        ]
        assert pq.read_schema(out).equals(pq.read_schema(data), check_metadata=True)
        assert pq.read_table(out).to_pylist() == [cells for cells in wanted if cells["label"] is not None]
