"""Numbers written with a unit, like `12.5 kg`. Units of one kind are converted to a column's commonest."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import as_numbers

# The size of each unit by its names, of which the first is the usual one.
_SIZES: dict[str, dict[str, float]] = {
    "mass": {
        "mg": 1e-3,
        "g gram": 1,
        "kg kilo kilogram": 1e3,
        "t tonne": 1e6,
        "oz ounce": 28.3495,
        "lb pound": 453.592,
    },
    "length": {
        **{"mm": 1e-3, "cm": 0.01, "m meter metre": 1, "km": 1e3},
        **{"in inch inche": 0.0254, "ft foot feet": 0.3048, "mi mile": 1609.344},
    },
    "time": {
        **{"ms": 1e-3, "s sec second": 1, "min minute": 60, "h hr hour": 3600, "d day": 86_400},
        **{"week wk": 604_800, "month mo": 2_629_800, "year yr y": 31_557_600},
    },
    "volume": {"ml": 1e-3, "cl": 0.01, "l liter litre": 1},
    "data": {"b byte": 1, "kb kib": 2**10, "mb mib": 2**20, "gb gib": 2**30, "tb tib": 2**40},
}
_KNOWN = [(kind, names.split(), size) for kind, sizes in _SIZES.items() for names, size in sizes.items()]
_NUMBER_OF_NAME = {name: number for number, (_, names, _) in enumerate(_KNOWN) for name in names}
OTHER_UNIT = "other"
UNITS = (*(names[0] for _, names, _ in _KNOWN), OTHER_UNIT)
_QUANTITY = r"^\s*(?P<number>[-+\x{2212}]?[\d.,' ]*\d)[\s\p{Z}]*(?P<unit>[\p{L}°][\p{L}\p{No}°/%^]{0,11}\d?)\.?\s*$"
_CELLS_GLANCED_AT = 64
_ONE_UNIT_SHARE = 0.9


class _Split(NamedTuple):
    numbers: pa.Array
    units: list[str]
    """The distinct ones, in lower case and the singular. The last is empty."""
    unit_of_cell: Array


def _split(text: pa.Array) -> _Split:
    found = pc.extract_regex(text, _QUANTITY)
    number, unit = found.flatten()
    coded = pc.utf8_lower(unit).dictionary_encode()
    units = [own if own in _NUMBER_OF_NAME else own.removesuffix("s") for own in coded.dictionary.to_pylist()]
    return _Split(pc.coalesce(number, text), [*units, ""], coded.indices.fill_null(len(units)).to_numpy())


def count_units(text: pa.Array) -> tuple[Array, int]:
    """How many cells have each of UNITS, and how many have a decimal comma for certain.

    All are 0 unless nearly every cell that is no bare number has one kind of unit. `12A` and `12B` are names.
    """
    counts = np.zeros(len(UNITS), np.int64)
    glanced = text.take(np.arange(0, len(text), max(1, len(text) // _CELLS_GLANCED_AT)))
    if 2 * pc.match_substring_regex(glanced, _QUANTITY).true_count <= len(glanced):
        return counts, 0
    split = _split(text)
    kinds = [_KNOWN[_NUMBER_OF_NAME[unit]][0] if unit in _NUMBER_OF_NAME else f"1 {unit}" for unit in split.units[:-1]]
    cells = np.bincount(split.unit_of_cell, minlength=len(split.units))[:-1]
    kind_of_unit = np.unique(kinds, return_inverse=True)[1]
    by_kind = np.bincount(kind_of_unit, cells)
    if by_kind.max() < _ONE_UNIT_SHARE * cells.sum():
        return counts, 0
    for position in np.flatnonzero(kind_of_unit == by_kind.argmax()):
        counts[_NUMBER_OF_NAME.get(split.units[position], -1)] += cells[position]
    return counts, int(np.sum(np.isnan(as_numbers(split.numbers, ".")) & ~np.isnan(as_numbers(split.numbers, ","))))


def read_numbers(cells: pa.Array, unit: str, marks: str) -> Array:
    """Cells of any type as numbers, or NaN. Text may have a `unit`, and has the first decimal mark that fits."""
    if values.kind_of(cells.type) != "text":
        return values.numbers(cells)
    return in_unit(values.texts(cells), unit, marks) if unit else as_numbers(values.texts(cells), marks)


def in_unit(text: pa.Array, unit: str, marks: str) -> Array:
    """The cells as numbers of one of UNITS, or NaN. A bare number is taken to be in that unit."""
    split = _split(text)

    def factor(own: str) -> float:
        if not own or unit == OTHER_UNIT:
            return 1.0
        (kind, _, size), known = _KNOWN[_NUMBER_OF_NAME[unit]], _NUMBER_OF_NAME.get(own)
        return _KNOWN[known][2] / size if known is not None and _KNOWN[known][0] == kind else np.nan

    numbers: Array = as_numbers(split.numbers, marks) * np.array(list(map(factor, split.units)))[split.unit_of_cell]
    return numbers
