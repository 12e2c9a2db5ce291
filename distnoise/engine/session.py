"""A user's own data, opened on the runner that they chose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import pyarrow as pa

from distnoise.engine.delivery import Destination
from distnoise.engine.inputs import Input, Reading, open_input
from distnoise.engine.messages import Fact
from distnoise.engine.runner import EmbeddedRunner, Runner
from distnoise.engine.settings import Settings


@dataclass(frozen=True)
class Where:
    """At most one is given. With none, an active Dask client is used if there is one, else this process."""

    client: Any = None
    scheduler: str | None = None
    workers: int | None = None


class Session:
    def __init__(self, opened: Input, settings: Settings) -> None:
        self.input = opened
        self._settings = settings

    def confirm(self, rows: dict[tuple[str, str], list[int]]) -> None:
        """Rows that a reviewer found right, by (source, label column). Call it before `start`."""
        self._settings = msgspec.structs.replace(self._settings, confirmed=rows)

    def start(self, destination: Destination | None) -> Runner:
        """With a destination the verdicts are written there, and otherwise kept for `verdicts`."""
        self._runner = EmbeddedRunner(
            self.input.stores, self._settings, replace(destination or Destination(), keep=True)
        )
        return self._runner

    def shortlist(self) -> pa.Table | None:
        return self._runner.shortlist()

    def verdicts(self, facts: Sequence[Fact], written_to: str | None) -> Callable[[], Any]:
        """A function that gives the result's verdicts, also after the session has ended."""
        frame = self.input.to_frame(self._runner.verdicts())
        return lambda: frame


@contextmanager
def open_session(data: Any, settings: Settings, reading: Reading, where: Where) -> Iterator[Session]:
    yield Session(open_input(data, settings, reading), settings)
