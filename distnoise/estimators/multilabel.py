"""Mr.KNN and ML-KNN as scikit-learn classifiers, and the measures by which they are compared."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from distnoise.errors import InputError
from distnoise.models import hashing
from distnoise.models.grid import grid_radius, squared_norms
from distnoise.models.kernel import Array
from distnoise.models.neighbours.relevance import (
    NEIGHBOUR_COUNTS,
    best_threshold,
    count_posteriors,
    label_counts,
    margin_ratios,
    soft_relevance,
    vote_scores,
)
from distnoise.models.neighbours.search import NeighbourIndex, Neighbours
from distnoise.threads import one_native_thread, usable_cores

HEADROOM = 4
"""New rows may lie this many times as far out as the training rows before their distances are rounded."""
TUNING_ROWS = 600
"""So many training rows choose the distance, the neighbours and the threshold. All of them vote."""


class _NeighbourClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`y` has a column of 0 and 1 for each label. One column of classes gives each row one label."""

    scale: bool

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, dtype=np.float64, ensure_min_samples=2)
        has = self._indicators(y.toarray() if sparse.issparse(y) else y)
        ranges = np.ptp(X, axis=0) if self.scale else np.ones(X.shape[1])
        self._centre, self._ranges = X.mean(axis=0), np.where(ranges > 0, ranges, 1)
        furthest = np.sqrt(squared_norms((X - self._centre) / self._ranges).max())
        self._steps_a_unit = grid_radius(np.float64) / HEADROOM / (furthest or 1.0)
        with one_native_thread():
            self._learn(self._points(X), has)
        return self

    def _indicators(self, y: Array) -> Array:
        check_classification_targets(y)
        self._several = y.ndim == 2 and y.shape[1] > 1
        if not self._several:
            self.classes_, classes = np.unique(y.ravel(), return_inverse=True)
            return np.asarray(classes[:, None] == np.arange(len(self.classes_)))
        if type_of_target(y) != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
            raise InputError("With several label columns, y must hold only 0 and 1.")
        self.classes_, self._dtype = np.arange(y.shape[1]), y.dtype
        return np.ascontiguousarray(y == 1)

    def _points(self, X: Array) -> Array:
        return np.ascontiguousarray(np.rint((X - self._centre) * (self._steps_a_unit / self._ranges)))

    def _search(self, index: NeighbourIndex, points: Array, k: int, keys: Array | None = None) -> Neighbours:
        near = index.search(points, k, keys, usable_cores())
        return Neighbours(near.rows, near.distances / self._steps_a_unit)

    def label_scores(self, X: Any) -> Array:
        """(rows, labels) from 0 to 1, by which a row's labels are ranked."""
        check_is_fitted(self)
        with one_native_thread():
            return self._scores(self._points(validate_data(self, X, reset=False, dtype=np.float64)))

    def predict(self, X: Any) -> Array:
        scores = self.label_scores(X)
        if self._several:
            return self._accepts(scores).astype(self._dtype)
        return np.asarray(self.classes_[scores.argmax(axis=1)])

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """`multilabel_metrics` of the predictions for `X`."""
        scores = self.label_scores(X)
        if not self._several:
            raise InputError("These measures need several label columns. For one column of classes, use score.")
        return multilabel_metrics(y, self._accepts(scores), scores)

    def _learn(self, points: Array, has: Array) -> None:
        raise NotImplementedError

    def _scores(self, points: Array) -> Array:
        raise NotImplementedError

    def _accepts(self, scores: Array) -> Array:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLKNN(_NeighbourClassifier):
    """ML-KNN: each label's probability, given how many of a row's neighbours have it.

    `smoothing` is added to every count, and `scale` brings each column to a range of 1.
    """

    def __init__(self, n_neighbors: int = 10, *, smoothing: float = 1.0, scale: bool = True) -> None:
        self.n_neighbors = n_neighbors
        self.smoothing = smoothing
        self.scale = scale

    def _learn(self, points: Array, has: Array) -> None:
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        check_scalar(self.smoothing, "smoothing", Real, min_val=0, include_boundaries="neither")
        keys = np.arange(len(points), dtype=np.uint64)
        self._index, self._has = NeighbourIndex(points, keys), has
        self.n_neighbors_ = k = min(self.n_neighbors, len(points) - 1)
        counts = label_counts(self._search(self._index, points, k, keys), has)
        self.posteriors_ = count_posteriors(counts, has, k, self.smoothing)

    def _scores(self, points: Array) -> Array:
        counts = label_counts(self._search(self._index, points, self.n_neighbors_), self._has)
        return np.take_along_axis(self.posteriors_, counts, axis=0)

    def _accepts(self, scores: Array) -> Array:
        return scores > 0.5

    def predict_proba(self, X: Any) -> Array:
        scores = self.label_scores(X)
        return scores if self._several else scores / scores.sum(axis=1, keepdims=True)


