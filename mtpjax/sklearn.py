"""Any learner as a scikit-learn estimator, for `Pipeline`, `GridSearchCV` and `clone`.

Nested settings have the usual names, such as `learner__base__alpha`.
"""

from typing import Any, Self

import jax
import numpy as np

from mtpjax.core.hooks import traits
from mtpjax.core.paths import replaced, settings
from mtpjax.core.protocols import Learner
from mtpjax.extras import require
from mtpjax.inputs.columns import is_frame
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.learners.logistic import Logistic
from mtpjax.learners.ridge import Ridge
from mtpjax.verbs.fitting import fit
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.probabilities import marginals

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data  # noqa: E402


class _Estimator(BaseEstimator):
    _default: Learner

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = traits(self._learner).fills_missing
        tags.input_tags.pairwise = is_precomputed(self._learner)
        return tags

    def _features(self, x: Any, reset: bool) -> Any:
        # A frame goes through whole, so that the model encodes its categories.
        checks = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        return validate_data(self, x, reset=reset, skip_check_array=is_frame(x), **checks)

    def _fit(self, x: Any, y: Any, sample_weight: Any) -> Self:
        key = jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))
        self.model_ = fit(self._learner, self._features(x, True), y, weight=sample_weight, key=key)
        return self

    def _query(self, verb: Any, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return np.array(verb(self.model_, self._features(x, False)), np.float64)

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )


class Regressor(RegressorMixin, _Estimator):
    """A learner of real targets as a scikit-learn regressor. The fitted model is `model_`.

    NaN in y is an unmeasured cell, as everywhere in mtpjax.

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
        y = check_array(y, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._query(predict, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """A learner of labels as a scikit-learn classifier. The fitted model is `model_`.

    y is a matrix of 0 and 1, or one column of classes. More than two classes are one label each.

    Args:
        learner: Any learner of labels; by default `Logistic()`.
        random_state: The seed of the fit's key: a number, a NumPy `RandomState` or None.

    Example:
        >>> estimator = Classifier().fit(x, np.where(x[:, 0] > 0, "high", "low"))
        >>> estimator.predict([[3, 0, 0, 0], [-3, 0, 0, 0]]).tolist()
        ['high', 'low']
    """

    _default = Logistic()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_y(y)
        y = check_array(
            y,
            accept_sparse=True,
            ensure_2d=False,
            ensure_all_finite="allow-nan",
            dtype=None,
            input_name="y",
        )
        self._multilabel = y.ndim == 2 and y.shape[1] > 1
        if self._multilabel:
            y = y.toarray() if hasattr(y, "toarray") else y
            if not np.isin(y[y == y], (0, 1)).all():
                raise ValueError(
                    f"Several columns of y must hold 0 and 1; got {type_of_target(y)}."
                )
            self.classes_, self._dtype = np.arange(y.shape[1]), y.dtype
            return self._fit(X, y, sample_weight)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        labels = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return self._fit(X, y[:, None] == labels, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        on = self._query(marginals, X)
        if self._multilabel:
            return on
        on = np.c_[1 - on, on] if len(self.classes_) == 2 else on + np.finfo(float).tiny
        return on / on.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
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
