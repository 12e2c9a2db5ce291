import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise.engine.judging import copies
from tests.scans import Abstaining, scanned
from tests.tables import CLASSES, f1, noisy_table


def jittered(rows=400, times=6):
    """The whole table over again, `times` in all, wrong labels included."""
    random = np.random.default_rng(0)
    true, wrong = random.integers(3, size=rows), random.random(rows) < 0.12
    numbers = np.tile(random.normal(size=(rows, 6)) + 4 * np.eye(6)[true], (times, 1))
    frame = pd.DataFrame(numbers + random.normal(0, 0.002, numbers.shape)).add_prefix("x")
    given = CLASSES[(true + wrong * random.integers(1, 3, rows)) % 3]
    return frame.assign(label=np.tile(given, times)), np.tile(wrong, times)


@pytest.mark.parametrize("partitions", [0, 6])
def test_near_equal_rows_do_not_vouch_for_each_other(partitions):
    frame, wrong = jittered()
    result = distnoise.scan(dd.from_pandas(frame, npartitions=partitions) if partitions else frame, "label")
    verdicts = result.verdicts.compute() if partitions else result.verdicts
    assert f1(verdicts["is_label_issue"], wrong) > 0.85
    assert result.summary["duplicates"]["match"] == "near"
    assert result.summary["duplicates"]["rows"] > 0.95 * len(frame)


def test_nor_do_they_at_sites():
    frame, wrong = jittered(900)
    sites = {name: frame[number::3] for number, name in enumerate(["east", "north", "west"])}
    result = distnoise.scan(sites, "label")
    assert f1(result.verdicts["is_label_issue"].droplevel(0).sort_index(), wrong) > 0.85
    assert result.summary["duplicates"] is None


@pytest.mark.parametrize("rows", [400, 8000])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_rows_on_a_smooth_curve_or_surface_are_no_copies(rows, dimensions):
    random = np.random.default_rng(rows + dimensions)
    place = random.normal(size=(rows, dimensions))
    frame = pd.DataFrame(np.sin(place @ random.normal(size=(dimensions, 6)))).add_prefix("x")
    about = distnoise.scan(frame.assign(label=place[:, 0] > 0), "label", method=Abstaining()).summary["duplicates"]
    assert (about["match"], about["rows"]) == ("equal", 0)


def test_copies_that_conflict_or_lie_in_two_slices_are_listed(tmp_path):
    frame = noisy_table()[0].assign(split="train")
    again = frame.iloc[[3, 3, 7, 9, 11]].assign(split=["train", "train", "test", "test", "train"])
    again["label"] = [*again["label"][:3], None, "ash" if frame["label"][11] != "ash" else "birch"]
    about = scanned(tmp_path, pd.concat([frame, again]), by="split").summary["duplicates"]
    assert (about["rows"], about["sets"], about["covered"]) == (9, 4, 1)
    assert [[own["row"] for own in rows] for rows in about["conflicting"]["listed"]] == [[11, 604]]
    across = about["across_slices"]["split"]["listed"]
    assert [[(own["row"], own["slice"]) for own in rows] for rows in across] == [
        [(7, "train"), (602, "test")],
        [(9, "train"), (603, "test")],
    ]
    assert "row 602 (<bdi>test</bdi>)" in (tmp_path / "scan/report.html").read_text()


def test_a_large_table_says_what_share_was_covered(monkeypatch):
    monkeypatch.setattr(copies, "REGISTERED_ROWS", 300)
    frame = noisy_table(1000)[0]
    lazy = dd.from_pandas(pd.concat([frame] * 3, ignore_index=True), npartitions=5)
    about = distnoise.scan(lazy, "label", method=Abstaining()).summary["duplicates"]
    assert about["covered"] == 0.1
    assert about["rows"] == 3 * about["sets"] == pytest.approx(300, rel=0.3)
    assert "a random 10% of" in about["findings"][-1]


def test_rows_that_are_equal_by_chance_are_not_counted():
    frame = noisy_table()[0][["soil", "label"]]
    assert distnoise.scan(frame, "label", method=Abstaining()).summary["duplicates"] is None
