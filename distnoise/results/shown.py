"""The rows and figures that the report, the sheet, a notebook and a terminal all show."""

import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import folded_name, listing
from distnoise.results.summary import Summary
from distnoise.table import values
from distnoise.table.features.texts import prose_columns
from distnoise.table.labels.kinds import LabelKind, kind_described

OWN_COLUMNS = {"source", "row", "label", "decision", "given_label", "predicted_label", "noise_score"}
OWN_COLUMNS |= {"action", "reason", "sampled", "scan"}
LABELS_WITH_FINDINGS = 3
FIRST_COLUMNS, REASONS_READ = 3, 100
NARROW_WIDTH = 0.03
SETTLED_ADDED = 0.02
"""With a larger share of rows that came after the sample, its estimate is not about this table."""
SETTLED_WIDTH = 0.2
"""A hundred sampled decisions leave a narrower range than this; a few hand-picked ones do not."""


def as_texts(cells: Any) -> list[str]:
    """Cells as the sheet spells them; a missing one is empty."""
    try:
        array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells, from_pandas=True)
    except OverflowError:  # unsigned integers of 64 bits
        return list(map(str, cells))
    if values.kind_of(array.type) in ("vector", "other"):  # An ID may be of any type, such as a UUID.
        plain = (cell.hex() if isinstance(cell, bytes) else cell for cell in array.to_pylist())
        return ["" if cell is None else str(cell) for cell in plain]
    texts: list[str] = array.cast(pa.string()).fill_null("").to_pylist()
    return texts


def about_label(summary: Summary, label: str) -> Summary:
    about: Summary = summary["by_label"][label] if "by_label" in summary else summary
    return about


def kind_of_label(summary: Summary, label: str | None = None) -> LabelKind:
    """Without a `label`, of the first."""
    return kind_described(about_label(summary, label or summary["labels"][0]))


def suspects(shortlist: pa.Table) -> pa.Table:
    return shortlist.filter(pc.not_equal(shortlist["action"], "keep"))


def user_columns(summary: Summary, shortlist: pa.Table) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ID column if there is one, and the rows' other cells, under names that none of ours has."""
    if "cells" not in shortlist.column_names:
        return {}, {}
    cells = pa.Table.from_struct_array(shortlist["cells"].combine_chunks())
    labels, identifier = summary["labels"], summary.get("id_column")
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    if len(labels) == 1:
        columns.pop(labels[0], None)
    first = {}
    if identifier is not None:
        columns.pop(identifier, None)
        # It follows `row` and `source`, also where the table is too wide for `cells` to hold it.
        first[identifier] = shortlist.column(2 if shortlist.column_names[1] == "source" else 1)
    return _renamed(first), _renamed(columns)


def text_columns(cells: dict[str, Any]) -> list[str]:
    return prose_columns(pa.table(cells))


def is_named_in(column: str, reason: str) -> bool:
    return (
        column in reason and re.search(rf"(^|[ (]){re.escape(column)} ([<>=]|!=|is |in |not in )", reason) is not None
    )


