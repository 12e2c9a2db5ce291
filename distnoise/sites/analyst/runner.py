"""A job across sites, from the analyst's side, over any transport."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress
from typing import Any, Protocol, cast

import msgspec
import pyarrow as pa

from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.runners.base import Runner
from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError, InputError, listing
from distnoise.methods.base import Method
from distnoise.methods.columns.requests import DescribeColumns, Description
from distnoise.methods.run import Outcome, Plan, run_job
from distnoise.results.summary import Summary, new_job_name, summarise
from distnoise.sites.messages import wire
from distnoise.sites.messages.catalogue import Sealed, is_built_in, seal
from distnoise.sites.messages.protocol import (
    LABEL_TYPES,
    REPLY_SHAPE_ERRORS,
    Action,
    Answer,
    Ask,
    Call,
    Code,
    Deliver,
    Finish,
    Hello,
    Leave,
    Refusal,
    Terms,
)
from distnoise.sites.spelling import in_jobs_spelling
from distnoise.version import __version__

_SEE_LOG = "Its owner will find the cause in the site's log."
REFUSAL_TEXTS = {
    Code.MALFORMED: f"could not read a request. Check that it runs distnoise {__version__}.",
    Code.TOO_LARGE: "refused a request over its policy's max_megabytes. Leave columns out, or ask its owner.",
    Code.OTHER_VERSION: f"runs another version of distnoise than your {__version__}. All need the same.",
    Code.OTHER_SITE: "was sent a request meant for other sites.",
    Code.NO_DATASET: "has no data set {dataset!r}. Check --dataset against the name in the site's --data.",
    Code.NO_LABEL: "does not offer {labels} as the label. Leave out --label to take the site's own.",
    Code.UNREADABLE: f"cannot read its data. {_SEE_LOG}",
    Code.TOO_FEW_ROWS: "has fewer rows than its policy's min_rows, so it can release nothing.",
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


class Transport(Protocol):
    def __call__(self, sites: list[str], message: bytes, *, pool: bool) -> dict[str, bytes]:
        """Each site's answer to one message; with `pool`, what `protocol.pooled` makes of them."""


