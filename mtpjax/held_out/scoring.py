"""Calling a metric on held-out predictions, with what it needs to know about the fold."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax import metrics
from mtpjax.folds.settings import Masks, cells
from mtpjax.held_out.schemes import Scheme
from mtpjax.numerics.moments import safe_divide, weighted_mean
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.problem import Problem

Metric = Callable[..., Any]
# What scikit-learn's metrics call their second parameter when it is not for labels.
_NAMES_OF_SCORES = ("scores", "y_score", "y_prob", "y_proba")


class Truth(NamedTuple):
    """The held-out targets. What only some metrics need is computed when it is asked for."""

    y: Any  # NaN where a cell is not scored
    weight: Any
    y_train: Callable[[], Any]  # the training targets, and NaN elsewhere
    training_mean: Callable[[], Any]


def score(metric: Metric, truth: Truth, y_hat: Any) -> Any:
    """Call a metric, with `weight` and `y_train` if it takes them."""
    parameters, extras = inspect.signature(metric).parameters, {}
    if truth.weight is not None and "weight" in parameters:
        extras["weight"] = truth.weight
    if "y_train" in parameters:
        extras["y_train"] = truth.y_train()
    if unbound(metric) is metrics.arrmse and parameters["baseline"].default is None:
        extras["baseline"] = truth.training_mean()
    return metric(truth.y, y_hat, **extras)


def unbound(metric: Metric) -> Metric:
    """The function inside any `functools.partial`."""
    return unbound(metric.func) if isinstance(metric, functools.partial) else metric


def asks_for_scores(metric: Metric) -> bool:
    """Whether a metric is known to rank, or names its second parameter as one that does."""
    ranking = (metrics.auc, metrics.average_precision, metrics.c_index, metrics.rank_loss)
    of_top = (metrics.ndcg_at_k, metrics.precision_at_k)
    names = list(inspect.signature(metric).parameters)[1:2]
    return unbound(metric) in ranking + of_top or any(name in _NAMES_OF_SCORES for name in names)


def is_built_in(metric: Metric) -> bool:
    """Whether the metric is one of `mtpjax.metrics`, perhaps with some arguments bound."""
    return metrics.higher_is_better(metric) is not None


def pools_cells(metric: Metric) -> bool:
    """Whether the metric is known not to depend on the row or the target that a cell lies in."""
    if not is_built_in(metric):
        return False
    average = inspect.signature(metric).parameters.get("average")
    if average is not None:
        is_flat = unbound(metric) in (
            metrics.auc,
            metrics.average_precision,
            metrics.c_index,
            metrics.f1,
        )
        return is_flat and average.default in ("micro", "pooled")
    return unbound(metric) in (metrics.mse, metrics.hamming)


@compiled
def training_mean(y: Array, weight: Array, train: Array) -> Array:
    """(L,) each target's mean over a fold's training cells; that of all, for an unseen target."""
    weight = jnp.broadcast_to(jnp.where(train & ~jnp.isnan(y), weight, 0), y.shape)
    y = jnp.where(weight > 0, y, 0)
    of_all = weighted_mean(y.reshape(-1, 1), weight.reshape(-1, 1))
    return jnp.where(weight.any(0), weighted_mean(y, weight), of_all)


def training_means(problem: Problem, scheme: Scheme) -> Array:
    """(n, L) for each cell, the `training_mean` of the fold that tests it."""
    y, weight = problem.y, problem.weight
    if scheme.masks is None:
        mean = weighted_mean(y, weight)
        return mean - safe_divide(weight * (y - mean), weight.sum(0) - weight)

    def add(means: Array, fold: Masks) -> tuple[Array, None]:
        return jnp.where(cells(fold.test), training_mean(y, weight, cells(fold.train)), means), None

    return lax.scan(add, jnp.zeros_like(y), scheme.masks)[0]
