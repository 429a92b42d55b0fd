"""Any learner as a scikit-learn estimator, for `Pipeline`, `GridSearchCV` and `clone`.

Nested settings have the usual names, such as `learner__base__alpha`.
"""

import contextlib
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from mtpjax.core.hooks import traits
from mtpjax.core.names import check_row_order
from mtpjax.core.paths import replaced, settings
from mtpjax.core.protocols import Learner
from mtpjax.extras import require
from mtpjax.inputs.arrays import as_array, read
from mtpjax.inputs.classes import Targets, as_codes
from mtpjax.inputs.frames import Frame, is_frame, rows_of
from mtpjax.inputs.spelling import text_of
from mtpjax.inputs.targets import are_named_classes, read_targets
from mtpjax.inputs.weights import as_weight
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.learners.logistic import Logistic
from mtpjax.learners.ridge import Ridge
from mtpjax.metrics import r2, subset_zero_one
from mtpjax.runtime.precision import float_dtype
from mtpjax.verbs.fitting import fit
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.probabilities import marginals

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data  # noqa: E402


def _x64_if(is_needed: bool) -> Any:
    return jax.enable_x64(True) if is_needed else contextlib.nullcontext()


def _holds_dates_or_gaps(array: Any) -> bool:
    """Whether scikit-learn's own conversion would lose a unit of time or a mask, or fail."""
    cells = np.asarray(array)
    is_of_objects = cells.dtype == object and not any(isinstance(c, dict) for c in cells.flat)
    return (
        cells.dtype.kind in "mM" or np.ma.isMaskedArray(array) or (is_of_objects and cells.ndim > 0)
    )


class _Estimator(BaseEstimator):
    _default: Learner
    _sent_with_x64 = False  # it was pickled under x64, as for a joblib worker, which starts without

    def __init__(self, learner: Learner | None = None, random_state: Any = 0) -> None:
        self.learner = learner
        self.random_state = random_state

    @property
    def _learner(self) -> Learner:
        return self._default if self.learner is None else self.learner

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = settings(self.learner) if deep else ()
        paths = {"learner__" + path.replace(".", "__"): setting for path, setting in nested}
        return super().get_params(deep=False) | paths

    def set_params(self, **params: Any) -> Self:
        nested = {name: params.pop(name) for name in list(params) if name.startswith("learner__")}
        super().set_params(**params)
        if nested:
            paths = {
                name.replace("__", ".").removeprefix("learner."): setting
                for name, setting in nested.items()
            }
            self.learner = replaced(self._learner, paths)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_sent_with_x64": True} if float_dtype() == np.float64 else state

    def __sklearn_clone__(self) -> Self:
        new = super().__sklearn_clone__()
        if self._sent_with_x64:
            new._sent_with_x64 = True
        return new

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = traits(self._learner).fills_missing
        tags.input_tags.pairwise = is_precomputed(self._learner)
        return tags

    def _features(self, x: Any, reset: bool) -> Any:
        """x for a verb. A frame goes through whole, so that the model matches and encodes it."""
        is_labelled = is_frame(x)
        if is_labelled and not reset and self.model_.layout.x_columns is not None:
            return x
        if not (is_labelled or scipy.sparse.issparse(x)) and _holds_dates_or_gaps(x):
            x = as_array(x, "X")
        checks = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        return validate_data(self, x, reset=reset, skip_check_array=is_labelled, **checks)

    def _fit(self, x: Any, y: Any, sample_weight: Any) -> Self:
        seed, x = check_random_state(self.random_state).randint(2**31 - 1), self._features(x, True)
        with _x64_if(self._sent_with_x64):
            self.model_ = fit(self._learner, x, y, weight=sample_weight, key=jax.random.key(seed))
        return self

    @property
    def target_names_(self) -> np.ndarray:
        """The labels of the targets, in the order of the predictions' columns, if y had any."""
        if self.model_.layout.targets is None:
            raise AttributeError("target_names_: y had no names.")
        return np.fromiter(self.model_.layout.targets, object)

    def _score(self, metric: Any, x: Any, y: Any, y_hat: Any, sample_weight: Any) -> float:
        """A metric of mtpjax, which leaves out the holes in y, with y in the model's order."""
        names = self.model_.layout.targets
        truth = read(y, "y", names)
        rows = {"X": rows_of(x), "y": truth.rows}
        check_row_order(rows)
        y_hat = y_hat.reshape(len(y_hat), -1)
        y = truth.values[:, None] if truth.values.ndim == 1 else truth.values
        with _x64_if(self.model_.is_float64):
            return float(metric(y, y_hat, weight=as_weight(sample_weight, y.shape, names, rows)))

    def _query(self, verb: Any, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        with _x64_if(self.model_.is_float64):
            return np.array(verb(self.model_, self._features(x, False)), np.float64)

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )


