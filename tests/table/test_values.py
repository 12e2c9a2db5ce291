import random

from distnoise.errors import folded_name
from distnoise.table.values import ClassFinder, spelling_keys


def test_a_name_folds_like_a_column_of_labels():
    rng, letters = (
        random.Random(0),
        "aA1 \t\n\xa0\u3000\xe9\xc9e\u0301\xdf\u1e9e\u0130\u0131\u03a3\u03c3\u03c2\u0416\ud55c",
    )
    names = ["".join(rng.choices(letters, k=rng.randrange(7))) for _ in range(2000)]
    assert spelling_keys(names).to_pylist() == list(map(folded_name, names))


def test_a_class_is_found_as_a_number_only_where_that_is_clear():
    classes = ClassFinder(["007", "1", "01", "2.5", "ash"])
    typed = ["7.0", "01", "1.0", "2,5", " ASH", "8", ""]
    assert list(map(classes.find, typed)) == ["007", "01", None, "2.5", "ash", None, None]
