"""The summary of a job: plain data, from sums alone."""

import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.engine.data.inputs import Reading
from distnoise.engine.job import Job
from distnoise.engine.judging.shortlist import SCORE_BANDS
from distnoise.engine.judging.totals import LabelTotals, Totals, verdict_sums
from distnoise.engine.replies import add, from_fixed
from distnoise.engine.runners.base import NO_SITE
from distnoise.engine.settings import Settings
from distnoise.engine.verdicts import ACTIONS, typed_classes
from distnoise.methods.base import Findings
from distnoise.methods.run import Outcome
from distnoise.models.kernel import Array
from distnoise.table.sources.files import InputFile
from distnoise.table.values import kind_of, plain_type
from distnoise.version import __version__

FORMAT_VERSION = 1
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
        "labels": labels,
        "rows": jobs[0].rows,
        "learnt_from_rows": int(np.sum(jobs[0].class_counts)),
        "rounds": len(outcome.channel.stages),
    }
    pooled = reduce(add, outcome.totals.values(), Totals())
    by_label = {
        label: _about_label(job, findings, pooled.get(label), schema)
        for label, job, findings in zip(labels, jobs, outcome.findings, strict=True)
    }
    if len(labels) == 1:
        summary |= by_label[labels[0]]
    else:
        summary |= _overall(pooled, outcome.findings[0]) if pooled else {}
        rates = [own["estimated_noise_rate"] for own in by_label.values()]
        summary |= {"estimated_noise_rate": float(np.mean(rates)), "classes": labels, "by_label": by_label}
    summary["sites"] = {
        site: _overall(totals, outcome.findings[0]) for site, totals in outcome.totals.items() if site != NO_SITE
    }
    summary |= {"ignored_columns": outcome.ignored, "warnings": outcome.channel.warnings}
    plain: Summary = json.loads(json.dumps(summary, default=_plain, allow_nan=False))
    return plain


def describe_input(files: Sequence[InputFile], settings: Settings, reading: Reading) -> Summary:
    """What `apply` needs to open the same files in the same way, and to notice that they have changed."""
    return {
        "id_column": settings.id_column,
        "group_column": settings.group,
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


def _about_label(job: Job, findings: Findings, totals: LabelTotals | None, schema: pa.Schema | None) -> Summary:
    column = job.encoding.targets[job.target].column
    classes: list[Any] = job.classes
    if schema is not None:
        dtype = plain_type(schema.field(column).type)
        if kind_of(dtype) == "number" or pa.types.is_boolean(dtype):
            classes = typed_classes(classes, dtype).to_pylist()
    about: Summary = {"classes": classes, "judged": findings.judged, "estimated_noise_rate": 0.0}
    if totals is not None:
        about |= _overall({column: totals}, findings)
        rows, sums = totals["by_class"].rows, verdict_sums(totals["by_class"])
        wrong = from_fixed(sums.score) if findings.scores_are_probabilities else sums.flagged
        rates = list(map(_share, wrong, rows))
        about["by_class"] = [
            {"class": name, "rows": rows[i], "flagged": sums.flagged[i], "estimated_noise_rate": rates[i]}
            for i, name in enumerate(classes)
        ]
        about["noise_matrix"] = _noise_matrix(findings, totals) if len(classes) <= MATRIX_CLASSES else None
        moves = totals["moves"]
        about["commonest_errors"] = [
            {"given": classes[cell // moves.classes], "predicted": classes[cell % moves.classes], "rows": count}
            for count, cell in sorted(zip(moves.counts, moves.cells, strict=True), reverse=True)[:20]
        ]
    if findings.noise_rate is not None:
        about["estimated_noise_rate"] = findings.noise_rate
    return about | {"details": findings.details}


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
