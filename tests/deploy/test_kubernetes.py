"""Without Kubernetes: the job's settings are given to a real scan."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import yaml


def test_the_job_waits_for_a_scheduler_that_starts_late(start_cluster, folder, tmp_path):
    manifest = yaml.safe_load((Path(__file__).parents[2] / "deploy/kubernetes/scan.yaml").read_text())
    (container,) = manifest["spec"]["job"]["spec"]["containers"]
    # Without the job's own setting, this one would end the wait at once.
    (tmp_path / "dask.yaml").write_text("distributed: {comm: {timeouts: {connect: 100ms}}}")
    environment = {"DASK_CONFIG": str(tmp_path)} | {own["name"]: own["value"] for own in container["env"]}
    environment |= {"DASK_LOGGING__DISTRIBUTED": "debug"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--label label --method partitioning --out {tmp_path / 'out'} --scheduler tcp://127.0.0.1:{port}"
    command = [sys.executable, "-m", "distnoise", "scan", folder, *options.split()]
    with subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True) as scan:
        assert any("Could not connect" in line for line in scan.stderr)
        time.sleep(1)
        with start_cluster(1, scheduler_port=port):
            scan.communicate(timeout=120)
    assert scan.returncode == 0
