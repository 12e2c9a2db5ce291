"""Encode each column as one or more features: a byte (a code) for each row, in which 0 means missing."""

from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.binning import bin_values, edge_table
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.copy_grid import CopyGrid, copy_grid
from distnoise.table.features.units import read_numbers
from distnoise.table.labels.kinds import UNKNOWN_CLASS as UNKNOWN_CLASS
from distnoise.table.labels.kinds import UNLABELLED as UNLABELLED
from distnoise.table.labels.kinds import Classes, LabelKind

LEVELS_A_FEATURE = 254
OTHER_LEVEL = 1
FIRST_LEVEL = 2
WORD_PRESENT = 2
_SMALLEST_EXPONENT = -1075
"""Of two. Every double but 0 is larger."""


class Bins(msgspec.Struct, frozen=True):
    """One numeric feature. Code `i + 1` stands for the values above `edges[i - 1]`, up to `edges[i]`."""

    part: int
    """Which number of the cell: the position in a vector, or in DATE_PARTS."""
    edges: Array
    centres: Array
    rows: Array


class NumberColumn(msgspec.Struct, frozen=True, tag=True, dict=True):
    name: str
    kind: str
    """number, date or vector."""
    bins: list[Bins] = []
    length: int = 1
    date_format: str = ""
    has_gaps: bool = False
    unit: str = ""
    decimal_marks: str = ".,"
    origins: list[float] = []
    """Subtracted from each part, where its values lie too close together for the bins' single precision."""
    logarithmic: bool = False
    """For values too large or too small for single precision."""
    as_codes: "CategoryColumn | None" = None
    """The same column as a category too, where its numbers may be names."""

    @property
    def width(self) -> int:
        return len(self.bins)

    def numbers(self, cells: pa.Array) -> Array:
        """(rows, parts), as they are binned."""
        if self.origins and self.kind == "number" and not self.unit:
            return values.numbers_from(cells, self.origins[0])[:, None]
        numbers = self._as_given(cells)
        if self.logarithmic:
            sizes = np.log2(np.abs(numbers), where=numbers != 0, out=np.zeros(numbers.shape), dtype=np.float64)
            return np.asarray(np.sign(numbers) * (sizes - _SMALLEST_EXPONENT))
        return numbers - np.array(self.origins) if self.origins else numbers

    def in_own_terms(self, number: float, part: int) -> float:
        """The inverse of what `numbers` does for precision."""
        if self.logarithmic:
            return float(np.sign(number) * np.exp2(abs(number) + _SMALLEST_EXPONENT))
        return number + self.origins[part] if self.origins else number

    def _as_given(self, cells: pa.Array) -> Array:
        if self.kind == "vector":
            return values.vectors(cells, self.length)
        if self.kind == "date":
            return values.date_parts(cells, self.date_format)
        return read_numbers(cells, self.unit, self.decimal_marks)[:, None]

    @cached_property
    def _edges(self) -> Array:
        return edge_table([bins.edges for bins in self.bins])

    def encode(self, cells: pa.Array) -> Array:
        matrix = self.numbers(cells)
        if matrix.shape[1] != self.width:
            matrix = matrix[:, [bins.part for bins in self.bins]]
        return bin_values(matrix, self._edges)


