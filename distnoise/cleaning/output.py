"""Where `apply` writes: whole or not at all, and never over a file that could not be made again."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distnoise.cleaning.changelog import LOG_SUFFIX, read_heading, sha256_of
from distnoise.errors import DistnoiseError, InputError
from distnoise.results.folder import JOURNAL, REPORT, SHEET, SHORTLIST, SUMMARY, VERDICTS
from distnoise.table.formats.export import EXPORTED_FORMATS
from distnoise.table.sources.files import InputFile
from distnoise.table.storage.atomic import (
    MOUNT_ENTRY,
    keep_permissions,
    leaving_no_empty_folders,
    lies_under_file,
    move_all,
)
from distnoise.table.storage.listing import FORMAT_OF_SUFFIX, suffix_of
from distnoise.table.storage.locations import (
    entries_below,
    is_file,
    is_local,
    lies_within,
    locate,
    require_clear_options,
)
from distnoise.table.storage.stored_file import COMPRESSED_SUFFIX, protocols_of, without_credentials

_SCRATCH = ".distnoise-"


@dataclass(frozen=True)
class Output:
    name: str
    """As messages show it."""
    filesystem: Any
    path: str
    is_folder: bool

    @property
    def exported_format(self) -> str:
        """The format for an input that cannot be written in its own."""
        return "parquet" if self.is_folder else FORMAT_OF_SUFFIX[suffix_of(self.path)]


def choose_output(
    out: str, inputs: Sequence[InputFile], scan: str | None, storage_options: dict[str, Any] | None
) -> Output:
    require_clear_options([*(file.url for file in inputs), scan, out], storage_options)
    files, path = locate(out, storage_options)
    is_table_folder = inputs[0].delta_table is not None and not suffix_of(path)
    several = len(inputs) > 1 or "/" in inputs[0].source or is_table_folder
    is_folder = several or out.endswith(("/", os.sep)) or files.isdir(path)
    output = Output(without_credentials(out).rstrip("/"), files, path, is_folder)
    _require_apart(output, out, inputs, scan, storage_options)
    _require_fitting_name(output, inputs)
    _require_replaceable(output)
    return output


def choose_table_output(
    out: str, inputs: Sequence[InputFile], scan: str | None, storage_options: dict[str, Any] | None
) -> Output:
    """For one new table, whose format need not be the input's."""
    require_clear_options([*(file.url for file in inputs), scan, out], storage_options)
    output = Output(without_credentials(out).rstrip("/"), *locate(out, storage_options), is_folder=False)
    _require_apart(output, out, inputs, scan, storage_options)
    is_plain_file = not (_compression(output.path) or output.filesystem.isdir(output.path))
    if FORMAT_OF_SUFFIX.get(suffix_of(output.path)) not in EXPORTED_FORMATS or not is_plain_file:
        raise InputError(f"End --out with one of {', '.join(f'.{name}' for name in EXPORTED_FORMATS)}.")
    _require_replaceable(output)
    return output


def _require_apart(
    output: Output, out: str, inputs: Sequence[InputFile], scan: str | None, storage_options: dict[str, Any] | None
) -> None:
    files, path = output.filesystem, output.path

    def overlaps(url: str) -> bool:
        """Whether the output is at `url`, holds it or lies in it."""
        same_store = "://" not in url or url.partition("://")[0] in protocols_of(files)
        return lies_within(url, files, path) or (same_store and lies_within(out, *locate(url, storage_options)))

    read = dict.fromkeys(url for file in inputs for url in (file.url, file.delta_table) if url)
    if clash := next(filter(overlaps, read), None):
        raise InputError(f"Writing to {output.name} would replace the input {clash}. Choose another --out.")
    entries = (SUMMARY, VERDICTS, REPORT, SHEET, SHORTLIST, JOURNAL)
    if scan is not None and any(overlaps(f"{scan}/{name}") for name in entries):
        raise InputError(f"Writing to {output.name} would damage the scan. Choose another --out.")


