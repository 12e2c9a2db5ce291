"""Writing a number as a label column has its others: in the same type, with the same marks, currency and unit."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import as_numbers
from distnoise.table.features.units import OTHER_UNIT, read_numbers

_NUMERAL = re.compile(r"(?P<before>\D*?)(?P<digits>[.,]?\d(?:[\d.,'\u2019\s]*\d)?)(?:[eE][-+]?\d+)?(?P<after>.*)", re.S)
_SIGNS = re.compile(r"[-+()\u2212]")
KEPT_DIGITS = 12
"""Of a converted number. The last few of a float's sixteen are only rounding."""


def in_words(number: float, decimals: int) -> str:
    """For a sentence, with thousands grouped and no idle zeros."""
    if abs(number) >= 10.0**15 or decimals > KEPT_DIGITS:
        return f"{number:.6g}"
    text = f"{round(number, decimals) + 0.0:,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def as_cells(numbers: Array, like: pa.Array, unit: str, marks: str) -> pa.Array:
    """Each number as the nearest that a cell like its counterpart can hold."""
    dtype = like.type
    if pa.types.is_integer(dtype):
        limits = np.iinfo(dtype.to_pandas_dtype())
        return pa.array([min(max(round(own), limits.min), limits.max) for own in numbers.tolist()], dtype)
    if pa.types.is_decimal(dtype):
        most = Decimal((0, (9,) * dtype.precision, -dtype.scale))
        exact = (Decimal(f"{own:.{max(dtype.scale, 0)}f}") for own in numbers.tolist())
        return pa.array([min(max(own, most.copy_negate()), most) for own in exact], dtype)
    if pa.types.is_floating(dtype):
        return pa.array(numbers + 0.0).cast(dtype, safe=False)
    if pa.types.is_null(dtype):
        return like
    parts = [_NUMERAL.fullmatch(cell or "") for cell in like.to_pylist()]
    # A cell may be in grams where the column is in kilograms.
    ones = pa.array([f"1{own['after'] if own else ''}" for own in parts], pa.string())
    sizes = np.nan_to_num(np.abs(read_numbers(ones, unit, marks)), nan=1) if unit else np.ones(len(parts))
    return pa.array([_spelt(*own, marks) for own in zip((numbers / sizes).tolist(), parts, strict=True)], dtype)


def _spelt(number: float, like: re.Match[str] | None, marks: str) -> str:
    if like is None or np.isnan(as_numbers(pa.array([like["digits"]]), marks[0])[0]):
        before, digits, after = "", "", ""
    else:
        before, digits, after = _SIGNS.sub("", like["before"]), like["digits"], _SIGNS.sub("", like["after"])
    whole, _, fraction = digits.partition(marks[0])
    exact = Decimal(f"{abs(number):.{KEPT_DIGITS}g}" if number % 1 else int(abs(number)))
    places = max(len(fraction), -int(exact.as_tuple().exponent))
    gap = next((mark for mark in whole if not mark.isdigit()), "")
    numeral = f"{exact:,.{places}f}".translate({ord(","): gap, ord("."): marks[0]})
    return f"{before[: len(before) - len(before.lstrip())]}{'-' * (number < 0)}{before.lstrip()}{numeral}{after}"


def count_decimal_marks(cells: pa.Array) -> Array:
    """Cells that are numbers only with a decimal point, only with a comma, alike with both, and larger with a comma."""
    if values.kind_of(cells.type) != "text":
        return np.zeros(4, np.int64)
    point, comma = (read_numbers(cells, OTHER_UNIT, mark) for mark in ".,")
    only_point, only_comma = (~np.isnan(one) & np.isnan(other) for one, other in ((point, comma), (comma, point)))
    return np.array([own.sum() for own in (only_point, only_comma, point == comma, np.abs(comma) > np.abs(point))])


def decimal_marks_from(counts: Array) -> str:
    """In the order in which to try them. Beside `950`, and with no `9.5` anywhere, `1.234` is over a thousand."""
    only_point, only_comma, bare, point_may_group = counts
    return ",." if only_comma > only_point or (not only_point and bare and point_may_group) else ".,"


def count_decimals(numbers: Array) -> Array:
    """How many of the numbers need 0, 1, 2 and so on decimals. The last count is of those that need more."""
    numbers = numbers[np.isfinite(numbers)]
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = (np.round(numbers.astype(np.float64), places) for places in range(KEPT_DIGITS))
        enough = [np.isclose(own, numbers, rtol=2 * np.finfo(numbers.dtype).eps, atol=0) for own in rounded]
    return np.bincount(np.argmax([*enough, np.ones(len(numbers), bool)], axis=0), minlength=KEPT_DIGITS + 1)
