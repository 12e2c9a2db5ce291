"""One job at one site: its rows, the facts it was sent, and the verdicts, which never leave."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from distnoise.engine import catalogue, packing
from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.inputs import Input
from distnoise.engine.data.store import Store
from distnoise.engine.job import Channel, Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.delivery import Delivery, Destination
from distnoise.engine.judging.review import Review
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Agreed, Fact, Request, View
from distnoise.engine.runners.base import EmbeddedRunner, review_by
from distnoise.engine.runners.host import Host, pieces_of, shards_of
from distnoise.engine.settings import Settings
from distnoise.methods import method_class
from distnoise.methods.base import Findings, Method, NoiseRange
from distnoise.methods.committee.second_opinion import SecondOpinion
from distnoise.methods.rate import NoiseRate
from distnoise.methods.run import Outcome, Plan
from distnoise.methods.saved.model import SavedModel
from distnoise.methods.shared.assessment import MeasureOverlap
from distnoise.models.noise.overlap import Overlap
from distnoise.results.folder import ScanFolder, scan_folder
from distnoise.results.saving import model_of, with_model
from distnoise.results.summary import Summary, describe_input, summarise
from distnoise.review.stamp import data_version
from distnoise.sites.guard.admission import admit, admit_method
from distnoise.sites.guard.disclosure import Limits, aligned_totals, screen
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.roster import job_seed, share_of
from distnoise.sites.guard.snapshot import Contribution
from distnoise.sites.messages.protocol import Call, Card, Code, Confusion, Finish, RefusedError, ScanAlone, Standing
from distnoise.sites.owner.alone import run_alone
from distnoise.sites.owner.offer import Offer
from distnoise.sites.owner.one_way import ONE_WAY_WARNING, one_way_excess, spared_for, without_one_way
from distnoise.sites.spelling import Spelling, jobs_names
from distnoise.table.labels.kinds import Numbers
from distnoise.threads import usable_cores


class SiteJob:
    """Runs a job's requests on the site's rows. The replies are not screened yet: `Site` does that."""

    def __init__(
        self,
        call: Call,
        offer: Offer,
        opened: Input,
        reviewed: tuple[list[Decision], list[str]],
        given: Contribution,
        settings: Settings,
        policy: Policy,
        folder: Path | None,
        keep: bool,
    ) -> None:
        self.name, self.site, self.terms, self.input = call.job, settings.site, call.terms, opened
        self.failure = ""
        """Why the site could not scan its own rows, if it had to."""
        self._offer, self._given, self._policy, self._folder, self._keep = offer, given, policy, folder, keep
        self._settings = settings
        self._decisions, self._warnings = [own for own in reviewed[0] if own.label in settings.labels], reviewed[1]
        self._review = Review()
        self._facts: list[Fact] = []
        self._fact_bytes = 0
        self._last_answer: tuple[bytes, Any] = b"", None
        self._delivery = Delivery()
        self._judged: dict[tuple[bool, bool], Totals] = {}
        """By whether they are of all rows, and whether some were spared."""
        self._writing = ExitStack()
        self._scan_folder: ScanFolder | None = None

    def join(self, cards: list[Card], pool: list[Card]) -> None:
        """Take the site's place among the others, once the roster has come."""
        self._contributes = self.site in [card.site for card in pool]
        self._spelling = Spelling(self.input.schema.names, jobs_names(cards)[self.site], self._policy)
        whole, people = self.input.stores[0], self._given.store.rows
        weight = share_of(people, pool)
        terms = {"seed": job_seed(self.terms.seed, cards), "min_leaf": self._policy.own_leaf(weight)}
        self._settings = msgspec.structs.replace(self._settings, **terms)
        self._host = Host(self._settings, usable_cores())
        self._contributed = self._whole = replace(self._given.store, shards=1, mixed=False, weight=weight)
        if self._given.store is not whole:
            self._whole = replace(whole, shards=1, mixed=False, learnt_from=self._contributed)
            self._whole = self._whole.with_decisions(self._decisions)

    def take_facts(self, call: Call) -> Iterator[catalogue.Sealed]:
        """Yields each fact that is new, once it is taken."""
        if call.first_fact > len(self._facts):
            raise RefusedError(Code.LACKS_FACTS)
        for sealed in call.facts[len(self._facts) - call.first_fact :]:
            if self._fact_bytes + len(sealed.fields) > self._policy.max_bytes:
                raise RefusedError(Code.TOO_LARGE, "the job's facts are over the policy's max_megabytes")
            self._facts.append(self._admitted(sealed, Fact))
            self._fact_bytes += len(sealed.fields)
            self._last_answer, self._judged = (b"", None), {}
            yield sealed

    def _admitted(self, sealed: catalogue.Sealed, base: type[catalogue.Message]) -> catalogue.Message:
        message = self._spelling.inward(catalogue.read(sealed, base))
        admit(message, self._settings, set(self._contributed.schema.names))
        admit_method(message, self._policy)
        return message

    def answer(self, sealed: catalogue.Sealed) -> Any:
        """The last answer is kept, as it is asked for again where the sites' outlines differ."""
        if self._last_answer[0] != (asked := packing.encode(sealed)):
            request: Request[Any] = self._admitted(sealed, Request)
            if not (self._contributes or request.asks_listeners):
                raise RefusedError(Code.TOO_FEW_ROWS)
            self._host.facts = self._facts
            reply = self._host.answer(request, shards_of([self._contributed]))
            self._last_answer = asked, self._spelling.outward(reply)
        return self._last_answer[1]

    def deliver(self, pooled: dict[str, Confusion]) -> Totals:
        """The totals of the contributed rows."""
        totals: Totals = self._spelling.by_column(self._judge(self._contributed, self._one_way(pooled)[0]))
        return totals

    def _one_way(self, pooled: dict[str, Confusion]) -> tuple[list[Fact], float]:
        """Facts that spare the rows in which the site differs one way from the others, and those rows' share."""
        spared: list[Fact] = []
        rows, own = 0.0, self._spelling.by_column(self._judge(self._contributed, [])) if pooled else {}
        # The pool has only what this site released, and nothing of a listener.
        least = self._policy.min_rows if self._contributes else self._contributed.rows + 1
        released = screen(aligned_totals(own, least), Limits(least, least, is_large=True))
        targets = [fact for fact in self._facts if isinstance(fact, Agreed)][-1].encoding.targets
        for target, label in enumerate(own):
            if isinstance(targets[target].kind, Numbers):  # Every slip moves one way, to an outermost range.
                continue
            excess = one_way_excess(Confusion.of(own[label]), Confusion.of(released[label]), pooled[label])
            spared, rows = spared + spared_for(excess, target), rows + excess.sum() / len(pooled)
        return spared, rows / max(self._contributed.rows, 1)

    def _judge(self, store: Store, spared: list[Fact]) -> Totals:
        """Only the verdicts on all of the site's rows are kept."""
        if (key := (store is self._whole, bool(spared))) not in self._judged:
            self._host.facts, pieces = [*self._facts, *spared], pieces_of([store])
            if store is not self._whole:
                self._judged[key] = self._host.deliver(Destination(), pieces).totals if store.rows else {}
                return self._judged[key]
            # The calibration is fitted here, so that nothing about the decisions has to leave.
            judge = partial(self._host.deliver, pieces=pieces)
            self._review = review_by(judge, [store], self._decisions, self._host.facts)
            self._host.facts += filter(None, [self._review.calibration])
            self._delivery = judge(self._destination())
            self._judged[key] = self._delivery.totals
        return self._judged[key]

    def _destination(self) -> Destination:
        if self._folder is not None and self._scan_folder is None:
            urls = [file.url for file in self.input.files]
            self._scan_folder = self._writing.enter_context(scan_folder(self._folder, urls))
        return replace(Destination() if self._scan_folder is None else self._scan_folder.destination, keep=self._keep)

    def finish(self, finish: Finish) -> Standing:
        spared, share = self._one_way(finish.pooled)
        findings = self._findings(finish)
        summary, model = self._result(finish, findings, self._whole, spared, share)
        told = summary
        if self._contributed is not self._whole and self._contributed.rows:
            told, _ = self._result(finish, findings, self._contributed, spared, share)
        about = {"learnt_from_rows": finish.learnt_from_rows, "rounds": finish.rounds}
        warnings = finish.warnings + [ONE_WAY_WARNING] * bool(spared) + self._review.warnings
        self._write(summary | about | {"warnings": warnings}, model)
        return _standing(told, differs=bool(spared))

    def _findings(self, finish: Finish) -> list[Findings]:
        findings = list(map(Findings, finish.judged, finish.scores_are_probabilities))
        assessed, self._host.facts = {f.target: f for f in self._facts if isinstance(f, Assessment)}, self._facts
        for sealed in finish.overlaps:
            request = self._admitted(sealed, MeasureOverlap)
            overlap, ends = request.overlap(self._host.answer(request, shards_of([self._contributed]))), (0.0, 1.0)
            if request.target >= len(findings):
                self._note_second_opinion(request.target, overlap, findings)
                continue
            if overlap.sums.rows.any():
                ends = overlap.noise_range(assessed[request.target].proved_share)
            findings[request.target].noise_range = NoiseRange(*ends)
        return findings

    def _note_second_opinion(self, view: int, overlap: Overlap, findings: list[Findings]) -> None:
        columns = [fact for fact in self._facts if isinstance(fact, Agreed)][-1].encoding.columns
        left_out = {fact.target: columns[fact.without].name for fact in self._facts if isinstance(fact, View)}
        for fact in self._facts:
            if isinstance(fact, SecondOpinion) and fact.view == view and overlap.sums.rows.any():
                fact.note(findings[fact.target], overlap, left_out[view])

    def _result(
        self, finish: Finish, findings: list[Findings], store: Store, spared: list[Fact], one_way_share: float
    ) -> tuple[Summary, SavedModel | None]:
        """From the store's totals with nothing withheld."""
        settings, totals = self._settings, self._judge(store, spared)
        review = self._review if store is self._whole else Review()
        encoding = [fact for fact in self._facts if isinstance(fact, Agreed)][-1].encoding
        origin = next(fact.origin for fact in self._facts if isinstance(fact, Assessment))
        facts = [*self._facts, *spared, *filter(None, [review.calibration])]
        channel = Channel(EmbeddedRunner([store], settings, Destination()), settings.seed, facts=facts)
        job = Job(**vars(channel), encoding=encoding, rows=store.rows, sampled=False)
        job = replace(job, origin=origin, certain=tuple(finish.certain))
        jobs = [replace(job, target=target) for target in range(len(encoding.targets))]
        outcome = Outcome(self._method(finish.parameters), channel, jobs, findings, finish.ignored, totals, review)
        summary = summarise(outcome, self.name, self.input.schema)
        summary = without_one_way(summary, one_way_share) if spared and review.calibration is None else summary
        return summary, model_of(outcome, summary, settings)

    def scan_alone(self, asked: ScanAlone) -> Standing:
        """Scan the site's own rows. The result that it tells is that of its snapshot, as in any job."""
        method, certain = self._method(asked.parameters), self._spelling.own_classes(asked.certain)
        plan = Plan(method, self._settings.seed, asked.date_order, origin=asked.origin, certain=certain)
        plan = replace(
            plan,
            label_type=asked.label_type,
            unlabelled=asked.unlabelled and self._spelling.own_classes(asked.unlabelled),
        )
        settings = msgspec.structs.replace(self._settings, site="", min_rows=1, min_leaf=1, text_columns=None)
        if self._facts:
            plan = with_model(plan, SavedModel(self._facts), None, has_votes=False)
            settings = msgspec.structs.replace(settings, seed=plan.seed)
        destination = self._destination() if plan.method.judges else Destination()
        runner = EmbeddedRunner([self.input.stores[0].with_decisions(self._decisions)], settings, destination)
        runner.decisions = self._decisions
        outcome, self.failure = run_alone(runner, self.input.stores[0], settings, plan)
        told = summary = summarise(outcome, self.name, self.input.schema)
        self._delivery = runner.delivery
        self._write(summary | {"warnings": asked.warnings + summary["warnings"]}, model_of(outcome, summary, settings))
        if self._contributed is not self._whole and self._contributed.rows >= self._policy.min_site:
            runner = EmbeddedRunner([self._given.store], settings, Destination())
            told = summarise(run_alone(runner, self._given.store, settings, plan)[0], self.name)
        return _standing(told, differs=False)

    def _method(self, parameters: msgspec.Raw) -> Method:
        kind = NoiseRate if self.terms.method == NoiseRate.name else method_class(self.terms.method)
        admit(method := packing.decode(parameters, kind), self._settings, ())
        return method

    def _write(self, summary: Summary, model: SavedModel | None) -> None:
        if self._scan_folder is None:
            return
        frozen = (
            f"{self._given.changed:,} people differ from this site's snapshot, too few to take a new one (min_changed "
            "in its policy). The site contributed the snapshot's rows, and all of its present rows were judged."
        )
        about = {
            **describe_input(self.input.files, self._settings, self._offer.reading),
            "data_version": data_version(self.input.files, self._offer.data),
            "site": self.site,
            "dataset": self.terms.dataset,
            "warnings": [
                *self.input.warnings,
                *self._warnings,
                *[frozen] * bool(self._given.changed),
                *summary["warnings"],
            ],
        }
        self._scan_folder.finish(summary | about, self._delivery.shortlist, model)

    def verdicts(self) -> pa.Table:
        return self._delivery.verdicts()

    def close(self) -> None:
        self._writing.close()


def _standing(summary: Summary, differs: bool) -> Standing:
    if (rate := summary["estimated_noise_rate"]) is None:
        return Standing()
    flagged = summary["flagged"] / (summary["rows"] * len(summary["labels"])) if "flagged" in summary else None
    ends = summary["noise_rate_range"]
    return Standing(flagged_share=flagged, rate=rate, rate_range=ends and tuple(ends), differs=differs)
