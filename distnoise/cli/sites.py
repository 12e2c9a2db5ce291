"""The commands for work across sites."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.cli.text import say
from distnoise.errors import InputError, nearest

OwnKit = Annotated[Path, typer.Option("--kit", metavar="DIR", help="Your kit, from `distnoise kits`.")]


@app.command()
def kits(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets a folder for each party.")],
    coordinator: Annotated[str | None, o.option("HOST:PORT", "Where the others reach the coordinator.")] = None,
    sites: Annotated[list[str] | None, o.option("NAME", "A site to issue a kit to. Repeats.", "--site")] = None,
    analysts: Annotated[
        list[str] | None, o.option("NAME", "An analyst to issue a kit to. Repeats.", "--analyst")
    ] = None,
    revoke: Annotated[
        list[str] | None, o.option("NAME", "A party whose kit no longer counts. Repeats.", "--revoke")
    ] = None,
    sign: Annotated[
        list[Path] | None, o.option("FILE", "A request from `distnoise key`, for a kit with no key. Repeats.", "--sign")
    ] = None,
) -> None:
    """Issue a certificate to each party of a multi-site service. Run it again to add or revoke one."""
    from distnoise.sites.identity.authority import update_kits
    from distnoise.sites.identity.kit import AUTHORITY, COORDINATOR, MEMBERS

    done = update_kits(folder, coordinator, sites or [], analysts or [], revoke or [], sign or [])
    for name, what in done.items():
        say(f"{what:8}{folder / name}")
    if COORDINATOR in done:
        say(f"Hand each party its own folder, privately. Keep {folder / AUTHORITY} to yourself.")
    elif set(done.values()) - {"kept"}:
        say(f"If the coordinator runs from a copy, give it {folder / COORDINATOR / MEMBERS}.")


@app.command()
def key(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Becomes your kit.")],
    site: Annotated[str, o.option("NAME", "Your site's name.")],
) -> None:
    """Make your site's own key, so that the organiser never holds it."""
    from distnoise.sites.identity.authority import make_own_key
    from distnoise.sites.identity.kit import KEY, REQUEST

    fingerprint = make_own_key(folder, site)
    say(f"Send {folder / REQUEST} to the organiser, and put the files that you get back beside {folder / KEY}.")
    _show_fingerprint(site, fingerprint)


def _show_fingerprint(site: str, fingerprint: str) -> None:
    say("Give this line to the other owners yourself, for the [peers] table of their policies:")
    say(f'{site} = "{fingerprint}"')


@app.command()
def coordinator(
    kit: OwnKit, listen: Annotated[str | None, o.option("HOST:PORT", "The default is the address in the kit.")] = None
) -> None:
    """Relay analysts' requests to the sites and add up the replies, until stopped."""
    import asyncio

    from distnoise.sites.identity.kit import COORDINATOR, Kit

    own = Kit.load(kit, COORDINATOR)
    from distnoise.sites.network.coordinator import serve

    with _service():
        asyncio.run(serve(own, listen))


