"""Write each input file again with its changes made, and log them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem

from distnoise.cleaning.accepting import Acceptance
from distnoise.cleaning.carry_over import carried_out
from distnoise.cleaning.changelog import sha256_of, write_changes
from distnoise.cleaning.changes import changes_in, removed_rows
from distnoise.cleaning.writing import OutputWriter
from distnoise.engine.data.decisions import Decision
from distnoise.engine.job import Progress
from distnoise.engine.verdicts import typed_classes
from distnoise.errors import InputError
from distnoise.review.choices import REMOVE
from distnoise.table import values
from distnoise.table.sources.files import InputFile


@dataclass
class FileCleaner:
    labels: Sequence[str]
    writer: OutputWriter
    acceptance: Acceptance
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
                decisions = self._spool_edits(file, batches, spool)
                for name, path in self.writer.write(file, partial(_spooled, spool)):
                    own = decisions if name == file.source else []
                    digest = sha256_of(LocalFileSystem(), str(path))
                    self.outputs.append({"source": name, "sha256": digest, **_recorded(own)})
            self.counts["rows"] += file.rows
            progress("apply", self.counts["rows"] / rows if len(files) > 1 else None)

    def _spool_edits(self, file: InputFile, batches: Iterable[pa.Table], spool: IO[bytes]) -> list[Decision]:
        """Write the file's edits to `spool`. Return its decisions, with the rows as the output numbers them."""
        decisions = [own for own in self.acceptance.decisions if own.source == file.source]
        leaving = [np.empty(0, np.int64)]
        in_folders = pa.array(self.writer.labels_in_folders(file), pa.string())
        seen = 0
        for batch in batches:
            seen += batch.num_rows * (batch["source"][0].as_py() == file.source)
            changes, to_review = changes_in(batch, self.acceptance)
            write_changes(changes, self.log)
            removed = removed_rows(changes)
            relabelled = pc.sum(pc.not_equal(changes["action"], REMOVE)).as_py() or 0
            self.counts.update(relabelled=relabelled, removed=len(removed), left_for_review=to_review)
            moved = changes["row"].filter(pc.is_in(changes["label"], in_folders)).to_numpy()
            leaving += [np.union1d(removed, moved)] if decisions else []
            edits = self._edits(changes, self.writer.schema)
            with pa.ipc.new_stream(spool, edits.schema) as writer:
                writer.write_table(edits)
        if seen != file.rows * len(self.labels):
            raise InputError(f"The scan's verdicts for {file.source} are incomplete. Scan it again.")
        return carried_out(decisions, np.concatenate(leaving))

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


def _recorded(decisions: list[Decision]) -> dict[str, Any]:
    confirmed: dict[str, list[int]] = {}
    for _, label, row in sorted(own.place for own in decisions if own.row is not None):
        confirmed.setdefault(label, []).append(row)
    return {"confirmed": confirmed, "decisions": msgspec.to_builtins(decisions)}


def _spooled(spool: IO[bytes]) -> Iterator[pa.Table]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pa.ipc.open_stream(spool).read_all()
