"""Several votes for an item, and one vote with its annotator, on real crowds.

python -m benchmarks.votes FOLDER   # NAME.parquet with `row`, `annotator` and `label`; the items are in ../NAME.parquet
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

import distnoise
from benchmarks import common

RANKED_FROM_VOTES = 5
"""With fewer votes, an annotator's true accuracy is itself mostly chance."""
PEER_MODELS = ("logistic", "forest")


def drawn(annotations: pd.DataFrame, each: int, seed: int) -> pd.DataFrame:
    chosen = annotations.sample(frac=1, random_state=seed).groupby("row").head(each)
    return chosen.sort_values("row", kind="stable", ignore_index=True).rename(columns={"row": "item"})


def majority(votes: pd.DataFrame, seed: int) -> tuple[pd.Series, pd.Series]:
    """Each item's class, and each annotator's quality. Ties are broken at random."""
    tallies = pd.crosstab(votes["item"], votes["label"])
    consensus = (tallies + np.random.default_rng(seed).random(tallies.shape)).idxmax(axis=1)
    return consensus, (votes["label"] == votes["item"].map(consensus)).groupby(votes["annotator"]).mean()


def dawid_skene(votes: pd.DataFrame, steps: int = 50, smoothing: float = 0.1) -> tuple[pd.Series, pd.Series]:
    (items, names), (annotators, _), (labels, classes) = (
        pd.factorize(votes[name], sort=True) for name in ("item", "annotator", "label")
    )
    beliefs = pd.crosstab(items, labels, normalize="index").to_numpy()
    for _ in range(steps):
        counts = np.full((annotators.max() + 1, len(classes), len(classes)), smoothing)
        np.add.at(counts, (annotators, labels), beliefs[items])
        log_odds = np.tile(np.log(beliefs.mean(axis=0)), (len(names), 1))
        np.add.at(log_odds, items, np.log(counts / counts.sum(axis=1, keepdims=True))[annotators, labels])
        beliefs = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
        beliefs /= beliefs.sum(axis=1, keepdims=True)
    quality = pd.Series(beliefs[items, labels]).groupby(votes["annotator"]).mean()
    return pd.Series(classes[beliefs.argmax(axis=1)], names), quality


def crowdlab(votes: pd.DataFrame, features: pd.DataFrame, model: str) -> tuple[pd.Series, pd.Series]:
    """As cleanlab's tutorial does it: five-fold probabilities of a model of the majority's labels."""
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label

    codes, classes = pd.factorize(votes["label"], sort=True)
    wide = votes.assign(label=codes).pivot_table("label", "item", "annotator", aggfunc="first")
    with warnings.catch_warnings(action="ignore"):
        matrix, labels = common.as_matrix(features.iloc[wide.index]), get_majority_vote_label(wide)
        probabilities = cross_val_predict(common.peer_model(model), matrix, labels, cv=5, method="predict_proba")
        found = get_label_quality_multiannotator(wide, probabilities, verbose=False)
    consensus = classes[found["label_quality"]["consensus_label"].astype(int)]
    return pd.Series(consensus, wide.index), found["annotator_stats"]["annotator_quality"]


def ours(result: distnoise.ScanResult) -> tuple[pd.Series, pd.Series]:
    quality = {own["annotator"]: own["quality"] for own in result.summary["annotators"]}
    return result.verdicts.groupby("item")["consensus_label"].first(), pd.Series(quality)


def several_votes(votes: pd.DataFrame, features: pd.DataFrame, truth: pd.Series, seed: int) -> dict[str, dict]:
    right = votes["label"] == votes["item"].map(truth)
    by_annotator = right.groupby(votes["annotator"]).agg(["mean", "size"])
    accuracy = by_annotator["mean"][by_annotator["size"] >= RANKED_FROM_VOTES]
    options = {"annotator": "annotator", "item": "item", "random_state": seed}
    result = distnoise.scan(votes.join(features, on="item"), "label", **options)
    found = {
        "majority": majority(votes, seed),
        "Dawid-Skene": dawid_skene(votes),
        **{f"CROWDLAB, {model}": crowdlab(votes, features, model) for model in PEER_MODELS},
        "votes alone": ours(distnoise.scan(votes, "label", **options)),
        "distnoise": ours(result),
    }
    ranges = pd.DataFrame({own["annotator"]: own["quality_range"] for own in result.summary["annotators"]})
    verdicts, (low, high) = result.verdicts, ranges[accuracy.index].to_numpy()
    relabelled = verdicts[verdicts["action"] == "relabel"]
    return {
        "Items with the right consensus": {name: (own == truth[own.index]).mean() for name, (own, _) in found.items()},
        f"Rank correlation with true accuracy, annotators of {RANKED_FROM_VOTES} votes or more": {
            name: spearmanr(quality[accuracy.index], accuracy).statistic for name, (_, quality) in found.items()
        },
        "The same, all annotators": {
            name: spearmanr(quality[by_annotator.index], by_annotator["mean"]).statistic
            for name, (_, quality) in found.items()
        },
        "distnoise's verdicts": {
            "wrong votes": 1 - right.mean(),
            "estimate": result.summary["estimated_noise_rate"],
            **common.holds(result.summary, 1 - right.mean(), common.RANGE_TOLERANCE),
            "mean probability": verdicts.groupby("item")["consensus_probability"].first().mean(),
            "quality in range": accuracy.between(low, high).mean(),
            "relabelled": len(relabelled) / len(votes),
            "rightly": (relabelled["predicted_label"] == relabelled["item"].map(truth)).mean(),
        },
    }


def one_vote(votes: pd.DataFrame, features: pd.DataFrame, truth: pd.Series, seed: int) -> dict[str, dict]:
    frame, wrong = votes.join(features, on="item").drop(columns="item"), votes["label"] != votes["item"].map(truth)
    options = {"not named": {"ignore": "annotator", "label_origin": "judged"}, "named": {"annotator": "annotator"}}
    scans = {name: distnoise.scan(frame, "label", random_state=seed, **own).verdicts for name, own in options.items()}
    return {
        "One vote a row, with and without the annotator": {
            **{f"AP, {name}": average_precision_score(wrong, own["noise_score"]) for name, own in scans.items()},
            **{f"mistakes, {name}": (own["is_label_issue"] != wrong).mean() for name, own in scans.items()},
        }
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--votes", type=int, default=3, help="for each item")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    tables: dict[str, list[dict]] = {}
    for path in sorted(options.folder.resolve().glob("*.parquet")):
        annotations, items = pd.read_parquet(path), pd.read_parquet(path.parents[1] / path.name)
        features, truth = items.drop(columns=["label", "true_label", "annotator"]), items["true_label"]
        for seed in options.seeds:
            measured = several_votes(drawn(annotations, options.votes, seed), features, truth, seed)
            measured |= one_vote(drawn(annotations, 1, seed), features, truth, seed)
            for title, figures in measured.items():
                tables.setdefault(title, []).append({"set": path.stem, **figures})
    for title, rows in tables.items():
        table = pd.DataFrame(rows).groupby("set").mean()
        common.show(pd.concat([table, table.mean().to_frame("mean").T]), title)


if __name__ == "__main__":
    main()
