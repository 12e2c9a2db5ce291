"""Sites in this process: the same bytes, policy and audit log as over a network, without the network."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pandas as pd

from distnoise.engine.data.inputs import Input, Reading
from distnoise.engine.settings import Settings
from distnoise.errors import InputError, listing
from distnoise.methods.run import Plan
from distnoise.methods.saved.model import SavedModel
from distnoise.results.folder import scan_folder
from distnoise.results.result import ScanResult
from distnoise.results.summary import Summary
from distnoise.sites.analyst.runner import SitesRunner, run_across, terms_of
from distnoise.sites.guard.policy import Policy
from distnoise.sites.identity.kit import NAME_RULE, is_name
from distnoise.sites.messages.protocol import pooled
from distnoise.sites.owner.offer import Offer
from distnoise.sites.owner.site import Site
from distnoise.sites.owner.site_job import SiteJob
from distnoise.sites.spelling import own_name
from distnoise.table.sources import frames

DATASET = "data"
_Learnt = tuple[Summary, SavedModel | None]


@dataclass(frozen=True, kw_only=True)
class _OpenOffer(Offer):
    """An offer that is opened in advance: here the caller owns the data, so errors in it can be raised in full."""

    opened: Input

    def open(self) -> Input:
        return self.opened


def scan_sites(
    data: Mapping[Any, Any],
    plan: Plan,
    settings: Settings,
    reading: Reading,
    policy: object,
    out: str | os.PathLike[str] | None,
    decisions: Mapping[Any, Any],
) -> ScanResult:
    terms = terms_of(DATASET, plan.method, settings)
    written = os.fspath(out) if out is not None and plan.method.judges else None
    keys = _keys_by_name(data, as_folders=written is not None)
    if unknown := decisions.keys() - data.keys():
        raise InputError(f"`decisions` names {listing(map(str, unknown))}, which is not among the sites.")
    rules = _policies(policy, keys)
    offers = {
        name: _offer(name, data[key], settings, reading, decisions.get(key), rules[name]) for name, key in keys.items()
    }
    for own in rules.values():
        own.require_columns([name for site in keys if rules[site] is own for name in offers[site].opened.schema.names])

    warnings = [f"Site {name!r}: {text}" for name, offer in offers.items() for text in offer.opened.warnings]
    verdicts: dict[str, pd.DataFrame] = {}

    failures: dict[str, str] = {}

    def keep(job: SiteJob) -> None:
        if plan.method.judges:
            verdicts[job.site] = job.input.to_frame(job.verdicts())
        if job.failure:
            failures[job.site] = job.failure

    def run(folder: Path | None) -> _Learnt:
        everyone = {
            name: Site(name, {DATASET: offer}, rules[name], folder and folder / name, on_verdicts=keep)
            for name, offer in offers.items()
        }

        def transport(sites: list[str], message: bytes, *, pool: bool) -> dict[str, bytes]:
            answers = {name: everyone[name].handle(message) for name in sites}
            return pooled(answers) if pool else answers

        runner = SitesRunner(transport, list(everyone), terms)
        learnt = run_across(runner, plan, warnings)
        if len(failures) == len(runner.cards):
            raise InputError(f"Site {min(failures)!r}: {failures[min(failures)]}")
        return learnt

    renamed = {keys[name]: own.opened.settings.labels for name, own in offers.items() if rules[name].rename}
    inputs = [file.url for offer in offers.values() for file in offer.opened.files]
    summary, model = run(None) if written is None else _run_into(written, inputs, run)
    return ScanResult(summary, lambda: _by_site(verdicts, keys, renamed), written, data=data, model=model)


def _run_into(out: str, inputs: list[str], run: Callable[[Path], _Learnt]) -> _Learnt:
    """The totals go to `out`, and beneath it each site gets a folder as `distnoise site --out` writes one."""
    if "://" in out:
        raise InputError("Sites keep their audit logs on a local disk, so `out` cannot be a URL.")
    with scan_folder(out, inputs) as folder, TemporaryDirectory() as scratch:
        summary, model = run(Path(scratch))
        folder.finish(summary, None, model)
        for site in Path(scratch).iterdir():
            shutil.copytree(site, Path(folder.path, site.name), dirs_exist_ok=True)
    return summary, model


def _policies(policy: object, keys: dict[str, Any]) -> dict[str, Policy]:
    """One policy for all sites, or a dict with each site's own. A site that it leaves out has the default."""
    if not isinstance(policy, Mapping):
        return dict.fromkeys(keys, _policy(policy))
    for site in policy.keys() - set(keys.values()):
        raise InputError(f"`policy` names the site {site!r}, which the data does not have.")
    return {name: _policy(policy.get(key)) for name, key in keys.items()}


def _policy(policy: object) -> Policy:
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    if not isinstance(policy, Policy | None):
        raise InputError("`policy` takes a distnoise.Policy, the path of a policy file, or a dict of them by site.")
    return policy or Policy()


def _keys_by_name(data: Mapping[Any, Any], as_folders: bool) -> dict[str, Any]:
    keys = {str(key): key for key in data}
    if not keys or "" in keys or len(keys) < len(data):
        raise InputError("Pass one or more sites, each under a name of its own.")
    for name in keys:
        if as_folders and not is_name(name):
            raise InputError(f"With `out` each site gets a folder, so {name!r} needs another name: {NAME_RULE}.")
    return keys


def _offer(site: str, data: Any, settings: Settings, reading: Reading, sheets: Any, policy: Policy) -> _OpenOffer:
    # A site is one store, and need not have every column that is ignored, nor the names that the policy changes.
    data = data.compute() if frames.is_dask(data) else data
    for labels in (settings.labels, [own_name(name, policy) for name in settings.labels]):
        offer = Offer(data, msgspec.structs.replace(settings, ignore=[], labels=labels), reading, sheets)
        try:
            opened = _OpenOffer(**vars(offer), opened=offer.open())
            opened.decisions(opened.opened)
            return opened
        except InputError as error:
            failure = InputError(f"Site {site!r}: {error}")
    raise failure


def _by_site(verdicts: dict[str, pd.DataFrame], keys: dict[str, Any], renamed: dict[Any, list[str]]) -> pd.DataFrame:
    if not verdicts:
        raise InputError("This method gives no verdicts.")
    joined = pd.concat({key: verdicts[name] for name, key in keys.items() if name in verdicts}, names=["site"])
    # `apply` needs a site's own names for its label columns, which the summary never learns.
    joined.attrs = {"own_labels": renamed} if renamed else {}
    return joined
