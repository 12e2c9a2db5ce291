"""`scan`, the one call behind the command line, the estimators and users' own programs."""

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from distnoise.cleaning.carry_over import decisions_for
from distnoise.engine.data.inputs import Reading
from distnoise.engine.job import Progress, no_progress
from distnoise.engine.judging.assessment import ORIGINS
from distnoise.engine.session import Where, open_session
from distnoise.engine.settings import Settings
from distnoise.errors import InputError, nearest
from distnoise.methods import make_method
from distnoise.methods.base import Method
from distnoise.methods.columns.roles import DATE_ORDERS
from distnoise.methods.run import Plan, run_job
from distnoise.results.copies import about_copies
from distnoise.results.folder import VERDICTS, scan_folder
from distnoise.results.result import ScanResult
from distnoise.results.saving import as_the_model_read, model_of, open_model, with_model
from distnoise.results.summary import describe_input, new_job_name, summarise
from distnoise.review.stamp import data_version
from distnoise.table.labels.forms import Tags
from distnoise.table.options import ReadOptions
from distnoise.table.sources import arrow_frames
from distnoise.votes.options import open_poll, with_votes

Location = str | os.PathLike[str]
Names = Hashable | Sequence[Hashable]


def scan(
    data: Any,
    label: Any = None,
    *,
    method: Any = "committee",
    out: Location | None = None,
    model: Any = None,
    id: Hashable = None,
    group: Hashable = None,
    ignore: Names = (),
    by: Names = (),
    annotator: Names = (),
    item: Hashable = None,
    pred_probs: Any = None,
    embed: Location | None = None,
    label_type: str | None = None,
    label_origin: str | None = None,
    decisions: Any = None,
    trusted: Hashable = None,
    certain: Names = (),
    random_state: int | None = None,
    client: Any = None,
    scheduler: str | None = None,
    workers: int | None = None,
    storage_options: dict[str, Any] | None = None,
    date_order: str | None = None,
    unlabelled: Any = None,
    policy: Any = None,
    kit: Location | None = None,
    site_timeout: float = 60.0,
    allow_missing_sites: bool = False,
    progress: Progress = no_progress,
    **parameters: Any,
) -> ScanResult:
    """Judge every label of a table. docs/python.md describes each argument.

    `data` is a pandas, Dask or Polars frame or any other that gives Arrow, a NumPy or SciPy matrix, a path, glob or
    URL or a list of them, a dict from site name to one of those, or with `kit` the name of a data set at remote
    sites. `label` names the label column or several; beside a matrix it holds the labels. `method` is a name or an
    estimator. Other keywords are the method's parameters, or say how to read the data: `separator`, `decimal`,
    `header_row`, `sheet`, `encoding`, `format`, `quote`, `tag_separator`. Files are written only when `out` is given.
    """
    options = ReadOptions(**{key: parameters.pop(key) for key in ReadOptions.__struct_fields__ if key in parameters})
    if date_order not in (None, *DATE_ORDERS):
        raise InputError(f"There is no date order {date_order!r}. {nearest(str(date_order), DATE_ORDERS)}")
    seed = getattr(method, "random_state", None) if random_state is None else random_state
    origin = label_origin or getattr(method, "label_origin", None)
    if origin not in (None, *ORIGINS):
        raise InputError(f"There is no label origin {origin!r}. {nearest(str(origin), ORIGINS)}")
    classes = _names(certain, None) or _names(getattr(method, "certain", None), None)
    unlabelled = getattr(method, "unlabelled", None) if unlabelled is None else unlabelled
    blanks = None if unlabelled is None else _names(unlabelled, None)
    plan = Plan(choose_method(method, parameters), _seed(seed), date_order, progress, origin, classes, blanks)
    plan = replace(plan, label_type=label_type)
    annotators = _names(annotator, data)
    if model is not None:
        plan = with_model(plan, saved := open_model(model, storage_options, out), pred_probs, bool(annotators or item))
        label, embed = saved.label_columns if label is None else label, embed or saved.provenance.embed
    if kit is None and label is None and len(annotators) < 2:
        raise InputError("Name the label column with --label.")
    passed = data
    if arrow_frames.is_arrow_frame(data):
        data = arrow_frames.as_table(data)
    if not _is_names(label, data):
        from distnoise.table.sources.matrices import with_labels

        data, label = with_labels(data, label)
    at_sites = kit is not None or isinstance(data, Mapping)
    settings = Settings(
        labels=_names(label, data),
        id_column=None if id is None else str(id),
        group=None if group is None else str(group),
        trusted=None if trusted is None else str(trusted),
        ignore=_names(ignore, data),
        by=_names(by, data),
        seed=plan.seed,
        sample_rows=plan.method.sample_rows,
    )
    if has_votes := bool(annotators) or item is not None:
        settings = with_votes(settings, annotators, None if item is None else str(item), plan.method, at_sites)
    reading = Reading(
        options,
        storage_options,
        pred_probs,
        plan.unlabelled,
        splits_labels=not (at_sites or has_votes or label_type not in (None, "class"))
        and (plan.method.takes_classes or len(settings.labels) == 1),
        embed=None if embed is None else os.fspath(embed),
    )
    if plan.model is not None and not at_sites:
        settings, reading = as_the_model_read(plan.model, settings, reading)
    where = Where(client, scheduler, workers)
    if not at_sites:
        if policy is not None:
            raise InputError("A disclosure policy applies to sites only. Pass the data as a dict of sites.")
        result = _scan_own_data(data, plan, settings, reading, where, out, decisions)
        return replace(result, data=passed, table=data) if arrow_frames.is_arrow_frame(passed) else result

    if settings.by:
        raise InputError(
            "--by does not work across sites, since the names and sizes of slices would leave them. "
            "A site's owner can scan its own table with --by."
        )
    if where != Where() or pred_probs is not None or embed is not None:
        raise InputError("Sites take no cluster or probabilities, and no --embed, from the analyst.")
    if decisions and (kit is not None or not isinstance(decisions, Mapping)):
        raise InputError(
            "Decisions stay at their site. Its owner names them with `distnoise site --decisions`; "
            "for a dict of sites, pass a dict from site to sheets."
        )
    if kit is None:
        from distnoise.sites.analyst.in_process import scan_sites

        return scan_sites(data, plan, settings, reading, policy, out, decisions or {})
    if policy is not None or options != ReadOptions():
        raise InputError("Each site sets its own policy and how its files are read, with `distnoise site`.")
    from distnoise.sites.analyst.remote import scan_remote_sites

    return scan_remote_sites(kit, data, plan, settings, out, storage_options, site_timeout, allow_missing_sites)


