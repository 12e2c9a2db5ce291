"""Labels in lists, as sets of tags and one-hot: found, scanned, and written back in their own form."""

import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distnoise
from tests.tables import CLASSES, noisy_table

NAMES = CLASSES[:3].tolist()


def cleaned(folder, table, kind, label="label", **options):
    """The scan's summary, and the table as it is after `apply`."""
    old, new = folder / f"a.{kind}", folder / f"b.{kind}"
    if kind == "parquet":
        pq.write_table(table, old)
    elif kind == "jsonl":
        old.write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        table.to_pandas().to_csv(old, index=False)
    result = distnoise.scan(old, label, out=folder / "scan", **options)
    distnoise.apply(folder / "scan", new)
    if kind == "jsonl":
        return result.summary, pa.Table.from_pylist(list(map(json.loads, new.read_text().splitlines())))
    return result.summary, pq.read_table(new) if kind == "parquet" else pa.table(pd.read_csv(new))


@pytest.fixture(scope="module")
def plain():
    """A table, and its labels after cleaning."""
    frame, _ = noisy_table()
    right = distnoise.apply(distnoise.scan(frame, "label"))["label"]
    assert (right != frame["label"]).sum() > 30
    return frame, right


def with_labels(frame, cells, kind=None):
    return pa.table(frame.drop(columns="label")).append_column("label", pa.array(list(cells), kind))


@pytest.mark.parametrize(
    ("file", "wrap", "kind"),
    [
        ("jsonl", lambda name: [name], None),
        ("jsonl", lambda name: [NAMES.index(name)], None),
        ("parquet", lambda name: [name], pa.large_list(pa.string())),
        ("parquet", str.encode, None),
        ("parquet", lambda name: uuid.UUID(int=NAMES.index(name)), pa.uuid()),
        ("parquet", lambda name: [int(name == own) for own in NAMES[::-1]], None),
        ("csv", lambda name: str([name]), None),
    ],
)
def test_one_class_in_a_wrapping(tmp_path, plain, file, wrap, kind):
    frame, right = plain
    summary, after = cleaned(tmp_path, with_labels(frame, map(wrap, frame["label"]), kind), file)
    assert len(summary["classes"]) == 3
    assert np.mean([new == wrap(own) for new, own in zip(after["label"].to_pylist(), right, strict=True)]) > 0.995


@pytest.mark.parametrize(("file", "dtype"), [("csv", int), ("parquet", bool), ("jsonl", float)])
def test_one_hot_columns_are_one_label(tmp_path, plain, file, dtype):
    frame, right = plain
    table = pa.table(frame.drop(columns="label").join(pd.get_dummies(frame["label"], dtype=dtype)))
    summary, after = cleaned(tmp_path, table, file, NAMES)
    assert (summary["labels"], summary["classes"]) == (["label"], NAMES)
    pd.testing.assert_frame_equal(
        after.select(NAMES).to_pandas(), pd.get_dummies(right, dtype=dtype), check_column_type=False
    )


def tagged():
    """Features, true and given sets of tags. One row has a tag that is too rare to scan."""
    random = np.random.default_rng(0)
    true = random.random((1200, 3)) < 0.45
    true[~true.any(axis=1), 0] = True
    given = true ^ (random.random(true.shape) < 0.03)
    given[~given.any(axis=1)] = true[~given.any(axis=1)]
    given[0], true[0] = [True, True, False], [True, False, False]
    sets = ([[name for name, has in zip(NAMES, row, strict=True) if has] for row in own] for own in (true, given))
    true_sets, given_sets = ([[*own[0], "rare"], *own[1:]] for own in sets)
    frame = pd.DataFrame(6 * true + random.normal(size=true.shape), columns=list("xyz")).assign(label="")
    return frame, true_sets, given_sets


@pytest.mark.parametrize(
    ("file", "join"), [("csv", ", ".join), ("csv", "|".join), ("csv", str), ("jsonl", list), ("parquet", list)]
)
def test_sets_of_tags_are_several_labels(tmp_path, file, join):
    frame, true, given = tagged()
    summary, after = cleaned(tmp_path, with_labels(frame, map(join, given)), file)
    assert summary["labels"] == NAMES
    assert "--tag-separator none" in summary["warnings"][0]
    cells = after["label"].to_pylist()
    assert cells[0] == join(["ash", "rare"])
    assert sum(map(list.__ne__, true, given)) > 60
    assert sum(cell != join(own) for cell, own in zip(cells, true, strict=True)) < 12


@pytest.mark.parametrize(
    "classes",
    [
        ["Food, drink", "Travel", "Rent"],
        ["Food, drink", "Food", "Food, snacks"],
        ["red, small", "red, large", "blue, small", "blue, large"],
        ["[0, 5]", "[5, 10]", "[10, 20]"],
        ["[PAD]", "[CLS]", "[SEP]"],
    ],
)
def test_classes_that_only_look_like_tags_or_lists(classes):
    frame, _ = noisy_table(classes=len(classes))
    frame["label"] = frame["label"].map(dict(zip(CLASSES, classes, strict=False)))
    assert sorted(distnoise.scan(frame, "label").summary["classes"]) == sorted(classes)


def test_the_user_can_say_whether_cells_hold_tags():
    frame, _, given = tagged()
    assert (
        "ash,birch"
        in distnoise.scan(frame.assign(label=[*map(",".join, given)]), "label", tag_separator="none").summary["classes"]
    )
    assert (
        distnoise.scan(frame.assign(label=[*map("+".join, given)]), "label", tag_separator="+").summary["labels"]
        == NAMES
    )


def test_labels_that_often_come_together_are_not_one_hot():
    frame, _, given = tagged()
    frame = frame.drop(columns="label").assign(**{name: [name in own for own in given] for name in NAMES})
    assert distnoise.scan(frame, NAMES).summary["labels"] == NAMES
