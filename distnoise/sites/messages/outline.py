"""A reply as plain vectors of numbers, which can be masked and added, and the outline that gives them meaning.

Masks cancel only between replies with one outline. Most outlines follow from the request. Where they differ, as when
sites name different levels, the analyst asks again with their union, and each site fills the gaps with zeros.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from distnoise.engine.replies import Counts, Grams, Levels, RuleCounts, Sums
from distnoise.models.kernel import Array

Path = tuple[str, ...]
SUMMED = (Counts, Sums, RuleCounts, Grams, Levels)
"""The parts that are masked. The others, such as trees, cannot be added up and leave in the open."""


class Slot(msgspec.Struct, frozen=True):
    """The place of one part in a reply, without its numbers."""

    path: Path
    kind: str
    """The part's type, or `dict` for a key with nothing under it."""
    shape: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    families: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        if min(self.shape, default=0) < 0:
            raise ValueError("a negative size")
        match self.kind:
            case "Counts" | "RuleCounts":
                return math.prod(self.shape)
            case "Sums":
                return self.shape[0] + math.prod(self.shape)
            case "Grams":
                return self.shape[0] * (1 + math.comb(self.shape[1] + 1, 2))
        return len(self.names)


def flattened(reply: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each part, and each empty dict, with the keys that lead to it."""
    if isinstance(reply, dict) and reply:
        for key, value in reply.items():
            yield from flattened(value, (*path, key))
    else:
        yield path, reply


def nested(parts: Iterable[tuple[Path, Any]]) -> Any:
    top: dict[str, Any] = {}
    for path, part in parts:
        *keys, last = "", *path
        inner = top
        for key in keys:
            inner = inner.setdefault(key, {})
        inner.setdefault(last, part)
    return top.get("", {})


def slot_of(path: Path, part: Any) -> Slot:
    kind = type(part).__name__
    match part:
        case Counts() | Sums():
            return Slot(path, kind, part.values.shape)
        case RuleCounts():
            return Slot(path, kind, (part.rules, part.classes), families=tuple(part.families.tolist()))
        case Grams():
            return Slot(path, kind, (len(part.rows), part.width))
        case Levels():
            # Their order would tell which is commoner at the site.
            return Slot(path, kind, names=tuple(sorted(part.rows)))
    return Slot(path, kind)


def union(outlines: Iterable[list[Slot]]) -> list[Slot]:
    slots: dict[Path, Slot] = {}
    for slot in (slot for outline in outlines for slot in outline):
        known = slots.setdefault(slot.path, slot)
        if (known.kind, known.shape) != (slot.kind, slot.shape):
            raise ValueError(f"the shapes of {slot.path} differ")
        slots[slot.path] = msgspec.structs.replace(known, names=tuple(sorted({*known.names, *slot.names})))
    return list(slots.values())


def sizes_of(outline: list[Slot]) -> tuple[int, int]:
    """How many counts under rules, and how many other numbers."""
    counts = sum(slot.size for slot in outline if slot.kind == "RuleCounts")
    return counts, sum(slot.size for slot in outline) - counts


def _views(outline: list[Slot], counts: Array, sums: Array) -> Iterator[tuple[Slot, Array]]:
    rest = [sums.view(np.int64), counts]
    for slot in outline:
        which = slot.kind == "RuleCounts"
        yield slot, rest[which][: slot.size]
        rest[which] = rest[which][slot.size :]


def to_vectors(parts: dict[Path, Any], outline: list[Slot], most_rows: int) -> tuple[Array, Array]:
    """The counts under rules, which are many and so only as wide as `most_rows` needs, and all other numbers."""
    n_counts, n_sums = sizes_of(outline)
    counts, sums = np.zeros(n_counts, np.min_scalar_type(most_rows)), np.zeros(n_sums, np.uint64)
    for slot, view in _views(outline, counts, sums):
        match part := parts.get(slot.path):
            case Counts():
                view[:] = part.values.ravel()
            case Sums():
                view[:] = np.r_[part.rows, part.values.ravel()]
            case RuleCounts():
                view[part.cells] = part.counts
            case Grams():
                view[:] = np.r_[part.rows, part.triangles.ravel()]
            case Levels():
                view[:] = [part.rows.get(name, 0) for name in slot.names]
    return counts, sums


def from_vectors(outline: list[Slot], counts: Array, sums: Array) -> Any:
    if (len(counts), len(sums)) != sizes_of(outline):
        raise ValueError("the numbers do not fit their outline")
    return nested((slot.path, _part(slot, view)) for slot, view in _views(outline, counts, sums))


def _part(slot: Slot, view: Array) -> Any:
    groups = slot.shape[0] if slot.shape else 0
    match slot.kind:
        case "Counts":
            return Counts(view.reshape(slot.shape))
        case "Sums":
            return Sums(view[:groups], view[groups:].reshape(slot.shape))
        case "RuleCounts":
            cells = np.flatnonzero(view)
            return RuleCounts(slot.shape[1], cells, view[cells].astype(np.int64), np.array(slot.families), groups)
        case "Grams":
            return Grams(view[:groups], slot.shape[1], view[groups:].reshape(groups, -1))
        case "Levels":
            return Levels(dict(zip(slot.names, view.tolist(), strict=True)))
    return {}
