"""What the formats that store Arrow's types share, and tables in memory too: scanning, editing and comparing."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.formats.base import UNREAD, Change, Hints, WouldChangeError


def scanned_schema(stored: Iterable[tuple[str, pa.DataType]], hints: Hints, heavy: Collection[str] = ()) -> pa.Schema:
    """The columns as a scan holds them. Those in `heavy` are too large to be read just for showing them."""

    def scanned(name: str, dtype: pa.DataType) -> pa.DataType:
        dtype = values.scannable_type(dtype)
        kind = "text" if getattr(dtype, "extension_name", "").startswith("pandas.") else values.kind_of(dtype)
        is_useless = kind == "other" or (hints.is_ignored(name) and (kind == "vector" or name in heavy))
        if hints.is_id(name) and kind == "other" and not hints.is_label(name):
            # An ID goes into the verdicts, which are Parquet.
            return dtype if not dtype.num_fields and not pa.types.is_interval(dtype) else pa.string()
        return UNREAD if is_useless and not (hints.is_label(name) or hints.is_id(name)) else dtype

    return pa.schema((name, scanned(name, dtype)) for name, dtype in stored)


def _pandas_indexes(schema: pa.Schema) -> list[Any]:
    """For each level of a stored pandas index: the name of its column, or the range that it is."""
    return list(json.loads((schema.metadata or {}).get(b"pandas", b"{}")).get("index_columns", []))


def file_schema(stored: pa.Schema, names: Sequence[str], hints: Hints, heavy: Collection[str] = ()) -> pa.Schema:
    """Like `scanned_schema`. A stored pandas index is a column only if it is named as a label or an ID."""
    indexes = _pandas_indexes(stored)
    left_out = {name for name in names if name in indexes or name.startswith(("__index_level_", "__null_dask_index__"))}
    left_out -= {*hints.labels, *hints.as_text}
    return scanned_schema(
        (own for own in zip(names, stored.types, strict=True) if own[0] not in left_out), hints, heavy
    )


def has_implied_index(stored: pa.Schema, hints: Hints) -> bool:
    """Whether pandas gives the rows an index that says more than their positions, by a rule that a gap would break.

    It disregards the unnamed ranges of several files that it reads as one table.
    """
    ranges = [own for own in _pandas_indexes(stored) if isinstance(own, dict)]
    return any(
        own["name"] is not None or (hints.is_only_file and (own["start"], own["step"]) != (0, 1)) for own in ranges
    )


def require_no_removal(changes: dict[int, Change]) -> None:
    if None in changes.values():
        raise WouldChangeError(
            "the pandas index, which is stored as a range and cannot lose a row. "
            "Store the index as a column and scan again, or keep every row"
        )


def as_scanned(table: pa.Table, schema: pa.Schema, ignored: Collection[str] = ()) -> pa.Table:
    """The columns of `schema` in its types. Text that is not UTF-8 is refused, or dropped if it is ignored."""
    columns = []
    for field in schema:
        cells = pa.nulls(len(table), UNREAD) if field.type == UNREAD else values.as_type(table[field.name], field.type)
        try:
            if values.plain_type(field.type) in (pa.string(), pa.large_string()):
                cells.validate(full=True)
        except pa.ArrowInvalid:
            if field.name not in ignored:
                raise InputError(f"The text of column {field.name!r} is not UTF-8. Mend it, or use --ignore.") from None
            cells = pa.nulls(len(table), field.type)
        columns.append(cells)
    return pa.Table.from_arrays(columns, schema=schema)


def edited(table: pa.Table, changes: dict[int, Change], labels: pa.Schema) -> pa.Table:
    """The table with its rows changed or left out. `labels` has the types that the new labels come in."""
    for label in labels:
        new = {row: change[label.name] for row, change in changes.items() if change and label.name in change}
        if new:
            if label.name not in table.column_names:
                raise WouldChangeError(f"the columns of a file that has no {label.name!r}")
            position = table.column_names.index(label.name)
            try:
                cells = _replaced(table.column(position).combine_chunks(), new, label.type)
            except pa.ArrowException:
                raise InputError(
                    f"A new label does not fit column {label.name!r}, which is {table.field(position).type}. "
                    "Store the label as text or numbers, with one type in all files."
                ) from None
            table = table.set_column(position, table.field(position), cells)
    return kept_only(table, kept_rows(table.num_rows, changes))


def kept_rows(rows: int, changes: dict[int, Change]) -> Array:
    kept = np.ones(rows, bool)
    kept[[row for row, change in changes.items() if change is None]] = False
    return kept


def kept_only(table: pa.Table, kept: Array) -> pa.Table:
    if kept.all():
        return table
    try:
        return table.filter(kept)
    except pa.ArrowNotImplementedError:  # views and runs have no filter
        edges = np.flatnonzero(np.diff(np.r_[False, kept, False])).reshape(-1, 2)
        return pa.concat_tables([table.slice(0, 0), *(table[start:stop] for start, stop in edges)]).combine_chunks()


def _replaced(cells: pa.Array, new: dict[int, Any], read_as: pa.DataType) -> pa.Array:
    labels = pa.array(list(new.values()), values.plain_type(read_as))
    if pa.types.is_dictionary(cells.type):
        # Categories keep their order, used or not.
        workable = values.scannable_type(cells.type.value_type)
        labels = labels.cast(workable)
        levels = pc.unique(pa.concat_arrays([cells.dictionary.cast(workable), labels.drop_null()]))
        codes = _replaced(
            cells.indices, dict(zip(new, pc.index_in(labels, levels).to_pylist(), strict=True)), pa.int64()
        )
        return pa.DictionaryArray.from_arrays(codes, levels.cast(cells.type.value_type), ordered=cells.type.ordered)
    workable = values.scannable_type(cells.type)
    order = np.arange(len(cells))
    order[list(new)] = len(cells) + np.arange(len(new))
    old = values.as_type(pa.chunked_array([cells]), workable).combine_chunks()
    return pa.concat_arrays([old, labels.cast(workable)]).take(order).cast(cells.type)


class RowStream:
    """Tables of any sizes, taken a chosen number of rows at a time."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables = iter(tables)
        self._rest: pa.Table | None = None

    def take(self, rows: int) -> Iterator[pa.Table]:
        while rows:
            if (table := self._rest or next(self._tables, None)) is None:
                raise WouldChangeError("the number of rows")
            self._rest = table.slice(rows) if rows < len(table) else None
            yield table.slice(0, rows)
            rows -= min(rows, len(table))

    def require_end(self) -> None:
        if self._rest or any(self._tables):
            raise WouldChangeError("the number of rows")


