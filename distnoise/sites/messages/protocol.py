"""The calls that a site receives, and its answers. Each call names its job in full, so a site can restart."""

from enum import StrEnum
from functools import reduce
from typing import Annotated

import msgspec
import pyarrow as pa

from distnoise.engine.replies import add
from distnoise.sites.messages import wire
from distnoise.sites.messages.catalogue import Sealed
from distnoise.table.values import plain_type

JOB_NAME = r"\A[0-9]{8}-[0-9]{6}-[0-9a-f]{6}\Z"
POOLED = ""
"""Stands in for a site's name when the answers of all have been added up."""
REPLY_SHAPE_ERRORS = (ValueError, TypeError, AttributeError, IndexError)
LABEL_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.bool_())

Names = Annotated[list[Annotated[str, msgspec.Meta(max_length=1000)]], msgspec.Meta(max_length=20_000)]
Count = Annotated[int, msgspec.Meta(ge=0)]


def label_type(dtype: pa.DataType) -> int:
    """The position in LABEL_TYPES of the type that stands for a label column's type."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return next((number for number, test in enumerate(tests, 1) if test(plain_type(dtype))), 0)


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """The analyst's settings, which cannot change during a job."""

    dataset: str
    method: str
    labels: Names
    """Empty for all that the site offers."""
    ignore: Names
    seed: int
    sample_rows: Annotated[int, msgspec.Meta(ge=1, le=10**8)]


class Hello(msgspec.Struct, frozen=True, tag=True):
    """Answered with the site's rows and `min_rows`, each `label_type`, and which of `ignore` it offers."""


class Ask(msgspec.Struct, frozen=True, tag=True):
    request: Sealed


class Deliver(msgspec.Struct, frozen=True, tag=True):
    """Judge every row, keep the verdicts, and answer with totals."""


class Finish(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """Write the job's folder. Holds what the site's own summary needs and its rows cannot tell."""

    parameters: msgspec.Raw
    judged: list[bool]
    scores_are_probabilities: list[bool]
    certain: list[str]
    learnt_from_rows: Count
    rounds: Annotated[int, msgspec.Meta(ge=0, le=10**6)]
    ignored: dict[str, str]
    warnings: list[str]


class Leave(msgspec.Struct, frozen=True, tag=True):
    """The job ends without verdicts, so its memory can be freed."""


Action = Hello | Ask | Deliver | Finish | Leave


class Call(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    job: Annotated[str, msgspec.Meta(pattern=JOB_NAME)]
    sites: list[str]
    terms: Terms
    all_rows: Count = 0
    """The rows of all sites together, from which each site works out its share of the sample."""
    first_fact: Count = 0
    """How many of the job's facts the site should already have."""
    facts: list[Sealed] = []
    action: Action


class Code(StrEnum):
    """All that a site says of a failure. The details are in its own log."""

    MALFORMED = "malformed"
    TOO_LARGE = "too-large"
    OTHER_VERSION = "other-version"
    OTHER_SITE = "other-site"
    NO_DATASET = "no-dataset"
    NO_LABEL = "no-label"
    UNREADABLE = "unreadable"
    TOO_FEW_ROWS = "too-few-rows"
    NOT_OFFERED = "not-offered"
    OUT_OF_BOUNDS = "out-of-bounds"
    TOO_MANY_REQUESTS = "too-many-requests"
    TOO_MANY_JOBS = "too-many-jobs"
    CHANGED = "changed"
    ENDED = "ended"
    LACKS_FACTS = "lacks-facts"
    WITHHELD = "withheld"
    FAILED = "failed"


class RefusedError(Exception):
    def __init__(self, code: Code, detail: str = "") -> None:
        super().__init__(detail or code.value)
        self.code = code


class Refusal(msgspec.Struct, frozen=True, tag=True):
    code: Code


class Answer(msgspec.Struct, frozen=True):
    body: wire.Node | Refusal


def pooled(answers: dict[str, bytes]) -> dict[str, bytes]:
    """Add the answers up under POOLED. If one cannot be added, return them unchanged, so that its site can be named."""
    try:
        bodies = [wire.unpack(answers[site], Answer).body for site in sorted(answers)]
        nodes = [body for body in bodies if not isinstance(body, Refusal)]
        if len(nodes) < len(bodies):
            return answers
        return {POOLED: wire.pack(Answer(wire.to_node(reduce(add, map(wire.from_node, nodes)))))}
    except (wire.MalformedError, *REPLY_SHAPE_ERRORS):
        return answers
