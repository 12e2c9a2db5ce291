"""One job at one site: its rows, the facts it was sent, and the verdicts, which never leave."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.cleaning.carry_over import decisions_for
from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.inputs import Input, Reading, column_meant, open_input, resolve_columns
from distnoise.engine.data.store import Store
from distnoise.engine.job import Channel, Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.delivery import Delivery, Destination
from distnoise.engine.judging.review import Review
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Agreed, Fact, Request
from distnoise.engine.replies import Counts
from distnoise.engine.runners.base import NO_SITE, EmbeddedRunner, review_by
from distnoise.engine.runners.host import Host, pieces_of, shards_of
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.methods import method_class
from distnoise.methods.base import Findings, NoiseRange
from distnoise.methods.run import Outcome
from distnoise.methods.shared.assessment import MeasureOverlap
from distnoise.models.noise.overlap import Overlap
from distnoise.results.folder import ScanFolder, scan_folder
from distnoise.results.summary import Summary, describe_input, summarise
from distnoise.review.stamp import data_version
from distnoise.sites.guard.admission import admit
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages import catalogue, wire
from distnoise.sites.messages.protocol import Call, Code, Finish, RefusedError, Terms, label_type
from distnoise.sites.spelling import in_sites_spelling
from distnoise.threads import usable_cores


@dataclass(frozen=True)
class Offer:
    """A data set, as its owner offers it."""

    data: Any
    settings: Settings
    """The label columns, and the ID, group and ignored ones."""
    reading: Reading = field(default_factory=Reading)
    sheets: Any = None
    """The owner's review sheets."""

    def open(self) -> Input:
        return open_input(self.data, self.settings, self.reading)

    def decisions(self, opened: Input) -> tuple[list[Decision], list[str]]:
        return decisions_for(opened, self.data, self.sheets, self.reading.storage_options)


def _offered(opened: Input, policy: Policy) -> list[str]:
    """The owner's features and labels."""
    own, allowed = opened.settings, opened.schema.names if policy.columns is None else policy.columns
    return [name for name in opened.schema.names if own.is_feature(name) and name in allowed] + own.labels


def job_settings(site: str, opened: Input, terms: Terms, policy: Policy) -> Settings:
    """Combine the owner's settings with the analyst's terms, which can narrow the offer and never widen it."""
    own, offered = opened.settings, _offered(opened, policy)
    try:
        labels = resolve_columns(own.labels, Settings(labels=terms.labels)).labels or sorted(own.labels)
    except InputError as error:
        raise RefusedError(Code.NO_LABEL, str(error)) from None
    unwanted = [column_meant(name, offered) for name in terms.ignore]
    used = {*labels, own.group, own.trusted} | (set(offered) - {*own.labels, *unwanted})
    return msgspec.structs.replace(
        own,
        labels=labels,
        ignore=[name for name in opened.schema.names if name not in used],
        seed=terms.seed,
        sample_rows=terms.sample_rows,
        site=site,
        min_rows=policy.min_rows,
        text_columns=list(policy.text_columns),
    )


