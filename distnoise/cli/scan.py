"""`distnoise scan`."""

import json
from typing import Annotated, Any, NoReturn

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.methods import METHODS

TOO_NOISY, CANNOT_TELL = 3, 4


@app.command()
@o.with_scan_options
def scan(
    shared: o.ScanOptions,
    out: o.Out = "distnoise-out",
    method: Annotated[str, typer.Option(metavar="NAME", help=", ".join(METHODS) + ".")] = "committee",
    model: Annotated[str | None, o.option("DIR", "Judge with what this earlier scan learnt.")] = None,
    costs: Annotated[str | None, o.option("CSV", "True class by row, predicted by column.")] = None,
    probabilities: Annotated[
        str | None, o.option("FILE", "Your own out-of-fold probabilities, a column per class.")
    ] = None,
    embed: Annotated[str | None, o.option("MODEL", "Embed free text with this Hugging Face model or folder.")] = None,
    label_type: Annotated[
        str | None, o.option("TYPE", "class, ordinal (grades in an order) or number. A continuous label is a number.")
    ] = None,
    label_origin: Annotated[
        str | None,
        o.option("ORIGIN", "judged: someone chose each label. observed: each records an event, such as churn."),
    ] = None,
    by: Annotated[
        list[str] | None, o.option("COL", "Who, when or where a label was made; `source` for the file. Repeats.")
    ] = None,
    decisions: o.Decisions = None,
    trusted: o.Trusted = None,
    certain: Annotated[list[str] | None, o.option("CLASS", "This label is never wrong where given. Repeats.")] = None,
    annotator: Annotated[
        list[str] | None, o.option("COL", "Who gave each label. Or, in place of --label, one for each annotator.")
    ] = None,
    item: Annotated[str | None, o.option("COL", "Rows with one value here are votes on one thing.")] = None,
    max_noise: Annotated[
        float | None,
        o.option("RATE", "Exit with 3 if the noise rate is higher, and with 4 if the scan cannot tell.", min=0, max=1),
    ] = None,
) -> None:
    """Judge every label of a table, and write verdicts, a report and a review sheet."""
    keywords: dict[str, Any] = shared.keywords() | {
        "label_type": label_type,
        "label_origin": label_origin,
        "embed": embed,
        "model": model,
        "trusted": trusted,
        "by": by,
        "certain": certain,
        "annotator": annotator,
        "item": item,
    }

    keywords |= {"out": out, "pred_probs": probabilities, "decisions": decisions}

    from distnoise.models.ahead import compiling_ahead

    with compiling_ahead():
        from distnoise import api
        from distnoise.cli import display

        chosen = api.choose_method(method, o.pairs(shared.parameters, "--set") | ({"costs": costs} if costs else {}))
        with display.progress_bar() as progress:
            result = api.scan(method=chosen, progress=progress, **keywords)
    if shared.as_json:
        typer.echo(json.dumps(result.summary))
    else:
        display.show_result(result)
    if max_noise is not None:
        _check(result.summary, max_noise)


def _check(summary: dict[str, Any], limit: float) -> None:
    from distnoise.results.shown import hiding_columns, is_settled, noise_range

    if summary["noise_rate_range"] is None:
        _fail(CANNOT_TELL, "--max-noise cannot tell, as nothing was judged. Decisions on the sampled rows would.")
    (low, high), rate = summary["noise_rate_range"], summary["estimated_noise_rate"]
    if low > limit or (is_settled(summary) and rate > limit):
        _fail(TOO_NOISY, f"the estimated noise rate, {rate:.4g}, is above --max-noise {limit:g}.")
    if high > limit and not is_settled(summary):
        origin = (
            ""
            if summary["label_origin"] or summary["measured"] or hiding_columns(summary)
            else " Or say how the labels came about, with --label-origin."
        )
        _fail(
            CANNOT_TELL,
            f"--max-noise {limit:g} cannot tell, as the noise rate is {noise_range(summary)}. "
            f"Decide the sampled rows, and pass the sheet as --decisions.{origin}",
        )


def _fail(code: int, message: str) -> NoReturn:
    typer.echo(f"distnoise: {message}", err=True)
    raise typer.Exit(code)
