"""`apply`: the input again, with only labels changed or rows left out."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

import pandas as pd
import pyarrow as pa

from distnoise.cleaning import frames as cleaned_frames
from distnoise.cleaning.changelog import LOG_SUFFIX, write_log
from distnoise.cleaning.changes import frame_verdicts, stored_verdicts
from distnoise.cleaning.files import FileCleaner
from distnoise.cleaning.inputs import label_form, reopen_inputs
from distnoise.cleaning.output import choose_output, staged
from distnoise.cleaning.writing import OutputWriter
from distnoise.engine.job import Progress, no_progress
from distnoise.errors import InputError
from distnoise.results.folder import SHEET, SUMMARY, VERDICTS
from distnoise.results.result import ScanResult
from distnoise.results.summary import FORMAT_VERSION, Summary
from distnoise.review.decisions import read_sheet, sheet_versions
from distnoise.review.matching import Review, review_scan
from distnoise.review.stamp import data_version, input_files
from distnoise.table.sources import frames
from distnoise.table.storage.locations import locate
from distnoise.table.storage.stored_file import without_credentials

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class _Scan:
    summary: Summary
    verdicts: Callable[[], Iterator[pa.Table]]
    folder: str | None
    storage_options: dict[str, Any] | None


def apply(
    scan: Location | ScanResult,
    out: Location | None = None,
    decisions: Location | None = None,
    storage_options: dict[str, Any] | None = None,
    *,
    data: Any = None,
    progress: Progress = no_progress,
) -> Any:
    """Carry out a scan's `relabel` and `remove` verdicts, overruled by a review sheet's decisions.

    For a scan of files, write them again to `out` with a log of the changes, and return what was done as
    plain data. For a scan of a frame, return the cleaned frame. Without `decisions`, those in the scan's own
    review.xlsx count. `data` says where the files are now, or is the frame that a scan's folder is about.
    """
    if isinstance(scan, ScanResult):
        if isinstance(scan.data, Mapping) and out is None and decisions is None:
            return _clean_sites(scan)
        opened = _from_result(scan, storage_options)
        data = scan.data if data is None and not scan.summary.get("inputs") else data
    else:
        opened = _from_folder(os.fspath(scan), storage_options)
    if opened.summary.get("inputs"):
        if out is None:
            raise InputError("Name the file or folder to write with `out`.")
        return _clean_files(opened, os.fspath(out), decisions, data, progress)
    if not (isinstance(data, pd.DataFrame) or (frames.is_dask(data) and isinstance(scan, ScanResult))):
        raise InputError(
            "This scan read no files. In Python, pass its result to distnoise.apply, or its folder with "
            "data=frame; for a matrix, use an estimator's fit_resample."
        )
    if out is not None:
        raise InputError("This scan read a frame, so apply returns the cleaned frame. Leave `out` out.")
    return _clean_frame(opened, data, decisions, scan)


def _from_folder(folder: str, storage_options: dict[str, Any] | None) -> _Scan:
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
    if version != FORMAT_VERSION:
        raise InputError(f"{name} was written by another version of distnoise. Upgrade, or scan again.")
    if not files.exists(f"{path}/{VERDICTS}"):
        remedy = "Run apply at each site, on its own folder of this job." if summary["sites"] else "Scan again."
        raise InputError(f"{name} holds no verdicts. {remedy}")
    return _Scan(
        summary, lambda: stored_verdicts(files, f"{path}/{VERDICTS}", labels), folder.rstrip("/"), storage_options
    )


def _from_result(result: ScanResult, storage_options: dict[str, Any] | None) -> _Scan:
    if result.out is not None:
        scan = _from_folder(result.out, storage_options)
        if scan.summary["job"] != result.summary["job"]:
            raise InputError(f"{result.out} now holds another scan than this result's. Pass the folder instead.")
        return scan
    if result.summary["sites"]:
        raise InputError("Sites clean their own data. Scan with `out`, and apply each site's own folder.")
    labels = result.summary["labels"]
    read = cleaned_frames.partition_verdicts if frames.is_dask(result.data) else frame_verdicts
    return _Scan(result.summary, lambda: read(result.verdicts, labels), None, storage_options)


def _review(scan: _Scan, sheet: Location | None, version: Callable[[], str]) -> tuple[Review, dict[str, Any]]:
    """Read the sheet's decisions. Also return the entries about them for `apply`'s result and log."""
    own = sheet is None
    if sheet is None and scan.folder is not None:
        files, path = locate(f"{scan.folder}/{SHEET}", scan.storage_options)
        sheet = f"{scan.folder}/{SHEET}" if files.exists(path) else None
    lines = [] if sheet is None else read_sheet(sheet, scan.storage_options)
    name = None if sheet is None else without_credentials(os.fspath(sheet))
    count = sum(bool(line.decision) for line in lines)
    versions = sheet_versions(lines)
    if versions and versions != {version()}:
        raise InputError(f"{name} belongs to another version of the data than this scan. Use this scan's own {SHEET}.")
    warnings = []
    if not count and not own:
        warnings.append(f"{name} holds no decisions. Was it saved?")
    if count and not versions:
        warnings.append(f"{name} has no column `scan`, so it could not be tied to this version of the data.")
    review = review_scan(lines, scan.summary, scan.verdicts())
    about = {"sheet": name if count else None, "decisions": count, "measured": review.measured}
    return review, about | {"warnings": warnings}


def _clean_files(scan: _Scan, out: str, sheet: Location | None, data: Any, progress: Progress) -> dict[str, Any]:
    summary, version = scan.summary, data_version(input_files(scan.summary))
    progress("open", None)
    paths = [data] if isinstance(data, str | os.PathLike) else list(data or [])
    files = reopen_inputs(summary, paths, scan.folder, scan.storage_options)
    review, about = _review(scan, sheet, lambda: version)
    output = choose_output(out, files, scan.folder, scan.storage_options)
    progress("apply", None)
    with staged(output) as (target, log), TemporaryFile() as changes:
        writer = OutputWriter(files, summary["labels"], label_form(summary), output, target)
        about["warnings"] += writer.warnings
        cleaner = FileCleaner(summary["labels"], writer, review, changes)
        cleaner.write(scan.verdicts(), progress)
        counts = {name: cleaner.counts[name] for name in ("rows", "relabelled", "removed", "left_for_review")}
        done = {"job": summary["job"], **counts, **about}
        with log.open("wb") as file:
            write_log(file, done | {"data_version": version, "outputs": cleaner.outputs}, changes)
    return {"out": output.name, "log": output.name + LOG_SUFFIX, **done}


def _clean_frame(scan: _Scan, data: Any, sheet: Location | None, given: Location | ScanResult) -> Any:
    labels, scanned = scan.summary["labels"], scan.summary.get("data_version")
    review, about = _review(scan, sheet, lambda: scanned or data_version([], data))
    if isinstance(given, ScanResult) and frames.is_dask(data):
        return cleaned_frames.cleaned_dask_frame(data, given.verdicts, labels, review.decisions)
    # A result still applies to a frame that has gained columns, if its rows and labels are the same.
    if isinstance(given, ScanResult):
        unchanged = given.verdicts.index.equals(data.index.repeat(len(labels)))
    else:
        unchanged = scanned in (None, data_version([], data))
    if not unchanged:
        raise InputError(cleaned_frames.CHANGED)
    cleaned = cleaned_frames.cleaned_frame(data, list(scan.verdicts()), labels, review.decisions)
    if about["decisions"] or about["warnings"]:
        cleaned.attrs["distnoise"] = about
    return cleaned


def _clean_sites(result: ScanResult) -> dict[Any, pd.DataFrame]:
    if not all(isinstance(frame, pd.DataFrame) for frame in result.data.values()):
        raise InputError("Sites clean their own files. Scan with `out`, and apply each site's own folder.")
    labels, verdicts = result.summary["labels"], result.verdicts
    sites = verdicts.index.get_level_values(0)
    return {
        site: cleaned_frames.cleaned_frame(frame, list(frame_verdicts(verdicts[sites == site], labels)), labels, {})
        for site, frame in result.data.items()
    }
