"""From the lines of review sheets to decisions on the rows of one version of the data."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from distnoise.engine.data.decisions import Decision, Place
from distnoise.engine.data.store import Store
from distnoise.errors import InputError, folded_name, nearest
from distnoise.methods.columns.requests import MAX_CLASSES
from distnoise.results.shown import as_texts, counted
from distnoise.review.choices import (
    ACCEPT,
    CLASS_PREFIX,
    KEEP,
    REMOVE,
    ROW_SUFFIX,
    UNSURE,
    drop_down,
    meanings,
    without_prefix,
)
from distnoise.review.decisions import Line, label_of, place_of
from distnoise.review.numbers import NumberFinder, StoredNumbers
from distnoise.review.stamp import OF_NUMBERS, Files, label_digest
from distnoise.table import values
from distnoise.table.labels.kinds import Classes, Numbers
from distnoise.table.values import ClassFinder

MOST_SPELLINGS = 2 * MAX_CLASSES
"""A column with more holds numbers, and these are enough to show how it spells them."""
MANY_NUMBERS = 50
"""In a list made by hand, a new label may be any number if the column has more than this many."""


class Row(NamedTuple):
    place: Place
    given: str
    id: str


@dataclass
class Found:
    """The rows that the lines may mean, and every spelling of a label, by label column."""

    rows: list[pa.Table] = field(default_factory=list)
    """In Arrow, which a cluster's runner keeps off the scheduler."""
    spellings: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    dtypes: dict[str, pa.DataType] = field(default_factory=dict)


def find_rows(batches: Iterable[pa.Table], wanted: pa.Table) -> Found:
    """`batches` have `source`, `row`, `label`, `given_label` and perhaps `id`. `wanted` has rows and IDs."""
    found, ids = Found(), values.plain(wanted["id"].drop_null())
    for batch in batches:
        given = batch["given_label"].cast(pa.string()).fill_null("")
        pairs = pa.table({"label": batch["label"], "given": given})
        distinct = pairs.group_by(["label", "given"], use_threads=False).aggregate([])
        for label in distinct["label"].unique().to_pylist():
            spelt, found.dtypes[label] = found.spellings[label], batch["given_label"].type
            room = max(0, MOST_SPELLINGS - len(spelt))
            spelt.update(distinct["given"].filter(pc.equal(distinct["label"], label))[:room].to_pylist())
        meant = pc.is_in(batch["row"], values.plain(wanted["row"]))
        if (has_ids := "id" in batch.column_names) and len(ids):
            meant = pc.or_(meant, pc.is_in(pa.array(as_texts(batch["id"]), pa.string()), ids))
        own = batch.filter(meant)
        names = as_texts(own["id"]) if has_ids else [""] * own.num_rows
        cells = {name: own[name] for name in ("source", "label", "row")}
        found.rows += [pa.table(cells | {"given": given.filter(meant), "id": names})] if own.num_rows else []
    return found


def find_in_store(labels: Sequence[str], id_column: str | None, store: Store, wanted: pa.Table) -> Found:
    def batches() -> Iterator[pa.Table]:
        for number, piece in enumerate(store.pieces):
            for batch, positions in store.batches(number, list(dict.fromkeys(filter(None, [*labels, id_column])))):
                place = {"source": pa.repeat(piece.source, len(positions))}
                place["row"] = positions - store.starts[number] + piece.first_row
                place |= {} if id_column is None else {"id": values.plain(batch[id_column])}
                for label in labels:
                    own = {"label": pa.repeat(label, len(positions)), "given_label": values.plain(batch[label])}
                    yield pa.table(place | own)

    return find_rows(batches(), wanted)


@dataclass(frozen=True)
class _Finders:
    """For each label column, what finds the label that a reviewer means."""

    classes: dict[str, ClassFinder]
    numbers: dict[str, StoredNumbers]

    def of(self, label: str, given: str) -> ClassFinder:
        return NumberFinder(self.numbers[label], given) if label in self.numbers else self.classes[label]


class _Problems:
    """What is wrong with each line, so that a reviewer can correct them all in one go."""

    def __init__(self) -> None:
        self._found: list[tuple[Line, str]] = []

    @contextmanager
    def noted(self, line: Line) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not str(error).startswith(line.where):  # It is about the whole sheet.
                raise
            self._found.append((line, str(error).removeprefix(f"{line.where}: ")))

    def raise_all(self) -> None:
        if len(self._found) == 1:
            raise self._found[0][0].error(self._found[0][1])
        alike: dict[tuple[str, str], list[str]] = defaultdict(list)
        for line, problem in self._found:
            sheet, _, number = line.where.rpartition(" ")
            alike[sheet, problem.replace(f" for row {line['row'].strip()} ", " ")].append(number)
        listed = [f"{sheet}{'s' * (len(own) > 1)} {', '.join(own)}: {what}" for (sheet, what), own in alike.items()]
        if listed:
            raise InputError(f"{len(self._found):,} lines need correcting. {' '.join(listed)}")


