"""What `scan` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from distnoise.errors import DistnoiseError
from distnoise.methods.saved.model import SavedModel
from distnoise.results.shown import suspects
from distnoise.results.summary import Summary

SHOWN_VERDICTS = ("row", "source", "label", "given_label", "predicted_label", "noise_score", "action", "reason")
RANKED_ROWS = 2_000_000
"""Showing a result loads the verdicts of no more rows than this."""


@dataclass(eq=False, repr=False)
class ScanResult:
    summary: Summary
    """Plain data, the same as summary.json."""
    _load_verdicts: Callable[[], Any]
    out: str | None = None
    """The scan's folder, if one was written."""
    shortlist: Any = None
    """An Arrow table of the most suspect rows with their cells; None unless a folder was written."""
    data: Any = None
    """What was scanned, as it was passed; `apply` cleans a frame from it."""
    table: Any = None
    """The rows that were scanned, if `data` gave them through Arrow."""
    model: SavedModel | None = None
    """What the scan learnt, if its method can be saved. Pass the result as another scan's `model`."""

    @cached_property
    def verdicts(self) -> Any:
        """One row per input row and label column, on the input's index. A Dask frame for Dask input."""
        return self._load_verdicts()

    def __repr__(self) -> str:
        summary = self.summary
        flagged, rows = summary.get("flagged", 0), summary["rows"]
        return f"<ScanResult of {summary['method']}: {flagged:,} flagged in {rows:,} rows>"

    def _repr_html_(self) -> str:
        from distnoise.results.report import NOTEBOOK_ROWS, render_for_notebook

        return render_for_notebook(self.summary, self._most_suspect(NOTEBOOK_ROWS), self.out)

    def _most_suspect(self, count: int) -> pa.Table | None:
        if self.shortlist is not None:
            return suspects(self.shortlist).slice(0, count)
        try:
            if self.summary["rows"] > RANKED_ROWS or not isinstance(self.verdicts, pd.DataFrame):
                return None
        except DistnoiseError:
            # The verdicts stayed at remote sites, and the totals are all there is to show.
            return None
        top = self.verdicts[self.verdicts["action"] != "keep"].nlargest(count, "noise_score")
        shown = top.astype({"given_label": str, "predicted_label": str}).filter(SHOWN_VERDICTS)
        table = pa.Table.from_pandas(shown, preserve_index=False)
        if self.summary["sites"]:
            table = table.append_column("site", pa.array(top.index.get_level_values(0).astype(str)))
        return table
