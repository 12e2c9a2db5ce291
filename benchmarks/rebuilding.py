"""How much of a site's rows can be rebuilt from what the coordinator sees during one ordinary job.

python -m benchmarks.rebuilding                               # consortia of 2, 3 and 8 sites
python -m benchmarks.rebuilding --sites 60,800 --repeats 3    # one consortium, by the rows of each site

The tables are invented, and the replies are recorded from a job in this process. The coordinator knows every tree
and step, so it knows what any row would add to the class counts under rules and to boosting's sums. Simulated
annealing looks for rows that add up to what it saw. Gram matrices and the noise model's sums are not used.

Each real person then takes the label and the rare trait of the rebuilt rows most like them in the other columns.
The control matches the same people to the rows rebuilt from jobs on other people of the same population.
To measure version 0.2.0, put its checkout first on PYTHONPATH and run this file by its path.
"""

import argparse
import sys
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numba
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import binom

import distnoise
from distnoise.engine.replies import add, from_fixed

sys.path.append(str(Path(__file__).parent))
from patients import patients

try:
    from distnoise.sites.analyst.runner import SitesRunner
except ImportError:
    from distnoise.sites.runner import SitesRunner

CONSORTIA = ["60,800", "200,800", "800,800", "60,200,800", "60,60,60,200,200,200,800,800"]
CONSORTIA += [",".join([rows] * sites) for rows in ("60", "200") for sites in (2, 3, 8)]
GAP = 2.0
"""The classes overlap, so that knowing a person's label is worth something beyond knowing their measurements."""
TEMPERATURES = (1.5, 0.1)
SNAPSHOTS = 8
"""The guesses are averaged over this many states from the second half of the search."""
ROW_VARIANCES = (1.0, 0.1, 0.01)
"""Roughly what one row adds to the variance of a count, a slope and a curvature."""


class Models(NamedTuple):
    """Every tree of the job, laid end to end, and the steps that boosting took."""

    nodes: np.ndarray
    forest_roots: np.ndarray
    """(repeats, folds), with -1 where a repeat has fewer trees."""
    boosting_roots: np.ndarray
    """(folds, rounds, trees)."""
    factors: np.ndarray
    prior: np.ndarray
    noise: np.ndarray


@contextmanager
def recording():
    """Yields a list that gets each request with the facts so far, and the replies as the coordinator can tell them."""
    seen = []

    def ask_pooled(runner, request, facts):
        # Version 0.2.0 got each site's reply by name. Now there is only the total.
        replies = ask(runner, request, facts) if by_site else {"": ask(runner, request, facts)}
        seen.append((type(request).__name__, list(facts), replies))
        return reduce(add, replies.values())

    ask, by_site = SitesRunner.ask, hasattr(SitesRunner, "ask_pooled")
    with patch.object(SitesRunner, "ask_pooled" if by_site else "ask", ask_pooled):
        yield seen


def facts_named(facts, name):
    return [fact for fact in facts if type(fact).__name__ == name]


def gather(seen, view, classes):
    """The models, and for each node: class counts, then boosting's rows, slopes and curvatures. NaN where unknown."""
    facts, trees, sums = seen[-1][1], [], []
    counted = next(replies[view] for name, _, replies in seen if name == "CountRules")
    width = 3 * classes + 1

    def place(own, observed):
        first = sum(len(tree.nodes) for tree in trees)
        trees.extend(own)
        sums.append(observed)
        return first + np.cumsum([0, *(len(tree.nodes) for tree in own)])[:-1]

    forests = []
    for rules in facts_named(facts, "Rules"):
        counts = counted[rules.plan.name]
        observed = np.full((sum(len(tree.nodes) for tree in rules.trees), width), np.nan)
        observed[:, :classes] = np.bincount(counts.cells, counts.counts, len(observed) * classes).reshape(-1, classes)
        roots = place(rules.trees, observed).reshape(-1, rules.plan.folds)
        forests.append(np.pad(roots, ((0, 0), (0, 8 - rules.plan.folds)), constant_values=-1))
    factors, rounds = [np.ones((sum(map(len, sums)), classes))], []
    boosts = [replies[view] for name, _, replies in seen if name == "Boost"][1:]
    for proposed, stepped, reply in zip(*(facts_named(facts, n) for n in ("Proposed", "Stepped")), boosts, strict=True):
        leaves = reply["last_leaves"] if isinstance(reply, dict) else reply[1]
        observed = np.c_[np.full((len(leaves.rows), classes), np.nan), leaves.rows, from_fixed(leaves.values)]
        roots = place([tree for fold in proposed.trees for tree in fold], observed)
        rounds.append(roots.reshape(len(proposed.trees), -1))
        factors.append(np.exp(np.concatenate(stepped.steps)))
    start = facts_named(facts, "BoostingStart")[0]
    words = np.concatenate([tree.nodes for tree in trees]).astype(np.int64)
    firsts = np.repeat(np.cumsum([0, *(len(tree.nodes) for tree in trees)])[:-1], [len(tree.nodes) for tree in trees])
    nodes = np.c_[words >> 16 & 0xFFFF, words & 0xFF, (words & 0xFF) + (words >> 8 & 0xFF), (words >> 32) + firsts]
    arrays = (np.concatenate(factors), start.prior, start.noise)
    models = Models(nodes.astype(np.int32), np.vstack(forests), np.stack(rounds, 1), *(a.astype(float) for a in arrays))
    return models, np.concatenate(sums)


