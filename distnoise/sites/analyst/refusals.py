"""A site refuses with a code. These are the analyst's words for each."""

from collections.abc import Sequence

from distnoise.errors import DistnoiseError, InputError, listing
from distnoise.sites.messages.protocol import Code, Terms
from distnoise.version import __version__

_SEE_LOG = "Its owner will find the cause in the site's log."
REFUSAL_TEXTS = {
    Code.MALFORMED: f"could not read a request. Check that it runs distnoise {__version__}.",
    Code.TOO_LARGE: "has a request or reply over its policy's max_megabytes. Scan fewer columns or classes.",
    Code.OTHER_VERSION: f"runs another version of distnoise than your {__version__}. All need the same.",
    Code.OTHER_SITE: "was sent a request meant for other sites.",
    Code.NO_DATASET: "has no data set {dataset!r}. Check --dataset against the name in the site's --data.",
    Code.NO_LABEL: "does not offer {labels} as the label. Leave out --label to take the site's own.",
    Code.UNREADABLE: f"cannot read its data. {_SEE_LOG}",
    Code.TOO_FEW_ROWS: "was asked for sums, though it has too few people to do more than listen.",
    Code.OTHER_SITES: (
        "refuses a job without a site, or with other sites than its last, since the two totals would give a site's "
        "own away. Wait for all sites, or ask its owner to set allow_changed_sites = true in its policy."
    ),
    Code.UNKNOWN_PEER: f"does not accept another site's key, or its policy's peers leave it out. {_SEE_LOG}",
    Code.NO_ANALYST: "does not serve you. Ask its owner to add your name to analysts in its policy.",
    Code.NO_METHOD: "does not run this method. Choose another, or ask its owner to add it to methods in its policy.",
    Code.NOT_OFFERED: f"was asked about a column that it does not offer. {_SEE_LOG}",
    Code.OUT_OF_BOUNDS: "refused a request that asks for too much work. Lower the method's parameters.",
    Code.TOO_MANY_REQUESTS: "has reached its policy's max_requests. Scan fewer labels, or ask its owner.",
    Code.TOO_MANY_JOBS: "has reached its policy's max_jobs_a_day. Try again later, or ask its owner.",
    Code.CHANGED: "has other data or another policy than when the job began. Start the job again.",
    Code.ENDED: "has already finished this job.",
    Code.LACKS_FACTS: "keeps losing the job. Start it again.",
    Code.WITHHELD: f"withheld a reply under its disclosure policy. {_SEE_LOG}",
    Code.FAILED: f"failed. {_SEE_LOG}",
}
_BAD_INPUT = {Code.NO_DATASET, Code.NO_LABEL, Code.UNREADABLE, Code.TOO_FEW_ROWS, Code.OUT_OF_BOUNDS}


class SitesMissingError(DistnoiseError):
    """These sites cannot take part, though the others could go on."""

    def __init__(self, message: str, sites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sites = sites


class DatasetMissingError(SitesMissingError, InputError):
    pass


def refusal_text(code: Code, dataset: str = "", labels: Sequence[str] = ()) -> str:
    return REFUSAL_TEXTS[code].format(dataset=dataset, labels=listing(labels))


def raise_refusals(codes: dict[str, Code], terms: Terms) -> None:
    if not codes:
        return
    first = codes[min(codes)]
    sites = sorted(site for site, code in codes.items() if code == first)
    message = f"Site {sites[0]!r} {refusal_text(first, terms.dataset, terms.labels)}"
    message += f" The same goes for {listing(sites[1:])}." * (len(sites) > 1)
    if first == Code.NO_DATASET:
        raise DatasetMissingError(message, sites)
    raise (InputError if first in _BAD_INPUT else DistnoiseError)(message)


def unreadable_reply(site: str) -> DistnoiseError:
    return DistnoiseError(
        f"Site {site!r} sent a reply that cannot be read. Check that it runs distnoise {__version__}."
    )
