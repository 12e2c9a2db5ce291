"""A site: bytes in, bytes out. Every call is checked, recorded and screened here, whatever carried it."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distnoise.errors import InputError
from distnoise.results.folder import SUMMARY
from distnoise.sites.guard import audit
from distnoise.sites.guard.disclosure import screen, screen_totals
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages import wire
from distnoise.sites.messages.protocol import Answer, Ask, Call, Code, Deliver, Finish, Hello, Refusal, RefusedError
from distnoise.sites.owner.site_job import Offer, SiteJob, job_settings
from distnoise.version import __version__

MAX_OPEN_JOBS = 4
IDLE_SECONDS = 3600
"""After this long, or to make room, a job is dropped from memory. Its analyst can send the facts again."""
RESENDS = 8
"""A job may send this many times the policy's max_megabytes in all, which bounds its audit log."""

log = logging.getLogger("distnoise.sites")


@dataclass
class _OpenJob:
    """A job in memory, and what it has used of its limits."""

    job: SiteJob
    requests: int
    received_bytes: int
    last_call: float = 0.0


class Site:
    def __init__(
        self,
        name: str,
        offers: Mapping[str, Offer],
        policy: Policy,
        folder: Path | None,
        on_verdicts: Callable[[SiteJob], None] | None = None,
    ) -> None:
        """`folder` gets the audit log and each job's folder. `on_verdicts` is called with each finished job."""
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
                return wire.pack(Answer(Refusal(Code.FAILED)))
            finally:
                self.busy_since = None

    def _recorded_reply(self, message: bytes, analyst: str) -> bytes:
        job = audit.NO_JOB
        try:
            try:
                call = wire.unpack(message, Call, self.policy.max_bytes)
                open_job = self._count_request(call, len(message))
                job = call.job
            finally:
                kept = message[: audit.KEPT_OF_REFUSED] if job == audit.NO_JOB else message
                self._record(job, audit.Received(analyst=analyst, size=len(message), message=kept))
            reply = wire.pack(Answer(wire.to_node(self._screened_reply(call, open_job.job))))
        except Exception as error:
            reply = wire.pack(Answer(Refusal(self._code_of(error, job))))
        self._record(job, audit.Sent(message=reply))
        return reply

    def _screened_reply(self, call: Call, job: SiteJob) -> Any:
        action, min_rows = call.action, self.policy.min_rows
        if self._folder is not None and (self._folder / call.job / SUMMARY).exists():
            # Its verdicts may be under review. The answer to `Finish` can get lost, so that may repeat.
            self._drop(call.job)
            if not isinstance(action, Finish):
                raise RefusedError(Code.ENDED)
            return ()
        job.take_facts(call, self.policy.max_bytes)
        if isinstance(action, Hello):
            return screen(job.greeting(self.policy), min_rows)
        if isinstance(action, Ask):
            if job.rows < min_rows:
                raise RefusedError(Code.TOO_FEW_ROWS)
            return screen(job.answer(action.request), min_rows)
        if isinstance(action, Deliver):
            return screen_totals(job.deliver(), min_rows)
        if isinstance(action, Finish):
            job.finish(action)
            log.info("Job %s is finished: its verdicts are in %s", call.job, self._job_folder(call))
            if self._on_verdicts is not None:
                self._on_verdicts(job)
        self._drop(call.job)
        return ()

    def _count_request(self, call: Call, size: int) -> _OpenJob:
        if call.version != __version__:
            raise RefusedError(Code.OTHER_VERSION, f"the analyst has distnoise {call.version!r:.40}")
        if self.name not in call.sites:
            raise RefusedError(Code.OTHER_SITE)
        open_job = self._open_jobs.get(call.job) or self._open(call)
        open_job.last_call = time.monotonic()
        if call.terms != open_job.job.terms:
            raise RefusedError(Code.CHANGED, "the job's terms have changed")
        over_bytes = open_job.received_bytes + size > RESENDS * self.policy.max_bytes
        if open_job.requests >= self.policy.max_requests or over_bytes:
            raise RefusedError(Code.TOO_MANY_REQUESTS)
        open_job.requests += 1
        open_job.received_bytes += size
        return open_job

    def _open(self, call: Call) -> _OpenJob:
        """Read the data and start the job. One that is in the audit log keeps what it has used of its limits."""
        sizes, fingerprints = self._history(call.job)
        job = self._new_job(call)
        about = (call.terms, job.rows, [file.fingerprint for file in job.input.files], self.policy.min_rows)
        fingerprint = hashlib.sha256(wire.encode(about)).hexdigest()
        if fingerprints - {fingerprint}:
            raise RefusedError(Code.CHANGED, "the data, the policy or the job's terms have changed")
        self._record(call.job, audit.Opened(fingerprint=fingerprint))
        log.info("Job %s is open: %r on %r", call.job, call.terms.method[:40], call.terms.dataset)
        while len(self._open_jobs) >= MAX_OPEN_JOBS:
            self._drop(min(self._open_jobs, key=lambda name: self._open_jobs[name].last_call))
        self._open_jobs[call.job] = _OpenJob(job, len(sizes), sum(sizes))
        return self._open_jobs[call.job]

    def _history(self, job: str) -> tuple[list[int], set[str]]:
        """The sizes of the job's earlier requests, and the fingerprints under which it was opened."""
        sizes, fingerprints = [], set()
        if self._audit is not None and self._audit.has(job):
            for entry in self._audit.entries(job):
                if isinstance(entry, audit.Received):
                    sizes.append(entry.size)
                elif isinstance(entry, audit.Opened):
                    fingerprints.add(entry.fingerprint)
        elif self._audit is not None and self._audit.jobs_in_the_last_day() >= self.policy.max_jobs_a_day:
            raise RefusedError(Code.TOO_MANY_JOBS)
        return sizes, fingerprints

    def _new_job(self, call: Call) -> SiteJob:
        if (offer := self._offers.get(call.terms.dataset)) is None:
            raise RefusedError(Code.NO_DATASET, f"there is no data set {call.terms.dataset!r:.100}")
        try:
            opened = offer.open()
        except (InputError, OSError) as error:
            raise RefusedError(Code.UNREADABLE, str(error)) from error
        settings = job_settings(self.name, opened, call.terms, self.policy)
        return SiteJob(call, offer, opened, settings, self._job_folder(call), self._on_verdicts is not None)

    def _job_folder(self, call: Call) -> Path | None:
        return self._folder and self._folder / call.job

    def _record(self, job: str, entry: audit.Entry) -> None:
        if self._audit is not None:
            self._audit.append(job, entry)

    def _code_of(self, error: Exception, job: str) -> Code:
        if isinstance(error, RefusedError):
            code = error.code
        elif isinstance(error, wire.MalformedError):
            code = Code.TOO_LARGE if isinstance(error, wire.OversizedError) else Code.MALFORMED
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
