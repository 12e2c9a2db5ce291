"""The summary of a job: plain data, from sums alone."""

import json
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import reduce
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.engine.data.inputs import Reading
from distnoise.engine.job import Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.review import Interval, Review
from distnoise.engine.judging.totals import SCORE_BANDS, LabelTotals, Totals, verdict_sums
from distnoise.engine.replies import add, from_fixed
from distnoise.engine.settings import Settings
from distnoise.engine.verdicts import ACTIONS, typed_classes
from distnoise.methods.base import Findings, NoiseRange
from distnoise.methods.run import Outcome
from distnoise.methods.saved.model import Provenance
from distnoise.models.kernel import Array
from distnoise.results.slices import about_slices
from distnoise.table.labels.kinds import Numbers
from distnoise.table.sources.files import InputFile
from distnoise.table.values import kind_of, plain_type
from distnoise.version import __version__

FORMAT_VERSION = 2
MATRIX_CLASSES = 100
Summary = dict[str, Any]


def new_job_name() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def summarise(outcome: Outcome, name: str, schema: pa.Schema | None = None) -> Summary:
    """`schema` gives the classes their own type; without it they are text."""
    jobs, method = outcome.jobs, outcome.method
    labels = [target.column for target in jobs[0].encoding.targets]
    summary: Summary = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "job": name,
        "method": method.name,
        "parameters": msgspec.json.decode(msgspec.json.encode(method, enc_hook=repr)),
        "seed": outcome.channel.seed,
        "model": next((fact.job for fact in outcome.channel.facts if isinstance(fact, Provenance)), None),
        "labels": labels,
        "label_origin": jobs[0].origin,
        "certain": sorted({name for job in jobs for name in job.certain}),
        "duplicates": None,
        "rows": jobs[0].rows,
        "learnt_from_rows": int(np.sum(jobs[0].class_counts)),
        "rounds": len(outcome.channel.stages),
    }
    pooled = outcome.totals
    by_label = {
        label: _about_label(job, findings, pooled.get(label), schema, outcome.review.rates.get(label))
        for label, job, findings in zip(labels, jobs, outcome.findings, strict=True)
    }
    if len(labels) == 1:
        summary |= by_label[labels[0]]
    else:
        summary |= _overall(pooled, outcome.findings[0]) if pooled else {}
        summary |= {"classes": labels, "by_label": by_label} | _over_labels(list(by_label.values()), outcome.review)
    summary["sites"] = {}
    summary |= {"ignored_columns": outcome.ignored, "warnings": [*outcome.channel.warnings, *outcome.review.warnings]}
    summary |= _about_decisions(outcome.review)
    plain: Summary = json.loads(json.dumps(summary, default=_plain, allow_nan=False))
    return plain


def describe_input(files: Sequence[InputFile], settings: Settings, reading: Reading) -> Summary:
    """What `apply` needs to open the same files in the same way, and to notice that they have changed."""
    return {
        "id_column": settings.id_column,
        "group_column": settings.group,
        "by_columns": settings.by,
        "trusted_column": settings.trusted,
        "embed": reading.embed,
        "ignore": settings.only_shown,
        "label_form": msgspec.to_builtins(settings.label_form),
        "read_options": {
            key: value for key, value in msgspec.structs.asdict(reading.options).items() if value is not None
        },
        "inputs": [
            {"source": file.source, "url": file.url, "rows": file.rows, "fingerprint": file.fingerprint}
            | ({"delta_table": file.delta_table} if file.delta_table else {})
            for file in files
        ],
    }


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _overall(totals: Totals, findings: Findings) -> Summary:
    """Totals over all label columns. With several, each figure but `rows` counts labels, not rows."""

    def total(part: Literal["rows", "unlabelled", "flagged", "actions", "scores", "bands"]) -> Array:
        return reduce(add, (own[part] for own in totals.values())).values

    verdicts, unlabelled, flagged = total("rows").item(), total("unlabelled").item(), total("flagged").item()
    all_classes = reduce(add, (own["all_classes"] for own in totals.values()))
    sums, calibrated = verdict_sums(all_classes), findings.scores_are_probabilities
    mean_score = _share(from_fixed(sums.score).item(), all_classes.rows.item())
    precision = _share(from_fixed(sums.flagged_score).item(), sums.flagged.item())
    return {
        "rows": verdicts // len(totals),
        "unlabelled": unlabelled,
        "flagged": flagged,
        "actions": dict(zip(ACTIONS, total("actions"), strict=True)),
        "estimated_noise_rate": mean_score if calibrated else _share(flagged, verdicts - unlabelled),
        "expected_precision": precision if calibrated and sums.flagged.any() else None,
        "score_histogram": total("scores"),
        "score_bands": [{"from": low, "rows": rows} for low, rows in zip(SCORE_BANDS, total("bands"), strict=True)],
    }


