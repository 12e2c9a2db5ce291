"""`apply --per-item`: of each item's votes, keep the one that stands for it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.cleaning.accepting import Acceptance
from distnoise.errors import InputError
from distnoise.results.summary import Summary

DECIDED, UNLABELLED, REMOVED = -1.0, 2.0, 3.0
"""Where such votes rank among the others' scores."""


def one_row_for_each_item(acceptance: Acceptance, summary: Summary, verdicts: Iterable[pa.Table]) -> Acceptance:
    """The vote that stays is one that a reviewer decided, or else the first that is least suspect.

    That vote has the consensus as its label, unless no vote has. It is then relabelled like any other row.
    """
    if summary.get("item_column") is None or len(summary["labels"]) > 1:
        raise InputError(
            "--per-item takes a scan with --item and one row for each vote. "
            "With a column for each annotator, the verdicts' consensus_label has each row's class."
        )
    if not summary["judged"]:
        raise InputError("This scan could not judge the votes, so it has no consensus to write.")
    votes = pa.concat_tables(
        own.select(["source", "row", "item_number", "noise_score"]) for own in verdicts
    ).to_pandas()
    places = pd.MultiIndex.from_frame(votes[["source", "row"]])
    decided = list(acceptance.by_place.values())
    positions = places.get_indexer([(own.source, own.row) for own in decided]) if decided else np.empty(0, int)
    rank = votes["noise_score"].fillna(UNLABELLED).to_numpy(copy=True)
    rank[positions] = [REMOVED if own.action == "remove" else DECIDED for own in decided]
    best = pd.Series(rank).groupby(votes["item_number"]).idxmin().to_numpy()
    return replace(
        acceptance,
        decisions=[own for own, stays in zip(decided, np.isin(positions, best), strict=True) if stays],
        kept={str(source): own["row"].to_numpy() for source, own in votes.take(best).groupby("source")},
    )
