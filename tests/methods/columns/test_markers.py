"""Marks for no label, and spellings of one class."""

import numpy as np
import pandas as pd
import pytest

import distnoise
from tests.tables import CLASSES, f1, noisy_table

NAMES = list(CLASSES[:3])


def marked(marker, names=NAMES, rows=slice(600, None)):
    frame, wrong = noisy_table(900)
    labels = frame["label"].map(dict(zip(CLASSES, names, strict=False))).astype(object)
    labels[rows] = marker
    return frame.assign(label=labels.infer_objects()), wrong


def with_fourth_class(names):
    frame, _ = noisy_table(900, classes=4)
    return frame.assign(label=frame["label"].map(dict(zip(CLASSES, names, strict=False))))


@pytest.mark.parametrize(
    ("marker", "names"),
    [("NA", NAMES), ("#N/A", NAMES), ("#REF!", NAMES), ("?", NAMES), (-1, [0, 1, 2]), (-1.0, [1.0, 2.0, 3.0])],
)
def test_a_marker_is_like_an_empty_cell(marker, names):
    frame, wrong = marked(marker, names)
    frame["entered"] = pd.date_range("2024-01-01", periods=900, freq="h")
    result = distnoise.scan(frame, "label")
    assert (result.summary["classes"], result.summary["unlabelled"]) == (names, 300)
    assert "taken as unlabelled" in result.summary["warnings"][0]
    assert f1(result.verdicts["is_label_issue"][:600], wrong[:600]) > 0.85
    assert (result.verdicts["action"][600:] == "keep").all()


def test_unlabelled_rows_may_all_be_of_one_class():
    frame, _ = noisy_table(900, noise=0)
    frame.loc[(frame["label"] == "ash") & (frame.index % 2 == 0), "label"] = "NA"
    assert distnoise.scan(frame, "label").summary["classes"] == NAMES


@pytest.mark.parametrize("names", [["NA", *NAMES], [-1, 0, 1, 2]])
def test_a_marker_whose_rows_stand_apart_is_a_class(names):
    summary = distnoise.scan(with_fourth_class(names), "label").summary
    assert (len(summary["classes"]), summary["unlabelled"]) == (4, 0)
    assert "--unlabelled" in summary["warnings"][0]


@pytest.mark.parametrize(("marker", "names"), [("NA", ["EU", "SA", "AS"]), (-1, [-2, 0, 1]), (-1, [1, 1, 1])])
def test_a_marker_among_its_like_is_a_class(marker, names):
    assert marker in distnoise.scan(marked(marker, names)[0], "label").summary["classes"]


def test_the_user_can_say_either():
    assert distnoise.scan(with_fourth_class([-1, 0, 1, 2]), "label", unlabelled=-1).summary["classes"] == [0, 1, 2]
    assert "NA" in distnoise.scan(marked("NA")[0], "label", unlabelled="").summary["classes"]
    summary = distnoise.scan(marked("To do")[0], "label", unlabelled=["to do", "skip"]).summary
    assert summary["unlabelled"] == 300
    assert "'skip', which was not seen" in summary["warnings"][0]


@pytest.mark.parametrize(
    "respell",
    [
        "{}.".format,
        '"{}"'.format,
        "'{}'.".format,
        "\u201c{}\u201d".format,
        lambda name: "".join(chr(ord(own) + 0xFEE0) for own in name),
    ],
)
def test_full_stops_quotes_and_wide_letters_make_no_class(respell):
    frame, _ = noisy_table()
    result = distnoise.scan(
        frame.assign(label=frame["label"].where(frame.index % 3 == 0, frame["label"].map(respell))), "label"
    )
    assert result.summary["classes"] == NAMES
    assert np.array_equal(result.verdicts["noise_score"], distnoise.scan(frame, "label").verdicts["noise_score"])


def test_marks_alone_are_classes():
    names = [".", "..", '"', "..."]
    assert sorted(distnoise.scan(with_fourth_class(names), "label").summary["classes"]) == sorted(names)
