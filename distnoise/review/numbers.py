"""A number that a reviewer typed, as a label of the row that it is meant for."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from distnoise.errors import InputError, folded_name
from distnoise.table.features.units import UNITS, count_units
from distnoise.table.labels.kinds import Numbers
from distnoise.table.labels.numerals import count_decimal_marks, decimal_marks_from
from distnoise.table.values import ClassFinder, kind_of

SAME_NUMBER = 1e-14
"""A spreadsheet keeps fifteen digits."""
SAME_WHEN_STORED = 1e-6
"""Single precision keeps seven."""


@dataclass(frozen=True)
class StoredNumbers:
    """How a label column stores and spells its numbers."""

    dtype: pa.DataType
    kind: Numbers

    @classmethod
    def of(cls, dtype: pa.DataType, spellings: Collection[str]) -> Self:
        if kind_of(dtype) == "number":
            return cls(dtype, Numbers())
        cells = pa.array(sorted(filter(None, spellings)), pa.string())
        units, _ = count_units(cells) if len(cells) else (np.zeros(1), 0)
        unit = UNITS[np.argmax(units)] if units.any() else ""
        return cls(pa.string(), Numbers(unit, decimal_marks_from(count_decimal_marks(cells))))


class NumberFinder(ClassFinder):
    """Finds any number that the row's cell can hold, and spells it like that cell."""

    def __init__(self, column: StoredNumbers, given: str) -> None:
        super().__init__([given])
        self._column, self._given = column, given

    def _number(self, text: str, marks: str | None = None) -> float:
        kind = self._column.kind
        return float(Numbers(kind.unit, marks or kind.decimal_marks).numbers(pa.array([text], pa.string()))[0])

    def find(self, text: str) -> str | None:
        number, dtype = self._number(text), self._column.dtype
        if math.isclose(number, self._number(self._given), rel_tol=SAME_NUMBER) or folded_name(text) in self.names:
            return self._given
        if math.isnan(number):
            return None
        like = pa.nulls(1, dtype) if kind_of(dtype) == "number" else pa.array([self._given], dtype)
        stored = str(self._column.kind.as_labels(np.array([number]), like).cast(pa.string())[0])
        tolerance = SAME_NUMBER if pa.types.is_integer(dtype) else SAME_WHEN_STORED
        return stored if math.isclose(self._number(stored), number, rel_tol=tolerance) else None

    def require_clear(self, text: str, suggested: str) -> None:
        """Raise if the text is a number, but does not fit, or is like `1,234` and its other reading is likelier."""
        if math.isnan(number := self._number(text)):
            return
        if self.find(text) is None:
            holds = "whole numbers" if pa.types.is_integer(self._column.dtype) else "numbers"
            raise InputError(f"{text!r} does not fit the column, which holds {holds} of the type {self._column.dtype}.")
        other, near = self._number(text, self._column.kind.decimal_marks[::-1]), self._number(suggested)
        if number * near > 0 and abs(math.log(number / near)) > abs(math.log(other / near)):
            raise InputError(f"{text!r} could be {number:g} or {other:g}. Write it so that it can be only one.")
