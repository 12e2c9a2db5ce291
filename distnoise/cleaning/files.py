"""Write each input file again with its changes made, and log them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem

from distnoise.cleaning.changelog import sha256_of, write_changes
from distnoise.cleaning.changes import changes_in, removed_rows
from distnoise.cleaning.writing import OutputWriter
from distnoise.engine.job import Progress
from distnoise.engine.verdicts import typed_classes
from distnoise.errors import InputError
from distnoise.review.choices import REMOVE
from distnoise.review.matching import Review
from distnoise.table import values
from distnoise.table.sources.files import InputFile


@dataclass
class FileCleaner:
    labels: Sequence[str]
    writer: OutputWriter
    review: Review
    log: IO[bytes]
    """Gets a line for each change."""
    counts: Counter[str] = field(default_factory=Counter)
    outputs: list[dict[str, Any]] = field(default_factory=list)

    def write(self, verdicts: Iterable[pa.Table], progress: Progress) -> None:
        files = self.writer.files
        by_source = groupby(verdicts, key=lambda batch: batch["source"][0].as_py())
        rows = sum(file.rows for file in files)
        for file in files:
            batches = next(by_source, ("", ()))[1] if file.rows else ()
            # On disk, since a file whose label is its folder's name goes through its edits several times.
            with TemporaryFile() as spool:
                confirmed = self._spool_edits(file, batches, spool)
                for name, path in self.writer.write(file, partial(_spooled, spool)):
                    own = confirmed if name == file.source else {}
                    digest = sha256_of(LocalFileSystem(), str(path))
                    self.outputs.append({"source": name, "sha256": digest, "confirmed": own})
            self.counts["rows"] += file.rows
            progress("apply", self.counts["rows"] / rows if len(files) > 1 else None)

    def _spool_edits(self, file: InputFile, batches: Iterable[pa.Table], spool: IO[bytes]) -> dict[str, list[int]]:
        """Write the file's edits to `spool`. Return the reviewed rows by label column, as the output numbers them."""
        settled = [
            (label, row)
            for (source, label, row), decision in sorted(self.review.decisions.items())
            if source == file.source and decision.action != REMOVE
        ]
        rows = np.array([row for _, row in settled], np.int64)
        gone, shift = np.zeros(len(rows), bool), np.zeros(len(rows), np.int64)
        in_folders = pa.array(self.writer.labels_in_folders(file), pa.string())
        seen = 0
        for batch in batches:
            seen += batch.num_rows * (batch["source"][0].as_py() == file.source)
            changes, to_review = changes_in(batch, self.review.decisions)
            write_changes(changes, self.log)
            removed = removed_rows(changes)
            relabelled = pc.sum(pc.not_equal(changes["action"], REMOVE)).as_py() or 0
            self.counts.update(relabelled=relabelled, removed=len(removed), left_for_review=to_review)
            moved = changes["row"].filter(pc.is_in(changes["label"], in_folders)).to_numpy()
            leaving = np.union1d(removed, moved)
            gone |= np.isin(rows, leaving)
            shift += np.searchsorted(leaving, rows)
            edits = self._edits(changes, self.writer.schema)
            with pa.ipc.new_stream(spool, edits.schema) as writer:
                writer.write_table(edits)
        if seen != file.rows * len(self.labels):
            raise InputError(f"The scan's verdicts for {file.source} are incomplete. Scan it again.")
        confirmed: dict[str, list[int]] = {}
        for (label, _), row, is_gone in zip(settled, (rows - shift).tolist(), gone, strict=True):
            if not is_gone:
                confirmed.setdefault(label, []).append(row)
        return confirmed

    def _edits(self, changes: pa.Table, schema: pa.Schema) -> pa.Table:
        new = values.plain(changes["new_label"])
        types = [values.plain_type(schema.field(name).type) for name in self.labels]
        if len(set(types)) > 1:
            # The verdicts hold labels of several types as text, and each column needs its own type back.
            kinds = list(dict.fromkeys(types))
            column = pc.index_in(values.plain(changes["label"]), pa.array(self.labels))
            which = pa.array(map(kinds.index, types), pa.int8()).take(column)
            texts = [pc.if_else(pc.equal(which, n), new, None).to_pylist() for n in range(len(kinds))]
            new = pa.UnionArray.from_sparse(which, list(map(typed_classes, texts, kinds)))
        remove = pc.equal(changes["action"], REMOVE)
        return pa.table({"row": changes["row"], "column": changes["label"], "remove": remove, "label": new})


def _spooled(spool: IO[bytes]) -> Iterator[pa.Table]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pa.ipc.open_stream(spool).read_all()
