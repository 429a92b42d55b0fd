"""scikit-learn estimators on the folds of `cross_validate`, scored by its own scorer."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mtpjax.core.info import info_of
from mtpjax.core.names import check_row_order, matched
from mtpjax.core.protocols import Key, Unsupported, is_learner
from mtpjax.extras import require
from mtpjax.folds.splitters import as_splitter
from mtpjax.held_out.forecasts import asks_for_forecast
from mtpjax.held_out.predictions import Folds
from mtpjax.held_out.scoring import Metric, asks_for_scores, is_built_in
from mtpjax.inputs.classes import as_codes, stand_ins
from mtpjax.inputs.frames import rows_of
from mtpjax.inputs.sparse import is_sparse_matrix, read_sparse
from mtpjax.inputs.targets import are_named_classes, read_targets
from mtpjax.learners.logistic import Logistic
from mtpjax.learners.ridge import Ridge
from mtpjax.numerics.hashing import seed_of
from mtpjax.runtime.precision import numerical_settings
from mtpjax.select.fold_scores import FoldScorer, Outputs
from mtpjax.select.validation import folds_of, refuse_empty_folds
from mtpjax.verbs.kinds import shown
from mtpjax.verbs.problem import Prepared, prepare


def is_estimator(item: Any) -> bool:
    """Whether it has scikit-learn's interface, as XGBoost's and LightGBM's estimators do too."""
    return hasattr(item, "__sklearn_tags__") and not (isinstance(item, type) or is_learner(item))


def seeded(estimator: Any, key: Key) -> Any:
    """An unfitted copy in which every `random_state` that was left open comes from the key."""
    copy, seed = _sklearn("base").clone(estimator), int(seed_of(key)) // 2
    open_states = [
        name
        for name, setting in copy.get_params().items()
        if name.rpartition("__")[2] == "random_state" and setting is None
    ]
    return copy.set_params(**dict.fromkeys(open_states, seed))


def validate_estimator(
    estimator: Any,
    x: Any,
    y: Any,
    *,
    metrics: Mapping[str, Metric],
    folds: Any,
    setting: str,
    key: Key,
    weight: Any = None,
    t: Any = None,
) -> tuple[dict[str, Any], np.ndarray]:
    """The scores and the out-of-fold predictions, as `cross_validate` gives them for a learner.

    The estimator gets rows of x and y in the form that the user gave them, but that classes are
    numbers, as in the result of `predict`. It has no use for `t`.
    """
    if setting != "row":
        raise Unsupported(f"A scikit-learn estimator predicts new rows; got setting={setting!r}.")
    if any(map(asks_for_forecast, metrics.values())):
        raise Unsupported("A scikit-learn estimator has no distribution or interval to score.")
    x, typed = _indexable(x), read_targets(y, "y")
    prepared, train, test = _folds_of_rows(x, y, typed.kinds, weight, folds, key)
    y = typed.data.values if typed.kinds or is_sparse_matrix(y) else _indexable(y)
    weights, (count, targets) = _weights_of_rows(prepared), prepared.problem.y.shape
    may_rank = any(asks_for_scores(one) or not is_built_in(one) for one in metrics.values())
    with_ranking = may_rank and _sklearn("base").is_classifier(estimator)

    # The rows of each fold are padded with n, as in `held_out`, so these have a row to spare.
    rows = np.full((len(test), test.sum(1).max()), count)
    ranked = _ranked_classes(prepared)
    predictions = np.full((count + 1, targets), np.nan)
    ranking = np.full((count + 1, sum(map(len, ranked))), np.nan)
    for fold in np.flatnonzero(test.any(1)):
        trained, tested = np.flatnonzero(train[fold] * weights), np.flatnonzero(test[fold])
        fitted, new = _fitted(estimator, x, y, weights, trained, tested)
        rows[fold, : len(tested)] = tested
        predictions[tested] = _as_table(fitted.predict(new), (len(tested), targets))
        if with_ranking:
            ranking[tested] = _as_table(_ranking_scores(fitted, new, ranked), ranking[tested].shape)
    if prepared.layout.classes:
        predictions = as_codes(predictions, prepared.layout.classes, "The estimator's prediction")

    by_fold: Any = predictions[rows], ranking[rows] if with_ranking else None, None
    parts: Any = rows, (rows < count)[..., None], Outputs(*by_fold), None, info_of(), None, None
    scorer = FoldScorer(prepared, (train[..., None],), Folds(*parts), weight is not None)
    with numerical_settings():
        scores = {name: scorer.scores(metric) for name, metric in metrics.items()}
    return scores, shown(scorer.shaped(predictions[:count]), prepared.layout)


