"""A user's own data, opened on the runner that they chose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.engine.data.decisions import Decision
from distnoise.engine.data.inputs import Input, Reading, open_input
from distnoise.engine.data.store import Store
from distnoise.engine.job import Progress
from distnoise.engine.judging.delivery import Destination
from distnoise.engine.messages import Fact
from distnoise.engine.runners.base import EmbeddedRunner, OwnDataRunner, Runner
from distnoise.engine.runners.connect import Where as Where
from distnoise.engine.runners.connect import connect
from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError
from distnoise.threads import Result

if TYPE_CHECKING:
    from distnoise.engine.runners.workers import Workers


class Session:
    _runner: OwnDataRunner

    def __init__(self, opened: Input, workers: "Workers | None" = None) -> None:
        self.input = opened
        self._settings = opened.settings
        self._workers = workers
        self._decisions: list[Decision] = []

    def map_stores(self, function: Callable[[Store, pa.Table], Result], table: pa.Table) -> list[Result]:
        """Call `function` beside the rows of each store. The table goes there as rows would."""
        lazy = self.input.dask
        if lazy is None or self._workers is None:
            return [function(store, table) for store in self.input.stores]
        from distnoise.engine.runners.placement import map_on

        stores, partitions = zip(
            *((own.holding(None), lazy.partitions[own.number]) for own in self.input.stores), strict=True
        )
        tables = [table] * len(stores)
        return map_on(self._workers, "decisions", partial(_on_partition, function), stores, tables, partitions)

    def embed(self, model: str, progress: Progress) -> None:
        """Call it before `start`."""
        from distnoise.engine.data.embedded import with_embeddings

        self.input = with_embeddings(self.input, model, self.map_stores, None if self._workers else progress)

    def follow(self, decisions: list[Decision]) -> None:
        """Call it before `start`."""
        self.input = replace(self.input, stores=[store.with_decisions(decisions) for store in self.input.stores])
        self._decisions = decisions

    def start(self, destination: Destination | None) -> Runner:
        """With a destination the verdicts are written there, and otherwise kept for `verdicts`."""
        stores, lazy = self.input.stores, self.input.dask
        self._destination = destination or Destination(keep=lazy is None)
        if self._workers is None:
            self._runner = EmbeddedRunner(stores, self._settings, self._destination)
        else:
            from distnoise.engine.runners.cluster import ClusterRunner

            partitions = None if lazy is None else lazy.partitions
            self._runner = ClusterRunner(self._workers, stores, self._settings, self._destination, partitions)
        self._runner.decisions = self._decisions
        return self._runner

    def shortlist(self) -> pa.Table | None:
        return self._runner.delivery.shortlist

    def register(self) -> pa.Table | None:
        return self._runner.delivery.register

    def verdicts(self, facts: Sequence[Fact], written_to: str | None) -> Callable[[], Any]:
        """A function that gives the result's verdicts, also after the session has ended.

        `written_to` is their path on the destination's file system.
        """
        if (lazy := self.input.dask) is not None:
            return partial(lazy.verdicts, self.input.stores, self._settings, facts, self._runner.delivery.schema)
        if written_to is None:
            return partial(_as_it_is, self.input.to_frame(self._runner.delivery.verdicts()))
        files = self._destination.filesystem
        read = partial(_read_verdicts, files, written_to, _parts(files, written_to), self.input.to_frame)
        if self.input.files:
            return read
        # A frame's verdicts borrow its index and labels, which the user is free to change afterwards.
        return partial(_as_it_is, read())


def _on_partition(function: Callable[[Store, pa.Table], Result], store: Store, table: pa.Table, rows: Any) -> Result:
    return function(store.holding(rows), table)


def _as_it_is(frame: pd.DataFrame) -> pd.DataFrame:
    """Unlike a lambda, this lets a result be pickled."""
    return frame


def _parts(files: Any, folder: str) -> dict[str, Any]:
    files.invalidate_cache()
    found = files.find(folder, detail=True)
    return {path: [about.get(key) for key in ("size", "mtime", "ETag")] for path, about in found.items()}


def _read_verdicts(
    files: Any, folder: str, written: dict[str, Any], to_frame: Callable[[pa.Table], pd.DataFrame]
) -> pd.DataFrame:
    if _parts(files, folder) != written:
        raise DistnoiseError(f"This scan's verdicts are no longer in {folder}: they were moved or replaced.")
    # An Arrow thread that lets go of Python's bytes while the interpreter exits would abort it.
    parts = (pq.ParquetFile(pa.BufferReader(files.cat_file(path)), pre_buffer=False) for path in sorted(written))
    tables = [part.read(use_threads=False) for part in parts]
    return to_frame(pa.concat_tables(tables))


@contextmanager
def open_session(data: Any, settings: Settings, reading: Reading, where: Where) -> Iterator[Session]:
    with connect(where) as client:
        if client is None:
            yield Session(open_input(data, settings, reading))
            return
        from distnoise.engine.runners.workers import Workers

        started = where.workers is not None
        with closing(Workers(client, not started and where.scheduler is None, started)) as workers:
            yield Session(open_input(data, settings, reading, workers), workers)
