"""What the analyst's summary says of each site: its part in the job, and the rounded result that it chose to tell."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distnoise.engine.job import Channel, Job
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.review import Review
from distnoise.engine.runners.base import Runner
from distnoise.errors import listing
from distnoise.methods.base import Findings, NoiseRange
from distnoise.methods.run import Outcome, Plan
from distnoise.results.shown import about_label
from distnoise.results.summary import Summary, summarise
from distnoise.sites.messages.protocol import Card, Standing
from distnoise.table.features.encoding import Encoding, Target


def about_roles(cards: list[Card], pool: list[Card]) -> Iterator[str]:
    if not pool:
        yield (
            "No site has enough people, or enough peers, to contribute safely (min_pool and min_site in its policy). "
            "So nothing was pooled, and each site scanned its own rows."
        )
    elif listeners := [card.site for card in cards if card not in pool]:
        yield (
            f"Site {listing(listeners)} has too few people, or too few peers, to contribute safely (min_pool in its "
            "policy). It only listened: its rows were judged by what the others pooled, and are not in the totals."
        )


def with_sites(summary: Summary, cards: list[Card], pool: list[Card], told: dict[str, Standing]) -> Summary:
    warnings = summary["warnings"]
    counted = summary["rows"] if told and pool else 0
    summary |= {"rows": sum(card.rows for card in cards), "contributing_sites": [card.site for card in pool]}
    summary["sites"] = {card.site: _about_site(card, told[card.site]) for card in cards if card.site in told}
    for label in summary["labels"]:
        if (rates := about_label(summary, label)["details"].get("sites")) is not None:
            rates |= {card.site: rates.get(card.site, {"rate": None}) | {"rows": card.rows} for card in cards}
    if counted and counted != (rows := sum(card.rows for card in pool)):
        warnings.append(
            f"The totals count {counted:,} rows where the contributing sites have {rows:,}. A site contributes one "
            "row for each person, and the same rows until enough people have changed. It judged all of its rows."
        )
    by_class = sum(own["rows"] for own in summary.get("by_class", []))
    if counted and "by_class" in summary and (withheld := counted - summary["unlabelled"] - by_class):
        warnings.append(
            f"The counts by class leave out {withheld:,} rows, which sites withheld so that no class of "
            "a few rows can be worked out. Each site's own report has all of its rows."
        )
    if differing := [site for site, own in told.items() if own.differs]:
        warnings.append(
            f"The labels of site {listing(differing)} differ one way from the other sites'. That may be a different "
            "population, so its disputed rows are only marked for review, and they do not count in its noise rate."
        )
    return summary


def _about_site(card: Card, told: Standing) -> Summary:
    return {
        "rows": card.rows,
        "flagged": None if told.flagged_share is None else round(told.flagged_share * card.rows * len(card.labels)),
        "estimated_noise_rate": told.rate,
        "noise_rate_range": told.rate_range and list(told.rate_range),
        "differs": told.differs,
    }


def without_totals(
    runner: Runner,
    name: str,
    plan: Plan,
    labels: pa.Schema,
    cards: list[Card],
    told: dict[str, Standing],
    warnings: list[str],
) -> Summary:
    """The summary of a job in which each site scanned its own rows. Its figures are those of the sites that told."""
    rates = {card.site: rate for card in cards if (rate := told[card.site].rate) is not None}
    weights = [card.rows for card in cards if card.site in rates]
    if silent := [card.site for card in cards if card.site not in rates]:
        warnings = [
            *warnings,
            f"These figures leave out site {listing(silent)}, which is too small to tell its result or could not "
            "judge its rows. Each site's own report has its result.",
        ]
    if plan.model is not None:
        warnings = [
            *warnings,
            "Only a site's own report names its new classes and unfamiliar rows. They widen its range.",
        ]
    channel = Channel(runner, plan.seed, warnings=warnings)
    encoding = Encoding([], [Target(label, []) for label in labels.names])
    job = Job(
        **vars(channel), encoding=encoding, rows=0, sampled=False, origin=plan.origin, certain=tuple(plan.certain)
    )
    jobs = [replace(job, target=target) for target in range(len(labels))]
    for job in jobs:
        job.publish(Assessment(plan.origin))
    rate = round(float(np.average(list(rates.values()), weights=weights)), 6) if rates else None
    findings = Findings(judged=bool(rates), noise_rate=rate, details={} if plan.method.judges else {"sites": {}})
    if rates and plan.method.judges:
        # A site that does not tell could have any rate.
        ends = [told[card.site].rate_range or (0.0, 1.0) for card in cards]
        findings.noise_range = NoiseRange(*np.average(ends, axis=0, weights=[card.rows for card in cards]).tolist())
    outcome = Outcome(plan.method, channel, jobs, [findings] * len(jobs), {}, {}, Review())
    summary = with_sites(summarise(outcome, name), cards, [], told if plan.method.judges else {})
    for label in labels.names if not plan.method.judges else ():
        for site, own in about_label(summary, label)["details"]["sites"].items():
            own["rate"] = rates.get(site)
    summary["model"] = plan.model and plan.model.provenance.job
    return summary | {"flagged": sum(own["flagged"] or 0 for own in summary["sites"].values())}
