import numpy as np
import pandas as pd
import pytest

from distnoise import InputError
from distnoise.methods.shared.costs import cost_matrix, cost_table


@pytest.mark.parametrize(
    "text",
    [
        ",ham,spam\nham,0,2.5\nspam,10,0\n",
        "true;ham;spam\r\nham;0;2,5\r\nspam;10;0\r\n",
        "\ufeff\tspam\tham\nspam\t0\t10\nham\t2.5\t0",
        'true\\predicted, Ham , SPAM\n"HAM",,"2,5"\nspam ,10,\n\n',
        "class|ham|spam\nham|-|$2.50\nspam|$10|-\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "costs.csv").write_text(text, newline="")
    assert cost_matrix(cost_table(tmp_path / "costs.csv"), ["ham", "spam"]).tolist() == [[0, 2.5], [10, 0]]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([0, 1], ["0", "1"]),
        ([1.0, 2.0], ["1", "2"]),
        ([False, True], ["false", "true"]),
        (["01", "NA"], ["01", "NA"]),
    ],
)
def test_classes_of_any_type(tmp_path, names, classes):
    frame = pd.DataFrame([[0, 3], [7, 0]], names, names)
    frame.to_csv(tmp_path / "costs.csv")
    for costs in (frame, frame.iloc[::-1], frame.to_dict("index"), str(tmp_path / "costs.csv")):
        assert cost_matrix(cost_table(costs), classes).tolist() == [[0, 3], [7, 0]]


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (pd.DataFrame({"ham": [0, 1]}, ["ham", "spam"]), "2 rows and 1 columns"),
        (pd.DataFrame([[0, 1], [1, 0]], ["ham", "ham"], ["ham", "spam"]), "'ham' twice"),
        (np.array([[0, 1], [1, 0]]), "labelled by class"),
        ({"ham": {"spam": -1}, "spam": {"ham": 1}}, "'spam' for the true class 'ham' is negative"),
        ({"ham": {"spam": "high"}, "spam": {"ham": 1}}, "not a finite number"),
        ({"ham": {"spam": np.inf}, "spam": {"ham": 1}}, "not a finite number"),
        ({"ham": {"spma": 1}, "spam": {"ham": 1}}, "unknown class, 'spma'. Did you mean 'spam'"),
        ({"ham": {"spam": 1}, "HAM": {"spam": 1}}, "'ham' twice"),
        ({"ham": {"ham": 0}}, "lacks the class"),
        (
            {"ham": {"spam": 1}, "spam": {"ham": np.nan}},
            "no cost of predicting 'ham' for the true class 'spam'",
        ),
        ({"ham": {"ham": 2, "spam": 3}, "spam": {"ham": 1}}, "'ham' rightly"),
        ("no-such-costs.csv", "no-such-costs.csv"),
    ],
)
def test_a_faulty_matrix_is_named(costs, cause):
    with pytest.raises(InputError, match=cause):
        cost_matrix(cost_table(costs), ["ham", "spam"])
