"""Labels that are known: those that a reviewer decided, and those that a column marks as trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.errors import InputError
from distnoise.models.kernel import Array
from distnoise.table import values

TRUE, FALSE = ["true", "t", "yes", "y", "x", "1", "1.0"], ["false", "f", "no", "n", "0", "0.0"]
Place = tuple[str, str, int]
"""Source, label column and row."""


class Judged(NamedTuple):
    """What a scan made of the label that a reviewer saw. See `Evidence`."""

    lean: float
    random_odds: float | None
    flagged: bool
    runner_up: int
    region: int


def sample_sizes(sample: str) -> tuple[int, int]:
    """How many rows a `Decision.sample` drew, and from how many. The second is 0 if the sheet did not say."""
    drawn, _, population = sample.rpartition("/")[2].partition("of")
    return int(drawn), int(population or 0)


class Decision(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    source: str
    label: str
    """The label column."""
    row: int | None
    """None once `apply` has removed the row. The decision still tells how often labels like it are wrong."""
    action: str
    """What is left to do: keep, relabel or remove."""
    seen: str
    """The label that the reviewer saw, which `apply` may have corrected since. Empty if there was none."""
    truth: str | None
    """None for a row that is to be removed."""
    sample: str = ""
    """If the row was drawn at random: the scan that drew it, and how many of how many rows: `JOB/100of5000`."""
    skimmed: bool = False
    """Whether the reviewer passed over the rows around it, so that being decided says something of its label."""
    id: str = ""
    judged: Judged | None = None

    @property
    def place(self) -> Place:
        return self.source, self.label, -1 if self.row is None else self.row

    @property
    def was_wrong(self) -> bool:
        return self.truth != self.seen


def decision_table(decisions: Sequence[Decision], positions: Sequence[int]) -> pa.Table:
    """As an Arrow table, which a cluster's runner keeps off the scheduler like any rows."""
    names = ("label", "action", "seen", "truth")
    columns = {name: pa.array([getattr(own, name) for own in decisions], pa.string()) for name in names}
    return pa.table({"position": pa.array(positions, pa.int64()), **columns})


def decided_among(table: pa.Table | None, column: str, positions: Array) -> tuple[Array, pa.Table]:
    """Which of the ascending `positions` have a decision on this label column, and those decisions."""
    table = decision_table([], []) if table is None else table
    own = np.isin(table["position"].to_numpy(), positions) & (table["label"].to_numpy() == column)
    return np.searchsorted(positions, table["position"].to_numpy()[own]), table.filter(own)


def trusted_rows(table: pa.Table, column: str | None) -> Array:
    if column is None:
        return np.zeros(table.num_rows, bool)
    marks = values.positions_in(values.plain(table[column]), values.spelling_keys(TRUE + FALSE))
    if (marks < -1).any():
        raise InputError(f"The --trusted column {column!r} may hold only true or false, yes or no, 1 or 0, or nothing.")
    trusted: Array = (marks >= 0) & (marks < len(TRUE))
    return trusted
