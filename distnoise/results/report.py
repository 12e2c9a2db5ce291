"""report.html: one page that needs no network, and the short form that a notebook shows."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import pyarrow as pa
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from distnoise.errors import shortened
from distnoise.results.shown import (
    about_label,
    as_texts,
    content_first,
    counted,
    is_known,
    judged,
    noise_range,
    noisiest_labels,
    percent,
    range_advice,
    suspects,
    text_columns,
    user_columns,
)
from distnoise.results.summary import Summary
from distnoise.results.votes import NUMERIC_HEADINGS, vote_tables
from distnoise.table import values
from distnoise.table.labels.kinds import kind_described

ROWS_AT_FIRST = 25
LONGEST_CELL = 400
LISTED_CLASSES = 100
NUMBERED_MATRIX = 12
DRAWN_MATRIX = 50
LISTED_ERRORS = 10
DETAILED_LABELS = 8
NOTEBOOK_ROWS = 10
ROUNDING = 0.0005


def render_report(summary: Summary, shortlist: pa.Table | None) -> str:
    """Without a shortlist the page holds totals only, and no row."""
    script = _asset("report.js")
    page: str = _template("report.html").render(
        summary=summary,
        judged=judged(summary),
        known=is_known(summary),
        advice=range_advice(summary, shortlist is not None),
        sources=[file["source"] for file in summary.get("inputs", [])],
        histogram=summary.get("score_histogram", []),
        parts=[_label_part(label, about_label(summary, label)) for label in noisiest_labels(summary, DETAILED_LABELS)],
        table=None if shortlist is None else _row_table(summary, suspects(shortlist), ROWS_AT_FIRST),
        slices=_slices_part(summary),
        votes=Markup(_template("votes.html").render(tables=vote_tables(summary), numeric=NUMERIC_HEADINGS)),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page


def render_for_notebook(summary: Summary, rows: pa.Table | None, out: str | None) -> str:
    table = None if rows is None else _row_table(summary, rows, NOTEBOOK_ROWS)
    page: str = _template("notebook.html").render(
        summary=summary, advice=range_advice(summary, out is not None), table=table, out=out
    )
    return page


def _asset(name: str) -> str:
    return (files("distnoise.results") / "templates" / name).read_text(encoding="utf-8")


@cache
def _template(name: str) -> Any:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "percent": percent,
        "counted": counted,
        "thousands": lambda count: "unknown" if count is None else f"{count:,}",
        "noise_range": noise_range,
    }
    return environment.from_string(_asset(name))


def _slices_part(summary: Summary) -> Markup:
    columns = [
        (label if "by_label" in summary else None, *own)
        for label in noisiest_labels(summary, DETAILED_LABELS)
        for own in about_label(summary, label).get("slices", {}).items()
    ]
    copies, several_files = summary.get("duplicates"), len(summary.get("inputs", [])) > 1
    if not columns and not (copies and copies["rows"]):
        return Markup()
    page = _template("slices.html")
    return Markup(page.render(columns=columns, copies=copies, several_files=several_files, listed=LISTED_CLASSES))


def _label_part(label: str, about: Summary) -> dict[str, Any]:
    by_class = about.get("by_class", [])
    worst = sorted(by_class, key=lambda own: (-(own["estimated_noise_rate"] or 0), -own["rows"]))
    worst = by_class if kind_described(about).is_ordered else worst
    matrix = about.get("noise_matrix")
    drawn = matrix is not None and len(matrix) <= DRAWN_MATRIX
    return {
        "label": label,
        "about": about,
        "kind": kind_described(about),
        "judged": about.get("judged", True),
        "likely_errors": {name: rows for name, rows in about.get("likely_errors", {}).items() if rows},
        "by_class": [(own["class"], own) for own in worst[:LISTED_CLASSES]],
        "unlisted": max(0, len(by_class) - LISTED_CLASSES),
        "matrix": _heat_map(about["classes"], about["noise_matrix"]) if drawn else None,
        "numbered": len(by_class) <= NUMBERED_MATRIX,
        "errors": about.get("commonest_errors", [])[: LISTED_ERRORS if drawn else None],
    }


def _heat_map(classes: list[Any], matrix: list[list[float]]) -> list[dict[str, Any]]:
    """The noise matrix's rows for the page. Colours are scaled to the errors, as the diagonal would drown them."""
    errors = [share for i, row in enumerate(matrix) for j, share in enumerate(row) if i != j]
    darkest = max([0.1, *errors])
    return [
        {
            "name": classes[i],
            "cells": [
                {"given": classes[j], "share": share, "heat": None if i == j else round(share / darkest, 2)}
                for j, share in enumerate(share * (share >= ROUNDING) for share in row)
            ],
        }
        for i, row in enumerate(matrix)
    ]


def _row_table(summary: Summary, rows: pa.Table, shown: int) -> dict[str, Any]:
    identifier, cells = user_columns(summary, rows)
    scores = ["" if score is None else f"{score:.3f}" for score in rows["noise_score"].to_pylist()]
    columns = [("row", "number", as_texts(rows["row"]))]
    if summary["sites"] and "site" in rows.column_names and "cells" not in rows.column_names:
        columns.insert(0, ("site", "text", as_texts(rows["site"])))
    if len(summary.get("inputs", [])) > 1:
        columns.append(("source", "text", as_texts(rows["source"])))
    columns += map(_user_column, identifier.items())
    first, cells = content_first(cells, as_texts(rows["reason"]))
    prose = text_columns(first)
    columns += [
        (own[0], "content", as_texts(own[1])) if own[0] in prose else _user_column(own) for own in first.items()
    ]
    if len(summary["labels"]) > 1:
        columns.append(("label", "text", as_texts(rows["label"])))
    columns += [
        ("given", "given", as_texts(rows["given_label"])),
        ("predicted", "predicted", as_texts(rows["predicted_label"])),
        ("score", "number", scores),
        ("action", "action", as_texts(rows["action"])),
        ("reason", "reason", as_texts(rows["reason"])),
        *map(_user_column, cells.items()),
    ]
    # Joined here, since a template takes several times as long over 100,000 cells.
    by_column = [_cells(kind, texts) for _, kind, texts in columns]
    body = "\n".join(
        f"<tr{' hidden' * (number >= shown)}>{''.join(row)}</tr>"
        for number, row in enumerate(zip(*by_column, strict=True))
    )
    return {
        "headings": [(name, kind) for name, kind, _ in columns],
        "body": Markup(body),
        "rows": rows.num_rows,
        "shown": shown,
        "actions": sorted(set(rows["action"].to_pylist())),
    }


def _user_column(named: tuple[str, Any]) -> tuple[str, str, list[str]]:
    name, column = named
    return name, "number" if values.kind_of(column.type) == "number" else "text", as_texts(column)


def _cells(kind: str, texts: list[str]) -> list[str]:
    if kind == "number":
        return [f"<td>{text}</td>" for text in texts]
    distinct = {text: f'<td class="{kind}">{escape(shortened(text, LONGEST_CELL))}</td>' for text in set(texts)}
    return [distinct[text] for text in texts]
