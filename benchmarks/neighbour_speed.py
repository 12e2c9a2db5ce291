"""The time and memory of the neighbour methods as rows grow, and their time beside their peers'.

    python -m benchmarks.neighbour_speed [--rows 50000 500000] [--peers-up-to 50000] [--only NAME ...]

Each job runs in a process of its own, after a small run that loads the kernels. The peers get the same job
done from a ready matrix: scikit-learn's neighbours, with its K-means for `cluster`, and imbalanced-learn's
edited nearest neighbours. Quality is the F1 of the flags, or the error of the rate.
"""

import argparse
import multiprocessing
import resource
import sys
import time

import numpy as np
import pandas as pd

import distnoise
from benchmarks.common import measures, show
from benchmarks.synthetic import NOISE, in_memory

CLASSES = 5
MOST_GROWTH = 1.3
MOST_MEGABYTES = 2000


def ours(job, X, y):
    if job == "rate":
        return distnoise.estimate_noise_rate(X, y).rate
    frame = pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(y).add_prefix("label"))
    return distnoise.scan(frame, list(frame.filter(like="label")), method=job).verdicts["is_label_issue"]


def peer(job, X, y):
    from imblearn.under_sampling import EditedNearestNeighbours, RepeatedEditedNearestNeighbours
    from sklearn.cluster import KMeans
    from sklearn.neighbors import NearestNeighbors

    if job == "cnc-nos":
        editor = RepeatedEditedNearestNeighbours(sampling_strategy="all", kind_sel="mode", max_iter=10)
        return ~np.isin(np.arange(len(y)), editor.fit_resample(X, y) and editor.sample_indices_)
    if job == "mr-knn":
        near = NearestNeighbors(n_neighbors=45).fit(X).kneighbors(return_distance=False)
        return (np.abs(y[near].mean(axis=1) - y) > 0.5).ravel()
    if job == "rate":
        editor = EditedNearestNeighbours(sampling_strategy="all", n_neighbors=20, kind_sel="mode")
        return 1 - len(editor.fit_resample(X, y)[1]) / len(y)
    near = NearestNeighbors(n_neighbors=10).fit(X).kneighbors(return_distance=False)
    votes = np.eye(CLASSES)[y[near]].mean(axis=1)
    for size in np.geomspace(2 * CLASSES, max(2 * CLASSES, min(256, len(y) // 10)), 5).round().astype(int):
        clusters = KMeans(size, n_init=1, random_state=0).fit_predict(X)
        votes += pd.crosstab(clusters, y, normalize="index").loc[clusters].to_numpy() / 5
    return votes.argmax(axis=1) != y


def table(job, rows):
    X, y, wrong = in_memory(round(rows / (1 - NOISE)) if job == "mr-knn" else rows, classes=CLASSES)
    if job != "mr-knn":
        return X, y, wrong
    # The true classes of the rows that were left alone, one column each, with cells flipped.
    X, y, _ = (array[~wrong] for array in (X, y, wrong))
    flipped = np.random.default_rng(0).random((len(y), CLASSES)) < NOISE / 3
    return X, np.eye(CLASSES, dtype=np.int8)[y] ^ flipped, flipped.ravel()


def timed(run, job, rows):
    run(job, *table(job, 1000)[:2])
    X, y, wrong = table(job, rows)
    cpu, wall = time.process_time(), time.perf_counter()
    found = run(job, X, y)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    quality = abs(found - wrong.mean()) if job == "rate" else measures(wrong, found, found)["F1"]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"CPU s": cpu, "wall s": wall, "MB": megabytes, "quality": quality}


def apart(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(timed, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 50_000, 500_000])
    parser.add_argument("--peers-up-to", type=int, default=50_000)
    parser.add_argument("--only", nargs="+", default=["rate", "cluster", "cnc-nos", "mr-knn"])
    options = parser.parse_args()
    found, sizes = {}, sorted(options.rows)
    for job in options.only:
        for rows in sizes:
            found[job, rows] = own = apart(ours, job, rows)
            if rows <= options.peers_up_to:
                theirs = apart(peer, job, rows)
                own["peer quality"] = theirs["quality"]
                own |= {f"peer / own, {clock}": theirs[clock] / own[clock] for clock in ("CPU s", "wall s")}
    figures = pd.DataFrame(found).T
    show(figures)
    if len(sizes) < 2:
        return 0
    cpu = figures["CPU s"].unstack()
    growth = cpu[sizes[-1]] / cpu[sizes[-2]]
    show(growth.to_frame("times as long"), f"{sizes[-1]:,} rows against {sizes[-2]:,}")
    return int(growth.max() > MOST_GROWTH * sizes[-1] / sizes[-2] or figures["MB"].max() > MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
