"""What `scan` returns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from distnoise.report.summary import Summary


class ScanResult:
    summary: Summary
    """Plain data, the same as summary.json."""
    out: str | None
    """The scan's folder, if one was written."""
    shortlist: Any
    """An Arrow table of the most suspect rows with their cells; None unless a folder was written."""

    def __init__(
        self, summary: Summary, verdicts: Callable[[], Any], out: str | None = None, shortlist: Any = None
    ) -> None:
        self.summary, self._verdicts, self.out, self.shortlist = summary, verdicts, out, shortlist

    @cached_property
    def verdicts(self) -> Any:
        """One row per input row and label column, on the input's index. A Dask frame for Dask input."""
        return self._verdicts()

    def __repr__(self) -> str:
        summary = self.summary
        return f"<ScanResult of {summary['method']}: {summary.get('flagged', 0):,} flagged in {summary['rows']:,} rows>"
