"""The audit log for a site's owner: what was asked and what left, in words and in full.

Requests are read as plain data, never into their classes, so a log still opens after those have changed.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

import msgspec
import numpy as np

from distnoise.engine import packing
from distnoise.engine.replies import (
    ByPlace,
    Counts,
    Flags,
    Grams,
    Levels,
    Part,
    RuleCounts,
    RuleLists,
    Sketch,
    Sums,
    Trees,
)
from distnoise.errors import listing
from distnoise.models.kernel import Array
from distnoise.models.trees.tree import Tree, unpack
from distnoise.results.shown import counted, percent
from distnoise.sites.guard.audit import FORMAT_VERSION, AuditLog, Received, Sent
from distnoise.sites.guard.roster import contributors
from distnoise.sites.messages import wire
from distnoise.sites.messages.outline import SUMMED
from distnoise.sites.messages.protocol import Answer, Greeting, Masked, Readiness, Refusal, Standing

SHOWN_LEVELS = 50
SHOWN_PARTS = 200
TOPICS = {
    "Hello": "who the site is",
    "DescribeColumns": "what kinds of cells the columns have",
    "Profile": "the common values of columns",
    "CountInCells": "how each numeric column is spread",
    "CountNumerals": "how many decimals the labels have",
    "CompareWithOthers": "whether columns and classes are like the other sites'",
    "Inspect": "class sizes, copied rows, and columns that give the label away",
    "GrowRules": "rules that tell the classes apart",
    "CountRules": "the classes under all sites' rules",
    "CountByValue": "whether a column hides wrong labels",
    "Boost": "how to improve the boosted trees",
    "Deliver": "totals of the verdicts",
    "Finish": "the site's own result",
    "ScanAlone": "the result of scanning its own rows",
    "Leave": "the end of the job",
}
"""What the commonest requests are about. The others all fit the method's models."""


@dataclass
class Exchange:
    time: datetime
    analyst: str
    received_bytes: int
    call: dict[str, Any] | None
    """The fields of the `Call`, each still encoded; None if it could not be read."""
    sent_bytes: int = 0
    reply: Any = None
    """Without its masks; None if the site stopped before it answered."""
    masked: bool = False

    def field(self, *path: str) -> str:
        """The text under these keys of the call, or "". Nothing else is decoded, so nothing else can hide it."""
        with suppress(packing.MalformedError, KeyError):
            fields = self.call or {}
            for key in path[:-1]:
                fields = packing.decode(fields[key], dict[str, msgspec.Raw])
            return packing.decode(fields[path[-1]], str)
        return ""

    @property
    def request(self) -> str:
        # Up to version 0.2.0, a request's kind began with its module's path.
        name = self.field("action", "request", "kind").rpartition(".")[2]
        action = "Status" if "probe" in (self.call or {}) else self.field("action", "type")
        return (name if action == "Ask" else action)[:100] or "a message that was turned away"


def exchanges(log: AuditLog, job: str) -> tuple[list[Exchange], int]:
    """The job's requests with their replies, and the number of damaged lines."""
    found: list[Exchange] = []
    damaged = 0
    for entry in log.entries(job):
        if isinstance(entry, Received):
            try:
                call = packing.unpack(entry.message, dict[str, msgspec.Raw])
            except packing.MalformedError:
                call = None
            found.append(Exchange(entry.time, entry.analyst, entry.size, call))
        elif isinstance(entry, Sent):
            if not found or found[-1].reply is not None:
                found.append(Exchange(entry.time, "", 0, None))
            body = packing.unpack(entry.message, Answer).body
            found[-1].masked = isinstance(body, Masked)
            body = body if entry.unmasked is None else packing.unpack(entry.unmasked, Answer).body
            found[-1].reply = wire.from_node(cast(wire.Node, body))
            found[-1].sent_bytes = len(entry.message)
        damaged += entry is None
    return found, damaged


