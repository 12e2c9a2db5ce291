"""Options that several commands share."""

from typing import Annotated, Any

import typer

from distnoise.errors import InputError


def _text(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


Data = Annotated[list[str] | None, typer.Argument(metavar="DATA...", help="Files, folders, globs or fsspec URLs.")]
Labels = Annotated[list[str] | None, _text("--label", "COL", "The label column. Repeat it for multi-label data.")]
Out = Annotated[str, _text("--out", "DIR", "Where the results go.")]
IdColumn = Annotated[str | None, _text("--id", "COL", "A column to copy into the verdicts; never a feature.")]
Ignore = Annotated[list[str] | None, _text("--ignore", "COL", "A column to leave out. Repeats.")]
Group = Annotated[str | None, _text("--group", "COL", "Rows with one value here never vouch for each other.")]
Parameters = Annotated[list[str] | None, _text("--set", "NAME=VALUE", "A parameter of the method. Repeats.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Start N Dask workers on this machine.")]
Scheduler = Annotated[str | None, _text("--scheduler", "ADDRESS", "Use this Dask cluster.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same verdicts.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
StorageOptions = Annotated[
    str | None,
    typer.Option(metavar="JSON", envvar="DISTNOISE_STORAGE_OPTIONS", help="fsspec's options for remote files."),
]
Separator = Annotated[str | None, _text("--separator", "CHAR", "Between cells: one character, `tab` or `space`.")]
Decimal = Annotated[str | None, _text("--decimal", "CHAR", "The decimal mark: . or ,")]
HeaderRow = Annotated[int | None, typer.Option(min=0, metavar="N", help="The line with the column names; 0 for none.")]
Sheet = Annotated[str | None, _text("--sheet", "NAME", "The sheet of a workbook.")]
Encoding = Annotated[str | None, _text("--encoding", "CODEC", "Of text files. The default is UTF-8.")]
Format = Annotated[str | None, _text("--format", "NAME", "csv, tsv, parquet, xlsx, jsonl, arff or keel.")]
DateOrder = Annotated[str | None, _text("--date-order", "ORDER", "day-first or month-first, where both would fit.")]
Kit = Annotated[str | None, _text("--kit", "DIR", "An analyst's kit: work across sites.")]
Dataset = Annotated[str | None, _text("--dataset", "NAME", "With --kit: the name that the sites gave their data.")]
SiteTimeout = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for a site that is down.")]
AllowMissingSites = Annotated[bool, typer.Option("--allow-missing-sites", help="Go on without sites that are down.")]


def pairs(entries: list[str] | None, option: str) -> dict[str, str]:
    split = [entry.partition("=") for entry in entries or []]
    for name, sign, _ in split:
        if not (name and sign):
            raise InputError(f"{option} takes NAME=VALUE, not {name!r}.")
    return {name: value for name, _, value in split}


def storage(text: str | None) -> dict[str, Any] | None:
    import msgspec

    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.MsgspecError:
        # The text may hold a secret, so it is not quoted.
        raise InputError("--storage-options takes a JSON object.") from None


def data_or_dataset(data: list[str] | None, kit: str | None, dataset: str | None) -> list[str] | str:
    if kit is None and data and dataset is None:
        return data
    if kit is not None and dataset is not None and not data:
        return dataset
    raise InputError("Name the DATA to read, or else give both --kit and --dataset.")


def for_scan(given: dict[str, Any]) -> dict[str, Any]:
    """The options that `scan` and `rate` share, from the command's `locals()`, as keywords of `api.scan`."""
    same = ["group", "ignore", "scheduler", "workers", "kit", "site_timeout", "allow_missing_sites"]
    same += ["separator", "decimal", "header_row", "sheet", "encoding", "date_order"]
    renamed = {"id": given["id_column"], "random_state": given["seed"], "format": given["file_format"]}
    return {name: given[name] for name in same} | renamed | {"storage_options": storage(given["storage_options"])}