@app.command()
def site(
    data: Annotated[list[str], o.option("DATASET=PATH", "A data set to offer, and its files. Repeats.")],
    label: Annotated[list[str], o.option("COL", "A label column to offer. Repeats.")],
    kit: Annotated[Path | None, o.option("DIR", "Your kit, from `distnoise kits`.", "--kit")] = None,
    out: Annotated[Path | None, o.option("SITE_DIR", "Gets the audit log and each job's results.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Show what you would offer, and send nothing.")] = False,
    policy: Annotated[Path | None, o.option("FILE", "A disclosure policy, in TOML.")] = None,
    id_column: o.IdColumn = None,
    ignore: o.Ignore = None,
    group: o.Group = None,
    trusted: o.Trusted = None,
    decisions: Annotated[
        list[str] | None, o.option("[DATASET=]SHEET", "A review sheet to learn from. It stays here. Repeats.")
    ] = None,
    storage_options: o.StorageOptions = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    file_format: o.Format = None,
    quote: o.Quote = None,
) -> None:
    """Serve your data to the coordinator's jobs, until stopped. Rows stay here."""
    from distnoise.sites.guard.policy import Policy
    from distnoise.sites.identity.kit import SITE, Kit
    from distnoise.sites.owner import service

    if not check and (kit is None or out is None):
        raise InputError("A site needs --kit and --out. To see first what it would offer, pass --check.")
    own, rules = kit and Kit.load(kit, SITE), Policy() if policy is None else Policy.load(policy)
    paths: dict[str, list[str]] = {}
    for entry in data:
        for name, path in o.pairs([entry], "--data").items():
            paths.setdefault(name, []).append(path)
    sheets: dict[str, list[str]] = {name: [] for name in paths}
    for entry in decisions or []:
        name, _, sheet = entry.partition("=")
        if name not in paths and len(paths) > 1:
            raise InputError("With several data sets, --decisions takes DATASET=SHEET.")
        sheets[name if name in paths else next(iter(paths))].append(sheet if name in paths else entry)
    if not check:
        service.enable_bounds_checks()

    from distnoise.engine.data.inputs import Reading
    from distnoise.engine.settings import Settings
    from distnoise.sites.owner.offer import Offer
    from distnoise.table.options import ReadOptions

    settings = Settings(
        labels=list(dict.fromkeys(label)), id_column=id_column, group=group, trusted=trusted, ignore=ignore or []
    )
    options = ReadOptions(separator, decimal, header_row, sheet, encoding, file_format, quote)
    reading = Reading(options, o.storage(storage_options))
    offers = {name: Offer(files, settings, reading, sheets[name]) for name, files in paths.items()}
    if own and out and not check:
        with _service():
            return service.run_site(own, offers, rules, out)

    from distnoise.sites.identity.signing import Identity
    from distnoise.sites.owner.check import check_lines

    for line in check_lines(offers, rules):
        say(line)
    if own:
        _show_fingerprint(own.name, Identity.of(own).fingerprint)


@contextmanager
def _service() -> Iterator[None]:
    """Log to standard error, and take an interrupt or SIGTERM as the normal way to end."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger("distnoise")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except KeyboardInterrupt:
        log.info("Stopped")
        sys.stdout.flush()
        # Python would wait for a request that is still running. Its analyst sends it again.
        os._exit(0)


@app.command()
def status(
    kit: OwnKit,
    dataset: Annotated[str | None, o.option("NAME", "Ask whether each site is ready for this data set.")] = None,
    as_json: o.Json = False,
) -> None:
    """Show which sites are online, their versions, and whether they are ready."""
    from distnoise.sites.analyst.status import site_statuses
    from distnoise.sites.identity.kit import ANALYST, Kit
    from distnoise.sites.network.link import Link

    own = Kit.load(kit, ANALYST)
    with Link(own) as link:
        sites = site_statuses(link, dataset)
    if as_json:
        typer.echo(json.dumps({"coordinator": own.coordinator, "sites": sites}))
        return
    say(f"{sum(found['online'] for found in sites.values())} of {len(sites)} sites are online at {own.coordinator}")
    for name, found in sites.items():
        ready = f"not ready: it {found['problem']}" if found["problem"] else f"ready for {dataset!r}" * bool(dataset)
        state = f"online  version {found['version'] or 'unknown'}  {ready}" if found["online"] else "offline"
        say(f"  {name:{max(map(len, sites))}}  {state}".rstrip())


@app.command()
def audit(
    folder: Annotated[Path, typer.Argument(metavar="SITE_DIR", help="The --out of `distnoise site`.")],
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="Without it, list the jobs.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every number and name, as one object.")] = False,
) -> None:
    """Show a site's owner what was asked and what left."""
    from distnoise.sites.guard.audit import AuditLog
    from distnoise.sites.guard.audit_view import job_lines, jobs_in_full

    log = AuditLog(folder)
    if not log.folder.is_dir():
        raise InputError(f"{folder} has no audit log. Name the folder that `distnoise site` has as --out.")
    if job is not None and job not in log.jobs():
        raise InputError(f"{folder} has no job {job!r}. {nearest(job, log.jobs())}")
    jobs = log.jobs() if job is None else [job]
    if as_json:
        typer.echo(json.dumps(jobs_in_full(log, jobs), default=repr))
        return
    for name in jobs:
        for line in job_lines(log, name, in_detail=job is not None):
            say(line)
    if job is None:
        say("Name a job to see what left during it." if jobs else "No request has come yet.")
