"""What the formats whose cells arrive as text share: typing their columns, and spelling a new label."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import InputError
from distnoise.table.formats.base import Hints, Index, Reader, Span, check_cell_sizes, check_width
from distnoise.table.formats.storage import StoredFile
from distnoise.table.formats.survey import ColumnSurvey, Seen, converted


@dataclass(frozen=True)
class TextReader(Reader):
    decimal_commas: frozenset[str]
    """The columns whose numbers have a decimal comma."""

    @abstractmethod
    def texts(self, span: Span, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the cells as typed, with null for an empty one."""

    def tables(self, span: Span, schema: pa.Schema) -> Iterator[pa.Table]:
        return (self.typed(texts, schema) for texts in self.texts(span, schema.names))

    def typed(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        columns = [
            cells if cells.type == field.type else converted(cells.combine_chunks(), field.type, self._mark(field.name))
            for field, cells in zip(schema, table.columns, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=schema)

    def _mark(self, column: str) -> str:
        return "," if column in self.decimal_commas else "."

    def speller(self, spans: Sequence[Span], labels: pa.Schema) -> Callable[[str, Any], str]:
        """A function that spells a column's new label as most of the file's cells with that value do."""
        fractional = [field.name for field in labels if pa.types.is_floating(field.type)]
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


class TableSurvey:
    """Watches a file's cells go by, and then gives each column its type."""

    def __init__(self, file: StoredFile, hints: Hints, names: Sequence[str]) -> None:
        self._file, self._hints = file, hints
        self._columns = defaultdict(ColumnSurvey, {name: ColumnSurvey() for name in names})

    def add(self, texts: pa.Table) -> None:
        check_width(len(self._columns.keys() | texts.column_names), self._file)
        check_cell_sizes(texts, self._file)
        for name, cells in zip(texts.column_names, texts.columns, strict=True):
            survey = self._columns[name]
            for chunk in cells.chunks:
                survey.add(chunk)

    def rule_out_decimal_comma(self, name: str) -> None:
        self._columns[name].seen |= Seen.NO_DECIMAL_COMMA

    def decide(self, separator: str | None) -> tuple[pa.Schema, frozenset[str]]:
        """The schema, and the columns with a decimal comma. Without a separator, 1.234 is a fraction."""
        marks = {name: survey.possible_marks() for name, survey in self._columns.items()}
        settled = {mark for mark in marks.values() if len(mark) == 1}
        fields, commas = [], set()
        for name, survey in self._columns.items():
            is_label, is_id = self._hints.is_label(name), self._hints.is_id(name)
            # A column that can be read in one way only is read so, whatever the option says.
            mark = marks[name] or "."
            if len(mark) > 1:
                mark = "." if is_id else self._either_mark(name, settled, separator)
            fields.append((name, survey.type(mark, is_label=is_label, is_id=is_id)))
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
        self,
        reader: TextReader,
        spans: list[Span],
        fingerprint: str,
        separator: str | None,
        unnamed: frozenset[str],
    ) -> Index:
        schema, commas = self.decide(separator)
        blank = {name for name, survey in self._columns.items() if not survey.seen and survey.is_valueless}
        return Index(
            replace(reader, decimal_commas=commas),
            schema,
            spans,
            fingerprint,
            valueless=self.valueless(),
            optional=unnamed & blank,
        )

    def valueless(self) -> frozenset[str]:
        """In a label or an ID, NA is a value like any other."""
        return frozenset(
            name
            for name, survey in self._columns.items()
            if survey.is_valueless and not (survey.seen and (self._hints.is_label(name) or self._hints.is_id(name)))
        )
