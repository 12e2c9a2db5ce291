"""A user's own scikit-learn classifier, cross-validated beside the rows. The fitted models never travel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.job import Job
from distnoise.errors import InputError
from distnoise.methods.shared.checks import require_fair_mix
from distnoise.models import hashing
from distnoise.models.kernel import Array
from distnoise.table.features.geometry import space_of
from distnoise.threads import one_native_thread

LEARNER_ROWS = 50_000
LEARNER_CELLS = 20_000_000
FEWEST_ROWS = 20
"""With fewer rows to train on, a Dask partition abstains."""
NO_PREDICTION = -1


def require_learner(job: Job, learner: Any) -> None:
    """Refuse what is no classifier, or cannot be trained as its maker meant on these partitions."""
    from sklearn.base import is_classifier
    from sklearn.compose import ColumnTransformer

    if isinstance(learner, type) or not hasattr(learner, "__sklearn_tags__") or not is_classifier(learner):
        found = f"the class {learner.__name__}" if isinstance(learner, type) else f"a {type(learner).__name__}"
        raise InputError(f"`learner` takes a scikit-learn classifier, such as LogisticRegression(), not {found}.")
    if any(isinstance(part, ColumnTransformer) for part in learner.get_params().values()):
        raise InputError(
            "The learner picks columns with a ColumnTransformer, but it is given the rows already scaled and "
            "one-hot encoded. Pass the steps that follow it."
        )
    require_fair_mix(job, "a learner that is trained in each", "Leave `learner` out, or shuffle the rows.")


@dataclass(frozen=True)
class FoldModels:
    """One model for each fold, fitted on the other folds."""

    models: list[Any]
    """Where a fold had fewer than two classes to learn, its entry is that class, or NO_PREDICTION."""
    names: Array
    """The classes as the learner knows them."""

    @classmethod
    def fit(
        cls, learner: Any, points: Array, labels: Array, training: list[Array], names: Array, seed: int
    ) -> "FoldModels":
        from sklearn.base import clone

        def fit_one(rows: Array) -> Any:
            if len(present := np.unique(labels[rows])) < 2:
                return int(present[0]) if len(present) else NO_PREDICTION
            model = clone(learner)
            unseeded = (k for k, v in model.get_params().items() if k.endswith("random_state") and v is None)
            with _failures_named(learner, f"trained on {len(rows):,} encoded rows"):
                return model.set_params(**dict.fromkeys(unseeded, seed)).fit(points[rows], names[labels[rows]])

        with one_native_thread():
            return cls([fit_one(rows) for rows in training], names)

    def predictions(self, points: Array, folds: Array) -> Array:
        """Each row's class number, from the model that held its fold out."""
        predicted = np.empty(len(folds), np.int64)
        for model, rows in self._by_fold(folds):
            predicted[rows] = model if isinstance(model, int) else self._numbers(_ask(model, "predict", points[rows]))
        return predicted

    def probabilities(self, points: Array, folds: Array) -> Array:
        """(rows, classes). A classifier that has none gives all to the class that it predicts."""
        shares = np.zeros((len(folds), len(self.names)), np.float32)
        for model, rows in self._by_fold(folds):
            if hasattr(model, "predict_proba"):
                shares[rows[:, None], self._numbers(model.classes_)] = _ask(model, "predict_proba", points[rows])
            elif model == NO_PREDICTION:
                shares[rows] = 1 / len(self.names)
            else:
                shares[rows, self.predictions(points[rows], folds[rows])] = 1
        return np.nan_to_num(shares, nan=1 / len(self.names))

    def _by_fold(self, folds: Array) -> Iterator[tuple[Any, Array]]:
        return ((self.models[fold], np.flatnonzero(folds == fold)) for fold in np.unique(folds))

    def _numbers(self, names: Array) -> Array:
        order = np.argsort(self.names)
        return order[np.searchsorted(self.names[order], np.ravel(names).astype(self.names.dtype))]


def _ask(model: Any, method: str, points: Array) -> Any:
    with _failures_named(model, "asked for predictions"):
        return getattr(model, method)(points)


@contextmanager
def _failures_named(learner: Any, doing: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"The learner {type(learner).__name__} failed when {doing}: {cause}") from error


@dataclass(frozen=True)
class CrossValidation:
    """The learner's folds in one store, whose shards all use the same models."""

    partition: Partition
    learner: Any
    folds: int
    draw: int = 0
    """Each draw has folds and models of its own."""
    usable: Callable[[Partition], Array] | None = None
    """Which rows of a shard's sample this draw may train on."""

    def probabilities(self, rows: Rows) -> Array:
        return self._in_steps(self._models().probabilities, rows)

    def predictions(self, rows: Rows) -> Array:
        return self._in_steps(self._models().predictions, rows)

    def _in_steps(self, ask: Callable[[Array, Array], Array], rows: Rows) -> Array:
        folds, step = rows.folds(self.folds, "learner", self.draw), self._most_rows()
        parts = (slice(start, start + step) for start in range(0, max(len(rows), 1), step))
        return np.concatenate([ask(self._points(rows.codes[part]), folds[part]) for part in parts])

    def _space(self) -> Any:
        return self.partition.model("learner's space", lambda: space_of(self.partition.encoding))

    def _most_rows(self) -> int:
        return int(min(LEARNER_ROWS, LEARNER_CELLS // self._space().dimensions))

    def _points(self, codes: Array) -> Array:
        from sklearn.utils import get_tags

        space = self._space()
        points: Array = space.points(codes)
        if get_tags(self.learner).input_tags.positive_only:
            lowest = np.zeros(space.dimensions, np.float32)
            np.minimum.at(lowest, space.axes, space.lengths)
            points = np.maximum(points - lowest, 0)
        return points

    def _models(self) -> FoldModels:
        return self.partition.store_memo(("learner", self.folds, self.draw), self._fit)

    def _fit(self) -> FoldModels:
        partition, parts = self.partition, []
        for number in range(partition.store.shards):
            shard = replace(partition, shard=number)
            rows = shard.sample if self.usable is None else shard.sample.take(self.usable(shard))
            # Ids are random, so this both caps and shuffles the rows.
            rows = rows.take(np.argsort(rows.ids)[: self._most_rows() // partition.store.shards])
            parts.append((rows.codes, rows.labels, rows.folds(self.folds, "learner", self.draw)))
        codes, labels, folds = map(np.concatenate, zip(*parts, strict=True))
        enough = partition.store.mixed or len(labels) >= FEWEST_ROWS
        training = [np.flatnonzero((folds != fold) & enough) for fold in range(self.folds)]
        names = _as_given(partition.classes)
        seed = hashing.salt(partition.settings.seed, "learner", self.draw) % 2**31
        return FoldModels.fit(self.learner, self._points(codes), labels, training, names, seed)


def _as_given(classes: list[str]) -> Array:
    """The user's own labels, since a learner's parameters may name them, as `class_weight` does."""
    if set(classes) == {"false", "true"}:
        return np.array([name == "true" for name in classes])
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name and len(name) < 19 for name in classes)
    return np.array(classes).astype(np.int64) if whole else np.array(classes)
