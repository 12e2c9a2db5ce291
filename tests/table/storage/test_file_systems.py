"""Where fsspec's file systems differ from a local disk, and from each other."""

import io
import ntpath
import os
import tarfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import distnoise
from distnoise.table.sources.files import open_files
from distnoise.table.storage import locations
from distnoise.table.storage.atomic import move_all
from distnoise.table.storage.stored_file import StoredFile
from tests.tables import noisy_table

CSV = noisy_table(200)[0].to_csv(index=False).encode()


def test_members_of_a_tar_file_can_be_read_at_once(tmp_path):
    contents = {f"{number}.csv": np.random.default_rng(number).bytes(300_000) for number in range(4)}
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    files = fsspec.filesystem("tar", fo=str(tmp_path / "a.tar.gz"))

    def read(name):
        with StoredFile(name, files, name).open() as stream:
            return b"".join(iter(lambda: stream.read(9000), b""))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [*contents] * 3)) == [*contents.values()] * 3


def test_a_cached_url_is_recorded_as_the_real_one(tmp_path, s3_options):
    fsspec.filesystem("s3", **s3_options).pipe("lake/cached/a.csv", CSV)
    options = {"s3": s3_options, "simplecache": {"cache_storage": str(tmp_path / "cache")}}
    for url in ("simplecache::s3://lake/cached/a.csv", "simplecache::s3://lake/cached"):
        summary = distnoise.scan(url, "label", out=tmp_path / "scan", storage_options=options).summary
        assert [(own["source"], own["url"]) for own in summary["inputs"]] == [("a.csv", "s3://lake/cached/a.csv")]
        assert distnoise.apply(tmp_path / "scan", tmp_path / "b.csv", storage_options=options)["rows"] == 200


class Vault(MemoryFileSystem):
    protocol = "vault"

    def __init__(self, password):
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("vault://"))


def test_each_protocol_gets_only_its_own_options(s3_options):
    fsspec.register_implementation("vault", Vault, clobber=True)
    fsspec.filesystem("s3", **s3_options).pipe("lake/options.csv", CSV)
    with pytest.raises(distnoise.InputError, match=r'"s3": .*"vault": '):
        distnoise.scan("s3://lake/options.csv", "label", out="vault://kept/scan", storage_options=s3_options)
    options = {"s3": s3_options, "vault": {"password": "dummy"}}
    try:
        distnoise.scan("s3://lake/options.csv", "label", out="vault://kept/scan", storage_options=options)
        assert distnoise.apply("vault://kept/scan", "vault://kept/b.csv", storage_options=options)["rows"] == 200
    finally:
        MemoryFileSystem().rm("/kept", recursive=True)


@pytest.mark.parametrize(
    ("status", "message"), [(403, "permission was denied"), (404, "no such file"), (503, "answered 503")]
)
def test_a_web_servers_refusal_is_told_from_a_missing_file(status, message):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(distnoise.InputError, match=message):
                open_files([f"http://127.0.0.1:{server.server_port}/a.csv"])
        finally:
            server.shutdown()


@pytest.mark.parametrize("ending", ["", "/"])
def test_an_object_that_marks_a_folder_hides_nothing(s3_options, ending):
    bucket, root = fsspec.filesystem("s3", **s3_options), f"marked{len(ending)}"
    for key in (f"{root}/in", f"{root}/in/part=1", f"{root}/scan", f"{root}/out"):
        bucket.call_s3("put_object", Bucket="lake", Key=key + ending, Body=b"")
    bucket.pipe(f"lake/{root}/in/part=1/a.csv", CSV)
    for _ in range(2):
        result = distnoise.scan(
            f"s3://lake/{root}/in", "label", out=f"s3://lake/{root}/scan", storage_options=s3_options
        )
        assert not any("Passed over" in warning for warning in result.summary["warnings"])
        assert distnoise.apply(result, f"s3://lake/{root}/out", storage_options=s3_options)["rows"] == 200


def test_a_file_system_whose_move_takes_no_keywords():
    class LikeSftp(MemoryFileSystem):
        def mv(self, old, new):
            super().mv(old, new, recursive=True)

    files = LikeSftp()
    files.pipe("/moving/old/a", b"1")
    move_all(files, [("/moving/old", "/moving/new")])
    assert files.find("/moving") == ["/moving/new/a"]
    files.rm("/moving", recursive=True)


def test_a_store_whose_copy_has_only_begun_when_it_returns():
    class LikeAzure(MemoryFileSystem):
        async_impl = True

        def cp_file(self, source, target):
            self.pipe_file(target, b"")

    files = LikeAzure()
    files.pipe("/copying/old/a", b"1")
    move_all(files, [("/copying/old", "/copying/new")])
    assert files.cat("/copying", recursive=True, on_error="omit") == {"/copying/new/a": b"1"}
    files.rm("/copying", recursive=True)


def test_windows_paths_are_compared_as_windows_does(monkeypatch):
    monkeypatch.setattr(locations, "os", types.SimpleNamespace(path=ntpath))
    out = "C:\\Users\\Data"
    inside = [
        locations.lies_within(url, LocalFileSystem(), out) for url in ("c:/users/data/a.csv", "C:/Users/Data2/a.csv")
    ]
    assert inside == [True, False]


def test_another_name_of_the_input_is_no_output(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV)
    os.link(tmp_path / "a.csv", tmp_path / "b.csv")
    with pytest.raises(distnoise.InputError, match="would replace the input"):
        distnoise.apply(distnoise.scan(tmp_path / "a.csv", "label"), tmp_path / "b.csv")
