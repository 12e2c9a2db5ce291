"""Where `apply` writes: whole or not at all, and never over a file that could not be made again."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distnoise.cleaning.changelog import LOG_SUFFIX, read_heading, sha256_of
from distnoise.errors import DistnoiseError, InputError
from distnoise.results.folder import REPORT, SHEET, SUMMARY, VERDICTS
from distnoise.table.sources.files import InputFile
from distnoise.table.storage.atomic import leaving_no_empty_folders, lies_under_file, move_all
from distnoise.table.storage.listing import FORMAT_OF_SUFFIX, suffix_of
from distnoise.table.storage.locations import is_local, locate
from distnoise.table.storage.stored_file import COMPRESSED_SUFFIX, without_credentials


@dataclass(frozen=True)
class Output:
    name: str
    """As messages show it."""
    filesystem: Any
    path: str
    is_folder: bool


def choose_output(
    out: str, inputs: Sequence[InputFile], scan: str | None, storage_options: dict[str, Any] | None
) -> Output:
    files, path = locate(out, storage_options)
    several = len(inputs) > 1 or "/" in inputs[0].source
    is_folder = several or out.endswith(("/", os.sep)) or files.isdir(path)
    output = Output(without_credentials(out).rstrip("/"), files, path, is_folder)

    def overlaps(url: str) -> bool:
        other_files, other = locate(url, storage_options)
        inside = f"{other}/".startswith(f"{path}/") or f"{path}/".startswith(f"{other}/")
        return inside and other_files.protocol == files.protocol

    if clash := next((file.url for file in inputs if overlaps(file.url)), None):
        raise InputError(f"Writing to {output.name} would replace the input {clash}. Choose another --out.")
    if scan is not None and any(overlaps(f"{scan}/{name}") for name in (SUMMARY, VERDICTS, REPORT, SHEET)):
        raise InputError(f"Writing to {output.name} would damage the scan. Choose another --out.")
    _require_fitting_name(output, inputs)
    _require_replaceable(output)
    return output


def _require_fitting_name(output: Output, inputs: Sequence[InputFile]) -> None:
    wanted = FORMAT_OF_SUFFIX.get(suffix_of(output.path))
    if output.is_folder:
        # Folders of Parquet files are often named like one file.
        looks_like_file = wanted not in (None, "parquet") and not output.filesystem.isdir(output.path)
        if looks_like_file or output.filesystem.isfile(output.path):
            raise InputError(f"Each input file is written again, so --out names a folder, not {output.name}.")
        return
    source = inputs[0].source
    had = FORMAT_OF_SUFFIX.get(suffix_of(source))
    if (wanted and had and wanted != had) or _compression(output.path) != _compression(source):
        ending = "".join(Path(source).suffixes[-2 if _compression(source) else -1 :])
        raise InputError(f"The output has the format of {source}. End --out with {ending!r}.")


def _compression(name: str) -> str:
    return match[1].lower()[:2] if (match := COMPRESSED_SUFFIX.search(name)) else ""


def _require_replaceable(output: Output) -> None:
    """Refuse an existing output, unless it is empty or an earlier `apply` wrote it and nobody has edited it since."""
    files, path = output.filesystem, output.path
    files.invalidate_cache()
    if lies_under_file(files, path):
        raise InputError(f"{output.name} lies under a file. Choose another --out.")
    if is_local(files) and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{output.name} is a device or a pipe. Name a file with --out.")
    heading = read_heading(files, path)
    if heading is None and files.exists(path + LOG_SUFFIX):
        raise InputError(f"{output.name}{LOG_SUFFIX} exists and is no change log. Choose another --out.")
    if not files.exists(path) or (files.isfile(path) and not files.size(path)):
        return
    ours = {entry["sha256"] for entry in heading["outputs"]} if heading else set()
    if not all(ours and sha256_of(files, name) in ours for name in files.find(path)):
        raise InputError(
            f"{output.name} exists and is not the unchanged output of an earlier apply. "
            "Remove it, or choose another --out."
        )


def relative_name(source: str) -> str:
    """An input file's path below the output folder. It stays inside, even if `source` is a whole URL."""
    return posixpath.join(*(part for part in re.split(r":*/+", source) if part not in ("", ".", "..")))


@contextmanager
def staged(output: Output) -> Iterator[tuple[Path, Path]]:
    """Local paths for the output and its log. They take their places once both are complete."""
    parent, local = Path(output.path).parent, is_local(output.filesystem)
    try:
        with leaving_no_empty_folders(output.filesystem, parent):
            if local:
                parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".distnoise-", dir=parent if local else None) as scratch:
                new, log = Path(scratch, "new"), Path(scratch, "log")
                yield new, log
                _require_replaceable(output)
                (_rename if local else _upload)(new, log, output)
    except OSError as error:
        raise DistnoiseError(f"{output.name} could not be written: {error.strerror or error}") from error


def _rename(new: Path, log: Path, output: Output) -> None:
    moves = [(str(new), output.path), (str(log), output.path + LOG_SUFFIX)]
    move_all(output.filesystem, [(target, f"{source}-earlier") for source, target in moves] + moves)


def _upload(new: Path, log: Path, output: Output) -> None:
    """Copy the output to an object store. That cannot rename a folder, so a failed upload of one is removed."""
    files = output.filesystem
    local = [path for path in new.rglob("*") if path.is_file()] if output.is_folder else [new]
    targets = {path: f"{output.path}/{path.relative_to(new).as_posix()}".removesuffix("/.") for path in local}
    stale = set(files.find(output.path)) - set(targets.values())
    try:
        for path, target in (*targets.items(), (log, output.path + LOG_SUFFIX)):
            if not files.async_impl:
                files.makedirs(posixpath.dirname(target), exist_ok=True)
            files.put_file(str(path), target)
    except BaseException:
        for target in targets.values() if output.is_folder else ():
            with suppress(OSError):
                files.rm_file(target)
        raise
    for target in stale:
        files.rm_file(target)
