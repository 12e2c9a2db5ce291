"""`distnoise scan`."""

import json
from typing import Annotated, Any

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.methods import METHODS

TOO_NOISY = 3


@app.command()
def scan(
    data: o.Data = None,
    label: o.Labels = None,
    out: o.Out = "distnoise-out",
    method: Annotated[str, typer.Option(metavar="NAME", help=", ".join(METHODS) + ".")] = "committee",
    id_column: o.IdColumn = None,
    ignore: o.Ignore = None,
    group: o.Group = None,
    parameters: o.Parameters = None,
    costs: Annotated[str | None, typer.Option(metavar="CSV", help="True class by row, predicted by column.")] = None,
    probabilities: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own out-of-fold probabilities, a column per class."),
    ] = None,
    decisions: Annotated[
        str | None,
        typer.Option(metavar="SHEET", help="A review sheet; rows it confirms are not flagged again."),
    ] = None,
    max_noise: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="RATE", help="Exit with 3 if the noise rate is higher."),
    ] = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    storage_options: o.StorageOptions = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    file_format: o.Format = None,
    date_order: o.DateOrder = None,
    kit: o.Kit = None,
    dataset: o.Dataset = None,
    site_timeout: o.SiteTimeout = 60,
    allow_missing_sites: o.AllowMissingSites = False,
) -> None:
    """Judge every label of a table, and write verdicts, a report and a review sheet."""
    shared, source = o.for_scan(locals()), o.data_or_dataset(data, kit, dataset)

    from distnoise import api
    from distnoise.cli import display

    chosen = api.choose_method(method, o.pairs(parameters, "--set") | ({"costs": costs} if costs else {}))
    with display.progress_bar() as progress:
        own: dict[str, Any] = {"out": out, "pred_probs": probabilities, "decisions": decisions}
        result = api.scan(source, label, method=chosen, progress=progress, **own, **shared)
    if as_json:
        typer.echo(json.dumps(result.summary))
    else:
        display.show_result(result)
    rate = result.summary["estimated_noise_rate"]
    if max_noise is not None and rate > max_noise:
        typer.echo(f"distnoise: the estimated noise rate, {rate:.4g}, is above --max-noise {max_noise:g}.", err=True)
        raise typer.Exit(TOO_NOISY)
