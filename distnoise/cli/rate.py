"""`distnoise rate`."""

import json
from typing import Any

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.cli.text import say
from distnoise.errors import shortened

SHOWN_ENTRIES = 30


@app.command()
@o.with_scan_options
def rate(shared: o.ScanOptions) -> None:
    """Estimate the share of wrong labels from each row's nearest neighbours. Writes no file."""
    keywords = shared.keywords()

    from msgspec.structs import asdict

    from distnoise.cli import display
    from distnoise.estimators.rate import estimate_noise_rate
    from distnoise.methods import make_method
    from distnoise.methods.rate import NoiseRate

    method = make_method(NoiseRate, o.pairs(shared.parameters, "--set"))
    with display.progress_bar() as progress:
        estimate = estimate_noise_rate(progress=progress, **asdict(method), **keywords)
    if shared.as_json:
        typer.echo(json.dumps(estimate.summary))
    else:
        _show(estimate.summary)


def _show(summary: dict[str, Any]) -> None:
    from distnoise.cli.display import show_notes
    from distnoise.results.shown import counted, percent

    def shown(rate: float | None) -> str:
        return "unknown" if rate is None else percent(rate)

    say(f"{counted(summary['rows'], 'row')}, estimated noise rate {shown(summary['rate'])}", bold=True)
    if "neighbour_accuracy" in summary:
        say(f"Neighbours predict {percent(summary['neighbour_accuracy'])} of the labels as given.")
    groups = {
        "class": {own["class"]: own for own in summary.get("by_class", [])},
        "label": summary.get("by_label"),
        "site": summary.get("sites"),
    }
    for kind, entries in groups.items():
        if entries:
            say()
            say(f"noise rate  {kind}", dim=True)
            for name in sorted(entries, key=lambda name: -(entries[name]["rate"] or 0))[:SHOWN_ENTRIES]:
                say(f"{shown(entries[name]['rate']):>10}  {shortened(str(name), 60)}")
            if len(entries) > SHOWN_ENTRIES:
                say(f"and {len(entries) - SHOWN_ENTRIES:,} more; --json lists all.")
    show_notes(summary, SHOWN_ENTRIES, "--json lists all")
