"""The rows that are most like a given one, among some that fit in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.errors import shortened
from distnoise.models.kernel import Array
from distnoise.models.ngrams import rarity_of
from distnoise.results.shown import as_texts
from distnoise.table import values
from distnoise.table.features.texts import Texts, prose_columns

SHOWN_ROWS, SHOWN_CELLS, LONGEST_TEXT = 5, 4, 240
BUCKETS = 2**17
RANK_BINS, MOST_LEVELS = 8, 200
LOOKED_AT = 1000


class SimilarRows:
    """Texts are compared by their n-grams, or else vectors by their cosine, or else the other cells."""

    def __init__(self, rows: pa.Table, features: Sequence[str]) -> None:
        self._rows = rows.combine_chunks()
        kinds = {name: values.kind_of(rows.schema.field(name).type) for name in features}
        self._texts = prose_columns(rows.select(features).slice(0, LOOKED_AT))
        self._plain = [name for name, kind in kinds.items() if kind not in ("vector", "other")]
        self._weights: dict[str, Array] = {}
        self._directions: Any = None
        if self._texts:
            ngrams = Texts.of(rows, self._texts).ngrams(BUCKETS)
            self._directions = ngrams.vectors(rarity_of(ngrams.texts_by_bucket(), rows.num_rows))
        elif vectors := [name for name, kind in kinds.items() if kind == "vector"]:
            self._directions = np.hstack([_directions(values.plain(rows[name])) for name in vectors])
        else:
            columns = [_ranks_or_levels(values.plain(rows[name])) for name in self._plain]
            self._cells = np.array(columns, np.float32).reshape(-1, rows.num_rows)

    def to(self, position: int, label: str) -> list[dict[str, str]]:
        """Each with its label, and the little of it that a line can hold."""
        labels = np.array(as_texts(self._rows[label]), object)
        if self._directions is None:
            weights = self._weights_for(label, labels)
            # Ranks lie between 0 and 1, and levels are further apart than that.
            distances = weights @ np.minimum(np.abs(self._cells - self._cells[:, [position]]), 0.5)
            shown = [self._plain[number] for number in np.argsort(-weights)[:SHOWN_CELLS]]
        else:
            own = self._directions[[position]]
            distances = -(self._directions @ (own.toarray() if self._texts else own)[0])
            shown = self._texts or self._plain[:SHOWN_CELLS]
            distances[distances >= 0] = np.inf
        distances[labels == ""] = distances[position] = np.inf
        nearest = [row for row in np.argsort(distances, kind="stable")[:SHOWN_ROWS] if np.isfinite(distances[row])]
        return [{"label": labels[row], "text": self._in_brief(row, shown)} for row in nearest if self._plain or shown]

    def _in_brief(self, row: int, columns: list[str]) -> str:
        cells = {name: as_texts(self._rows[name].slice(row, 1))[0] for name in columns}
        parts = cells.values() if self._texts else (f"{name} {cell}" for name, cell in cells.items())
        return shortened(" · ".join(parts), LONGEST_TEXT)

    def _weights_for(self, label: str, labels: Array) -> Array:
        """How much each column tells of the label: the gain in Gini purity over its bins, beyond chance."""
        if label not in self._weights:
            classes, names = pd.factorize(labels)
            if len(names) > MOST_LEVELS:  # numbers, which count by their rank
                classes, names = pd.factorize(np.floor(_ranks_or_levels(values.plain(self._rows[label])) * RANK_BINS))
            purity, gains = np.sum(np.bincount(classes) ** 2) / len(classes), []
            for cells in self._cells:
                bins, present = pd.factorize(np.floor(cells * RANK_BINS))
                counts = np.bincount(bins * len(names) + classes, minlength=len(present) * len(names))
                counts = counts.reshape(len(present), -1)
                gains.append(np.sum(counts**2 / counts.sum(axis=1, keepdims=True)) - purity - len(present))
            self._weights[label] = np.maximum(gains, 1e-3).astype(np.float32)
        return self._weights[label]


def _directions(cells: pa.Array) -> Array:
    length = len(next(iter(cells.drop_null()), []))
    vectors = np.nan_to_num(values.vectors(cells, length)).astype(np.float32)
    vectors -= vectors.mean(axis=0)
    directions: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return directions


def _ranks_or_levels(cells: pa.Array) -> Array:
    numbers = values.date_parts(cells, "")[:, 0] if values.kind_of(cells.type) == "date" else values.numbers(cells)
    if np.isfinite(numbers).sum() > (len(cells) - cells.null_count) / 2:
        ranks: Array = pd.Series(numbers).rank(pct=True).fillna(-1).to_numpy()
        return ranks
    levels: Array = pd.factorize(np.array(as_texts(cells), object))[0].clip(max=MOST_LEVELS)
    return levels
