"""The kinds of label: classes, grades and numbers. Each says how its cells are read, counted, written and spoken of.

The engine sorts every label into a group, counts by group, and calls the groups classes. For numbers they are ranges.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import MISSING_MARKS
from distnoise.table.features.units import read_numbers
from distnoise.table.labels.numerals import as_cells, in_words

UNLABELLED = -1
UNKNOWN_CLASS = -2
LARGEST_NUMBER = 1e100
"""A larger label is judged as if it were this, so that its square stays finite."""
EXPECTED = ("expected_value", "expected_low", "expected_high")
LIKELY_ERROR, SUGGESTED = "likely_error", "suggested_value"
"""Among a method's columns for numbers: a position in `Numbers.errors`, and what becomes `predicted_label`."""


class Classes(msgspec.Struct, frozen=True, tag="class"):
    """Names with no order."""

    noun: ClassVar[str] = "class"
    groups_noun: ClassVar[str] = "classes"
    is_ordered: ClassVar[bool] = False
    """If so, a scan can tell that a label is far off but not what it should be, so it relabels nothing by itself."""
    errors: ClassVar[tuple[str, ...]] = ()
    """The kinds of error by which flags are counted."""
    unreadable: ClassVar[str] = "cannot judge: too few rows have this label"
    if_narrow: ClassVar[str] = "The classes stand apart."
    """Why the range of the noise rate is narrow."""
    mistaken_for: ClassVar[str] = "overlap"
    """What errors cannot be told from, if it is wide."""

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    def groups(self, cells: pa.Array, classes: Sequence[str], blanks: Sequence[str] = ()) -> Array:
        """Each cell's position in `classes`, or UNLABELLED, or UNKNOWN_CLASS."""
        labels = values.class_positions(cells, [*classes, *blanks])
        labels[labels >= len(classes)] = UNLABELLED
        return labels

    def group_names(self, classes: Sequence[str] = ()) -> list[str]:
        """From the classes that a summary lists."""
        return list(classes)

    def numbers(self, cells: pa.Array) -> Array:
        """What the cells measure, or NaN."""
        return np.broadcast_to(np.float32(np.nan), len(cells))

    def differs(self, predicted: Array, labels: Array, doubted: Array) -> Array:
        """Which rows have another label suggested than their own."""
        differs: Array = predicted != labels
        return differs

    def verdict_columns(
        self, given: pa.Array, by_class: pa.Array, differs: Array, found: dict[str, Array]
    ) -> dict[str, pa.Array]:
        """`predicted_label` and the method's columns. `by_class` has each row's predicted class."""
        # A row that is judged right keeps its own spelling, so that the two columns differ only where the class does.
        predicted = pc.if_else(differs, by_class, given)
        return {"predicted_label": predicted} | {name: pa.array(own) for name, own in found.items()}

    def count_errors(self, found: dict[str, Array], flagged: Array) -> Array:
        """The flagged rows with each of `errors`."""
        errors = found[LIKELY_ERROR][flagged] if LIKELY_ERROR in found else np.empty(0, int)
        return np.bincount(errors[errors >= 0], minlength=len(self.errors))

    def described(self, about: dict[str, Any]) -> dict[str, Any]:
        """A label column's part of the summary, from the figures by class."""
        return about | {"label_type": self.name}

    def of_unreadable(self, listed: str) -> str:
        return f"Cannot judge the classes {listed}: they have too few rows."


class Grades(Classes, frozen=True, tag="ordinal"):
    """Classes in an order."""

    noun = "grade"
    groups_noun = "grades"
    is_ordered = True
    if_narrow = "Few grades are in doubt."
    mistaken_for = "unusual grades"


