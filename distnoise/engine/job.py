"""A method's view of a job on the coordinator: it asks the partitions, and publishes facts to them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from distnoise.engine.data.slices import SlicedBy
from distnoise.engine.messages import Fact, LearntClasses, Request
from distnoise.engine.replies import Reply
from distnoise.engine.runners.base import Runner
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table.features.encoding import Encoding, Target
from distnoise.table.features.slicing import Slicing

Progress = Callable[[str, float | None], None]
"""Called with the stage, and with the share of it that is done where that is known."""


def no_progress(stage: str, done: float | None) -> None:
    pass


@dataclass
class Channel:
    """The connection to the partitions, with the facts and warnings of the job so far."""

    runner: Runner
    seed: int
    progress: Progress = no_progress
    target: int = -1
    facts: list[Fact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)
    """One entry for each round so far."""
    shared_classes: bool = False
    """Whether the label columns are answers to one question, and so have one list of classes."""

    def ask(self, request: Request[Reply]) -> Reply:
        """One round, with the answers of all partitions added up."""
        return self.runner.ask(self._begin(request), self.facts)

    def _begin(self, request: Request[Reply]) -> Request[Reply]:
        self.progress(request.stage, None)
        self.stages.append(request.stage)
        return msgspec.structs.replace(request, target=self.target)

    def publish(self, fact: Fact) -> None:
        """Tell every partition a fact. This costs no round, as it travels with the next request."""
        self.facts.append(msgspec.structs.replace(fact, target=self.target))

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(hashing.salt(self.seed, self.target, *purpose))


@dataclass(kw_only=True)
class Job(Channel):
    """A channel about one label column, once the columns are agreed."""

    encoding: Encoding
    partitions: dict[str, Array] = field(default_factory=dict)
    """For each partition that has labelled rows to learn from, by name in order: its class counts.

    Of sites, only those that may induce rules are here, and their counts are rounded."""
    class_counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows to learn from, by class."""
    rows: int
    """The number of rows in the whole input."""
    sampled: bool
    """Whether the partitions learn from fewer rows than the input has."""
    copies: float = 1.0
    """How many times a row is there on average. Sums over rows overstate the evidence by this factor."""
    origin: str | None = None
    """How the labels came about, if that is known: one of ORIGINS."""
    certain: tuple[str, ...] = ()
    """The classes whose labels are never wrong."""
    learnt: Array | None = None

    def narrowed_to(self, classes: Array) -> "Job":
        """The job with only these classes, here and in the partitions."""
        self.publish(LearntClasses(classes))
        partitions = {name: counts[classes] for name, counts in self.partitions.items() if counts[classes].any()}
        return replace(self, learnt=classes, partitions=partitions, class_counts=self.class_counts[classes])

    @property
    def label(self) -> Target:
        """The label column that this job is about."""
        return self.encoding.targets[self.target]

    @property
    def slicings(self) -> list[Slicing]:
        """One for each `--by` column."""
        return [fact.slicing for fact in self.facts if isinstance(fact, SlicedBy)]

    @property
    def classes(self) -> list[str]:
        names = self.label.classes
        return names if self.learnt is None else [names[number] for number in self.learnt]
