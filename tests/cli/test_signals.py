"""A command that is told to stop leaves nothing behind."""

import signal
import subprocess
import sys

import pytest

from tests.tables import noisy_table

SIGNALLED_SCAN = """
import os, sys
from distnoise import api, cli
api.summarise = lambda *_: os.kill(os.getpid(), {number})
sys.argv = ["distnoise", "scan", "a.csv", "--label", "label", "--out", "scan"]
cli.main()
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_hidden_folder(tmp_path, name):
    noisy_table(100)[0].to_csv(tmp_path / "a.csv", index=False)
    program = SIGNALLED_SCAN.format(number=int(number := getattr(signal, name)))
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert done.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
