"""Each method as an estimator. Its page under docs/methods/ describes the parameters in full."""

from typing import Any, Self

import numpy as np
from sklearn.utils import ClassifierTags

from distnoise.estimators.base import LabelFilter
from distnoise.methods.committee.judge import PROBABILITY
from distnoise.models.kernel import Array
from distnoise.results.saving import open_model


class CommitteeFilter(LabelFilter):
    """The default method. It relabels where it is sure, and never removes a row.

    `learner` is a scikit-learn classifier that joins the committee. `costs` is a DataFrame or a CSV file
    with the true class by row and the predicted class by column. `class_probabilities` adds a column for each
    class to the verdicts.
    """

    method_name = "committee"

    def __init__(
        self,
        *,
        learner: Any = None,
        costs: Any = None,
        class_probabilities: bool = False,
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.learner = learner
        self.costs = costs
        self.class_probabilities = class_probabilities
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled

    def fit(self, X: Any, y: Any, groups: Any = None, pred_probs: Any = None, *, trusted: Any = None) -> Self:
        """Judge each label of y. `pred_probs` are out-of-fold probabilities, a column for each class."""
        return self._scan(X, y, groups, trusted, pred_probs=pred_probs)

    def fit_resample(
        self, X: Any, y: Any, groups: Any = None, pred_probs: Any = None, *, trusted: Any = None
    ) -> tuple[Any, Any]:
        """X and y in their own types, with labels changed as each `action` says."""
        return self._resample(X, y, groups=groups, pred_probs=pred_probs, trusted=trusted)

    def predict_proba(self, X: Any, groups: Any = None, pred_probs: Any = None) -> Array:
        """The probability of each true class, in the order of `classes_`.

        A row that `fit` saw gets it from models that did not see it; if that had `groups`, pass them again.
        """
        verdicts = self._scan_unlabelled(X, groups, pred_probs=pred_probs, class_probabilities=True)
        if not self.summary_["judged"]:
            rows = np.array([own["rows"] for own in self.summary_["by_class"]], float)
            return np.tile(rows / rows.sum(), (len(verdicts), 1))
        names = [PROBABILITY + name for name in open_model(self).encoding.targets[0].classes]
        probabilities = verdicts.reindex(columns=names, fill_value=0).to_numpy(np.float64)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any, groups: Any = None, pred_probs: Any = None) -> Array:
        """The likeliest true class of each row."""
        likeliest = self.predict_proba(X, groups, pred_probs).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags()
        return tags


class PartitioningFilter(LabelFilter):
    """Removes the rows that the good rules of their own subset, and of enough others, dispute."""

    method_name = "partitioning"

    def __init__(
        self,
        *,
        subsets: int = 4,
        scheme: str = "majority",
        selection: str = "best-l",
        theta: float = 0.7,
        ranking: str = "confidence",
        min_precision: float = 0.5,
        min_coverage: int = 4,
        set_aside: float = 0.5,
        stop_share: float = 0.01,
        quiet_rounds: int = 3,
        max_rounds: int = 20,
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.subsets = subsets
        self.scheme = scheme
        self.selection = selection
        self.theta = theta
        self.ranking = ranking
        self.min_precision = min_precision
        self.min_coverage = min_coverage
        self.set_aside = set_aside
        self.stop_share = stop_share
        self.quiet_rounds = quiet_rounds
        self.max_rounds = max_rounds
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled


class ClassificationFilter(LabelFilter):
    """Removes the rows that `learner`, by default a pooled forest, gets wrong in cross-validation."""

    method_name = "classification"

    def __init__(
        self,
        learner: Any = None,
        *,
        folds: int = 5,
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.learner = learner
        self.folds = folds
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled


class CostGuidedFilter(LabelFilter):
    """The Classification Filter, repeated on samples that favour the classes whose mistakes cost most.

    `costs` is a DataFrame or a CSV file with the true class by row and the predicted class by column.
    Without it every mistake costs the same, and the summary says so.
    """

    method_name = "cost-guided"

    def __init__(
        self,
        costs: Any = None,
        *,
        learner: Any = None,
        folds: int = 5,
        max_rounds: int = 2,
        stop_share: float = 0.01,
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.costs = costs
        self.learner = learner
        self.folds = folds
        self.max_rounds = max_rounds
        self.stop_share = stop_share
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled

    def method_parameters(self) -> dict[str, Any]:
        return super().method_parameters() | ({"costs": {}} if self.costs is None else {})


class CNCNOS(LabelFilter):
    """Keeps, relabels or removes each row, by a vote of five filters and a score from its neighbours."""

    method_name = "cnc-nos"

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        max_rounds: int = 10,
        final_filter: bool = True,
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.max_rounds = max_rounds
        self.final_filter = final_filter
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled


class ClusterCorrector(LabelFilter):
    """Relabels rows from the labels of their K-means clusters and their nearest neighbours."""

    method_name = "cluster"

    def __init__(
        self,
        *,
        n_neighbors: int = 10,
        n_clusterings: int = 5,
        max_clusters: int = 256,
        scheme: str = "confidence",
        label_origin: str | None = None,
        certain: Any = (),
        unlabelled: Any = None,
        accept: str = "safe",
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_clusterings = n_clusterings
        self.max_clusters = max_clusters
        self.scheme = scheme
        self.label_origin, self.certain, self.accept, self.random_state = label_origin, certain, accept, random_state
        self.unlabelled = unlabelled
