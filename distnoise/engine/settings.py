"""What a user decides about a job, apart from the method."""

import msgspec

from distnoise.table.labels.forms import LabelForm

SAMPLE_ROWS = 600_000
SAMPLE_CELLS = 40_000_000
PROBABILITIES = "distnoise: probability of "
"""Prefix of the columns under which a user's own probabilities travel beside the rows."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    labels: list[str]
    id_column: str | None = None
    group: str | None = None
    trusted: str | None = None
    """The column that marks the rows whose labels are known to be right."""
    ignore: list[str] = []
    by: list[str] = []
    """The columns that say who, when or where a label was made."""
    seed: int = 0
    sample_rows: int = SAMPLE_ROWS
    """Methods learn from at most about this many rows in all; the others are streamed through their models."""
    site: str = ""
    min_rows: int = 1
    """The fewest rows that a rule or sum may rest on. Only a site's policy raises it."""
    min_leaf: int = 1
    """The fewest rows in a leaf of a tree that leaves the partition. Only a site's policy raises it."""
    text_columns: list[str] | None = None
    """The only columns that may be read as free text; None allows all."""
    differs: list[str] = []
    """The columns in which a site's owner knows that it differs from other sites."""
    label_form: LabelForm | None = None
    """How the table stores `labels`, unless they are plain columns of it."""
    annotator: str | None = None
    item: str | None = None
    """Rows with one value here are votes on one thing."""
    labels_are_votes: bool = False
    """Whether each label column holds one annotator's votes."""

    @property
    def _named(self) -> tuple[str | None, ...]:
        return *self.labels, self.id_column, self.group, self.annotator, self.item, *self.by

    @property
    def only_shown(self) -> list[str]:
        """The ignored columns that play no other part. At most, a reviewer sees them."""
        return [name for name in self.ignore if name not in self._named]

    def is_feature(self, column: str) -> bool:
        named = (*self._named, self.trusted, *self.ignore)
        return column not in named and not column.startswith(PROBABILITIES)
