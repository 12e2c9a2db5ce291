"""The decisions that a scan starts with: those of review sheets, and those that `apply` left with a cleaned table.

A cleaned table agrees with the models, so without them a new scan of it would look spotless.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from distnoise.cleaning.changelog import read_heading, sha256_of
from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.inputs import Input
from distnoise.engine.data.store import Store
from distnoise.models.kernel import Array
from distnoise.results.shown import counted
from distnoise.review.choices import ACCEPT, KEEP, REMOVE, UNSURE, meanings
from distnoise.review.decisions import Line, Sheets, read_sheets
from distnoise.review.matching import Found, Matcher, find_in_store
from distnoise.review.stamp import data_version
from distnoise.table.sources.files import InputFile
from distnoise.table.values import ClassFinder

MapStores = Callable[[Callable[[Store, pa.Table], Found], pa.Table], Iterable[Found]]


class Carried(NamedTuple):
    decisions: list[Decision]
    made_from: str
    """The version of the data that was cleaned."""


def decisions_for(
    opened: Input,
    data: Any,
    sheets: Sheets,
    storage_options: dict[str, Any] | None,
    map_stores: MapStores | None = None,
    label_type: str | None = None,
) -> tuple[list[Decision], list[str]]:
    """Also returns warnings. `map_stores` runs a function beside each store's rows; by default they are here."""
    settings, version = opened.settings, cache(partial(data_version, opened.files, data))
    lines, warnings = read_sheets(sheets, storage_options, settings.id_column)
    carried = _beside_files(opened.files) if opened.files else _in_frame(data, version)
    earlier = [own for own in carried.decisions if own.label in settings.labels] if carried else []
    if carried is not None:
        is_old = [bool(line.stamp and line.stamp.data == carried.made_from != version()) for line in lines]
        lacking = _lacking(list(compress(lines, is_old)), carried.decisions)
        if not (lacking and settings.id_column):
            lines = [line for line, old in zip(lines, is_old, strict=True) if not old]
            advice = "Run apply again with every sheet, or scan with --id."
            warnings += [f"The cleaned data lacks {counted(lacking, 'decision')}. {advice}"] * bool(lacking)

    def find(wanted: pa.Table) -> Iterable[Found]:
        look = partial(find_in_store, settings.labels, settings.id_column)
        return map_stores(look, wanted) if map_stores else [look(store, wanted) for store in opened.stores]

    types = dict.fromkeys(settings.labels, label_type)
    matcher = Matcher(opened.files, settings.labels, version, find, settings.id_column is not None, label_types=types)
    decisions, more = matcher.decisions(lines, earlier)
    return decisions, warnings + more


def _lacking(lines: list[Line], carried: list[Decision]) -> int:
    """At least how many decisions of sheets on the data before cleaning are not among the carried ones."""

    def kind_typed(line: Line) -> str:
        actions = meanings(line.decision or KEEP, ClassFinder([line["given_label"]]))
        if not actions or (actions[0][0] == ACCEPT and line["predicted_label"] != line["given_label"]):
            return "changed"
        return actions[0][0] if actions[0][0] in (REMOVE, UNSURE) else KEEP

    typed = {(line["source"], line["row"], line["label"], line["removed"]): line for line in lines if line.decided}
    known = Counter(REMOVE if own.truth is None else "changed" if own.was_wrong else KEEP for own in carried)
    return (Counter(kind for kind in map(kind_typed, typed.values()) if kind != UNSURE) - known).total()


def carried_out(decisions: Sequence[Decision], leaving: Array) -> list[Decision]:
    """One file's or frame's decisions as they hold for its cleaned copy, which lacks the sorted rows `leaving`."""

    def moved(own: Decision) -> Decision:
        if own.row is not None and own.row not in leaving:
            return replace(own, row=own.row - int(np.searchsorted(leaving, own.row)), action="keep", judged=None)
        return replace(own, row=None)

    return list(map(moved, decisions))


def _beside_files(files: Sequence[InputFile]) -> Carried | None:
    """From the change log, if these files are an unchanged output of `apply`."""
    filesystem, path = (stored := files[0].contents.reader.file).filesystem, stored.path
    # The log lies beside the file, or beside a folder that holds the files and their key=value folders.
    depth = files[0].source.count("/") + len(files[0].contents.constants) + 1
    paths = [path.rsplit("/", levels)[0] for levels in range(depth + 1)]
    if stored.is_on_the_web or not (
        heading := next(filter(None, (read_heading(filesystem, own) for own in paths)), None)
    ):
        return None
    outputs, decisions = {output["sha256"]: output for output in heading["outputs"]}, []
    if not any(output["confirmed"] or output.get("decisions") for output in outputs.values()):
        return None
    for file in files:
        if (output := outputs.get(sha256_of(filesystem, file.contents.reader.file.path))) is None:
            return None
        confirmed = [
            {"source": "", "label": label, "row": row, "action": "keep", "seen": "", "truth": ""}
            for label, rows in output["confirmed"].items()
            for row in rows
        ]
        records = msgspec.convert(output.get("decisions", confirmed), list[Decision])
        decisions += [replace(own, source=file.source) for own in records]
    return Carried(decisions, heading["data_version"])


def _in_frame(data: Any, version: Callable[[], str]) -> Carried | None:
    kept = data.attrs.get("distnoise", {}).get("carried") if isinstance(data, pd.DataFrame) else None
    if kept is None or kept["data_version"] != version():
        return None
    return Carried(msgspec.json.decode(kept["decisions"], type=list[Decision]), kept["made_from"])
