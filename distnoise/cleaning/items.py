"""`apply --per-item`: of each item's votes, keep the one that stands for it, or write a table of the consensus."""

from collections.abc import Iterable
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem

from distnoise.cleaning.accepting import Acceptance
from distnoise.cleaning.changelog import LOG_SUFFIX, sha256_of, write_log
from distnoise.cleaning.output import Output, staged
from distnoise.engine.judging.delivery import id_verdict_name
from distnoise.engine.verdicts import typed_classes
from distnoise.errors import InputError
from distnoise.results.summary import Summary
from distnoise.review.matching import at_places
from distnoise.table import values
from distnoise.table.formats.export import export

DECIDED, UNLABELLED, REMOVED = -1.0, 2.0, 3.0
"""Where such votes rank among the others' scores."""


def one_row_for_each_item(acceptance: Acceptance, summary: Summary, verdicts: Iterable[pa.Table]) -> Acceptance:
    """The vote that stays is one that a reviewer decided, or else the first that is least suspect.

    That vote has the consensus as its label, unless no vote has. It is then relabelled like any other row.
    """
    if summary.get("item_column") is None:
        raise InputError("--per-item takes a scan with --item, or with an --annotator for each of several columns.")
    _require_consensus(summary)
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


def has_column_for_each_annotator(summary: Summary) -> bool:
    return "annotators" in summary and len(summary["labels"]) > 1


def _require_consensus(summary: Summary) -> None:
    if summary["items"] is None:
        raise InputError("This scan could not judge the votes, so it has no consensus to write.")


def consensus_table(acceptance: Acceptance, summary: Summary, verdicts: Iterable[pa.Table]) -> pa.Table:
    """Where each item first appears, and its class. That is a reviewer's, if one has decided a vote of the item."""
    _require_consensus(summary)
    votes = pa.concat_tables(verdicts)
    items, labels = votes["item_number"].to_numpy(), values.plain(votes["consensus_label"])
    decisions = {place: own.truth for place, own in acceptance.by_place.items() if own.truth}
    places = at_places(votes, [row for _, _, row in decisions])
    truths = {items[position]: decisions[place] for position, place in places if place in decisions}
    # An annotator's column of another type, such as an empty one, may be unable to hold the class.
    usable = np.flatnonzero(labels.is_valid().to_numpy(zero_copy_only=False))
    numbers, first = np.unique(items[usable], return_index=True)
    votes, decided = votes.take(usable[first]), np.isin(numbers, list(truths))
    chosen = typed_classes([truths[number] for number in numbers[decided]], labels.type)
    titles = {"source": "source"} if len(summary.get("inputs", [])) > 1 else {}
    titles |= {"row": "row"} | ({"id": id_verdict_name(summary["id_column"])} if summary["id_column"] else {})
    return pa.table(
        {title: votes[name] for name, title in titles.items()}
        | {
            "consensus_label": pc.replace_with_mask(labels.take(usable[first]), decided, chosen),
            "consensus_probability": np.where(decided, 1, votes["consensus_probability"].to_numpy())
            .astype(float)
            .round(6),
        }
    )


def write_consensus(table: pa.Table, output: Output, about: dict[str, Any]) -> dict[str, Any]:
    """Return what was done, as `apply` does. The log has no changes, but lets a later `apply` replace the file."""
    done = {"rows": table.num_rows, "relabelled": 0, "removed": 0, "left_for_review": 0, **about}
    with staged(output) as (target, log):
        export(table, target, output.exported_format)
        with log.open("wb") as file:
            outputs = [{"source": "", "sha256": sha256_of(LocalFileSystem(), str(target))}]
            write_log(file, done | {"outputs": outputs}, BytesIO())
    return {"out": output.name, "log": output.name + LOG_SUFFIX, **done}
