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
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
        options = f"--label label --method partitioning --out {tmp_path / 'out'} --scheduler tcp://127.0.0.1:{port}"
        scan = subprocess.Popen(
            [sys.executable, "-m", "distnoise", "scan", folder, *options.split()], env=os.environ | environment
        )
        placeholder.settimeout(60)
        placeholder.accept()[0].close()
    time.sleep(1)
    with scan, start_cluster(1, scheduler_port=port):
        assert scan.wait(120) == 0
