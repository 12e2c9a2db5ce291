"""Frames of other libraries are scanned with their column names, and come back in their own kind."""

import dask.dataframe as dd
import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distnoise
from distnoise.table.sources.arrow_frames import as_table
from tests.tables import noisy_table

FRAME = noisy_table()[0]
KINDS = {
    "polars": pl.DataFrame,
    "polars with enums": lambda frame: pl.DataFrame(frame).cast({"soil": pl.Enum(["sand", "loam", "clay"])}),
    "lazy polars": pl.LazyFrame,
    "table": pa.table,
    "batch": pa.record_batch,
    "duckdb": lambda frame: duckdb.from_arrow(pa.table(frame)),
    "datasets": lambda frame: datasets.Dataset.from_pandas(frame[::-1], preserve_index=False).select(
        range(599, -1, -1)
    ),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def from_pandas():
    result = distnoise.scan(FRAME, "label", method="cnc-nos")
    assert min(result.summary["actions"][action] for action in ("relabel", "remove")) > 0
    return result.verdicts, distnoise.apply(result)


@each_kind
def test_scan_and_apply(make, from_pandas, tmp_path):
    verdicts, cleaned = from_pandas
    data = make(FRAME)
    result = distnoise.scan(data, "label", method="cnc-nos", out=tmp_path / "scan")
    pd.testing.assert_frame_equal(result.verdicts, verdicts, check_dtype=False)
    for own in (distnoise.apply(result), distnoise.apply(tmp_path / "scan", data=data)):
        assert (type(own), getattr(own, "dtypes", None)) == (type(data), getattr(data, "dtypes", None))
        assert as_table(own).to_pydict() == cleaned.to_dict("list")
    with pytest.raises(distnoise.InputError, match="has changed"):
        distnoise.apply(tmp_path / "scan", data=make(FRAME.assign(shade=1.0)))


@each_kind
@pytest.mark.parametrize("as_labels", [list, pa.array, pl.Series])
def test_estimators(make, as_labels, from_pandas):
    X, y = make(FRAME.drop(columns="label")), as_labels(FRAME["label"].tolist())
    estimator = distnoise.CNCNOS()
    rows, labels = estimator.fit_resample(X, y)
    assert (type(rows), type(labels)) == (type(X), type(y))
    assert list(estimator.feature_names_in_) == list(FRAME.columns[:-1])
    assert as_table(rows).to_pydict() | {"label": pa.array(labels).to_pylist()} == from_pandas[1].to_dict("list")


def test_a_stream_is_read_once_and_can_still_be_cleaned(from_pandas):
    result = distnoise.scan(pa.table(FRAME).to_reader(), "label", method="cnc-nos")
    assert distnoise.apply(result).to_pydict() == from_pandas[1].to_dict("list")


def test_a_data_set_keeps_its_features():
    data = datasets.Dataset.from_pandas(FRAME).class_encode_column("label")
    assert distnoise.apply(distnoise.scan(data, "label")).features == data.features
    with pytest.raises(distnoise.InputError, match="one split"):
        distnoise.scan(datasets.DatasetDict(train=data), "label")


@pytest.mark.parametrize(
    "make",
    [
        lambda frame: frame,
        pl.DataFrame,
        lambda frame: dd.from_pandas(frame.sort_values("height"), 5).reset_index(drop=True),
    ],
)
@pytest.mark.parametrize("form", ["one-hot", "tags", "lists"])
def test_frames_get_their_labels_back_in_their_form(make, form):
    frame, _ = noisy_table(900, noise=0)
    tags = frame["label"] + np.where(frame["shade"] > 0.5, ";shaded", "")
    true = {
        "one-hot": pd.get_dummies(frame["label"], dtype="int8"),
        "tags": tags.to_frame("label"),
        "lists": tags.str.split(";").astype(pd.ArrowDtype(pa.list_(pa.string()))).to_frame("label"),
    }[form]
    # Rows that take the labels of a row with another class and the same shade.
    models = np.arange(900)
    for row in range(0, 900, 30):
        models[row] = np.flatnonzero(
            (frame["label"] != frame["label"][row]) & (tags.str.contains(";") == (";" in tags[row]))
        )[0]
    features = frame.drop(columns="label")
    cleaned = distnoise.apply(
        distnoise.scan(make(features.join(true.iloc[models].reset_index(drop=True))), list(true)), accept="flagged"
    )
    cleaned = cleaned.compute() if hasattr(cleaned, "compute") else cleaned
    expected = pa.table(features.join(true)).to_pylist()
    assert sum(row not in expected for row in pa.table(cleaned).select([*features, *true]).to_pylist()) < 15
