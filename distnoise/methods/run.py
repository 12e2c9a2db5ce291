"""One job from start to end, the same on every runner."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from distnoise.engine.job import Channel, Job, Progress, no_progress
from distnoise.engine.judging.totals import Totals, verdict_sums
from distnoise.engine.messages import Spared
from distnoise.engine.replies import add
from distnoise.engine.runners.base import Runner
from distnoise.errors import listing
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.columns.agree import Agreement, agree_on_columns
from distnoise.methods.columns.classes import warn_of_unknown_classes
from distnoise.threads import one_native_thread


@dataclass(frozen=True)
class Plan:
    """What the coordinator needs to run a job."""

    method: Method
    seed: int = 0
    date_order: str | None = None
    progress: Progress = no_progress


@dataclass
class Outcome:
    method: Method
    channel: Channel
    jobs: list[Job]
    findings: list[Findings]
    ignored: dict[str, str]
    totals: dict[str, Totals]
    """By site; empty if the method gives no verdicts."""


def run_job(runner: Runner, plan: Plan) -> Outcome:
    channel = Channel(runner, plan.seed, plan.progress)
    with one_native_thread():
        return run_agreed(channel, agree_on_columns(channel, plan.date_order), plan)


def run_agreed(channel: Channel, agreement: Agreement, plan: Plan) -> Outcome:
    with one_native_thread():
        findings = [_learn(plan.method, job) for job in agreement.jobs]
        totals = _deliver(channel, agreement.jobs) if plan.method.judges else {}
    return Outcome(plan.method, channel, agreement.jobs, findings, agreement.ignored, totals)


def _learn(method: Method, job: Job) -> Findings:
    if not job.encoding.features:
        return cannot_judge(job, "no column is left to learn from")
    if not job.partitions or np.count_nonzero(job.class_counts) < 2:
        return cannot_judge(job, "fewer than two classes have enough rows to learn from")
    return method.learn(job)


def _deliver(channel: Channel, jobs: list[Job]) -> dict[str, Totals]:
    def judge_all() -> dict[str, Totals]:
        done = 0

        def on_rows(rows: int) -> None:
            nonlocal done
            done += rows
            channel.progress("judge", done / jobs[0].rows)

        on_rows(0)
        channel.stages.append("judge")
        return channel.runner.deliver(channel.facts, on_rows)

    totals = judge_all()
    pooled = reduce(add, totals.values())
    for own in pooled.values():
        warn_of_unknown_classes(channel, list(own["unknown_classes"].rows))
    # Only the totals can show that a class would vanish. It is rare, so judging again beats a dry run each time.
    spared = [_spare_emptied_classes(job, pooled) for job in jobs]
    return judge_all() if any(spared) else totals


def _spare_emptied_classes(job: Job, pooled: Totals) -> bool:
    by_class = pooled[job.encoding.targets[job.target].column]["by_class"]
    leaving = verdict_sums(by_class).relabelled_or_removed
    emptied = np.flatnonzero((leaving == by_class.rows) & (leaving > 0)).tolist()
    if emptied:
        reason = "disputed, like every row of its class; a class is never emptied"
        job.publish(Spared(dict.fromkeys(emptied, reason), review=True, still_flagged=True))
        names = listing(job.classes[label] for label in emptied)
        job.warn(f"Every row of {names} was disputed. They are marked for review instead, so that no class is emptied.")
    return bool(emptied)
