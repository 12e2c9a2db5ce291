"""Dask frames as users bring them, without a cluster."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.utils import assert_eq

import distnoise
from distnoise import InputError
from distnoise.engine.data.inputs import Reading, open_input
from distnoise.engine.settings import Settings
from tests.tables import f1, noisy_table

FRAME, WRONG = noisy_table(1500)


def scan(data, method="partitioning", **options):
    return distnoise.scan(data, "label", method=method, **options)


def from_parts(parts, meta=FRAME):
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=meta[:0], enforce_metadata=False)


@pytest.mark.parametrize("dtype", ["str", "category", "int64", "Int64", "bool"])
def test_the_result_is_a_lazy_frame_on_the_inputs_index(dtype):
    labels = {"str": FRAME["label"], "category": FRAME["label"], "bool": FRAME["label"] == "ash"}
    frame = FRAME.assign(label=labels.get(dtype, FRAME["label"].factorize()[0])).astype({"label": dtype})
    lazy = dd.from_pandas(frame.set_axis(frame.index * 2 + 9), npartitions=3)
    result = scan(lazy)
    verdicts = result.verdicts.compute()
    assert_eq(result.verdicts, verdicts)
    assert result.verdicts.divisions == lazy.divisions
    assert verdicts["given_label"].equals(lazy["label"].compute())
    assert verdicts["predicted_label"].dtype == verdicts["given_label"].dtype
    assert verdicts["row"].tolist() == list(range(1500))
    assert verdicts["is_label_issue"].sum() == result.summary["flagged"] > 50


def test_written_verdicts_equal_the_lazy_ones(tmp_path):
    for part in range(4):
        FRAME[part::4].assign(a=1, b=2, c=3, d=4, e=5).to_parquet(tmp_path / f"{part}.parquet")
    # Dask merges partitions when few of a file's columns are read.
    result = scan(dd.read_parquet(tmp_path)[list(FRAME)], out=tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out/verdicts.parquet")
    assert result.verdicts["noise_score"].compute().tolist() == written["noise_score"].tolist()


def test_unknown_lengths_empty_partitions_and_missing_classes():
    ordered = FRAME.assign(wrong=WRONG).sort_values("label", ignore_index=True)
    lazy = dd.from_pandas(ordered, npartitions=6).map_partitions(lambda part: part[part.index >= 260])
    verdicts = scan(lazy, "committee", ignore="wrong").verdicts.compute()
    assert verdicts.index.equals(ordered.index[260:])
    assert f1(verdicts["is_label_issue"], ordered["wrong"][260:]) > 0.8


def test_types_may_differ_between_partitions():
    frame = FRAME.assign(label=FRAME["label"].factorize()[0], girth=FRAME["girth"].round())
    frame.loc[500:999, "soil"] = None
    even = [frame[start : start + 500] for start in (0, 500, 1000)]
    drifting = [
        even[0].astype({"girth": "int32", "soil": "category"}),
        even[1].astype({"label": float}).assign(soil=np.nan),
        pd.DataFrame(),
        even[2].astype({"label": "int8", "soil": object}).iloc[:, ::-1],
    ]
    one, other = (scan(from_parts(parts, frame)).verdicts for parts in ([*even[:2], frame[:0], even[2]], drifting))
    assert one["noise_score"].compute().equals(other["noise_score"].compute())


def test_of_many_partitions_few_learn_but_they_cover_every_class():
    parts = [FRAME[start : start + 10] for start in range(0, 1500, 10)]
    parts[1] = parts[1].assign(label="rare")
    stores = open_input(from_parts(parts), Settings(labels=["label"]), Reading()).stores
    learners = [store for store in stores if store.learns]
    assert len(learners) == 65
    assert stores[1].learns
    assert sum(store.weight for store in learners) == pytest.approx(1)
    assert [store.first_row for store in stores] == list(range(0, 1500, 10))


def test_partitions_that_depend_on_each_other():
    lazy = dd.from_pandas(FRAME, npartitions=3)
    verdicts = scan(lazy.assign(height=lazy["height"] - lazy["height"].mean())).verdicts.compute()
    assert f1(verdicts["is_label_issue"], WRONG) > 0.7


def test_a_frame_that_changes_between_passes_is_refused():
    seeds = itertools.count()
    restless = dd.from_map(lambda _: FRAME.sample(frac=1, random_state=next(seeds)), [0], meta=FRAME[:0])
    with pytest.raises(InputError, match="computed again"):
        scan(restless)


@pytest.mark.parametrize(
    ("parts", "message"),
    [([FRAME[:0], FRAME[:0]], "empty"), ([FRAME, FRAME.drop(columns="soil")], "lacks 'soil'")],
)
def test_bad_frames_are_refused(parts, message):
    with pytest.raises(InputError, match=message):
        scan(from_parts(parts))


@pytest.mark.parametrize("order", ["row", "label"])
@pytest.mark.parametrize("is_category", [False, True])
def test_twins_by_chance_in_other_partitions_are_no_copies(order, is_category):
    random = np.random.default_rng(0)
    true, wrong = random.integers(3, size=1200), random.random(1200) < 0.05
    cells = (
        np.char.add("s", (true * 100 + random.integers(90, size=1200)).astype(str))
        if is_category
        else 3 * true + random.normal(size=1200)
    )
    frame = (
        pd.DataFrame({"x": cells, "label": (true + wrong) % 3})
        .rename_axis("row")
        .sort_values(order, kind="stable", ignore_index=True)
    )
    whole, parted = (distnoise.scan(data, "label").summary["flagged"] for data in (frame, dd.from_pandas(frame, 6)))
    assert whole > 30
    assert parted == pytest.approx(whole, rel=0.35)