def _scan_own_data(
    data: Any,
    plan: Plan,
    settings: Settings,
    reading: Reading,
    where: Where,
    out: Location | None,
    decisions: Any,
) -> ScanResult:
    plan = replace(plan, sliced=bool(settings.by), counts_copies=True)
    plan.progress("open", None)
    with open_session(data, settings, reading, where) as session:
        files, settings = session.input.files, session.input.settings
        if (poll := open_poll(session.input, plan.method)) is not None:
            # An item's votes are copies of one row by design.
            counts_copies = settings.item is None
            plan = replace(plan, origin=plan.origin or "judged", weigh_votes=poll.weigh, counts_copies=counts_copies)
        decided, warnings = decisions_for(
            session.input, data, decisions, reading.storage_options, session.map_stores, plan.label_type
        )
        if reading.embed is not None:
            session.embed(reading.embed, plan.progress)
        session.follow(decided)
        if plan.model is not None:
            features = list(filter(settings.is_feature, session.input.schema.names))
            plan = replace(plan, model=plan.model.for_table(features, settings.labels))
        if isinstance(settings.label_form, Tags):  # which has dealt with the marks for no label
            plan = replace(plan, unlabelled=[])
        urls = [file.url for file in files]
        with nullcontext() if out is None else scan_folder(out, urls, reading.storage_options) as folder:
            outcome = run_job(session.start(None if folder is None else folder.destination), plan)
            summary = summarise(outcome, new_job_name(), session.input.schema)
            summary["duplicates"] = about_copies(outcome.jobs[0], session.register(), session.input.stores)
            summary |= describe_input(files, settings, reading)
            summary |= {} if poll is None else poll.describe(summary)
            summary["warnings"][:0] = [*session.input.warnings, *warnings]
            shortlist, learnt = session.shortlist(), model_of(outcome, summary, settings)
            if folder is not None:
                plan.progress("report", None)
                summary["data_version"] = data_version(files, data)
                folder.finish(summary, shortlist, learnt)
        written = None if out is None else os.fspath(out)
        if not plan.method.judges:
            return ScanResult(summary, lambda: None)
        verdicts = session.verdicts(outcome.channel.facts, None if folder is None else f"{folder.path}/{VERDICTS}")
        return ScanResult(summary, verdicts, written, shortlist, data=data, model=learnt)


def choose_method(method: Any, parameters: dict[str, Any]) -> Method:
    if parameters.get("costs", 0) is None:
        del parameters["costs"]
    if isinstance(method, Method):
        return make_method(type(method), asdict(method) | parameters) if parameters else method
    if not isinstance(method, str):
        if not hasattr(method, "method_name"):
            raise InputError("`method` takes a name or one of distnoise's estimators. Pass a classifier as `learner`.")
        method, parameters = method.method_name, method.method_parameters() | parameters
    if parameters.get("costs") is not None:
        from distnoise.methods.shared.costs import cost_table

        parameters["costs"] = cost_table(parameters["costs"])
    return make_method(method, parameters)


def _seed(random_state: Any) -> int:
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(4))
    return int(random_state or 0)


def _is_names(label: Any, data: Any) -> bool:
    """Whether `label` names columns, rather than holding a label for each row."""
    if isinstance(label, list) and hasattr(data, "shape"):
        if not hasattr(data, "columns"):
            return False
        is_in_memory = hasattr(data, "iat") or arrow_frames.is_arrow_frame(data)
        return len(set(map(str, label))) == len(label) or not is_in_memory or len(label) != len(data)
    return not arrow_frames.is_arrow_frame(label) and (not hasattr(label, "shape") or label.shape == ())


def _names(names: Any, data: Any) -> list[str]:
    if isinstance(names, tuple) and names and names in getattr(data, "columns", ()):
        return [str(names)]
    several = isinstance(names, list | tuple | set) or getattr(names, "ndim", 0) == 1
    return list(dict.fromkeys(map(str, names if several else [] if names is None else [names])))
