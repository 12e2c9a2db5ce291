import pytest

import distnoise
from distnoise import scan
from tests.houses import graded
from tests.tables import f1, noisy_table

NAMES = {1: "poor", 2: "fair", 3: "good", 4: "great", 5: "best"}


@pytest.mark.parametrize("at_sites", [False, True])
def test_a_far_grade_is_suspect_and_a_neighbouring_one_is_not(at_sites):
    frame, steps = graded()
    data = {name: frame[300 * n : 300 * n + 300] for n, name in enumerate("abc")} if at_sites else frame
    verdicts = scan(data, "label", label_type="ordinal").verdicts
    doubted = verdicts[verdicts["action"] != "keep"]
    assert f1(verdicts["is_label_issue"], steps >= 2) > 0.7
    assert ((doubted["given_label"] - doubted["predicted_label"]).abs() >= 2).all()
    assert set(doubted["action"]) == {"review"}
    assert doubted["reason"].str.fullmatch(r"usually \d( to \d)? here; \d is \d grades from \d").all()


def test_named_grades_are_put_in_order_by_the_other_columns():
    frame, steps = graded()
    result = scan(frame.replace({"label": NAMES}), "label", label_type="ordinal")
    assert "best, great, good, fair, poor" in result.summary["warnings"][0]
    assert f1(result.verdicts["is_label_issue"], steps >= 2) > 0.7
    assert set(distnoise.apply(result, accept="flagged")["label"]) == set(NAMES.values())


def test_whole_numbers_stay_classes_and_are_suggested_as_grades_only_if_they_behave_so():
    unordered, _ = noisy_table(classes=4)
    unordered["label"] = unordered["label"].factorize()[0]
    for frame, is_suggested in ((graded()[0], True), (unordered, False)):
        summary = scan(frame, "label").summary
        assert summary["label_type"] == "class"
        assert any("--label-type ordinal" in warning for warning in summary["warnings"]) == is_suggested
