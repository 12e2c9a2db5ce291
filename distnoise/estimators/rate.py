"""The share of wrong labels, without verdicts."""

import inspect
import math
from dataclasses import dataclass, field
from typing import Any

from distnoise import api
from distnoise.methods import make_method
from distnoise.methods.rate import NoiseRate
from distnoise.results.summary import Summary
from distnoise.table.options import ReadOptions

FOR_VERDICTS_ONLY = {"method", "out", "decisions", "label_origin", "trusted", "certain", "pred_probs", "parameters"}
KEPT_FROM_SUMMARY = ("format_version", "version", "job", "parameters", "seed", "labels", "rows", "learnt_from_rows")


@dataclass(frozen=True)
class NoiseRateEstimate:
    rate: float
    """The share of wrong labels; the mean over several label columns, and NaN if none can be judged."""
    warnings: list[str]
    summary: Summary = field(repr=False)
    """Plain data, as `distnoise rate --json` prints it. Several label columns go under `by_label`."""

    @property
    def by_class(self) -> dict[Any, float | None]:
        """The rate among the rows that carry each label; None where it cannot be estimated."""
        return {own["class"]: own["rate"] for own in self.summary.get("by_class", [])}

    @property
    def by_site(self) -> dict[str, float | None]:
        return {site: own["rate"] for site, own in self.summary.get("sites", {}).items()}


def estimate_noise_rate(data: Any, label: Any = None, **keywords: Any) -> NoiseRateEstimate:
    """Estimate the share of wrong labels from each row's nearest neighbours.

    It takes `n_neighbors`, and `scan`'s arguments for reading the data and choosing where to run.
    """
    for_scan = {*inspect.signature(api.scan).parameters, *ReadOptions.__struct_fields__} - FOR_VERDICTS_ONLY
    method = make_method(NoiseRate, {key: keywords.pop(key) for key in list(keywords) if key not in for_scan})
    summary = api.scan(data, label, method=method, **keywords).summary
    found: Summary
    if "by_label" in summary:
        by_label = {name: _about_label(own) for name, own in summary["by_label"].items()}
        rates = [own["rate"] for own in by_label.values() if own["rate"] is not None]
        found = {"rate": sum(rates) / len(rates) if rates else None, "by_label": by_label}
    else:
        found = _about_label(summary)
    found |= {key: summary[key] for key in (*KEPT_FROM_SUMMARY, "ignored_columns", "warnings")}
    return NoiseRateEstimate(math.nan if found["rate"] is None else found["rate"], summary["warnings"], found)


def _about_label(about: Summary) -> Summary:
    if not about["judged"]:
        return {"rate": None}
    details = about["details"]
    if "rows_by_class" not in details:
        # Each site estimated its own rate, and nothing was pooled.
        return {"rate": about["estimated_noise_rate"], "sites": details["sites"]}
    by_class = zip(about["classes"], details["rows_by_class"], details["rate_by_class"], strict=True)
    return {
        "rate": about["estimated_noise_rate"],
        **{key: details[key] for key in ("neighbour_accuracy", "rate_where_clear", "overlap")},
        "by_class": [{"class": name, "rows": rows, "rate": rate} for name, rows, rate in by_class],
        "sites": details["sites"],
    }
