"""`apply`: the input again, with only labels changed or rows left out."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from tempfile import TemporaryFile
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from distnoise.cleaning import frames as cleaned_frames
from distnoise.cleaning.accepting import Acceptance, review_stored
from distnoise.cleaning.carry_over import carried_out
from distnoise.cleaning.changelog import LOG_SUFFIX, write_log
from distnoise.cleaning.changes import changes_in, frame_verdicts, removed_rows, stored_verdicts
from distnoise.cleaning.files import FileCleaner
from distnoise.cleaning.inputs import label_form, reopen_inputs
from distnoise.cleaning.items import (
    consensus_table,
    has_column_for_each_annotator,
    one_row_for_each_item,
    write_consensus,
)
from distnoise.cleaning.output import choose_output, choose_table_output, staged
from distnoise.cleaning.writing import OutputWriter
from distnoise.engine.data.decisions import Decision
from distnoise.engine.job import Progress, no_progress
from distnoise.engine.judging.delivery import id_verdict_name
from distnoise.engine.judging.review import Review
from distnoise.errors import InputError
from distnoise.results.folder import JOURNAL, SHEET, SUMMARY, VERDICTS
from distnoise.results.result import ScanResult
from distnoise.results.shown import kind_of_label
from distnoise.results.summary import FORMAT_VERSION, Summary
from distnoise.review.choices import classes_of
from distnoise.review.decisions import Sheets, read_sheets, sheet_names, sheets_in
from distnoise.review.matching import Matcher, find_rows
from distnoise.review.stamp import data_version, input_files
from distnoise.table.sources import arrow_frames, frames
from distnoise.table.storage.locations import locate
from distnoise.table.storage.stored_file import without_credentials

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class OpenedScan:
    summary: Summary
    verdicts: Callable[[], Iterator[pa.Table]]
    folder: str | None
    storage_options: dict[str, Any] | None
    per_item: bool = False


def apply(
    scan: Location | ScanResult,
    out: Location | None = None,
    decisions: Sheets = None,
    storage_options: dict[str, Any] | None = None,
    *,
    accept: str = "safe",
    per_item: bool = False,
    data: Any = None,
    progress: Progress = no_progress,
) -> Any:
    """Carry out a scan's `relabel` and `remove` verdicts, overruled and calibrated by review sheets' decisions.

    For a scan of files, write them again to `out` with a log of the changes, and return what was done as
    plain data. For a scan of a frame, return the cleaned frame. Without `decisions`, those in the scan's own
    review.xlsx count. `accept` says what else to change: `none`, the `safe` verdicts, or every `flagged` row.
    `data` says where the files are now, or is the frame that a scan's folder is about. After a scan of votes,
    `per_item` gives one row for each item, with its consensus.
    """
    acceptance = Acceptance(accept)
    if isinstance(scan, ScanResult):
        if isinstance(scan.data, Mapping) and out is None and decisions is None and not per_item:
            return _clean_sites(scan, acceptance)
        opened = _from_result(scan, storage_options)
        data = scan.data if data is None and not scan.summary.get("inputs") else data
    else:
        opened = open_scan_folder(os.fspath(scan), storage_options)
    if per_item and has_column_for_each_annotator(opened.summary):
        return _tabulate_items(opened, out, decisions, data)
    opened = replace(opened, per_item=per_item)
    if opened.summary.get("inputs"):
        if out is None:
            raise InputError("Name the file or folder to write with `out`.")
        return _clean_files(opened, os.fspath(out), decisions, accept, data, progress)
    is_in_memory = isinstance(data, pd.DataFrame) or arrow_frames.is_arrow_frame(data)
    if not (is_in_memory or (frames.is_dask(data) and isinstance(scan, ScanResult))):
        raise InputError(
            "This scan read no files. In Python, pass its result to distnoise.apply, or its folder with "
            "data=frame; for a matrix, use an estimator's fit_resample."
        )
    if out is not None:
        raise InputError("This scan read a frame, so apply returns the cleaned frame. Leave `out` out.")
    return _clean_frame(opened, data, decisions, accept, scan)


def open_scan_folder(folder: str, storage_options: dict[str, Any] | None) -> OpenedScan:
    files, path = locate(folder, storage_options)
    name = without_credentials(folder).rstrip("/")
    if not files.isfile(f"{path}/{SUMMARY}"):
        entries = files.ls(path, detail=False) if files.isdir(path) else []
        jobs = sorted(entry for entry in entries if files.isfile(f"{entry}/{SUMMARY}"))
        hint = f"such as {jobs[-1]}" if jobs else "which `distnoise scan --out` named"
        raise InputError(f"{name} holds no scan. Pass a scan's own folder, {hint}.")
    try:
        with files.open(f"{path}/{SUMMARY}") as file:
            summary = json.load(file)
        version, labels = summary["format_version"], summary["labels"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name}/{SUMMARY} is not a scan's summary. Scan again.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{name} was written by another version of distnoise. Upgrade, or scan again.")
    if not files.exists(f"{path}/{VERDICTS}"):
        remedy = "Run apply at each site, on its own folder of this job." if summary["sites"] else "Scan again."
        raise InputError(f"{name} holds no verdicts. {remedy}")
    return OpenedScan(
        summary,
        lambda: stored_verdicts(files, f"{path}/{VERDICTS}", labels, _id_name(summary)),
        folder.rstrip("/"),
        storage_options,
    )


def _from_result(result: ScanResult, storage_options: dict[str, Any] | None) -> OpenedScan:
    if result.out is not None:
        scan = open_scan_folder(result.out, storage_options)
        if scan.summary["job"] != result.summary["job"]:
            raise InputError(f"{result.out} now holds another scan than this result's. Pass the folder instead.")
        return scan
    if result.summary["sites"]:
        raise InputError("Sites clean their own data. Scan with `out`, and apply each site's own folder.")
    labels = result.summary["labels"]
    read = cleaned_frames.partition_verdicts if frames.is_dask(result.data) else frame_verdicts
    return OpenedScan(
        result.summary, lambda: read(result.verdicts, labels, _id_name(result.summary)), None, storage_options
    )


def _id_name(summary: Summary) -> str | None:
    return None if summary.get("id_column") is None else id_verdict_name(summary["id_column"])


def reviewed(
    scan: OpenedScan, sheets: Sheets, accept: str, version: Callable[[], str]
) -> tuple[Acceptance, dict[str, Any]]:
    """Add the sheets' decisions to those of the scan. Also return the entries about them for the result and log."""
    summary, names = scan.summary, sheet_names(sheets)
    if (is_own := not names) and scan.folder is not None:
        names = sheets_in(scan.folder, [SHEET], scan.storage_options)
    if scan.folder is not None:
        names += sheets_in(scan.folder, [JOURNAL], scan.storage_options)
    lines, warnings = read_sheets(names, scan.storage_options, summary.get("id_column"))
    known = msgspec.convert(summary.get("decisions", []), list[Decision])
    classes = {label: classes_of(summary, label) for label in summary["labels"]}
    matcher = Matcher(
        input_files(summary),
        summary["labels"],
        version,
        lambda wanted: [find_rows(scan.verdicts(), wanted)],
        summary.get("id_column") is not None,
        classes,
        {label: kind_of_label(summary, label).name for label in summary["labels"]},
    )
    decisions, lost = matcher.decisions(lines, known)
    if {(own.place, own.action) for own in decisions} == {(own.place, own.action) for own in known}:
        review = Review(decisions, measured=summary.get("measured"))
    else:
        review = review_stored(summary, scan.verdicts, decisions)
    typed = dict.fromkeys(line.sheet for line in lines if line.decided)
    about = {
        "accept": accept,
        "sheet": ", ".join(typed) or None,
        "decisions": sum(own.row is not None for own in decisions),
        "measured": review.measured,
        "warnings": [*([] if is_own and not typed else warnings), *lost, *review.warnings],
    }
    # Folders of format 1 lack the evidence that a calibration needs to change their actions.
    calibration = review.calibration if summary["format_version"] > 1 else None
    acceptance = Acceptance(accept, review.decisions, calibration, unsure=matcher.unsure)
    return one_row_for_each_item(acceptance, summary, scan.verdicts()) if scan.per_item else acceptance, about


