"""The summary of a job: plain data, from sums alone."""

import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from distnoise.engine.data.inputs import Reading
from distnoise.engine.job import Job
from distnoise.engine.judging.shortlist import SCORE_BANDS
from distnoise.engine.judging.totals import Totals
from distnoise.engine.replies import add, from_fixed
from distnoise.engine.runners.base import NO_SITE
from distnoise.engine.settings import Settings
from distnoise.engine.verdicts import ACTIONS, typed_classes
from distnoise.methods.base import Findings
from distnoise.methods.run import Outcome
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
        "read_options": {
            key: value for key, value in msgspec.structs.asdict(reading.options).items() if value is not None
        },
        "inputs": [
            {"source": file.source, "url": file.url, "rows": file.rows, "fingerprint": file.fingerprint}
            for file in files
        ],
    }


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _overall(totals: Totals, findings: Findings) -> Summary:
    """Over the label columns, so with several of them all but `rows` count verdicts."""

    def total(part: str) -> Any:
        return sum(own[part].values for own in totals.values())

    verdicts, unlabelled, flagged = total("rows")
    summed_flags, _, score, flagged_score = total("all_classes")[0]
    summed = sum(own["all_classes"].rows[0] for own in totals.values())
    calibrated = findings.scores_are_probabilities
    return {
        "rows": verdicts // len(totals),
        "unlabelled": unlabelled,
        "flagged": flagged,
        "actions": dict(zip(ACTIONS, total("actions"), strict=True)),
        "estimated_noise_rate": _share(from_fixed(score), summed)
        if calibrated
        else _share(flagged, verdicts - unlabelled),
        "expected_precision": _share(from_fixed(flagged_score), summed_flags) if calibrated and summed_flags else None,
        "score_histogram": total("scores"),
        "score_bands": [{"from": low, "rows": rows} for low, rows in zip(SCORE_BANDS, total("bands"), strict=True)],
    }


def _about_label(job: Job, findings: Findings, totals: dict[str, Any] | None, schema: pa.Schema | None) -> Summary:
    column = job.encoding.targets[job.target].column
    classes: list[Any] = job.classes
    if schema is not None:
        dtype = plain_type(schema.field(column).type)
        if kind_of(dtype) == "number" or pa.types.is_boolean(dtype):
            classes = typed_classes(classes, dtype).to_pylist()
    about: Summary = {"classes": classes, "judged": findings.judged, "estimated_noise_rate": 0.0}
    if totals is not None:
        about |= _overall({column: totals}, findings)
        rows, (flagged, _, score, _) = totals["by_class"].rows, totals["by_class"].values.T
        wrong = from_fixed(score) if findings.scores_are_probabilities else flagged
        about["by_class"] = [
            {
                "class": name,
                "rows": rows[i],
                "flagged": flagged[i],
                "estimated_noise_rate": _share(wrong[i], rows[i]),
            }
            for i, name in enumerate(classes)
        ]
        about["noise_matrix"] = _noise_matrix(findings, totals) if len(classes) <= MATRIX_CLASSES else None
        moves = totals["moves"]
        about["commonest_errors"] = [
            {
                "given": classes[cell // moves.classes],
                "predicted": classes[cell % moves.classes],
                "rows": count,
            }
            for count, cell in sorted(zip(moves.counts, moves.cells, strict=True), reverse=True)[:20]
        ]
    if findings.noise_rate is not None:
        about["estimated_noise_rate"] = findings.noise_rate
    return about | {"details": findings.details}


def _noise_matrix(findings: Findings, totals: dict[str, Any]) -> Any:
    """True class by row, given label by column."""
    if findings.noise_matrix is not None:
        return findings.noise_matrix.round(6)
    moves = totals["moves"]
    counts = np.bincount(moves.cells, moves.counts, moves.classes**2).reshape(moves.classes, -1).T
    counts = counts + np.diag(np.maximum(totals["by_class"].rows - counts.sum(axis=0), 1e-9))
    return (counts / counts.sum(axis=1, keepdims=True)).round(6)


def _share(part: Any, whole: float) -> float:
    return round(float(part / whole), 6) if whole else 0.0
