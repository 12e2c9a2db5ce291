"""Index, read and rewrite any format that has a row on each line."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from distnoise.models.kernel import Array
from distnoise.table.formats import base
from distnoise.table.formats.base import Change, Edits, Hints, Index, Span, WouldChangeError
from distnoise.table.formats.typed import RowStream, kept_rows, require_edited
from distnoise.table.storage.stored_file import StoredFile
from distnoise.table.text.header import totals_warning
from distnoise.table.text.records import Block, Syntax, TextFile
from distnoise.table.text.text_format import Declared, SniffedBatch, TableSniffer, TextReader
from distnoise.threads import in_threads


@dataclass(frozen=True)
class LineReader(TextReader):
    text: TextFile
    syntax: Syntax
    body_start: int

    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        with self.text.lines_named():
            for block in self.text.blocks(self.syntax, span.start, span.stop):
                if len(block):
                    yield self.syntax.texts(block, columns)

    def _blocks(self) -> Iterator[Block]:
        return self.text.blocks(self.syntax, self.body_start)

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        spell, with_cell = self.speller(spans, labels), self.syntax.editor(self._blocks)
        out.write(self.text.encoded(self.text.start(self.body_start)))
        for block in self._blocks():
            parts, copied = [], 0
            for row, change in edits.take(len(block)).items():
                parts.append(block.data[copied : block.starts[row]])
                copied = block.stops[row] if change is None else block.ends[row]
                if change is not None:
                    record = block.data[block.starts[row] : copied].decode()
                    for column, label in change.items():
                        record = with_cell(record, column, spell(column, label))
                    parts.append(record.encode())
            out.write(self.text.encoded(b"".join([*parts, block.data[copied:]])))

    def check(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, written: StoredFile) -> None:
        new = replace(self, text=replace(self.text, stored=written))
        if new.text.start(self.body_start) != self.text.start(self.body_start):
            raise WouldChangeError("the header")
        require_edited_blocks(self, self.syntax, self._blocks, labels, edits, new._blocks())


def require_edited_blocks(
    reader: TextReader,
    syntax: Syntax,
    blocks: Callable[[], Iterable[Block]],
    labels: pa.Schema,
    edits: Edits,
    written: Iterable[Block],
) -> None:
    """Require the same bytes outside the edited rows, and inside them the same cells but for the new labels."""
    before, after, check_types = hashlib.sha256(), hashlib.sha256(), syntax.type_checker(blocks)

    def cells(block: Block) -> pa.Table:
        table = syntax.comparable(block, labels.names)
        for label, typed in zip(labels, reader.typed(table.select(labels.names), labels).columns, strict=True):
            table = table.set_column(table.column_names.index(label.name), label, typed)
        return table

    def edited_rows() -> Iterator[tuple[Array, Block, list[Change]]]:
        """For each block: whether each row that stays is relabelled, those rows, and their changes."""
        for block in blocks():
            changes = edits.take(len(block))
            kept, relabelled = kept_rows(len(block), changes), np.zeros(len(block), bool)
            relabelled[[row for row, change in changes.items() if change]] = True
            before.update(_without(block, relabelled | ~kept, np.where(kept, block.ends, block.stops)))
            yield relabelled[kept], block.only(relabelled), list(filter(None, changes.values()))

    old_blocks, ahead = edited_rows(), np.empty(0, bool)
    expected: deque[tuple[pa.Table, list[Change]]] = deque()
    for block in written:
        while len(ahead) < len(block):
            if (following := next(old_blocks, None)) is None:
                raise WouldChangeError("the number of rows")
            ahead = np.r_[ahead, following[0]]
            if following[2]:
                expected.append((cells(following[1]), following[2]))
        relabelled, ahead = np.split(ahead, [len(block)])
        after.update(_without(block, relabelled, block.ends))
        if left := int(relabelled.sum()):
            check_types(block.only(relabelled), labels.names)
            rows = RowStream([cells(block.only(relabelled))])
        while left:
            table, changes = expected.popleft()
            if len(table) > left:
                expected.appendleft((table.slice(left), changes[left:]))
            require_edited(table.slice(0, left), dict(enumerate(changes[:left])), labels, rows)
            left -= min(left, len(table))
    if len(ahead) or any(len(staying) for staying, _, _ in old_blocks):
        raise WouldChangeError("the number of rows")
    if before.digest() != after.digest():
        raise WouldChangeError("bytes of rows that were not edited")


def _without(block: Block, rows: Array, ends: Array) -> bytes:
    """The block's bytes but for the chosen rows, each up to its place in `ends`."""
    starts, stops = [0, *ends[rows].tolist()], [*block.starts[rows].tolist(), len(block.data)]
    return b"".join(map(block.data.__getitem__, map(slice, starts, stops)))


def index_lines(
    text: TextFile,
    syntax: Syntax,
    body_start: int,
    hints: Hints,
    *,
    separator: str | None = None,
    unnamed: frozenset[str] = frozenset(),
    declared: Declared | None = None,
) -> Index:
    """Make the first pass over the rows. Only CSV has a `separator`, and so perhaps decimal commas or totals."""
    sniffer = TableSniffer(text.stored, hints, syntax.names, declared)
    digest = hashlib.sha256(text.start(body_start))
    spans = [Span(body_start, body_start, 0)]
    warnings = []

    def blocks_with_rows() -> Iterator[Block]:
        for block in text.blocks(syntax, body_start):
            digest.update(block.data)
            if len(block):
                yield block

    def sniff(pair: tuple[Any, Block | None]) -> tuple[Block, SniffedBatch]:
        block, following = pair
        texts = syntax.texts(block, None)
        syntax.require_unambiguous(block, texts, hints.labels)
        last_row = [cells[-1].as_py() or "" for cells in texts.columns] if separator and following is None else []
        if warning := totals_warning(last_row, syntax.names, hints, text.stored):
            block, texts = block.only(slice(-1)), texts.slice(0, len(block) - 1)
            warnings.append(warning)
        return block, sniffer.sniff(texts)

    with text.lines_named():
        for block, batch in in_threads(sniff, pairwise(chain(blocks_with_rows(), [None])), 2):
            sniffer.add(batch)
            _extend(spans, block, text.can_seek)
    reader = LineReader(text.stored, frozenset(), text, syntax, body_start)
    index = sniffer.index(reader, [span for span in spans if span.rows], digest.hexdigest(), separator, unnamed)
    return replace(index, warnings=warnings, omits_empty_columns=syntax.omits_empty_columns)


def _extend(spans: list[Span], block: Block, may_cut: bool) -> None:
    stops = block.offset + block.stops
    while len(stops):
        start, stop, rows = spans[-1]
        if may_cut and (rows >= base.PIECE_ROWS or stop - start >= base.PIECE_BYTES):
            spans.append(Span(stop, stop, 0))
            continue
        room = min(base.PIECE_ROWS - rows, int(np.searchsorted(stops, start + base.PIECE_BYTES)) + 1)
        taken = stops[:room] if may_cut else stops
        spans[-1], stops = Span(start, int(taken[-1]), rows + len(taken)), stops[len(taken) :]
