"""A scan's folder is written whole or not at all."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import fsspec
import openpyxl
import psutil
import pytest

import distnoise
from distnoise import DistnoiseError, InputError
from distnoise.results import folder as module

ENTRIES = ["report.html", "review.xlsx", "shortlist.parquet", "summary.json", "verdicts.parquet"]


def scan(data, out, **options):
    return distnoise.scan(data, "label", method="partitioning", id="tag", out=out, **options)


def contents(path):
    return {str(own.relative_to(path)): own.is_file() and own.read_bytes() for own in path.rglob("*")}


@pytest.fixture(scope="module")
def first_scan(folder, tmp_path_factory):
    return Path(scan(folder, tmp_path_factory.mktemp("first") / "out").out)


@pytest.fixture
def out(first_scan, tmp_path):
    return shutil.copytree(first_scan, tmp_path / "out [1]")


def test_an_earlier_scan_is_replaced_and_other_files_stay(folder, out):
    (out / "notes.txt").write_text("mine")
    result = scan(folder / "0.parquet", out)
    assert sorted(os.listdir(out)) == ["notes.txt", *ENTRIES]
    assert json.loads((out / "summary.json").read_text()) == result.summary
    assert len(os.listdir(out / "verdicts.parquet")) == 1
    assert len(result.verdicts) == 500


def test_a_result_never_hands_out_a_later_scans_verdicts(folder, out):
    earlier = scan(folder / "0.parquet", out)
    scan(folder / "1.parquet", out)
    with pytest.raises(DistnoiseError, match="moved or replaced"):
        len(earlier.verdicts)


def test_a_relative_folder_survives_a_change_of_directory(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = scan(folder / "0.parquet", "a/b/")
    monkeypatch.chdir(folder)
    assert len(result.verdicts) == 500


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "report.html"])
def test_a_folder_of_other_things_is_refused(folder, tmp_path, name):
    (tmp_path / name).write_text('{"job": "mine"}')
    with pytest.raises(InputError, match="holds no earlier scan"):
        scan(folder, tmp_path)
    for out in (tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(InputError, match="is a file"):
            scan(folder, out)
    assert contents(tmp_path) == {name: b'{"job": "mine"}'}


def test_the_input_is_never_replaced(folder, out, tmp_path):
    shutil.copy(folder / "0.parquet", out / "verdicts.parquet/mine.parquet")
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(InputError, match="would replace the input"):
        scan(tmp_path / "link/verdicts.parquet/mine.parquet", out)


@pytest.mark.parametrize("when", ["open", "judge"])
def test_decisions_are_never_replaced(folder, out, when):
    def decide(stage, done):
        if stage == when and not done:
            book = openpyxl.load_workbook(out / "review.xlsx")
            sheet = book.worksheets[0]
            sheet.cell(2, [cell.value for cell in sheet[1]].index("decision") + 1, "keep")
            book.save(out / "review.xlsx")
            saved.update(contents(out))

    saved = {}
    with pytest.raises(InputError, match="holds decisions"):
        scan(folder, out, progress=decide)
    assert contents(out) == {name: own for name, own in saved.items() if not name.startswith(".")}


@pytest.mark.parametrize("in_swap", [False, True])
def test_the_leftovers_of_a_killed_scan_do_not_block(folder, tmp_path, in_swap):
    (tmp_path / ".distnoise-0123abcd/verdicts.parquet").mkdir(parents=True)
    if in_swap:
        (tmp_path / ".distnoise-0123abcd/swapping").touch()
        (tmp_path / "report.html").touch()
    scan(folder / "0.parquet", tmp_path)
    assert sorted(os.listdir(tmp_path)) == ENTRIES


@pytest.mark.parametrize("stage", ["judge", "report"])
def test_a_full_disk_leaves_the_earlier_scan(folder, out, tmp_path, stage):
    before, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_up(now, done):
        if now == stage:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))

    for target in (out, tmp_path / "new/deeper"):
        try:
            with pytest.raises(DistnoiseError, match="nothing was changed"):
                scan(folder, target, progress=fill_up)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(out) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_swap_that_breaks_off_at_any_move_is_undone(first_scan, folder, out, monkeypatch, error):
    before, rename = contents(out), os.rename
    result = scan(folder / "0.parquet", first_scan.parent / "small")

    def failing_rename(source, target):
        if next(moves) == fatal:
            raise error
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing_rename)
    for fatal in range(8):  # noqa: B007
        moves = iter(range(100))
        with pytest.raises((KeyboardInterrupt, DistnoiseError)), module.scan_folder(out, []) as staged:
            staged.finish(result.summary, result.shortlist, result.model)
        assert contents(out) == before


def test_on_an_object_store_a_scan_is_replaced_whole_or_not_at_all(folder, s3_options, monkeypatch):
    s3, url = fsspec.filesystem("s3", **s3_options), "s3://lake/scans [a]"

    def stored():
        s3.invalidate_cache()
        return {path: s3.cat_file(path) for path in s3.find(url)}

    scan(folder, url, storage_options=s3_options)
    before, copy = stored(), s3.cp_file

    def failing_copy(source, target):
        if source.endswith("/report.html") and ".distnoise-" in source:
            raise OSError("over quota")
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(s3, "cp_file", failing_copy)
        with pytest.raises(DistnoiseError, match="over quota"):
            scan(folder / "0.parquet", url, storage_options=s3_options)
    assert stored() == before
    assert len(scan(folder / "0.parquet", url, storage_options=s3_options).verdicts) == 500
    assert len(stored()) == 5


PAUSED_SCAN = """
import os, signal, sys, time, distnoise

def limits():
    return [os.environ.get(name) for name in ("OMP_NUM_THREADS", "PYTHONHASHSEED")]

def pause(stage, done):
    if done:
        print("judging", flush=True)
        time.sleep(60)

if __name__ == "__main__":
    # A shell that starts the tests in the background has them ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    data, out = sys.argv[1:]
    before = limits()
    try:
        distnoise.scan(data, "label", method="partitioning", out=out, workers=2, progress=pause)
    except KeyboardInterrupt:
        print("environment kept:", limits() == before)
"""


def test_ctrl_c_leaves_the_earlier_scan_and_no_process(folder, out, tmp_path):
    before = contents(out)
    (script := tmp_path / "scan.py").write_text(PAUSED_SCAN)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, folder, out], start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == "judging\n"
        parent = psutil.Process(process.pid)
        children = parent.children(recursive=True)
        listening = {own.laddr.ip for one in (parent, *children) for own in one.net_connections()}
        # A terminal sends it to the whole group.
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=60)
    assert said == ("environment kept: True\n", "")
    assert listening == {"127.0.0.1"}
    assert len(children) >= 2
    for child in psutil.wait_procs(children, timeout=1)[1]:
        with suppress(psutil.NoSuchProcess):
            assert child.status() == psutil.STATUS_ZOMBIE
    assert contents(out) == before


@pytest.mark.parametrize(
    ("option", "protocol", "message"),
    [
        ("out", "nowhere", "cannot be opened"),
        ("decisions", "nowhere", "cannot be opened"),
        ("decisions", "memory", "no such review sheet"),
    ],
)
def test_a_bad_url_is_named_without_its_password(folder, option, protocol, message):
    with pytest.raises(InputError, match=message) as refused:
        distnoise.scan(folder, "label", **{option: f"{protocol}://ann:hunter2@shelf/review.xlsx"})
    assert str(refused.value).startswith(f"{protocol}://shelf/review.xlsx")
    assert "hunter2" not in str(refused.value)
