"""Held-out predictions: by a closed form where the scheme has one, and by refits otherwise.

Cross-validation, tuning, stacking, thresholds and `Chain(inputs="cv")` all get them here. Folds
are weights, so all of them share one compiled program.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Cells, Sides, row_features
from mtpjax.core.hooks import hook
from mtpjax.core.info import Info
from mtpjax.core.keys import split_key
from mtpjax.core.protocols import Key
from mtpjax.core.sparse import is_sparse, take_rows
from mtpjax.folds.settings import Masks, cells
from mtpjax.held_out.outputs import probabilities, ranking_scores, soft_predictions
from mtpjax.held_out.padding import ignores_rows
from mtpjax.held_out.schemes import Scheme
from mtpjax.numerics.moments import safe_divide, weighted_mean
from mtpjax.numerics.segments import rows_where, take
from mtpjax.runtime.devices import map_across
from mtpjax.verbs.fitting import fit_problem
from mtpjax.verbs.model import Model
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.problem import Problem

# (model, x) -> arrays that lead with the rows. For `Cells` it must also take `pairs=`.
Output = Callable[..., Any]
PLAIN_OUTPUTS = (predict, probabilities, ranking_scores, soft_predictions)


class Folds(NamedTuple):
    """What each of k refits gave on its own test rows."""

    rows: Array  # (k, m) the test rows, padded with n
    tested: Array  # (k, m, 1 or L) the cells of those rows that the fold tests
    outputs: Any  # (k, m, ...)
    measured: Array  # (k, L) the targets that the fold's model can predict
    info: Info
    models: Model | None
    scores: Any


class HeldOut(NamedTuple):
    """Predictions for the training cells by models that did not see them."""

    predictions: Any  # laid out like y; they mean nothing where not `tested`
    tested: Array  # where a fold held the cell out, and had data to predict it from
    info: Info
    folds: Folds | None = None

    def or_mean(self, y: Array, weight: Array) -> Array:
        """(n, L) the predictions, with each target's mean where there is none."""
        return jnp.where(self.tested, self.predictions, weighted_mean(y, weight))


def held_out(
    problem: Problem,
    scheme: Scheme,
    output: Output = predict,
    *,
    is_clean: bool = True,
    keep_models: bool = False,
    beside: Any = None,
    score: Callable[..., Any] | None = None,
    is_plain: bool = False,
) -> HeldOut:
    """The `output` for each cell from a fit that the `scheme` kept it from.

    `is_clean` is as in `cleaned`; inside a fit, the data is. `beside` holds arrays with more
    about each row; those of the test rows become a third argument of `output`. The result of
    `score(model, x, y, weight)` on each fold's test cells is kept in `folds`. `is_plain` says
    that nothing but predictions is asked of a fold's model, which therefore need not see every row.
    """
    learner, x, y, weight, key = problem
    if scheme.masks is None:
        predictions, info = hook(learner, "leave_one_out")(x, y, weight, scheme.setting)
        return HeldOut(predictions, has_others(x, weight), info)

    most_rows, count = scheme.most_rows(len(x)), scheme.count
    is_plain |= output in PLAIN_OUTPUTS and not (keep_models or score)
    can_drop_rows = (
        is_plain and ignores_rows(learner) and not (isinstance(y, Cells) or is_sparse(x))
    )
    most_trained = scheme.most_trained(len(x)) if can_drop_rows else len(x)

    def refit(shared: tuple[Problem, Any], fold: tuple[Masks, Key]) -> Folds:
        problem, beside = shared
        train, test = trainable(problem.weight, fold[0])
        training = _training_rows(problem._replace(key=fold[1]), train, most_trained)
        model = fit_problem(training, is_clean)
        kept = model if keep_models else None
        x, y, weight = row_features(problem.x), problem.y, problem.weight
        if isinstance(y, Cells):
            outputs = output(model, x, pairs=(y.rows, y.targets))
            return Folds(y.rows, test, outputs, model.measured, model.info, kept, None)
        rows, test, (x, y, weight, beside) = _test_rows(test, most_rows, (x, y, weight, beside))
        outputs = output(model, x) if beside is None else output(model, x, beside)
        scores = score and score(model, x, y, weight * test)
        return Folds(rows, test, outputs, model.measured, model.info, kept, scores)

    folds = map_across(refit, (problem, beside), (scheme.masks, split_key(key, count)))
    if isinstance(y, Cells):
        tested = folds.tested & folds.measured[:, y.targets]
        return HeldOut(mean_where(tested, folds.outputs), tested.any(0), over_folds(folds.info))
    tested = folds.tested
    if max(weight.shape[1], tested.shape[2]) > 1:  # else every fold has data for every target
        tested = tested & folds.measured[:, None]
    tested = _in_their_rows(folds.rows, tested, len(x)) > 0
    predictions = jax.tree.map(functools.partial(_pooled, folds, len(x)), folds.outputs)
    return HeldOut(predictions, tested, over_folds(folds.info), folds)


