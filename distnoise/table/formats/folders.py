"""Columns that are folders named key=value, as Hive, Spark and pandas write them."""

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Change, Edits, Hints
from distnoise.table.storage.listing import NO_VALUE
from distnoise.table.text.column_types import ColumnSniffer, converted


def folder_columns(cells: Sequence[dict[str, str | None]], hints: Hints) -> pa.Table:
    """The folders' values as a table with a row for each file. Its columns are typed like a CSV's."""
    columns = {}
    for name in dict.fromkeys(name for row in cells for name in row):
        texts = pa.array([row.get(name) for row in cells], pa.string())
        sniffer = ColumnSniffer()
        sniffer.add(texts)
        kind = sniffer.type(".", is_label=hints.is_label(name), is_id=hints.is_id(name))
        columns[name] = converted(texts, kind, ".")
    return pa.table(columns)


def moved_to(source: str, folder_labels: dict[str, Any], change: dict[str, Any]) -> str:
    """The path that a relabelled row moves to. Its name includes the old folder's, as file names recur in folders."""
    *folders, name = source.split("/")
    unplaced = {
        column for column in folder_labels if change.get(column, folder_labels[column]) != folder_labels[column]
    }
    for position, folder in enumerate(folders):
        key, _, old = folder.partition("=")
        if (column := unquote(key)) in unplaced:
            new = change[column]
            folders[position] = f"{key}={NO_VALUE if new is None else quote(str(new), safe='')}"
            name = f"from-{old}-{name}"
            unplaced.remove(column)
    if unplaced:
        raise InputError(f"{source}: the label {min(unplaced)!r} is neither in the file nor a folder above it.")
    return "/".join([*folders, name])


class RoutedEdits(Edits):
    """The edits for one destination: rows that belong elsewhere are left out."""

    def __init__(
        self,
        tables: Iterable[pa.Table],
        labels: Sequence[str],
        source: str,
        folder_labels: dict[str, Any],
        destination: str | None,
    ) -> None:
        super().__init__(tables, labels)
        self._source, self._folder_labels, self._destination = source, folder_labels, destination

    def take(self, rows: int) -> dict[int, Change]:
        changes = super().take(rows)
        if not self._folder_labels:
            return changes
        here = self._destination or self._source
        routed: dict[int, Change] = {} if here == self._source else dict.fromkeys(range(rows))
        for row, change in changes.items():
            if change is not None and moved_to(self._source, self._folder_labels, change) == here:
                routed[row] = {column: change[column] for column in change if column not in self._folder_labels}
            elif change is None or self._destination:
                routed[row] = None
            else:
                raise InputError(
                    f"{self._source}: its label is its folder's name, so relabelled rows need another file."
                )
        return routed
