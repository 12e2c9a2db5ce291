"""`distnoise scan`."""

import json
from typing import Annotated

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.methods import METHODS

TOO_NOISY = 3


@app.command()
@o.with_scan_options
def scan(
    shared: o.ScanOptions,
    out: o.Out = "distnoise-out",
    method: Annotated[str, typer.Option(metavar="NAME", help=", ".join(METHODS) + ".")] = "committee",
    costs: Annotated[str | None, o.option("CSV", "True class by row, predicted by column.")] = None,
    probabilities: Annotated[
        str | None, o.option("FILE", "Your own out-of-fold probabilities, a column per class.")
    ] = None,
    decisions: Annotated[
        str | None, o.option("SHEET", "A review sheet; rows it confirms are not flagged again.")
    ] = None,
    max_noise: Annotated[
        float | None, o.option("RATE", "Exit with 3 if the noise rate is higher.", min=0, max=1)
    ] = None,
) -> None:
    """Judge every label of a table, and write verdicts, a report and a review sheet."""
    keywords = shared.keywords()

    from distnoise import api
    from distnoise.cli import display

    chosen = api.choose_method(method, o.pairs(shared.parameters, "--set") | ({"costs": costs} if costs else {}))
    with display.progress_bar() as progress:
        result = api.scan(
            method=chosen, out=out, pred_probs=probabilities, decisions=decisions, progress=progress, **keywords
        )
    if shared.as_json:
        typer.echo(json.dumps(result.summary))
    else:
        display.show_result(result)
    rate = result.summary["estimated_noise_rate"]
    if max_noise is not None and rate > max_noise:
        typer.echo(f"distnoise: the estimated noise rate, {rate:.4g}, is above --max-noise {max_noise:g}.", err=True)
        raise typer.Exit(TOO_NOISY)
