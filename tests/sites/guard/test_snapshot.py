import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.patients import patients
from distnoise.engine.data.decisions import Decision
from distnoise.engine.settings import Settings
from distnoise.sites.guard.snapshot import contribution_of
from distnoise.sites.owner.offer import Offer

FRAME = patients(200, 0)[0].assign(vector=[[row, 1.5] for row in range(200)], day=pd.Timestamp("2024-01-01"))
FRAME = FRAME.astype({"day": "datetime64[s]"})


def contributed(frame, folder, decisions=(), **settings):
    opened = Offer(frame, Settings(labels=["label"], **settings)).open()
    given = contribution_of(opened, list(FRAME.columns), decisions, folder, min_changed=10)
    rows = pa.concat_tables(batch for piece in given.store.pieces for batch in piece.batches()).to_pandas()
    return given, rows


@pytest.mark.parametrize(
    ("changed", "people"),
    [
        (FRAME[::-1], 0),
        (FRAME[9:], 9),
        (pd.concat([FRAME, FRAME[:1]]), 1),
        (FRAME.assign(age=FRAME["age"].astype(str).where(FRAME.index > 0, "unknown")), 1),
    ],
)
def test_a_few_changes_leave_the_rows_as_they_were(changed, people, tmp_path):
    _, before = contributed(FRAME, tmp_path)
    given, rows = contributed(changed, tmp_path)
    assert (given.snapshot, given.changed) == (0, people)
    pd.testing.assert_frame_equal(rows.astype({"day": "datetime64[s]"}), before, check_like=True)


def test_corrections_count_as_changes_and_an_old_snapshot_is_deleted(tmp_path):
    def corrected(count):
        same = {"source": "", "label": "label", "action": "relabel", "truth": "other"}
        return [Decision(row=row, seen=FRAME["label"][row], **same) for row in range(count)]

    counts = [contributed(FRAME, tmp_path, corrected(count))[1]["label"].eq("other").sum() for count in (0, 9, 10)]
    assert counts == [0, 0, 10]
    assert [path.name for path in tmp_path.glob("*.parquet")] == ["1.parquet"]


def test_each_person_gives_one_row_whatever_the_order_and_a_blank_is_a_person():
    frame = FRAME.assign(person=[f"p{row % 30}" if row < 190 else None for row in range(200)])
    one, other = (contributed(own, None, group="person")[1] for own in (frame, frame[::-1]))
    assert (len(one), one["person"].nunique()) == (40, 30)
    assert sorted(one["weight"]) == sorted(other["weight"])