def job_lines(log: AuditLog, job: str, in_detail: bool) -> Iterator[str]:
    """One line about the job, and `in_detail` each reply in words."""
    found, damaged = exchanges(log, job)
    terms = {(own.field("terms", "method"), own.field("terms", "dataset")) for own in found}
    asked = {f"{method} on {dataset!r}" for method, dataset in terms if method}
    analysts = {f"for {own.analyst}" for own in found if own.analyst}
    sizes = f"{len(found):,} requests, {sum(own.sent_bytes for own in found):,} bytes left"
    yield "  ".join([job, *sorted(asked), *sorted(analysts), sizes]) + f", {damaged} damaged lines" * bool(damaged)
    peers = _peers(found)
    if any(own.call and "terms" in own.call for own in found):
        yield from (f"   {line}" for line in _overview(found, peers))
    for number, own in enumerate(found if in_detail else [], 1):
        yield ""
        yield f"{number}. {own.time:%Y-%m-%d %H:%M:%S} UTC  {own.request}: {own.sent_bytes:,} bytes left"
        if own.call and "terms" in own.call:
            yield f"   About {TOPICS.get(own.request, 'sums to fit the models')}."
        lines = list(in_words(own, hidden=bool(peers)))
        yield from (f"   {line}" for line in lines[:SHOWN_PARTS])
        if len(lines) > SHOWN_PARTS:
            yield f"   and {len(lines) - SHOWN_PARTS:,} more; --json shows all"


def _peers(found: list[Exchange]) -> list[str]:
    """The other sites whose masks hid this one's sums."""
    site = next((own.reply.card.site for own in found if isinstance(own.reply, Greeting)), None)
    for own in found:
        with suppress(packing.MalformedError, KeyError):
            if roster := packing.decode((own.call or {})["roster"], list[Greeting]):
                return [card.site for card in contributors([one.card for one in roster]) if card.site != site]
    return []


def _overview(found: list[Exchange], peers: list[str]) -> Iterator[str]:
    parts = [part for own in found for _, part in parts_of(own.reply) if isinstance(part, Part)]
    if not any(isinstance(part, (*SUMMED, Sketch)) for part in parts):
        yield "No sums, counts, rules or values left."
        return
    if peers and any(own.masked for own in found):
        yield f"Sums and counts left masked. They show only in totals with site {listing(peers)}."
    else:
        yield "Sums and counts left without masks."
    if sizes := [int(rows.min()) for rows in map(_group_sizes, parts) if len(rows)]:
        # Since sums are masked, a site contributes one row for each person.
        unit = "people" if any(own.masked for own in found) else "rows"
        yield f"The smallest group behind a name, rule or sum had {min(sizes):,} {unit}."
    if ones := sum(int(np.sum(part.counts == 1)) for part in parts if isinstance(part, RuleCounts)):
        yield f"Within such groups, {counted(ones, 'count')} of a class came to just one."


def jobs_in_full(log: AuditLog, jobs: list[str]) -> dict[str, Any]:
    by_job = {job: list(map(in_full, exchanges(log, job)[0])) for job in jobs}
    return {"format_version": FORMAT_VERSION, "jobs": by_job}


def parts_of(reply: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Part | list[str]]]:
    """Each part with the keys that lead to it. Keys with nothing under them come as a list of names."""
    if isinstance(reply, Part):
        yield path, reply
    elif isinstance(reply, dict):
        if bare := [key for key, value in reply.items() if value in ((), {})]:
            yield path, bare
        for key, value in reply.items():
            yield from parts_of(value, (*path, key))
    elif isinstance(reply, tuple):
        for value in reply:
            yield from parts_of(value, path)


def in_words(exchange: Exchange, hidden: bool = False) -> Iterator[str]:
    """`hidden` is whether the job had other contributing sites, without which masks hide nothing."""
    match exchange.reply:
        case None:
            yield "nothing left: the site stopped before it answered"
        case Refusal(code):
            yield f"refused, with the code {code.value}"
        case Readiness(version, code):
            yield f"its version, {version}, and that it is {f'not ready: {code.value}' if code else 'ready'}"
        case Greeting(card):
            yield f"that it has {counted(card.rows, 'row')}, and would contribute those of {card.people:,} people"
            yield f"the names of the label {listing(card.labels)} and of the columns {listing(card.columns, 1000)}"
            yield "its policy's thresholds, its certificate, and a public key for this job's masks"
        case Standing(rate=None, differs=False):
            yield "nothing about its result"
        case Standing(rate=rate, rate_range=ends, flagged_share=flagged, differs=differs):
            span = f" ({percent(ends[0])} to {percent(ends[1])})" if ends else ""
            yield f"a noise rate of {percent(rate)}{span}, and a share of {percent(flagged)} flagged, both rounded"
            yield from ["that its labels differ one way from the other sites'"] * differs
        case reply:
            for path, part in parts_of(reply):
                masked = ", masked" * (hidden and exchange.masked and isinstance(part, SUMMED))
                yield ": ".join(filter(None, [" / ".join(path).replace("_", " "), _describe(part) + masked]))


