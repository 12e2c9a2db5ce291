"""A second opinion without a suspected column: noise that it proves, and the first did not find, goes to review.

The column may as well be a true cause of the label, so nothing is flagged or changed on a second opinion.
"""

from dataclasses import replace

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.engine.messages import Doubts, FoldByRow, LearntClasses, View
from distnoise.engine.verdicts import REVIEW, Verdicts
from distnoise.methods.base import Findings, HiddenNoise
from distnoise.methods.committee.members import all_evidence, first_votes, in_blocks
from distnoise.methods.committee.overlap import small_committee
from distnoise.methods.committee.suspicion import MOST_SUSPECTS, suspected_columns
from distnoise.methods.shared.checks import SMALLEST_CLASS
from distnoise.methods.shared.reasons import feature_importance
from distnoise.models.kernel import Array
from distnoise.models.noise.model import NoiseModel, posterior
from distnoise.models.noise.overlap import MOSTLY, Overlap

LEARNT_ROWS, LEARNT_ROWS_A_CLASS = 10_000, 200
"""Enough to prove a percent of noise, in a small share of a large table's time."""
LEAST_HIDDEN, LEAST_RISE = 0.01, 0.25
"""How far the second opinion must lie above the first: as a share of the rows, and of the first's noise."""
GROUPS = 20
"""A category with this many values may name subjects or batches, whose rows resemble each other."""


class SecondOpinion(Doubts, frozen=True):
    view: int
    model: NoiseModel
    proved: Array
    """(true class, given label), in the view's numbers."""
    proved_share: float
    option: str

    def note(self, findings: Findings, overlap: Overlap, column: str) -> None:
        """Add what the view's sums show: those of all rows, or those of one site."""
        low, high = overlap.noise_range(self.proved_share)
        if (first := findings.noise_range) is not None:
            findings.noise_range = first._replace(high=max(first.high, high))
        findings.hidden.append(HiddenNoise(column, round(low, 6), self.option))

    def add_to(self, verdicts: Verdicts, partition: Partition, encoded: Rows) -> None:
        seen, rest = replace(partition, target=self.view), np.flatnonzero(~verdicts.flagged)
        rows = seen.for_method(encoded.take(rest))
        rest, rows = rest[rows.labels >= 0], rows.take(rows.labels >= 0)
        if not len(rows):
            return
        blocks = seen.map(lambda block: self._other_class(seen, block), in_blocks(rows, seen.n_classes))
        other, chance = map(np.concatenate, zip(*blocks, strict=True))
        hidden = (chance > 0.5) & self.proved[other, rows.labels]
        rest, other = rest[hidden], seen.fact(LearntClasses).numbers[other[hidden]]
        column = partition.encoding.columns[seen.fact(View).without].name
        verdicts.actions[rest], verdicts.predicted[rest] = REVIEW, other
        verdicts.reasons[rest] = f"only {column} speaks for this label; the other columns point elsewhere"
        # Either opinion may be the right one.
        verdicts.scores[rest] = np.maximum(verdicts.scores[rest], chance[hidden] / 2)
        if "runner_up" in verdicts.columns:
            verdicts.columns["runner_up"][rest] = other

    def _other_class(self, seen: Partition, rows: Rows) -> tuple[Array, Array]:
        """The likeliest class but the label, and the probability that the label is wrong."""
        prior = self.model.true_class(all_evidence(seen, rows, first_votes(seen, rows)))
        after = posterior(prior, self.model.matrices[0], rows.labels)
        after[rows.labels, np.arange(len(rows))] = 0
        return after.argmax(axis=0), after.sum(axis=0).clip(0, 1)


def take_second_opinions(job: Job, findings: Findings) -> None:
    """Add what they find to the verdicts, the findings and the warnings."""
    first, learnt = findings.noise_range, np.flatnonzero(job.class_counts >= SMALLEST_CLASS)
    if first is None or len(learnt) < 2:
        return
    own = [fact for fact in job.facts if fact.target == job.target]
    narrowed = [fact.numbers for fact in own if isinstance(fact, LearntClasses)]
    importance = feature_importance(replace(job, learnt=narrowed[-1]) if narrowed else job)
    for number, (name, decides) in enumerate(suspected_columns(job, importance).items()):
        target = len(job.encoding.targets) + job.target * MOST_SUSPECTS + number
        seen, view = _seen_without(job, name, target)
        if any(isinstance(fact, FoldByRow) for fact in own):
            seen.publish(FoldByRow())
        request = small_committee(seen := seen.narrowed_to(learnt))
        overlap = request.overlap(seen.ask(request), seen.copies)
        proved = overlap.proved()
        low, _ = overlap.noise_range(proved_share := overlap.proved_share(proved))
        if low - first.if_random < max(LEAST_HIDDEN, LEAST_RISE * first.if_random):
            continue
        option = "--group" if view.as_group and decides else "--ignore" if decides else "--by"
        job.publish(opinion := SecondOpinion(target, request.model, proved >= MOSTLY, proved_share, option))
        opinion.note(findings, overlap, name)
        job.warn(warning_of(job, findings.hidden[-1]))


def _seen_without(job: Job, name: str, target: int) -> tuple[Job, View]:
    columns = job.encoding.columns
    share = min(1.0, max(LEARNT_ROWS, LEARNT_ROWS_A_CLASS * len(job.classes)) / float(job.class_counts.sum()))
    as_group = any(own.name == name and len(getattr(own, "levels", ())) >= GROUPS for own in columns)
    view = View(job.target, [own.name for own in columns].index(name), as_group, share)

    def thinned(counts: Array) -> Array:
        return np.ceil(counts * share).astype(np.int64)

    seen = replace(
        job,
        target=target,
        encoding=view.narrow(job.encoding, target),
        class_counts=thinned(job.class_counts),
        partitions={name: thinned(counts) for name, counts in job.partitions.items()},
        copies=max(1.0, job.copies * share),
    )
    seen.publish(view)
    return seen, view


def warning_of(job: Job, hidden: HiddenNoise) -> str:
    label = f" of {job.label.column!r}" * (len(job.encoding.targets) > 1)
    settled_by = {
        "--by": "If it says who made a label, or when, pass it as --by.",
        "--ignore": "If it was filled in from the label, leave it out with --ignore.",
        "--group": "If it names a subject, pass it as --group; if it was filled in from the label, as --ignore.",
    }
    return (
        f"The column {hidden.column!r} may hide wrong labels: without it, {hidden.noise_rate:.1%} of the labels{label} "
        f"look wrong. Those rows are marked for review. {settled_by[hidden.option]} "
        "If it is a true cause of the label, decisions on the sampled rows will show that."
    )