def targets_and_weights(observed, sizes, classes):
    """Scale each leaf up for the rows that sites are likely to have withheld, and trust it the less for those."""
    rows = np.nansum(observed[:, : classes + 1], axis=1)
    true, shares = np.arange(1, sum(sizes) + 1), np.array(sizes)[:, None] / sum(sizes)
    released = true * (shares * binom.sf(distnoise.Policy().min_rows - 2, true - 1, shares)).sum(axis=0)
    likely = np.maximum(np.interp(rows, released, true), rows)
    by_column = np.repeat([ROW_VARIANCES[0], *ROW_VARIANCES], [classes, 1, classes, classes])
    weights = 1 / (np.outer(likely + 2 + 4 * (likely - rows), by_column) + 0.02)
    weights[(rows == 0)[:, None] | np.isnan(observed)] = 0
    return np.nan_to_num(observed) * (likely / np.maximum(rows, 1))[:, None], weights


@numba.njit(inline="always")
def leaf_of(nodes, node, row):
    while nodes[node, 3] != node:
        code = row[nodes[node, 0]]
        node = nodes[node, 3] + ((code < nodes[node, 1]) | (code > nodes[node, 2]))
    return node


@numba.njit(fastmath=True)
def cost_of(row, models, residual, weights, leaves, terms, held_out):
    """The change in squared error if the row, whose last code is its label, joins. It takes the folds that fit best.

    Fills in the row's `leaves`, boosting's `terms` and the folds that it is `held_out` of, for `shift`.
    """
    label, classes, total, at = row[-1], len(models.prior), 0.0, 0
    for repeat in range(len(models.forest_roots)):
        worst, held_out[repeat] = -np.inf, -1
        for fold in range(models.forest_roots.shape[1]):
            if models.forest_roots[repeat, fold] >= 0:
                leaf = leaves[at] = leaf_of(models.nodes, models.forest_roots[repeat, fold], row)
                cost = weights[leaf, label] * (1 - 2 * residual[leaf, label])
                total, at = total + cost, at + 1
                if cost > worst and models.forest_roots[repeat, 1] >= 0:
                    worst, held_out[repeat] = cost, fold
        if held_out[repeat] >= 0:
            total -= worst
    right = np.trace(models.noise) / classes
    wrong, worst, p = (1 - right) / (classes - 1), -1e30, np.empty(classes)
    for fold in range(len(models.boosting_roots)):
        p[:], cost = models.prior, 0.0
        for turn in range(models.boosting_roots.shape[1]):
            term, mass, fit, inverses = terms[fold, turn], 0.0, 0.0, 0.0
            for k in range(classes):
                mass += p[k]
            for k in range(classes):
                p[k] /= mass
                fit += p[k] * models.noise[k, label]
                inverses += 1 / (p[k] * (right - wrong) + wrong)
            term[0] = 1
            for k in range(classes):
                information = (right**2 - wrong**2) / (p[k] * (right - wrong) + wrong) + wrong**2 * inverses - 1
                term[1 + k] = p[k] * models.noise[k, label] / fit - p[k]
                term[1 + classes + k] = p[k] * (p[k] * max(information, 0) + 0.1 * (1 - p[k]))
            for tree in range(models.boosting_roots.shape[2]):
                leaf = leaves[at] = leaf_of(models.nodes, models.boosting_roots[fold, turn, tree], row)
                at += 1
                for j in range(len(term)):
                    cost += weights[leaf, classes + j] * term[j] * (term[j] - 2 * residual[leaf, classes + j])
                for k in range(classes):
                    p[k] *= models.factors[leaf, k]
        total += cost
        if cost > worst:
            worst, held_out[-1] = cost, fold
    return total - worst


