"""A data set as its owner offers it, and what a job may use of it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import pyarrow as pa

from distnoise.cleaning.carry_over import decisions_for
from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.inputs import Input, Reading, column_meant, open_input, resolve_columns
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.snapshot import Contribution
from distnoise.sites.messages.protocol import Card, Code, RefusedError, Terms, label_type
from distnoise.sites.spelling import offered_name, own_name


@dataclass(frozen=True)
class Offer:
    data: Any
    settings: Settings
    """The label columns, and the ID, group and ignored ones."""
    reading: Reading = field(default_factory=Reading)
    sheets: Any = None
    """The owner's review sheets."""

    def open(self) -> Input:
        return open_input(self.data, self.settings, self.reading)

    def decisions(self, opened: Input) -> tuple[list[Decision], list[str]]:
        return decisions_for(opened, self.data, self.sheets, self.reading.storage_options)


def offered_columns(opened: Input, policy: Policy) -> list[str]:
    """The owner's features and labels."""
    own, allowed = opened.settings, opened.schema.names if policy.columns is None else policy.columns
    offered = [name for name in opened.schema.names if own.is_feature(name) and name in allowed] + own.labels
    names = [offered_name(name, policy) for name in offered]
    for name in {name for name in names if names.count(name) > 1} if policy.rename else ():
        raise InputError(f"The policy renames a column to {name!r}, which the data has already.")
    return offered


def job_settings(site: str, opened: Input, terms: Terms, policy: Policy) -> Settings:
    """Combine the owner's settings with the analyst's terms, which can narrow the offer and never widen it."""
    own, offered = opened.settings, offered_columns(opened, policy)
    wanted = Settings(labels=[own_name(name, policy) for name in terms.labels])
    try:
        labels = resolve_columns(own.labels, wanted).labels or sorted(own.labels)
    except InputError as error:
        raise RefusedError(Code.NO_LABEL, str(error)) from None
    unwanted = [column_meant(own_name(name, policy), offered) for name in terms.ignore]
    used = {*labels, own.group, own.trusted} | (set(offered) - {*own.labels, *unwanted})
    return msgspec.structs.replace(
        own,
        labels=labels,
        ignore=[name for name in opened.schema.names if name not in used],
        seed=terms.seed,
        sample_rows=max(terms.sample_rows, policy.min_pool),
        site=site,
        min_rows=policy.min_rows,
        text_columns=list(policy.text_columns),
        differs=list(policy.differs),
    )


def card_of(opened: Input, settings: Settings, given: Contribution, terms: Terms, policy: Policy, key: bytes) -> Card:
    offered, schema = offered_columns(opened, policy), opened.schema
    types = {name: pa.string() if name in policy.values else schema.field(name).type for name in settings.labels}
    return Card(
        site=settings.site,
        rows=opened.stores[0].rows,
        people=given.store.rows,
        snapshot=given.snapshot,
        min_rows=policy.min_rows,
        min_site=policy.min_site,
        min_pool=policy.min_pool,
        labels={offered_name(name, policy): label_type(dtype) for name, dtype in types.items()},
        columns=[offered_name(name, policy) for name in schema.names if settings.is_feature(name)],
        ignored=[name for name in terms.ignore if column_meant(own_name(name, policy), offered) is not None],
        key=key,
    )
