"""A site: bytes in, bytes out. Every call is checked, recorded and screened here, whatever carried it."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from distnoise.engine import packing
from distnoise.engine.data.inputs import Input
from distnoise.errors import InputError
from distnoise.results.folder import SUMMARY
from distnoise.sites.guard import audit, roster
from distnoise.sites.guard.admission import admit_caller
from distnoise.sites.guard.disclosure import aligned_totals, screen_standing
from distnoise.sites.guard.masks import job_key
from distnoise.sites.guard.memory import Company, Memory
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.release import Release
from distnoise.sites.guard.snapshot import contribution_of
from distnoise.sites.identity.signing import Identity
from distnoise.sites.messages import wire
from distnoise.sites.messages.protocol import (
    Answer,
    Ask,
    Call,
    Card,
    Code,
    Deliver,
    Finish,
    Hello,
    Leave,
    Probe,
    Readiness,
    Refusal,
    RefusedError,
    ScanAlone,
    Standing,
)
from distnoise.sites.owner.offer import Offer, card_of, job_settings, offered_columns
from distnoise.sites.owner.site_job import SiteJob
from distnoise.version import __version__

MAX_OPEN_JOBS = 4
IDLE_SECONDS = 3600
"""After this long, or to make room, a job is dropped from memory. Its analyst can send the facts again."""
RESENDS = 8
"""A job's requests and replies may come to this many times the policy's max_megabytes, which bounds its audit log."""
_LAST = "standing"
"""Stands for the question that ends a job."""

log = logging.getLogger("distnoise.sites")


@dataclass
class _OpenJob:
    """A job in memory, and what it has used of its limits."""

    job: SiteJob
    card: Card
    key: X25519PrivateKey
    requests: int
    used_bytes: int
    answered: dict[str, audit.Sent] = field(default_factory=dict)
    """By question. Two different replies under one mask would reveal their difference."""
    release: Release | None = None
    """None until the roster has come."""
    last_call: float = 0.0


def _read(message: bytes, most_bytes: int) -> Call | Probe:
    try:
        return packing.unpack(message, Call, most_bytes)
    except packing.MalformedError as error:
        with suppress(packing.MalformedError):
            return packing.unpack(message, Probe, audit.KEPT_OF_REFUSED)
        raise error


def _sent(body: Any) -> audit.Sent:
    return audit.Sent(message=packing.pack(Answer(body)))


def _again(sent: audit.Sent) -> audit.Sent:
    return audit.Sent(message=sent.message, unmasked=sent.unmasked, question=sent.question)


class Site:
    def __init__(
        self,
        name: str,
        offers: Mapping[str, Offer],
        policy: Policy,
        folder: Path | None,
        identity: Identity | None = None,
        on_verdicts: Callable[[SiteJob], None] | None = None,
    ) -> None:
        """`folder` gets the audit log and each job's folder. `on_verdicts` is called with each finished job.

        Without an `identity` this is a rehearsal, which remembers nothing from one job to the next.
        """
        self._identity, self._memory = identity or Identity.for_rehearsal(), Memory(folder if identity else None)
        self.name, self.policy = name, policy
        self._offers, self._folder, self._on_verdicts = offers, folder, on_verdicts
        self._audit = None if folder is None else audit.AuditLog(folder)
        self._open_jobs: dict[str, _OpenJob] = {}
        self._lock = threading.Lock()
        self.busy_since: float | None = None

    def handle(self, message: bytes, analyst: str = "") -> bytes:
        """Never raises, and never says more of a failure than its code."""
        with self._lock:
            self.busy_since = time.monotonic()
            try:
                return self._recorded_reply(message, analyst)
            except Exception:
                # What cannot be recorded does not leave.
                log.exception("Site %s cannot write its audit log", self.name)
                return packing.pack(Answer(Refusal(Code.FAILED)))
            finally:
                self.busy_since = None

    def _recorded_reply(self, message: bytes, analyst: str) -> bytes:
        job = audit.NO_JOB
        try:
            try:
                call = _read(message, self.policy.max_bytes)
                if isinstance(call, Call):
                    open_job = self._count_request(call, len(message), analyst)
                job = call.job if isinstance(call, Call) else audit.PROBES
            finally:
                kept = message[: audit.KEPT_OF_REFUSED] if job in (audit.NO_JOB, audit.PROBES) else message
                self._record(job, audit.Received(analyst=analyst, size=len(message), message=kept))
            sent = self._reply(call, open_job) if isinstance(call, Call) else _sent(self._readiness(call, analyst))
        except Exception as error:
            sent = _sent(Refusal(self._code_of(error, job)))
        self._record(job, sent)
        return sent.message

    def _readiness(self, probe: Probe, analyst: str) -> Readiness:
        try:
            admit_caller(analyst, None, self.policy)
            self._require_room_today()
            if probe.probe is not None:
                self._opened(probe.probe)
        except RefusedError as error:
            return Readiness(__version__, self._code_of(error, audit.PROBES))
        return Readiness(__version__, None)

    def _reply(self, call: Call, open_job: _OpenJob) -> audit.Sent:
        action = call.action
        if self._folder is not None and (self._folder / call.job / SUMMARY).exists():
            # Its verdicts may be under review. The last answer can get lost, so that may repeat.
            self._drop(call.job)
            if not isinstance(action, Finish | ScanAlone):
                raise RefusedError(Code.ENDED)
            return _again(open_job.answered[_LAST]) if _LAST in open_job.answered else _sent(Standing())
        if isinstance(action, Hello):
            return _sent(roster.signed(open_job.card, call, self._identity))
        if isinstance(action, Leave):
            self._drop(call.job)
            return _sent(wire.to_node({}))
        release = open_job.release = open_job.release or self._join(call, open_job)
        for fact in open_job.job.take_facts(call):
            release.note(fact)
        if isinstance(action, Finish | ScanAlone):
            return self._last_reply(call, action, open_job)
        if (question := release.question(call)) not in open_job.answered:
            body, unmasked = release.release(self._unscreened(action, open_job.job, release), call)
            readable = packing.pack(Answer(wire.to_node(unmasked)))
            open_job.answered[question] = replace(_sent(body), unmasked=readable, question=question)
        open_job.used_bytes += len(open_job.answered[question].message)
        return _again(open_job.answered[question])

    def _join(self, call: Call, open_job: _OpenJob) -> Release:
        if not call.roster:
            raise RefusedError(Code.LACKS_FACTS)
        cards = roster.verified(call, open_job.card, self._identity, self.policy)
        release = Release(call, open_job.card, cards, open_job.key, self.policy)
        company = Company([card.site for card in cards], [card.site for card in release.pool])
        self._memory.require_consent(call.terms.dataset, company, call.missing, self.policy)
        open_job.job.join(cards, release.pool)
        return release

    def _unscreened(self, action: Ask | Deliver, job: SiteJob, release: Release) -> Any:
        if isinstance(action, Ask):
            return job.answer(action.request)
        if not release.contributes:
            raise RefusedError(Code.TOO_FEW_ROWS)
        return aligned_totals(job.deliver(action.pooled), self.policy.min_rows)

    def _last_reply(self, call: Call, action: Finish | ScanAlone, open_job: _OpenJob) -> audit.Sent:
        job = open_job.job
        standing = job.finish(action) if isinstance(action, Finish) else job.scan_alone(action)
        log.info("Job %s is finished: its verdicts are in %s", call.job, self._job_folder(call))
        if self._on_verdicts is not None:
            self._on_verdicts(job)
        self._drop(call.job)
        return replace(_sent(screen_standing(standing, self.policy, open_job.card.people)), question=_LAST)

    def _count_request(self, call: Call, size: int, analyst: str) -> _OpenJob:
        if call.version != __version__:
            raise RefusedError(Code.OTHER_VERSION, f"the analyst has distnoise {call.version!r:.40}")
        if self.name not in call.sites:
            raise RefusedError(Code.OTHER_SITE)
        admit_caller(analyst, call.terms.method, self.policy)
        open_job = self._open_jobs.get(call.job) or self._open(call)
        open_job.last_call = time.monotonic()
        if call.terms != open_job.job.terms:
            raise RefusedError(Code.CHANGED, "the job's terms have changed")
        over_bytes = open_job.used_bytes + size > RESENDS * self.policy.max_bytes
        if open_job.requests >= self.policy.max_requests or over_bytes:
            raise RefusedError(Code.TOO_MANY_REQUESTS)
        open_job.requests += 1
        open_job.used_bytes += size
        return open_job

    def _open(self, call: Call) -> _OpenJob:
        """Read the data and start the job. One that is in the audit log keeps what it has used of its limits."""
        sizes, fingerprints, answered = self._history(call.job)
        opened, policy = self._opened(call.terms.dataset), self.policy
        settings, state = (
            job_settings(self.name, opened, call.terms, policy),
            self._memory.folder_of(call.terms.dataset),
        )
        offer = self._offers[call.terms.dataset]
        reviewed = offer.decisions(opened)
        given = contribution_of(opened, offered_columns(opened, policy), reviewed[0], state, policy.min_changed)
        key = job_key(self._memory.secret, packing.encode((call.job, call.terms)))
        card = card_of(opened, settings, given, call.terms, policy, key.public_key().public_bytes_raw())
        about = (call.terms, card, [file.fingerprint for file in opened.files], reviewed, policy.rename, policy.values)
        fingerprint = hashlib.sha256(packing.encode(about)).hexdigest()
        if fingerprints - {fingerprint}:
            raise RefusedError(Code.CHANGED, "the data, the policy or the job's terms have changed")
        self._record(call.job, audit.Opened(fingerprint=fingerprint))
        log.info("Job %s is open: %r on %r", call.job, call.terms.method[:40], call.terms.dataset)
        while len(self._open_jobs) >= MAX_OPEN_JOBS:
            self._drop(min(self._open_jobs, key=lambda name: self._open_jobs[name].last_call))
        used = sum(sizes) + sum(len(own.message) for own in answered.values())
        keep = self._on_verdicts is not None
        job = SiteJob(call, offer, opened, reviewed, given, settings, policy, self._job_folder(call), keep)
        self._open_jobs[call.job] = _OpenJob(job, card, key, len(sizes), used, answered)
        return self._open_jobs[call.job]

    def _history(self, job: str) -> tuple[list[int], set[str], dict[str, audit.Sent]]:
        """The sizes of the job's earlier requests, the fingerprints under which it was opened, and its replies."""
        sizes, fingerprints, answered = [], set(), {}
        if self._audit is not None and self._audit.has(job):
            for entry in self._audit.entries(job):
                if isinstance(entry, audit.Received):
                    sizes.append(entry.size)
                elif isinstance(entry, audit.Opened):
                    fingerprints.add(entry.fingerprint)
                elif isinstance(entry, audit.Sent) and entry.question:
                    answered[entry.question] = entry
        else:
            self._require_room_today()
        return sizes, fingerprints, answered

    def _require_room_today(self) -> None:
        if self._audit is not None and self._audit.jobs_in_the_last_day() >= self.policy.max_jobs_a_day:
            raise RefusedError(Code.TOO_MANY_JOBS)

    def _opened(self, dataset: str) -> Input:
        if (offer := self._offers.get(dataset)) is None:
            raise RefusedError(Code.NO_DATASET, f"there is no data set {dataset!r:.100}")
        try:
            return offer.open()
        except (InputError, OSError) as error:
            raise RefusedError(Code.UNREADABLE, str(error)) from error

    def _job_folder(self, call: Call) -> Path | None:
        return self._folder and self._folder / call.job

    def _record(self, job: str, entry: audit.Entry) -> None:
        if self._audit is not None:
            self._audit.append(job, entry)

    def _code_of(self, error: Exception, job: str) -> Code:
        if isinstance(error, RefusedError):
            code = error.code
        elif isinstance(error, packing.MalformedError):
            code = Code.TOO_LARGE if isinstance(error, packing.OversizedError) else Code.MALFORMED
        else:
            log.error("Site %s failed in job %s", self.name, job, exc_info=error)
            return Code.UNREADABLE if isinstance(error, InputError) else Code.FAILED
        level = logging.INFO if code == Code.LACKS_FACTS else logging.WARNING
        log.log(level, "Site %s refused a request (%s): %.500r", self.name, code.value, str(error))
        return code

    def _drop(self, job: str) -> None:
        self._open_jobs.pop(job).job.close()

    def drop_idle_jobs(self) -> None:
        """Does nothing while a request is being handled."""
        if self._lock.acquire(blocking=False):
            try:
                for name, open_job in list(self._open_jobs.items()):
                    if time.monotonic() - open_job.last_call >= IDLE_SECONDS:
                        self._drop(name)
            finally:
                self._lock.release()
