"""Encoded rows, as methods see them. They never leave their partition."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import trusted_rows
from distnoise.engine.settings import PROBABILITIES, Settings
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import FIRST_LEVEL, UNKNOWN_CLASS, Encoding, Target, TextColumn
from distnoise.table.features.texts import Texts

BY_ROW = ("codes", "all_labels", "numbers", "ids", "keys", "probabilities", "trusted", "slices", "unfamiliar")
"""The fields of `Rows` that have an entry for each row."""


@dataclass(frozen=True)
class Rows:
    codes: Array
    """(rows, features) bytes."""
    all_labels: Array
    """(rows, label columns) class numbers; negative where blank or of an unknown class."""
    numbers: Array
    """(rows, label columns) the labels' values, if they are numbers, and otherwise NaN."""
    ids: Array
    """Distinct random 64-bit numbers, drawn from the seed, the site and the row's position."""
    keys: Array
    """Equal for rows that must not vouch for each other: copies, or the rows of one group."""
    probabilities: Array
    """(rows, classes) from the user's own model; no columns if there is none."""
    trusted: Array
    """Whether the row's labels are known to be right."""
    slices: Array
    """(rows, `--by` columns) cells, which are never evidence."""
    unfamiliar: Array
    """(rows, label columns) causes from `Familiarity`; no columns unless a saved model judges."""
    target: int = 0
    texts: Texts | None = None
    """The free text, if there is any and this is no site."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Array:
        return np.ascontiguousarray(self.all_labels[:, self.target])

    def take(self, chosen: Array | slice) -> Self:
        texts = None if self.texts is None else self.texts[chosen]
        return replace(self, texts=texts, **{name: getattr(self, name)[chosen] for name in BY_ROW})

    def folds(self, count: int, *purpose: object) -> Array:
        """Each row's fold. Copies and groups share one, in whichever partition they lie."""
        return hashing.buckets(self.keys, count, "folds", *purpose)

    def by_fold(self, count: int, *purpose: object) -> list[Array]:
        folds = self.folds(count, *purpose)
        return [np.flatnonzero(folds == fold) for fold in range(count)]

    def among(self, classes: Array, of_all: int) -> Self:
        """With these classes numbered from 0, and any other unknown."""
        numbers, labels = np.full(of_all, UNKNOWN_CLASS), self.all_labels.copy()
        numbers[classes] = np.arange(len(classes))
        labels[:, self.target] = np.where(self.labels < 0, self.labels, numbers[self.labels.clip(0)])
        probabilities = self.probabilities[:, classes] if self.probabilities.shape[1] else self.probabilities
        return replace(self, all_labels=labels, probabilities=probabilities)

    def with_commonest_vote(self) -> Self:
        """With the label that most of a row's label columns have in each of them. Ties are broken at random."""
        rows, columns = np.nonzero(self.all_labels >= 0)
        cells, votes = np.unique(np.c_[rows, self.all_labels[rows, columns]], axis=0, return_counts=True)
        draws = hashing.uniform(self.ids[cells[:, 0]] + cells[:, 1].astype(np.uint64), "ties")
        ranked = cells[np.lexsort((draws, -votes, cells[:, 0]))]
        rows, labels = ranked[np.diff(ranked[:, 0], prepend=-1) > 0].T
        all_labels = self.all_labels.copy()
        all_labels[rows] = labels[:, None]
        return replace(self, all_labels=all_labels)

    def without(self, features: Array, *, as_group: bool) -> Self:
        """`as_group` gives the rows that agree in these features one key, unless they are missing."""
        left_out, keys = np.ascontiguousarray(self.codes[:, features]), self.keys
        if as_group:
            keys = np.where(left_out.max(axis=1) >= FIRST_LEVEL, hashing.hash_rows(left_out, 0), keys)
        return replace(self, codes=np.ascontiguousarray(self.codes[:, ~features]), keys=keys)

    def about(self, target: int, *, fold_by_row: bool) -> Self:
        return replace(self, target=max(target, 0), keys=self.ids if fold_by_row else self.keys)


def content_keys(codes: Array, encoding: Encoding, settings: Settings) -> Array:
    """Equal for a row and its copies."""
    if encoding.copy_bins:
        return encoding.copy_grid.keys(codes, encoding.copy_bins[1], settings.seed)
    compared = codes if encoding.ignored_in_comparison is None else np.ascontiguousarray(codes[:, encoding.is_compared])
    return hashing.hash_rows(compared, settings.seed)


def encode_rows(table: pa.Table, ids: Array, slices: Array, encoding: Encoding, settings: Settings) -> Rows:
    codes = encoding.encode(table)
    keys = content_keys(codes, encoding, settings)
    if settings.group is not None:
        groups = values.texts(values.plain(table[settings.group])).dictionary_encode()
        named = [hashing.salt(settings.seed, name) for name in groups.dictionary.to_pylist()]
        has_group = groups.is_valid().to_numpy(zero_copy_only=False)
        keys[has_group] = np.array(named, np.uint64)[groups.indices.drop_null().to_numpy()]
    labels = np.column_stack([target.encode(table) for target in encoding.targets])
    numbers = np.column_stack([own.kind.numbers(values.plain(table[own.column])) for own in encoding.targets])
    prose = [column.name for column in encoding.columns if isinstance(column, TextColumn) and not settings.site]
    probabilities, trusted = _probabilities(table, encoding.targets[0]), trusted_rows(table, settings.trusted)
    texts, unfamiliar = Texts.of(table, prose) if prose else None, np.empty((len(ids), 0), np.int64)
    return Rows(codes, labels, numbers, ids, keys, probabilities, trusted, slices, unfamiliar, texts=texts)


def _probabilities(table: pa.Table, target: Target) -> Array:
    names = [name for name in table.column_names if name.startswith(PROBABILITIES)]
    if not names:
        return np.empty((table.num_rows, 0), np.float32)
    named = pa.array([name.removeprefix(PROBABILITIES) for name in names])
    matrix = np.zeros((table.num_rows, len(target.classes)), np.float32)
    for name, label in zip(names, values.class_positions(named, target.classes), strict=True):
        if label >= 0:
            matrix[:, label] += values.numbers(values.plain(table[name]))
    return matrix
