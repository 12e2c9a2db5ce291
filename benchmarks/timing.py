"""Timing a job beside its peer."""

import os
import subprocess
import sys
import time
from operator import itemgetter

import distnoise
from benchmarks import common


def timed(work, times=1):
    """(the shortest time, the result)."""
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def settled(work):
    """Like `timed`. Quick work runs again, as its first run may have loaded or compiled code."""
    first = timed(work)
    return min(first, timed(work, 4 if first[0] < 1 else 1), key=itemgetter(0)) if first[0] < 15 else first


def repeats(rows):
    return 5 if rows <= 5_000 else 1


def line(job, ours, peer, theirs, wrong=None):
    """`ours` and `theirs` are (seconds, flags)."""
    figures = {"job": job, "peer": peer, "s": ours[0], "peer s": theirs[0], "ratio": theirs[0] / ours[0]}
    if wrong is not None:
        own, other = (common.measures(wrong, flags, flags) for _, flags in (ours, theirs))
        figures |= {"F1": own["F1"], "peer F1": other["F1"]}
        figures |= {"mistakes": own["mistakes"], "peer mistakes": other["mistakes"]}
    return figures


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)


def scanned(data, **options):
    def flags():
        verdicts = distnoise.scan(data, "label", **options).verdicts
        verdicts = verdicts.compute() if hasattr(verdicts, "compute") else verdicts
        return verdicts["is_label_issue"].sort_index(level=-1)

    return settled(flags)


def in_process_peer(frame, model):
    return settled(
        lambda: common.cleanlab_verdicts(common.as_matrix(frame.drop(columns="label")), frame["label"], model)[0]
    )
