"""A user's own data, opened on the runner that they chose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distnoise.engine.data.inputs import Input, Reading, open_input
from distnoise.engine.judging.delivery import Destination
from distnoise.engine.messages import Fact
from distnoise.engine.runners.base import EmbeddedRunner, OwnDataRunner, Runner
from distnoise.engine.runners.connect import Where as Where
from distnoise.engine.runners.connect import connect
from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError

if TYPE_CHECKING:
    from distnoise.engine.runners.cluster_crew import Crew


class Session:
    _runner: OwnDataRunner

    def __init__(self, opened: Input, crew: "Crew | None" = None) -> None:
        self.input = opened
        self._settings = opened.settings
        self._crew = crew

    def confirm(self, rows: dict[tuple[str, str], list[int]]) -> None:
        """Rows that a reviewer found right, by (source, label column). Call it before `start`."""
        self._settings = msgspec.structs.replace(self._settings, confirmed=rows)

    def start(self, destination: Destination | None) -> Runner:
        """With a destination the verdicts are written there, and otherwise kept for `verdicts`."""
        stores, lazy = self.input.stores, self.input.dask
        self._destination = destination or Destination(keep=lazy is None)
        if self._crew is None:
            self._runner = EmbeddedRunner(stores, self._settings, self._destination)
        else:
            from distnoise.engine.runners.cluster import ClusterRunner

            parcels_of = None if lazy is None else lazy.parcels_of
            self._runner = ClusterRunner(self._crew, stores, self._settings, self._destination, parcels_of)
        return self._runner

    def shortlist(self) -> pa.Table | None:
        return self._runner.delivery.shortlist

    def verdicts(self, facts: Sequence[Fact], written_to: str | None) -> Callable[[], Any]:
        """A function that gives the result's verdicts, also after the session has ended."""
        if (lazy := self.input.dask) is not None:
            return partial(lazy.verdicts, self.input.stores, self._settings, facts, self._runner.delivery.schema)
        if written_to is None:
            return partial(_as_it_is, self.input.to_frame(self._runner.delivery.verdicts()))
        files = self._destination.filesystem
        out, _, name = written_to.rpartition("/")
        folder = f"{files._strip_protocol(out).rstrip('/')}/{name}"
        read = partial(_read_verdicts, files, folder, _parts(files, folder), self.input.to_frame)
        if self.input.files:
            return read
        # A frame's verdicts borrow its index and labels, which the user is free to change afterwards.
        return partial(_as_it_is, read())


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
        from distnoise.engine.runners.cluster_crew import Crew

        is_local = where.workers is not None
        with closing(Crew(client, not is_local and where.scheduler is None, is_local)) as crew:
            yield Session(open_input(data, settings, reading, crew), crew)
