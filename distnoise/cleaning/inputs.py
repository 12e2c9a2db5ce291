"""Find a scan's input files again, and make sure that they have not changed."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from distnoise.errors import InputError
from distnoise.results.summary import Summary
from distnoise.review.stamp import input_files
from distnoise.table.labels.forms import LabelForm
from distnoise.table.options import ReadOptions
from distnoise.table.sources.files import InputFile, open_files


def reopen_inputs(
    summary: Summary, paths: Sequence[Any], folder: str | None, storage_options: dict[str, Any] | None
) -> list[InputFile]:
    """Without `paths`, look where the files were, or else where they would be if moved with `folder`."""
    scanned = input_files(summary)
    form, urls = label_form(summary), [file.url for file in scanned]
    # A Delta table keeps the files of earlier versions, so only its log shows whether it has changed.
    tables = list(dict.fromkeys(own.get("delta_table", own["url"]) for own in summary["inputs"]))
    opened = open_files(
        paths or (_present_places(urls, folder) if tables == urls else tables),
        labels=form.stored if form else summary["labels"],
        ignored=summary.get("ignore", []),
        as_text=[name for name in (summary.get("id_column"), summary.get("group_column")) if name is not None],
        options=ReadOptions(**summary.get("read_options", {})),
        storage_options=storage_options,
    ).files
    if len(opened) != len(scanned):
        found = "--data names" if paths else "the table has changed: it now has"
        raise InputError(f"The scan read {len(scanned):,} file(s), and {found} {len(opened):,}.")
    for now, then in zip(opened, scanned, strict=True):
        if (now.fingerprint, now.rows) != (then.fingerprint, then.rows):
            raise InputError(
                f"{now.url} has changed, so the scan belongs to another version of the data. Scan it again."
            )
    return [replace(now, source=then.source) for now, then in zip(opened, scanned, strict=True)]


def label_form(summary: Summary) -> LabelForm | None:
    form: LabelForm | None = msgspec.convert(summary.get("label_form"), LabelForm | None)
    return form


def _present_places(urls: list[str], folder: str | None) -> list[str]:
    if any("://" in url for url in urls) or all(map(os.path.exists, urls)):
        return urls
    if folder is not None and "://" not in folder and not any(map(os.path.exists, urls)):
        here = Path(folder).resolve()
        shared = Path(os.path.commonpath([os.path.dirname(url) for url in urls]))
        for root in (here, *here.parents):
            for dropped in (*reversed(shared.parents), shared):
                moved = [root / Path(url).relative_to(dropped) for url in urls]
                if all(map(os.path.isfile, moved)):
                    return list(map(str, moved))
    missing = next(url for url in urls if not os.path.exists(url))
    raise InputError(f"{missing}, which the scan read, is no longer there. Say where it is with --data.")
