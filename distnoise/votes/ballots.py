"""The pass that gathers every vote, with what the features say of its row."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.judging.delivery import Destination, id_verdict_name
from distnoise.engine.messages import EVERY_TARGET, Judge
from distnoise.engine.runners.base import OwnDataRunner
from distnoise.engine.settings import Settings
from distnoise.engine.verdicts import CONFIRMED, CORRECTED, KEEP, KNOWN, TRUSTED, Verdicts
from distnoise.errors import InputError
from distnoise.methods.committee.judge import CommitteeJudge
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.models.kernel import Array
from distnoise.table import values

LABEL, ROW_ID, FOLD_KEY, PROBABILITY = (f"distnoise: {name}" for name in ("label", "id", "key", "class "))


def as_committee_saw(partition: Partition, facts: int) -> Partition:
    """The partition as it was after the first `facts`, when the committee had learnt."""
    return replace(partition, published=partition.published[:facts], target=0)


class Gathering(Judge, frozen=True):
    """Judges nothing. Its columns are what the vote model needs of each row."""

    committee_facts: int
    """0 if the features say nothing."""

    def verdicts(self, partition: Partition, rows: Rows) -> Verdicts:
        columns = {LABEL: rows.labels, ROW_ID: rows.ids, FOLD_KEY: rows.keys}
        if self.committee_facts and partition.target == 0:
            seen = as_committee_saw(partition, self.committee_facts)
            model = seen.fact(CommitteeJudge).model
            blocks = in_blocks(seen.for_method(rows), seen.n_classes, at_least=seen.threads)
            parts = seen.map(lambda own: model.true_class(all_evidence(seen, own, first_votes(seen, own))), blocks)
            columns |= {PROBABILITY + name: own for name, own in zip(seen.classes, np.hstack(parts), strict=True)}
        scores, actions, reasons = (np.full(len(rows), value) for value in (0.5, KEEP, ""))
        return Verdicts(rows.labels.clip(0), scores, scores > 1, actions, reasons.astype(object), columns)


@dataclass(frozen=True)
class Ballots:
    """The whole input in its order. Items and annotators are numbered as they first appear."""

    ids: Array
    items: Array
    """By row."""
    labels: Array
    """(rows, label columns), negative where there is no vote."""
    annotators: Array
    """(rows, label columns). Votes that name no annotator have the number after the last name's."""
    annotator_names: list[str]
    places: pa.Table
    """By item: its `item` as the table has it, and the `source` and `row` where it first appears."""
    from_features: Array | None
    """(classes, items)."""
    known: Array
    """By item: the class that decisions or trusted votes give it, or -1."""
    decided: Array
    """(rows, label columns): whether a reviewer decided the vote."""


def gather_ballots(job: Job, settings: Settings, committee_facts: int) -> Ballots:
    assert isinstance(job.runner, OwnDataRunner)
    replace(job, target=EVERY_TARGET).publish(Gathering(committee_facts))
    job.progress("gather votes", None)
    job.stages.append("gather votes")
    table = job.runner.judge(job.facts, Destination(keep=True), lambda _: None).verdicts()
    width, classes = len(settings.labels), job.encoding.targets[0].classes
    by_row = table if width == 1 else table.take(np.arange(0, table.num_rows, width))

    def named(column: str | None) -> pa.Array:
        return pa.nulls(by_row.num_rows) if column is None else values.plain(by_row[id_verdict_name(column)])

    items = _numbered(values.texts(named(settings.item)))
    # A row that names no item is an item of its own.
    items[items < 0] = items.max() + 1 + np.arange(np.sum(items < 0))
    first_rows = np.unique(items, return_index=True)[1]
    places = by_row.select([name for name in ("source", "row") if name in by_row.column_names])
    places = places.add_column(0, "item", named(settings.id_column if settings.item is None else settings.item))

    if settings.labels_are_votes:
        annotators, names = np.broadcast_to(np.arange(width), (len(items), width)), settings.labels
    else:
        annotators, names = _annotators(values.texts(named(settings.annotator)))
    from_features = None
    if committee_facts:
        _require_whole_items(by_row[FOLD_KEY].to_numpy(), items, first_rows)
        from_features = _mean_probabilities(by_row, items, classes)
    labels, known = table[LABEL].to_numpy().reshape(-1, width), _known_classes(table, items.repeat(width), classes)
    ids = by_row[ROW_ID].to_numpy()
    decided = pc.is_in(table["reason"], pa.array([CONFIRMED, CORRECTED])).to_numpy().reshape(-1, width)
    return Ballots(ids, items, labels, annotators, names, places.take(first_rows), from_features, known, decided)


def _numbered(text: pa.Array) -> Array:
    """Each cell's place among the distinct ones, or -1."""
    numbers: Array = text.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)
    return numbers


def _annotators(text: pa.Array) -> tuple[Array, list[str]]:
    """Names that differ only in case or spaces are one person's."""
    numbers = _numbered(values.spelling_key(text))
    distinct, first_rows = np.unique(numbers, return_index=True)
    names = pc.utf8_trim_whitespace(text.take(first_rows[distinct >= 0])).to_pylist()
    return np.where(numbers < 0, len(names), numbers)[:, None], names


def _require_whole_items(keys: Array, items: Array, first_rows: Array) -> None:
    if (keys != keys[first_rows][items]).any():
        raise InputError(
            "Some item's votes lie in several groups, so they would vouch for each other. "
            "Name a --group column that has one value for each item, or leave --group out."
        )


def _mean_probabilities(by_row: pa.Table, items: Array, classes: list[str]) -> Array:
    """The features say nothing for or against a class that was too small to learn."""
    means, rows = np.full((len(classes), items.max() + 1), 1 / len(classes)), np.bincount(items)
    for number, name in enumerate(classes):
        if PROBABILITY + name in by_row.column_names:
            means[number] = np.bincount(items, by_row[PROBABILITY + name].to_numpy()) / rows
    return means


def _known_classes(table: pa.Table, items: Array, classes: list[str]) -> Array:
    """Decisions outrank trusted votes. Where those of one rank are tied, the item stays open."""
    is_known = pc.and_(
        pc.is_in(table["reason"], pa.array(KNOWN)), pc.is_in(table["action"], pa.array(["keep", "relabel"]))
    )
    known = np.full(items.max() + 1, -1)
    settled, items = table.filter(is_known), items[is_known.to_numpy()]
    trusted = pc.equal(settled["reason"], TRUSTED).to_numpy()
    decided = values.class_positions(values.plain(settled["predicted_label"]), classes)
    truth = np.where(trusted, settled[LABEL].to_numpy(), decided)
    weights = np.where(trusted, 1, len(items) + 1) * (truth >= 0)
    distinct, place = np.unique(items, return_inverse=True)
    support = np.zeros((len(classes), len(distinct)), np.int64)
    np.add.at(support, (truth.clip(0), place), weights)
    known[distinct] = np.where((support == support.max(axis=0)).sum(axis=0) == 1, support.argmax(axis=0), -1)
    return known
