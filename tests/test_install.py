"""What an installation needs: the declared packages, and no folder to write to but the results' and /tmp."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pandas as pd
import pytest

import distnoise
from benchmarks.consortium import DISTNOISE, Consortium
from tests.sites.planted import require_tested_distributed
from tests.tables import noisy_table

PACKAGE = Path(distnoise.__file__).parent


def imported_modules():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_declared_dependencies_are_the_imported_ones():
    outside = {name.partition(".")[0] for name in imported_modules()} - {"distnoise", *sys.stdlib_module_names}
    providers = packages_distributions()
    imported = {providers[module][0].lower().replace("_", "-") for module in outside}
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = project["dependencies"] + [line for extra in ("delta", "embed", "spss") for line in extras[extra]]
    assert imported == {re.match(r"[\w-]+", line)[0].lower() for line in declared}


@pytest.fixture
def read_only(tmp_path):
    """Keywords of `Popen` for a copy of the package that can cache nothing, and a home that cannot be made.

    Root ignores permissions, but not a file that stands where a folder should be.
    """
    install = tmp_path / "install"
    shutil.copytree(PACKAGE, install / "distnoise", ignore=shutil.ignore_patterns("__pycache__"))
    for marker in list(install.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    (install / "home").touch()
    before = sorted(install.rglob("*"))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    yield {"cwd": install, "env": env | {"HOME": str(install / "home"), "PYTHONPATH": str(install)}}
    assert sorted(install.rglob("*")) == before


@pytest.fixture
def table(tmp_path):
    noisy_table(300)[0].to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_a_read_only_install_scans(read_only, table, tmp_path):
    subprocess.run([*DISTNOISE, "scan", table, "--label", "label", "--out", tmp_path / "out"], check=True, **read_only)
    scores = pd.read_parquet(tmp_path / "out" / "verdicts.parquet")["noise_score"]
    assert scores.tolist() == distnoise.scan(table, "label").verdicts["noise_score"].tolist()


def test_a_read_only_install_serves_as_a_site(read_only, table, tmp_path):
    require_tested_distributed()
    with Consortium(tmp_path, ["a"]) as consortium:
        consortium.start_coordinator()
        options = ["--kit", consortium.kits / "a", "--out", tmp_path / "a", "--data", f"trees={table}"]
        consortium.start("a", [*DISTNOISE, "site", *options, "--label", "label"], **read_only)
        consortium.wait_for("a")
        summary = distnoise.scan("trees", kit=consortium.analyst).summary
    assert summary["flagged"] == distnoise.scan({"a": table}, "label").summary["flagged"] > 0
    assert "Traceback" not in consortium.log("a")
