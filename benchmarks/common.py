"""What the benchmarks share: tables, added noise, measures, and cleanlab as its own docs use it."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

MOST_ROWS = 6000
SMALLEST_CLASS = 10
RANGE_TOLERANCE = 0.02
NOISES = {"none": ("uniform", 0.0), "uniform 5%": ("uniform", 0.05), "uniform 20%": ("uniform", 0.2)}
NOISES["pair 25%"] = ("pair", 0.25)
PEER_MODELS = {
    "logistic": lambda: LogisticRegression(max_iter=300),
    "boosting": lambda: HistGradientBoostingClassifier(random_state=0),
    "forest": lambda: RandomForestClassifier(random_state=0, n_jobs=-1),
}


def peer_model(name: str):
    """One of PEER_MODELS, or `lightgbm`."""
    if name != "lightgbm":
        return PEER_MODELS[name]()
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=0, verbose=-1)


def tables(folder, only=(), skip=(), most_rows=MOST_ROWS, seed=0) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each Parquet file with its classes in `label`: shuffled, cut to size, and without its tiny classes."""
    for path in sorted(Path(folder).glob("*.parquet")):
        if path.stem not in skip and (not only or path.stem in only):
            frame = pd.read_parquet(path).sample(frac=1, random_state=seed).head(most_rows)
            large = frame["label"].map(frame["label"].value_counts()) >= SMALLEST_CLASS
            yield path.stem, frame[large].reset_index(drop=True)


def add_noise(labels: pd.Series, kind: str, rate: float, seed: int = 0) -> pd.Series:
    """Uniform noise moves a label to any other class.

    Pair noise moves it to the next class, or with two classes from the larger to the smaller.
    """
    random = np.random.default_rng(seed)
    codes, classes = pd.factorize(labels, sort=True)
    moved = random.random(len(codes)) < rate
    steps = random.integers(1, len(classes), len(codes)) if kind == "uniform" else 1
    if kind == "pair" and len(classes) == 2:
        moved &= codes == np.bincount(codes).argmax()
    return pd.Series(classes[(codes + moved * steps) % len(classes)], labels.index, name=labels.name)


def measures(wrong, flagged, scores) -> dict[str, float]:
    """A measure with an empty denominator is NaN. ER1: right labels flagged; ER2: wrong ones missed; NEP: precision."""
    wrong, flagged = np.asarray(wrong, bool), np.asarray(flagged, bool)
    found = np.sum(wrong & flagged)

    def share(part, whole):
        return float(part / whole) if whole else np.nan

    return {
        "mistakes": float(np.mean(wrong != flagged)),
        "F1": share(2 * found, wrong.sum() + flagged.sum()) if wrong.any() else np.nan,
        "AP": average_precision_score(wrong, scores) if wrong.any() else np.nan,
        "ER1": share(flagged.sum() - found, np.sum(~wrong)),
        "ER2": share(wrong.sum() - found, wrong.sum()),
        "NEP": share(found, flagged.sum()),
    }


def holds(summary: dict, truth: float, tolerance: float = 0.0) -> dict[str, float]:
    """Whether the range holds the true rate, and its width. A scan without a range counts as a miss."""
    low, high = summary.get("noise_rate_range") or (np.nan, np.nan)
    return {"holds": float(low - tolerance <= truth <= high + tolerance), "width": high - low}


def as_matrix(features: pd.DataFrame) -> np.ndarray:
    """What the peers need: scaled numbers and one-hot categories, or TF-IDF for a lone column of text."""
    numeric = list(features.select_dtypes("number").columns)
    others = [name for name in features.columns if name not in numeric]
    if len(features.columns) == 1 and others:
        return TfidfVectorizer(min_df=2).fit_transform(features[others[0]])
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric),
        (OneHotEncoder(sparse_output=False, max_categories=100), others),
    ).fit_transform(features.astype(dict.fromkeys(others, str)))


def cleanlab_verdicts(matrix: np.ndarray, labels, model: str) -> tuple[np.ndarray, np.ndarray]:
    """(flagged, scores) from five-fold probabilities of a `peer_model`."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    codes = pd.factorize(np.asarray(labels), sort=True)[0]
    with warnings.catch_warnings(action="ignore"):
        probabilities = cross_val_predict(peer_model(model), matrix, codes, cv=5, method="predict_proba")
        flagged = find_label_issues(codes, probabilities, n_jobs=1)
    return flagged, 1 - get_label_quality_scores(codes, probabilities)


def show(table: pd.DataFrame, title: str = "") -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}")
