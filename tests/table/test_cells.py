from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from distnoise.table.cells import DATE_FORMATS, as_numbers, as_seconds, count_dates

NUMBERS = {
    "12": 12,
    " -2.5 ": -2.5,
    "+3": 3,
    "1e3": 1000,
    "007": 7,
    "2,5": 2.5,
    "1,234": 1234,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1\xa0234,5": 1234.5,
    "1'234.5": 1234.5,
    "12,34,567": 1234567,
    "$1,200": 1200,
    "-€3": -3,
    "$-3": -3,
    "3,50 €": 3.5,
    "12.5%": 12.5,
    "(40)": -40,
    "\uff11\uff12\uff0e\uff15": 12.5,
    "\N{MINUS SIGN}7": -7,
}
NO_NUMBERS = ["", " ", "NA", "inf", "nan", "1e999", "1.2.3", "2024-01-02", "12 kg", "$", "0x1F", "1 2", None]


def test_numbers_as_people_write_them():
    assert_array_equal(as_numbers(pa.array(list(NUMBERS))), list(NUMBERS.values()))
    assert np.isnan(as_numbers(pa.chunked_array([NO_NUMBERS[:3], NO_NUMBERS[3:]]))).all()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*NUMBERS, *NO_NUMBERS]) | st.text("01.,e-+ $(", max_size=5), max_size=5))
def test_a_number_does_not_depend_on_its_neighbours(cells):
    alone = [as_numbers(pa.array([cell], pa.string()))[0] for cell in cells]
    assert_array_equal(as_numbers(pa.array(cells, pa.string())), alone)


@pytest.mark.parametrize(
    ("cell", "date_format", "moment"),
    [
        ("2024-03-05", "year first", (2024, 3, 5)),
        ("2024/3/5 14:30", "year first", (2024, 3, 5, 14, 30)),
        ("2024-03-05T14:30:15.25Z", "year first", (2024, 3, 5, 14, 30, 15, 250_000)),
        ("2024-03-05 14:30:00-05:30", "year first", (2024, 3, 5, 20)),
        ("1931-12", "year first", (1931, 12, 1)),
        ("5 March 2024", "month name", (2024, 3, 5)),
        ("05-MAR-24", "month name", (2024, 3, 5)),
        ("Tue, Mar 5th, 2024 12:10 AM", "month name", (2024, 3, 5, 0, 10)),
        (" 25.03.2024 ", "day first", (2024, 3, 25)),
        ("25/3/99", "day first", (1999, 3, 25)),
        ("3/25/2024 1:05 PM", "month first", (2024, 3, 25, 13, 5)),
        ("08:15:30", "time of day", (1970, 1, 1, 8, 15, 30)),
    ],
)
def test_dates_in_the_usual_spellings(cell, date_format, moment):
    cells = pa.array([cell, None, "soon"])
    assert DATE_FORMATS[np.argmax(count_dates(cells))] == date_format
    expected = [datetime(*moment, tzinfo=UTC).timestamp(), np.nan, np.nan]
    assert_array_equal(as_seconds(cells, date_format), expected)


def test_what_only_looks_like_a_date_is_none():
    cells = pa.array(["2023-02-29", "2024-13-01", "31/31/2024", "1.2.10", "12.5", "2024-01-01 25:00", "may"])
    assert not count_dates(cells).any()


def test_one_late_day_settles_the_order_of_day_and_month():
    counts = count_dates(pa.array(["01/02/2024", "01/02/2024", "01/13/2024", "2024-01-14"]))
    assert dict(zip(DATE_FORMATS, counts, strict=True)) == {
        "year first": 1,
        "month name": 1,
        "day first": 3,
        "month first": 4,
        "time of day": 0,
    }
