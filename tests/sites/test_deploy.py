"""Without a container engine or systemd: the files are checked, and their commands run as processes."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from benchmarks.consortium import Consortium
from distnoise.sites.guard.policy import Policy
from distnoise.sites.network.comms import TESTED_VERSIONS
from tests.sites.planted import require_tested_distributed

DEPLOY = Path(__file__).parents[2] / "deploy/sites"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def filled_in(words, variables):
    return [re.sub(r"\$\{(\w+)[^}]*\}", lambda match: variables[match[1]], word) for word in words]


def container(project, name):
    """The service's command, and a working folder with links where its volumes would be mounted."""
    folder, workdir = project / f"in-{name}", re.search(r"^WORKDIR (\S+)", DOCKERFILE, re.M)[1]
    folder.mkdir()
    for source, target, *_ in (volume.split(":") for volume in SERVICES[name]["volumes"]):
        if source.startswith("./"):
            (folder / Path(target).relative_to(workdir)).symlink_to((project / source).resolve(strict=True))
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.+)", DOCKERFILE, re.M)[1])
    return entrypoint + filled_in(SERVICES[name]["command"], {"LABEL": "label"}), folder


def unit_command(name):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / f"distnoise-{name}.service")
    variables = dict(line.split("=", 1) for line in (DEPLOY / "site.env").read_text().splitlines())
    return filled_in(shlex.split(unit["Service"]["ExecStart"]), variables | {"LABEL": "label"})


def test_the_compose_file_and_then_the_units_run_a_job(site_files, tmp_path):
    require_tested_distributed()
    for folder in ("data", "out/a", "out/b", "out/c", "out/analyst"):
        (tmp_path / folder).mkdir(parents=True)
    for path in site_files.values():
        shutil.copy(path, tmp_path / "data")
    with Consortium(tmp_path, list("abc")) as consortium:
        for name in ("coordinator", "site-a", "site-b"):
            command, folder = container(tmp_path, name)
            consortium.start(name, command, cwd=folder, env=ENVIRONMENT)
        command, folder = container(tmp_path, "site-c")
        assert command == consortium.processes["site-a"].args
        shutil.copy(DEPLOY / "policy.toml", folder)
        consortium.start("site-c", unit_command("site"), cwd=folder, env=ENVIRONMENT)
        consortium.wait_for("abc")
        consortium.kill("coordinator")
        consortium.start("coordinator", unit_command("coordinator"), cwd=tmp_path / "in-coordinator", env=ENVIRONMENT)
        consortium.wait_for("abc")

        command, folder = container(tmp_path, "analyst")
        subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, timeout=600)
        for process in consortium.processes.values():
            process.terminate()
            assert process.wait(60) == 0
    summary = json.loads((tmp_path / "out/analyst/summary.json").read_text())
    assert summary["rows"] == 930
    assert all((tmp_path / "out" / site / summary["job"] / "review.xlsx").exists() for site in "abc")


def test_the_files_agree_with_the_package():
    assert "/src[sites]" in DOCKERFILE
    (pinned,) = tomllib.loads((DEPLOY.parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "sites"
    ]
    assert pinned.removeprefix("distributed==") in TESTED_VERSIONS
    for line in re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.M):
        assert all((DEPLOY.parents[1] / source).exists() for source in line.split())
    assert Policy.load(DEPLOY / "policy.toml") == Policy()
    assert not any("ports" in service for service in SERVICES.values())


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units():
    checked = subprocess.run(["systemd-analyze", "verify", *DEPLOY.glob("*.service")], capture_output=True, text=True)
    assert checked.returncode == 0
    assert "distnoise" not in checked.stderr
