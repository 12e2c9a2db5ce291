"""What each constant of the noise model is worth: the change in every measure when it is halved, and doubled.

python -m benchmarks.constants TABULAR --real REAL_NOISE

The members vote once on each table, and only the noise model is fitted again. That is exact, except that boosting
keeps the first noise matrix that the defaults gave it. Constants that act only on large tables, or before the votes,
are measured by whole scans of large invented tables.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

import distnoise
from benchmarks import common, member_votes, rare_classes, synthetic
from distnoise.methods.committee import members, method, noise
from distnoise.models.noise import anchors, fitting, model, rarity

MODULES = (model, anchors, fitting, rarity, method, noise, members)
AT_SITES = {"SITE_SPREAD", "SITE_STEPS", "SITE_FACTORS"}
WITH_USERS_MEMBERS = {"IN_SAMPLE_ACCURACY", "IN_SAMPLE_LEAD", "LEARNER_FOLDS"}
ON_LARGE_TABLES = {"TREES_LAG_BY", "CHEAP_BOOSTING_ROWS", "SETTLED_NATS_A_ROW"} | {
    name for module in (rarity, noise, members) for name in vars(module) if name not in {"VOTE_BINS", "LEARNER_FOLDS"}
}
Measures = dict[str, float]


def constants() -> dict[str, float]:
    own = (item for module in MODULES for item in vars(module).items())
    return {name: value for name, value in own if name.isupper() and name != "SMALLEST_CLASS"}


def scaled(name: str, factor: float) -> ExitStack:
    """While this is entered, the constant is `factor` times as large in every module that uses it."""
    value, patches = constants()[name], ExitStack()
    changed = int(np.ceil(value * factor)) if isinstance(value, int) else value * factor
    for module in MODULES:
        if hasattr(module, name):
            patches.enter_context(mock.patch.object(module, name, changed))
    return patches


def refit(own: member_votes.Recording) -> tuple[np.ndarray, int]:
    """The rows' scores and the rounds of the fit, as `Committee` gets them from these votes."""
    n_classes, each = own.first.shape[1], np.arange(len(own.labels))
    all_votes = own.first if own.boosted is None else np.concatenate([own.first, own.boosted[None]])
    evidence, weights = model.evidence_of(all_votes), np.ones(len(each), np.float32)
    cells, counts = anchors.vote_cells(own.first.mean(axis=0), own.labels)
    counted, labels = anchors.anchor_counts(cells, counts / own.copies, n_classes), np.bincount(own.labels) / own.copies
    start = anchors.starting_model(counted, labels, model.starting_weights(len(all_votes)), np.ones(n_classes))
    tried = []

    def measure(trial: model.NoiseModel) -> model.Fit:
        tried.append(trial)
        return model.Fit.from_flat(model.measure_fit(trial, evidence, own.labels, weights).flat() / own.copies, trial)

    fitted, fit = fitting.fit_noise_model(start, measure, labels.sum())
    if method._lack_of_signal(fit, labels):
        return np.zeros(len(each)), len(tried)
    matrix = method._at_least(fitted.matrices[0], anchors.one_way_confusion(counted), method.ONE_WAY_SHARE)
    return 1 - model.posterior(fitted.true_class(evidence), matrix, own.labels)[own.labels, each], len(tried)


def on_recordings(recordings: list[member_votes.Recording]) -> Measures:
    """Mistakes in percent of the rows by group, but average precision for real errors."""
    runs = []
    for own in recordings:
        scores, rounds = refit(own)
        runs.append({own.group: 100 * np.mean((scores > 0.5) != own.wrong), "rounds": rounds})
        if own.group == "real":
            runs[-1] = {"real AP": 100 * average_precision_score(own.wrong, scores), "rounds": rounds}
    return pd.DataFrame(runs).mean().to_dict()


def at_sites() -> Measures:
    """How far off a site's own noise rate is, in percent, where the pooled rate is 15%."""
    random, errors = np.random.default_rng(0), []
    for rows, rate, _ in itertools.product([60, 300, 2000], [0.02, 0.15, 0.35], range(10)):
        true = random.choice(3, rows, p=random.dirichlet([2, 2, 2]))
        odds = np.exp(3 * (3 * np.eye(3)[true] + random.normal(size=(rows, 3))))
        labels = (true + (random.random(rows) < rate) * random.integers(1, 3, rows)) % 3
        own = model.adapted_to_site(0.075 + 0.775 * np.eye(3), odds.T / odds.sum(axis=1), labels)
        errors.append(abs(1 - own[0, 0] - rate))
    return {"site's rate": 100 * float(np.mean(errors))}


