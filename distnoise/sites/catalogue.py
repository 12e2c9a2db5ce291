"""The fixed list of what a site can be sent: the requests and facts that distnoise itself defines."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import Any, TypeVar

import msgspec

from distnoise import methods
from distnoise.sites import wire

Message = TypeVar("Message")
_HOMES = ("distnoise.engine.", "distnoise.methods.")


class _Tagged(msgspec.Struct):
    type: str


def import_every_method() -> None:
    """A process that does not run the method itself needs this before it can read any message."""
    for module in pkgutil.walk_packages(methods.__path__, f"{methods.__name__}."):
        import_module(module.name)


def is_own(kind: type) -> bool:
    return kind.__module__.startswith(_HOMES)


def own_kinds(base: type[Message]) -> Iterator[type[Message]]:
    for kind in base.__subclasses__():
        if is_own(kind):
            yield kind
            yield from own_kinds(kind)


def read(raw: msgspec.Raw, base: type[Message]) -> Message:
    """Decode one request or one fact."""
    tag = wire.decode(raw, _Tagged).type
    kinds: Iterator[Any] = own_kinds(base)
    for kind in kinds:
        if kind.__struct_config__.tag == tag:
            message: Message = wire.decode(raw, kind)
            return message
    raise wire.MalformedError(f"there is no {base.__name__} called {tag[:100]!r}")
