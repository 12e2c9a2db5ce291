"""What a site's owner allows. Nothing in a request can change it."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Self

import msgspec

from distnoise.engine.packing import MAX_MESSAGE_MEGABYTES
from distnoise.errors import InputError, folded_name, nearest
from distnoise.methods import METHODS

FORMAT_VERSION = 1


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    min_rows: int = 5
    """The fewest of the site's people that a rule, level or sum may rest on. Without a group, each row is a person."""
    min_leaf: int = 80
    """The fewest people, over all contributing sites, for a leaf of the site's trees, which must hold its share."""
    min_site: int = 100
    """The fewest people with which the site induces rules, or tells its own noise rate."""
    min_pool: int = 500
    """The fewest people, here and at other sites, that a job's totals must rest on. With fewer it only listens."""
    min_changed: int = 50
    """How many people must have changed before the site contributes from a new snapshot."""
    allow_changed_sites: bool = False
    """Consent to a job with other sites than the last one on that data set, or without a site that is down."""
    peers: dict[str, str] | None = None
    """The only other sites to work with, each with its key's fingerprint; None trusts the organiser's kits."""
    analysts: list[str] | None = None
    methods: list[str] | None = None
    columns: list[str] | None = None
    """The only columns to learn from; None offers all but the ID, group and ignored ones."""
    text_columns: list[str] = []
    """The columns whose common words may leave."""
    rename: dict[str, str] = {}
    """The name that the other sites know, for each of the site's own column names."""
    values: dict[str, dict[str, str]] = {}
    """By column: the name that the other sites know, for each of the site's own levels or classes."""
    differs: list[str] = []
    """The columns in which the site really is unlike the others, so that no job stops over them."""
    max_requests: int = 2000
    """For each job."""
    max_megabytes: int = MAX_MESSAGE_MEGABYTES
    """For each request, and for all that a job asks the site to remember, once expanded."""
    max_seconds: int = 3600
    """For each request. A running site starts afresh when one takes longer."""
    max_jobs_a_day: int = 200
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if self.format_version != FORMAT_VERSION:
            raise InputError(f"This distnoise reads policies with format_version = {FORMAT_VERSION} only")
        for name in (name for name in self.__struct_fields__ if name.startswith(("min_", "max_"))):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"The policy's {name} must be a whole number, 1 or more")
        if self.max_megabytes > MAX_MESSAGE_MEGABYTES:
            raise InputError(f"The policy's max_megabytes can be {MAX_MESSAGE_MEGABYTES} at most")
        for name in ("columns", "text_columns", "differs", "analysts", "methods"):
            if isinstance(getattr(self, name), str):
                raise InputError(f"The policy's {name} is a list of names")
        if not isinstance(self.allow_changed_sites, bool):
            raise InputError("The policy's allow_changed_sites is true or false")
        for method in set(self.methods or ()) - {*METHODS, "rate"}:
            raise InputError(f"The policy names no known method {method!r}. {nearest(method, METHODS)}".rstrip("."))
        for site, key in (self.peers or {}).items():
            if not re.fullmatch("[0-9a-fA-F]{64}", key):
                raise InputError(f"The policy's peer {site!r} needs its key's fingerprint: 64 hexadecimal digits")
        for where, mapping in {"rename": self.rename, **{f"values.{k}": v for k, v in self.values.items()}}.items():
            if not all(isinstance(name, str) for pair in mapping.items() for name in pair):
                raise InputError(f"The policy's {where} takes text, so put numbers in quotes")
            if len(set(map(folded_name, mapping.values()))) < len(mapping):
                raise InputError(f"The policy's {where} gives two names the same new one; merge them in the data")

    def own_leaf(self, share: float) -> int:
        """The fewest of its own people in a leaf, for a site that has this `share` of the pool."""
        return max(self.min_rows, round(self.min_leaf * share))

    @property
    def max_bytes(self) -> int:
        return self.max_megabytes << 20

    def require_columns(self, columns: Collection[str]) -> None:
        for name in (*(self.columns or ()), *self.text_columns, *self.rename, *self.values, *self.differs):
            if name not in columns:
                raise InputError(f"The policy's column {name!r} is not in the data. {nearest(name, columns)}")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. A misspelt setting is an error, since passing over it could release more."""
        try:
            settings = msgspec.toml.decode(Path(path).read_text("utf-8-sig"))
            for key in settings.keys() - cls.__struct_fields__:
                raise InputError(f"{path}: a policy has no {key!r}. {nearest(key, cls.__struct_fields__)}")
            return msgspec.convert(settings, cls)
        except OSError as error:
            raise InputError(f"{path}: cannot read the policy: {error.strerror}.") from None
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise InputError(f"{path} is not a valid policy: {error}.".replace("`$.", "`")) from None
