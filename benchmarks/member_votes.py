"""The committee's votes on tables with known wrong labels, recorded once so that the noise model can be refitted."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

import distnoise
from benchmarks import common
from distnoise.engine.data.store import row_ids
from distnoise.methods.committee import method, noise
from distnoise.methods.committee.boosting import BoostingEnd, boosting_votes


class Case(NamedTuple):
    group: str
    frame: pd.DataFrame
    wrong: np.ndarray
    options: dict


@dataclass
class Recording:
    group: str
    first: np.ndarray
    """(members, classes, rows) votes of all members but boosting."""
    boosted: np.ndarray | None
    labels: np.ndarray
    copies: float
    wrong: np.ndarray
    flagged: np.ndarray
    """By the scan itself."""


def record(case: Case, seed: int) -> Recording:
    group, frame, wrong, options = case
    with (
        mock.patch.object(noise, "all_evidence", wraps=noise.all_evidence) as evidence,
        mock.patch.object(method, "find_anchors", wraps=method.find_anchors) as anchors,
    ):
        flagged = distnoise.scan(frame, "label", random_state=seed, **options).verdicts["is_label_issue"].to_numpy()
    (partition, *_), blocks, votes = zip(*(call.args for call in evidence.call_args_list), strict=True)
    ids = pd.Index(row_ids(np.arange(len(frame)), partition.settings))
    positions = ids.get_indexer(np.concatenate([rows.ids for rows in blocks]))
    boosted = (
        np.vstack([boosting_votes(partition, rows) for rows in blocks]).T if partition.facts(BoostingEnd) else None
    )
    labels, copies = np.concatenate([rows.labels for rows in blocks]), anchors.call_args.args[0].copies
    return Recording(group, np.dstack(votes), boosted, labels, copies, wrong[positions], flagged[positions])


def injected(folder: str, skip: list[str], seed: int) -> Iterator[Case]:
    for _, frame in common.tables(folder, skip=skip, seed=seed):
        for kind, rate in common.NOISES.values():
            given = common.add_noise(frame["label"], kind, rate, seed)
            wrong = (given != frame["label"]).to_numpy()
            yield Case("noisy" if rate else "clean", frame.assign(label=given), wrong, {})


def real(folder: str, seed: int) -> Iterator[Case]:
    for _, frame in common.tables(folder, seed=seed, most_rows=3000):
        wrong = (frame["label"] != frame["true_label"]).to_numpy()
        yield Case("real", frame.drop(columns=["true_label", "annotator"], errors="ignore"), wrong, {})


def invented(seed: int) -> Iterator[Case]:
    """The kinds of table that the injected suite lacks, and that some constant exists for."""
    random = np.random.default_rng(seed)

    def gaussian(group: str, sizes: list[int], gap: float, rate: float, kind="uniform", mistyped=0, told=False) -> Case:
        true = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
        centres = random.normal(size=(len(sizes), columns))
        centres *= gap / np.median(pdist(centres))
        given = common.add_noise(pd.Series(true), kind, rate, random.integers(2**32)).to_numpy().copy()
        given[: 10 * mistyped] = len(sizes) + np.arange(10 * mistyped) // 10
        frame = pd.DataFrame(centres[true] + random.normal(size=(len(true), columns))).add_prefix("x")
        options = {"pred_probs": pd.get_dummies(true) * 0.85 + 0.15 / len(sizes)} if told else {}
        return Case(group, frame.assign(label=given), given != true, options)

    for classes, columns in itertools.product((2, 3, 4), (4, 12)):  # noqa: B007 - `gaussian` reads `columns`
        yield gaussian("small", [150 // classes] * classes, 6, 0.1)
        yield gaussian("small", [400 // classes] * classes, 6, 0.08)
        yield gaussian("overlap", [300 // classes] * classes, 3, 0)
        yield gaussian("overlap", [2000 // classes] * classes, 1.5, 0)
        yield gaussian("mistyped", [2000 // classes] * classes, 3.5, 0.1, mistyped=3 * classes)
        yield gaussian("heavy", [2000 // classes] * classes, 5, 0.25 + 0.06 * classes)
        yield gaussian("heavy", [1800] + [200] * (classes - 1), 5, 0.35, "pair")
        yield gaussian("no signal", [300] * classes, 0, 0)
        yield gaussian("no signal", [1000] * classes, 0.5, 0)
        yield gaussian("told", [600 // classes] * classes, 0.5, 0.1, told=True)
    yield gaussian("many", [60] * 25, 8, 0.15, "pair")
    yield gaussian("many", [40] * 60, 8, 0.1)
