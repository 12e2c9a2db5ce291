"""How a job reaches its partitions, and the runner that needs no process and no socket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce

from distnoise.engine.data.store import Store
from distnoise.engine.judging.delivery import Delivery, Destination
from distnoise.engine.judging.totals import Totals
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Reply, add
from distnoise.engine.runners.host import Host, pieces_of, shards_of
from distnoise.engine.settings import PROBABILITIES, Settings
from distnoise.threads import usable_cores

NO_SITE = ""


class Runner(ABC):
    """Replies come back summed for each site; without sites there is one sum, under NO_SITE.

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
    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> dict[str, Reply]: ...

    def ask_pooled(self, request: Request[Reply], facts: Sequence[Fact]) -> Reply:
        """The sum over the sites too."""
        return reduce(add, self.ask(request, facts).values())

    @abstractmethod
    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> dict[str, Totals]:
        """Judge every row. A second call replaces the verdicts of the first."""


class OwnDataRunner(Runner):
    """A runner on the user's own data, which may hand back more than sums."""

    def __init__(self, stores: Sequence[Store], destination: Destination) -> None:
        self.describe(stores)
        self._stores = stores
        self._destination = destination
        self.delivery = Delivery()


class EmbeddedRunner(OwnDataRunner):
    def __init__(self, stores: Sequence[Store], settings: Settings, destination: Destination) -> None:
        super().__init__(stores, destination)
        self._host = Host(settings, usable_cores())

    def ask(self, request: Request[Reply], facts: Sequence[Fact]) -> dict[str, Reply]:
        self._host.facts[:] = facts
        return {NO_SITE: self._host.answer(request, shards_of(self._stores))}

    def deliver(self, facts: Sequence[Fact], on_rows: Callable[[int], None]) -> dict[str, Totals]:
        self._host.facts[:] = facts
        self.delivery = self._host.deliver(self._destination, pieces_of(self._stores), on_rows)
        return {NO_SITE: self.delivery.totals}
