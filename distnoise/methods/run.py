"""One job from start to end, the same on every runner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distnoise.engine.job import Channel, Job, Progress, no_progress
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.copies import register_for
from distnoise.engine.judging.review import Review
from distnoise.engine.judging.totals import Totals, verdict_sums
from distnoise.engine.messages import Spared
from distnoise.engine.runners.base import Runner
from distnoise.engine.verdicts import TRUSTED
from distnoise.errors import InputError, listing, nearest
from distnoise.methods.base import Findings, Method, cannot_judge
from distnoise.methods.columns.agree import Agreement, agree_on_columns
from distnoise.methods.saved.model import SavedModel
from distnoise.methods.shared.checks import SMALLEST_CLASS
from distnoise.methods.slices.columns import agree_on_slices
from distnoise.table.features.encoding import TextColumn
from distnoise.table.labels.kinds import LABEL_TYPES, Numbers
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
    label_type: str | None = None
    """One of LABEL_TYPES. None leaves it to the job to tell numbers from classes."""
    sliced: bool = False
    """Whether there are `--by` columns."""
    counts_copies: bool = False
    weigh_votes: Callable[[list[Job]], list[Findings]] | None = None
    """Where labels are annotators' votes, it learns in the method's place, for all label columns at once."""
    model: SavedModel | None = None
    """Judge with it, and learn nothing."""

    def __post_init__(self) -> None:
        if self.label_type not in (None, *LABEL_TYPES):
            raise InputError(
                f"There is no label type {self.label_type!r}. {nearest(str(self.label_type), LABEL_TYPES)}"
            )
        if self.label_type not in (None, *self.possible_types):
            raise InputError(
                f"--label-type {self.label_type} needs a scan by the committee, and does not go with --certain, "
                "--annotator or --item."
            )

    @property
    def possible_types(self) -> tuple[str, ...]:
        return ("class",) if self.certain or self.weigh_votes else self.method.label_types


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
    channel = Channel(runner, plan.seed, plan.progress, shared_classes=plan.weigh_votes is not None)
    with one_native_thread():
        if plan.sliced:
            agree_on_slices(channel, plan.date_order)
        if plan.model is not None:
            return _run_saved(channel, plan.model, plan)
        agreement = agree_on_columns(
            channel, plan.date_order, plan.unlabelled, plan.label_type, "number" in plan.possible_types
        )
        return run_agreed(channel, agreement, plan)


def run_agreed(channel: Channel, agreement: Agreement, plan: Plan) -> Outcome:
    with one_native_thread():
        _say_what_is_known(agreement.jobs, plan)
        if plan.weigh_votes is None:
            findings = [_learn(plan.method, job) for job in agreement.jobs]
        else:
            findings = plan.weigh_votes(agreement.jobs)
        return _finish(channel, agreement, findings, plan)


def _run_saved(channel: Channel, model: SavedModel, plan: Plan) -> Outcome:
    from distnoise.methods.saved.batch import judge_batch
    from distnoise.methods.saved.columns import agree_on_batch

    for target in model.encoding.targets:
        if plan.label_type not in (None, target.kind.name):
            raise InputError(f"The model learnt {target.column!r} with --label-type {target.kind.name}. Leave it out.")
    jobs, comparison = agree_on_batch(channel, model, plan.date_order, plan.unlabelled)
    _say_what_is_known(jobs, replace(plan, origin=plan.origin or model.all(Assessment)[0].origin))
    findings = judge_batch(jobs, model, comparison, plan.method)
    for job in jobs:
        _spare_certain_classes(job)
    return _finish(channel, Agreement(jobs, {}), findings, plan)


def _finish(channel: Channel, agreement: Agreement, findings: list[Findings], plan: Plan) -> Outcome:
    review = channel.runner.review(channel.facts)
    if review.calibration is not None:
        channel.publish(review.calibration)
    if plan.counts_copies and (register := register_for(agreement.jobs[0].encoding, agreement.jobs[0].rows)):
        channel.publish(register)
    # In a batch, all the rows of a class may well be one or two wrong labels.
    fewest_spared = 1 if plan.model is None else SMALLEST_CLASS
    totals = _deliver(channel, agreement.jobs, fewest_spared) if plan.method.judges else {}
    return Outcome(plan.method, channel, agreement.jobs, findings, agreement.ignored, totals, review)


def _say_what_is_known(jobs: list[Job], plan: Plan) -> None:
    # Someone had to read a text or look at a picture to label it, so a right answer exists. Not so for a price.
    items = any(isinstance(own, TextColumn) or getattr(own, "kind", "") == "vector" for own in jobs[0].encoding.columns)
    for job in jobs:
        is_judged = items and not isinstance(job.label.kind, Numbers)
        job.origin = plan.origin or ("judged" if is_judged or job.runner.probability_classes else None)
        job.certain = tuple(filter(None, map(ClassFinder(job.classes).find, plan.certain)))
    classes = [name for job in jobs for name in job.classes]
    for name in plan.certain:
        if ClassFinder(classes).find(name) is None:
            raise InputError(f"--certain names an unknown class, {name!r}. {nearest(name, classes)}")


def _learn(method: Method, job: Job) -> Findings:
    if not job.encoding.features:
        findings = cannot_judge(job, "no column is left to learn from")
    elif not job.partitions or np.count_nonzero(job.class_counts) < 2:
        findings = cannot_judge(job, f"fewer than two {job.label.kind.groups_noun} have enough rows to learn from")
    else:
        findings = method.learn(job)
    if not (findings.judged and method.judges):
        job.publish(Assessment(job.origin))
    elif not job.label.kind.is_ordered:
        from distnoise.methods.committee.overlap import assess_by_small_committee
        from distnoise.methods.committee.second_opinion import take_second_opinions

        findings.noise_range = findings.noise_range or assess_by_small_committee(job)
        take_second_opinions(job, findings)
    _spare_certain_classes(job)
    return findings


def _spare_certain_classes(job: Job) -> None:
    if job.certain:
        job.publish(Spared({job.classes.index(name): TRUSTED for name in job.certain}))


def _deliver(channel: Channel, jobs: list[Job], fewest_spared: int) -> Totals:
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
    for target in jobs[0].encoding.targets:
        if names := list(totals[target.column]["unknown_classes"].rows):
            channel.warn(target.kind.of_unreadable(listing(sorted(names))))
    # Only the totals can show that a class would vanish. It is rare, so judging again beats a dry run each time.
    alone = [job for job in jobs if len(jobs) == 1 or not job.shared_classes]
    spared = [_spare_emptied_classes(job, totals, fewest_spared) for job in alone]
    return judge_all() if any(spared) else totals


def _spare_emptied_classes(job: Job, pooled: Totals, fewest_rows: int) -> bool:
    if isinstance((target := job.label).kind, Numbers):
        return False  # The outermost range may well hold nothing but errors.
    by_class = pooled[target.column]["by_class"]
    leaving = verdict_sums(by_class).may_leave
    emptied = np.flatnonzero((leaving == by_class.rows) & (leaving >= fewest_rows)).tolist()
    if emptied:
        reason = "disputed, like every row of its class; a class is never emptied"
        job.publish(Spared(dict.fromkeys(emptied, reason), review=True, still_flagged=True))
        names = listing(job.classes[label] for label in emptied)
        job.warn(f"Every row of {names} was disputed. They are marked for review instead, so that no class is emptied.")
    return bool(emptied)
