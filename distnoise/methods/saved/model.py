"""A saved model: the facts that a scan published, which are rules, weights and counts, and never rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Self, TypeVar

import msgspec

from distnoise.engine import catalogue, packing
from distnoise.engine.data.inputs import column_meant
from distnoise.engine.messages import Agreed, Fact
from distnoise.errors import InputError, listing, nearest
from distnoise.table.features.encoding import Column, Encoding, NumberColumn
from distnoise.table.labels.forms import LabelForm

FORMAT_VERSION = 1
MOST_BYTES = 4 << 30
_MARK = b"distnoise model\n"
_HOMES_OF_FACTS = (
    "distnoise.methods.committee.method",
    "distnoise.methods.committee.second_opinion",
    "distnoise.methods.committee.numbers.learning",
)
AnyFact = TypeVar("AnyFact", bound=Fact)


class Provenance(Fact, frozen=True):
    """The scan that a model comes from, and how that read its table."""

    job: str
    seed: int
    """It decides each row's fold, and so which trees have not seen it."""
    label_form: LabelForm | None = None
    group: str | None = None
    embed: str | None = None
    probability_classes: list[str] = msgspec.field(default_factory=list)
    margin: float = 0.0
    """If decisions calibrated the scan: how far its noise rate may be off."""


@dataclass(frozen=True)
class SavedModel:
    facts: Sequence[Fact]

    @classmethod
    def of(cls, published: Sequence[Fact], provenance: Provenance) -> Self:
        agreed = [fact for fact in published if isinstance(fact, Agreed)][-1]
        return cls([provenance, agreed, *(own for own in published if own.is_learnt and not isinstance(own, Agreed))])

    def all(self, kind: type[AnyFact], target: int | None = None) -> list[AnyFact]:
        return [fact for fact in self.facts if isinstance(fact, kind) and target in (None, fact.target)]

    @property
    def provenance(self) -> Provenance:
        return self.all(Provenance)[0]

    @property
    def encoding(self) -> Encoding:
        return self.all(Agreed)[0].encoding

    @property
    def label_columns(self) -> list[str]:
        """As the table stored them."""
        form = self.provenance.label_form
        return [target.column for target in self.encoding.targets] if form is None else form.stored

    def with_encoding(self, encoding: Encoding) -> Self:
        return type(self)([Agreed(encoding) if isinstance(fact, Agreed) else fact for fact in self.facts])

    def for_table(self, features: Collection[str], labels: Sequence[str], table: str = "the table") -> Self:
        """With the columns spelt as that table spells them. Those that it lacks are named."""
        old = self.encoding
        names = {column.name: column_meant(column.name, features) for column in old.columns}
        if lacking := [name for name, found in names.items() if found is None]:
            unused = [name for name in features if name not in names.values()]
            hint = f" {nearest(lacking[0], unused)}" if unused else ""
            raise InputError(
                f"The model needs the column {listing(lacking)}, which {table} lacks, "
                f"or which an option such as --ignore or --by takes away.{hint}"
            )
        meant = [column_meant(target.column, labels) for target in old.targets]
        if len(labels) != len(meant) or (len(meant) > 1 and None in meant):
            raise InputError(f"The model is for the label {listing(self.label_columns)}. Leave --label out.")

        def renamed(column: Column) -> Column:
            if isinstance(column, NumberColumn) and column.as_codes:
                column = msgspec.structs.replace(column, as_codes=renamed(column.as_codes))
            return msgspec.structs.replace(column, name=names[column.name])

        targets = [
            msgspec.structs.replace(target, column=name or labels[0])
            for target, name in zip(old.targets, meant, strict=True)
        ]
        stamp = names.get(old.ignored_in_comparison or "")
        return self.with_encoding(Encoding(list(map(renamed, old.columns)), targets, stamp, old.copy_bins))

    def to_bytes(self) -> bytes:
        return _MARK + bytes([FORMAT_VERSION]) + packing.pack(list(map(catalogue.seal, self.facts)))

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        for module in _HOMES_OF_FACTS:
            import_module(module)
        body = data.removeprefix(_MARK)
        if body and body != data and body[0] > FORMAT_VERSION:
            raise InputError(f"{name} was written by a newer distnoise. Upgrade, or scan the earlier rows again.")
        try:
            sealed = packing.unpack(body[1:], list[catalogue.Sealed], MOST_BYTES)
            return cls([catalogue.read(own, Fact) for own in sealed])
        except packing.MalformedError:
            raise InputError(f"{name} is damaged, or is no saved model. Scan the earlier rows again.") from None
