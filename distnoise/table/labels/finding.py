"""Tell from the cells of the label columns in which form they hold their labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.errors import InputError, listing
from distnoise.table import values
from distnoise.table.cells import NO_LABEL_MARKS, SHEET_ERRORS
from distnoise.table.labels.cells import Census, census_of, is_written_list, items_in
from distnoise.table.labels.forms import LabelForm, OneHot, Tags, Wrapped, as_mark
from distnoise.table.piece import Piece
from distnoise.table.values import class_key

SEPARATORS = ",;|"
MOST_TAGS = 100
"""Each tag is a scan of its own."""
FEWEST_TAGGED_ROWS = 5
SEVERAL_TAGS_SHARE = 0.01
"""In fewer of the rows, a cell with several classes is an annotator's doubt and no habit of the table."""
RECURRING_SHARE = 0.8
MANY_NUMBERS, NUMBERS_SHARE = 50, 0.95
"""With more distinct cells than this, and this share of them numbers, a comma is a decimal mark."""
ONE_HOT_SHARE = 0.95
"""Of the rows mark exactly one class, and all but SEVERAL_TAGS_SHARE of the others none."""


@dataclass(frozen=True)
class FormFinder:
    schema: pa.Schema
    labels: list[str]
    splits: bool
    """Whether a scan may have other label columns than the table. Sites must all keep theirs."""
    tag_separator: str | None = None
    unlabelled: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.tag_separator not in (None, "none") and len(self.tag_separator or "") != 1:
            raise InputError(f"--tag-separator is {self.tag_separator!r}. Pass one character, or none.")

    @property
    def _kind(self) -> str:
        dtype = self.schema.field(self.labels[0]).type
        if pa.types.is_duration(dtype) or pa.types.is_time(dtype):  # Arrow cannot read these back from text
            return "other"
        return "text" if getattr(dtype, "extension_name", "").startswith("pandas.") else values.kind_of(dtype)

    def among_pieces(self, pieces: Sequence[Piece], map_pieces: Callable[..., Iterable[Any]]) -> LabelForm | None:
        """A glance at a few rows clears most tables, so that their labels are not read once more."""
        if not self.splits if len(self.labels) > 1 else self._kind in ("number", "date"):
            return None
        glanced = [pieces[place] for place in sorted({0, len(pieces) // 2, len(pieces) - 1})]
        census = sum(map_pieces(partial(_census, self.labels, 1), glanced), Census())
        if not self._may_have_form(census):
            return None
        if census.total() < sum(piece.rows for piece in pieces):
            census = self.census(pieces, map_pieces)
        return self.in_census(census)

    def like(self, learnt: Tags, census: Census) -> tuple[Tags, list[str]]:
        """A saved model's tags as this table separates them, and warnings."""
        cells = {cell: rows for (cell,), rows in census.items() if cell is not None}

        def unknown(separator: str) -> dict[str, int]:
            known, found = {"", *learnt.keys, *learnt.blanks}, Counter[str]()
            for cell, rows in cells.items():
                found.update(
                    {item.name: rows for item in items_in(cell, separator) if class_key(item.name) not in known}
                )
            return found

        separators = [self.tag_separator] if self.tag_separator else [learnt.separator, *SEPARATORS]
        separator = min(separators, key=lambda own: sum(unknown(own).values()))
        if 2 * sum((new := unknown(separator)).values()) > census.total() > FEWEST_TAGGED_ROWS:
            raise InputError(f"Most rows have tags that the model does not know: {listing(new)}. Scan them without it.")
        warning = f"The model does not know the tag {listing(new)}, so the rows that have it were not judged."
        return msgspec.structs.replace(learnt, separator=separator, only_known=True), [warning] * bool(new)

    def census(self, pieces: Sequence[Piece], map_pieces: Callable[..., Iterable[Any]]) -> Census:
        return sum(map_pieces(partial(_census, self.labels, None), pieces), Census())

    def _may_have_form(self, census: Census) -> bool:
        if len(self.labels) > 1:
            return self._is_one_hot(census)
        marks = {"[", *{None: SEPARATORS, "none": ""}.get(self.tag_separator, self.tag_separator or "")}
        return self._kind != "text" or any(isinstance(cell, str) and marks.intersection(cell) for (cell,) in census)

    def in_census(self, census: Census) -> LabelForm | None:
        if len(self.labels) > 1:
            is_one_hot = self.splits and self._is_one_hot(census)
            return OneHot(self.labels, [self._unused("label")]) if is_one_hot else None
        blanks = sorted(
            map(class_key, [*SHEET_ERRORS, *(NO_LABEL_MARKS if self.unlabelled is None else self.unlabelled)])
        )
        cells = {cell: rows for (cell,), rows in census.items() if cell is not None}
        cells = {
            cell: rows
            for cell, rows in cells.items()
            if not isinstance(cell, str) or class_key(cell) not in ("", *blanks)
        }
        is_listed = bool(cells) and all(isinstance(cell, tuple) or is_written_list(cell) for cell in cells)
        is_listed &= not pa.types.is_struct(self.schema.field(self.labels[0]).type)
        may_be_tags = is_listed or (self._kind == "text" and (self.tag_separator or not _are_measurements(cells)))
        if self.splits and self.tag_separator != "none" and may_be_tags:
            for separator in [""] if is_listed else self.tag_separator or SEPARATORS:
                is_stated = self.tag_separator is not None
                if (is_stated or holds_tags(cells, separator)) and (tags := self._tags(cells, separator, blanks)):
                    return tags
        has_one_item = is_listed and all(len(items_in(cell)) <= 1 for cell in cells)
        return Wrapped(self.labels, self.labels) if has_one_item or self._kind in ("vector", "other") else None

    def _is_one_hot(self, census: Census) -> bool:
        rows_by_marks = Counter[int]()
        for cells, rows in census.items():
            if None in (marks := list(map(as_mark, cells))):
                return False
            rows_by_marks[min(2, marks.count(True))] += rows
        total = census.total()
        return rows_by_marks[1] >= ONE_HOT_SHARE * total > 0 and rows_by_marks[2] <= SEVERAL_TAGS_SHARE * total

    def _tags(self, cells: dict[Any, int], separator: str, blanks: list[str]) -> Tags | None:
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, rows in cells.items():
            for key, name in {class_key(item.name): item.name for item in items_in(cell, separator)}.items():
                spellings[key][name] += rows
        ranked = sorted(spellings, key=lambda key: (-spellings[key].total(), key))
        most = sum(cells.values()) - FEWEST_TAGGED_ROWS
        keys = sorted([key for key in ranked if FEWEST_TAGGED_ROWS <= spellings[key].total() <= most][:MOST_TAGS])
        names = [self._unused(min(spellings[key], key=lambda name: (-spellings[key][name], name))) for key in keys]
        return Tags(self.labels, names, keys, separator, blanks, len(ranked) - len(keys)) if keys else None

    def _unused(self, name: str) -> str:
        while name in self.schema.names and name not in self.labels:
            name += "_"
        return name


def _are_measurements(cells: Collection[Any]) -> bool:
    """`12,5` is no pair of tags if the column has many such cells, and none like `3,7,12`."""
    numbers = values.numbers(pa.array([cell for cell in cells if isinstance(cell, str)], pa.string()))
    return len(numbers) > MANY_NUMBERS and bool(np.isfinite(numbers).mean() > NUMBERS_SHARE)


def _census(columns: list[str], batches: int | None, piece: Piece) -> Census:
    return census_of(islice(piece.batches(columns), batches))


def holds_tags(rows_by_cell: dict[Any, int], separator: str) -> bool:
    """Whether cells of several parts are sets of tags. `Food, drink` is one class if its parts come only together."""
    parts = {cell: tuple(class_key(item.name) for item in items_in(cell, separator)) for cell in rows_by_cell}
    combinations = set(map(frozenset, parts.values()))
    uses = Counter(part for combination in combinations for part in combination)
    several = {cell: rows for cell, rows in rows_by_cell.items() if len(parts[cell]) > 1}
    if not several or (len(set(map(len, parts.values()))) == 1 and _are_compound(parts.values())):
        return False
    if not separator:
        return True
    recurring = sum(
        rows * sum(uses[part] > 1 for part in parts[cell]) / len(parts[cell]) for cell, rows in several.items()
    )
    with_several = sum(several.values())
    return (
        with_several >= SEVERAL_TAGS_SHARE * sum(rows_by_cell.values()) and recurring >= RECURRING_SHARE * with_several
    )


def _are_compound(cells: Collection[tuple[str, ...]]) -> bool:
    """Whether parts have meaning by their place, as in `red, small`, a range or a one-hot vector."""
    places = {(part, place) for parts in cells for place, part in enumerate(parts)}
    names = [part for part, _ in places]
    are_numbers = all(part.replace(".", "", 1).lstrip("-").isdigit() for part in names)
    return are_numbers or len(set(names)) == len(names)


def about_form(form: LabelForm | None) -> list[str]:
    """Sentences for the user, where the scan's label columns are not the ones that they named."""
    if isinstance(form, OneHot):
        return [
            f"The columns {listing(form.stored)} mark one class a row, so they were scanned as one, {form.labels[0]!r}."
        ]
    if not isinstance(form, Tags):
        return []
    others = f" Another {form.unscanned:,} are too rare or too common to scan, and stay as they are." * bool(
        form.unscanned
    )
    return [
        f"{form.stored[0]!r} holds sets of tags, so each was scanned as a label of its own: {listing(form.labels)}."
        f"{others} If each cell is one class, pass --tag-separator none."
    ]
