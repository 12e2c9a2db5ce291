"""The summary's `duplicates`, from the register of copied rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distnoise.engine.data.store import Store
from distnoise.engine.job import Job
from distnoise.engine.judging.copies import RegisterCopies, condensed
from distnoise.models.kernel import Array
from distnoise.table.features.slicing import EMPTY

Entry = dict[str, Any]
LISTED_SETS, LISTED_ROWS = 100, 10


def about_copies(job: Job, register: pa.Table | None, stores: Sequence[Store]) -> Entry | None:
    """None where copies were not counted. A set is a row with its copies."""
    if register is None or not register.num_rows:
        return None
    (share,) = (fact.share for fact in job.facts if isinstance(fact, RegisterCopies))
    keys = register["key"].to_numpy()
    ordered = np.sort(keys)
    copied = np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]) | (register["rows"].to_numpy() > 1)
    register = condensed(register.filter(copied))
    entries = {name: register[name].to_numpy() for name in register.column_names}
    sets = np.unique(entries["key"], return_inverse=True)[1]
    pieces = [(piece, start) for store in stores for piece, start in zip(store.pieces, store.starts, strict=False)]
    starts = np.array([start for _, start in pieces])

    def place(entry: int) -> Entry:
        position = entries["position"][entry]
        piece, start = pieces[np.searchsorted(starts, position, "right") - 1]
        return {
            "source": piece.source,
            "row": int(position - start + piece.first_row),
            "rows": int(entries["rows"][entry]),
        }

    def differing(marks: Array, blank: int, names: list[str] | None = None) -> Entry:
        """The sets whose rows have several marks; listed are the earliest, with the first row of each mark."""
        marked = np.flatnonzero(marks != blank)
        marked = marked[np.argsort(entries["position"][marked])]
        kinds = np.unique(marks[marked], return_inverse=True)[1]
        firsts = marked[np.sort(np.unique(sets[marked] * len(marks) + kinds, return_index=True)[1])]
        is_mixed = np.bincount(sets[firsts], minlength=len(sets)) > 1
        firsts = firsts[is_mixed[sets[firsts]]]

        def listed(entry: int) -> Entry:
            alike = (sets == sets[entry]) & (marks == marks[entry])
            named = {} if names is None else {"slice": names[marks[entry]]}
            return place(entry) | {"rows": int(entries["rows"][alike].sum())} | named

        earliest = list(dict.fromkeys(sets[firsts].tolist()))[:LISTED_SETS]
        return {
            "sets": int(is_mixed.sum()),
            "rows": int(entries["rows"][is_mixed[sets]].sum()),
            "listed": [list(map(listed, firsts[sets[firsts] == own][:LISTED_ROWS])) for own in earliest],
        }

    about = {
        "match": "near" if job.encoding.copy_bins else "equal",
        "covered": share,
        "rows": int(entries["rows"].sum()),
        "sets": int(sets.max(initial=-1)) + 1,
        "conflicting": differing(entries["labels"], 0),
        "across_slices": {
            own.column: differing(entries[str(number)], EMPTY, [own.name_of(c, c) for c in range(own.n_cells)])
            for number, own in enumerate(job.slicings)
            if not own.is_ordered
        },
    }
    return about | {"findings": _sentences(about)}


def _sentences(about: Entry) -> list[str]:
    if not about["rows"]:
        return []
    alike = "equal or nearly equal" if about["match"] == "near" else "equal"
    sentences = [f"{about['rows']:,} rows are copies, in {_sets(about['sets'])} of {alike} rows"]
    if sets := about["conflicting"]["sets"]:
        sentences.append(f"The labels conflict in {_sets(sets)}")
    for column, own in about["across_slices"].items():
        if own["sets"]:
            names = " and ".join(row["slice"] for row in own["listed"][0][:2])
            sentences.append(f"More than one {column} occurs in {_sets(own['sets'])}, such as {names}")
    if about["covered"] < 1:
        sentences.append(f"That is among a random {100 * about['covered']:.2g}% of the table's distinct rows")
    return sentences


def _sets(count: int) -> str:
    return f"{count:,} set{'s' * (count != 1)}"
