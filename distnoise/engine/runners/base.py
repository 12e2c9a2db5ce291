"""How a job reaches its partitions, and the runner that needs no process and no socket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.store import Store
from distnoise.engine.judging.calibration import label_columns
from distnoise.engine.judging.delivery import Delivery, Destination
from distnoise.engine.judging.review import Review, calibrate
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply
from distnoise.engine.runners.host import Host, pieces_of, shards_of
from distnoise.engine.settings import PROBABILITIES, Settings
from distnoise.threads import usable_cores


class Runner(ABC):
    """Replies come back added up over all partitions or sites.

    `facts` is all that the job has published. It only grows, so a runner need send only what a process lacks.
    """

    mixed = False
    """Whether the partitions were dealt at random from the whole input, unlike Dask partitions and sites."""
    place = "partition"
    """What messages call the places where rows lie."""
    min_rows = 1
    """The fewest rows that a rule or sum may rest on under the strictest site's policy."""
    contributing: Sequence[str] = ()
    """The sites whose rows enter the sums; empty without sites."""
    unasked_rows = 0
    """The rows of the stores that are judged but not learnt from."""
    probability_classes: Sequence[str] = ()
    """The classes for which the user brought probabilities."""

    def describe(self, stores: Sequence[Store]) -> None:
        """Set the attributes above from a user's own stores."""
        self.mixed = all(store.mixed for store in stores)
        self.unasked_rows = sum(store.rows for store in stores if not store.learns)
        named = (name for name in stores[0].schema.names if name.startswith(PROBABILITIES))
        self.probability_classes = [name.removeprefix(PROBABILITIES) for name in named]

    @abstractmethod
    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply: ...

    def review(self, facts: Sequence[Fact]) -> Review:
        """What the decisions show that this process holds. Sites hold their own."""
        return Review()

    @abstractmethod
    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> Totals:
        """Judge every row. A second call replaces the verdicts of the first."""


class OwnDataRunner(Runner):
    """A runner on the user's own data, which may hand back more than sums."""

    def __init__(self, stores: Sequence[Store], destination: Destination) -> None:
        self.describe(stores)
        self._stores = stores
        self._destination = destination
        self.delivery = Delivery()
        self.decisions: list[Decision] = []

    @abstractmethod
    def judge(self, facts: Sequence[Fact], destination: Destination, on_rows: Callable[[int], None]) -> Delivery: ...

    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> Totals:
        self.delivery = self.judge(facts, self._destination, on_rows)
        return self.delivery.totals

    def review(self, facts: Sequence[Fact]) -> Review:
        return review_by(lambda wanted: self.judge(facts, wanted, lambda _: None), self._stores, self.decisions, facts)


def review_by(
    judge: Callable[[Destination], Delivery], stores: Sequence[Store], decisions: list[Decision], facts: Sequence[Fact]
) -> Review:
    """Judge the rows that a calibration needs, and fit it."""
    if not decisions:
        return Review()
    columns = label_columns(facts)
    verdicts = len(columns) * sum(store.rows for store in stores)
    return calibrate(judge(Destination(keep=True, previewed=verdicts)).verdicts(), decisions, columns, verdicts)


class EmbeddedRunner(OwnDataRunner):
    def __init__(self, stores: Sequence[Store], settings: Settings, destination: Destination) -> None:
        super().__init__(stores, destination)
        self._host = Host(settings, usable_cores())

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply:
        self._host.facts[:] = facts
        return self._host.answer(request, shards_of(self._stores))

    def judge(self, facts: Sequence[Fact], destination: Destination, on_rows: Callable[[int], None]) -> Delivery:
        self._host.facts[:] = facts
        return self._host.deliver(destination, pieces_of(self._stores), on_rows)