class MrKNN(_NeighbourClassifier):
    """Mr.KNN: neighbours vote with the soft relevance of their labels.

    Of Minkowski's `powers` and the `neighbor_counts`, the pair with the best mean voting-margin ratio is
    taken, as `power_` and `n_neighbors_`. `fuzziness` is the exponent of fuzzy c-means, and `scale` brings
    each column to a range of 1.
    """

    def __init__(
        self,
        powers: Sequence[float] = (1, 2, 4, 6),
        neighbor_counts: Sequence[int] = NEIGHBOUR_COUNTS,
        *,
        fuzziness: float = 2.0,
        scale: bool = True,
    ) -> None:
        self.powers = powers
        self.neighbor_counts = neighbor_counts
        self.fuzziness = fuzziness
        self.scale = scale

    def _learn(self, points: Array, has: Array) -> None:
        check_scalar(self.fuzziness, "fuzziness", Real, min_val=1, include_boundaries="neither")
        powers = _choices(self.powers, "powers", Real, most=20)
        counts = sorted({min(k, len(points) - 1) for k in _choices(self.neighbor_counts, "neighbor_counts", Integral)})
        keys, best = np.arange(len(points), dtype=np.uint64), -np.inf
        self.margin_ratios_, asked = {}, np.argsort(hashing.scramble(keys, "tuning"))[:TUNING_ROWS]
        for power in powers:
            index = NeighbourIndex(points, keys, power=power)
            relevance = soft_relevance(points, has, power, self.fuzziness)[0]
            near = self._search(index, points[asked], counts[-1], keys[asked])
            for k, scores in zip(counts, vote_scores(near, relevance, counts), strict=True):
                ratios = margin_ratios(scores, has[asked])
                self.margin_ratios_[power, k] = ratio = float(ratios.sum() / max(len(ratios), 1))
                if ratio > best:
                    best, best_scores = ratio, scores
                    self.power_, self.n_neighbors_, self.relevance_, self._index = power, k, relevance, index
        self.threshold_ = best_threshold(best_scores, has[asked])

    def _scores(self, points: Array) -> Array:
        near = self._search(self._index, points, self.n_neighbors_)
        return next(vote_scores(near, self.relevance_, [self.n_neighbors_]))

    def _accepts(self, scores: Array) -> Array:
        return scores >= self.threshold_

    def decision_function(self, X: Any) -> Array:
        """With several labels, each one's score less `threshold_`."""
        scores = self.label_scores(X)
        if self._several:
            return scores - self.threshold_
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores


def _choices(given: Any, name: str, kind: type, most: float | None = None) -> list[Any]:
    choices = sorted(check_scalar(one, name, kind, min_val=1, max_val=most) for one in np.ravel(given).tolist())
    if not choices:
        raise InputError(f"{name} needs at least one value.")
    return choices


def multilabel_metrics(y_true: Any, y_pred: Any, scores: Any) -> dict[str, float]:
    """Means over rows. NDCG judges how `scores` rank each row's labels; ties share their places."""
    y_true = y_true.toarray() if sparse.issparse(y_true) else np.asarray(y_true)
    by_row = {"average": "samples", "zero_division": 0}
    return {
        "hamming_loss": float(metrics.hamming_loss(y_true, y_pred)),
        "accuracy": float(metrics.jaccard_score(y_true, y_pred, **by_row)),
        "precision": float(metrics.precision_score(y_true, y_pred, **by_row)),
        "recall": float(metrics.recall_score(y_true, y_pred, **by_row)),
        "ndcg": float(metrics.ndcg_score(y_true, scores)),
    }
