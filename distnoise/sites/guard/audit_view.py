"""The audit log for a site's owner: what was asked and what left, in words and in full.

Requests are read as plain data, never into their classes, so a log still opens after those have changed.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from distnoise.engine.replies import Counts, Grams, Levels, Part, RuleCounts, RuleLists, Sketch, Sums, Trees
from distnoise.errors import listing
from distnoise.models.trees.tree import Tree, unpack
from distnoise.results.shown import counted
from distnoise.sites.guard.audit import FORMAT_VERSION, AuditLog, Received, Sent
from distnoise.sites.messages import wire
from distnoise.sites.messages.protocol import Answer, Refusal

SHOWN_NUMBERS = 12
SHOWN_LEVELS = 50


@dataclass
class Exchange:
    time: datetime
    analyst: str
    received_bytes: int
    call: dict[str, Any] | None
    """The fields of the `Call`, each still encoded; None if it could not be read."""
    sent_bytes: int = 0
    reply: Any = None
    """A reply or a `Refusal`; None if the site stopped before it answered."""

    def field(self, *path: str) -> str:
        """The text under these keys of the call, or "". Nothing else is decoded, so nothing else can hide it."""
        with suppress(wire.MalformedError, KeyError):
            fields = self.call or {}
            for key in path[:-1]:
                fields = wire.decode(fields[key], dict[str, msgspec.Raw])
            return wire.decode(fields[path[-1]], str)
        return ""

    @property
    def request(self) -> str:
        # Up to version 0.2.0, a request's kind began with its module's path.
        name = self.field("action", "request", "kind").rpartition(".")[2]
        action = self.field("action", "type")
        return (name if action == "Ask" else action)[:100] or "a message that was turned away"


def exchanges(log: AuditLog, job: str) -> tuple[list[Exchange], int]:
    """The job's requests with their replies, and the number of damaged lines."""
    found: list[Exchange] = []
    damaged = 0
    for entry in log.entries(job):
        if isinstance(entry, Received):
            try:
                call = wire.unpack(entry.message, dict[str, msgspec.Raw])
            except wire.MalformedError:
                call = None
            found.append(Exchange(entry.time, entry.analyst, entry.size, call))
        elif isinstance(entry, Sent):
            if not found or found[-1].reply is not None:
                found.append(Exchange(entry.time, "", 0, None))
            body = wire.unpack(entry.message, Answer).body
            found[-1].reply = body if isinstance(body, Refusal) else wire.from_node(body)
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
    for number, own in enumerate(found if in_detail else [], 1):
        yield ""
        yield f"{number}. {own.time:%Y-%m-%d %H:%M:%S} UTC  {own.request}: {own.sent_bytes:,} bytes left"
        yield from (f"   {line}" for line in in_words(own))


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
    else:
        for value in reply:
            yield from parts_of(value, path)


def in_words(exchange: Exchange) -> Iterator[str]:
    if exchange.reply is None:
        yield "nothing left: the site stopped before it answered"
    elif isinstance(exchange.reply, Refusal):
        yield f"refused, with the code {exchange.reply.code.value}"
    else:
        for path, part in parts_of(exchange.reply):
            yield ": ".join(filter(None, [" / ".join(path), _describe(part)]))


def _describe(part: Part | list[str]) -> str:
    match part:
        case list():
            return listing(part, SHOWN_LEVELS)
        case Counts(values):
            more = f" and {values.size - SHOWN_NUMBERS:,} more" * (values.size > SHOWN_NUMBERS)
            return f"counts {' '.join(map(str, values.ravel()[:SHOWN_NUMBERS]))}{more}"
        case Levels(rows):
            return f"names {listing(rows, SHOWN_LEVELS)}{_smallest_group(list(rows.values()))}" if rows else "no names"
        case Sums(rows):
            return f"sums over {counted(int(np.count_nonzero(rows)), 'group')}{_smallest_group(rows)}"
        case Grams(rows, width):
            return f"{np.count_nonzero(rows):,} Gram matrices of width {width}{_smallest_group(rows)}"
        case RuleCounts(classes, cells, counts):
            rows = np.bincount(np.unique(cells // classes, return_inverse=True)[1], counts)
            return f"class counts under {counted(len(rows), 'rule')}{_smallest_group(rows)}"
        case Sketch(_, points, rows):
            span = f" from {points.min():g} to {points.max():g}" if len(points) else ""
            return f"{counted(len(points), 'rounded point')}{span}{_smallest_group(rows)}"
        case Trees(trees):
            leaves = [rows for tree in trees.values() for rows in tree.rows[tree.is_leaf]]
            return f"{counted(len(trees), 'tree')} with {counted(len(leaves), 'rule')}{_smallest_group(leaves)}"
        case RuleLists(lists):
            covered = [rows for rules, _ in lists.values() for rows in rules[:, 1]]
            return f"{counted(len(lists), 'list')} with {counted(len(covered), 'rule')}{_smallest_group(covered)}"
    raise TypeError(type(part))


def _smallest_group(rows: Any) -> str:
    filled = np.asarray(rows)[np.asarray(rows) > 0]
    return f", each on {int(filled.min()):,} rows or more" if len(filled) else ""


def in_full(exchange: Exchange) -> dict[str, Any]:
    """Plain data with every number and name of the request and the reply."""
    request = exchange.call and {key: _untyped(field) for key, field in exchange.call.items()}
    about = {"time": exchange.time.isoformat(), "analyst": exchange.analyst}
    return about | {"request": _plain(request), "reply": _plain(exchange.reply)}


def _untyped(data: msgspec.Raw) -> Any:
    try:
        return wire.decode(data, Any)
    except wire.MalformedError:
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
    return value.tolist() if isinstance(value, np.ndarray) else value
