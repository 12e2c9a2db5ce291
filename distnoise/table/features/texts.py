"""Free text as it was written, for the models that need more of it than the commonest words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.traits import measure

if TYPE_CHECKING:
    from distnoise.models.ngrams import Ngrams

MOST_CHARACTERS = 2000
"""Of each cell. The start of a long text tells its class about as well as all of it."""
LEAST_DISTINCT = 0.2
"""A column with a smaller share of different cells is a category."""


@dataclass(frozen=True)
class Texts:
    """Some rows of a table's text columns. Choosing rows copies no text."""

    table: pa.Table
    rows: Array

    @classmethod
    def of(cls, table: pa.Table, columns: list[str]) -> Self:
        return cls(table.select(columns), np.arange(table.num_rows))

    def __getitem__(self, chosen: Array | slice) -> Self:
        return type(self)(self.table, self.rows[chosen])

    def ngrams(self, buckets: int) -> "Ngrams":
        from distnoise.models.ngrams import Ngrams

        cells = (values.texts(values.plain(column)).cast(pa.string()) for column in self.table.take(self.rows).columns)
        starts = (pc.utf8_slice_codeunits(own.fill_null(""), 0, MOST_CHARACTERS) for own in cells)
        rows, found, words = values.words(pc.binary_join_element_wise(*starts, " "))
        return Ngrams(rows, found, words.to_pylist(), len(self.rows), buckets)


def prose_columns(table: pa.Table) -> list[str]:
    """The columns that, going by these rows, mostly hold phrases that differ from each other."""

    def is_prose(cells: pa.ChunkedArray) -> bool:
        texts = values.texts(values.plain(cells)).drop_null()
        if len(texts.unique()) <= LEAST_DISTINCT * len(texts):
            return False
        own = measure(texts, 1.0)
        return own.phrases > own.present / 2 > max(own.dates)

    return [own.name for own in table.schema if values.kind_of(own.type) == "text" and is_prose(table[own.name])]
