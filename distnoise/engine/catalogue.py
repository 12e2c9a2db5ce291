"""All that a site can be sent, or a model can hold: the requests and facts that distnoise itself defines."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from distnoise.engine import packing

Message = TypeVar("Message", bound=msgspec.Struct)
_PACKAGES = ("distnoise.engine.", "distnoise.methods.")


class Sealed(msgspec.Struct, frozen=True):
    """A request or a fact, still encoded. `kind` is its tag, which is only looked up and never imported."""

    kind: str
    fields: msgspec.Raw


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(_PACKAGES)


def built_in_subclasses(base: type[Message]) -> Iterator[type[Message]]:
    for kind in base.__subclasses__():
        if is_built_in(kind):
            yield kind
            yield from built_in_subclasses(kind)


def seal(message: msgspec.Struct) -> Sealed:
    return Sealed(str(message.__struct_config__.tag), msgspec.Raw(packing.encode(message)))


def read(sealed: Sealed, base: type[Message]) -> Message:
    for kind in built_in_subclasses(base):
        if kind.__struct_config__.tag == sealed.kind:
            return packing.decode(sealed.fields, kind)
    raise packing.MalformedError(f"there is no {base.__name__} called {sealed.kind[:100]!r}")
