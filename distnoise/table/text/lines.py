"""Index, read and rewrite any format that has a row on each line."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from distnoise.table.formats import base
from distnoise.table.formats.base import Edits, Hints, Index, Span
from distnoise.table.text.header import totals_warning
from distnoise.table.text.records import Block, Syntax, TextFile
from distnoise.table.text.text_format import SniffedBatch, TableSniffer, TextReader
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

    def rewrite(self, spans: Sequence[Span], labels: pa.Schema, edits: Edits, out: BinaryIO) -> None:
        spell = self.speller(spans, labels)
        out.write(self.text.encoded(self.text.start(self.body_start)))
        for block in self.text.blocks(self.syntax, self.body_start):
            parts, copied = [], 0
            for row, change in edits.take(len(block)).items():
                parts.append(block.data[copied : block.starts[row]])
                copied = block.stops[row] if change is None else block.ends[row]
                if change is not None:
                    record = block.data[block.starts[row] : copied].decode()
                    for column, label in change.items():
                        is_number = not isinstance(label, str)
                        record = self.syntax.with_cell(record, column, spell(column, label), is_number)
                    parts.append(record.encode())
            out.write(self.text.encoded(b"".join([*parts, block.data[copied:]])))


def index_lines(
    text: TextFile,
    syntax: Syntax,
    body_start: int,
    hints: Hints,
    *,
    separator: str | None = None,
    unnamed: frozenset[str] = frozenset(),
) -> Index:
    """Make the first pass over the rows. Only CSV has a `separator`, and so perhaps decimal commas or totals."""
    sniffer = TableSniffer(text.stored, hints, syntax.names)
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