def _describe(part: Part | list[str]) -> str:
    if isinstance(part, list):
        return listing(part, SHOWN_LEVELS)
    sizes = _group_sizes(part)
    fewest = f", the smallest of {int(sizes.min()):,}" if len(sizes) else ""
    match part:
        case Counts(values):
            return f"{counted(values.size, 'count')} over the whole site"
        case Flags(by_site):
            return f"{counted(sum(own.size for own in by_site.values()), 'answer')} of yes or no"
        case ByPlace(rows):
            return f"{counted(sum(own.size for own in rows.values()), 'rounded count')} of the site's own"
        case Levels(rows) if rows:
            return f"the names {listing(rows, SHOWN_LEVELS)}, with the sizes of their groups{fewest}"
        case Levels():
            return "no names"
        case Sums():
            return f"sums over {counted(len(sizes), 'group')}{fewest}"
        case Grams(_, width):
            return f"sums of the products of {width:,} features, over {counted(len(sizes), 'group')}{fewest}"
        case RuleCounts(classes, _, counts):
            ones = int(np.sum(counts == 1))
            within = f"; {ones:,} of the {len(counts):,} counts are a one" * bool(ones)
            return f"{'class ' * (classes > 1)}counts of {counted(len(sizes), 'group')}{fewest}{within}"
        case Sketch(_, points):
            span = f" from {points.min():g} to {points.max():g}" if len(points) else ""
            return f"{counted(len(points), 'value')}{span}, each the middle of a group{fewest}"
        case Trees(trees):
            rules = counted(sum(int(tree.is_leaf.sum()) for tree in trees.values()), "rule")
            return f"{counted(len(trees), 'tree')} with {rules}{fewest or ', without counts' * bool(trees)}"
        case RuleLists(lists):
            return f"{counted(len(lists), 'list')} with {counted(len(sizes), 'rule')}{fewest}"
    raise TypeError(type(part))


def _group_sizes(part: Part) -> Array:
    """The rows behind each of the part's names, rules or sums, as far as it tells them."""
    rows: Any = []
    match part:
        case Levels():
            rows = list(part.rows.values())
        case Sums() | Grams() | Sketch():
            rows = part.rows
        case RuleCounts(classes, cells, counts):
            rows = np.bincount(np.unique(cells // classes, return_inverse=True)[1], counts)
        case Trees(trees):
            rows = [size for tree in trees.values() for size in tree.rows[tree.is_leaf]]
        case RuleLists(lists):
            rows = [size for rules, _ in lists.values() for size in rules[:, 1]]
    sizes: Array = np.asarray(rows, np.int64)[np.asarray(rows) > 0]
    return sizes


def in_full(exchange: Exchange) -> dict[str, Any]:
    """Plain data with every number and name of the request and the reply."""
    request = exchange.call and {key: _untyped(field) for key, field in exchange.call.items()}
    about = {"time": exchange.time.isoformat(), "analyst": exchange.analyst, "masked": exchange.masked}
    return about | {"request": _plain(request), "reply": _plain(exchange.reply)}


def _untyped(data: msgspec.Raw) -> Any:
    try:
        return packing.decode(data, Any)
    except packing.MalformedError:
        return "unreadable"


def _plain(value: Any) -> Any:
    if isinstance(value, Tree):
        fields = zip(("feature", "low", "high", "first_child"), unpack(value.nodes), strict=True)
        return _plain(dict(fields) | {"rows": value.rows})
    if isinstance(value, msgspec.Struct):
        return _plain({"type": type(value).__name__} | msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    return value.tolist() if isinstance(value, np.ndarray) else value