def _about_label(
    job: Job, findings: Findings, totals: LabelTotals | None, schema: pa.Schema | None, measured: Interval | None
) -> Summary:
    column, kind = job.label.column, job.label.kind
    classes: list[Any] = job.classes
    if schema is not None and not isinstance(kind, Numbers):
        dtype = plain_type(schema.field(column).type)
        if kind_of(dtype) == "number" or pa.types.is_boolean(dtype):
            classes = typed_classes(classes, dtype).to_pylist()
    about: Summary = {"classes": classes, "judged": findings.judged, "estimated_noise_rate": 0.0}
    if totals is not None:
        about |= _overall({column: totals}, findings)
        rows, sums = totals["by_class"].rows, verdict_sums(totals["by_class"])
        wrong = from_fixed(sums.score) if findings.scores_are_probabilities or measured else sums.flagged
        rates = [_share(*own) if findings.judged else None for own in zip(wrong, rows, strict=True)]
        about["by_class"] = [
            {"class": name, "rows": rows[i], "flagged": sums.flagged[i], "estimated_noise_rate": rates[i]}
            for i, name in enumerate(classes)
        ]
        about["noise_matrix"] = _noise_matrix(findings, totals) if len(classes) <= MATRIX_CLASSES else None
        about["slices"] = about_slices(job, findings, totals["slices"], classes) if "slices" in totals else {}
        about["likely_errors"] = dict(zip(kind.errors, totals["errors"].values, strict=True))
        moves = totals["moves"]
        about["commonest_errors"] = [
            {"given": classes[cell // moves.classes], "predicted": classes[cell % moves.classes], "rows": count}
            for count, cell in sorted(zip(moves.counts, moves.cells, strict=True), reverse=True)[:20]
        ]
    *_, assessed = (fact for fact in job.facts if isinstance(fact, Assessment) and fact.target == job.target)
    if assessed.margins is not None:
        (share, above), rate = assessed.margins, about["estimated_noise_rate"]
        unjudged = findings.details.get("unfamiliar_share", 0.0)
        findings = replace(findings, noise_range=NoiseRange(share * rate, min(1.0, rate + above), unjudged=unjudged))
    pairs = findings.noise_range.indistinct if findings.noise_range else ()
    return kind.described(about) | {
        **_rate_and_range(about["estimated_noise_rate"], findings, measured),
        "indistinct_classes": [[classes[one], classes[other]] for one, other in pairs],
        "second_opinions": [own._asdict() for own in findings.hidden],
        "score_scale": msgspec.to_builtins(assessed.scale),
        "details": findings.details,
    }


def _rate_and_range(by_verdicts: float, findings: Findings, measured: Interval | None) -> Summary:
    if measured is not None:
        return {"estimated_noise_rate": measured["estimate"], "noise_rate_range": [measured["low"], measured["high"]]}
    if not findings.judged:
        return {"estimated_noise_rate": None, "noise_rate_range": None}
    rate, bounds = by_verdicts if findings.noise_rate is None else findings.noise_rate, findings.noise_range
    if bounds is None:
        return {"estimated_noise_rate": rate, "noise_rate_range": None}
    low, high = bounds[:2] if bounds.margin is None else (max(0.0, rate - bounds.margin), rate + bounds.margin)
    low, high = low * (1 - bounds.unjudged), min(1.0, high + bounds.unjudged * (1 - high))
    if bounds.estimate is not None:
        rate = round(min(rate if findings.scores_are_probabilities else bounds.estimate, high), 6)
    return {"estimated_noise_rate": rate, "noise_rate_range": [min(round(low, 6), rate), max(round(high, 6), rate)]}


def _over_labels(by_label: list[Summary], review: Review) -> Summary:
    """The rate of all label columns. One that has none could be anything, which the range allows for."""
    if review.calibration is not None and review.measured is not None:
        return _rate_and_range(0.0, Findings(), review.measured["noise_rate"])
    rates = [own["estimated_noise_rate"] for own in by_label if own["estimated_noise_rate"] is not None]
    ranges = [own["noise_rate_range"] or [0.0, 1.0] for own in by_label]
    if not rates:
        return {"estimated_noise_rate": None, "noise_rate_range": None}
    return {"estimated_noise_rate": np.mean(rates).round(6), "noise_rate_range": np.mean(ranges, axis=0).round(6)}


def _about_decisions(review: Review) -> Summary:
    confirmed = defaultdict(list)
    for source, label, row in sorted(own.place for own in review.decisions if own.action == "keep"):
        confirmed[source, label].append(row)
    return {
        "confirmed": [{"source": source, "label": label, "rows": rows} for (source, label), rows in confirmed.items()],
        "decisions": msgspec.to_builtins(review.decisions),
        "measured": review.measured,
    }


def _noise_matrix(findings: Findings, totals: LabelTotals) -> Any:
    """True class by row, given label by column."""
    if findings.noise_matrix is not None:
        return findings.noise_matrix.round(6)
    moves = totals["moves"]
    counts = np.bincount(moves.cells, moves.counts, moves.classes**2).reshape(moves.classes, -1).T
    counts = counts + np.diag(np.maximum(totals["by_class"].rows - counts.sum(axis=0), 1e-9))
    return (counts / counts.sum(axis=1, keepdims=True)).round(6)


def _share(part: Any, whole: float) -> float:
    return round(float(part / whole), 6) if whole else 0.0
