"""How well wrong labels are found, beside cleanlab.

python -m benchmarks.quality added FOLDER     # tables with a `label` column, with noise added
python -m benchmarks.quality split FOLDER     # the same, over 8 partitions whose rows never move
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

import distnoise
from benchmarks import common

PARTITIONS = 8


def tables(options: argparse.Namespace, **size: int) -> Iterator[tuple[int, str, pd.DataFrame]]:
    for seed in options.seeds:
        for name, frame in common.tables(options.folder, options.only, options.skip, seed=seed, **size):
            yield seed, name, frame


def judged(frame: pd.DataFrame, options: argparse.Namespace, seed: int) -> Iterator[tuple[str, pd.DataFrame, dict]]:
    """Each tool's name, its verdicts and its summary's rate and range."""
    for method in options.methods:
        result = distnoise.scan(frame, "label", method=method, random_state=seed)
        yield method, result.verdicts, result.summary
    for model in options.peers:
        flagged, scores = common.cleanlab_verdicts(common.as_matrix(frame.drop(columns="label")), frame["label"], model)
        verdicts = {
            "is_label_issue": flagged,
            "noise_score": scores,
            "action": np.where(flagged, "remove", "keep"),
        }
        yield f"cleanlab, {model}", pd.DataFrame(verdicts), {"estimated_noise_rate": flagged.mean()}


def scored(verdicts: pd.DataFrame, wrong: np.ndarray, summary: dict) -> dict[str, float]:
    not_kept = verdicts["action"] != "keep"
    return common.measures(wrong, verdicts["is_label_issue"], verdicts["noise_score"]) | {
        "rate error": abs((summary.get("estimated_noise_rate") or 0) - wrong.mean()),
        **common.holds(summary, wrong.mean(), common.RANGE_TOLERANCE),
        "not kept": not_kept.mean(),
    }


def calibration_error(scores: np.ndarray, wrong: np.ndarray) -> float:
    """Among rows scored above 0.1, in bins of a tenth."""
    scores, wrong = scores[scores > 0.1], wrong[scores > 0.1]
    return float(np.abs(np.bincount(np.minimum(scores * 10, 9).astype(int), scores - wrong)).sum() / len(scores))


def added(options: argparse.Namespace) -> pd.DataFrame:
    runs, scores = [], {}
    for seed, name, frame in tables(options):
        for noise, (kind, rate) in common.NOISES.items():
            given = common.add_noise(frame["label"], kind, rate, seed)
            wrong = (given != frame["label"]).to_numpy()
            for tool, verdicts, summary in judged(frame.assign(label=given), options, seed):
                runs.append({"tool": tool, "table": name, "noise": noise} | scored(verdicts, wrong, summary))
                scores.setdefault(tool, []).append((verdicts["noise_score"].to_numpy(), wrong))
    runs = pd.DataFrame(runs)
    by_tool = runs.groupby("tool", sort=False)
    common.show(runs.pivot_table("mistakes", "table", ["tool", "noise"], sort=False), "Mistakes")
    common.show(runs.pivot_table(["mistakes", "F1"], "tool", "noise", sort=False), "Means by noise")
    means = by_tool[["mistakes", "F1", "AP", "ER1", "ER2", "NEP", "rate error", "holds", "width"]].mean()
    means["calibration"] = [calibration_error(*map(np.concatenate, zip(*scores[t], strict=True))) for t in means.index]
    common.show(means, "Means")
    ranged = runs[runs["tool"].isin(options.methods)]
    common.show(ranged.pivot_table("width", "table", ["tool", "noise"], sort=False), "Width of the range")
    clean = runs[runs["noise"] == "none"].groupby("tool", sort=False)
    columns = {
        "flagged": ("mistakes", "mean"),
        "most flagged": ("mistakes", "max"),
        "not kept": ("not kept", "mean"),
    }
    common.show(clean.agg(**columns), "With no noise added")
    return runs


def splits(labels: pd.Series, seed: int) -> dict[str, list[np.ndarray]]:
    """Positions of each partition's rows. Skew draws each class's shares from Dirichlet(0.3)."""
    random, codes = np.random.default_rng(seed), pd.factorize(labels, sort=True)[0]
    shares = random.dirichlet(np.full(PARTITIONS, 0.3), codes.max() + 1).cumsum(axis=1)
    skewed = (random.random(len(codes))[:, None] > shares[codes]).sum(axis=1).clip(max=PARTITIONS - 1)
    return {
        "one partition": [np.arange(len(codes))],
        "random": np.array_split(random.permutation(len(codes)), PARTITIONS),
        "skewed": [np.flatnonzero(skewed == number) for number in range(PARTITIONS)],
        "sorted": np.array_split(np.argsort(codes, kind="stable"), PARTITIONS),
    }


def split(options: argparse.Namespace) -> pd.DataFrame:
    import dask
    import dask.dataframe as dd

    runs = []
    for seed, name, frame in tables(options):
        noisy = frame.assign(label=common.add_noise(frame["label"], "uniform", 0.2, seed))
        wrong = (noisy["label"] != frame["label"]).to_numpy()
        for how, parts in splits(noisy["label"], seed).items():
            data = dd.from_delayed([dask.delayed(noisy.iloc[rows]) for rows in parts], meta=noisy.iloc[:0])
            verdicts = distnoise.scan(data, "label", random_state=seed).verdicts.compute().sort_index()
            runs.append({"table": name, "split": how} | scored(verdicts, wrong, {}))
    runs = pd.DataFrame(runs)
    common.show(runs.pivot_table("F1", "table", "split", margins=True, margins_name="mean", sort=False), "F1")
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=["added", "split"])
    parser.add_argument("folder")
    parser.add_argument("--methods", nargs="*", default=["committee"])
    parser.add_argument("--peers", nargs="*", default=list(common.PEER_MODELS), choices=list(common.PEER_MODELS))
    parser.add_argument("--only", nargs="*", default=[])
    parser.add_argument("--skip", nargs="*", default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each shuffles and draws the noise anew")
    parser.add_argument("--save", help="a CSV file for every run's measures")
    options = parser.parse_args()
    runs = {"added": added, "split": split}[options.suite](options)
    if options.save:
        runs.to_csv(options.save, index=False)


if __name__ == "__main__":
    main()
