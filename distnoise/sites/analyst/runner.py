"""A job across sites, from the analyst's side, over any transport."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, Protocol

import msgspec
import pyarrow as pa

from distnoise.engine import packing
from distnoise.engine.catalogue import Sealed, is_built_in, seal
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.runners.base import Runner
from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError, InputError, listing
from distnoise.methods.base import Method
from distnoise.methods.run import Outcome, Plan, run_job
from distnoise.methods.saved.model import SavedModel
from distnoise.methods.shared.assessment import MeasureOverlap
from distnoise.results.saving import model_of
from distnoise.results.summary import Summary, new_job_name, summarise
from distnoise.sites.analyst import standings
from distnoise.sites.analyst.refusals import raise_refusals, unreadable_reply
from distnoise.sites.guard.roster import contributors, job_seed
from distnoise.sites.messages import outline, wire
from distnoise.sites.messages.protocol import (
    LABEL_TYPES,
    REPLY_SHAPE_ERRORS,
    Action,
    Answer,
    Ask,
    Call,
    Card,
    Code,
    Confusion,
    Deliver,
    Finish,
    Greeting,
    Hello,
    Leave,
    Masked,
    Refusal,
    ScanAlone,
    Standing,
    Terms,
)
from distnoise.sites.spelling import jobs_names
from distnoise.table.labels.forms import OneHot, Tags
from distnoise.version import __version__


class Transport(Protocol):
    def __call__(self, sites: list[str], message: bytes, *, pool: bool) -> dict[str, bytes]:
        """Each site's answer to one message; with `pool`, what `protocol.pooled` makes of them."""


class SitesRunner(Runner):
    place = "site"

    def __init__(self, transport: Transport, sites: Sequence[str], terms: Terms, missing: Sequence[str] = ()) -> None:
        self.job = new_job_name()
        self._transport, self._sites, self._terms, self._missing = transport, sorted(sites), terms, list(missing)
        self._roster: list[Greeting] = []
        self._facts: list[Sealed] = []
        self._overlaps: list[Sealed] = []
        self._confusions: dict[str, Confusion] = {}
        self._informed: dict[str, int] = {}
        """For each site that has the roster, how many facts it was sent."""
        self.cards: list[Card] = []
        self.warnings: list[str] = []

    def greet(self) -> pa.Schema:
        """Learn each site's size and policy. Returns the labels' types: text, unless all sites agree on another."""
        greetings: dict[str, Greeting] = self._expect(Greeting, self._round(self._sites, Hello()))
        if unknown := set(self._terms.ignore).difference(*(own.card.ignored for own in greetings.values())):
            raise InputError(f"No site offers the ignored column {listing(sorted(unknown))}. Check its spelling.")
        self.warnings += (f"Site {site!r} has no rows." for site, own in greetings.items() if not own.card.rows)
        self._sites = [site for site, own in greetings.items() if own.card.rows]
        if not self._sites:
            raise InputError("The table is empty: no site has any rows.")
        self._roster = [greetings[site] for site in self._sites]
        self.cards = [own.card for own in self._roster]
        pool = contributors(self.cards)
        self.contributing, self.min_rows = [own.site for own in pool], max([1, *(own.min_rows for own in pool)])
        self.unasked_rows = sum(card.rows for card in self.cards) - sum(card.people for card in pool)
        return _label_types(self.cards)

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply:
        if isinstance(request, MeasureOverlap):
            self._overlaps.append(seal(request))
        sites = self._sites if request.asks_listeners else list(self.contributing)
        total: Reply = self._total(sites, Ask(seal(request)), facts)
        return total

    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> Totals:
        totals: Totals = self._total(list(self.contributing), Deliver(), facts)
        self._confusions = {label: Confusion.of(own) for label, own in totals.items()}
        if len(self.contributing) > 1:
            totals = self._total(list(self.contributing), Deliver(self._confusions), facts)
        on_rows(sum(card.rows for card in self.cards))
        return totals

    def finish(self, outcome: Outcome, summary: Summary) -> dict[str, Standing]:
        finish = Finish(
            pooled=self._confusions,
            overlaps=self._overlaps,
            parameters=msgspec.Raw(packing.encode(outcome.method)),
            judged=[findings.judged for findings in outcome.findings],
            scores_are_probabilities=[findings.scores_are_probabilities for findings in outcome.findings],
            certain=summary["certain"],
            learnt_from_rows=summary["learnt_from_rows"],
            rounds=summary["rounds"],
            ignored=outcome.ignored,
            warnings=summary["warnings"],
        )
        return self._expect(Standing, self._round(self._sites, finish))

    def scan_alone(self, plan: Plan, warnings: list[str]) -> dict[str, Standing]:
        parameters = msgspec.Raw(packing.encode(plan.method))
        if (model := plan.model) is not None:
            for card, names in zip(self.cards, jobs_names(self.cards).values(), strict=True):
                columns, labels = ([names[own] for own in kind] for kind in (card.columns, card.labels))
                model = model.for_table(columns, labels, f"site {card.site!r}")
            self._facts = list(map(seal, model.facts))
        alone = ScanAlone(
            parameters=parameters,
            date_order=plan.date_order,
            label_type=plan.label_type,
            origin=plan.origin,
            certain=list(plan.certain),
            unlabelled=plan.unlabelled,
            warnings=warnings,
        )
        return self._expect(Standing, self._round(self._sites, alone))

    def leave(self) -> None:
        with suppress(DistnoiseError):
            self._transport(self._sites, self._call(Leave(), len(self._facts)), pool=False)

    def _total(self, sites: list[str], action: Action, facts: Sequence[Fact]) -> Any:
        self._facts += (seal(fact) for fact in facts[len(self._facts) :])
        bodies = self._round(sites, action, pool=True)
        heard = [wire.from_node(bodies.pop(site)) for site in sites if site not in self.contributing]
        masked: list[Masked] = list(self._expect(Masked, bodies).values())
        try:
            if any(own.outline != masked[0].outline for own in masked):
                agreed = outline.union(own.outline for own in masked)
                masked = list(self._expect(Masked, self._round(list(bodies), action, agreed, pool=True)).values())
            return reduce(add, heard, reduce(Masked.plus, masked).as_reply())
        except REPLY_SHAPE_ERRORS as error:
            raise DistnoiseError(
                f"The replies of {listing(sites)} do not add up. Check that all run the same distnoise."
            ) from error

    def _round(
        self, sites: list[str], action: Action, agreed: list[outline.Slot] | None = None, pool: bool = False
    ) -> dict[str, Any]:
        known = min(self._informed.get(site, -1) for site in sites)
        bodies = self._exchange(sites, self._call(action, known, agreed), pool)
        if behind := [site for site, body in bodies.items() if _code(body) == Code.LACKS_FACTS]:
            bodies |= self._exchange(behind, self._call(action, -1, agreed), pool=False)
        raise_refusals({site: code for site, body in bodies.items() if (code := _code(body))}, self._terms)
        if self._roster:
            self._informed |= dict.fromkeys(sites, len(self._facts))
        return dict(sorted(bodies.items()))

    def _call(self, action: Action, known: int, agreed: list[outline.Slot] | None = None) -> bytes:
        """`known` is how many facts the sites have, or -1 if they lack the roster too."""
        return packing.pack(
            Call(
                version=__version__,
                job=self.job,
                sites=self._sites,
                terms=self._terms,
                missing=self._missing,
                roster=self._roster if known < 0 else [],
                first_fact=max(known, 0),
                facts=self._facts[max(known, 0) :],
                action=action,
                outline=agreed,
            )
        )

    def _exchange(self, sites: list[str], message: bytes, pool: bool) -> dict[str, Any]:
        bodies = {}
        for site, answer in self._transport(sites, message, pool=pool).items():
            try:
                bodies[site] = packing.unpack(answer, Answer).body
            except packing.MalformedError as error:
                raise unreadable_reply(site) from error
        return bodies

    @staticmethod
    def _expect(kind: type, bodies: dict[str, Any]) -> dict[str, Any]:
        for site in (site for site, body in bodies.items() if not isinstance(body, kind)):
            raise unreadable_reply(site)
        return bodies


