"""review.xlsx: the rows that a person should look at, with a drop-down for each decision."""

import math
from collections.abc import Sequence
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import xlsxwriter

from distnoise.engine.data.decisions import Decision
from distnoise.errors import shortened
from distnoise.models.kernel import Array
from distnoise.results.shown import (
    as_texts,
    content_first,
    kind_of_label,
    text_columns,
    user_columns,
    users_title,
)
from distnoise.results.summary import Summary
from distnoise.review.choices import KEEP, REMOVE, classes_of, drop_down, in_full
from distnoise.review.decisions import EARLIER_SHEET
from distnoise.review.stamp import stamp_of
from distnoise.table.labels.kinds import LabelKind

REVIEW, GUIDE, CHOICES = "Review", "How to review", "Choices"
LONGEST_CELL = 32_000
EXACT_INTEGERS = 10**15
SUSPECTS_FIRST = 20
WIDEST, WRAPPED_WIDTH = 32, 50
LINE_HEIGHT, MOST_LINES = 15, 12
HOW_TO_REVIEW = (
    "Fill in the column `decision` of the first sheet, save, and run: distnoise apply DIR --out FILE",
    "keep: the given label is right.",
    "accept: the row gets the predicted label.",
    "remove: leave the row out.",
    "unsure: the row stays as it is, and counts as neither right nor wrong.",
    "A {noun}: the row gets that label.",
    "Empty: what the column `action` says is done. Rows marked `review` or `keep` stay as they are.",
    "Rows with `sampled` = yes were drawn at random. Decide them all, the right ones too: they calibrate the scan.",
    "Sort and filter as you like. Leave the columns `source`, `row`, `sampled` and `scan` as they are.",
)


def write_sheet(summary: Summary, shortlist: pa.Table, file: IO[bytes]) -> None:
    rows = shortlist.take(_review_order(shortlist))
    book = xlsxwriter.Workbook(file, {"in_memory": True})
    review = book.add_worksheet(REVIEW)
    columns = _columns(summary, rows)
    _write_table(book, review, columns, wrapped=[*text_columns(user_columns(summary, rows)[1]), "reason"])

    guide = book.add_worksheet(GUIDE)
    guide.set_column(0, 0, 110)
    kind = kind_of_label(summary)
    guide.write_column(0, 0, [line.format(noun=kind.noun) for line in HOW_TO_REVIEW])

    # A list inside the rule itself is limited to 255 characters, and cannot hold a comma.
    classes = dict.fromkeys(name for label in summary["labels"] for name in classes_of(summary, label))
    choices, listed = drop_down(list(classes)), book.add_worksheet(CHOICES)
    _write_cells(listed, 0, 0, choices, book.add_format({"num_format": "@"}))
    listed.hide()
    decision = list(columns).index("decision")
    rule: dict[str, Any] = {"validate": "list", "source": f"={CHOICES}!$A$1:$A${len(choices)}", "error_type": "warning"}
    rule["error_message"] = f"A decision is keep, accept, remove, unsure or a {kind.noun}."
    rule["show_error"] = all(classes_of(summary, label) for label in summary["labels"])  # No list has every number.
    review.data_validation(1, decision, max(rows.num_rows, 1), decision, rule)

    if earlier := msgspec.convert(summary["decisions"], list[Decision]):
        _write_table(book, book.add_worksheet(EARLIER_SHEET), _decided_earlier(summary, earlier))
    book.close()


def _review_order(shortlist: pa.Table) -> Array:
    """The most suspect rows, then the whole sample, then the other suspects."""
    place, sampled = np.arange(shortlist.num_rows, dtype=float), shortlist["sampled"].to_numpy()
    moved = np.flatnonzero(sampled & ((shortlist["action"].to_numpy() == "keep") | (place >= SUSPECTS_FIRST)))
    # In random order, so that whoever stops early has still seen a fair sample.
    place[moved[np.argsort(shortlist["_draw"].to_numpy()[moved])]] = SUSPECTS_FIRST - 1 / np.arange(2, len(moved) + 2)
    return np.argsort(place, kind="stable")


