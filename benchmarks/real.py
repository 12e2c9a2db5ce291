"""Real wrong labels and true outcomes, with no decisions and after the sheet's sampled rows are decided.

python -m benchmarks.real errors FOLDER     # tables with `label` and `true_label`
python -m benchmarks.real outcomes FOLDER   # tables whose every label is right
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import distnoise
from benchmarks import common
from distnoise.models.noise import calibration
from distnoise.models.noise.overlap import ScoreScale


def fitted_prior(scans: list[tuple[distnoise.ScanResult, np.ndarray]]) -> tuple[float, float]:
    """The intercept and slope of `calibration.PEOPLE`. Each table counts alike."""
    leans = [ScoreScale(**own.summary["score_scale"]).lean(own.verdicts["noise_score"].to_numpy()) for own, _ in scans]
    lean = calibration.LONGEST_LEAN * np.tanh(np.concatenate(leans) / calibration.LONGEST_LEAN)
    weights = np.concatenate([np.full(len(own), 1000 / len(own)) for own in leans])
    model = LogisticRegression().fit(lean[:, None], np.concatenate([wrong for _, wrong in scans]), weights)
    return float(model.intercept_[0]), float(model.coef_[0, 0])


def unreviewed(frame: pd.DataFrame, truth: pd.Series, seed: int) -> tuple[distnoise.ScanResult, dict[str, float]]:
    wrong, result = (frame["label"] != truth).to_numpy(), distnoise.scan(frame, "label", random_state=seed)
    cleaned = distnoise.apply(result)["label"]
    judged = distnoise.scan(frame, "label", random_state=seed, label_origin="judged").verdicts
    return result, {
        "noise": wrong.mean(),
        **common.holds(result.summary, wrong.mean(), common.RANGE_TOLERANCE),
        "flagged": result.verdicts["is_label_issue"].mean(),
        "AP": common.measures(wrong, wrong, result.verdicts["noise_score"])["AP"],
        "F1 judged": common.measures(wrong, judged["is_label_issue"], judged["noise_score"])["F1"],
        "apply: gain in wrong": (cleaned != truth).mean() - wrong.mean(),
        "apply: most of a class": (cleaned != frame["label"]).groupby(frame["label"]).mean().max(),
    }


def reviewed(frame: pd.DataFrame, truth: pd.Series, seed: int) -> dict[str, float]:
    """By way of the sheet, with the reference labels as the reviewer."""
    with TemporaryDirectory() as scratch:
        distnoise.scan(frame, "label", random_state=seed, out=Path(scratch, "scan"))
        sheet = pd.read_excel(Path(scratch, "scan/review.xlsx"), engine="calamine", dtype=str, keep_default_na=False)
        rows = sheet.loc[sheet["sampled"] == "yes", "row"].astype(int)
        # A true class that no row is labelled with cannot be chosen.
        sheet.loc[rows.index, "decision"] = (
            truth.astype(str).where(truth.isin(frame["label"]), "remove").to_numpy()[rows]
        )
        sheet.to_csv(Path(scratch, "decided.csv"), index=False)
        result = distnoise.scan(frame, "label", random_state=seed, decisions=Path(scratch, "decided.csv"))
    wrong, others = (frame["label"] != truth).to_numpy(), result.verdicts.drop(index=rows)
    measures = common.measures(np.delete(wrong, rows), others["is_label_issue"], others["noise_score"])
    relabelled = others[others["action"] == "relabel"]
    return {
        "rate error": abs(result.summary["estimated_noise_rate"] - wrong.mean()),
        **common.holds(result.summary, wrong.mean()),
        **{name: measures[name] for name in ("mistakes", "F1", "AP")},
        "flagged": others["is_label_issue"].mean(),
        "relabelled": len(relabelled) / len(others),
        "rightly": (relabelled["predicted_label"] == truth[relabelled.index]).mean(),
    }


def by_cleanlab(frame: pd.DataFrame, truth: pd.Series, model: str) -> dict[str, float]:
    flagged, scores = common.cleanlab_verdicts(common.as_matrix(frame.drop(columns="label")), frame["label"], model)
    measures = common.measures(wrong := frame["label"] != truth, flagged, scores)
    return {name: measures[name] for name in ("mistakes", "F1", "AP")} | {
        "rate error": abs(flagged.mean() - wrong.mean())
    }


def show(runs: list[dict], title: str) -> None:
    by_table = pd.DataFrame(runs).groupby("table", sort=False)
    means = by_table.mean()
    worst = pd.DataFrame(runs).drop(columns="table").max().rename("highest of any run")
    common.show(pd.concat([means, pd.DataFrame([means.mean().rename("mean"), worst])]), title)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=["errors", "outcomes"])
    parser.add_argument("folder")
    parser.add_argument("--peers", nargs="*", default=["logistic", "forest"], choices=list(common.PEER_MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    before, after, peers = [], [], {model: [] for model in options.peers}
    for seed in options.seeds:
        tables = {
            name: (
                frame.drop(columns=["true_label", "annotator"], errors="ignore"),
                frame.get("true_label", frame["label"]),
            )
            for name, frame in common.tables(options.folder, most_rows=10**9, seed=seed)
        }
        scans = {}
        for name, (frame, truth) in tables.items():
            result, figures = unreviewed(frame, truth, seed)
            before.append({"table": name} | figures)
            if result.summary["judged"]:
                scans[name] = result, (frame["label"] != truth).to_numpy()
        for name, (frame, truth) in tables.items():
            others = [scan for other, scan in scans.items() if other != name]
            prior = fitted_prior(others) if options.suite == "errors" else calibration.PEOPLE
            with mock.patch.object(calibration, "PEOPLE", prior):
                after.append({"table": name} | reviewed(frame, truth, seed))
            for model in peers if seed == options.seeds[0] else ():
                peers[model].append({"table": name} | by_cleanlab(frame, truth, model))
    show(before, "With no decisions")
    show(after, "After the sampled rows are decided, with the prior fitted to the other tables")
    for model, runs in peers.items():
        show(runs, f"cleanlab, {model}")
    if options.suite == "errors":
        print("\nThe prior fitted to all tables: {:.2f}, {:.2f}".format(*fitted_prior(list(scans.values()))))


if __name__ == "__main__":
    main()
