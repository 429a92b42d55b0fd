"""Permutation importance."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mtpjax.analysis.direction import is_higher_better, truth_of
from mtpjax.core.named_array import NamedArray, target_axis
from mtpjax.core.names import Names, as_text, check_row_order
from mtpjax.core.protocols import Key
from mtpjax.core.scope import targets_in_scope
from mtpjax.held_out.forecasts import asks_for_forecast, forecast_for, forecast_score
from mtpjax.held_out.scoring import Metric, Truth, asks_for_scores, score
from mtpjax.inputs.arrays import read, read_features
from mtpjax.inputs.checks import as_key
from mtpjax.inputs.classes import as_codes
from mtpjax.inputs.sparse import is_sparse_matrix
from mtpjax.inputs.targets import indicator_names, read_targets
from mtpjax.inputs.weights import as_weight
from mtpjax.metrics.listening import listening
from mtpjax.models.abilities import abilities
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.options import shows_progress
from mtpjax.runtime.precision import numerical_settings
from mtpjax.verbs.model import Model, check_model
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.probabilities import marginals


def importance(
    model: Model,
    x: Any,
    y: Any,
    metric: Metric,
    *,
    key: Key,
    repeats: int = 5,
    weight: Any = None,
    names: Names = None,
    per_target: bool = True,
    higher_is_better: bool | None = None,
) -> NamedArray:
    """How much worse the metric gets when one feature is shuffled among the rows.

    Give it rows that the model was not fitted on. A category is one feature, however many values it
    has. Features that are correlated stand in for each other, so each may look unimportant.

    Args:
        model: The result of `fit`.
        x: (n, p) features.
        y: (n, L) or (n,) targets, with NaN where unmeasured.
        metric: A function `metric(y, y_hat)`, which gets what it would in `cross_validate`.
        key: It draws the shuffles, which all the features share.
        repeats: The number of shuffles to average over.
        weight: (n,) or (n, L).
        names: A name for each encoded column, such as a `Dataset`'s `feature_names`; by default
            those of the training frame. Columns of one name are shuffled together, and so are
            indicators that are named as in "soil=clay" and "soil=sand".
        per_target: Whether to ask for each target's score, if the metric has this parameter.
        higher_is_better: The metric's direction. By default a built-in metric knows it, and your
            own shows it by its score for a perfect prediction.

    Returns:
        (p, L) the mean change in the metric, which is above 0 where the feature helps. It is (p,)
        for a metric that gives one number, such as `ucf`. It prints with the names of the features
        and the targets, and has `to_frame()`.

    Example:
        >>> model = mtp.fit(mtp.Ridge(), x[:40], y[:40])
        >>> found = mtp.importance(model, x[40:], y[40:], mtp.metrics.mse, key=key)
        >>> (found > 0.5).astype(int).tolist()
        [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]
    """
    check_model(model)
    if key is None:
        raise ValueError("importance is random: pass key=jax.random.key(0).")
    if not isinstance(repeats, int | np.integer) or repeats < 1:
        raise ValueError(f"repeats must be a whole number, at least 1; got {repeats!r}.")
    x, truth = _scored_rows(model, x, y, weight)
    sign = -1 if is_higher_better(metric, y, higher_is_better) else 1
    features = _features(model, x, names)
    if per_target and _splits_by_target(metric):
        metric = functools.partial(metric, per_target=True)
    rng = np.random.default_rng(on_host(jax.random.key_data(as_key(key))))  # type: ignore[arg-type]
    orders = [rng.permutation(x.shape[0]) for _ in range(repeats)]

    from tqdm import tqdm  # which importing the package does not wait for

    with targets_in_scope(model.layout.targets, model.layout.kinds), numerical_settings():
        score_of = _scorer(model, metric, truth, x)
        intact, changes = score_of(x), []
        options: Any = {"unit": "feature", "leave": False, "disable": not shows_progress()}
        for columns in tqdm(features.values(), delay=2, **options):
            each = [score_of(_shuffled(x, columns, order)) - intact for order in orders]
            changes.append(sign * np.mean(each, 0) + 0.0)  # which is never −0
    title, targets = target_axis(model.layout.targets, len(model.measured))
    if model.layout.classes and intact.size > len(targets):  # it scores each class
        targets = indicator_names(targets, model.layout.classes)
    if intact.shape not in ((), (len(targets),)):
        raise ValueError(f"metric must give one number, or one a target; got shape {intact.shape}.")
    return NamedArray(changes, [("feature", list(features)), (title, targets)][: 1 + intact.ndim])


def _scored_rows(model: Model, x: Any, y: Any, weight: Any) -> tuple[Any, Truth]:
    """The encoded features and targets, without the rows that have nothing to score."""
    layout, found = model.layout, read_features(x, "x", model.layout.x_columns)
    x = found.values.tocsc() if is_sparse_matrix(found.values) else on_host(found.values)
    typed = read_targets(y, "y", layout.targets) if layout.classes else None
    truth = typed.data if typed else read(y, "y", layout.targets)
    rows, shape = {"x": found.rows, "y": truth.rows}, (x.shape[0], len(model.measured))
    check_row_order(rows)
    if truth.values.shape not in (shape, shape[:1] if shape[1] == 1 else shape):
        raise ValueError(f"y must have shape {shape}; got {truth.values.shape}.")
    weights = as_weight(weight, shape, model.layout.targets, rows)
    y = typed.codes(layout.classes or (), "y", "last") if typed else truth.values.reshape(shape)
    y = np.where(weights > 0, y, np.nan).astype(float)
    kept = np.flatnonzero(~np.isnan(y).all(1))
    if len(kept) < 2:
        raise ValueError(f"y must have two measured rows or more to shuffle; got {len(kept)}.")
    weights = weights[kept, 0] if weights.shape[1] == 1 else weights[kept]
    y = y[kept, 0] if model.layout.flat else y[kept]
    return x[kept], truth_of(y, None if weight is None else weights)


def _features(model: Model, x: Any, names: Names) -> dict[Any, list[int]]:
    """Each feature's name, and its columns in the encoded x."""
    columns = model.layout.x_columns
    if names is not None:
        if len(names) != x.shape[1]:
            raise ValueError(f"names must name the {x.shape[1]} columns of x; got {len(names)}.")
        owners: Sequence[Any] = _owners(as_text(names), x)
    elif columns is not None:
        pairs = zip(columns.names, columns.categories, strict=True)
        owners = [name for name, values in pairs for _ in values or [""]]
    else:
        owners = range(x.shape[1])
    features: dict[Any, list[int]] = {}
    for column, owner in enumerate(owners):
        features.setdefault(owner, []).append(column)
    return features


