"""Every change that `apply` would make, as a review sheet, before anything is changed."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.cleaning.apply import Location, OpenedScan, open_scan_folder, reviewed
from distnoise.cleaning.changes import changes_in
from distnoise.cleaning.inputs import label_form, reopen_inputs
from distnoise.engine.judging.shortlist import shown_cells
from distnoise.engine.verdicts import CORRECTED
from distnoise.errors import InputError
from distnoise.models.kernel import Array
from distnoise.results.summary import Summary
from distnoise.review.decisions import Sheets
from distnoise.review.stamp import data_version, input_files
from distnoise.table.sources.files import InputFile
from distnoise.table.storage.locations import locate

MOST_SHEET_ROWS = 2**20 - 1


def write_preview(
    folder: Location, out: str, sheets: Sheets, storage_options: dict[str, Any] | None, accept: str, data: Sequence[str]
) -> int:
    """Return the number of changes."""
    scan, (filesystem, path) = open_scan_folder(os.fspath(folder), storage_options), locate(out, storage_options)
    if filesystem.exists(path) or not path.lower().endswith(".xlsx"):
        raise InputError("--preview names a new file that ends with '.xlsx'.")
    content, count = preview(scan, scanned_files(scan, data), sheets, accept)
    filesystem.pipe_file(path, content)
    return count


def scanned_files(scan: OpenedScan, data: Sequence[str]) -> list[InputFile]:
    if not scan.summary.get("inputs"):
        raise InputError("This scan read a frame, not files. In Python, distnoise.apply returns the cleaned frame.")
    return reopen_inputs(scan.summary, data, scan.folder, scan.storage_options)


def preview(scan: OpenedScan, files: Sequence[InputFile], sheets: Sheets, accept: str) -> tuple[bytes, int]:
    """The workbook, with the least certain changes first, and how many there are."""
    from distnoise.review.sheet import write_sheet

    acceptance, _ = reviewed(scan, sheets, accept, lambda: data_version(input_files(scan.summary)))
    changes = pa.concat_tables(changes_in(batch, acceptance)[0] for batch in scan.verdicts())
    if changes.num_rows > MOST_SHEET_ROWS:
        raise InputError(f"There are {changes.num_rows:,} changes, more than a sheet holds. See verdicts.parquet.")
    sources, rows = changes["source"].to_numpy(), changes["row"].to_numpy()
    changed = {file.source: rows[sources == file.source] for file in files}
    schema, form = files[0].contents.schema, label_form(scan.summary)
    found = [(schema if form is None else form.schema(schema)).empty_table()]
    for source, numbers, batch in rows_of(scan.summary, files, lambda source, rows: np.isin(rows, changed[source])):
        # With several label columns, one row can have several changes.
        found.append(batch.take(np.searchsorted(numbers, changed[source][np.isin(changed[source], numbers)])))
    cells, by_reviewer = pa.concat_tables(found), pc.equal(changes["by"], "reviewer")
    identifier = scan.summary.get("id_column")
    columns = {
        **{name: changes[name] for name in ("row", "source")},
        **({} if identifier is None else {"_id": cells[identifier]}),
        **{name: changes[name] for name in ("label", "given_label", "action")},
        "predicted_label": changes["new_label"],
        "noise_score": pc.if_else(by_reviewer, 1.0, changes["noise_score"]),
        "reason": pc.if_else(by_reviewer, CORRECTED, changes["reason"]),
        "sampled": np.zeros(len(rows), bool),
        "_draw": np.zeros(len(rows)),
        "cells": shown_cells(cells, np.arange(len(rows))),
    }
    write_sheet(scan.summary, pa.table(columns).sort_by("noise_score"), sheet := io.BytesIO())
    return sheet.getvalue(), changes.num_rows


def rows_of(
    summary: Summary, files: Sequence[InputFile], wanted: Callable[[str, Array], Array]
) -> Iterator[tuple[str, Array, pa.Table]]:
    """Batches of the rows whose source and numbers are `wanted`, with those. Labels are as the scan saw them."""
    form = label_form(summary)
    for piece in (piece for file in files for piece in file.pieces):
        start = piece.first_row
        for batch in piece.batches():
            numbers = np.arange(start, start := start + batch.num_rows)
            if (chosen := wanted(piece.source, numbers)).any():
                yield (
                    piece.source,
                    numbers[chosen],
                    batch.filter(chosen) if form is None else form.read(batch.filter(chosen)),
                )