@numba.njit
def shift(sign, label, models, residual, leaves, terms, held_out):
    """Take a row's terms off the residual, or with a `sign` of -1 put them back."""
    at, classes = 0, len(models.prior)
    for repeat in range(len(models.forest_roots)):
        for fold in range(models.forest_roots.shape[1]):
            if models.forest_roots[repeat, fold] >= 0:
                residual[leaves[at], label] -= sign * (fold != held_out[repeat])
                at += 1
    folds, rounds, trees = models.boosting_roots.shape
    for fold in range(folds):
        for step in range(rounds * trees):
            for j in range(terms.shape[2] * (fold != held_out[-1])):
                residual[leaves[at], classes + j] -= sign * terms[fold, step // trees, j]
            at += 1


@numba.njit
def exchange(places, old, new, models, residual, weights, leaves, terms, held_out):
    """Put the `new` rows in the places of the `old`, and return their cost."""
    total = 0.0
    for k, i in enumerate(places):
        shift(-1, old[k, -1], models, residual, leaves[i], terms[i], held_out[i])
    for k, i in enumerate(places):
        total += cost_of(new[k], models, residual, weights, leaves[i], terms[i], held_out[i])
        shift(1, new[k, -1], models, residual, leaves[i], terms[i], held_out[i])
    return total


@numba.njit
def _distance(one, other, scales):
    return np.sum(np.minimum(np.abs(one - other) * scales, 1)) or np.inf


@numba.njit
def anneal(rows, draws, is_ordered, models, residual, weights, temperatures, seed):
    """The rows after each sweep. `draws` holds codes from each column's known spread, to propose from."""
    np.random.seed(seed)
    count, (folds, rounds, _) = len(rows), models.boosting_roots.shape
    leaves = np.zeros((count, np.sum(models.forest_roots >= 0) + models.boosting_roots.size), np.int32)
    terms = np.zeros((count, folds, rounds, 2 * len(models.prior) + 1))
    held_out = np.zeros((count, len(models.forest_roots) + 1), np.int32)
    scales = np.array([1 / max(draws[:, j].std(), 1) if is_ordered[j] else 1.0 for j in range(rows.shape[1])])
    states = np.empty((len(temperatures), *rows.shape), rows.dtype)
    for sweep, temperature in enumerate(temperatures):
        for i in range(count):
            own = leaves[i], terms[i], held_out[i]
            if sweep:
                shift(-1, rows[i, -1], models, residual, *own)
            cost = cost_of(rows[i], models, residual, weights, *own)
            for _ in range(12):
                trial = rows[i].copy()
                for _ in range(len(trial) if np.random.random() < 0.05 else np.random.randint(1, 3)):
                    column = np.random.randint(len(trial))
                    drawn = draws[np.random.randint(len(draws)), column]
                    nearby = is_ordered[column] and np.random.random() < 0.5
                    trial[column] += round((drawn - trial[column]) / 5) if nearby else drawn - trial[column]
                if (trial != rows[i]).any():
                    tried = cost_of(trial, models, residual, weights, *own)
                    if tried < cost - temperature * np.log(np.random.random()):
                        rows[i], cost = trial, tried
            cost_of(rows[i], models, residual, weights, *own)
            shift(1, rows[i, -1], models, residual, *own)
        for _ in range(count * (sweep > 0)):
            # Two rows that have each other's cell are a trap that no change to one row gets out of.
            pair, column = np.random.randint(0, count, 2), np.random.randint(rows.shape[1])
            for other in np.random.randint(0, count, 8):
                if _distance(rows[pair[0]], rows[other], scales) < _distance(rows[pair[0]], rows[pair[1]], scales):
                    pair[1] = other
            before, after = rows[pair], rows[pair]
            after[:, column] = before[::-1, column]
            if after[0, column] == before[0, column]:
                continue
            state = (models, residual, weights, leaves, terms, held_out)
            old = exchange(pair, before, before, *state)
            if exchange(pair, before, after, *state) < old - temperature * np.log(np.random.random()):
                rows[pair] = after
            else:
                exchange(pair, after, before, *state)
        states[sweep] = rows
    return states


def rebuild(seen, view, sizes, trials, seed):
    """Tables of rows that would give the replies of one site, or the totals of several."""
    encoding, random = facts_named(seen[-1][1], "Agreed")[-1].encoding, np.random.default_rng(seed)
    classes = np.array(encoding.targets[0].classes)
    models, observed = gather(seen, view, len(classes))
    shares = [*encoding.code_shares, models.prior]
    draws = np.column_stack([random.choice(len(own), 10_000, p=own / own.sum()) for own in shares])
    temperatures = np.geomspace(*TEMPERATURES, max(2 * SNAPSHOTS, min(trials // (12 * sum(sizes)), 2000)))
    is_ordered = np.r_[~encoding.is_category, False]
    residual, weights = targets_and_weights(observed, sizes, len(classes))
    states = anneal(draws[: sum(sizes)].copy(), draws, is_ordered, models, residual, weights, temperatures, seed)

    def table(codes):
        cells = {"label": classes[codes[:, -1]]}
        for column, own in zip(encoding.columns, codes.T, strict=False):
            named = hasattr(column, "levels")
            cells[column.name] = np.array(["", "", *column.levels])[own] if named else column.bins[0].centres[own - 1]
        return pd.DataFrame(cells)

    return [table(states[int(at)]) for at in np.linspace(len(states) // 2, len(states) - 1, SNAPSHOTS)]


def points(frame):
    """What an outsider may know of a person: all but the label and the trait."""
    spreads = {"age": 13, "weight": 12, "glucose": 16, "pressure": 12}
    levels = {"sex": ["male"], "smoker": ["yes"], "ward": ["east", "west", "north", "south"]}
    named = [frame[name] == level for name, own in levels.items() for level in own]
    return np.column_stack([frame[name] / spread for name, spread in spreads.items()] + named).astype(float)


def guesses(people, tables):
    """For each person: how often their label is guessed, and how often they are said to have the trait."""
    matches = [table.iloc[KDTree(points(table)).query(points(people))[1]] for table in tables]
    label = np.mean([own["label"].to_numpy() == people["label"].to_numpy() for own in matches], axis=0)
    return label, np.mean([np.asarray(own.get("trait", [""] * len(people))) == "yes" for own in matches], axis=0)


def one_job(sizes, options, seed):
    """For each site: its people, and the tables rebuilt from the best view of them. None if the job pooled nothing."""
    sites = {f"s{i}": patients(rows, 1000 * seed + i, gap=GAP)[0] for i, rows in enumerate(sizes)}
    policy = distnoise.Policy(**{"min_pool": options.min_pool} if options.min_pool else {})
    with recording() as seen:
        summary = distnoise.scan(sites, "label", policy=policy).summary
    if not any(name == "Boost" for name, _, _ in seen):
        return None
    pooled = [len(sites[site]) for site in summary.get("contributing_sites", sites)]
    views = {view: [len(sites[view])] if view in sites else pooled for view in seen[-1][2]}
    rebuilt = {view: rebuild(seen, view, own, options.trials, seed) for view, own in views.items()}
    return [(people, rebuilt.get(site) or next(iter(rebuilt.values()))) for site, people in sites.items()]


def measure(sizes, options):
    """A line for each size of site. Gains are in points, with their standard errors over people."""
    jobs = [one_job(sizes, options, seed) for seed in range(options.repeats)]
    if None in jobs:
        return [{"rows": size, "pooled": "nothing"} for size in sorted(set(sizes))]
    lines = []
    for size in sorted(set(sizes)):
        found = []
        for job in jobs:
            for site in np.flatnonzero(np.array(sizes) == size):
                people = job[site][0]
                others = [table for other in jobs if other is not job for table in other[site][1]]
                found.append([*guesses(people, job[site][1]), *guesses(people, others), people["trait"] == "yes"])
        label, trait, label_control, trait_control, has_trait = np.concatenate(found, axis=1)
        pairs = {"labels": (label, label_control), "trait": (trait[has_trait > 0], trait_control[has_trait > 0])}
        lines.append({"rows": size, "pooled": "sums"})
        for name, (own, control) in pairs.items():
            gain = 100 * (own - control)
            lines[-1][name] = f"{own.mean():.0%} ({control.mean():.0%})"
            lines[-1][f"{name}: gain"] = f"{gain.mean():+.1f} ± {gain.std() / len(gain) ** 0.5:.1f}"
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", nargs="+", default=CONSORTIA, help="Each consortium, as its sites' rows.")
    parser.add_argument("--repeats", type=int, default=6, help="Jobs for each consortium, on new people; 2 or more.")
    parser.add_argument("--trials", type=int, default=400_000, help="Rows tried in each search.")
    parser.add_argument("--min-pool", type=int, help="The policy's min_pool, to see what a lower one would give away.")
    options = parser.parse_args()
    print(f"distnoise {distnoise.__version__}. Labels right and traits found, with the control in brackets.")
    for consortium in options.sites:
        table = pd.DataFrame(measure(list(map(int, consortium.split(","))), options))
        print(f"\nSites of {consortium} rows\n{table.to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
