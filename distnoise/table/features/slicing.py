"""How a `--by` column sorts rows into cells: one for each value, or for each short run of dates or numbers."""

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.models.kernel import Array
from distnoise.table import values

SOURCE = "source"
"""Stands for the input file, unless a column has this name."""
EMPTY, OTHER, FIRST_CELL = 0, 1, 2


class Slicing(msgspec.Struct, frozen=True):
    column: str
    kind: str
    """value, file, date or number."""
    levels: list[str] = []
    starts: list[float] = []
    """Of each run; for dates, in seconds since 1970. The first run has no lower end."""
    date_format: str = ""

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("date", "number")

    @property
    def n_cells(self) -> int:
        return FIRST_CELL + len(self.levels) + len(self.starts)

    def numbers(self, cells: pa.Array) -> Array:
        if self.kind == "date":
            return np.asarray(np.rint(values.date_parts(cells, self.date_format)[:, 0] * values.SECONDS_A_DAY))
        return values.numbers(cells)

    def encode(self, cells: pa.Array) -> Array:
        if self.is_ordered:
            numbers = self.numbers(cells)
            starts = np.array(self.starts[1:], numbers.dtype)
            return np.where(np.isnan(numbers), EMPTY, FIRST_CELL + np.searchsorted(starts, numbers, "right"))
        level = values.positions_in(cells, values.spelling_keys(self.levels))
        return np.where(level >= 0, FIRST_CELL + level, np.where(level == -1, EMPTY, OTHER))

    def start_of(self, cell: int) -> str:
        start = self.starts[cell - FIRST_CELL]
        if self.kind == "number":
            return f"{start:.12g}"
        unit = "D" if start % values.SECONDS_A_DAY == 0 else "m" if start % 60 == 0 else "s"
        return str(np.datetime64(int(start), "s").astype(f"datetime64[{unit}]")).replace("T", " ")

    def name_of(self, first: int, last: int) -> str:
        """Of the slice that has these cells and those between them."""
        if first < FIRST_CELL:
            return "(empty)" if first == EMPTY else "(other)"
        if not self.is_ordered:
            return self.levels[first - FIRST_CELL]
        since, before = ("since", "before") if self.kind == "date" else ("from", "below")
        if last == self.n_cells - 1:
            return "throughout" if first == FIRST_CELL else f"{since} {self.start_of(first)}"
        end = self.start_of(last + 1)
        return f"{before} {end}" if first == FIRST_CELL else f"from {self.start_of(first)} until {end}"
