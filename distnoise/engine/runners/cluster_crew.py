"""The workers of one job: who is there, who gets which work, and what happens when one is lost."""

import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask
from dask.utils import parse_timedelta

from distnoise.engine.runners.cluster_link import Call, Link, Unreachable
from distnoise.engine.runners.cluster_parcels import Cargo, Failure, Forgotten, Order, Parcel, Units, Work, dumps
from distnoise.errors import DistnoiseError
from distnoise.table.storage.stored_file import without_credentials
from distnoise.threads import in_threads

ROLL_CALL_SECONDS = 0.2
STRAGGLER_SECONDS = 3.0
"""How long the first task waits for the slower workers to load distnoise."""
DRAIN_SECONDS = 20.0
ALLOWED_LOSSES = 3


@dataclass(eq=False)
class Member:
    address: str
    threads: int
    greeting: Call
    desk: Any = None
    holds: set[int] = field(default_factory=set)
    call: Call | None = None
    batch: list["Unit"] = field(default_factory=list)


@dataclass(eq=False)
class Unit:
    """The least work that a worker can be given: a partition to ask, or a piece to judge."""

    parcels: list[Parcel]
    number: int = 0
    size: int = 1
    home: Member | None = None


class Crew:
    def __init__(self, client: Any, is_users: bool = True, is_local: bool = False) -> None:
        self.client = client
        self.is_users = is_users
        """Whether the client outlives the scan."""
        self.is_local = is_local
        """Whether the scan started these workers, on this machine."""
        self._link = Link(client)
        self._members: dict[str, Member] = {}
        self._spent: list[Call] = []
        self._lying: dict[Any, Sequence[str]] = {}
        self._summons: Call | None = None
        self._called_at = self._staffed_at = time.monotonic()
        self._first_ready_at: float | None = None
        self._patience = parse_timedelta(dask.config.get("distnoise.worker-timeout", "5 minutes"))
        self._call_roll([])

    def close(self) -> None:
        for member in list(self._members.values()):
            self._dismiss(member)
        self._link.release([*self._spent, *filter(None, [self._summons])])

    def map(self, stage: str, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """Like the built-in `map`. An argument may be a parcel, and `function` then gets its value."""
        units = [
            Unit([one if isinstance(one, Parcel) else Parcel(one, is_input=True) for one in given], number)
            for number, given in enumerate(zip(*iterables, strict=False))
        ]
        results: dict[int, Any] = {}
        for _, some in self.run(stage, _call_each, [Parcel(function)], units, most=8):
            results |= some
        return [results[number] for number in range(len(units))]

    def run(
        self, stage: str, work: Work, shared: Sequence[Parcel], units: Sequence[Unit], most: int | None = None
    ) -> Generator[tuple[list[Unit], Any]]:
        """Yield batches of units with their results, until each unit has been in one.

        With `most`, a free worker takes the next units, up to that size a thread. Without it every
        unit has a home, where its caches are, and a worker serves all of its own in one task.
        """
        waiting, losses = dict.fromkeys(units), Counter[Unit]()
        packed_work = dumps(work)
        self._staffed_at = time.monotonic()
        self._locate(units)
        try:
            while waiting or self._busy():
                if waiting and self._is_assembled():
                    batches = self._at_home(units, waiting) if most is None else self._next_up(waiting, most)
                    self._link.start([self._order(stage, packed_work, shared, *own) for own in batches])
                lost = self._call_roll(units) if time.monotonic() > self._called_at + ROLL_CALL_SECONDS else []
                member = None if lost else self._next_to_end()
                if member is not None and member.call is not None:
                    call = member.call
                    if call.error is not None:
                        lost = self._after_error(member, call.error)
                    else:
                        batch, result = self._collect(member, call)
                        if isinstance(result, Forgotten):
                            member.holds.clear()
                            waiting |= dict.fromkeys(batch)
                        else:
                            yield batch, result
                waiting |= dict.fromkeys(lost)
                losses.update(lost)
                if any(losses[unit] > ALLOWED_LOSSES for unit in lost):
                    raise DistnoiseError(
                        f"{ALLOWED_LOSSES + 1} workers in a row were lost in the step {stage!r}. They may "
                        "have run out of memory: see their logs."
                    )
        finally:
            self._drain()

    def _busy(self) -> list[Member]:
        return [member for member in self._members.values() if member.call is not None]

    def _ready(self) -> list[Member]:
        return [member for member in self._members.values() if member.desk is not None]

    def _is_assembled(self) -> bool:
        if self._first_ready_at is None:
            return False
        waited = time.monotonic() - self._first_ready_at
        return waited > STRAGGLER_SECONDS or len(self._ready()) == len(self._members)

    def _call_roll(self, units: Sequence[Unit]) -> list[Unit]:
        """Greet new workers, and return the work of lost ones."""
        present, now = self._link.workers(), time.monotonic()
        self._called_at = now
        gone = [member for address, member in self._members.items() if address not in present]
        lost = [unit for member in gone for unit in self._dismiss(member)]
        for address in sorted(present.keys() - self._members.keys()):
            member = self._members[address] = Member(address, present[address], Call(address, self._link.greet))
            self._link.start([member.greeting])
        if not present and self._summons is None:
            self._summons = Call("", self._link.summon)
            self._link.start([self._summons])
        self._locate(units)
        if self._ready():
            self._staffed_at = now
        elif now > self._staffed_at + self._patience:
            raise DistnoiseError(
                f"The Dask cluster had no free worker for {self._patience:g} seconds. Start some, or raise "
                "the Dask setting distnoise.worker-timeout."
            )
        return lost

    def _locate(self, units: Sequence[Unit]) -> None:
        """Find the partitions that lie on the cluster. Dask computes a lost one again, if it can."""
        futures = [parcel.value for unit in units for parcel in unit.parcels if parcel.stays]
        for future in futures:
            if future.status == "error":
                raise future.exception()
            if future.status == "cancelled":
                raise DistnoiseError("A partition of the Dask frame is gone from the cluster. Load it again.")
        self._lying = self.client.who_has(futures) if futures else {}

    def _dismiss(self, member: Member) -> list[Unit]:
        del self._members[member.address]
        self._link.release([member.greeting, *filter(None, [member.call])])
        member.desk = None
        return member.batch

    def _may_take(self, member: Member, unit: Unit) -> bool:
        """Rows go to few workers, and those that already lie on one go nowhere."""
        for parcel in unit.parcels:
            if parcel.stays:
                if member.address not in self._lying.get(parcel.value.key, ()):
                    return False
            elif parcel.packed is None and parcel.name not in member.holds:
                holders = {own for own in self._ready() if parcel.name in own.holds}
                if len(holders) >= parcel.copies:
                    return False
        return True

    def _at_home(self, units: Sequence[Unit], waiting: dict[Unit, None]) -> Iterator[tuple[Member, list[Unit]]]:
        """Share the units out by threads, moving as few as that allows. Neighbours stay together."""
        ready, had = self._ready(), Counter(unit.home for unit in units)
        places = [(place / own.threads, -had[own], own) for own in ready for place in range(1, len(units) + 1)]
        room = Counter(member for *_, member in sorted(places, key=lambda place: place[:2])[: len(units)])
        homeless = []
        for unit in units:
            if unit.home is not None and room[unit.home] > 0 and self._may_take(unit.home, unit):
                room[unit.home] -= 1
            else:
                homeless.append(unit)
        for unit in homeless:
            able = [member for member in ready if self._may_take(member, unit)]
            with_room = (member for member in able if room[member] > 0)
            unit.home = next(with_room, unit.home if unit.home in able else next(iter(able), None))
            if unit.home is not None:
                room[unit.home] -= 1
        for member in ready:
            batch = [unit for unit in units if unit.home is member and unit in waiting]
            if batch and member.call is None:
                yield member, _taken(batch, waiting)

    def _next_up(self, waiting: dict[Unit, None], most: int) -> Iterator[tuple[Member, list[Unit]]]:
        """Batches shrink toward the end, so that the workers finish together."""
        ready = self._ready()
        for member in (member for member in ready if member.call is None):
            fair = sum(unit.size for unit in waiting) / (2 * sum(own.threads for own in ready))
            room, batch = min(most, fair) * member.threads, list[Unit]()
            for unit in (unit for unit in waiting if self._may_take(member, unit)):
                room -= unit.size
                if room < 0 and len(batch) >= member.threads:
                    break
                batch.append(unit)
            if batch:
                yield member, _taken(batch, waiting)

    def _order(self, stage: str, work: bytes, shared: Sequence[Parcel], member: Member, batch: list[Unit]) -> Call:
        needed = {parcel.name: parcel for parcel in (*shared, *(p for unit in batch for p in unit.parcels))}
        lying = {name: parcel.value for name, parcel in needed.items() if parcel.stays}
        lacking = [needed[name] for name in needed.keys() - member.holds - lying.keys()]
        order = Order(
            work,
            member.threads,
            [parcel.name for parcel in shared],
            [([parcel.name for parcel in unit.parcels], unit.number) for unit in batch],
            {parcel.name: parcel.packed for parcel in lacking if parcel.packed is not None},
            list(lying),
        )
        cargo = {parcel.name: parcel.value for parcel in lacking if parcel.packed is None}
        member.holds.update(parcel.name for parcel in lacking)
        errand = partial(self._link.carry, stage, member.desk, pickle.dumps(order), cargo, [*lying.values()])
        member.call, member.batch = Call(member.address, errand), batch
        return member.call

    def _next_to_end(self) -> Member | None:
        """Wait a little for a worker's task to end, and meanwhile admit the workers that were greeted."""
        try:
            call = self._link.ended.get(timeout=0.02 if self._spent else ROLL_CALL_SECONDS)
        except queue.Empty:
            # Only now, while tasks run, so that the message does not hold up the next of them.
            self._link.release(self._spent)
            self._spent.clear()
            return None
        member = self._members.get(call.address)
        if call is self._summons:
            self._spent.append(call)
            self._summons = None
        elif member is not None and call is member.greeting:
            if isinstance(call.error, DistnoiseError):
                raise call.error
            if call.error is not None:
                self._dismiss(member)
            else:
                member.desk = call.result
                self._first_ready_at = self._first_ready_at or time.monotonic()
        return member if member is not None and call is member.call else None

    def _collect(self, member: Member, call: Call) -> tuple[list[Unit], Any]:
        batch, member.batch, member.call = member.batch, [], None
        self._spent.append(call)
        if len(self._spent) > 8 * len(self._members):
            self._link.release(self._spent)
            self._spent.clear()
        result = call.result.value if isinstance(call.result, Cargo) else pickle.loads(call.result)
        if not isinstance(result, Failure):
            return batch, result
        if isinstance(result.error, OSError):
            raise DistnoiseError(f"On the worker {member.address}: {without_credentials(str(result.error))}")
        if not isinstance(result.error, DistnoiseError):
            result.error.add_note(f"On the worker {member.address}:\n{result.trace}")
        raise result.error

    def _after_error(self, member: Member, error: BaseException) -> list[Unit]:
        """Our tasks never raise, so the trouble is the worker's. If it is still there, it starts anew."""
        lost = self._dismiss(member)
        if isinstance(error, Unreachable):
            time.sleep(1)
            if member.address in self._link.workers():
                raise DistnoiseError(
                    f"Cannot reach the worker {member.address} directly, and rows never go through the "
                    "scheduler. Scan files and give `out`, or run distnoise inside the cluster's network."
                )
        return lost

    def _drain(self) -> None:
        """After an error or Ctrl-C, let running tasks end: they may be writing to a folder about to go."""
        deadline = time.monotonic() + DRAIN_SECONDS
        with suppress(DistnoiseError, OSError):
            while self._busy() and time.monotonic() < deadline:
                present = self._link.workers()
                ended = self._next_to_end()
                for member in self._busy():
                    if member is ended or member.address not in present:
                        self._dismiss(member)


def _taken(batch: list[Unit], waiting: dict[Unit, None]) -> list[Unit]:
    for unit in batch:
        del waiting[unit]
    return batch


def _call_each(threads: int, shared: list[Any], units: Units) -> dict[int, Any]:
    results = in_threads(lambda unit: shared[0](*unit[0]), units, min(threads, len(units)))
    return dict(zip((number for _, number in units), results, strict=True))