class Regressor(RegressorMixin, _Estimator):
    """A learner of real targets as a scikit-learn regressor. The fitted model is `model_`.

    NaN in y is an unmeasured cell, as everywhere in mtpjax. Frames are matched by name, and
    `target_names_` names the columns of the predictions.

    Args:
        learner: Any learner; by default `Ridge()`.
        random_state: The seed of the fit's key: a number, a NumPy `RandomState` or None.

    Example:
        >>> estimator = Regressor(mtp.Ridge()).set_params(learner__alpha=0.1)
        >>> bool(estimator.fit(x, y).score(x, y) > 0.9)
        True
    """

    _default = Ridge()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        if Frame.of(y, "y") is None and not _holds_dates_or_gaps(y):
            y = check_array(y, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        return self._fit(X, y, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, each over its measured cells."""
        return self._score(r2, X, y, self.predict(X), sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._query(predict, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """A learner of labels as a scikit-learn classifier. The fitted model is `model_`.

    y is a matrix of 0 and 1, or one or more columns of classes. For one column, more than two
    classes are one label each. For several, `classes_` and `predict_proba` are lists by column.
    A missing value in y is unmeasured.

    Args:
        learner: Any learner of labels; by default `Logistic()`.
        random_state: The seed of the fit's key: a number, a NumPy `RandomState` or None.

    Example:
        >>> estimator = Classifier().fit(x, np.where(x[:, 0] > 0, "high", "low"))
        >>> estimator.predict([[3, 0, 0, 0], [-3, 0, 0, 0]]).tolist()
        ['high', 'low']
    """

    _default = Logistic()
    classes_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        self._multilabel = len(shape) == 2 and shape[1] > 1
        if not self._multilabel:
            classes, is_known = _classes(y)
            check_classification_targets(classes)
            self.classes_ = np.unique(classes)
            labels = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
            on = np.full((len(is_known), len(labels)), np.nan)
            on[is_known] = classes[:, None] == labels
            frame = Frame.of(y, "y")  # its index goes along, to be checked against that of X
            return self._fit(X, frame.like(on, list(labels)) if frame else on, sample_weight)
        typed = read_targets(y, "y")
        labels = typed.data.values
        has_names = any(map(are_named_classes, typed.kinds))
        if has_names or not np.isin(labels[labels == labels], (0, 1)).all():
            each = [names or "class" for names in typed.kinds] or "class"
            self.classes_ = [np.array(names) for names in Targets(labels, each).kinds]
            return self._fit(
                X, y if typed.kinds and all(typed.kinds) else Targets(labels, each), sample_weight
            )
        dtype = y.dtype if scipy.sparse.issparse(y) else np.asarray(y).dtype
        self._dtype = dtype if dtype.kind in "biuf" else np.dtype(int)
        # scikit-learn takes any estimator with two `classes_` for a binary one, so two labels
        # have their own classes each.
        per_label: Any = np.arange(shape[1]) if shape[1] > 2 else np.array([[0, 1], [0, 1]])
        self.classes_ = per_label
        return self._fit(X, y if is_frame(y) else labels, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows in which every measured label, or the class, is right."""
        check_is_fitted(self, "model_")
        if isinstance(self.classes_, list):
            names, known = self.model_.layout.targets, self.model_.layout.classes or ()
            truth = read_targets(y, "y", names, known)
            codes, frame = truth.codes(known, "y", "last"), truth.data.frame
            is_wrong = codes != as_codes(self._query(predict, X), known, "y")
            y = frame.like(0 * codes, names) if frame else 0 * codes  # with its index and its holes
            return 1 - self._score(subset_zero_one, X, y, 1.0 * is_wrong, sample_weight)
        if self._multilabel:
            return 1 - self._score(
                subset_zero_one, X, y, self._query(predict, X).round(), sample_weight
            )
        classes, is_known = _classes(y)
        is_right = np.full((len(is_known), 1), np.nan)
        is_right[is_known, 0] = self.predict(X)[is_known] == classes
        rows = {"X": rows_of(X), "y": rows_of(y)}
        check_row_order(rows)
        weight = as_weight(sample_weight, is_right.shape, None, rows)
        return float(np.average(is_right[is_known], weights=weight[is_known].astype(float)))

    def predict_proba(self, X: Any) -> Any:
        on = self._query(marginals, X)
        if isinstance(self.classes_, list):
            widths = [len(names) if len(names) > 2 else 1 for names in self.classes_]
            each = np.split(on, np.cumsum(widths)[:-1], 1)
            return [own if own.shape[1] > 1 else np.c_[1 - own, own] for own in each]
        if self._multilabel:
            return on
        on = np.c_[1 - on, on] if len(self.classes_) == 2 else on + np.finfo(float).tiny
        return on / on.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        if isinstance(self.classes_, list):
            codes = as_codes(self._query(predict, X), self.model_.layout.classes or (), "y").astype(
                int
            )
            each = [names[own] for names, own in zip(self.classes_, codes.T, strict=True)]
            return np.stack(
                each, 1, dtype=None if len({a.dtype.kind for a in each}) == 1 else object
            )
        if self._multilabel:
            return self._query(predict, X).round().astype(self._dtype)
        if len(self.classes_) == 2:
            # The model's own decoder decides, since it may have tuned its threshold.
            return self.classes_[(self._query(predict, X)[:, 0] > 0.5).astype(int)]
        return self.classes_[self.predict_proba(X).argmax(1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The known classes in one column, and (n,) which rows have one."""
    y = column_or_1d(np.asarray(y), warn=True)
    is_known = np.array([isinstance(cell, str) or bool(text_of(cell)) for cell in y.tolist()], bool)
    known = np.array(y[is_known].tolist()) if y.dtype == object else y[is_known]
    return check_array(known, ensure_2d=False, dtype=None, input_name="y"), is_known
