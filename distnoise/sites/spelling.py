"""Sites may name one column or value differently. Messages are translated at the site, and its rows stay as they are.

Names that differ in letter case or spaces match by themselves. The owner's policy renames the others.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from distnoise.engine.data.inputs import column_meant
from distnoise.engine.replies import Levels, add
from distnoise.errors import folded_name
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages.protocol import Card
from distnoise.table.features.encoding import CategoryColumn, Column, Encoding, NumberColumn, Target

Message = TypeVar("Message")


def jobs_names(cards: Sequence[Card]) -> dict[str, dict[str, str]]:
    """For each site, the job's name for each of its columns: the spelling of the first site that has it."""
    known: dict[str, str] = {}
    by_site = {}
    for card in cards:
        own = [*card.labels, *card.columns]
        meant = {column_meant(name, own): name for name in known if name not in own}
        by_site[card.site] = {name: name if name in known else meant.get(name, name) for name in own}
        known |= {name: name for name in by_site[card.site].values()}
    return by_site


def offered_name(own: str, policy: Policy) -> str:
    return policy.rename.get(own, own)


def own_name(offered: str, policy: Policy) -> str:
    owners = {new: old for old, new in policy.rename.items()}
    return owners.get(column_meant(offered, owners) or "", offered)


def translated(names: Sequence[str], mapping: Mapping[str, str]) -> list[str]:
    folded = {folded_name(old): new for old, new in mapping.items()}
    return [folded.get(folded_name(name), name) for name in names] if folded else list(names)


class Spelling:
    def __init__(self, columns: Sequence[str], in_job: Mapping[str, str], policy: Policy) -> None:
        """`columns` are the site's own names, and `in_job` is its entry of `jobs_names`."""
        offered = {name: offered_name(name, policy) for name in columns}
        self._outer = {name: in_job[own] for name, own in offered.items() if own in in_job}
        self._inner = {outer: inner for inner, outer in self._outer.items()}
        self._values = policy.values

    def inward(self, message: Message) -> Message:
        """A request or fact in the site's own words."""
        value: Any = message
        if isinstance(value, list):
            value = list(map(self.inward, value))
        elif isinstance(value, Target):
            column = self._inner.get(value.column, value.column)
            classes, blanks = (self._own_values(column, names) for names in (value.classes, value.blanks))
            value = replace(value, column=column, classes=classes, blanks=blanks)
        elif isinstance(value, Column):
            value = replace(value, name=self._inner.get(value.name, value.name))
            if isinstance(value, CategoryColumn):
                value = replace(value, levels=self._own_values(value.name, value.levels))
            elif isinstance(value, NumberColumn):
                value = replace(value, as_codes=self.inward(value.as_codes))
        elif fields := [name for name in ("encoding", "columns", "targets") if hasattr(value, name)]:
            value = replace(value, **{name: self.inward(getattr(value, name)) for name in fields})
            if isinstance(value, Encoding) and (stamp := value.ignored_in_comparison):
                value = replace(value, ignored_in_comparison=self._inner.get(stamp, stamp))
        translated: Message = value
        return translated

    def own_classes(self, names: list[str]) -> list[str]:
        """Every name that the site may have for these values."""
        return sorted({*names, *(own for column in self._values for own in self._own_values(column, names))})

    def _own_values(self, column: str, names: list[str]) -> list[str]:
        return translated(names, {new: old for old, new in self._values.get(column, {}).items()})

    def outward(self, reply: Any) -> Any:
        """A reply in the job's words. What it says of single columns lies under keys that end in these words."""
        if not isinstance(reply, dict):
            return reply
        return {key: self.by_column(own) if key.endswith(("columns", "labels")) else own for key, own in reply.items()}

    def by_column(self, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        return {self._outer.get(name, name): self._jobs_values(name, own) for name, own in entries.items()}

    def _jobs_values(self, column: str, reply: Any) -> Any:
        if isinstance(reply, dict):
            return {key: self._jobs_values(column, own) for key, own in reply.items()}
        if not isinstance(reply, Levels) or column not in self._values:
            return reply
        total = Levels({})
        for name, rows in zip(translated(list(reply.rows), self._values[column]), reply.rows.values(), strict=True):
            total = add(total, Levels({name: rows}))
        return total
