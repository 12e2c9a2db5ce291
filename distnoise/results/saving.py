"""From a finished scan to its saved model, and from a scan's folder or result back to it."""

import json
import os
from dataclasses import replace
from typing import Any

import msgspec

from distnoise.engine.data.inputs import Reading
from distnoise.engine.settings import Settings
from distnoise.errors import InputError, folded_name, listing
from distnoise.methods.run import Outcome, Plan
from distnoise.methods.saved.model import Provenance, SavedModel
from distnoise.results.folder import MODEL, SUMMARY
from distnoise.results.summary import Summary
from distnoise.table.storage.locations import lies_within, locate
from distnoise.table.storage.stored_file import without_credentials


def why_unsaved(summary: Summary) -> str | None:
    if summary["method"] != "committee":
        return f"the method {summary['method']} cannot be saved, and only committee can"
    if summary["parameters"].get("learner") is not None:
        return "your own `learner` cannot be saved as plain data"
    if "annotators" in summary:
        return "a scan of annotators' votes cannot be saved"
    return None


def model_of(outcome: Outcome, summary: Summary, settings: Settings) -> SavedModel | None:
    """A batch that was judged by a model has learnt none."""
    if why_unsaved(summary) or summary.get("model"):
        return None
    low, high = summary["noise_rate_range"] or (0.0, 0.0)
    provenance = Provenance(
        job=summary["job"],
        seed=outcome.channel.seed,
        label_form=settings.label_form,
        group=settings.group,
        embed=summary.get("embed"),
        probability_classes=list(outcome.channel.runner.probability_classes),
        margin=(high - low) / 2 if outcome.review.calibration else 0.0,
    )
    return SavedModel.of(outcome.channel.facts, provenance)


def open_model(given: Any, storage_options: dict[str, Any] | None = None, out: Any = None) -> SavedModel:
    """`given` is a scan's folder, the model's file, a scan's result or a fitted estimator."""
    if not isinstance(given, str | os.PathLike):
        model, summary = (getattr(given, name, getattr(given, f"{name}_", None)) for name in ("model", "summary"))
        if not isinstance(summary, dict):
            raise InputError("`model` takes a scan's folder, a scan's result, or a fitted CommitteeFilter.")
        if not isinstance(model, SavedModel):
            raise _lacks_model("That scan", summary)
        if out is not None and os.fspath(out) == getattr(given, "out", None):
            raise InputError(f"Writing to {given.out} would replace the model. Choose another `out`.")
        return model
    files, path = locate(os.fspath(given), storage_options)
    name = without_credentials(os.fspath(given)).rstrip("/")
    for file in (f"{path}/{MODEL}", path):
        if files.isfile(file):
            if out is not None and lies_within(f"{os.fspath(out).rstrip('/')}/{MODEL}", files, file):
                raise InputError(f"Writing to {name} would replace the model. Choose another --out.")
            return SavedModel.from_bytes(files.cat_file(file), name)
    try:
        error = _lacks_model(name, json.loads(files.cat_file(f"{path}/{SUMMARY}")))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        error = InputError(f"{name} holds no scan. For --model, name the folder that `distnoise scan --out` wrote.")
    raise error


def with_model(plan: Plan, model: SavedModel, probabilities: Any, has_votes: bool) -> Plan:
    if plan.method.name != "committee" or getattr(plan.method, "learner", None) is not None or has_votes:
        raise InputError("A saved model judges by itself, so it takes no other method, learner or votes.")
    if bool(model.provenance.probability_classes) != (probabilities is not None):
        advice = "with your own probabilities. Pass those of these rows too"
        raise InputError(f"The model learnt {advice if probabilities is None else 'without your own probabilities'}.")
    return replace(plan, model=model, seed=model.provenance.seed)


def as_the_model_read(model: SavedModel, settings: Settings, reading: Reading) -> tuple[Settings, Reading]:
    """A batch's labels keep the earlier form. Its rows keep their groups, which decide who has seen them."""
    about, form = model.provenance, model.provenance.label_form
    if form is not None and sorted(map(folded_name, settings.labels)) != sorted(map(folded_name, form.stored)):
        raise InputError(f"The model is for the label {listing(form.stored)}. Leave --label out.")
    group = about.group and (settings.group or about.group)
    settings = msgspec.structs.replace(
        settings, group=group, label_form=form, labels=form.stored if form else settings.labels
    )
    return settings, replace(reading, splits_labels=False, classes=about.probability_classes or None)


def _lacks_model(name: str, summary: Summary) -> InputError:
    if summary.get("model"):
        cause = f"it was itself judged by the model of the scan {summary['model']}. Name that scan"
    elif summary["sites"] and not summary.get("contributing_sites", True):
        cause = "each site scanned its own rows, so each has its own"
    else:
        cause = why_unsaved(summary) or f"its {MODEL} is gone, or it is from before version 0.3.0. Scan again"
    return InputError(f"{name} has no model: {cause}.")
