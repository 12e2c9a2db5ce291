"""The sums that judging sends back for each `--by` column."""

from typing import TypedDict

import numpy as np

from distnoise.engine.data.slices import SlicedBy
from distnoise.engine.replies import RuleCounts, Sums, to_fixed
from distnoise.engine.verdicts import Verdicts
from distnoise.models.kernel import Array


class SliceTotals(TypedDict):
    by_cell: Sums
    """The rows flagged, and the sum of the scores."""
    confusions: RuleCounts
    """Rows by cell, by the class that they are taken to have, and by label."""


def slice_totals(
    verdicts: Verdicts, labels: Array, n_classes: int, facts: list[SlicedBy], slices: Array
) -> dict[str, SliceTotals]:
    return {
        fact.slicing.column: _of_column(verdicts, labels, n_classes, cells, fact.slicing.n_cells)
        for fact, cells in zip(facts, slices.T, strict=True)
    }


def _of_column(verdicts: Verdicts, labels: Array, n_classes: int, cells: Array, n_cells: int) -> SliceTotals:
    known = labels >= 0
    cells, labels, flagged = cells[known].astype(np.int64), labels[known], verdicts.flagged[known]
    sums = [np.bincount(cells, column, n_cells) for column in (flagged, to_fixed(verdicts.scores[known]))]
    triples = (cells * n_classes + np.where(flagged, verdicts.predicted[known], labels)) * n_classes + labels
    return {
        "by_cell": Sums(np.bincount(cells, minlength=n_cells), np.column_stack(sums).astype(np.int64)),
        "confusions": RuleCounts(n_classes, *np.unique(triples, return_counts=True), np.zeros(1, np.int64)),
    }
