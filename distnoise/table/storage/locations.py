"""A path or URL that a user names, as a file system and a path on it."""

import os
import re
from collections.abc import Iterable
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distnoise.errors import InputError
from distnoise.table.storage.stored_file import protocols_of, without_credentials

_CACHE = re.compile(r"(?:^|(?<=::))(?:simple|file|block)cache(?:://)?::")
_WITHOUT_OPTIONS = {"file", "local", "memory"}


def resolve(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """The file system and the path on it. A name without `://` is local, whatever colons it has."""
    if "://" not in url:
        return LocalFileSystem(), os.path.expanduser(url)
    options = storage_options or {}
    if _is_by_protocol(options):
        protocols = [link.partition("://")[0] for link in url.split("::")]
        options = {protocol: _options_of(protocol, options) for protocol in protocols}
        options = options if len(protocols) > 1 else options[protocols[0]]
    try:
        files, path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(without_credentials(f"{url} cannot be opened: {error}").splitlines()[0]) from None
    files.invalidate_cache()
    return files, path


def _is_by_protocol(options: dict[str, Any]) -> bool:
    known = {*fsspec.available_protocols(), *fsspec.registry}
    return bool(options) and all(key in known and isinstance(own, dict) for key, own in options.items())


def _options_of(protocol: str, by_protocol: dict[str, Any]) -> dict[str, Any]:
    """Those under the protocol's name, or under another name of it, as `gs` is of `gcs`."""
    alike = (own for name, own in by_protocol.items() if _implementation(name) == _implementation(protocol))
    return dict(by_protocol.get(protocol) or next(alike, {}))


def _implementation(protocol: str) -> str:
    from fsspec.registry import known_implementations

    return str(known_implementations.get(protocol, {}).get("class", protocol))


def require_clear_options(locations: Iterable[Any], storage_options: dict[str, Any] | None) -> None:
    """Refuse one set of options for places of several protocols, since one's credentials would reach the other."""
    if not storage_options or _is_by_protocol(storage_options):
        return
    urls = [without_caches(url) for url in locations if isinstance(url, str) and "://" in url]
    named = {url.partition("://")[0] for url in urls} - _WITHOUT_OPTIONS
    if len(set(map(_implementation, named))) > 1:
        example = ", ".join(f'"{protocol}": {{...}}' for protocol in sorted(named))
        raise InputError(f"The storage options do not say which protocol they are for. Give them as {{{example}}}.")


def without_caches(url: str) -> str:
    """Where the file really lies, for a URL that reads it through one of fsspec's caches."""
    return _CACHE.sub("", url)


def locate(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """Like `resolve`, with links followed, so that two names of one file give equal paths."""
    files, path = resolve(url, storage_options)
    return files, os.path.realpath(path) if is_local(files) else path.rstrip("/")


def lies_within(url: str, files: Any, path: str) -> bool:
    """Whether `url` names the located `path`, or something below it. This asks no server."""
    url = without_caches(url).rpartition("::")[2]  # an archive's members lie where the archive does
    if (fsspec.utils.get_protocol(url) if "://" in url else "file") not in protocols_of(files):
        return False
    inner = fsspec.core.strip_protocol(url) if "://" in url else os.path.expanduser(url)
    if not is_local(files):
        return f"{inner}/".startswith(f"{path}/")
    inner = os.path.realpath(inner)
    # Windows has two separators. There and on a Mac, letter case need not count.
    if os.path.join(os.path.normcase(inner), "").startswith(os.path.join(os.path.normcase(path), "")):
        return True
    return os.path.exists(path) and os.path.exists(inner) and os.path.samefile(inner, path)


def is_file(files: Any, path: str) -> bool:
    """Unlike `isfile`, this is false for an empty object in a store, with which some tools mark a folder."""
    return bool(files.isfile(path)) and (is_local(files) or files.size(path) != 0)


def marks_folder(files: Any, path: str, size: int | None) -> bool:
    if size != 0 or is_local(files) or path.startswith(("http://", "https://")):
        return False
    return path.endswith("/") or bool(entries_below(files, path))


def entries_below(files: Any, path: str) -> dict[str, dict[str, Any]]:
    """The details of every file in a folder and its subfolders, without the objects that mark folders."""
    found = files.find(path.rstrip("/") + "/", detail=True)
    folders = {name[: slash.start()] for name in found for slash in re.finditer("/", name)} | {path.rstrip("/")}
    return {name: entry for name, entry in found.items() if not name.endswith("/") and name not in folders}


def is_local(files: Any) -> bool:
    return isinstance(files, LocalFileSystem)