def _paths(data: Any) -> list[Any]:
    return [data] if isinstance(data, str | os.PathLike) else list(data or [])


def _tabulate_items(scan: OpenedScan, out: Location | None, sheets: Sheets, data: Any) -> Any:
    """A table with a column for each annotator has none for the consensus, so that gets a table of its own."""
    summary, files = scan.summary, input_files(scan.summary)
    acceptance, about = reviewed(scan, sheets, "safe", lambda: summary.get("data_version") or data_version(files, data))
    table = consensus_table(acceptance, summary, scan.verdicts())
    if out is None:
        return table.to_pandas()
    inputs = reopen_inputs(summary, _paths(data), scan.folder, scan.storage_options) if files else []
    output = choose_table_output(os.fspath(out), inputs, scan.folder, scan.storage_options)
    return write_consensus(table, output, {"job": summary["job"], **about})


def _clean_files(
    scan: OpenedScan, out: str, sheets: Sheets, accept: str, data: Any, progress: Progress
) -> dict[str, Any]:
    summary, version = scan.summary, data_version(input_files(scan.summary))
    progress("open", None)
    files = reopen_inputs(summary, _paths(data), scan.folder, scan.storage_options)
    acceptance, about = reviewed(scan, sheets, accept, lambda: version)
    output = choose_output(out, files, scan.folder, scan.storage_options)
    progress("apply", None)
    with staged(output) as (target, log), TemporaryFile() as changes:
        writer = OutputWriter(files, summary["labels"], label_form(summary), output, target)
        about["warnings"] += writer.warnings
        cleaner = FileCleaner(summary["labels"], writer, acceptance, changes)
        cleaner.write(scan.verdicts(), progress)
        counts = {name: cleaner.counts[name] for name in ("rows", "relabelled", "removed", "left_for_review")}
        done = {"job": summary["job"], **counts, **about}
        with log.open("wb") as file:
            write_log(file, done | {"data_version": version, "outputs": cleaner.outputs}, changes)
    return {"out": output.name, "log": output.name + LOG_SUFFIX, **done}