def _columns(summary: Summary, rows: pa.Table) -> dict[str, list[Any]]:
    identifier, cells = user_columns(summary, rows)
    first, cells = content_first(cells, as_texts(rows["reason"]))
    several = len(summary["labels"]) > 1
    labels = rows["label"].to_pylist() if several else summary["labels"] * rows.num_rows
    sample = f"{summary['job']}/{rows['sampled'].to_numpy().sum()}"
    stamps = {label: str(stamp_of(summary, label, sample)) for label in summary["labels"]}
    blank = [""] * rows.num_rows
    return {
        "source": rows["source"].to_pylist() if "source" in rows.column_names else blank,
        "row": rows["row"].to_pylist(),
        **{name: _cells(column) for name, column in identifier.items()},
        **{name: _cells(column) for name, column in first.items()},
        **({"label": labels} if several else {}),
        "given_label": as_texts(rows["given_label"]),
        "predicted_label": as_texts(rows["predicted_label"]),
        "decision": blank,
        "reason": rows["reason"].to_pylist(),
        "noise_score": rows["noise_score"].to_pylist(),
        "action": rows["action"].to_pylist(),
        "sampled": ["yes" if sampled else "no" for sampled in rows["sampled"].to_pylist()],
        **{name: _cells(column) for name, column in cells.items()},
        "scan": [stamps[label] for label in labels],
    }


def _decided_earlier(summary: Summary, decisions: list[Decision]) -> dict[str, list[Any]]:
    identifier = summary.get("id_column")
    return {
        "source": [own.source for own in decisions],
        "row": [own.row for own in decisions],
        **({} if identifier is None else {users_title(identifier): [own.id for own in decisions]}),
        "label": [own.label for own in decisions],
        "given_label": [own.seen for own in decisions],
        "decision": [_as_typed(own, kind_of_label(summary, own.label)) for own in decisions],
        "sampled": ["yes" if own.sample else "no" for own in decisions],
        "skimmed": ["yes" if own.skimmed else "no" for own in decisions],
        # A row that is gone cannot be judged again, so all that a calibration needs of it is kept.
        "removed": [msgspec.json.encode(own).decode() if own.row is None else "" for own in decisions],
        "scan": [str(stamp_of(summary, own.label, own.sample)) for own in decisions],
    }


def _as_typed(decision: Decision, kind: LabelKind) -> str:
    return in_full(
        REMOVE if decision.truth is None else "relabel" if decision.was_wrong else KEEP, decision.truth, kind
    )


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Numbers where a spreadsheet holds them exactly, and otherwise text."""
    if pa.types.is_integer(column.type):
        return [n if n is None or abs(n) < EXACT_INTEGERS else str(n) for n in column.to_pylist()]
    if pa.types.is_floating(column.type):
        # By way of text, or a 32-bit 0.1 would show as 0.100000001.
        numbers = column.cast(pa.string()).cast(pa.float64()).to_pylist()
        return [n if n is None or math.isfinite(n) else "" if math.isnan(n) else str(n) for n in numbers]
    return as_texts(column)


def _write_table(book: Any, sheet: Any, columns: dict[str, list[Any]], wrapped: Sequence[str] = ()) -> None:
    heading = book.add_format({"bold": True, "bg_color": "#E9EDF1", "bottom": 1})
    styles: dict[str, dict[str, Any]] = {
        **{name: {"text_wrap": True} for name in wrapped},
        # As text, or a spreadsheet would read the class 007 as 7, 1-2 as a date and =x as a formula.
        "decision": {"num_format": "@", "bg_color": "#FFF6D6", "border": 1, "border_color": "#D9CFA8"},
        "noise_score": {"num_format": "0.000"},
        "scan": {"font_color": "#8A929B"},
    }
    for number, (name, cells) in enumerate(columns.items()):
        longest = max((len(str(cell)) for cell in cells[:50]), default=0)
        width = {"decision": 18, "noise_score": 14}.get(name, max(len(name) + 4, longest + 2))
        style = book.add_format({"valign": "top"} | styles.get(name, {}))
        sheet.set_column(number, number, WRAPPED_WIDTH if name in wrapped else min(width, WIDEST), style)
        _write_cells(sheet, 0, number, [name], heading)
        _write_cells(sheet, 1, number, cells, None)
    # A spreadsheet fits each row to its text, which for a long one would fill the screen.
    for row, texts in enumerate(zip(*(columns[name] for name in wrapped), strict=True), 1):
        if max(len(text) / WRAPPED_WIDTH + text.count("\n") for text in texts) > MOST_LINES:
            sheet.set_row(row, MOST_LINES * LINE_HEIGHT)
    sheet.freeze_panes(1, list(columns).index("row") + 1)
    sheet.autofilter(0, 0, len(columns["row"]), len(columns) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})


def _write_cells(sheet: Any, first_row: int, column: int, cells: list[Any], style: Any) -> None:
    for row, cell in enumerate(cells, first_row):
        if not isinstance(cell, str):
            if cell is not None:
                sheet.write_number(row, column, cell, style)
        elif cell:
            sheet.write_string(row, column, shortened(cell, LONGEST_CELL), style)
