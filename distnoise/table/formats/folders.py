"""Columns that are folders named key=value, as Hive, Spark and pandas write them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Change, Edit, Edits, Hints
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


@dataclass(frozen=True)
class LabelFolders:
    """The folders that give one file its labels, and so where a relabelled row has to go."""

    source: str
    labels: dict[str, Any]
    """What the file's own folders say, by label column."""
    spellings: dict[tuple[str, Any], str]
    """How the input's folders spell each value of a column."""
    sources: frozenset[str]
    """All the files of the input."""

    def moved_to(self, change: dict[str, Any]) -> str:
        """The path for a row with these new labels. Its name includes the old folder's, as names recur in folders."""
        *folders, name = self.source.split("/")
        unplaced = {column for column, label in self.labels.items() if change.get(column, label) != label}
        if not unplaced:
            return self.source
        origin = ""
        for position, folder in enumerate(folders):
            key, _, old = folder.partition("=")
            if (column := unquote(key)) in unplaced:
                new = change[column]
                unseen = NO_VALUE if new is None else quote(str(new), safe="")
                folders[position] = f"{key}={self.spellings.get((column, new), unseen)}"
                origin = f"from-{old}-{origin}"
                unplaced.remove(column)
        if unplaced:
            raise InputError(
                f"{self.source}: the label {min(unplaced)!r} is neither in the file nor a folder above it."
            )
        # An input that `apply` wrote has such names already.
        paths = ("/".join([*folders, f"{origin[:-1]}{f'.{turn}' * (turn > 1)}-{name}"]) for turn in count(1))
        return next(path for path in paths if path not in self.sources)


def spellings_in(source: str) -> dict[str, str]:
    """The key=value folders of a relative path, with each value as it is spelt there."""
    pairs = (folder.partition("=") for folder in source.split("/")[:-1])
    return {unquote(key): spelt for key, equals, spelt in pairs if equals}


class RoutedEdits(Edits):
    """The edits for one destination: rows that belong elsewhere are left out."""

    def __init__(
        self,
        edits: Iterable[Edit],
        labels: Sequence[str],
        stored: Sequence[str],
        folders: LabelFolders,
        here: str | None,
    ) -> None:
        """`stored` are the labels that the file itself holds."""
        super().__init__(edits, labels)
        self._stored, self._folders, self._here = stored, folders, here

    def take(self, rows: int) -> dict[int, Change]:
        changes, source = super().take(rows), self._folders.source
        if not self._folders.labels:
            return changes
        here = self._here or source
        routed: dict[int, Change] = {} if here == source else dict.fromkeys(range(rows))
        for row, change in changes.items():
            if change is not None and self._folders.moved_to(change) == here:
                routed[row] = {column: change[column] for column in change if column in self._stored}
            elif change is None or self._here:
                routed[row] = None
            else:
                raise InputError(f"{source}: its label is its folder's name, so relabelled rows need another file.")
        return routed
