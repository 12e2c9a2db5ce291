"""Progress and results on a terminal."""

import shlex
import shutil
import sys
import textwrap
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from distnoise.cli.text import printable, say, warn
from distnoise.engine.job import Progress, no_progress
from distnoise.errors import shortened
from distnoise.results.result import ScanResult
from distnoise.results.shown import (
    as_texts,
    counted,
    findings,
    judged,
    noise_range,
    noisiest_labels,
    percent,
    range_advice,
    suspects,
)
from distnoise.results.summary import Summary
from distnoise.results.votes import NUMERIC_HEADINGS, vote_tables

QUIET_SECONDS = 1.5
FRAME_SECONDS = 0.1
SHOWN_ROWS = 5
SHOWN_ENTRIES = 12
LONGEST_NAME = 24
LONGEST_REASON = 300


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On a terminal only, and only once the work has lasted a while. Any thread may report progress."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    latest: deque[tuple[str, float | None]] = deque([("start", None)], maxlen=1)
    finished = threading.Event()
    drawing = threading.Timer(QUIET_SECONDS, _draw_progress, (latest, finished))
    drawing.start()
    try:
        yield lambda stage, done: latest.append((stage, done))
    finally:
        finished.set()
        drawing.cancel()
        drawing.join()


def _draw_progress(latest: deque[tuple[str, float | None]], finished: threading.Event) -> None:
    from rich import progress as parts
    from rich.console import Console

    stage_name = parts.TextColumn("{task.description}", markup=False)
    columns = parts.SpinnerColumn(), stage_name, parts.BarColumn(), parts.TaskProgressColumn()
    console = Console(stderr=True)
    with parts.Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bar:
        while not finished.is_set():
            # rich cannot take a task's total away again, so each frame is drawn as a new task.
            stage, done = latest[0]
            task = bar.add_task(printable(stage), total=None if done is None else 1, completed=done or 0)  # type: ignore[arg-type]
            finished.wait(FRAME_SECONDS)
            bar.remove_task(task)


def show_result(result: ScanResult) -> None:
    summary = result.summary
    rows, flagged = counted(summary["rows"], "row"), summary.get("flagged", 0)
    say(
        f"{rows}, {flagged:,} flagged, {'' if judged(summary) else 'cannot judge, '}noise rate {noise_range(summary)}",
        bold=True,
    )
    for line in _fitted(range_advice(summary, result.shortlist is not None), indent=""):
        say(line)
    if actions := [f"{n:,} to {name}" for name, n in summary.get("actions", {}).items() if n and name != "keep"]:
        say(", ".join(actions))
    if result.shortlist is not None:
        _show_suspects(summary, suspects(result.shortlist).slice(0, SHOWN_ROWS))
    _show_rates("site", summary["sites"])
    if "annotators" in summary:
        for columns in vote_tables(summary, SHOWN_ROWS).values():
            _show_table(columns, right=NUMERIC_HEADINGS)
    elif by_label := summary.get("by_label"):
        _show_rates("label", {name: by_label[name] for name in noisiest_labels(summary, SHOWN_ENTRIES)})
    if found := findings(summary):
        say()
    for line in (line for sentence in found for line in _fitted(sentence)):
        say(line)
    show_notes(summary, SHOWN_ENTRIES, "see the report")
    if result.out is not None:
        _show_next_steps(result.out.rstrip("/"), has_rows=result.shortlist is not None)


def show_notes(summary: Summary, most: int, for_the_rest: str) -> None:
    """The warnings, and up to `most` of the columns that were set aside."""
    ignored = summary["ignored_columns"]
    if ignored or summary["warnings"]:
        say()
    for name, reason in list(ignored.items())[:most]:
        say(f"Set aside {name!r}: {reason}")
    if len(ignored) > most:
        say(f"Set aside {counted(len(ignored) - most, 'more column')}; {for_the_rest}.")
    warn(summary["warnings"])


def _show_suspects(summary: Summary, rows: pa.Table) -> None:
    if not rows.num_rows:
        return
    names = ["source"] * (len(summary.get("inputs", [])) > 1) + ["row"]
    names += ["label"] * (len(summary["labels"]) > 1) + ["given_label", "predicted_label"]
    columns = {name.removesuffix("_label"): as_texts(rows[name]) for name in names}
    columns["score"] = [f"{score:.3f}" for score in rows["noise_score"].to_pylist()]
    columns["reason"] = as_texts(rows["reason"])
    _show_table(columns, right={"row", "score"})


def _show_rates(kind: str, entries: dict[str, Summary]) -> None:
    if entries:
        columns = {
            kind: list(entries),
            "rows": [f"{own['rows']:,}" for own in entries.values()],
            "flagged": ["unknown" if own["flagged"] is None else f"{own['flagged']:,}" for own in entries.values()],
            "noise rate": [percent(own["estimated_noise_rate"]) for own in entries.values()],
        }
        columns["range"] = [
            noise_range(own) + ", differs one way" * own.get("differs", False) for own in entries.values()
        ]
        _show_table(columns, right={"rows", "flagged", "noise rate"})


def _show_table(columns: dict[str, list[str]], right: set[str]) -> None:
    padded = []
    for title, cells in columns.items():
        most = LONGEST_REASON if title in ("reason", "source", "range", "typical confusion") else LONGEST_NAME
        texts = [title, *(shortened(printable(cell), most) for cell in cells)]
        width = max(map(len, texts))
        padded.append([text.rjust(width) if title in right else text.ljust(width) for text in texts])
    say()
    for number, row in enumerate(zip(*padded, strict=True)):
        for line in _fitted("  ".join(row).rstrip()):
            say(line, dim=number == 0 or None)


def _fitted(line: str, indent: str = "    ") -> list[str]:
    """Wrap a long line at spaces, since a terminal would break it anywhere, even within a number."""
    if not sys.stdout.isatty():
        return [line]
    return textwrap.wrap(line, shutil.get_terminal_size().columns, subsequent_indent=indent)


def _show_next_steps(out: str, has_rows: bool) -> None:
    say()
    say(f"Report  {out}/report.html")
    if has_rows:
        say(f"Review  distnoise review {shlex.quote(out)}, or open {out}/review.xlsx")
        say(f"Clean   distnoise apply {shlex.quote(out)} --out FILE")