def has_others(x: Any, weight: Array) -> Array:
    """Where leaving a cell out leaves something to predict it from."""
    live = weight > 0
    return jnp.ones((1, 1), bool) if isinstance(x, Sides) else live.sum(0) > live


def trainable(weight: Array, fold: Masks) -> tuple[Array, Array]:
    """A fold's train and test masks. One with nothing to train on tests nothing.

    It trains on everything instead, since a fit on no data would fail the folds beside it.
    """
    train = cells(fold.train)
    has_data = (weight * train > 0).any()
    return train | ~has_data, cells(fold.test) & has_data


def mean_where(tested: Array, outputs: Array) -> Array:
    """The mean over the leading folds of those that test each cell; 0 where none does."""
    return safe_divide(jnp.where(tested, outputs, 0).sum(0), tested.sum(0))


def over_folds(info: Info) -> Info:
    """The worst case over the leading axis of the folds' records."""
    checks = tuple(passed.all(0) for passed in info.checks)
    return Info(checks, residual=info.residual.max(0), advice=info.advice)


def _training_rows(problem: Problem, train: Array, most: int) -> Problem:
    """The problem with weight only where it may `train`, cut down to the `most` rows."""
    learner, x, y, weight, key = problem
    if most == len(x):
        return Problem(learner, x, y, weight * train, key)
    # Rows of weight 0 stay if there is room, since their weights have a gradient.
    is_kept = train[:, 0] & ((weight > 0).any(1) | (train.sum() <= most))
    rows = rows_where(is_kept, most)
    x, y, weight = (take(array, jnp.minimum(rows, len(x) - 1)) for array in (x, y, weight))
    return Problem(learner, x, y, weight * (rows < len(train))[:, None], key)


def _test_rows(test: Array, most: int, arrays: Any) -> tuple[Array, Array, Any]:
    """The rows that a fold tests, padded with n to the `most`; their cells; and their `arrays`."""
    n = len(arrays[0])
    test = jnp.broadcast_to(test, (n, test.shape[1]))
    if most == n:
        return jnp.arange(n), test, arrays
    rows = rows_where(test.any(1), most)
    arrays = take_rows(arrays, jnp.minimum(rows, n - 1))
    return rows, test.at[rows].get(mode="fill", fill_value=False), arrays


def _in_their_rows(rows: Array, values: Array, count: int) -> Array:
    """(n, ...) the sum over the folds of values (k, m, ...), each in its own row."""
    return jnp.zeros((count, *values.shape[2:])).at[rows].add(values.astype(float), mode="drop")


def _pooled(folds: Folds, count: int, outputs: Array) -> Array:
    """The folds' outputs in the rows' own places; NaN where no fold tests a cell."""
    tested = folds.tested
    if tested.shape[-1] == 1:
        tested = tested.reshape(*tested.shape[:2], *(1,) * (outputs.ndim - 2))
    elif outputs.shape != tested.shape:
        raise ValueError("output must give one number for each cell unless setting='row'.")
    times = _in_their_rows(folds.rows, tested, count)
    total = _in_their_rows(folds.rows, jnp.where(tested, outputs, 0), count)
    return jnp.where(times > 0, total / times.clip(1), jnp.nan)
