"""A scan of sites through a coordinator. The analyst gets totals, and the verdicts stay at the sites."""

import os
from contextlib import nullcontext
from typing import Any, NoReturn

from distnoise.engine.settings import Settings
from distnoise.errors import DistnoiseError, InputError, listing
from distnoise.methods.run import Plan
from distnoise.methods.saved.model import SavedModel
from distnoise.results.folder import scan_folder
from distnoise.results.result import ScanResult
from distnoise.results.summary import Summary
from distnoise.sites.analyst.refusals import SitesMissingError
from distnoise.sites.analyst.runner import SitesRunner, run_across, terms_of
from distnoise.sites.identity.kit import ANALYST, Kit
from distnoise.sites.messages.protocol import Terms
from distnoise.sites.network.link import Link

FIRST_CONTACT_SECONDS = 5.0


def scan_remote_sites(
    kit: str | os.PathLike[str],
    dataset: Any,
    plan: Plan,
    settings: Settings,
    out: str | os.PathLike[str] | None,
    storage_options: dict[str, Any] | None,
    site_timeout: float,
    allow_missing_sites: bool,
) -> ScanResult:
    if not isinstance(dataset, str):
        raise InputError("With a kit, the data is the name that the sites gave their data set.")
    if settings.id_column is not None or settings.group is not None or settings.trusted is not None:
        raise InputError("Each site names its own ID, group and trusted columns, with `distnoise site`.")
    terms = terms_of(dataset, plan.method, settings)
    written = os.fspath(out) if out is not None and plan.method.judges else None
    with (
        Link(Kit.load(kit, ANALYST)) as link,
        nullcontext() if written is None else scan_folder(written, [], storage_options) as folder,
    ):
        summary, model = _run(link, terms, plan, site_timeout, allow_missing_sites)
        if folder is not None:
            folder.finish(summary, None, model)

    def verdicts() -> NoReturn:
        raise DistnoiseError(f"The verdicts stay at the sites, each in its folder {summary['job']}.")

    return ScanResult(summary, verdicts, written, model=model)


def _run(
    link: Link, terms: Terms, plan: Plan, timeout: float, allow_missing: bool
) -> tuple[Summary, SavedModel | None]:
    def transport(sites: list[str], message: bytes, *, pool: bool) -> dict[str, bytes]:
        asked = {"op": "round", "sites": sites, "message": message, "pool": pool, "timeout": timeout}
        answer = link.call(asked, patience=timeout)
        if lost := answer.get("stopping"):
            raise SitesMissingError(
                f"Site {listing(lost)} stopped again and again on one request. Its log may say why.", lost
            )
        if down := answer.get("down"):
            raise SitesMissingError(f"Site {listing(down)} is down: no sign of it in {timeout:g} s.", down)
        answers: dict[str, bytes] = answer["answers"]
        return answers

    everyone = sites = list(link.status(min(timeout, FIRST_CONTACT_SECONDS)))
    if not everyone:
        raise InputError("The coordinator admits no site yet. Add one with `distnoise kits DIR --site NAME`.")
    warnings: list[str] = []
    while True:
        missing = [site for site in everyone if site not in sites]
        try:
            summary, model = run_across(SitesRunner(transport, sites, terms, missing), plan, warnings)
        except SitesMissingError as error:
            sites = [site for site in sites if site not in error.sites]
            if not sites:
                raise
            if not allow_missing:
                raise type(error)(
                    f"{error} To go on without it, pass --allow-missing-sites. The other sites' owners must "
                    "consent, with allow_changed_sites = true in their policies."
                ) from None
            # What was pooled so far includes that site's sums, so the job starts again.
            warnings.append(f"The job went on without site {listing(error.sites)}. {error}")
        else:
            return summary | {"dataset": terms.dataset, "missing_sites": missing}, model