def require_edited(old: pa.Table, changes: dict[int, Change], labels: pa.Schema, written: RowStream) -> None:
    """Require the next rows of `written` to be those of `old` with the changes made. This does not use `edited`."""
    kept = kept_rows(old.num_rows, changes)
    old, start = kept_only(old, kept), 0
    positions = kept.cumsum() - 1
    relabelled = {int(positions[row]): change for row, change in changes.items() if change}
    for new in written.take(old.num_rows):
        for name, before, after in zip(old.column_names, old.slice(start, len(new)).columns, new.columns, strict=True):
            if name in labels.names:
                own = {row - start: change[name] for row, change in relabelled.items() if name in change}
                own = {row: label for row, label in own.items() if 0 <= row < len(new)}
                read_as = values.plain_type(labels.field(name).type)
                before, after = values.as_type(before, read_as), values.as_type(after, read_as)
                if not _same_cells(
                    after.take(pa.array(list(own), pa.int64())), pa.chunked_array([list(own.values())], read_as)
                ):
                    raise WouldChangeError(f"a new label in column {name!r}")
                others = np.ones(len(new), bool)
                others[list(own)] = False
                before, after = before.filter(others), after.filter(others)
            if not _same_cells(before, after):
                raise WouldChangeError(f"cells of column {name!r}")
        start += len(new)


def _same_cells(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    return bool(first.equals(second)) or (
        first.type == second.type and _equal(first.combine_chunks(), second.combine_chunks())
    )


def _equal(first: pa.Array, second: pa.Array) -> bool:
    """Unlike Arrow's own test, this takes NaN as equal to NaN, and a category as its value."""
    if first.equals(second):
        return True
    if isinstance(first, pa.ExtensionArray):
        return _equal(first.storage, second.storage)
    if pa.types.is_dictionary(first.type) or pa.types.is_run_end_encoded(first.type):
        wanted = values.scannable_type(first.type.value_type)
        return _equal(*(values.as_type(pa.chunked_array([own]), wanted).combine_chunks() for own in (first, second)))
    if not first.is_null().equals(second.is_null()):
        return False
    if pa.types.is_floating(first.type):
        return np.array_equal(np.asarray(first), np.asarray(second), equal_nan=True)
    if pa.types.is_struct(first.type):
        return all(map(_equal, first.flatten(), second.flatten()))
    if pa.types.is_map(first.type):
        entries = pa.list_(first.type.field(0))
        return _equal(first.view(entries), second.view(entries))
    if hasattr(first, "value_lengths"):
        return bool(first.value_lengths().equals(second.value_lengths())) and _equal(first.flatten(), second.flatten())
    return False
