"""Texts as sets of hashed n-grams, and naive Bayes on their TF-IDF weights.

There are two kinds of n-gram, each with its own buckets and its own norm: words and pairs of words, and runs of
characters within a word. Whatever is added up along a row is a whole number, so a row's scores do not depend on
which other rows are in its batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from distnoise.models import hashing
from distnoise.models.kernel import Array

KINDS = 2
RUN_LENGTHS = range(3, 6)
UNIT = 256
"""Weights are whole multiples of one over this. The largest then fit 16 bits."""
_STEP = np.uint64(0x100000001B3)


class Ngrams:
    """`rows` and `found` have an entry for each word of each text, in order: its row, and its place in `words`."""

    def __init__(self, rows: Array, found: Array, words: Sequence[str], n_rows: int, buckets: int) -> None:
        self.rows, self.found, self.words = rows, found, words
        letters = np.frombuffer("".join(f" {word} " for word in words).encode("utf-32-le"), np.uint32)
        lengths = np.array([len(word) + 2 for word in words], np.int64)
        word_of, starts = np.repeat(np.arange(len(words)), lengths), np.cumsum(lengths) - lengths

        keys = np.zeros(len(words), np.uint64)
        np.add.at(keys, word_of, hashing.scramble(letters + (np.arange(len(letters)) - starts[word_of] << 32)))
        self._word_buckets = hashing.buckets(keys, buckets, "word")
        paired = np.flatnonzero(rows[1:] == rows[:-1])
        pairs = hashing.buckets(keys[found[paired]] * _STEP + keys[found[paired + 1]], buckets, "pair")
        of_words = _presence(np.r_[rows, rows[paired]], np.r_[self._word_buckets[found], pairs], n_rows, buckets)

        runs, owners, hashed = letters.astype(np.uint64), [], []
        for length in range(2, RUN_LENGTHS.stop):
            runs = runs[:-1] * _STEP + letters[length - 1 :]
            if length in RUN_LENGTHS:
                within = np.flatnonzero(word_of[: len(runs)] == word_of[length - 1 :])
                owners.append(word_of[within])
                hashed.append(hashing.buckets(runs[within], buckets, "run"))
        self._runs_by_word = _presence(np.concatenate(owners), np.concatenate(hashed), len(words), buckets)
        of_runs = _presence(rows, found, n_rows, len(words)) @ self._runs_by_word
        of_runs.data[:] = 1
        self.by_kind = [of_words, of_runs]
        """Sparse (rows, buckets) matrices, with a 1 where a text has such an n-gram."""

    def texts_by_bucket(self) -> Array:
        """(KINDS, buckets): how many texts have each."""
        return np.array([np.bincount(own.indices, minlength=own.shape[1]) for own in self.by_kind])

    def scales(self, rarity: Array) -> Array:
        """(KINDS, rows): what gives each text's TF-IDF vector of each kind the length 1 / sqrt(KINDS)."""
        squares = np.rint(rarity**2 * UNIT).astype(np.int32)
        lengths = np.array([own @ weights for own, weights in zip(self.by_kind, squares, strict=True)]) / UNIT
        scales: Array = 1 / np.sqrt(KINDS * np.maximum(lengths, 1))
        return scales

    def add_to(self, sums: Array, amounts: Array, groups: Array) -> None:
        """Add each text's (KINDS, rows) `amounts` to its group's buckets in the (groups, KINDS, buckets) `sums`."""
        for kind, (own, amount) in enumerate(zip(self.by_kind, amounts, strict=True)):
            starts, lengths = (groups.astype(np.int64) * KINDS + kind) * own.shape[1], np.diff(own.indptr)
            np.add.at(sums.reshape(-1), starts.repeat(lengths) + own.indices, amount.repeat(lengths))

    def scores(self, rarity: Array, weights: Array, folds: Array) -> Array:
        """(rows, classes) log-likelihoods, each by its fold's part of the (KINDS, folds, buckets, classes) weights."""
        total = np.zeros((len(folds), weights.shape[-1]))
        for own, scales, by_fold in zip(self.by_kind, self.scales(rarity), weights, strict=True):
            stacked = by_fold.reshape(-1, weights.shape[-1])
            columns = own.indices + np.repeat(folds * own.shape[1], np.diff(own.indptr))
            total += (
                sparse.csr_array((own.data, columns, own.indptr), (len(folds), len(stacked)))
                @ stacked
                * (scales[:, None] / UNIT)
            )
        return total

    def leads(self, rarity: Array, weights: Array, folds: Array, ahead: Array, behind: Array) -> Array:
        """For each entry of `found`: how much the word adds to its row's score for class `ahead` over `behind`."""

        def difference(kind: int, rows: Array, buckets: Array) -> Array:
            own = weights[kind]
            lead: Array = own[folds[rows], buckets, ahead[rows]] - own[folds[rows], buckets, behind[rows]]
            return lead

        runs = self._runs_by_word[self.found].tocoo()
        by_runs = np.bincount(runs.row, difference(1, self.rows[runs.row], runs.col), len(self.found))
        by_kind = np.array([difference(0, self.rows, self._word_buckets[self.found]), by_runs])
        leads: Array = np.sum(by_kind * self.scales(rarity)[:, self.rows], axis=0) / UNIT
        return leads

    def vectors(self, rarity: Array) -> Any:
        """Sparse TF-IDF vectors, whose products are cosines."""
        parts = zip(self.by_kind, rarity, self.scales(rarity), strict=True)
        return sparse.hstack([own * weights * scales[:, None] for own, weights, scales in parts], "csr", np.float32)


def _presence(rows: Array, columns: Array, n_rows: int, n_columns: int) -> Any:
    matrix = sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), (n_rows, n_columns))
    matrix.data[:] = 1
    return matrix


def rarity_of(texts_by_bucket: Array, texts: float) -> Array:
    """The inverse document frequency. An n-gram of only one text can say nothing of another, and gets none."""
    rarity: Array = (np.log((1 + texts) / (1 + texts_by_bucket)) + 1) * (texts_by_bucket > 1)
    return rarity.astype(np.float32)


def naive_bayes(masses: Array, rarity: Array, prior_mass: float) -> Array:
    """(KINDS, buckets, classes) weights from the (classes, KINDS, buckets) sums of TF-IDF vectors.

    `prior_mass` is shared among the classes by their size. An equal share for each would make every rare n-gram
    speak for the small classes.
    """
    sizes = masses.sum(axis=(1, 2), keepdims=True) + np.float32(1e-3)
    weights = np.log1p(masses * (sizes.sum() / sizes / np.float32(prior_mass)))
    weights *= rarity * np.float32(UNIT)
    whole: Array = np.rint(weights.clip(0, np.iinfo(np.int16).max)).astype(np.int16).transpose(1, 2, 0)
    return whole