@dataclass(frozen=True)
class Matcher:
    files: Files
    labels: Sequence[str]
    version: Callable[[], str]
    find: Callable[[pa.Table], Iterable[Found]]
    """Makes one pass over the data."""
    has_ids: bool
    classes: dict[str, list[str]] = field(default_factory=dict)
    """By label column, any that the data itself may lack, as at a site."""
    label_types: Mapping[str, str | None] = field(default_factory=dict)
    """By label column, where they are known."""
    unsure: set[Place] = field(default_factory=set)
    """Filled in by `decisions`: the labels that a reviewer looked at and left open."""

    def decisions(self, lines: Sequence[Line], earlier: Sequence[Decision] = ()) -> tuple[list[Decision], list[str]]:
        """The `earlier` decisions with those of the lines, and warnings. A line overrides an earlier decision."""
        gone = _removed(lines, earlier, self.labels)
        lines = [line for line in lines if line.decided and not (line.earlier and line["removed"])]
        if not lines and not earlier:
            return gone, []
        version = self.version() if any(line.stamp for line in lines) else ""
        problems, keyed = _Problems(), []
        for line in lines:
            with problems.noted(line):
                keyed.append((line, self._key(line, version)))
        by_key, finders = self._look_up([*(key for _, key in keyed), *(own.place for own in earlier)], lines)
        decisions = {own.place: _respelt(own, by_key[own.place], finders) for own in earlier if own.row is not None}
        typed: dict[Place, Line] = {}
        lost = 0
        for line, key in keyed:
            with problems.noted(line):
                rows, by_id = by_key[key], len(key) == 2
                if len(rows) > 1:
                    raise line.error(f"{len(rows):,} rows now have this ID, so the decision cannot follow it.")
                if not rows and not by_id:
                    raise line.error(f"the scan has no row {line['row'].strip()}.")
                classes = finders.of(rows[0].place[1], rows[0].given) if rows else ClassFinder([])
                if rows and meanings(line.decision, classes) == [(UNSURE, None)]:
                    self.unsure.add(rows[0].place)
                    continue
                if not rows or (decision := _decide(line, rows[0], classes, by_id)) is None:
                    lost += 1
                    continue
                before, place = decisions.get(decision.place, decision), decision.place
                if place in typed and before.truth != decision.truth:
                    raise line.error(f"row {place[2]} has another decision in {typed[place].where}. Keep one of them.")
                typed[place] = line
                decisions[place] = replace(
                    decision,
                    seen=before.seen or decision.seen,
                    sample=before.sample or decision.sample,
                    judged=before.judged,
                )
        problems.raise_all()
        self.unsure.difference_update(decisions)
        warning = f"{counted(lost, 'decision')} could not be followed: no row has that ID and label any more."
        return [*(decisions[place] for place in sorted(decisions)), *gone], [warning] * bool(lost)

    def _key(self, line: Line, version: str) -> tuple[str | int, ...]:
        """A row's place, or in another version of the data its label column and ID."""
        by_row = line.stamp.data == version if line.stamp else bool(line["row"].strip())
        if by_row or not (line.stamp or line["id"]):
            return place_of(line, self.files, self.labels)
        if not (self.has_ids and line["id"]):
            raise InputError(
                f"{line.sheet} belongs to another version of the data, so its row numbers may mean other rows. "
                "Decisions follow their rows if both scans have the same --id."
            )
        return label_of(line, self.labels), line["id"]

    def _look_up(
        self, keys: list[tuple[str | int, ...]], lines: Sequence[Line]
    ) -> tuple[dict[tuple[str | int, ...], list[Row]], _Finders]:
        rows, ids = ([key[-1] if len(key) == length else None for key in keys] for length in (3, 2))
        by_key: dict[tuple[str | int, ...], list[Row]] = defaultdict(list)
        spellings: dict[str, set[str]] = {label: set() for label in self.labels}
        dtypes: dict[str, pa.DataType] = {}
        for found in self.find(pa.table({"row": pa.array(rows, pa.int64()), "id": pa.array(ids, pa.string())})):
            for own in (own for table in found.rows for own in table.to_pylist()):
                row = Row((own["source"], own["label"], own["row"]), own["given"], own["id"])
                by_key[row.place].append(row)
                by_key[row.place[1], row.id].append(row)
            for label, spelt in found.spellings.items():
                spellings[label] |= spelt
            dtypes |= found.dtypes
        classes = {label: ClassFinder([*self.classes.get(label, []), *sorted(own)]) for label, own in spellings.items()}
        numeric = (label for label in dtypes if self._holds_numbers(label, spellings[label], lines))
        return by_key, _Finders(classes, {own: StoredNumbers.of(dtypes[own], spellings[own]) for own in numeric})

    def _holds_numbers(self, label: str, spellings: set[str], lines: Sequence[Line]) -> bool:
        if (known := self.label_types.get(label)) is not None:
            return known == Numbers().name
        if stamped := {line.stamp.label for line in lines if line.stamp}:
            return label_digest(label) + OF_NUMBERS in stamped
        numbers = values.numbers(pa.array(list(spellings), pa.string()))
        return bool(np.isfinite(numbers).sum() > max(MANY_NUMBERS, len(numbers) / 2))