def _clean_frame(scan: OpenedScan, data: Any, sheets: Sheets, accept: str, given: Location | ScanResult) -> Any:
    labels, scanned = scan.summary["labels"], scan.summary.get("data_version")
    form, version = label_form(scan.summary), cache(lambda: scanned or data_version([], data))
    acceptance, about = reviewed(scan, sheets, accept, version)
    if isinstance(given, ScanResult) and frames.is_dask(data):
        return cleaned_frames.cleaned_dask_frame(data, given.verdicts, labels, acceptance, form)
    if arrow_frames.is_arrow_frame(data):
        # A query that runs again may give its rows in another order.
        scanned_table = given.table if isinstance(given, ScanResult) and data is given.data else None
        table = arrow_frames.as_table(data) if scanned_table is None else scanned_table
        if not isinstance(given, ScanResult) and scanned not in (None, data_version([], table)):
            raise InputError(cleaned_frames.CHANGED)
        cleaned = cleaned_frames.cleaned_table(table, list(scan.verdicts()), labels, acceptance, form)
        return arrow_frames.in_kind_of(data, cleaned)
    # A result still applies to a frame that has gained columns, if its rows and labels are the same.
    if isinstance(given, ScanResult):
        unchanged = given.verdicts.index.equals(data.index.repeat(len(labels)))
    else:
        unchanged = scanned in (None, data_version([], data))
    if not unchanged:
        raise InputError(cleaned_frames.CHANGED)
    cleaned = cleaned_frames.cleaned_frame(data, batches := list(scan.verdicts()), labels, acceptance, form)
    if acceptance.decisions:
        leaving = removed_rows(changes_in(pa.concat_tables(batches), acceptance)[0])
        # As text, since pandas copies `attrs` deeply at every step.
        decisions = msgspec.json.encode(carried_out(acceptance.decisions, leaving)).decode()
        about["carried"] = {"data_version": data_version([], cleaned), "made_from": version(), "decisions": decisions}
    if about["decisions"] or about["warnings"]:
        cleaned.attrs["distnoise"] = about
    return cleaned


def _clean_sites(result: ScanResult, acceptance: Acceptance) -> dict[Any, Any]:
    if not all(isinstance(own, pd.DataFrame) or arrow_frames.is_arrow_frame(own) for own in result.data.values()):
        raise InputError("Sites clean their own files. Scan with `out`, and apply each site's own folder.")
    labels, verdicts = result.summary["labels"], result.verdicts
    sites = verdicts.index.get_level_values(0)

    def clean(frame: Any, site: str, labels: list[str]) -> Any:
        if result.out is not None:
            # The site's own folder has its sheet.
            return apply(f"{result.out}/{site}/{result.summary['job']}", accept=acceptance.accept, data=frame)
        batches = list(frame_verdicts(verdicts[sites == site], labels))
        if isinstance(frame, pd.DataFrame):
            return cleaned_frames.cleaned_frame(frame, batches, labels, acceptance)
        cleaned = cleaned_frames.cleaned_table(arrow_frames.as_table(frame), batches, labels, acceptance, None)
        return arrow_frames.in_kind_of(frame, cleaned)

    own_labels = dict.fromkeys(result.data, labels) | verdicts.attrs.get("own_labels", {})
    return {site: clean(frame, site, own_labels[site]) for site, frame in result.data.items()}