def content_first(cells: dict[str, Any], reasons: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The free text, or else the columns that reasons name most; and the rest."""
    named = Counter(name for reason in reasons[:REASONS_READ] for name in cells if is_named_in(name, reason))
    first = text_columns(cells)[:FIRST_COLUMNS] or [name for name, _ in named.most_common(FIRST_COLUMNS)]
    return {name: cells[name] for name in first}, {name: own for name, own in cells.items() if name not in first}


def _renamed(columns: dict[str, Any]) -> dict[str, Any]:
    return {users_title(name): cells for name, cells in columns.items()}


def users_title(name: str) -> str:
    return f"{name} (data)" if folded_name(name) in OWN_COLUMNS else name


def judged(summary: Summary) -> bool:
    return any(about_label(summary, label).get("judged", True) for label in summary["labels"])


def noisiest_labels(summary: Summary, most: int) -> list[str]:
    return sorted(summary["labels"], key=lambda name: -(about_label(summary, name)["estimated_noise_rate"] or 0))[:most]


def findings(summary: Summary) -> list[str]:
    """What the slices and the copied rows show, a sentence each."""
    sentences = [
        f"{label}, by {sentence}" if "by_label" in summary else sentence
        for label in noisiest_labels(summary, LABELS_WITH_FINDINGS)
        for column in about_label(summary, label).get("slices", {}).values()
        for sentence in column["findings"]
    ]
    return sentences + list((summary.get("duplicates") or {}).get("findings", []))


def is_known(summary: Summary) -> bool:
    """Whether scores can be taken at their word."""
    bounds = summary["noise_rate_range"]
    return bounds is not None and (_is_measured(summary) or bounds[1] - bounds[0] <= NARROW_WIDTH)


def is_settled(summary: Summary) -> bool:
    """Whether the estimate is more than a guess within its range."""
    if any(about_label(summary, label)["noise_rate_range"] is None for label in summary["labels"]):
        return False
    low, high = summary["noise_rate_range"]
    if _is_measured(summary):
        return bool(high - low <= SETTLED_WIDTH and summary["measured"]["added_share"] <= SETTLED_ADDED)
    # Sites do not tell how many of their rows a model could not judge.
    if _of_batch(summary, "unfamiliar_share") > SETTLED_ADDED or (summary.get("model") and summary["sites"]):
        return False
    if _of_batch(summary, "noisier_than_decided"):
        return False
    if _of_batch(summary, "calibrated"):
        return bool(high - low <= SETTLED_WIDTH)
    return summary["label_origin"] is not None and not hiding_columns(summary)


def hiding_columns(summary: Summary) -> list[str]:
    """The columns without which a second opinion found more noise."""
    found = (own for label in summary["labels"] for own in about_label(summary, label).get("second_opinions", []))
    return list(dict.fromkeys(own["column"] for own in found))


def _of_batch(summary: Summary, detail: str) -> float:
    """What judging with a saved model found, at its highest over the label columns."""
    return float(max(about_label(summary, label)["details"].get(detail, 0) for label in summary["labels"]))


def _is_measured(summary: Summary) -> bool:
    return bool(summary["measured"] and summary["measured"]["calibrated"])


def noise_range(summary: Summary) -> str:
    if summary["noise_rate_range"] is None:
        return "unknown"
    return " to ".join(dict.fromkeys(map(percent, summary["noise_rate_range"])))


def range_advice(summary: Summary, has_sheet: bool) -> str:
    """What the range rests on, and what would narrow it."""
    where = "review.xlsx" if has_sheet else "each site's review.xlsx" if summary["sites"] else "a scan's review.xlsx"
    decide = f"decide the sampled rows, with distnoise review or in {where}"
    if summary["noise_rate_range"] is None:
        return f"To measure it, {decide}."
    (low, high), estimate = summary["noise_rate_range"], percent(summary["estimated_noise_rate"])
    if _is_measured(summary):
        decisions = counted(summary["measured"]["reviewed"], "decision")
        return f"About {estimate}, by {decisions}. For a narrower range, a new sample waits in {where}."
    if _of_batch(summary, "unfamiliar_share") > SETTLED_ADDED:
        return f"The model cannot judge some rows; see the warning. To find out, {decide}."
    if _of_batch(summary, "calibrated"):
        return f"About {estimate}, by the decisions behind the model. To narrow it, {decide}."
    if hiding := hiding_columns(summary):
        return f"Wrong labels may be hidden by {listing(hiding)}; see the warning. To find out, {decide}."
    if high - low <= NARROW_WIDTH:
        return f"{kind_of_label(summary).if_narrow} To check for errors that follow a rule, {decide}."
    guess = {None: "if errors are random", "judged": "for judged labels", "observed": "for observed outcomes"}
    return (
        f"About {estimate} {guess[summary['label_origin']]}, but labels alone cannot tell errors from "
        f"{kind_of_label(summary).mistaken_for}. To narrow it, {decide}."
    )


def percent(share: float | None) -> str:
    if share is None:
        return "unknown"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
