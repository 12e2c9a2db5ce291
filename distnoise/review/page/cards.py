"""The rows that the page asks about, and what it shows of each."""

from typing import Any

import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import Place
from distnoise.errors import InputError, shortened
from distnoise.results.shown import as_texts, is_named_in, kind_of_label, text_columns, user_columns
from distnoise.results.summary import Summary
from distnoise.review.choices import classes_of, in_full
from distnoise.review.journal import Cells
from distnoise.review.numbers import NumberFinder, StoredNumbers
from distnoise.review.stamp import stamp_of
from distnoise.table import values
from distnoise.table.labels.kinds import EXPECTED, Numbers

LONGEST_TEXT = 20_000


class Cards:
    """One for each row of a scan's shortlist, by its position there."""

    def __init__(self, summary: Summary, shortlist: pa.Table) -> None:
        self._summary, self.shortlist = summary, shortlist
        identifier, cells = user_columns(summary, shortlist)
        self._identifier, self._cells = (
            {name: as_texts(column) for name, column in own.items()} for own in (identifier, cells)
        )
        self._texts = text_columns(cells)
        sources, labels = (
            as_texts(shortlist[name]) if name in shortlist.column_names else [default] * len(shortlist)
            for name, default in (("source", ""), ("label", summary["labels"][0]))
        )
        self.places: list[Place] = list(zip(sources, labels, shortlist["row"].to_pylist(), strict=True))
        self.classes = {label: classes_of(summary, label) for label in summary["labels"]}
        self.kinds = {label: kind_of_label(summary, label) for label in summary["labels"]}
        self._given, self._predicted = as_texts(shortlist["given_label"]), as_texts(shortlist["predicted_label"])
        sampled = np.flatnonzero(shortlist["sampled"].to_numpy())
        self.sample: list[int] = sampled[np.argsort(shortlist["_draw"].to_numpy()[sampled])].tolist()
        """In the order of their draws, so that the first few are a fair sample too."""

    def shown(self, number: int) -> dict[str, Any]:
        """Without the score, the action or whether it was sampled, any of which would sway the reviewer."""
        (source, label, row), reason = self.places[number], self._reason(number)
        cells = {name: shortened(column[number], LONGEST_TEXT) for name, column in self._cells.items()}
        telling = [name for name in cells if name not in self._texts and is_named_in(name, reason)]
        where = [source] * (len(self._summary.get("inputs", [])) > 1) + [f"row {row:,}"]
        return {
            "number": number,
            "where": [*where, *(f"{name} {column[number]}" for name, column in self._identifier.items())],
            "label": label,
            "noun": self.kinds[label].noun,
            "given": self._given[number],
            "suggested": self.suggested(number),
            "reason": reason,
            "texts": [(name, cells.pop(name)) for name in self._texts],
            "telling": [(name, cells.pop(name)) for name in telling],
            "cells": list(cells.items()),
        }

    def suggested(self, number: int) -> str | None:
        """The likeliest other class, also where the scan does not doubt the label."""
        if self._predicted[number] not in ("", self._given[number]):
            return self._predicted[number]
        if isinstance(kind := self.kinds[self.places[number][1]], Numbers):
            expected = self._cell(EXPECTED[0], number)
            like = values.plain(self.shortlist["given_label"].slice(number, 1))
            spelt = "" if expected is None else as_texts(kind.as_labels(np.array([expected]), like))[0]
            return None if spelt in ("", self._given[number]) else spelt
        classes, runner_up = self.classes[self.places[number][1]], self._cell("runner_up", number)
        others = [name for name in classes if name != self._given[number]]
        if runner_up is not None and runner_up >= 0 and classes[runner_up] in others:
            return str(classes[runner_up])
        return others[0] if len(others) == 1 else None

    def new_label(self, number: int, typed: str | None) -> str:
        """As the column spells it. Raises InputError if the column cannot have it."""
        label = self.places[number][1]
        if not isinstance(kind := self.kinds[label], Numbers):
            if typed is None or typed not in self.classes[label]:
                raise InputError(f"Choose one of the {kind.groups_noun}.")
            return typed
        finder = NumberFinder(StoredNumbers(self.shortlist["given_label"].type, kind), self._given[number])
        finder.require_clear(typed or "", self.suggested(number) or "")
        if not (found := finder.find(typed or "")):
            raise InputError("Type a number.")
        return found

    def line(self, number: int, word: str, new_label: str | None) -> Cells:
        """A decision as a sheet would have it."""
        source, label, row = self.places[number]
        stamp = stamp_of(self._summary, label, f"{self._summary['job']}/{len(self.sample)}")
        return {
            "source": source,
            "row": str(row),
            **dict(zip(["id"], (column[number] for column in self._identifier.values()), strict=False)),
            "label": label,
            "given_label": self._given[number],
            "decision": in_full(word, new_label, self.kinds[label]),
            "sampled": "yes" if number in self.sample else "no",
            "scan": str(stamp),
        }

    def _reason(self, number: int) -> str:
        return str(self._cell("reason", number) or self._cell("_evidence", number) or "")

    def _cell(self, column: str, number: int) -> Any:
        return self.shortlist[column][number].as_py() if column in self.shortlist.column_names else None
