"""A coordinator and sites as real processes on loopback, for benchmarks and tests."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from distnoise.errors import DistnoiseError
from distnoise.sites.identity.authority import update_kits
from distnoise.sites.identity.kit import ANALYST, Kit
from distnoise.sites.network.link import Link

DISTNOISE = [sys.executable, "-m", "distnoise"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, what: str, seconds: float = 180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting until {what}.")
        time.sleep(0.1)
    return found


class Consortium:
    """In `folder`: the kits in kits/, each process's log as NAME.log, and each site's results in NAME/.

    With a `checkout`, the processes run that copy of distnoise.
    """

    def __init__(self, folder: Path, sites, analysts=("analyst",), checkout: Path | None = None) -> None:
        self.popen = {"cwd": checkout} if checkout else {}
        self.folder, self.kits, self.port = folder, folder / "kits", free_port()
        self.analyst = self.kits / analysts[0]
        self.processes: dict[str, subprocess.Popen] = {}
        update_kits(self.kits, f"127.0.0.1:{self.port}", sites, analysts, [])

    def __enter__(self) -> "Consortium":
        return self

    def __exit__(self, *error: object) -> None:
        for name in list(self.processes):
            self.kill(name)

    def start(self, name: str, command, **popen) -> None:
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, **self.popen | popen
            )

    def start_coordinator(self, *options) -> None:
        self.start("coordinator", [*DISTNOISE, "coordinator", "--kit", self.kits / "coordinator", *options])

    def start_site(self, name: str, *options) -> None:
        self.start(name, [*DISTNOISE, "site", "--kit", self.kits / name, "--out", self.folder / name, *options])

    def restart(self, name: str) -> None:
        self.start(name, self.kill(name))

    def kill(self, name: str):
        """Returns the command that had started it."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()
        return process.args

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def online(self) -> set[str]:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} has ended:\n{self.log(name)}")
        with suppress(DistnoiseError), Link(Kit.load(self.analyst, ANALYST)) as link:
            return {site for site, online in link.status().items() if online}
        return set()

    def wait_for(self, sites) -> None:
        wait_until(lambda: self.online() == set(sites), f"exactly {sorted(sites)} are online")
