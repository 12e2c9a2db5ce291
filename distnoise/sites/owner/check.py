"""What a site would offer, for its owner to read and to compare with the other owners. Nothing is sent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distnoise.engine.data.store import draw_sample
from distnoise.engine.settings import Settings
from distnoise.errors import folded_name, listing
from distnoise.methods.columns.classes import merge_spellings
from distnoise.results.shown import counted
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.snapshot import contribution_of
from distnoise.sites.owner.offer import Offer, offered_columns
from distnoise.sites.spelling import offered_name, translated
from distnoise.table import values

LOOKED_AT_ROWS = 50_000


def check_lines(offers: Mapping[str, Offer], policy: Policy) -> Iterator[str]:
    inputs = {dataset: offer.open() for dataset, offer in offers.items()}
    policy.require_columns([name for opened in inputs.values() for name in opened.schema.names])
    for dataset, opened in inputs.items():
        own, offered = opened.settings, offered_columns(opened, policy)
        store = contribution_of(opened, offered, offers[dataset].decisions(opened)[0], None, policy.min_changed).store
        people = f"of {store.rows:,} people" if own.group else "each taken for one person (if not, pass --group)"
        yield f"Data set {dataset!r}: {counted(opened.stores[0].rows, 'row')}, {people}."
        yield from _role(store.rows, policy)
        drawing = Settings(labels=own.labels, sample_rows=LOOKED_AT_ROWS)
        table = draw_sample(replace(store, shards=1), drawing, 1)[0].table
        yield "Compare these names, units and values with the other sites':"
        for name in offered:
            renamed = f" (here {name!r})" * (name in policy.rename)
            about = _describe(name, values.plain(table[name]), name in own.labels, policy)
            yield f"  {'label ' * (name in own.labels)}{offered_name(name, policy)!r}{renamed}: {about}"
        if kept := [name for name in opened.schema.names if name not in offered]:
            yield f"Never offered: {listing(kept, len(kept))}."
        yield from (f"Warning: {sentence}" for sentence in opened.warnings)


def _role(people: int, policy: Policy) -> Iterator[str]:
    if people >= policy.min_pool:
        yield "It is large enough to contribute to any job."
    else:
        yield (
            f"It contributes only beside two or more other sites, with {policy.min_pool:,} people in all. "
            "Otherwise it only listens, and still gets its verdicts."
        )
    if people < policy.min_site:
        yield f"With under {policy.min_site:,} people, it sends no rules and does not tell its own noise rate."


def _describe(name: str, cells: pa.Array, is_label: bool, policy: Policy) -> str:
    kind = values.kind_of(cells.type)
    if kind in ("vector", "date", "other"):
        return {"vector": "lists of numbers", "date": "dates", "other": "of a type that is left out"}[kind]
    text, numbers = values.texts(cells).drop_null(), values.numbers(cells)
    numbers = numbers[np.isfinite(numbers)]
    if not is_label and name not in policy.values and len(numbers) > 0.8 * len(text) and len(set(numbers)) > 2:
        low, median, high = (float(f"{own:.3g}") for own in np.quantile(numbers, [0.1, 0.5, 0.9]))
        return f"numbers, mostly from {low:g} to {high:g}, with a median of {median:g}"
    spellings, rows = text.value_counts().flatten()
    merged = merge_spellings(dict(zip(spellings.to_pylist(), rows.to_pylist(), strict=True)), is_label)
    mapping, present = policy.values.get(name, {}), {folded_name(own[0]) for own, _ in merged}
    named = translated([own[0] for own, count in merged if count >= policy.min_rows], mapping)
    notes = [f"values {listing(named)}" if named else "no value is common enough to be named"]
    if rare := len(merged) - len(named):
        notes.append(f"{counted(rare, 'rare value')} would stay here")
    if unused := [old for old in mapping if folded_name(old) not in present]:
        notes.append(f"the policy maps {listing(unused)}, which no row has")
    unmapped = present - set(map(folded_name, mapping))
    if twice := [new for new in mapping.values() if folded_name(new) in unmapped]:
        notes.append(f"rows that already say {listing(twice)} will not be matched, so use one spelling in the data")
    return "; ".join(notes)
