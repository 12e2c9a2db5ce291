"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from distnoise.errors import InputError


def option(metavar: str, about: str, *names: str, **settings: Any) -> Any:
    """An option that takes a value. Without `names`, it is called after its parameter."""
    return typer.Option(*names, metavar=metavar, help=about, **settings)


Data = Annotated[list[str] | None, typer.Argument(metavar="DATA...", help="Files, folders, globs or fsspec URLs.")]
Labels = Annotated[list[str] | None, option("COL", "The label column. Repeat it for multi-label data.", "--label")]
Out = Annotated[str, option("DIR", "Where the results go.", "--out")]
IdColumn = Annotated[str | None, option("COL", "A column to copy into the verdicts; never a feature.", "--id")]
Ignore = Annotated[list[str] | None, option("COL", "A column to leave out. Repeats.", "--ignore")]
Group = Annotated[str | None, option("COL", "Rows with one value here never vouch for each other.", "--group")]
Trusted = Annotated[str | None, option("COL", "Labels are known to be right where this column is true.", "--trusted")]
Decisions = Annotated[list[str] | None, option("SHEET", "A review sheet to learn from. Repeats.", "--decisions")]
Parameters = Annotated[list[str] | None, option("NAME=VALUE", "A parameter of the method. Repeats.", "--set")]
Workers = Annotated[int | None, option("N", "Start N Dask workers on this machine.", min=1)]
Scheduler = Annotated[str | None, option("ADDRESS", "Use this Dask cluster.", "--scheduler")]
Seed = Annotated[int, option("N", "The same seed gives the same verdicts.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
StorageOptions = Annotated[
    str | None, option("JSON", "fsspec's options for remote files.", envvar="DISTNOISE_STORAGE_OPTIONS")
]
Separator = Annotated[str | None, option("CHAR", "Between cells: one character, `tab` or `space`.", "--separator")]
Decimal = Annotated[str | None, option("CHAR", "The decimal mark: . or ,", "--decimal")]
HeaderRow = Annotated[int | None, option("N", "The line with the column names; 0 for none.", min=0)]
Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook.", "--sheet")]
Encoding = Annotated[str | None, option("CODEC", "Of text files. The default is UTF-8.", "--encoding")]
Format = Annotated[str | None, option("NAME", "Such as csv or parquet, where it is not found.", "--format")]
Quote = Annotated[str | None, option("KIND", "`none` if quotes in a CSV are ordinary characters.", "--quote")]
TagSeparator = Annotated[str | None, option("CHAR", "Between a label's tags; `none` for one class a cell.")]
Unlabelled = Annotated[list[str] | None, option("VALUE", "A value that means no label. Repeats.", "--unlabelled")]
DateOrder = Annotated[str | None, option("ORDER", "day-first or month-first, where both would fit.", "--date-order")]
Kit = Annotated[str | None, option("DIR", "An analyst's kit: work across sites.", "--kit")]
Dataset = Annotated[str | None, option("NAME", "With --kit: the name that the sites gave their data.", "--dataset")]
SiteTimeout = Annotated[float, option("SECONDS", "How long to wait for a site that is down.", min=0)]
AllowMissingSites = Annotated[bool, typer.Option("--allow-missing-sites", help="Go on without sites that are down.")]


def pairs(entries: list[str] | None, flag: str) -> dict[str, str]:
    split = [entry.partition("=") for entry in entries or []]
    for name, sign, _ in split:
        if not (name and sign):
            raise InputError(f"{flag} takes NAME=VALUE, not {name!r}.")
    return {name: value for name, _, value in split}


def storage(text: str | None) -> dict[str, Any] | None:
    import msgspec

    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.MsgspecError:
        # The text may hold a secret, so it is not quoted.
        raise InputError("--storage-options takes a JSON object.") from None


@dataclass
class ScanOptions:
    """What both `scan` and `rate` take."""

    data: Data = None
    label: Labels = None
    id_column: IdColumn = None
    ignore: Ignore = None
    group: Group = None
    parameters: Parameters = None
    workers: Workers = None
    scheduler: Scheduler = None
    seed: Seed = 0
    as_json: Json = False
    storage_options: StorageOptions = None
    separator: Separator = None
    decimal: Decimal = None
    header_row: HeaderRow = None
    sheet: Sheet = None
    encoding: Encoding = None
    file_format: Format = None
    quote: Quote = None
    tag_separator: TagSeparator = None
    unlabelled: Unlabelled = None
    date_order: DateOrder = None
    kit: Kit = None
    dataset: Dataset = None
    site_timeout: SiteTimeout = 60
    allow_missing_sites: AllowMissingSites = False

    def keywords(self) -> dict[str, Any]:
        """The options as keywords of `api.scan`."""
        has_files, has_sites = bool(self.data), self.kit is not None
        if has_files == has_sites or has_sites != (self.dataset is not None):
            raise InputError("Name the DATA to read, or else give both --kit and --dataset.")
        renamed = {"id_column": "id", "seed": "random_state", "file_format": "format"}
        given = {renamed.get(name, name): value for name, value in vars(self).items()}
        del given["dataset"], given["parameters"], given["as_json"]
        return given | {"data": self.data or self.dataset, "storage_options": storage(self.storage_options)}


def with_scan_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `ScanOptions` in place of a command's first parameter, as it has no option groups."""
    shared = inspect.signature(ScanOptions).parameters
    data, label, *others = shared.values()
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        command(ScanOptions(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = inspect.Signature([data, label, *own, *others])  # type: ignore[attr-defined]
    return run
