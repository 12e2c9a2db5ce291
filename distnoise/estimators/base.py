"""What every filter shares: scikit-learn's conventions, and imbalanced-learn's `fit_resample`."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from distnoise import api
from distnoise.cleaning.frames import resampled_rows
from distnoise.errors import InputError, folded_name
from distnoise.models.kernel import Array
from distnoise.results.saving import open_model
from distnoise.table.sources import arrow_frames
from distnoise.table.sources.frames import is_dask
from distnoise.table.sources.matrices import is_sparse, with_labels

SCAN_PARAMETERS = ("label_origin", "certain", "unlabelled", "accept", "random_state")


class LabelFilter(BaseEstimator):  # type: ignore[misc]
    """A method of `scan` as an estimator. A subclass names the method, and takes its parameters.

    Each also takes `label_origin`, `certain`, `unlabelled` and `random_state` as `scan` does, and `accept` as
    `apply` does.

    Attributes
    ----------
    verdicts_ : DataFrame with one row for each row of X, as `scan` returns it.
    summary_ : dict, the scan's summary.
    model_ : what the scan learnt, or None if the method cannot be saved.
    classes_ : array of the classes, as y has them.
    sample_indices_ : array of the positions of the rows that `fit_resample` returned.
    n_features_in_, feature_names_in_ : as in scikit-learn.
    """

    method_name: ClassVar[str]
    label_origin: str | None
    certain: Any
    unlabelled: Any
    accept: str
    random_state: Any

    def method_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params(deep=False).items() if name not in SCAN_PARAMETERS}

    def fit(self, X: Any, y: Any, groups: Any = None, *, trusted: Any = None) -> Self:
        """Judge each label of y. Rows with one value in `groups` never vouch for each other.

        `trusted` is true for each row whose label is known to be right.
        """
        return self._scan(X, y, groups, trusted)

    def fit_resample(self, X: Any, y: Any, groups: Any = None, *, trusted: Any = None) -> tuple[Any, Any]:
        """X and y in their own types, with labels changed and rows left out as each `action` says."""
        return self._resample(X, y, groups=groups, trusted=trusted)

    def set_fit_resample_request(self, **requests: Any) -> Any:
        """The same as `set_fit_request`. scikit-learn makes this method only if imbalanced-learn is imported first."""
        return self.set_fit_request(**requests)

    def get_metadata_routing(self) -> Any:
        """imbalanced-learn's pipeline calls `fit_resample` in place of `fit`, so each asks for what the other does."""
        routing = super().get_metadata_routing()
        if resample := getattr(routing, "fit_resample", None):
            for one, other in ((routing.fit, resample), (resample, routing.fit)):
                for name, alias in one.requests.items():
                    if other.requests.get(name) is None:
                        other.add_request(param=name, alias=alias)
        return routing

    def _resample(self, X: Any, y: Any, **fit_parameters: Any) -> tuple[Any, Any]:
        # A query gives its rows once, since it may give them in another order the next time.
        table = arrow_frames.as_table(X) if arrow_frames.is_arrow_frame(X) else X
        self.fit(table, y, **fit_parameters)
        kept, label_sources = resampled_rows(self.verdicts_, self.accept)
        self.sample_indices_, labels = kept, _take(y, label_sources)
        if isinstance(y, pd.Series | pd.DataFrame):
            labels.index = y.index[kept]
        return _take(X, kept) if table is X else arrow_frames.in_kind_of(X, _take(table, kept)), labels

    def _scan(self, X: Any, y: Any, groups: Any, trusted: Any, **options: Any) -> Self:
        data, labels = self._checked(X, y)
        self._no_rows = data.schema.empty_table() if isinstance(data, pa.Table) else _take(data, np.arange(0))
        if groups is not None:
            data, options["group"] = _with_column(data, groups, "groups")
        if trusted is not None:
            data, options["trusted"] = _with_column(data, trusted, "trusted")
        result = api.scan(data, labels, method=self, tag_separator="none", **options)
        if result.summary.get("label_type") == "number":
            raise InputError("y is continuous, and estimators take classes. Pass numbers to distnoise.scan.")
        self.verdicts_, self.summary_, self.model_ = result.verdicts, result.summary, result.model
        self.classes_ = self._classes()
        return self

    def _scan_unlabelled(self, X: Any, groups: Any, **options: Any) -> pd.DataFrame:
        """The verdicts of the fitted model on rows without labels."""
        check_is_fitted(self)
        model = open_model(self)
        data, _ = self._checked(X, "no_validation", reset=False)
        data = _like(self._no_rows, data)
        blank = pd.Series([None] * data.shape[0], getattr(data, "index", None), dtype="str")
        if model.provenance.group is not None:
            has_column = groups is None and model.provenance.group in getattr(data, "columns", ())
            cells = model.provenance.group if has_column else blank if groups is None else groups
            data, options["group"] = _with_column(data, cells, "groups")
        verdicts: pd.DataFrame = api.scan(data, blank, model=self, **options).verdicts
        return verdicts

    def _checked(self, X: Any, y: Any, reset: bool = True) -> tuple[Any, Any]:
        if is_dask(X) or is_dask(y):
            raise InputError("Estimators hold their verdicts in memory. Pass Dask frames to distnoise.scan.")
        if arrow_frames.is_arrow_frame(y):
            y = arrow_frames.as_column(y) if arrow_frames.is_column(y) else arrow_frames.as_table(y).to_pandas()
        if arrow_frames.is_arrow_frame(X):
            X = arrow_frames.as_table(X)
        elif not isinstance(X, pd.DataFrame):
            if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
                X = np.array(X, object)
            X = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, ensure_min_samples=1 + reset)
        named = pd.DataFrame(columns=X.column_names) if isinstance(X, pa.Table) else X
        validate_data(self, named, y, reset=reset, skip_check_array=True)
        if not reset:
            return X, None
        if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
            y = y.iloc[:, 0]
        if isinstance(y, list | tuple):
            y = pd.Series(y).to_numpy() if not (len(y) and isinstance(y[0], list)) else np.asarray(y)
        if not isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            y = np.asarray(y)
            if y.ndim == 2 and y.shape[1] > 1:
                raise InputError("A filter takes one label column. Pass several to distnoise.scan.")
            y = column_or_1d(y, warn=True)
        return X, y

    def _classes(self) -> Array:
        names = pd.Series(self.summary_["classes"], dtype=object)
        given = self.verdicts_["given_label"].dropna().drop_duplicates()
        own = {folded_name(str(label)): label for label in given} | {label: label for label in given}
        return np.asarray(pd.Series([own.get(name, own.get(folded_name(str(name)), name)) for name in names]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        accepted = tags.input_tags
        accepted.sparse = accepted.allow_nan = accepted.string = True
        return tags


def _like(fitted: Any, data: Any) -> Any:
    """The data in the kind of container that was fitted, which decides what a scan calls its columns."""
    if is_sparse(fitted):
        return data if is_sparse(data) else type(fitted.tocsr())(np.asarray(data))
    if hasattr(fitted, "columns") and hasattr(data, "columns"):
        return data
    matrix = data.toarray() if is_sparse(data) else np.asarray(data)
    if hasattr(fitted, "columns"):
        return pd.DataFrame(matrix, columns=getattr(fitted, "column_names", fitted.columns)).infer_objects()
    if fitted.dtype.kind not in "biuf":
        return matrix.astype(object)
    return matrix if matrix.dtype.kind in "biuf" else matrix.astype(float)


def _with_column(data: Any, cells: Any, role: str) -> tuple[Any, str]:
    """The data with these cells in a column, and that column's name. `cells` may also name a column."""
    cells = arrow_frames.as_column(cells) if arrow_frames.is_column(cells) else cells
    if np.ndim(cells) == 0:
        return data, cells
    if np.shape(cells) != (data.shape[0],):
        raise InputError(f"`{role}` has the shape {np.shape(cells)}. Give one for each of the {data.shape[0]:,} rows.")
    if is_sparse(data):
        data = pd.DataFrame.sparse.from_spmatrix(data).add_prefix("x")
    elif not isinstance(data, pd.DataFrame | pa.Table):
        data = pd.DataFrame(data).add_prefix("x").infer_objects()
    column = cells if isinstance(cells, pd.Series) else pd.Series(cells, getattr(data, "index", None))
    # Without a name it would be called `label`, and push the labels to another name in the summary and warnings.
    joined, (name,) = with_labels(data, column.rename(role) if column.name is None else column)
    return joined, name


def _take(data: Any, rows: Array) -> Any:
    if arrow_frames.is_arrow_frame(data):
        return arrow_frames.take(data, rows)
    if is_sparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if isinstance(data, list | tuple):
        return type(data)(data[row] for row in rows)
    return _safe_indexing(data if hasattr(data, "__getitem__") else np.asarray(data), rows)