class Numbers(Classes, frozen=True, tag="number"):
    """Measurements. Their groups are the ranges between the `edges`, and then the `spikes`."""

    noun = "number"
    groups_noun = "ranges of values"
    is_ordered = True
    errors = ("too high", "too low", "slipped decimal point", "wrong sign")
    unreadable = "cannot judge: the label is not a number"
    if_narrow = "Few values are in doubt."
    mistaken_for = "unusual values"

    unit: str = ""
    decimal_marks: str = ".,"
    decimals: int = 0
    """The precision of most labels."""
    step: float = 1.0
    """The distance between neighbouring values, such as 0.5 for half stars."""
    edges: list[float] = []
    spikes: list[float] = []
    """Single values that many rows share, such as 0 or a cap."""
    percentiles: list[float] = []
    """From 0 to 100, of the values outside the spikes."""

    def numbers(self, cells: pa.Array) -> Array:
        numbers = read_numbers(cells, self.unit, self.decimal_marks).astype(np.float64)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def groups(self, cells: pa.Array, classes: Sequence[str], blanks: Sequence[str] = ()) -> Array:
        numbers = self.numbers(cells)
        labels = self.groups_of(numbers)
        for blank in self.numbers(pa.array(blanks, pa.string())):
            labels[np.isclose(numbers, blank, rtol=np.finfo(np.float32).eps, atol=0)] = UNLABELLED
        if (worded := np.isnan(numbers)).any():
            labels[worded] = super().groups(cells.filter(worded), [], [*blanks, *MISSING_MARKS])
        return labels

    def groups_of(self, numbers: Array) -> Array:
        labels = np.searchsorted(self.edges, numbers).astype(np.int32)
        for label, spike in enumerate(self.spikes, len(self.edges) + 1):
            labels[np.abs(numbers - spike) < 10.0**-self.decimals / 2] = label
        return labels

    def differs(self, predicted: Array, labels: Array, doubted: Array) -> Array:
        """A wrong number may lie in the same range as the right one."""
        differs: Array = doubted | (labels < 0)
        return differs

    def group_names(self, classes: Sequence[str] = ()) -> list[str]:
        ends = [in_words(edge + self.step / 2, self.decimals) for edge in self.edges]
        ranges = [f"under {ends[0]}", *(f"from {end}" for end in ends)]
        return ranges + [f"exactly {in_words(spike, self.decimals)}" for spike in self.spikes]

    def on_grid(self, numbers: Array) -> Array:
        """The nearest values that labels usually have."""
        origin = self.edges[0] + self.step / 2
        return np.round(origin + np.rint((numbers - origin) / self.step) * self.step, self.decimals) + 0.0

    def as_labels(self, numbers: Array, given: pa.Array) -> pa.Array:
        """The numbers, stored and spelt like the `given` cells."""
        return as_cells(numbers, given, self.unit, self.decimal_marks)

    def verdict_columns(
        self, given: pa.Array, by_class: pa.Array, differs: Array, found: dict[str, Array]
    ) -> dict[str, pa.Array]:
        columns = {name: pa.array(own) for name, own in found.items() if name != SUGGESTED}
        if LIKELY_ERROR in found:
            columns[LIKELY_ERROR] = pa.array(["", *self.errors]).take((found[LIKELY_ERROR] + 1) * differs)
        suggested = found.get(SUGGESTED, found.get(EXPECTED[0], np.full(len(given), np.nan)))
        rows = np.flatnonzero(differs & ~np.isnan(suggested))
        sources = np.arange(len(given))
        sources[rows] = len(given) + np.arange(len(rows))
        new = self.as_labels(suggested[rows], given.take(rows))
        return {"predicted_label": pa.concat_arrays([given, new]).take(sources)} | columns

    def described(self, about: dict[str, Any]) -> dict[str, Any]:
        reading = msgspec.to_builtins(msgspec.structs.replace(self, percentiles=[]))
        no_classes: dict[str, Any] = {"classes": [], "noise_matrix": None, "commonest_errors": []}
        return super().described(about) | no_classes | {"numbers": reading}

    def of_unreadable(self, listed: str) -> str:
        return f"Cannot judge the labels {listed}: they are not numbers. If one means no label, pass --unlabelled."


LabelKind = Classes | Grades | Numbers
LABEL_TYPES = tuple(kind().name for kind in (Classes, Grades, Numbers))


def kind_described(about: dict[str, Any]) -> LabelKind:
    """The inverse of `described`. Summaries from before there were kinds are about classes."""
    kind: LabelKind = msgspec.convert(about.get("numbers") or {"type": about.get("label_type", "class")}, LabelKind)
    return kind
