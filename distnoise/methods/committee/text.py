"""A member for free text: naive Bayes on hashed n-grams, from two rounds of sums. It names the words that count.

A bucket's sum can rest on a single row, so this member does not run at sites.
"""

from typing import TYPE_CHECKING

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Fact, FoldByRow, Request
from distnoise.engine.replies import Sums, from_fixed, to_fixed
from distnoise.errors import InputError
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import Encoding, TextColumn

if TYPE_CHECKING:
    from distnoise.models.ngrams import Ngrams

MOST_FOLDS, FEWEST_FOLDS = 10, 5
MOST_SUMS = 4_000_000
"""Folds times classes times buckets. The size of each partition's reply follows from it."""
FEWEST_BUCKETS, MOST_BUCKETS, BUCKETS_A_ROW = 1024, 2**17, 64
MOST_ROWS = 100_000
BLOCK_ROWS = 4096
PRIOR_MASS = 1.0
"""From 1 to 3 rank the labels of `benchmarks.text` about equally well."""
SHARPNESS = 1.2
"""Naive Bayes's log-odds grow with the logarithm of the number of classes, and are scaled by this over it.

They must stay above the noise model's floor on votes, or an unlikely label would count like an impossible one.
"""
NAMED_WORDS = 3
WEAKEST_WORD = 0.25
"""A word is named if it counts this much of what the text's strongest word does."""


class TextWeights(Fact, frozen=True):
    rarity: Array
    by_fold: Array
    """(kinds of n-gram, folds, buckets, classes), each learnt without its fold."""


def _ngrams(rows: Rows, buckets: int) -> "Ngrams":
    if rows.texts is None:
        raise InputError("The n-grams of free text are not counted at sites.")
    return rows.texts.ngrams(buckets)


def _folds(partition: Partition, rows: Rows, ngrams: "Ngrams", count: int) -> Array:
    """Folds go by row where many rows agree in their common words. This member would still recognise a copy."""
    if not partition.facts(FoldByRow):
        return rows.folds(count, "text")
    words = ngrams.by_kind[0]
    return hashing.buckets(words @ hashing.buckets(np.arange(words.shape[1]), 2**30).astype(np.int64), count, "text")


def _blocks(partition: Partition, share: float, buckets: int) -> list[tuple[Rows, "Ngrams"]]:
    def count() -> list[tuple[Rows, "Ngrams"]]:
        used = np.flatnonzero(hashing.uniform(partition.sample.ids, "n-grams") < share)
        blocks = [partition.sample.take(own) for own in np.array_split(used, len(used) // BLOCK_ROWS + 1)]
        return partition.map(lambda rows: (rows, _ngrams(rows, buckets)), blocks)

    return partition.memo(("n-grams", share, buckets), count)


class CountNgrams(Request[Sums], frozen=True):
    stage = "count n-grams"
    share: float
    buckets: int

    def answer(self, partition: Partition) -> Sums:
        blocks = _blocks(partition, self.share, self.buckets)
        counts = np.sum([ngrams.texts_by_bucket() for _, ngrams in blocks], axis=0)
        return Sums(np.array([sum(len(rows) for rows, _ in blocks)]), counts[None])


class SumNgrams(Request[Sums], frozen=True):
    """By fold and class, the sum of the rows' vectors, still to be multiplied by `rarity`."""

    stage = "sum n-grams"
    share: float
    folds: int
    rarity: Array

    def answer(self, partition: Partition) -> Sums:
        n_groups = self.folds * partition.n_classes
        counts, sums = np.zeros(n_groups, np.int64), np.zeros((n_groups, *self.rarity.shape), np.int64)
        for rows, ngrams in _blocks(partition, self.share, self.rarity.shape[1]):
            groups = _folds(partition, rows, ngrams, self.folds) * partition.n_classes + rows.labels
            counts += np.bincount(groups, minlength=n_groups)
            ngrams.add_to(sums, to_fixed(ngrams.scales(self.rarity)), groups)
        return Sums(counts, sums, np.arange(self.folds) * partition.n_classes)


def is_only_text(encoding: Encoding) -> bool:
    return all(isinstance(column, TextColumn) for column in encoding.columns)


def pool_text(job: Job) -> int:
    """Fit and publish the member where it applies, and return how many members that adds."""
    rows, n_classes = int(job.class_counts.sum()), len(job.classes)
    buckets = min(MOST_BUCKETS, BUCKETS_A_ROW * rows, MOST_SUMS // (FEWEST_FOLDS * n_classes))
    has_text = any(isinstance(column, TextColumn) for column in job.encoding.columns)
    if not has_text or job.runner.contributing or buckets < FEWEST_BUCKETS:
        return 0
    from distnoise.models.ngrams import naive_bayes, rarity_of

    share, folds = MOST_ROWS / rows, min(MOST_FOLDS, MOST_SUMS // (buckets * n_classes))
    counted = job.ask(CountNgrams(share, buckets))
    rarity = rarity_of(counted.values[0] / job.copies, counted.rows[0] / job.copies)
    sums = job.ask(SumNgrams(share, folds, rarity)).values.reshape(folds, n_classes, *rarity.shape)
    total, scale = sums.sum(axis=0), from_fixed(rarity) / np.float32(job.copies)
    by_fold = [naive_bayes((total - own).astype(np.float32) * scale, rarity, PRIOR_MASS) for own in sums]
    job.publish(TextWeights(rarity, np.stack(by_fold, axis=1)))
    return 1


def _for_scoring(partition: Partition, rows: Rows) -> tuple["Ngrams", tuple[Array, Array, Array]]:
    fact = partition.fact(TextWeights)
    weights = partition.model("text weights", lambda: fact.by_fold.astype(np.int32, order="C"))
    ngrams = _ngrams(rows, weights.shape[2])
    return ngrams, (fact.rarity, weights, _folds(partition, rows, ngrams, weights.shape[1]))


def text_votes(partition: Partition, rows: Rows) -> list[Array]:
    """(rows, classes) votes from 0 to 1, if there is such a member."""
    if not partition.facts(TextWeights):
        return []
    ngrams, model = _for_scoring(partition, rows)
    odds = SHARPNESS / np.log2(2 * partition.n_classes) * ngrams.scores(*model)
    return [np.exp(odds - odds.max(axis=1, keepdims=True))]


def word_reasons(partition: Partition, rows: Rows, other: Array) -> tuple[Array, Array]:
    """For each row, the words that speak for the class `other` and for its label, and how far the former is ahead."""
    (ngrams, model), classes = _for_scoring(partition, rows), partition.classes
    leads = ngrams.leads(*model, other, rows.labels)
    starts, reasons = np.searchsorted(ngrams.rows, np.arange(len(rows) + 1)), np.full(len(rows), "", object)
    for row, given in enumerate(rows.labels):
        own = slice(starts[row], starts[row + 1])
        by_word = dict(zip(ngrams.found[own].tolist(), leads[own].tolist(), strict=True))
        if least := WEAKEST_WORD * max(map(abs, by_word.values()), default=0):
            clauses = []
            for sign, label in ((1, other[row]), (-1, given)):
                ranked = sorted(by_word.items(), key=lambda entry: -sign * entry[1])[:NAMED_WORDS]
                words = [f'"{ngrams.words[word]}"' for word, lead in ranked if sign * lead >= least]
                clauses.append(f"{', '.join(words) or 'no word'} speak{'s' * (len(words) < 2)} for {classes[label]}")
            reasons[row] = "; ".join(clauses)
    return reasons, np.bincount(ngrams.rows, leads, len(rows))
