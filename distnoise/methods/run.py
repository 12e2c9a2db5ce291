"""One job from start to end, the same on every runner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distnoise.engine.job import Channel, Job, Progress, no_progress
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.review import Review
from distnoise.engine.judging.totals import Totals, verdict_sums
from distnoise.engine.messages import Spared
from distnoise.engine.runners.base import Runner
from distnoise.engine.verdicts import TRUSTED
from distnoise.errors import InputError, listing, nearest
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.columns.agree import Agreement, agree_on_columns
from distnoise.methods.columns.classes import warn_of_unknown_classes
from distnoise.table.features.encoding import TextColumn
from distnoise.table.values import ClassFinder
from distnoise.threads import one_native_thread


@dataclass(frozen=True)
class Plan:
    """What the coordinator needs to run a job."""

    method: Method
    seed: int = 0
    date_order: str | None = None
    progress: Progress = no_progress
    origin: str | None = None
    certain: Sequence[str] = ()
    unlabelled: list[str] | None = None
    """The values that mean no label. None leaves it to the job to find them."""


@dataclass
class Outcome:
    method: Method
    channel: Channel
    jobs: list[Job]
    findings: list[Findings]
    ignored: dict[str, str]
    totals: Totals
    """Empty if the method gives no verdicts."""
    review: Review


def run_job(runner: Runner, plan: Plan) -> Outcome:
    channel = Channel(runner, plan.seed, plan.progress)
    with one_native_thread():
        return run_agreed(channel, agree_on_columns(channel, plan.date_order, plan.unlabelled), plan)


def run_agreed(channel: Channel, agreement: Agreement, plan: Plan) -> Outcome:
    with one_native_thread():
        _say_what_is_known(agreement.jobs, plan)
        findings = [_learn(plan.method, job) for job in agreement.jobs]
        review = channel.runner.review(channel.facts)
        if review.calibration is not None:
            channel.publish(review.calibration)
        totals = _deliver(channel, agreement.jobs) if plan.method.judges else {}
    return Outcome(plan.method, channel, agreement.jobs, findings, agreement.ignored, totals, review)


def _say_what_is_known(jobs: list[Job], plan: Plan) -> None:
    # Someone had to read a text or look at a picture to label it, so a right answer exists.
    items = any(isinstance(own, TextColumn) or getattr(own, "kind", "") == "vector" for own in jobs[0].encoding.columns)
    for job in jobs:
        job.origin = plan.origin or ("judged" if items or job.runner.probability_classes else None)
        job.certain = tuple(filter(None, map(ClassFinder(job.classes).find, plan.certain)))
    classes = [name for job in jobs for name in job.classes]
    for name in plan.certain:
        if ClassFinder(classes).find(name) is None:
            raise InputError(f"--certain names an unknown class, {name!r}. {nearest(name, classes)}")


def _learn(method: Method, job: Job) -> Findings:
    if not job.encoding.features:
        findings = cannot_judge(job, "no column is left to learn from")
    elif not job.partitions or np.count_nonzero(job.class_counts) < 2:
        findings = cannot_judge(job, "fewer than two classes have enough rows to learn from")
    else:
        findings = method.learn(job)
    if not (findings.judged and method.judges):
        job.publish(Assessment(job.origin))
    else:
        from distnoise.methods.committee.overlap import assess_by_small_committee
        from distnoise.methods.committee.second_opinion import take_second_opinions

        findings.noise_range = findings.noise_range or assess_by_small_committee(job)
        take_second_opinions(job, findings)
    if job.certain:
        job.publish(Spared({job.classes.index(name): TRUSTED for name in job.certain}))
    return findings


def _deliver(channel: Channel, jobs: list[Job]) -> Totals:
    def judge_all() -> Totals:
        done = 0

        def on_rows(rows: int) -> None:
            nonlocal done
            done += rows
            channel.progress("judge", done / jobs[0].rows)

        on_rows(0)
        channel.stages.append("judge")
        return channel.runner.deliver(channel.facts, on_rows)

    totals = judge_all()
    for own in totals.values():
        warn_of_unknown_classes(channel, list(own["unknown_classes"].rows))
    # Only the totals can show that a class would vanish. It is rare, so judging again beats a dry run each time.
    spared = [_spare_emptied_classes(job, totals) for job in jobs]
    return judge_all() if any(spared) else totals


def _spare_emptied_classes(job: Job, pooled: Totals) -> bool:
    by_class = pooled[job.encoding.targets[job.target].column]["by_class"]
    leaving = verdict_sums(by_class).may_leave
    emptied = np.flatnonzero((leaving == by_class.rows) & (leaving > 0)).tolist()
    if emptied:
        reason = "disputed, like every row of its class; a class is never emptied"
        job.publish(Spared(dict.fromkeys(emptied, reason), review=True, still_flagged=True))
        names = listing(job.classes[label] for label in emptied)
        job.warn(f"Every row of {names} was disputed. They are marked for review instead, so that no class is emptied.")
    return bool(emptied)
