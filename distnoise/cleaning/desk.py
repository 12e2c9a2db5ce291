"""A review in progress: which row comes next, what the decisions so far show, and the cleaned file at the end."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import locket  # type: ignore[import-untyped]
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.cleaning.accepting import Acceptance
from distnoise.cleaning.apply import OpenedScan, apply, open_scan_folder, reviewed
from distnoise.cleaning.preview import preview, rows_of, scanned_files
from distnoise.engine.data.decisions import Place
from distnoise.engine.judging.review import is_reference
from distnoise.errors import DistnoiseError, InputError
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.results.folder import JOURNAL, SHEET, SHORTLIST
from distnoise.results.shown import NARROW_WIDTH, counted, noise_range
from distnoise.review.choices import ACCEPT, KEEP, REMOVE, UNSURE
from distnoise.review.journal import Cells, read_journal, write_journal
from distnoise.review.matching import at_places
from distnoise.review.page.cards import Cards
from distnoise.review.page.similar import SimilarRows
from distnoise.review.stamp import data_version, input_files
from distnoise.table.piece import cells_per_row
from distnoise.table.sources.files import InputFile
from distnoise.table.storage.locations import is_local, locate
from distnoise.table.storage.stored_file import COMPRESSED_SUFFIX

COMPARED_ROWS, COMPARED_CELLS = 30_000, 3_000_000
"""Similar rows are sought among about this many, so that finding them takes no time that one notices."""
WORTH_A_DECISION = 0.2
"""A row is worth a look if `apply` would otherwise get it wrong with this probability."""
LOCK = ".review.lock"


@contextmanager
def open_desk(
    folder: str, out: str | None, data: Sequence[str], storage_options: dict[str, Any] | None
) -> Iterator["Desk"]:
    filesystem, path = locate(folder, storage_options)
    if not is_local(filesystem):
        raise InputError("The page saves each decision to disk. Copy the scan's folder to this machine.")
    scan = open_scan_folder(path, storage_options)
    if not Path(path, SHORTLIST).is_file():
        raise InputError(f"{folder} was written before there was a review page. Scan again, or use its {SHEET}.")
    lock = locket.lock_file(Path(path, LOCK), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise InputError(f"{folder} is already being reviewed. Open that page's address in another tab.") from None
    try:
        yield Desk(scan, Path(path), out, data)
    finally:
        lock.release()


class Desk:
    """`opening`, `decide` and `undo` are quick, and are called one at a time. The rest may run in any thread."""

    def __init__(self, scan: OpenedScan, folder: Path, out: str | None, data: Sequence[str]) -> None:
        self._scan, self._folder, self._data = scan, folder, data
        self._out = out or str(folder.with_name(_cleaned_name(scan, folder)))
        self._cards = Cards(scan.summary, pq.read_table(folder / SHORTLIST, use_threads=False))
        self._numbers = {place: number for number, place in enumerate(self._cards.places)}
        journal = folder / JOURNAL
        self._lines = read_journal(journal.read_bytes(), str(journal)) if journal.exists() else []
        self._elsewhere: set[Place] = set()
        self._suspects = list(range(len(self._cards.places)))
        self._sheet_seen: object = ()
        self._needed: list[pa.Table] = []
        self._measured_at: object = None
        self._standing: dict[str, Any] = {}
        self._compared: tuple[SimilarRows, dict[tuple[str, int], int]] | None = None
        self._measuring, self._reading = threading.Lock(), threading.Lock()
        self.standing()

    def opening(self) -> dict[str, Any]:
        inputs = [file.source for file in input_files(self._scan.summary)]
        title = inputs[0] if len(inputs) == 1 else self._folder.name
        return {"title": title, "classes": self._cards.classes, "out": inputs and self._out} | self._next()

    def decide(self, number: int, word: str, new_label: str | None) -> dict[str, Any]:
        place = self._place(number)
        if place in self._decided():
            return self._next() | {"saved": False}
        new_label = self._cards.suggested(number) if word == ACCEPT else new_label
        if word not in (KEEP, REMOVE, UNSURE):
            new_label = self._cards.new_label(number, new_label)
        self._save([*self._lines, self._cards.line(number, word, new_label)])
        return self._next() | {"saved": True}

    def undo(self, number: int | None) -> dict[str, Any]:
        """Take back the decision on this card, or else the latest, and ask about its row again."""
        if number is None and not self._lines:
            raise InputError("There is nothing to undo.")
        place = _place_of(self._lines[-1]) if number is None else self._place(number)
        self._save([line for line in self._lines if _place_of(line) != place])
        return self._next(self._numbers.get(place))

    def standing(self) -> dict[str, Any]:
        """What all the decisions show, as `apply` would work it out. It also puts the suspects in order."""
        with self._measuring:
            lines, sheet = self._lines, self._folder / SHEET
            saved = sheet.exists() and sheet.stat().st_mtime_ns
            if self._measured_at != (lines, saved):
                if saved != self._sheet_seen:
                    self._needed, self._sheet_seen = self._needed_verdicts(), saved
                acceptance, about = self._reviewed(replace(self._scan, verdicts=lambda: iter(self._needed)))
                in_sheets = acceptance.by_place.keys() | acceptance.unsure
                # A line that was undone meanwhile may still have been read.
                self._elsewhere = in_sheets - {_place_of(line) for line in (*lines, *self._lines)}
                self._standing, self._measured_at = self._summed_up(acceptance, about), (lines, saved)
            return self._standing

    def similar(self, number: int) -> list[dict[str, str]]:
        source, label, row = self._place(number)
        with self._reading:
            self._compared = self._compared or self._rows_to_compare()
        rows, positions = self._compared
        return rows.to(positions[source, row], label)

    def changes(self) -> bytes:
        return preview(self._scan, self._files(), None, "safe")[0]

    def write(self) -> dict[str, Any]:
        self._files()
        with self._measuring:
            done: dict[str, Any] = apply(self._folder, self._out, None, self._scan.storage_options, data=self._data)
        return done

    def _files(self) -> list[InputFile]:
        if open_scan_folder(str(self._folder), None).summary["job"] != self._scan.summary["job"]:
            raise DistnoiseError(f"{self._folder} now holds another scan. Start `distnoise review` again.")
        return scanned_files(self._scan, self._data)

    def _place(self, number: int) -> Place:
        if not 0 <= number < len(self._cards.places):
            raise InputError("There is no such row.")
        return self._cards.places[number]

    def _save(self, lines: list[Cells]) -> None:
        write_journal(self._folder / JOURNAL, lines)
        self._lines = lines

    def _decided(self) -> set[Place]:
        return self._elsewhere | set(map(_place_of, self._lines))

    def _next(self, number: int | None = None) -> dict[str, Any]:
        """The sample, which teaches most, and then the likeliest errors."""
        decided = self._decided()
        waiting = (own for own in (*self._cards.sample, *self._suspects) if self._cards.places[own] not in decided)
        number = next(waiting, None) if number is None else number
        return {"card": None if number is None else self._cards.shown(number), "decided": len(decided)}

    def _reviewed(self, scan: OpenedScan) -> tuple[Acceptance, dict[str, Any]]:
        summary = scan.summary
        return reviewed(scan, None, "safe", lambda: summary.get("data_version") or data_version(input_files(summary)))

    def _needed_verdicts(self) -> list[pa.Table]:
        """Those that a calibration rests on, so that no decision costs a pass over all of them."""
        acceptance, summary = self._reviewed(self._scan)[0], self._scan.summary
        rows = [row for _, _, row in (*self._cards.places, *acceptance.by_place, *acceptance.unsure)]

        def needed(batch: pa.Table) -> pa.Table:
            source, numbers = batch["source"][0].as_py(), batch["row"].to_numpy()
            stands_for_all = is_reference(source, numbers, summary["rows"] * len(summary["labels"]))
            return batch.filter(np.isin(numbers, rows) | stands_for_all)

        return list(filter(len, map(needed, self._scan.verdicts())))

    def _summed_up(self, acceptance: Acceptance, about: dict[str, Any]) -> dict[str, Any]:
        cards, verdicts = self._cards, pa.concat_tables(self._needed)
        found = {place: at for at, place in at_places(verdicts, [row for _, _, row in cards.places])}
        verdicts = acceptance.revised(verdicts.take(np.array([found[place] for place in cards.places], int)))
        scores = np.nan_to_num(verdicts["noise_score"].to_numpy())
        if acceptance.calibration is not None and "review_priority" not in cards.shortlist.column_names:
            self._suspects = np.argsort(-scores, kind="stable").tolist()

        decided, measured = self._decided(), about["measured"]
        is_open = np.array([place not in decided for place in cards.places], bool)
        mistaken = np.where(np.isin(verdicts["action"].to_numpy(), ("relabel", REMOVE)), 1 - scores, scores)
        rate = measured["noise_rate"] if measured and measured["calibrated"] else None
        bounds = [rate["low"], rate["high"]] if rate else self._scan.summary["noise_rate_range"]
        settled = rate is not None and (rate["high"] - rate["low"] <= NARROW_WIDTH or not is_open[cards.sample].any())
        return {
            "range": noise_range({"noise_rate_range": bounds}),
            "bounds": bounds,
            "first_bounds": self._scan.summary["noise_rate_range"],
            "advice": _advice(rate is not None, settled, int(np.sum(is_open & (mistaken > WORTH_A_DECISION)))),
            "settled": settled,
            "warnings": about["warnings"],
        }

    def _rows_to_compare(self) -> tuple[SimilarRows, dict[tuple[str, int], int]]:
        summary, files = self._scan.summary, self._files()
        first = next(batch for file in files for piece in file.pieces for batch in piece.batches())
        share = min(COMPARED_ROWS, COMPARED_CELLS / cells_per_row(first)) / summary["rows"]

        def wanted(source: str, rows: Array) -> Array:
            listed = [row for own, _, row in self._cards.places if own == source]
            chosen: Array = np.isin(rows, listed) | (hashing.uniform(rows, "similar", source) < share)
            return chosen

        batches = list(rows_of(summary, files, wanted))
        places = [(source, row) for source, rows, _ in batches for row in rows.tolist()]
        roles = [summary.get(f"{role}_column") for role in ("id", "group", "trusted", "annotator", "item")]
        roles += summary.get("by_columns", [])
        no_features = {*summary["labels"], *roles, *summary["ignored_columns"], *summary.get("ignore", [])}
        table = pa.concat_tables(batch for _, _, batch in batches)
        rows = SimilarRows(table, [name for name in table.column_names if name not in no_features])
        return rows, {place: position for position, place in enumerate(places)}


def _place_of(line: Cells) -> Place:
    return line["source"], line["label"], int(line["row"])


def _advice(measured: bool, settled: bool, worthwhile: int) -> str:
    if not settled:
        return "Measured by your decisions. More will narrow it." if measured else "A guess. Your decisions measure it."
    if not worthwhile:
        return "More decisions would add little. You can write the cleaned file."
    return f"More decisions would add little to this estimate. {counted(worthwhile, 'listed row')} could still use one."


def _cleaned_name(scan: OpenedScan, folder: Path) -> str:
    """A lone file keeps its endings, and several go into a folder."""
    sources = [file.source for file in input_files(scan.summary)]
    if len(sources) != 1 or "/" in sources[0]:
        return f"{folder.name}-clean"
    stem = Path(COMPRESSED_SUFFIX.sub("", sources[0])).stem
    return f"{stem}-clean{sources[0].removeprefix(stem)}"
