"""What the formats whose cells arrive as text share: typing their columns, and spelling a new label."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError
from distnoise.table.formats.base import (
    HEAVY_CELL_BYTES,
    UNREAD,
    Hints,
    Index,
    Reader,
    Span,
    check_cell_sizes,
    check_width,
)
from distnoise.table.storage.stored_file import StoredFile
from distnoise.table.text.column_types import ColumnSniffer, Seen, converted


class CellCache(dict[Span, list[pa.Table]]):
    """The cells that indexing parsed, so that a file of moderate size is parsed only once."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as empty, so that no rows are sent to another process."""
        return CellCache, ()


@dataclass(frozen=True)
class TextReader(Reader):
    decimal_commas: frozenset[str]
    """The columns whose numbers have a decimal comma."""
    kept: CellCache = field(default_factory=CellCache, kw_only=True, repr=False, compare=False)
    stores_types: ClassVar[bool] = False

    @abstractmethod
    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the cells as typed, with null for an empty one."""

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        kept = self.kept.get(span)
        if kept is None or not all(self._can_give(table.schema, schema) for table in kept):
            return (self.typed(texts, schema) for texts in self.texts(span, schema.names))
        return (self.typed(table.select(schema.names), schema) for table in kept)

    def _can_give(self, kept: pa.Schema, wanted: pa.Schema) -> bool:
        """Whether the cache will do. Later cells may have shown that cached floats were text, or meant thousands."""
        types = dict(zip(kept.names, kept.types, strict=True))
        return all(
            types.get(name) == pa.string() or (types.get(name) == kind and name not in self.decimal_commas)
            for name, kind in zip(wanted.names, wanted.types, strict=True)
        )

    def typed(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        columns = [
            cells if cells.type == kind else converted(cells.combine_chunks(), kind, self._mark(name))
            for name, kind, cells in zip(schema.names, schema.types, table.columns, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=schema)

    def _mark(self, column: str) -> str:
        return "," if column in self.decimal_commas else "."

    def speller(self, spans: Sequence[Span], labels: pa.Schema) -> Callable[[str, Any], str]:
        """A function that spells a column's new label as most of the file's cells with that value do."""
        fractional = [label.name for label in labels if pa.types.is_floating(label.type)]
        counts: dict[str, Counter[str]] = {name: Counter() for name in fractional}
        for span in spans if fractional else ():
            for table in self.texts(span, fractional):
                for name in fractional:
                    texts, repeats = pc.value_counts(table[name].drop_null()).flatten()
                    counts[name].update(dict(zip(texts.to_pylist(), repeats.to_pylist(), strict=True)))
        known: dict[tuple[str, float], str] = {}
        places = {}
        for name in fractional:
            rarest_first = [text.strip() for text, _ in reversed(counts[name].most_common())]
            values = converted(pa.array(rarest_first, pa.string()), pa.float64(), self._mark(name))
            known |= {(name, value): text for value, text in zip(values.to_pylist(), rarest_first, strict=True)}
            places[name] = min((len(text.partition(self._mark(name))[2]) for text in rarest_first), default=0)

        def spell(column: str, label: Any) -> str:
            if column not in places or label is None:
                return "" if label is None else str(label)
            padded = f"{label:.{places[column]}f}"
            unseen = padded if float(padded) == label else repr(label)
            return known.get((column, label), unseen.replace(".", self._mark(column)))

        return spell


Declared = dict[str, pa.DataType]
"""The types that a file's header gives its columns of text, whatever their cells look like."""


class SniffedBatch(NamedTuple):
    sniffers: dict[str, ColumnSniffer]
    cells: pa.Table


