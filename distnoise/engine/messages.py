"""What the coordinator sends: facts that partitions remember, and requests that they answer.

An answer is a pure function of the partition's rows, the facts published so far and the request. Whatever else a
partition keeps is a cache, so any worker that is given the facts again can stand in for a lost one. Fields are plain
typed data and arrays, since sites accept nothing else. A message's tag is its class's name, which must be unique.
"""

from typing import TYPE_CHECKING, ClassVar, Generic

import msgspec

from distnoise.engine.replies import Reply
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import Encoding

if TYPE_CHECKING:
    import pyarrow as pa

    from distnoise.engine.data.partition import Partition
    from distnoise.engine.data.rows import Rows
    from distnoise.engine.verdicts import Verdicts

EVERY_TARGET = -1
FAMILIAR = -1


class Fact(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    is_learnt: ClassVar[bool] = True
    """Whether it holds for later batches too, and so is part of a saved model."""
    target: int = EVERY_TARGET
    """The label column that this concerns. `Job` fills it in."""


class Request(msgspec.Struct, Generic[Reply], frozen=True, tag=True, kw_only=True):
    stage: ClassVar[str]
    """Names the task on Dask's dashboard, and the step in the progress bar."""
    asks_listeners: ClassVar[bool] = False
    """Whether sites that add nothing to the sums are asked too. They release only `Flags` and `ByPlace`."""
    target: int = EVERY_TARGET

    def answer(self, partition: "Partition") -> Reply:
        """Runs beside the rows, and returns only what `replies` defines."""
        raise NotImplementedError


class Judge(Fact, frozen=True):
    """A method's last fact. Together with the earlier ones, it is all that is needed to give any row its verdict."""

    def verdicts(self, partition: "Partition", rows: "Rows") -> "Verdicts":
        """Judge one batch. A row's verdict must not depend on which other rows are in the batch."""
        raise NotImplementedError

    def reasons(self, partition: "Partition", rows: "Rows", other: Array) -> Array | str:
        """For each row, the evidence on the class `other` against its label, whatever the verdict. May be empty."""
        return ""


class Doubts(Fact, frozen=True):
    """Adds to a method's verdicts on one batch."""

    def add_to(self, verdicts: "Verdicts", partition: "Partition", encoded: "Rows") -> None:
        raise NotImplementedError


class Familiarity(Fact, frozen=True):
    """Tells the rows that are unlike those that a saved model learnt from. Nothing is fitted to them."""

    def causes(self, partition: "Partition", batch: "pa.Table", codes: Array, labels: Array) -> Array:
        """For each row FAMILIAR, or a number that says why it is not."""
        raise NotImplementedError

    def mark(self, verdicts: "Verdicts", partition: "Partition", causes: Array, labels: Array) -> None:
        raise NotImplementedError


class Agreed(Fact, frozen=True):
    """The encoding of columns and classes that all partitions share."""

    encoding: Encoding
    share: float = 1.0
    """The part of the drawn sample to learn from; under 1 where encoded rows are very wide."""


class View(Fact, frozen=True):
    """Makes a target number beyond the label columns' stand for one of them, seen without one feature column."""

    label: int
    without: int
    """Its position among the agreed columns."""
    as_group: bool
    """Whether the rows that share a value of that column must not vouch for each other."""
    share: float
    """The part of the sample to learn from."""

    def narrow(self, encoding: Encoding, target: int) -> Encoding:
        columns = [column for column in encoding.columns if column.name != encoding.columns[self.without].name]
        return Encoding(columns, [encoding.targets[self.label]] * (target + 1))


class FoldByRow(Fact, frozen=True):
    """Assign folds row by row: in this table, identical rows are separate observations and not duplicates."""


class LearntClasses(Fact, frozen=True):
    """Restrict the method to these classes, numbered in this order. Rows of other classes count as unlabelled."""

    numbers: Array


class Spared(Fact, frozen=True):
    """Classes whose rows are never relabelled or removed, each with the reason."""

    reasons: dict[int, str]
    review: bool = False
    """If true, the class's flagged rows are sent to review. If false, its rows cannot be judged at all."""
    still_flagged: bool = False
    """With `review`: the rows still count as flagged, and only their relabelling or removal is withheld."""
