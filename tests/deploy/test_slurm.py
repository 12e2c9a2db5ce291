import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil

import distnoise

SBATCH = """#!/bin/bash
cp "$1" job.sh
setsid bash job.sh > worker.log 2>&1 < /dev/null &
echo $! > job.pid
echo "Submitted batch job $!"
"""


def test_the_slurm_job_runs_with_stand_ins_for_sbatch_and_scancel(folder, tmp_path):
    for name, script in {"sbatch": SBATCH, "scancel": '#!/bin/bash\nkill -KILL -- "-$1"\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    job = Path(__file__).parents[2] / "deploy/slurm/scan.py"
    options = "--label label --out out --interface lo --queue cpu --jobs 1 --cores 2 --method partitioning"
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, job, folder, *options.split()]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)

    assert "#SBATCH -p cpu" in (tmp_path / "job.sh").read_text()
    assert "tls://127.0.0.1" in (tmp_path / "worker.log").read_text()
    expected = distnoise.scan(folder, "label", method="partitioning").verdicts
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/verdicts.parquet"), expected)
    pid = int((tmp_path / "job.pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