def _code(body: object) -> Code | None:
    return body.code if isinstance(body, Refusal) else None


def _label_types(cards: list[Card]) -> pa.Schema:
    names = jobs_names(cards)
    (first, expected), *others = by_site = [
        (card.site, {names[card.site][label]: kind for label, kind in card.labels.items()}) for card in cards
    ]
    for site, labels in others:
        if labels.keys() != expected.keys():
            raise InputError(
                f"Site {site!r} has the label {listing(labels)}, but site {first!r} has {listing(expected)}. "
                "An owner can rename a column under `rename` in the policy."
            )
    types = {label: {own[label] for _, own in by_site} for label in expected}
    return pa.schema({label: LABEL_TYPES[own.pop() if len(own) == 1 else 0] for label, own in types.items()})


def terms_of(dataset: str, method: Method, settings: Settings) -> Terms:
    """The job's terms. A user's own method or learner is refused here, before any site is asked."""
    if not is_built_in(type(method)):
        raise InputError(f"Sites run distnoise's own methods only, and {type(method).__name__} is not one.")
    for name, value in msgspec.structs.asdict(method).items():
        try:
            packing.encode(value)
        except packing.NotPlainError:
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


def run_across(runner: SitesRunner, plan: Plan, warnings: Sequence[str] = ()) -> tuple[Summary, SavedModel | None]:
    """Run the job, have each site write its own results, and return the totals and what was learnt."""
    plan.progress("open", None)
    schema = runner.greet()
    plan, warnings = replace(plan, seed=job_seed(plan.seed, runner.cards)), [*warnings, *runner.warnings]
    # With a saved model nothing has to be pooled, and each site finds its own level of noise.
    if plan.model is None:
        warnings += standings.about_roles(runner.cards, contributors(runner.cards))
    elif isinstance(plan.model.provenance.label_form, Tags | OneHot):
        raise InputError("Sites cannot use a model of tags or one-hot labels. Each owner can, in a scan of their own.")
    if plan.model is not None or not runner.contributing:
        told = runner.scan_alone(plan, warnings)
        return standings.without_totals(runner, runner.job, plan, schema, runner.cards, told, warnings), None
    try:
        outcome = run_job(runner, plan)
    except InputError:
        runner.leave()
        raise
    outcome.channel.warnings[:0] = warnings
    summary, told = summarise(outcome, runner.job, schema), {}
    if plan.method.judges:
        plan.progress("report", None)
        told = runner.finish(outcome, summary)
    else:
        runner.leave()
    summary = standings.with_sites(summary, runner.cards, contributors(runner.cards), told)
    return summary, model_of(outcome, summary, Settings(labels=summary["labels"]))