def _owners(names: Sequence[str], x: Any) -> list[str]:
    """The names, with "soil" for neighbours such as "soil=clay" of which no row has two."""
    owners = list(names)
    for stem, run in itertools.groupby(range(len(names)), lambda k: names[k].partition("=")[0]):
        if len(columns := list(run)) > 1:
            block = x[:, columns].toarray() if hasattr(x, "toarray") else x[:, columns]
            block = np.nan_to_num(block)
            if np.isin(block, (0, 1)).all() and block.sum(1).max() <= 1:
                owners[columns[0] : columns[-1] + 1] = [stem] * len(columns)
    return owners


def _shuffled(x: Any, columns: list[int], order: np.ndarray) -> Any:
    """A copy of x in which the rows of some columns have moved. A sparse one stays sparse."""
    moved = x.copy()
    if isinstance(x, np.ndarray):
        moved[np.ix_(order, columns)] = x[:, columns]
        return moved
    for column in columns:
        entries = slice(*x.indptr[column : column + 2])
        moved.indices[entries] = order[x.indices[entries]]
    moved.has_sorted_indices = False
    return moved.tocsr()


def _splits_by_target(metric: Metric) -> bool:
    """Whether it takes `per_target`, and was not told to average over rows."""
    parameters = inspect.signature(metric).parameters
    average = parameters["average"].default if "average" in parameters else None
    return "per_target" in parameters and average not in ("example", "samples", "row")


def _scorer(model: Model, metric: Metric, truth: Truth, x: Any) -> Callable[[Any], np.ndarray]:
    """The function from features to the metric of what the model says about them."""
    if asks_for_forecast(metric):
        y = truth.y.reshape(len(truth.y), -1)
        weight: Any = np.ones(len(y)) if truth.weight is None else truth.weight
        weight = weight.reshape(len(y), -1)
        return lambda x: np.array(
            forecast_score(metric, y, forecast_for(metric, model, x), weight), float
        )
    output: Any = _predicted
    if abilities(model.fitted).classifier:
        with listening() as kinds:
            if not asks_for_scores(metric):
                score(metric, truth, _predicted(model, x))
        output = marginals if asks_for_scores(metric) or "ranking" in kinds else _predicted
    return lambda x: np.array(score(metric, truth, np.asarray(output(model, x))), float)


def _predicted(model: Model, x: Any) -> np.ndarray:
    """Predictions with each class as its code, which is how a metric gets them in a fold."""
    found = np.asarray(predict(model, x))
    if model.layout.classes is None:
        return found
    return as_codes(found.reshape(len(found), -1), model.layout.classes, "y").reshape(found.shape)
