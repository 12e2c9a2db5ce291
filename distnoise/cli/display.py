"""Progress and results on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from distnoise.engine.job import Progress, no_progress
from distnoise.report.result import ScanResult


@contextmanager
def progress_bar() -> Iterator[Progress]:
    yield no_progress


def show_result(result: ScanResult) -> None:
    typer.echo(repr(result))
