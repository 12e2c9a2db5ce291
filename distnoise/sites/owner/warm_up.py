"""Compiling the default method's kernels while a site waits for its first job."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path

import locket  # type: ignore[import-untyped]
import numpy as np
import pandas as pd

from distnoise.engine.judging.delivery import Destination
from distnoise.engine.runners.base import EmbeddedRunner
from distnoise.engine.settings import Settings
from distnoise.methods import make_method
from distnoise.methods.run import Plan, run_job
from distnoise.sites.owner.offer import Offer

ROWS = 600
_LONGEST_WAIT_SECONDS = 300


def warm_up() -> None:
    """Scan a made-up table. Sites that share a cache take turns, so that only the first compiles."""
    random, settings = np.random.default_rng(0), Settings(labels=["label"])
    labels = random.integers(3, size=ROWS)
    numbers = labels[:, None] + random.normal(0, 0.4, (ROWS, 2))
    table = pd.DataFrame(numbers).assign(level=random.choice(["x", "y"], ROWS), label=labels)
    cache = os.environ["NUMBA_CACHE_DIR"]
    try:
        with locket.lock_file(Path(cache, "lock"), timeout=_LONGEST_WAIT_SECONDS) if cache else nullcontext():
            runner = EmbeddedRunner(Offer(table, settings).open().stores, settings, Destination())
            run_job(runner, Plan(make_method("committee", {})))
    except Exception:
        logging.getLogger("distnoise.sites").exception("Could not compile ahead; the first job will")
