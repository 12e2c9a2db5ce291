"""Replies as they travel between parties."""

from typing import Any, cast

import msgspec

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


class Several(msgspec.Struct, frozen=True, tag=True):
    """Only in the audit logs of versions before 0.3.0."""

    items: "list[Node]"


class Named(msgspec.Struct, frozen=True, tag=True):
    items: "dict[str, Node]"


Node = Counts | Sums | RuleCounts | Grams | Levels | Sketch | Trees | RuleLists | ByPlace | Flags | Several | Named
"""A reply on the wire, where a dict needs a tag to be told from parts."""


def to_node(reply: Any) -> Node:
    if isinstance(reply, Part):
        return cast(Node, reply)
    return Named({key: to_node(value) for key, value in reply.items()})


def from_node(node: Node) -> Any:
    if isinstance(node, Named):
        return {key: from_node(value) for key, value in node.items.items()}
    return tuple(map(from_node, node.items)) if isinstance(node, Several) else node
