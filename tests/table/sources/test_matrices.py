"""Labels and probabilities that are given beside the data."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import distnoise
from distnoise import InputError
from distnoise.engine.data import store
from distnoise.engine.data.inputs import Reading, open_input
from distnoise.engine.settings import PROBABILITIES, Settings
from distnoise.table import piece
from distnoise.table.sources.matrices import SPARSE_WIDTH, with_labels
from tests.tables import f1, noisy_table

FRAME, WRONG = noisy_table(600)
X, Y = FRAME[["height", "girth"]].to_numpy(), FRAME["label"].to_numpy()
CLASSES = ["ash", "birch", "cedar"]
CHANCES = np.random.default_rng(0).dirichlet(np.ones(3), 600).astype(np.float32)


def as_read(data, labels=("label",), probabilities=None):
    stores = open_input(data, Settings(labels=list(labels)), Reading(probabilities=probabilities)).stores
    seats = [(own, number) for own in stores for number in range(len(own.pieces))]
    return pa.concat_tables(batch for own, number in seats for batch, _ in own.batches(number))


@pytest.mark.parametrize(
    "convert", [np.asarray, np.asfortranarray, sparse.coo_array, pd.DataFrame, lambda x: x.astype(object)]
)
def test_wrong_labels_are_found_beside_any_matrix(convert):
    verdicts = distnoise.scan(convert(X), Y, method="partitioning").verdicts
    assert verdicts["given_label"].tolist() == Y.tolist()
    assert f1(verdicts["is_label_issue"], WRONG) > 0.7


def test_a_numeric_matrix_is_not_copied():
    matrix = np.ascontiguousarray(X)
    assert np.shares_memory(as_read(*with_labels(matrix, Y))["x"].chunk(0).values.to_numpy(), matrix)


def test_a_wide_sparse_matrix_keeps_its_most_used_columns_and_loses_no_value():
    matrix = sparse.random_array((600, 10**7), density=2e-6, random_state=np.random.default_rng(0)).tolil()
    matrix[:, 17] = np.arange(1, 601)[:, None]
    table = as_read(*with_labels(matrix.tocsr(), Y)).drop_columns("label")
    assert table.num_columns == SPARSE_WIDTH
    assert table["x17"].to_pylist() == list(range(1, 601))
    np.testing.assert_allclose(table.to_pandas().sum(axis=1), matrix.tocsr().sum(axis=1), rtol=1e-5)


def test_label_columns_get_names_of_their_own():
    assert with_labels(X, np.zeros((600, 2)))[1] == ["label0", "label1"]
    assert with_labels(X, pd.Series(Y, name="x"))[1] == ["x_"]
    assert with_labels(FRAME, Y[::-1])[1] == ["label_"]
    assert list(with_labels(FRAME, FRAME["label"])[0]) == list(FRAME)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (X, Y[1:], "599 labels for 600 rows"),
        (X[:, 0], Y, "shape"),
        (X, "label", "Pass its labels as an array"),
        (X * 1j, Y, "Complex"),
        (FRAME, FRAME["label"][::-1], "another index"),
        (42, "label", "Cannot scan this int"),
        ("trees.csv", Y, "name of the label column"),
    ],
)
def test_bad_data_is_refused(data, labels, message):
    with pytest.raises(InputError, match=message):
        distnoise.scan(data, labels, method="partitioning")


@pytest.mark.parametrize("data", ["pandas", "files", "dask"])
@pytest.mark.parametrize("form", ["array", "frame", "csv"])
def test_each_row_gets_its_own_probabilities(data, form, tmp_path, monkeypatch):
    monkeypatch.setattr(piece, "BATCH_ROWS", 70)
    named = pd.DataFrame(CHANCES, columns=CLASSES).iloc[:, ::-1]
    named.to_csv(tmp_path / "chances.csv")
    for name, part in (("a", FRAME[:250]), ("b", FRAME[250:])):
        part.to_parquet(tmp_path / f"{name}.parquet", index=False)
    table = as_read(
        {"pandas": FRAME, "files": tmp_path / "*.parquet", "dask": dd.from_pandas(FRAME, npartitions=4)}[data],
        probabilities={"array": CHANCES, "frame": named, "csv": tmp_path / "chances.csv"}[form],
    )
    np.testing.assert_allclose(np.column_stack([table[PROBABILITIES + name] for name in CLASSES]), CHANCES)


def test_numbered_classes_are_in_numeric_order():
    frame = FRAME.assign(label=FRAME["label"].map({"ash": 10, "birch": 9, "cedar": 2}))
    assert as_read(frame, probabilities=CHANCES)[PROBABILITIES + "10"].to_pylist() == CHANCES[:, 2].tolist()


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (CHANCES[1:], "599 rows"),
        (CHANCES[:, 0], "need 3 columns"),
        (CHANCES * 100, "between 0 and 1"),
        (np.where(np.arange(600)[:, None] == 77, np.nan, CHANCES), "row 77"),
        (CHANCES / 2, "add up to 0.5"),
        (pd.DataFrame(CHANCES, columns=CLASSES)[::-1], "another index"),
    ],
)
def test_bad_probabilities_are_refused(probabilities, message):
    with pytest.raises(InputError, match=message):
        as_read(FRAME, probabilities=probabilities)


def test_long_text_makes_the_sample_smaller(monkeypatch):
    monkeypatch.setattr(store, "SAMPLE_CELLS", 100_000)
    settings = Settings(labels=["label"])

    def drawn(words):
        frame = pd.DataFrame({"note": "word " * words, "label": np.arange(30_000) % 2})
        return store.draw_sample(open_input(frame, settings, Reading()).stores[0], settings, 1)[0].table

    assert drawn(2).num_rows == 30_000
    assert 500_000 < drawn(200).nbytes < 1_000_000


@pytest.mark.parametrize("kind", ["pandas", "dask", "csv"])
def test_a_column_is_found_despite_case_and_outer_spaces(kind, tmp_path):
    def flags(frame):
        frame.to_csv(path := tmp_path / "trees.csv", index=False)
        data = {"pandas": frame, "dask": dd.from_pandas(frame, npartitions=2), "csv": path}[kind]
        verdicts = distnoise.scan(data, "label", ignore="shade", method="partitioning").verdicts
        return list(verdicts["is_label_issue"])

    assert flags(FRAME.rename(columns={"label": "Label ", "shade": "SHADE"})) == flags(FRAME)
    with pytest.raises(InputError, match="'label' is not in the table"):
        flags(FRAME.rename(columns={"label": "Label", "soil": "LABEL"}))
