"""The calls that a site receives, and its answers. Each call names its job in full, so a site can restart."""

from enum import StrEnum
from functools import reduce
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from distnoise.engine import packing
from distnoise.engine.catalogue import Sealed
from distnoise.engine.judging.totals import LabelTotals
from distnoise.engine.replies import RuleCounts, add
from distnoise.models.kernel import Array
from distnoise.sites.messages import wire
from distnoise.sites.messages.outline import Slot, from_vectors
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


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """What a site says of itself, to the analyst and to its peers."""

    site: str
    rows: Count
    people: Count
    """The rows that it can contribute: one for each person, as of its snapshot."""
    snapshot: Annotated[int, msgspec.Meta(ge=0, le=10**6)]
    min_rows: Count
    min_site: Count
    min_pool: Count
    labels: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=len(LABEL_TYPES))]]
    """Each with its `label_type`."""
    columns: list[str]
    ignored: list[str]
    """Those of the terms' `ignore` that it offers."""
    key: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    """The public half of its key for this job's masks."""


class Greeting(msgspec.Struct, frozen=True, tag=True):
    card: Card
    certificate: bytes
    signature: bytes


class Hello(msgspec.Struct, frozen=True, tag=True):
    """Answered with a `Greeting`."""


class Ask(msgspec.Struct, frozen=True, tag=True):
    request: Sealed


class Deliver(msgspec.Struct, frozen=True, tag=True):
    """Judge the contributed rows, and answer with totals."""

    pooled: "dict[str, Confusion]" = {}
    """From a first round of this kind, for each label column. The site compares its own flags with them."""


class Confusion(msgspec.Struct, frozen=True):
    rows: Array
    """By given class."""
    moves: RuleCounts
    """Flagged rows by given and predicted class."""

    @classmethod
    def of(cls, totals: LabelTotals) -> "Confusion":
        return cls(totals["by_class"].rows, totals["moves"])


class Finish(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """Judge every row and write the job's folder. Answered with a `Standing`.

    Holds what the site's own summary needs and its rows cannot tell.
    """

    pooled: dict[str, Confusion]
    overlaps: list[Sealed]
    """The requests that measured each label column's overlap. Put to the site's own rows, they give its own range."""
    parameters: msgspec.Raw
    judged: list[bool]
    scores_are_probabilities: list[bool]
    certain: list[str]
    learnt_from_rows: Count
    rounds: Annotated[int, msgspec.Meta(ge=0, le=10**6)]
    ignored: dict[str, str]
    warnings: list[str]


class ScanAlone(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """Each site runs the method on its own rows, or judges them with the facts, which are then a saved model.

    Answered with a `Standing`.
    """

    parameters: msgspec.Raw
    date_order: str | None
    origin: str | None
    unlabelled: list[str] | None
    certain: list[str]
    warnings: list[str]
    label_type: str | None = None


class Standing(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """A site's own result. None where nothing was judged, or where the site is too small to tell."""

    flagged_share: float | None = None
    rate: float | None = None
    rate_range: tuple[float, float] | None = None
    differs: bool = False
    """Whether its labels differ one way from the other sites'."""


class Leave(msgspec.Struct, frozen=True, tag=True):
    """The job ends without verdicts, so its memory can be freed."""


Action = Hello | Ask | Deliver | Finish | ScanAlone | Leave


class Call(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    job: Annotated[str, msgspec.Meta(pattern=JOB_NAME)]
    sites: list[str]
    terms: Terms
    missing: list[str] = []
    """The sites that the job goes on without."""
    roster: list[Greeting] = []
    """Every site's, in the order of their names. It is sent once, and again with the facts."""
    first_fact: Count = 0
    """How many of the job's facts the site should already have."""
    facts: list[Sealed] = []
    action: Action
    outline: list[Slot] | None = None
    """The outline to answer in, where the sites' own were not alike."""


class Probe(msgspec.Struct, frozen=True):
    """Asks for a site's `Readiness`, outside any job. Every version from 0.3.0 on must read this as it is."""

    probe: str | None
    """A data set's name."""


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
    OTHER_SITES = "other-sites"
    UNKNOWN_PEER = "unknown-peer"
    NO_ANALYST = "no-analyst"
    NO_METHOD = "no-method"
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


class Readiness(msgspec.Struct, frozen=True, tag=True):
    version: str
    hindrance: Code | None
    """Why it would refuse a job on the data set."""


class Masked(msgspec.Struct, frozen=True, tag=True):
    """A contributing site's reply, or the total of several. The numbers mean nothing until all have been added."""

    in_the_open: wire.Node
    outline: list[Slot]
    counts: Array
    sums: Array

    def plus(self, other: "Masked") -> "Masked":
        if self.outline != other.outline:
            raise ValueError("the outlines differ")
        in_the_open = wire.to_node(add(wire.from_node(self.in_the_open), wire.from_node(other.in_the_open)))
        return Masked(in_the_open, self.outline, self.counts + other.counts, self.sums + other.sums)

    def as_reply(self) -> Any:
        return add(from_vectors(self.outline, self.counts, self.sums), wire.from_node(self.in_the_open))


class Answer(msgspec.Struct, frozen=True):
    body: wire.Node | Masked | Greeting | Standing | Readiness | Refusal


def pooled(answers: dict[str, bytes]) -> dict[str, bytes]:
    """Add the answers up under POOLED. If one cannot be added, return them unchanged, so that its site can be named."""
    try:
        bodies = [packing.unpack(answers[site], Answer).body for site in sorted(answers)]
        masked = [body for body in bodies if isinstance(body, Masked)]
        return answers if len(masked) < len(bodies) else {POOLED: packing.pack(Answer(reduce(Masked.plus, masked)))}
    except (packing.MalformedError, *REPLY_SHAPE_ERRORS):
        return answers