class SiteJob:
    """Runs a job's requests on the site's rows. The replies are not screened yet: `Site` does that."""

    def __init__(
        self, call: Call, offer: Offer, opened: Input, settings: Settings, folder: Path | None, keep: bool
    ) -> None:
        self.name, self.site, self.terms, self.input = call.job, settings.site, call.terms, opened
        self.rows = sum(store.rows for store in opened.stores)
        decisions, self._warnings = offer.decisions(opened)
        self._review = Review([own for own in decisions if own.label in settings.labels])
        self._decisions = self._review.decisions
        self._overlaps: dict[int, Overlap] = {}
        self._all_rows = 0
        self._fact_bytes = 0
        self._delivery = Delivery()
        self._offer, self._folder, self._keep = offer, folder, keep
        self._host = Host(settings, usable_cores())
        self._writing = ExitStack()
        self._scan_folder: ScanFolder | None = None

    def take_facts(self, call: Call, most_bytes: int) -> None:
        facts = self._host.facts
        if call.first_fact > len(facts):
            raise RefusedError(Code.LACKS_FACTS)
        self._all_rows = self._all_rows or call.all_rows
        for sealed in call.facts[len(facts) - call.first_fact :]:
            if self._fact_bytes + len(sealed.fields) > most_bytes:
                raise RefusedError(Code.TOO_LARGE, "the job's facts are over the policy's max_megabytes")
            facts.append(self._admitted(sealed, Fact))
            self._fact_bytes += len(sealed.fields)
            self._delivery = Delivery()

    def _admitted(self, sealed: catalogue.Sealed, base: type[catalogue.Message]) -> catalogue.Message:
        message = catalogue.read(sealed, base)
        if isinstance(message, Agreed):
            encoding = in_sites_spelling(message.encoding, self._host.settings.labels)
            message = msgspec.structs.replace(message, encoding=encoding)
        admit(message, self._host.settings, set(self.input.schema.names))
        return message

    @cached_property
    def _stores(self) -> list[Store]:
        weight = self.rows / max(self._all_rows, self.rows)
        return [replace(self.input.stores[0], shards=1, mixed=False, weight=weight).with_decisions(self._decisions)]

    def greeting(self, policy: Policy) -> tuple[Counts, dict[str, Counts], Counts]:
        settings, schema = self._host.settings, self.input.schema
        types = {label: Counts(np.array(label_type(schema.field(label).type))) for label in settings.labels}
        offered = _offered(self.input, policy)
        ignored = np.array([column_meant(name, offered) is not None for name in self.terms.ignore], int)
        return Counts(np.array([self.rows, settings.min_rows])), types, Counts(ignored)

    def answer(self, sealed: catalogue.Sealed) -> Any:
        reply = self._host.answer(request := self._admitted(sealed, Request), shards_of(self._stores))
        if isinstance(request, MeasureOverlap):
            self._overlaps[request.target] = request.overlap(reply)
        return reply

    def deliver(self) -> Totals:
        if self._folder is not None and self._scan_folder is None:
            urls = [file.url for file in self.input.files]
            self._scan_folder = self._writing.enter_context(scan_folder(self._folder, urls))
        destination = Destination() if self._scan_folder is None else self._scan_folder.destination
        # The calibration is fitted here, so that nothing about the decisions has to leave.
        facts, pieces = self._host.facts, pieces_of(self._stores)
        self._review = review_by(
            lambda wanted: self._host.deliver(wanted, pieces), self._stores, self._decisions, facts
        )
        host = self._host.for_task([*facts, *filter(None, [self._review.calibration])], self._host.threads, 1)
        self._delivery = host.deliver(replace(destination, keep=self._keep), pieces)
        return self._delivery.totals

    def finish(self, finish: Finish) -> None:
        if not self._delivery.totals:
            self.deliver()
        if self._scan_folder is not None:
            self._scan_folder.finish(self._summary(finish, self._delivery.totals), self._delivery.shortlist)

    def _summary(self, finish: Finish, totals: Totals) -> Summary:
        """The summary for the site's own folder, from its totals with nothing withheld."""
        settings = self._host.settings
        encoding = [fact for fact in self._host.facts if isinstance(fact, Agreed)][-1].encoding
        channel = Channel(EmbeddedRunner(self._stores, settings, Destination()), settings.seed)
        own_rows = {NO_SITE: np.array([self.rows])}
        job = Job(channel.runner, settings.seed, encoding=encoding, partitions=own_rows, rows=self.rows, sampled=False)
        assessed = {fact.target: fact for fact in self._host.facts if isinstance(fact, Assessment)}
        job = replace(job, facts=self._host.facts, origin=assessed[0].origin, certain=tuple(finish.certain))
        jobs = [replace(job, target=target) for target in range(len(encoding.targets))]
        findings = list(map(Findings, finish.judged, finish.scores_are_probabilities))
        for target, own in enumerate(findings):
            overlap = self._overlaps.get(target)
            if overlap is None or not overlap.sums.rows.any():
                own.noise_range = NoiseRange(0.0, 1.0)
            else:
                own.noise_range = NoiseRange(*overlap.noise_range(assessed[target].proved_share))
        method = wire.decode(finish.parameters, method_class(self.terms.method))
        outcome = Outcome(method, channel, jobs, findings, finish.ignored, {NO_SITE: totals}, self._review)
        return {
            **summarise(outcome, self.name, self.input.schema),
            **describe_input(self.input.files, settings, self._offer.reading),
            "data_version": data_version(self.input.files, self._offer.data),
            "site": settings.site,
            "dataset": self.terms.dataset,
            "warnings": [*self.input.warnings, *self._warnings, *finish.warnings, *self._review.warnings],
            "learnt_from_rows": finish.learnt_from_rows,
            "rounds": finish.rounds,
        }

    def verdicts(self) -> pa.Table:
        return self._delivery.verdicts()

    def close(self) -> None:
        self._writing.close()