def _require_fitting_name(output: Output, inputs: Sequence[InputFile]) -> None:
    wanted = FORMAT_OF_SUFFIX.get(suffix_of(output.path))
    if output.is_folder:
        # Folders of Parquet files are often named like one file.
        looks_like_file = wanted not in (None, "parquet") and not output.filesystem.isdir(output.path)
        if looks_like_file or is_file(output.filesystem, output.path):
            raise InputError(f"Each input file is written again, so --out names a folder, not {output.name}.")
        return
    source, reader = inputs[0].source, inputs[0].contents.reader
    if reader.read_only_format:
        if wanted not in EXPORTED_FORMATS or _compression(output.path):
            raise InputError(
                f"{source} is {reader.read_only_format}, which apply cannot write. "
                f"End --out with one of {', '.join(f'.{name}' for name in EXPORTED_FORMATS)} to get the table so."
            )
        return
    had = FORMAT_OF_SUFFIX.get(suffix_of(source))
    # A name may belie its file's compression, and then the output's name may follow either.
    compressions = (_compression(source), (reader.file.compression or "")[:2])
    if (wanted and had and wanted != had) or _compression(output.path) not in compressions:
        ending = "".join(Path(source).suffixes[-2 if _compression(source) else -1 :])
        raise InputError(f"The output has the format of {source}. End --out with {ending!r}.")


def _compression(name: str) -> str:
    return match[1].lower()[:2] if (match := COMPRESSED_SUFFIX.search(name)) else ""


def _files_in(output: Output) -> list[str]:
    """The files at or below the output's path, without our scratch folders."""
    files, path = output.filesystem, output.path
    if is_file(files, path):
        return [path]
    return [name for name in entries_below(files, path) if not name[len(path) + 1 :].startswith(_SCRATCH)]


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
    if not files.exists(path) or (is_file(files, path) and not files.size(path)):
        return
    ours = {entry["sha256"] for entry in heading["outputs"]} if heading else set()
    if not all(ours and sha256_of(files, name) in ours for name in _files_in(output)):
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
    path, local = Path(output.path), is_local(output.filesystem)
    try:
        with leaving_no_empty_folders(output.filesystem, path.parent), ExitStack() as stack:

            def scratch_in(folder: Path) -> Path:
                return Path(stack.enter_context(TemporaryDirectory(prefix=_SCRATCH, dir=folder if local else None)))

            if local:
                path.parent.mkdir(parents=True, exist_ok=True)
            # A folder that exists is filled, not replaced: it may be a mount point.
            beside = scratch_in(path.parent)
            new, log = (scratch_in(path) if local and path.is_dir() else beside) / "new", beside / "log"
            yield new, log
            _require_replaceable(output)
            (_rename if local else _upload)(new, log, output)
    except OSError as error:
        raise DistnoiseError(f"{output.name} could not be written: {error.strerror or error}") from error


def _rename(new: Path, log: Path, output: Output) -> None:
    path, log_path = Path(output.path), Path(output.path + LOG_SUFFIX)
    keep_permissions(path, new)
    # The log holds labels, so it is no more open than the output.
    keep_permissions(log_path if log_path.exists() else path, log)
    if new.parent.parent == path:
        earlier = [entry for entry in path.iterdir() if entry != new.parent and entry.name != MOUNT_ENTRY]
        moves = [(entry, new.parent / f"earlier-{entry.name}") for entry in earlier]
        moves += [(entry, path / entry.name) for entry in new.iterdir()]
    else:
        moves = [(path, new.parent / "earlier"), (new, path)]
    moves = [(log_path, log.parent / "earlier-log"), *moves, (log, log_path)]
    move_all(output.filesystem, [(str(source), str(target)) for source, target in moves])


def _upload(new: Path, log: Path, output: Output) -> None:
    """Copy the output to an object store. That cannot rename a folder, so a failed upload of one is removed."""
    files = output.filesystem
    local = [path for path in new.rglob("*") if path.is_file()] if output.is_folder else [new]
    targets = {path: f"{output.path}/{path.relative_to(new).as_posix()}".removesuffix("/.") for path in local}
    stale = set(_files_in(output)) - set(targets.values())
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
