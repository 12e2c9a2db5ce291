"""Carry the rows that a reviewer confirmed into a later scan, of the same data or of its cleaned copy."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from distnoise.cleaning.changelog import read_heading, sha256_of
from distnoise.errors import InputError
from distnoise.review.choices import KEEP, meanings
from distnoise.review.decisions import Line, Place, place_of, read_sheet, sheet_versions
from distnoise.review.stamp import Files, data_version
from distnoise.table.storage.locations import locate, resolve
from distnoise.table.storage.stored_file import without_credentials
from distnoise.table.values import ClassFinder


def confirmed_rows(
    sheet: str | os.PathLike[str],
    files: Files,
    labels: Sequence[str],
    storage_options: dict[str, Any] | None = None,
    data: Any = None,
) -> dict[tuple[str, str], list[int]]:
    """The rows whose labels a reviewer found right, by (source, label column)."""
    lines = read_sheet(sheet, storage_options)
    if not any(line.earlier or line.decision for line in lines):
        return {}
    versions = sheet_versions(lines)
    if versions - {data_version(files, data)}:
        if (carried := _confirmed_in_output(files, versions, storage_options)) is not None:
            return {place: rows for place, rows in carried.items() if place[1] in labels}
        raise InputError(
            f"{without_credentials(os.fspath(sheet))} belongs to another version of the data, so its row numbers may "
            "mean other rows. Scan without --decisions, or scan the unchanged output of `distnoise apply` with its "
            "log beside it."
        )
    confirms: dict[Place, bool] = {}
    # A decision on this sheet overrides one that it only carries.
    for line in sorted(lines, key=lambda line: not line.earlier):
        if line.earlier or line.decision:
            confirms[place_of(line, files, labels)] = line.earlier or _confirms(line)
    confirmed = defaultdict(list)
    for source, label, row in sorted(place for place, is_right in confirms.items() if is_right):
        confirmed[source, label].append(row)
    return dict(confirmed)


def _confirms(line: Line) -> bool:
    given = ClassFinder([line["given_label"]])
    return [action for action, _ in meanings(line.decision, given)] in ([KEEP], ["relabel"], [KEEP, "relabel"])


def _confirmed_in_output(
    files: Files, versions: set[str], storage_options: dict[str, Any] | None
) -> dict[tuple[str, str], list[int]] | None:
    """The reviewed rows by their new numbers, if `apply` made `files` from this version of the data."""
    if not files:
        return None
    # Not by its real path: an output and its log may both be links into some store.
    filesystem, path = resolve(files[0].url, storage_options)
    while (heading := read_heading(filesystem, path)) is None and "/" in path.strip("/"):
        path = posixpath.dirname(path)
    if heading is None or versions != {heading["data_version"]} or not heading["decisions"]:
        return None
    outputs = {output["sha256"]: output["confirmed"] for output in heading["outputs"]}
    confirmed: dict[tuple[str, str], list[int]] = {}
    for file in files:
        if (own := outputs.get(sha256_of(*locate(file.url, storage_options)))) is None:
            return None
        confirmed |= {(file.source, label): rows for label, rows in own.items()}
    return confirmed
