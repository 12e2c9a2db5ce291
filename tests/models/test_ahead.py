import os
import subprocess
import sys

from tests.tables import noisy_table

COMPILED = """
import distnoise
from distnoise.models.trees import boosting, explaining, growing
distnoise.scan("trees.csv", "label")
kernels = [own for module in (boosting, explaining, growing) for own in vars(module).values() if hasattr(own, "stats")]
kernels = [own for own in kernels if own.stats.cache_path]
print(sum(len(own.stats.cache_hits) for own in kernels), sum(len(own.stats.cache_misses) for own in kernels))
"""


def test_a_scan_finds_the_kernels_that_were_compiled_ahead(tmp_path):
    noisy_table()[0].to_csv(tmp_path / "trees.csv", index=False)
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "cwd": tmp_path, "check": True, "text": True}
    subprocess.run([sys.executable, "-m", "distnoise.models.ahead"], **options)
    hits, misses = subprocess.run([sys.executable, "-c", COMPILED], stdout=subprocess.PIPE, **options).stdout.split()
    assert (hits, misses) == ("8", "0")
