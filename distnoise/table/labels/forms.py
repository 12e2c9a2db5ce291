"""The forms in which labels are stored. Each gives a scan plain label columns, and turns edits back into cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec
import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Edit, Edits
from distnoise.table.labels.cells import Cells, Census, distinct_rows, is_written_list, items_in, name_of
from distnoise.table.piece import Piece
from distnoise.table.values import class_key

Change = dict[str, Any]
Writer = Callable[[Cells, Change], Cells]
"""From a row's stored cells and its new labels to its new cells."""


class Form(msgspec.Struct, frozen=True, tag=True):
    stored: list[str]
    """The columns that the table has."""
    labels: list[str]
    """The columns that a scan sees in their place."""

    def meaning(self, cells: Cells) -> tuple[Any, ...]:
        """A value for each of `labels`."""
        raise NotImplementedError

    @property
    def label_type(self) -> pa.DataType:
        return pa.string()

    def writer(self, census: Census) -> Writer:
        """By default a row gets the cells that most rows of its new class have, whatever their type."""
        by_class = {self.meaning(cells)[0]: cells for cells, _ in reversed(census.most_common())}

        def write(cells: Cells, change: Change) -> Cells:
            if (new := change[self.labels[0]]) not in by_class:
                raise InputError(f"No row here has the class {new!r}, so it is unknown how to store it.")
            return by_class[new]

        return write

    def schema(self, stored: pa.Schema) -> pa.Schema:
        others = [field for field in stored if field.name not in self.stored]
        return pa.schema([*others, *(pa.field(name, self.label_type) for name in self.labels)])

    def piece(self, stored: Piece) -> Piece:
        return _PlainPiece(stored.source, stored.first_row, stored.rows, stored, self)

    def read(self, table: pa.Table) -> pa.Table:
        """The table with `labels` in place of `stored`."""
        rows, codes = distinct_rows(table.select(self.stored))
        meanings, table = list(map(self.meaning, rows)), table.drop_columns(self.stored)
        for position, name in enumerate(self.labels):
            table = table.append_column(
                name, pa.array([own[position] for own in meanings], self.label_type).take(codes)
            )
        return table

    def stored_edits(self, edits: Iterable[Edit], tables: Iterable[pa.Table], write: Writer) -> Iterator[Edit]:
        """Edits of `labels` as edits of `stored`. `tables` are all the rows of the stored columns, from row 0."""
        changes, start = Edits(edits, self.labels), 0
        for table in tables:
            rows, codes = distinct_rows(table)
            for row, change in changes.take(table.num_rows).items():
                if change is None:
                    yield start + row, self.stored[0], True, None
                    continue
                old = rows[codes[row]]
                for name, before, after in zip(self.stored, old, write(old, change), strict=True):
                    if after != before:
                        yield start + row, name, False, list(after) if isinstance(after, tuple) else after
            start += table.num_rows


@dataclass(frozen=True)
class _PlainPiece(Piece):
    stored: Piece
    form: Form

    def holding(self, source: Any) -> Piece:
        """For a piece of a Dask frame."""
        return replace(self, stored=cast(Any, self.stored).holding(source))

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        if columns is None:
            return map(self.form.read, self.stored.batches())
        others = [name for name in columns if name not in self.form.labels]
        if len(others) == len(columns):
            return self.stored.batches(columns)
        return (self.form.read(batch).select(columns) for batch in self.stored.batches(others + self.form.stored))


class Wrapped(Form, frozen=True):
    """One class in a cell that is no plain text or number: a list, bytes or a UUID."""

    def meaning(self, cells: Cells) -> tuple[Any, ...]:
        items = items_in(cells[0])
        return (name_of(cells[0]) if len(items) > 1 else items[0].name if items else None,)


class OneHot(Form, frozen=True):
    """A column for each class. A row that marks none of them, or several, is unlabelled."""

    def meaning(self, cells: Cells) -> tuple[Any, ...]:
        marked = [name for name, cell in zip(self.stored, cells, strict=True) if as_mark(cell)]
        return (marked[0] if len(marked) == 1 else None,)


_MARKS = {
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "x": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}


def as_mark(cell: Any) -> bool | None:
    """Whether a cell of a one-hot column says yes; None if it says neither yes nor no. An empty cell says no."""
    return False if cell is None else _MARKS.get(str(cell).strip().lower())


class Tags(Form, frozen=True):
    """A set of tags in one cell. Each common tag is a label of its own, 1 or 0, and the others stay as they are."""

    keys: list[str]
    """The `class_key` of each label's tag."""
    separator: str
    """Empty for lists."""
    blanks: list[str]
    """The keys of the marks for no label."""
    unscanned: int = 0
    """How many other tags there are."""
    only_known: bool = False
    """For a saved model: a row with any other tag counts as unlabelled, since that tag may stand for a known one."""

    @property
    def label_type(self) -> pa.DataType:
        return pa.int64()

    def _is_blank(self, cell: Any) -> bool:
        return cell is None or (isinstance(cell, str) and class_key(cell) in ("", *self.blanks))

    def meaning(self, cells: Cells) -> tuple[Any, ...]:
        has = {class_key(item.name) for item in items_in(cells[0], self.separator)}
        is_unlabelled = self._is_blank(cells[0]) or (self.only_known and not has.issubset(self.keys))
        return tuple(None if is_unlabelled else int(key in has) for key in self.keys)

    def writer(self, census: Census) -> Writer:
        rarest_first = [cell for (cell,), _ in reversed(census.most_common()) if not self._is_blank(cell)]
        parsed = {cell: items_in(cell, self.separator) for cell in rarest_first}
        spelling = {class_key(item.name): item.stored for items in parsed.values() for item in items}
        by_items = {frozenset(item.stored for item in items): cell for cell, items in parsed.items()}
        mark = self.separator or ","
        gaps = Counter(
            gap for cell in parsed if isinstance(cell, str) for gap in re.findall(rf" ?{re.escape(mark)} ?", cell)
        )
        gap = max(gaps, key=gaps.__getitem__, default=mark)

        def write(cells: Cells, change: Change) -> Cells:
            wanted = {key: change[name] for name, key in zip(self.labels, self.keys, strict=True) if name in change}
            old = {class_key(item.name): item.stored for item in parsed.get(cells[0], ())}
            new = [stored for key, stored in old.items() if wanted.get(key, True)]
            new += [spelling[key] for key, is_wanted in wanted.items() if is_wanted and key not in old]
            if frozenset(new) in by_items:  # in the order that other rows have
                return (by_items[frozenset(new)],)
            if isinstance(rarest_first[-1], tuple):
                return (tuple(new),)
            return (f"[{gap.join(new)}]" if is_written_list(rarest_first[-1]) else gap.join(new) or None,)

        return write


LabelForm = Wrapped | OneHot | Tags
