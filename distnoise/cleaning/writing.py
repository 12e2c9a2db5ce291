"""From the edits of a scan's label columns to checked files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from distnoise.cleaning.output import Output, relative_name
from distnoise.table.formats.base import Edit, edits_in
from distnoise.table.formats.folders import LabelFolders
from distnoise.table.labels.cells import census_of
from distnoise.table.labels.forms import LabelForm, Writer
from distnoise.table.sources.files import InputFile
from distnoise.table.sources.rewriting import Rewriting, label_folders


@dataclass(frozen=True)
class OutputWriter:
    files: Sequence[InputFile]
    labels: Sequence[str]
    """As the scan saw them."""
    form: LabelForm | None
    output: Output
    target: Path
    """Where the output is staged."""

    @property
    def schema(self) -> pa.Schema:
        """As the scan saw it."""
        stored = self.files[0].contents.schema
        return stored if self.form is None else self.form.schema(stored)

    def labels_in_folders(self, file: InputFile) -> list[str]:
        """Those whose change moves a row to another file."""
        stored = self._folders[file.source].labels
        return list(self.labels if self.form and stored else stored)

    @property
    def _stored(self) -> Sequence[str]:
        return self.form.stored if self.form else self.labels

    @cached_property
    def _folders(self) -> dict[str, LabelFolders]:
        return label_folders(self.files, self._stored)

    def write(self, file: InputFile, edits: Callable[[], Iterable[pa.Table]]) -> Iterator[tuple[str, Path]]:
        """Write and check the files that one input's rows go to. Yield each one's name in the input, and its path."""

        def stored_edits() -> Iterable[Edit]:
            if self.form is None:
                return edits_in(edits())
            return self.form.stored_edits(edits_in(edits()), _cells(file, self.form), self._cell_writer)

        rewriting = Rewriting(file, self._folders[file.source], self._stored, stored_edits)
        exported = file.contents.reader.read_only_format and self.output.exported_format
        for name in rewriting.destinations():
            below = relative_name(name) + (f".{exported}" if exported else "")
            path = self.target / below if self.output.is_folder else self.target
            path.parent.mkdir(parents=True, exist_ok=True)
            if exported:
                rewriting.export(path, exported, name)
            else:
                rewriting.write(path, name)
            yield name, path

    @cached_property
    def _cell_writer(self) -> Writer:
        assert self.form is not None
        return self.form.writer(census_of(table for file in self.files for table in _cells(file, self.form)))

    @property
    def warnings(self) -> list[str]:
        """Where the output is not in the input's format."""
        formats = dict.fromkeys(filter(None, (file.contents.reader.read_only_format for file in self.files)))
        warnings = [
            f"apply cannot write {what}, so the output is {self.output.exported_format} and holds only the table."
            for what in formats
        ]
        if any(file.delta_table for file in self.files):
            warnings.append("apply cannot write a Delta table, so the output has its current rows as plain Parquet.")
        return warnings


def _cells(file: InputFile, form: LabelForm) -> Iterator[pa.Table]:
    return (batch for piece in file.pieces for batch in piece.batches(form.stored))
