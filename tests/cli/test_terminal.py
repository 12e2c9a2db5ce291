import io
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
from typer.testing import CliRunner

import distnoise
from distnoise.cli import app, display
from tests.scans import AWKWARD, awkward_table, decide, read_review, scanned
from tests.tables import noisy_table


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_result_names_rows_and_files_and_sends_no_control_sequence(tmp_path, capsys):
    result = scanned(tmp_path, awkward_table()[0], method="partitioning")
    display.show_result(result)
    shown = capsys.readouterr().out
    assert f"600 rows, {result.summary['flagged']} flagged" in shown
    assert f"{result.shortlist['row'][0]}  " in shown
    assert r"\x1b[31m[bold]red\x07" in shown
    assert f"Set aside {AWKWARD[2]!r}" in shown
    assert f"{tmp_path}/scan/report.html" in shown
    assert shown.replace("\n", "").isprintable()


def test_apply_says_that_it_followed_the_scans_own_sheet(tmp_path):
    scanned(tmp_path, method="partitioning")
    sheet = tmp_path / "scan" / "review.xlsx"
    first, second = read_review(sheet)["row"][:2]
    decide(sheet, {first: "keep", second: "remove"})
    command = ["apply", str(tmp_path / "scan"), "--out", str(tmp_path / "clean.csv")]
    shown = CliRunner().invoke(app, command).stdout
    assert f"Followed 2 decisions in {sheet}" in shown
    assert "1 of 2, 50.0% (95% interval 1.3% to 98.7%)" in shown
    done = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (done["decisions"], done["measured"]["noise_rate"]["estimate"]) == (2, None)


def test_the_bar_is_for_long_work_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")

    def drawn(stream, quiet_seconds):
        monkeypatch.setattr("sys.stderr", stream)
        monkeypatch.setattr(display, "QUIET_SECONDS", quiet_seconds)
        with display.progress_bar() as progress, ThreadPoolExecutor(4) as threads:
            for _ in range(200 if stream.isatty() and not quiet_seconds else 1):
                list(threads.map(progress, ["learn", "judge"] * 8, [None, 0.25] * 8))
                progress("[red]judge", 0.5)
                time.sleep(0.15)
                if "50%" in stream.getvalue():
                    break
        return stream.getvalue()

    assert drawn(Terminal(), 60) == drawn(io.StringIO(), 0) == ""
    assert "[red]judge" in drawn(Terminal(), 0)


def test_a_result_without_a_folder_shows_itself_in_a_notebook():
    frame = noisy_table()[0].rename_axis("n").reset_index()
    for data in (frame, {"north": frame[:300], "south": frame[300:]}):
        result = distnoise.scan(data, "label", method="partitioning", id="n")
        top = result.verdicts.nlargest(1, "noise_score").iloc[0]
        assert f"{result.summary['flagged']} flagged in 600 rows" in result._repr_html_()
        assert f"<tr><td>{top['row']}</td>" in result._repr_html_().replace('<td class="text">north</td>', "").replace(
            '<td class="text">south</td>', ""
        )
    lazy = distnoise.scan(dd.from_pandas(frame, npartitions=2), "label")
    assert "flagged in 600 rows" in lazy._repr_html_()


def test_a_narrow_terminal_breaks_the_table_between_words(tmp_path, monkeypatch, capsys):
    result = scanned(tmp_path)
    monkeypatch.setenv("COLUMNS", "48")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    display.show_result(result)
    table = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out).split("\n\n")[1].splitlines()
    assert max(map(len, table)) <= 48
    assert result.shortlist["reason"][0].as_py() in " ".join(" ".join(table).split())
