"""Write an input file again with labels changed or rows left out, and prove that nothing else differs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from distnoise.errors import InputError
from distnoise.table.formats.base import Edit, Edits, WouldChangeError
from distnoise.table.formats.export import export
from distnoise.table.formats.folders import LabelFolders, RoutedEdits, spellings_in
from distnoise.table.formats.typed import edited
from distnoise.table.piece import BATCH_ROWS
from distnoise.table.sources.files import InputFile


def label_folders(files: Sequence[InputFile], labels: Sequence[str]) -> dict[str, LabelFolders]:
    """By source. Most readers take a label from the folder, so one that the file has too still moves its row."""
    spellings = {
        (name, file.in_folders[name]): spelt
        for file in files
        for name, spelt in spellings_in(file.source).items()
        if name in labels and name in file.in_folders
    }
    sources, folders = frozenset(file.source for file in files), {}
    for file in files:
        named = (file.contents.constants.keys() | spellings_in(file.source)) & file.in_folders.keys() & set(labels)
        own = {name: file.in_folders[name] for name in named}
        folders[file.source] = LabelFolders(file.source, own, spellings, sources)
    return folders


@dataclass(frozen=True)
class Rewriting:
    file: InputFile
    """From `open_files`, called with the labels and options of the scan. Compare its fingerprint first."""
    folders: LabelFolders
    labels: Sequence[str]
    edits: Callable[[], Iterable[Edit]]
    """Gives the edits anew, in ascending order of rows, with labels in their column's type as read.

    Several edits may share a row, and any that removes it wins.
    """

    def destinations(self) -> list[str]:
        """The relative paths that the rows go to: the file's own, then one in each other label's folder."""
        file, moved = self.file, set()
        if self.folders.labels:
            changes = Edits(self.edits(), self.labels)
            for _ in range(0, file.rows, BATCH_ROWS):
                moved |= {self.folders.moved_to(change) for change in changes.take(BATCH_ROWS).values() if change}
        return [file.source, *sorted(moved - {file.source})]

    def write(self, path: Path, destination: str | None = None) -> None:
        """Stream the file to `path` in its own format and compression, and then check it.

        Where the label is a key=value folder, a relabelled row has to move to another file. Call this once with
        each of `destinations`: it then writes the rows that belong there.
        """
        reader, changes = self.file.contents.reader, self._routed(destination)
        with self._refusing(), path.open("xb") as out, reader.file.compressing(out) as stream:
            reader.rewrite(self.file.spans, self._stored_labels, changes, stream)
        self._require_all_used(changes)
        self.check(path, destination)

    def check(self, path: Path, destination: str | None = None) -> None:
        reader = self.file.contents.reader
        with self._refusing():
            reader.check(self.file.spans, self._stored_labels, self._routed(destination), reader.file.saved_at(path))

    def export(self, path: Path, file_format: str, destination: str | None = None) -> None:
        """Like `write`, for a file whose own format is only read."""
        contents, changes = self.file.contents, self._routed(destination)
        with self._refusing():
            table = contents.reader.whole_table(self.file.spans, contents.schema)
            export(edited(table, changes.take(table.num_rows), self._stored_labels), path, file_format)
        self._require_all_used(changes)

    @property
    def _stored_labels(self) -> pa.Schema:
        """Those that the file holds, or can: a JSON file without any label takes them."""
        contents, in_folders = self.file.contents, self.folders.labels
        return pa.schema(
            contents.schema.field(name)
            for name in self.labels
            if name not in contents.constants or name not in in_folders
        )

    def _routed(self, destination: str | None) -> Edits:
        return RoutedEdits(self.edits(), self.labels, self._stored_labels.names, self.folders, destination)

    def _require_all_used(self, changes: Edits) -> None:
        if changes.last_row >= self.file.rows:
            raise ValueError(
                f"An edit is for row {changes.last_row}, and {self.file.source} has {self.file.rows} rows."
            )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        name = self.file.source
        try:
            yield
        except WouldChangeError as difference:
            raise InputError(f"Nothing was written, since cleaning {name} would also change {difference}.") from None
        except pa.ArrowException as error:
            if isinstance(error, MemoryError):
                raise
            # Arrow's own message may quote a cell.
            raise InputError(f"Nothing was written, since pyarrow cannot write {name} back as it is.") from error