def _sklearn(module: str) -> Any:
    return require(f"sklearn.{module}", "sklearn")


def _indexable(given: Any) -> Any:
    """A frame, a sparse matrix or an array, in a form from which scikit-learn can take rows."""
    if is_sparse_matrix(given):
        return given.tocsr() if hasattr(given, "tocsr") else read_sparse(given, "x")
    if isinstance(given, jax.Array | list | tuple):
        return np.asarray(given)
    if np.ma.isMaskedArray(given):
        return given.astype(float).filled(np.nan)
    return given.collect() if hasattr(given, "collect") else given  # a lazy frame


@numerical_settings()
def _folds_of_rows(
    x: Any, y: Any, kinds: Any, weight: Any, folds: Any, key: Key
) -> tuple[Prepared, Any, Any]:
    """The checked targets, and the (k, n) train and test masks that any learner would get."""
    check_row_order({"x": rows_of(x), "y": rows_of(y), "weight": rows_of(weight)})
    # The folds depend on neither the learner nor the features, so any that accept y will do.
    has_classes = any(map(are_named_classes, kinds))
    learner: Any = Logistic() if has_classes else Ridge()
    prepared = prepare(learner, np.zeros((x.shape[0], 1)), y, weight, key)
    rows = prepared.rows if rows_of(x) is None else rows_of(x)
    splitter = matched(as_splitter(folds), prepared.layout.targets, rows)
    scheme, has_cells = folds_of(prepared.problem, splitter, "row")
    refuse_empty_folds(has_cells, False)
    assert scheme.masks is not None
    train, test = (np.asarray(mask)[..., 0] for (mask,) in scheme.masks)
    return prepared, train, test


def _weights_of_rows(prepared: Prepared) -> np.ndarray:
    """(n,) with 0 for a row that has nothing measured."""
    y, weight = prepared.problem.y, prepared.problem.weight
    of_rows = weight.max(1)
    if ((weight != of_rows[:, None]) & ~np.isnan(y)).any():
        raise Unsupported("A scikit-learn estimator takes weights of rows, and these are of cells.")
    return of_rows


def _fitted(
    estimator: Any, x: Any, y: Any, weights: np.ndarray, trained: np.ndarray, tested: np.ndarray
) -> tuple[Any, Any]:
    """A copy of the estimator fitted on the `trained` rows, and the features of the `tested`."""
    take = _sklearn("utils")._safe_indexing  # documented, despite its name
    if _sklearn("utils").get_tags(estimator).input_tags.pairwise:  # x is a kernel matrix
        x = take(x, trained, axis=1)
    extras = {"sample_weight": weights[trained]} if (weights[trained] != 1).any() else {}
    fitted = _sklearn("base").clone(estimator)
    fitted.fit(take(x, trained), take(y, trained), **extras)
    return fitted, take(x, tested)


def _as_table(found: Any, shape: tuple[int, int]) -> np.ndarray:
    """What an estimator gave, as (rows, L) numbers."""
    table = np.asarray(found.toarray() if hasattr(found, "toarray") else found, float)
    if table.shape not in (shape, shape[:1] if shape[1] == 1 else shape):
        raise ValueError(f"The estimator gave shape {table.shape} for targets of shape {shape}.")
    return table.reshape(shape)


def _ranked_classes(prepared: Prepared) -> list[np.ndarray]:
    """For each target, the classes that have a column in `marginals`: of two, only the second."""
    classes = prepared.layout.classes or (None,) * prepared.problem.y.shape[1]
    each = [stand_ins(names or (0, 1)) for names in classes]
    return [values if len(values) > 2 else np.append(values, np.inf)[1:2] for values in each]


def _ranking_scores(fitted: Any, x: Any, ranked: list[np.ndarray]) -> Any:
    """The probabilities of the `ranked` classes, or else their margins."""
    if not hasattr(fitted, "predict_proba"):
        return fitted.decision_function(x)
    tables, seen = fitted.predict_proba(x), fitted.classes_
    if not isinstance(tables, list):
        if len(ranked) > 1:  # it has a column for each label already
            return tables
        tables, seen = [tables], [seen]
    # A target's table has a column for each class that this fold's training rows had.
    each = zip(tables, seen, ranked, strict=True)
    return np.hstack([table @ np.equal.outer(own, wanted) for table, own, wanted in each])
