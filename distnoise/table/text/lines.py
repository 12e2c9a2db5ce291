"""Index, read and rewrite any format that has a row on each line."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from distnoise.table.formats import base
from distnoise.table.formats.base import Edits, Hints, Index, Span
from distnoise.table.text.header import holds_totals, skipped_row_warning
from distnoise.table.text.records import Block, Syntax, TextFile
from distnoise.table.text.text_format import Look, TableSurvey, TextReader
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

        def write(data: bytes) -> None:
            out.write(data if self.text.encoding == "utf-8" else self.text.encoded(data))

        write(self.text.start(self.body_start))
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
            write(b"".join([*parts, block.data[copied:]]))


def index_lines(
    text: TextFile,
    syntax: Syntax,
    body_start: int,
    hints: Hints,
    *,
    separator: str | None = None,
    unnamed: frozenset[str] = frozenset(),
) -> Index:
    """`separator` is given for a file that people write, with their own decimal mark and perhaps totals."""
    survey = TableSurvey(text.stored, hints, syntax.names)
    digest = hashlib.sha256(text.start(body_start))
    spans = [Span(body_start, body_start, 0)]
    warnings = []

    def look_at(found: tuple[Block, bool]) -> tuple[Block, Look]:
        block, is_last = found
        texts = syntax.texts(block, None)
        if is_last and separator and holds_totals(_last_row(texts), syntax.names, hints):
            block, texts = block.only(slice(-1)), texts.slice(0, len(block) - 1)
            warnings.append(skipped_row_warning(text.stored, "the row of totals at the end"))
        return block, survey.look_at(texts)

    with text.lines_named():
        for block, look in in_threads(look_at, _filled(text.blocks(syntax, body_start), digest.update), 2):
            survey.add(look)
            _extend(spans, block, text.can_seek)
    reader = LineReader(text.stored, frozenset(), text, syntax, body_start)
    index = survey.index(reader, [span for span in spans if span.rows], digest.hexdigest(), separator, unnamed)
    return replace(index, warnings=warnings, omits_empty_columns=syntax.omits_empty_columns)


def _filled(blocks: Iterator[Block], see: Callable[[bytes], None]) -> Iterator[tuple[Block, bool]]:
    """The blocks that have rows, and whether each is the last of them."""
    held = None
    for block in blocks:
        see(block.data)
        if len(block):
            if held is not None:
                yield held, False
            held = block
    if held is not None:
        yield held, True


def _last_row(texts: pa.Table) -> list[str]:
    return [column[-1].as_py() or "" for column in texts.columns]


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
