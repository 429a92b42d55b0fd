"""Cross-validation. Folds are weights, so all of them share one compiled program."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.compose.held_out import Metric, following, score
from mtpjax.core.batching import map_batches
from mtpjax.core.cells import row_features
from mtpjax.core.devices import compiled, spread
from mtpjax.core.fitting import Model, fit_problem
from mtpjax.core.info import Info, raise_if_failed
from mtpjax.core.inputs import Problem, pairwise_part, prepare
from mtpjax.core.predicting import predict
from mtpjax.core.protocols import Key, Learner, split_key, two_keys
from mtpjax.core.values import is_traced
from mtpjax.folds.settings import Masks, cells, masks
from mtpjax.folds.splitters import as_splitter


class CrossValidation(NamedTuple):
    """The result of `cross_validate`. All but `outputs` lead with the folds."""

    scores: dict[str, Array]
    outputs: Any  # out of fold, NaN where never tested
    info: Info
    models: Model | None


class _Folds(NamedTuple):
    masks: Masks
    rows: Array  # (k, m) each fold's test rows, padded with n
    tested: Array  # (k, m, 1 or L)
    outputs: Any  # (k, m, ...)
    info: Info
    models: Model | None


@functools.partial(compiled, static=(2, 3, 4))
def _run(
    problem: Problem, splitter: Any, setting: str, output: Callable[..., Any], keep_models: bool
) -> tuple[_Folds, Any]:
    n = len(problem.x)
    fold_key, key = two_keys(problem.key)
    split = masks(splitter, setting, problem.y, jnp.ones(problem.y.shape, bool), fold_key)
    if getattr(pairwise_part(problem.learner), "symmetric", False) and setting == "cell":
        # A cell joins its mirror's fold. Other masks are mirrored by the learner itself.
        split = jax.tree.map(lambda mask: jnp.triu(mask) | jnp.triu(mask).mT, split)
    by_row = getattr(splitter, "rows", splitter) if setting in ("row", "both") else None
    most = getattr(by_row, "most_tested", lambda items: items)(n)

    def run_fold(problem: Problem, fold: tuple[Masks, Key]) -> _Folds:
        (train, test), key = fold
        tested = jnp.broadcast_to(cells(test), (n, cells(test).shape[1]))
        rows = (
            jnp.arange(n) if most == n else jnp.flatnonzero(tested.any(1), size=most, fill_value=n)
        )
        weight = problem.weight * cells(train)
        model = fit_problem(problem._replace(weight=weight, key=key))
        outputs = output(model, row_features(problem.x)[jnp.minimum(rows, n - 1)])
        tested = tested.at[rows].get(mode="fill", fill_value=False)
        kept = model if keep_models else None
        return _Folds(fold[0], rows, tested, outputs, model.info, kept)

    folds = spread(run_fold, problem, (split, split_key(key, len(split.test[0]))))
    return folds, jax.tree.map(functools.partial(_gathered, folds, n), folds.outputs)


def _gathered(folds: _Folds, n: int, outputs: Array) -> Array:
    """The folds' outputs in the rows' own places; their mean where several folds test a cell."""
    tested = folds.tested
    if tested.shape[-1] == 1:
        tested = tested.reshape(*tested.shape[:2], *(1,) * (outputs.ndim - 2))
    elif outputs.shape != tested.shape:
        raise ValueError("output must give one number for each cell unless setting='row'.")

    def total(values: Array) -> Array:
        return jnp.zeros((n, *values.shape[2:])).at[folds.rows].add(values, mode="drop")

    times = total(tested.astype(float))
    return jnp.where(times > 0, total(jnp.where(tested, outputs, 0)) / times.clip(1), jnp.nan)


def _scores(metric: Metric, problem: Problem, folds: _Folds, weighted: bool, flat: bool) -> Array:
    traced = is_traced((problem, folds))
    xp: Any = jnp if traced else np
    y, weight = xp.where(problem.weight > 0, problem.y, np.nan), xp.asarray(problem.weight)

    def shaped(array: Any) -> Any:
        return array[..., 0] if flat and getattr(array, "shape", ())[-1:] == (1,) else array

    def of_fold(fold: tuple[Any, ...]) -> Any:
        train, rows, tested, outputs = fold
        if not traced:  # real test rows, so that metrics which know nothing of NaN work too
            rows, tested, outputs = jax.tree.map(lambda a: a[fold[1] < len(y)], fold[1:])
        truth, counts = xp.where(tested, y[rows], np.nan), xp.broadcast_to(weight, y.shape)[rows]
        counts = weight[rows, 0] if weight.shape[1] == 1 else counts
        return score(
            metric,
            shaped(truth),
            shaped(outputs),
            counts if weighted else None,
            lambda: shaped(xp.where(cells(train), y, np.nan)),
        )

    each = (folds.masks.train, folds.rows, folds.tested, folds.outputs)
    if traced:
        return map_batches(of_fold, each)
    each = jax.device_get(each)
    found = [of_fold(jax.tree.map(lambda a, k=k: a[k], each)) for k in range(len(folds.rows))]
    return jnp.asarray(np.array(jax.device_get(found)))


def cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    *,
    metrics: Metric | Mapping[str, Metric] | list[Metric] | tuple[Metric, ...],
    folds: Any = 10,
    setting: str = "row",
    output: Callable[..., Any] = predict,
    t: Any = None,
    weight: Any = None,
    key: Key = None,
    models: bool = False,
) -> CrossValidation:
    """Fit without each fold in turn, and score `output(model, x)` on it.

    `folds` is a count, an array of fold numbers, "loo" or a splitter from `mtpjax.folds`.
    `setting` says what is new at test time: a "cell", a "row", a "target" or "both". The last two
    need a learner that can predict an unseen target, such as a pairwise one with its `t`.
    A metric is called as `metric(y, y_hat)`. One with a parameter `y_train` also gets the fold's
    training targets, NaN elsewhere, and one with a parameter `weight` gets the test weights.
    """
    problem, layout = prepare(learner, x, y, weight, key, t)
    if not isinstance(metrics, Mapping):
        listed = [metrics] if callable(metrics) else list(metrics)
        metrics = {getattr(getattr(m, "func", m), "__name__", str(m)): m for m in listed}
        if len(metrics) < len(listed):
            raise ValueError(
                "Two metrics have the same name; pass a dictionary of names to metrics."
            )
    if not all(map(callable, metrics.values())):
        raise TypeError("metrics must be functions, such as mtpjax.metrics.mse.")
    splitter = as_splitter(folds)
    problem = problem._replace(learner=following(problem.learner, splitter, setting))
    result, outputs = _run(problem, splitter, setting, output, models)
    raise_if_failed(result.info)
    scores = {
        name: _scores(metric, problem, result, weight is not None, layout.flat)
        for name, metric in metrics.items()
    }
    if layout.flat and getattr(outputs, "shape", ())[-1:] == (1,):
        outputs = outputs[..., 0]
    kept = result.models and dataclasses.replace(result.models, layout=layout)
    return CrossValidation(scores, outputs, result.info, kept)


def cross_predict(learner: Learner, x: Any, y: Any, **options: Any) -> Array:
    """Out-of-fold predictions, NaN where never tested. The options are `cross_validate`'s."""
    return cross_validate(learner, x, y, metrics={}, **options).outputs