class TableSniffer:
    """Infers the types of a file's columns from batches of its cells, and caches the cells while they fit."""

    def __init__(self, file: StoredFile, hints: Hints, names: Sequence[str], declared: Declared | None = None) -> None:
        self._file, self._hints, self._declared = file, hints, declared or {}
        self._ignored = frozenset(filter(hints.is_ignored, hints.ignored))
        self._heavy: set[str] = set()
        self._columns = defaultdict(ColumnSniffer, {name: ColumnSniffer() for name in names})
        self._kept: list[pa.Table] = []
        self._room = hints.kept_bytes

    def sniff(self, texts: pa.Table) -> SniffedBatch:
        """Examine one batch, on any thread. Pass the results to `add` in the file's order."""
        check_cell_sizes(texts, self._file, self._ignored)
        ignored = self._ignored.intersection(texts.column_names)
        sniffers = {name: replace(self._columns.get(name) or ColumnSniffer()) for name in texts.column_names}
        columns = [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in texts.columns]
        sniffers |= {name: ColumnSniffer(Seen.TEXT) for name in ignored}
        floats = [sniffer.add(cells) for sniffer, cells in zip(sniffers.values(), columns, strict=True)]
        quickest = [cells if own is None else own for cells, own in zip(columns, floats, strict=True)]
        return SniffedBatch(sniffers, pa.table(quickest, texts.column_names))

    def add(self, batch: SniffedBatch) -> None:
        check_width(len(self._columns.keys() | batch.sniffers.keys()), self._file)
        for name, sniffer in batch.sniffers.items():
            self._columns[name].merge(sniffer)
        cells, ignored = batch.cells, self._ignored.intersection(batch.sniffers)
        self._heavy |= {name for name in ignored if cells[name].nbytes > HEAVY_CELL_BYTES * len(cells)}
        cells = cells.drop_columns(list(ignored & self._heavy))
        self._room -= cells.get_total_buffer_size()
        self._kept = [*self._kept, cells] if self._room >= 0 else []

    def _by_span(self, spans: list[Span]) -> CellCache:
        kept, ends = CellCache(), list(accumulate(map(len, self._kept)))
        if ends and ends[-1] == sum(span.rows for span in spans):
            for span, stop in zip(spans, accumulate(span.rows for span in spans), strict=True):
                parts = zip(self._kept, [0, *ends], ends, strict=False)
                start = stop - span.rows
                kept[span] = [own[max(start - a, 0) : stop - a] for own, a, b in parts if a < stop and b > start]
        return kept

    def rule_out_decimal_comma(self, name: str) -> None:
        self._columns[name].seen |= Seen.NO_DECIMAL_COMMA

    def _decide(self, separator: str | None) -> tuple[pa.Schema, frozenset[str]]:
        """The schema, and the columns with a decimal comma. Without a separator, 1.234 is a fraction."""
        marks = {name: sniffer.possible_marks() for name, sniffer in self._columns.items()}
        settled = {mark for mark in marks.values() if len(mark) == 1}
        fields, commas = [], set()
        for name, sniffer in self._columns.items():
            is_label, is_id = self._hints.is_label(name), self._hints.is_id(name)
            if name in self._heavy or (name in self._declared and not (is_label or is_id)):
                fields.append((name, UNREAD if name in self._heavy else self._declared[name]))
                continue
            is_id |= name in self._declared
            # A column that can be read in one way only is read so, whatever the option says.
            mark = marks[name] or "."
            if len(mark) > 1:
                mark = "." if is_id else self._either_mark(name, settled, separator)
            fields.append((name, sniffer.type(mark, is_label=is_label, is_id=is_id)))
            if mark == ",":
                commas.add(name)
        return pa.schema(fields), frozenset(commas)

    def _either_mark(self, name: str, settled: set[str], separator: str | None) -> str:
        """Settle a column of cells like 1.234 or 1,234 by the other columns, or else by the separator."""
        seen = self._columns[name].seen
        if not seen & (Seen.POINT | Seen.COMMA) or (separator is None and Seen.POINT in seen):
            return "."
        if self._hints.options.decimal:
            return self._hints.options.decimal
        if len(settled) == 1:
            return min(settled)
        if separator == "," or (Seen.POINT in seen and separator != ";"):
            return "."
        example = "1.234" if Seen.POINT in seen else "1,234"
        raise InputError(
            f"{self._file.name}: column {name!r} has numbers like {example}, which may be a fraction or "
            "thousands. Pass --decimal with the file's decimal mark, . or ,"
        )

    def index(
        self, reader: TextReader, spans: list[Span], fingerprint: str, separator: str | None, unnamed: frozenset[str]
    ) -> Index:
        schema, commas = self._decide(separator)
        blank = {name for name, sniffer in self._columns.items() if not sniffer.seen and sniffer.is_valueless}
        return Index(
            replace(reader, decimal_commas=commas, kept=self._by_span(spans)),
            schema,
            spans,
            fingerprint,
            valueless=self._valueless(),
            optional=unnamed & blank,
        )

    def _valueless(self) -> frozenset[str]:
        """The columns with only empty cells or marks like NA. In a label or an ID, NA is a value like any other."""
        return frozenset(
            name
            for name, sniffer in self._columns.items()
            if sniffer.is_valueless and not (sniffer.seen and (self._hints.is_label(name) or self._hints.is_id(name)))
        )
