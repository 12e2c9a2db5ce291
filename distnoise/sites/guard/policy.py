"""What a site's owner allows. Nothing in a request can change it."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Self

import msgspec

from distnoise.errors import InputError, nearest

FORMAT_VERSION = 1
MAX_MESSAGE_MEGABYTES = 256


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    min_rows: int = 5
    """The fewest of the site's rows that a rule, level or sum may rest on."""
    columns: list[str] | None = None
    """The only columns to learn from; None offers all but the ID, group and ignored ones."""
    text_columns: list[str] = []
    """The columns whose common words may leave."""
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
        for name in ("min_rows", "max_requests", "max_megabytes", "max_seconds", "max_jobs_a_day"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"The policy's {name} must be a whole number, 1 or more")
        if self.max_megabytes > MAX_MESSAGE_MEGABYTES:
            raise InputError(f"The policy's max_megabytes can be {MAX_MESSAGE_MEGABYTES} at most")
        if isinstance(self.columns, str) or isinstance(self.text_columns, str):
            raise InputError("The policy's columns and text_columns are lists of names")

    @property
    def max_bytes(self) -> int:
        return self.max_megabytes << 20

    def require_columns(self, columns: Collection[str]) -> None:
        for name in (*(self.columns or ()), *self.text_columns):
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
