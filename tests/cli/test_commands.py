"""The command line, run as users run it."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import distnoise
from distnoise.cli import app
from tests.tables import f1, noisy_table


def run(*arguments, cwd):
    command = [sys.executable, "-m", "distnoise", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_a_scan_writes_its_folder_and_fails_a_pipeline_that_is_too_noisy(tmp_path):
    frame, wrong = noisy_table()
    frame.assign(tag=[f"{i:04d}" for i in frame.index]).to_csv(tmp_path / "trees.csv", index=False)
    done = run("scan", "trees.csv", "--label", "label", "--id", "tag", "--json", "--max-noise", 0.02, cwd=tmp_path)
    out = tmp_path / "distnoise-out"
    assert (done.returncode, "--max-noise" in done.stderr) == (3, True)
    assert json.loads(done.stdout) == json.loads((out / "summary.json").read_text())
    assert {path.name for path in out.iterdir()} == {
        "verdicts.parquet",
        "summary.json",
        "report.html",
        "review.xlsx",
        "shortlist.parquet",
        "model.bin",
    }
    verdicts = pd.read_parquet(out / "verdicts.parquet")
    assert verdicts.loc[7, ["row", "source", "tag"]].tolist() == [7, "trees.csv", "0007"]
    assert f1(verdicts["is_label_issue"], wrong) > 0.85

    options = ["--method", "partitioning", "--set", "scheme=non-objection", "--max-noise", 0.3]
    again = run("scan", "trees.csv", "--label", "label", *options, cwd=tmp_path)
    assert (again.returncode, again.stderr) == (0, "")
    assert "distnoise-out" in again.stdout
    assert json.loads((out / "summary.json").read_text())["parameters"]["scheme"] == "non-objection"


@pytest.mark.parametrize(
    ("change", "arguments", "cause"),
    [
        (None, ["nowhere.csv", "--label", "label"], "nowhere.csv"),
        (None, ["trees.csv", "--label", "lable"], "'lable'.*Did you mean 'label'"),
        (None, ["trees.csv"], "--label"),
        (None, ["trees.csv", "--label", "label", "--method", "comittee"], "Did you mean 'committee'"),
        (None, ["trees.csv", "--label", "label", "--set", "depth=3"], "no parameter 'depth'"),
        (None, ["trees.csv", "--label", "label", "--out", "."], "not empty"),
        (lambda frame: frame.assign(label="ash"), ["trees.csv", "--label", "label"], "only one class"),
        (
            lambda frame: frame.assign(label=np.sqrt(frame.index)),
            ["trees.csv", "--label", "label", "--method", "partitioning"],
            "continuous",
        ),
        (lambda frame: frame.iloc[:0], ["trees.csv", "--label", "label"], "no rows"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, change, arguments, cause):
    frame, _ = noisy_table(200)
    (change(frame) if change else frame).to_csv(tmp_path / "trees.csv", index=False)
    done = run("scan", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(f"distnoise: .*{cause}.*\n", done.stderr)
    assert [path.name for path in tmp_path.iterdir()] == ["trees.csv"]


def test_the_demo_finds_most_of_what_it_spoils(tmp_path):
    done = run("demo", cwd=tmp_path)
    found, spoiled = re.search(r"found (\d+) of the (\d+)", done.stdout).groups()
    assert int(found) >= 0.7 * int(spoiled)
    assert (tmp_path / "distnoise-out" / "report.html").exists()


def test_rate_counts_the_set_aside_columns_that_it_does_not_list(tmp_path):
    noisy_table(200)[0].assign(**{f"same{n}": 1 for n in range(32)}).to_csv(tmp_path / "trees.csv", index=False)
    shown = CliRunner().invoke(app, ["rate", str(tmp_path / "trees.csv"), "--label", "label"]).stdout
    assert "Set aside 2 more columns; --json lists all." in shown


def test_the_audit_log_can_be_read_on_a_console_that_lacks_some_of_its_letters(tmp_path):
    sites = {"a": noisy_table(500)[0].replace("loam", "ил")}
    job = distnoise.scan(sites, "label", method="partitioning", out=tmp_path).summary["job"]
    command = ["audit", str(tmp_path / "a"), job]
    shown = CliRunner(charset="cp1252").invoke(app, command)
    assert (shown.exit_code, r"'\u0438\u043b'" in shown.stdout) == (0, True)
    assert list(json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["jobs"]) == [job]


def test_help_loads_no_heavy_library(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "distnoise", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "pyarrow", "numba", "dask", "sklearn"}