class SitesMissingError(DistnoiseError):
    """These sites cannot take part, though the others could go on."""

    def __init__(self, message: str, sites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sites = sites


class DatasetMissingError(SitesMissingError, InputError):
    pass


class SitesRunner(Runner):
    place = "site"

    def __init__(self, transport: Transport, sites: Sequence[str], terms: Terms) -> None:
        self.job = new_job_name()
        self._transport, self._sites, self._terms = transport, sorted(sites), terms
        self._facts: list[Sealed] = []
        self._all_rows = 0
        self._asked: list[str] = []
        self._labels: list[str] = []
        """As the first site with rows spells and orders them."""
        self.warnings: list[str] = []

    def greet(self) -> pa.Schema:
        """Learn each site's size and policy. Returns the labels' types: text, unless all sites agree on another."""
        types, unknown = defaultdict(set), set(self._terms.ignore)
        for site, greeting in self._round(self._sites, Hello()).items():
            try:
                counts, labels, ignored = greeting
                unknown -= set(compress(self._terms.ignore, ignored.values))
                rows, min_rows = map(int, counts.values)
                if rows:
                    self._labels = self._labels or list(labels.keys())
                    for label, kind in in_jobs_spelling(labels, self._labels).items():
                        types[label].add(LABEL_TYPES[int(kind.values)])
            except REPLY_SHAPE_ERRORS as error:
                raise _unreadable_reply(site) from error
            self._enrol(site, rows, min_rows)
        if unknown:
            raise InputError(f"No site offers the ignored column {listing(sorted(unknown))}. Check its spelling.")
        if not self._asked:
            raise InputError("No site has as many rows as its policy's min_rows, so there is nothing to pool.")
        return pa.schema({label: own.pop() if len(own) == 1 else pa.string() for label, own in types.items()})

    def _enrol(self, site: str, rows: int, min_rows: int) -> None:
        self._all_rows += rows
        if rows >= min_rows:
            self._asked.append(site)
            self.min_rows = max(self.min_rows, min_rows)
        elif rows:
            self.unasked_rows += rows
            self.warnings.append(
                f"Site {site!r} has fewer than {min_rows} rows, so only their number leaves it: they are "
                "judged by what the others pooled, and its flags are not in these totals."
            )
        else:
            self._sites.remove(site)
            self.warnings.append(f"Site {site!r} has no rows.")

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> dict[str, Reply]:
        replies = self._round(self._asked, Ask(seal(request)), facts)
        if isinstance(request, DescribeColumns):
            for own in cast(dict[str, Description], replies).values():
                own["labels"] = in_jobs_spelling(own["labels"], self._labels)
        return replies

    def ask_pooled(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply:
        replies = self._round(self._asked, Ask(seal(request)), facts, pool=True)
        try:
            return cast(Reply, reduce(add, replies.values()))
        except REPLY_SHAPE_ERRORS as error:
            raise DistnoiseError(
                f"The replies of {listing(replies)} do not add up. Check that all run the same distnoise."
            ) from error

    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> dict[str, Totals]:
        totals = self._round(self._sites, Deliver(), facts)
        on_rows(self._all_rows)
        return {site: in_jobs_spelling(own, self._labels) for site, own in totals.items()}

    def finish(self, outcome: Outcome, summary: Summary) -> None:
        finish = Finish(
            parameters=msgspec.Raw(wire.encode(outcome.method)),
            judged=[findings.judged for findings in outcome.findings],
            scores_are_probabilities=[findings.scores_are_probabilities for findings in outcome.findings],
            certain=summary["certain"],
            learnt_from_rows=summary["learnt_from_rows"],
            rounds=summary["rounds"],
            ignored=outcome.ignored,
            warnings=summary["warnings"],
        )
        self._round(self._sites, finish)

    def leave(self) -> None:
        with suppress(DistnoiseError):
            self._transport(self._sites, self._call(Leave(), 0, []), pool=False)

    def _round(
        self, sites: list[str], action: Action, facts: Sequence[Fact] = (), pool: bool = False
    ) -> dict[str, Any]:
        sent = len(self._facts)
        self._facts += (seal(fact) for fact in facts[sent:])
        bodies = self._exchange(sites, self._call(action, sent, self._facts[sent:]), pool)
        if behind := [site for site, body in bodies.items() if _code(body) == Code.LACKS_FACTS]:
            bodies |= self._exchange(behind, self._call(action, 0, self._facts), pool=False)
        self._raise_refusals({site: code for site, body in bodies.items() if (code := _code(body))})
        return {site: wire.from_node(bodies[site]) for site in sorted(bodies)}

    def _call(self, action: Action, first_fact: int, facts: list[Sealed]) -> bytes:
        return wire.pack(
            Call(
                version=__version__,
                job=self.job,
                sites=self._sites,
                terms=self._terms,
                all_rows=self._all_rows,
                first_fact=first_fact,
                facts=facts,
                action=action,
            )
        )

    def _exchange(self, sites: list[str], message: bytes, pool: bool) -> dict[str, Any]:
        bodies = {}
        for site, answer in self._transport(sites, message, pool=pool).items():
            try:
                bodies[site] = wire.unpack(answer, Answer).body
            except wire.MalformedError as error:
                raise _unreadable_reply(site) from error
        return bodies

    def _raise_refusals(self, codes: dict[str, Code]) -> None:
        if not codes:
            return
        first = codes[min(codes)]
        sites = sorted(site for site, code in codes.items() if code == first)
        wording = REFUSAL_TEXTS[first].format(dataset=self._terms.dataset, labels=listing(self._terms.labels))
        message = f"Site {sites[0]!r} {wording}" + (f" The same goes for {listing(sites[1:])}." * (len(sites) > 1))
        if first == Code.NO_DATASET:
            raise DatasetMissingError(message, sites)
        raise (InputError if first in _BAD_INPUT else DistnoiseError)(message)


def _code(body: object) -> Code | None:
    return body.code if isinstance(body, Refusal) else None


def _unreadable_reply(site: str) -> DistnoiseError:
    return DistnoiseError(
        f"Site {site!r} sent a reply that cannot be read. Check that it runs distnoise {__version__}."
    )


def terms_of(dataset: str, method: Method, settings: Settings) -> Terms:
    """The job's terms. A user's own method or learner is refused here, before any site is asked."""
    if not is_built_in(type(method)):
        raise InputError(f"Sites run distnoise's own methods only, and {type(method).__name__} is not one.")
    for name, value in msgspec.structs.asdict(method).items():
        try:
            wire.encode(value)
        except wire.NotPlainError:
            raise InputError(
                f"Sites run no foreign code, so `{name}` cannot be your own {type(value).__name__}. "
                "Leave it at its default."
            ) from None
    return Terms(
        dataset=dataset,
        method=method.name,
        labels=settings.labels,
        ignore=[name for name in settings.ignore if name not in (settings.id_column, settings.group, settings.trusted)],
        seed=settings.seed,
        sample_rows=settings.sample_rows,
    )


def run_across(runner: SitesRunner, plan: Plan, warnings: Sequence[str] = ()) -> Summary:
    """Run the job, have each site write its own results, and return the totals."""
    plan.progress("open", None)
    schema = runner.greet()
    try:
        outcome = run_job(runner, plan)
    except InputError:
        runner.leave()
        raise
    outcome.channel.warnings[:0] = [*warnings, *runner.warnings]
    summary = summarise(outcome, runner.job, schema)
    if not plan.method.judges:
        runner.leave()
        return summary
    plan.progress("report", None)
    runner.finish(outcome, summary)
    labelled = summary["rows"] - summary["unlabelled"]
    if withheld := labelled - sum(own["rows"] for own in summary.get("by_class", [{"rows": labelled}])):
        summary["warnings"].append(
            f"The counts by class leave out {withheld:,} rows, which sites withheld so that no class of "
            "a few rows can be worked out. Each site's own report has all of its rows."
        )
    return summary