class CategoryColumn(msgspec.Struct, frozen=True, tag=True):
    """A category's values (levels), commonest first. Each LEVELS_A_FEATURE of them make one feature."""

    name: str
    levels: list[str] = []
    shares: list[float] = []

    @property
    def width(self) -> int:
        return -(-len(self.levels) // LEVELS_A_FEATURE)

    def encode(self, cells: pa.Array) -> Array:
        level = values.positions_in(cells, values.spelling_keys(self.levels))
        codes = np.repeat(np.where(level == -1, 0, OTHER_LEVEL).astype(np.uint8)[:, None], self.width, 1)
        known = np.flatnonzero(level >= 0)
        feature, code = np.divmod(level[known], LEVELS_A_FEATURE)
        codes[known, feature] = code + FIRST_LEVEL
        return codes


class TextColumn(msgspec.Struct, frozen=True, tag=True):
    """Free text: one feature for each word of a shared vocabulary."""

    name: str
    words: list[str] = []
    shares: list[float] = []

    @property
    def width(self) -> int:
        return len(self.words)

    def encode(self, cells: pa.Array) -> Array:
        rows, found, vocabulary = values.words(cells)
        word = pc.index_in(vocabulary, pa.array(self.words, vocabulary.type)).fill_null(-1).to_numpy()[found]
        codes = np.full((len(cells), self.width), WORD_PRESENT - 1, np.uint8)
        codes[rows[word >= 0], word[word >= 0]] = WORD_PRESENT
        return codes


Column = NumberColumn | CategoryColumn | TextColumn


class Target(msgspec.Struct, frozen=True):
    """A label column. Each class is named by its commonest spelling."""

    column: str
    classes: list[str]
    blanks: list[str] = []
    """Spellings that stand for no label."""
    kind: LabelKind = Classes()

    def encode(self, table: pa.Table) -> Array:
        """Class numbers; UNLABELLED for a blank cell and UNKNOWN_CLASS for a class outside `classes`."""
        return self.kind.groups(values.plain(table[self.column]), self.classes, self.blanks)


class Encoding(msgspec.Struct, frozen=True, dict=True):
    columns: list[Column]
    targets: list[Target]
    ignored_in_comparison: str | None = None
    """A column, such as a time of export, in which copies of a row differ. It is still a feature."""
    copy_bins: tuple[int, int] | None = None
    """If the table has near-equal rows: the bins of the `copy_grid` that tell copies, and those that folds follow."""

    @cached_property
    def features(self) -> list[tuple[Column, int]]:
        """For each byte of an encoded row: its column, and its position within that column's bytes."""
        return [(column, position) for column in self.columns for position in range(column.width)]

    @cached_property
    def is_category(self) -> Array:
        """For each feature: whether its codes are names, which have no order."""
        return np.array([isinstance(column, CategoryColumn) for column, _ in self.features], bool)

    @cached_property
    def is_compared(self) -> Array:
        """For each feature: whether rows must agree in it to be copies."""
        return np.array([column.name != self.ignored_in_comparison for column, _ in self.features], bool)

    @cached_property
    def copy_grid(self) -> CopyGrid:
        is_number = np.array([isinstance(column, NumberColumn) for column, _ in self.features], bool)
        return copy_grid(self.code_shares, is_number, self.is_compared)

    def chance_of_twins(self, features: Array) -> float:
        """The probability that two random rows agree in all these features, if the features are independent."""
        return float(np.prod(np.sum(self.code_shares[features] ** 2, axis=1)))

    @cached_property
    def code_counts(self) -> Array:
        """For each feature: one more than its highest code."""
        return np.array([_code_count(*feature) for feature in self.features], np.int64)

    @cached_property
    def code_shares(self) -> Array:
        """(features, 256): roughly the share of the rows that have each code of each feature."""
        shares = np.zeros((len(self.features), 256))
        for own, (column, position) in zip(shares, self.features, strict=True):
            if isinstance(column, NumberColumn):
                rows = column.bins[position].rows
                own[1 : 1 + len(rows)] = rows / rows.sum()
                continue
            step = LEVELS_A_FEATURE if isinstance(column, CategoryColumn) else 1
            named = column.shares[position * step : (position + 1) * step]
            own[OTHER_LEVEL : FIRST_LEVEL + len(named)] = max(0, 1 - sum(named)), *named
        return shares

    def encode(self, table: pa.Table) -> Array:
        """(rows, features) bytes."""
        parts = [column.encode(values.plain(table[column.name])) for column in self.columns]
        return parts[0] if len(parts) == 1 else np.hstack([np.empty((table.num_rows, 0), np.uint8), *parts])


def _code_count(column: Column, position: int) -> int:
    if isinstance(column, NumberColumn):
        return len(column.bins[position].centres) + 1
    if isinstance(column, CategoryColumn):
        return FIRST_LEVEL + min(LEVELS_A_FEATURE, len(column.levels) - position * LEVELS_A_FEATURE)
    return WORD_PRESENT + 1