def with_users_members() -> Measures:
    """Mistakes with a user's classifier, and how often the warning about in-sample probabilities is wrong."""
    mistakes, misjudged = [], []
    for spread, rate in itertools.product([0.5, 3], [0, 0.03]):
        points, given, wrong = synthetic.in_memory(2000, classes=3, blobs=1, spread=spread)
        points, true = points[~wrong], pd.Series(given[~wrong])
        labels = common.add_noise(true, "uniform", rate)
        flagged = distnoise.scan(points, labels, learner=LogisticRegression()).verdicts["is_label_issue"]
        mistakes.append(np.mean(flagged != (labels != true)))
        for brought in (labels, true) if rate else (true,) * (spread > 1):
            warnings = distnoise.scan(points, labels, pred_probs=pd.get_dummies(brought) * 1.0).summary["warnings"]
            misjudged.append(any("out-of-fold" in own for own in warnings) != (brought is labels))
    return {"with a learner": 100 * float(np.mean(mistakes)), "wrong warnings": sum(misjudged)}


def large_tables() -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    frame, true, _ = rare_classes.table(300_000, "plain", "both", 0)
    yield "rare", frame, frame["label"].to_numpy() != true
    for name, rows, shape in [("large", 150_000, {}), ("100 classes", 40_000, {"classes": 100, "blobs": 1})]:
        points, given, wrong = synthetic.in_memory(rows, **shape)
        yield name, pd.DataFrame(points).add_prefix("x").assign(label=given), wrong


def on_large_tables(tables: list[tuple[str, pd.DataFrame, np.ndarray]]) -> Measures:
    """Mistakes in percent of the wrong labels, and processor time."""
    start, measures = time.process_time(), {}
    for name, frame, wrong in tables:
        measures[name] = 100 * np.sum(distnoise.scan(frame, "label").verdicts["is_label_issue"] != wrong) / wrong.sum()
    return measures | {"seconds": time.process_time() - start}


def compare(title: str, names: list[str], measure: Callable[[], Measures]) -> pd.DataFrame:
    defaults = pd.Series(measure())
    lines = {("defaults", 1.0): defaults}
    for name, factor in itertools.product(names, (0.5, 2.0)):
        with scaled(name, factor):
            lines[name, factor] = pd.Series(measure()) - defaults
    common.show(table := pd.DataFrame(lines).T, f"{title}: the defaults' measures, then changes from them")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="tables with a `label` column, to which noise is added")
    parser.add_argument("--real", help="a folder of tables that also have a `true_label` column")
    parser.add_argument("--skip", nargs="*", default=[], help="tables to leave out")
    parser.add_argument("--only", nargs="*", default=list(constants()), choices=list(constants()), metavar="CONSTANT")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--save", help="a CSV file for all the changes")
    options, tables = parser.parse_args(), []

    def among(names: set[str]) -> list[str]:
        return [name for name in options.only if name in names]

    if names := among(set(constants()) - AT_SITES - WITH_USERS_MEMBERS - ON_LARGE_TABLES):
        recordings = [
            member_votes.record(case, seed)
            for seed in options.seeds
            for case in itertools.chain(
                member_votes.injected(options.folder, options.skip, seed),
                member_votes.invented(seed),
                member_votes.real(options.real, seed) if options.real else [],
            )
        ]
        differing = sum(np.sum((refit(own)[0] > 0.5) != own.flagged) for own in recordings)
        print(f"Refitting changes {differing} flags of {sum(len(own.labels) for own in recordings):,} scanned rows.")
        with threadpool_limits(1):
            tables.append(compare("Refitted", names, lambda: on_recordings(recordings)))
    if names := among(AT_SITES):
        tables.append(compare("At sites", names, at_sites))
    if names := among(WITH_USERS_MEMBERS):
        tables.append(compare("With the user's members", names, with_users_members))
    if names := among(ON_LARGE_TABLES):
        large = list(large_tables())
        on_large_tables(large)  # The first scan loads the kernels.
        tables.append(compare("Large tables", names, lambda: on_large_tables(large)))
    if options.save:
        pd.concat(tables).to_csv(options.save, index_label=["constant", "factor"])


if __name__ == "__main__":
    main()
