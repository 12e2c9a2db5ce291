import shutil
import subprocess
import sys
from pathlib import Path

import distnoise


def test_a_later_process_loads_a_kernel_without_the_compiler():
    script = """
import sys, numpy as np
from distnoise.models.grid import sum_by_group
print(sum_by_group(np.ones((3, 1)), np.array([0, 1, 1]), 2).ravel(), "numba.np.linalg" in sys.modules)
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1] == "[1. 2.] False\n"


def test_a_change_to_another_file_recompiles_a_kernel(tmp_path):
    package = tmp_path / "distnoise"
    shutil.copytree(Path(distnoise.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "models/constant.py").write_text("VALUE = 1")
    (package / "models/reader.py").write_text(
        "from distnoise.models.constant import VALUE\n"
        "from distnoise.models.kernel import kernel\n"
        "print(kernel(lambda: VALUE)())"
    )
    command = [sys.executable, "-m", "distnoise.models.reader"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "1\n"
    (package / "models/constant.py").write_text("VALUE = 22")
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "22\n"
