"""`distnoise apply`."""

import json
from typing import Annotated, Any

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.cli.text import say, warn
from distnoise.errors import InputError


@app.command()
def apply(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A scan's folder.")],
    out: Annotated[str | None, o.option("FILE", "The cleaned file; a folder if the scan read several files.")] = None,
    preview: Annotated[str | None, o.option("XLSX", "In place of --out: only list the changes in this sheet.")] = None,
    decisions: Annotated[
        list[str] | None, o.option("SHEET", "A review sheet. Repeats. The default is DIR/review.xlsx.")
    ] = None,
    accept: Annotated[
        str, o.option("WHICH", "What to change beyond the decisions: none, safe (relabel and remove rows) or flagged.")
    ] = "safe",
    per_item: Annotated[
        bool, typer.Option("--per-item", help="After a scan of votes: write one row for each item.")
    ] = False,
    data: Annotated[list[str] | None, o.option("PATH", "Where the input is now, if it has moved. Repeats.")] = None,
    as_json: o.Json = False,
    storage_options: o.StorageOptions = None,
) -> None:
    """Write the input again, with only labels changed or rows left out, and a log of the changes."""
    from distnoise.cleaning.apply import apply as apply_scan
    from distnoise.cli import display

    if (out is None) == (preview is None):
        raise InputError("Name the cleaned file with --out, or else a sheet of the changes with --preview.")
    if preview is not None:
        from distnoise.cleaning.preview import write_preview

        count = write_preview(folder, preview, decisions, o.storage(storage_options), accept, data or [])
        return say(json.dumps({"changes": count}) if as_json else f"Changes that apply would make: {count:,}")
    with display.progress_bar() as progress:
        done = apply_scan(
            folder,
            out,
            decisions,
            o.storage(storage_options),
            accept=accept,
            per_item=per_item,
            data=data,
            progress=progress,
        )
    if as_json:
        typer.echo(json.dumps(done))
    else:
        _show(done)


def _show(done: dict[str, Any]) -> None:
    from distnoise.results.shown import counted

    say(f"{counted(done['rows'], 'row')}: {done['relabelled']:,} relabelled, {done['removed']:,} removed", bold=True)
    if done["left_for_review"]:
        say(f"{done['left_for_review']:,} marked for review and not decided; left unchanged")
    if done["decisions"]:
        say(f"Followed {counted(done['decisions'], 'decision')}" + f" in {done['sheet']}" * bool(done["sheet"]))
    if done["measured"]:
        say()
        for line in _measurements(done["measured"]):
            say(line)
    warn(done["warnings"])
    say()
    say(f"Output  {done['out']}")
    say(f"Log     {done['log']}")


def _measurements(measured: dict[str, Any]) -> list[str]:
    lines = []
    if flags := measured["reviewed_flags"]:
        share = _interval(measured["reviewed_precision"])
        lines.append(f"Reviewed flags that were wrong labels: {measured['wrong_flags']:,} of {flags:,}, {share}")
    if measured["precision"]:
        lines.append(f"Measured precision of all flags: {_interval(measured['precision'])}")
    lines.append(f"Measured noise rate: {_interval(measured['noise_rate'])}")
    if measured["calibrated"]:
        lines.append("The decisions calibrated the verdicts on the other rows.")
    return lines


def _interval(interval: dict[str, Any]) -> str:
    low, high, estimate = interval["low"], interval["high"], interval["estimate"]
    if estimate is None:
        return f"between {low:.1%} and {high:.1%}"
    return f"{estimate:.1%}" + (f" (95% interval {low:.1%} to {high:.1%})" if low < high else "")
