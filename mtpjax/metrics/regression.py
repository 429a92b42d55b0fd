"""Metrics for real-valued targets."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import for_each_target, positive
from mtpjax.inputs.units import in_squared_unit, unit_of
from mtpjax.metrics.cells import lined_up, measured
from mtpjax.numerics.moments import row_weight, safe_divide, safe_sqrt, weighted_mean
from mtpjax.runtime.precision import cast, numerical_settings
from mtpjax.runtime.programs import compiled


def ucf(y: Any, y_hat: Any, delta: Any = 1.0, scale: Any = 1.0, *, weight: Any = None) -> Array:
    """The uniform cost function: the share of rows with ‖(y − ŷ) / scale‖₂ ≥ delta / 2.

    A row is scored on its measured targets, and counts with the weight of its heaviest cell.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        delta: The diameter of the ball around y within which a prediction is right.
        scale: The unit of distance: a number, or (L,) one for each target.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> float(ucf([[0, 0], [0, 0]], [[0.3, 0.3], [0.4, 0.4]], delta=1.0))
        0.5
    """
    cells = lined_up(y, y_hat, weight).as_residuals()
    delta, scale = positive(delta, "delta"), positive(scale, "scale", cells.y.shape[1], cells.names)
    if not is_traced((cells.y, cells.weight, delta, scale)):
        cells, unit = cells.rescaled()
        if unit is not None:
            delta, scale = np.ones(()), delta * (scale / unit)
    return _ucf(*cells.cast(), cast(delta), cast(scale))


@compiled
def _ucf(y: Array, y_hat: Array, weight: Array, delta: Array, scale: Array) -> Array:
    y, y_hat, weight = measured(y, y_hat, weight)
    # In a unit near delta, no square that matters is out of range.
    unit = unit_of(delta)
    distance = jnp.linalg.norm(
        lax.optimization_barrier((y - y_hat) / scale) / unit, axis=1, keepdims=True
    )
    missed = jnp.where(jnp.isnan(distance), jnp.nan, distance >= delta / unit / 2)
    return (missed * row_weight(weight)).sum() / row_weight(weight).sum()


def mse(y: Any, y_hat: Any, *, weight: Any = None, per_target: bool = False) -> Any:
    """The mean squared error over the measured cells.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar, in the squared units of y. One that float32 cannot hold, such as 1e-42, is a NumPy
        float64, or NaN under a transformation.

    Example:
        >>> float(mse([[0, 0], [0, np.nan]], [[1, 1], [2, 50]]))
        2.0
    """
    cells, unit = lined_up(y, y_hat, weight).as_residuals().rescaled(shared=not per_target)
    found = _mse(*cells.cast(), per_target)
    return cells.named(found if unit is None else in_squared_unit(found, unit))


@functools.partial(compiled, static=(3,))
def _mse(y: Array, y_hat: Array, weight: Array, per_target: bool) -> Array:
    y, y_hat, weight = measured(y, y_hat, weight)
    axis = 0 if per_target else None
    return (weight * jnp.square(y - y_hat)).sum(axis) / weight.sum(axis)


def _squares(y: Array, y_hat: Array, weight: Array, baseline: Any) -> tuple[Array, Array, Array]:
    """Each target's squared error, that of the constant, and whether it is measured at all."""
    y, y_hat, weight = measured(y, y_hat, weight)
    scored = weight.sum(0) > 0
    constant = weighted_mean(y, weight) if baseline is None else jnp.where(scored, baseline, 0)
    error, reference = ((weight * jnp.square(y - guess)).sum(0) for guess in (y_hat, constant))
    return error, reference, scored


def arrmse(
    y: Any, y_hat: Any, baseline: Any = None, *, weight: Any = None, per_target: bool = False
) -> Any:
    """The average relative RMSE: the mean over targets of the RMSE divided by a constant's RMSE.

    A target that the constant predicts exactly has no such ratio and is left out.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        baseline: The constant: a number, (L,) or (n, L). By default it is the mean of `y`. In
            `cross_validate` and `Tuned` it is the fold's training mean, as in published tables.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar, which is below 1 where the predictions beat the constant.

    Example:
        >>> float(arrmse([0, 4], [1, 3]))
        0.5
    """
    cells, origin = lined_up(y, y_hat, weight).recentred()
    cells, unit = cells.rescaled()
    if baseline is not None:
        baseline, shape = for_each_target(baseline, "baseline", cells.names), cells.y.shape
        if baseline.shape not in ((), shape[1:], shape):
            raise ValueError(f"baseline must have shape {shape[1:]}; got {baseline.shape}.")
        with numerical_settings():
            baseline = cast((baseline - origin) / (1 if unit is None else unit))
    return cells.named(_arrmse(*cells.cast(), baseline, per_target))


@functools.partial(compiled, static=(4,))
def _arrmse(y: Array, y_hat: Array, weight: Array, baseline: Any, per_target: bool) -> Array:
    error, reference, _ = _squares(y, y_hat, weight, baseline)
    defined = reference != 0
    relative_rmse = safe_sqrt(safe_divide(error, reference))
    if per_target:
        return jnp.where(defined, relative_rmse, jnp.nan)
    return (relative_rmse * defined.astype(float)).sum() / defined.sum()


def r2(y: Any, y_hat: Any, *, weight: Any = None, per_target: bool = False) -> Any:
    """The mean over targets of 1 − SSE / SST. A constant target scores 1 if exact, and else 0.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar of at most 1. Predicting each target's mean scores 0.

    Example:
        >>> float(r2([0, 4], [1, 3]))
        0.75
    """
    cells, _ = lined_up(y, y_hat, weight).recentred()
    cells, _ = cells.rescaled()
    return cells.named(_r2(*cells.cast(), per_target))


@functools.partial(compiled, static=(3,))
def _r2(y: Array, y_hat: Array, weight: Array, per_target: bool) -> Array:
    error, reference, scored = _squares(y, y_hat, weight, None)
    unexplained = jnp.where(reference == 0, jnp.sign(error), safe_divide(error, reference))
    if per_target:
        return jnp.where(scored, 1 - unexplained, jnp.nan)
    return 1 - unexplained.sum() / scored.sum()
