"""Which sites are online, on which version, and ready for a data set."""

from typing import TypedDict

from distnoise.engine import packing
from distnoise.sites.analyst.refusals import refusal_text
from distnoise.sites.messages.protocol import Answer, Code, Probe, Readiness, Refusal
from distnoise.sites.network.link import Link
from distnoise.version import __version__

WAIT_SECONDS = 20.0


class SiteStatus(TypedDict):
    online: bool
    version: str | None
    ready: bool
    """For a job on the data set or, if none was named, for this analyst."""
    problem: str | None


def site_statuses(link: Link, dataset: str | None) -> dict[str, SiteStatus]:
    online, answers = link.status(), {}
    if asked := [site for site in online if online[site]]:
        question = {"op": "round", "sites": asked, "message": packing.pack(Probe(dataset)), "pool": False}
        answers = link.call(question | {"timeout": WAIT_SECONDS, "wait": WAIT_SECONDS}, 0).get("answers", {})
    statuses = {}
    for site in online:
        version, problem = _read(answers.get(site), dataset) if online[site] else (None, "is offline.")
        statuses[site] = SiteStatus(online=online[site], version=version, ready=problem is None, problem=problem)
    return statuses


def _read(answer: bytes | None, dataset: str | None) -> tuple[str | None, str | None]:
    if answer is None:
        return None, "is busy, and did not answer in time."
    try:
        body = packing.unpack(answer, Answer).body
    except packing.MalformedError:
        body = Refusal(Code.MALFORMED)
    if isinstance(body, Readiness):
        code = body.hindrance if body.version == __version__ else Code.OTHER_VERSION
        return body.version, code and refusal_text(code, dataset or "")
    if isinstance(body, Refusal) and body.code != Code.MALFORMED:
        return None, refusal_text(body.code, dataset or "")
    return "before 0.3.0", refusal_text(Code.OTHER_VERSION)