def _removed(lines: Sequence[Line], earlier: Sequence[Decision], labels: Sequence[str]) -> list[Decision]:
    """The decisions on rows that `apply` has removed, once each, in however many sheets they are listed."""
    by_sheet: dict[str, Counter[Decision]] = defaultdict(Counter)
    for line in (line for line in lines if line.earlier and line["removed"]):
        try:
            by_sheet[line.sheet][msgspec.json.decode(line["removed"], type=Decision)] += 1
        except msgspec.MsgspecError:
            raise line.error("the cell `removed` was edited.") from None
    gone = Counter(replace(own, source="") for own in earlier if own.row is None)
    for listed in by_sheet.values():
        gone |= listed
    return [own for own in gone.elements() if own.label in labels]


def _respelt(decision: Decision, rows: list[Row], finders: _Finders) -> Decision:
    """With the classes as they are named here. A change log of format 1 names none, and only confirms the row."""
    classes = finders.of(decision.label, rows[0].given if rows else decision.seen)
    truth = decision.truth if decision.truth != "" or not rows else rows[0].given
    return replace(
        decision, seen=classes.find(decision.seen) or decision.seen, truth=truth and (classes.find(truth) or truth)
    )


def _decide(line: Line, row: Row, classes: ClassFinder, by_id: bool) -> Decision | None:
    """None if the row has got yet another label since the reviewer saw it."""
    (source, label, number), given = row.place, classes.find(row.given) or ""
    seen = classes.find(line["given_label"]) or (
        line["given_label"].strip() if line.earlier or (by_id and "given_label" in line.cells) else given
    )
    truth = _truth(line, seen, classes) if line.decision else given
    if seen != given and not ((by_id or line.earlier) and truth == given):
        if by_id:
            return None
        raise line.error(
            f"row {number} is labelled {row.given!r} in the data, not {line['given_label']!r}. "
            "Sort all columns of the sheet together, and put new labels under `decision`."
        )
    action = REMOVE if truth is None else KEEP if truth == given else "relabel"
    return Decision(
        source=source,
        label=label,
        row=number,
        action=action,
        seen=seen,
        truth=truth,
        sample=line.sample,
        skimmed=line.skimmed,
        id=row.id,
    )


def _truth(line: Line, seen: str, classes: ClassFinder) -> str | None:
    row = line["row"].strip()
    meant, noun = meanings(line.decision, classes), Classes.noun
    if isinstance(classes, NumberFinder):
        noun = Numbers.noun
        try:
            classes.require_clear(without_prefix(line.decision).strip(), line["predicted_label"] * line.is_typed)
        except InputError as error:
            raise line.error(f"the decision {error}") from None
    if meant == [(ACCEPT, None)]:
        return _suggested(line, seen, classes)
    distinct = {seen if action == KEEP else name for action, name in meant}
    if not distinct:
        choices = drop_down(list(classes.names.values()))
        if folded_name(line.decision) in ("yes", "y", "no", "n", "ok", "x"):
            raise line.error(
                f"the decision {line.decision!r} for row {row} could mean either label. "
                "Write keep for given_label, or accept for predicted_label."
            )
        hint = "Save the sheet as xlsx or UTF-8." if "\ufffd" in line.decision else nearest(line.decision, choices)
        raise line.error(
            f"the decision {line.decision!r} for row {row} is not keep, accept, remove, unsure or a {noun}. {hint}"
        )
    if len(distinct) > 1:
        word = folded_name(line.decision)
        raise line.error(
            f"the decision for row {row} is unclear, as {word!r} is also a class. "
            f"Write {word + ROW_SUFFIX!r} or {CLASS_PREFIX + word!r}."
        )
    return distinct.pop()


def _suggested(line: Line, seen: str, classes: ClassFinder) -> str | None:
    """What the sheet itself suggests, which is what the reviewer saw."""
    suggested = classes.find(line["predicted_label"])
    if line["action"] == REMOVE and suggested in (None, seen):
        return None
    if suggested is None:
        raise line.error("there is no predicted_label to accept. Write the new label.")
    return suggested


def at_places(verdicts: pa.Table, rows: Sequence[int]) -> Iterator[tuple[int, Place]]:
    """The position and place of each verdict on one of these row numbers, in whichever file."""
    positions = np.flatnonzero(np.isin(verdicts["row"].to_numpy(), rows))
    found = verdicts.select(["source", "label", "row"]).take(positions)
    places = zip(*(column.to_pylist() for column in found.columns), strict=True)
    return zip(positions.tolist(), places, strict=True)
