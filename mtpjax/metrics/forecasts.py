"""Metrics of predictive distributions, intervals and regions.

`cross_validate` and `Tuned` hand a distribution to any metric whose second parameter is named
`distribution`, and an interval to one that names it `interval`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.names import positions
from mtpjax.distributions.conformal import central
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.labels import Labels
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.inputs.arrays import positive, read
from mtpjax.metrics.cells import LinedUp, lined_up
from mtpjax.numerics.moments import length, row_weight, safe_divide, safe_sqrt
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import cast, numerical_settings, precise

MOST_PAIRED = 512  # points, beyond which `energy_score` pairs each with only so many others


def _mean(cells: LinedUp, scores: Array, per_target: bool = False) -> Any:
    """The weighted mean of scores (n, L) over the measured cells."""
    weight = jnp.where(jnp.isnan(cast(cells.y)), 0, cells.weight)
    axis = 0 if per_target else None
    return cells.named(jnp.where(weight > 0, weight * scores, 0).sum(axis) / weight.sum(axis))


def _in_order_of(y: Any, distribution: Any) -> Any:
    """The distribution with its targets in the order of y's columns, where both have names."""
    if isinstance(distribution, Labels) or distribution.targets is None:
        return distribution
    order = positions(distribution.targets, read(y, "y").labels, "distribution", whole=True)
    distribution = dataclasses.replace(distribution, targets=None)
    if order is None:
        return distribution
    if not isinstance(distribution, Gaussian):
        cloud = distribution.as_points()
        return Points(cloud.points[..., order], cloud.weights, cloud.unit[:, order])
    moved = jax.tree.map(lambda leaf: leaf[:, order] if leaf.ndim else leaf, distribution)
    return dataclasses.replace(moved, correlation=moved.correlation[order, :])


def _with_truth(y: Any, distribution: Any, weight: Any) -> tuple[LinedUp, Any]:
    if isinstance(distribution, np.ndarray | Array) and distribution.ndim == np.ndim(y) + 1:
        draws = jnp.asarray(cast(distribution), float)
        distribution = Points.of(draws.reshape(*draws.shape[:2], -1).swapaxes(0, 1))
    if not isinstance(distribution, Points | Gaussian | Parametric | Labels):
        raise TypeError(
            "distribution must be the result of mtpjax.distribution, or draws (count, n, L) from "
            f"mtpjax.sample; got {type(distribution).__name__}. For cross_validate or Tuned to "
            "hand one to a metric of your own, name its second parameter `distribution`."
        )
    distribution = _in_order_of(y, distribution)
    mean = distribution.mean()
    return lined_up(
        y, mean[:, 0] if np.ndim(y) == 1 == mean.shape[1] else mean, weight
    ), distribution


@numerical_settings()
def coverage(
    y: Any, interval: Any, level: float = 0.9, *, weight: Any = None, per_target: bool = False
) -> Any:
    """The share of the measured cells that lie within their interval, ends included.

    `Tuned` chooses the candidate whose coverage is nearest to `level`.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        interval: `(low, high)` from `mtpjax.interval`, or a distribution. Or a `Region`, which
            gives the share of the rows.
        level: The coverage to ask of a distribution, or of the models in `cross_validate`.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1.

    Example:
        >>> float(coverage([1.0, 5.0], ([0.0, 0.0], [2.0, 2.0])))
        0.5
    """
    if np.ndim(level):
        raise TypeError("coverage takes the bounds as one pair: coverage(y, (low, high)).")
    if hasattr(interval, "holds"):
        if per_target:
            raise ValueError("A region holds all the targets or not, so it has no per_target.")
        cells = lined_up(y, y, weight)
        share = row_weight(jnp.where(jnp.isnan(cast(cells.y)), 0, cells.weight))[:, 0]
        return jnp.where(share > 0, share * interval.holds(y), 0).sum() / share.sum()
    if isinstance(interval, Points | Gaussian | Parametric | Labels):
        ends = central(_in_order_of(y, interval), level)
        interval = [end[..., 0] if np.ndim(y) == 1 else end for end in ends]
    if not (isinstance(interval, tuple | list) and len(interval) == 2):
        raise TypeError(
            "interval must be a pair (low, high), a distribution or a Region; got "
            f"{type(interval).__name__}. For cross_validate or Tuned to hand one to a metric of "
            "your own, name its second parameter `interval`."
        )
    cells, upper = (lined_up(y, end, weight) for end in interval)
    truth, low, high = map(cast, (cells.y, cells.y_hat, upper.y_hat))
    is_inside = jnp.where(
        jnp.isnan(low) | jnp.isnan(high), jnp.nan, (low <= truth) & (truth <= high)
    )
    return _mean(cells, is_inside, per_target)


@numerical_settings()
def crps(y: Any, distribution: Any, *, weight: Any = None, per_target: bool = False) -> Any:
    """The continuous ranked probability score, E|Y − y| − ½ E|Y − Y′|, over the measured cells.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        distribution: The result of `mtpjax.distribution`, or draws (count, n, L). Draws have no
            names, so their targets must be in the order of the columns of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar in the units of y. Lower is better.

    Example:
        >>> float(crps([[0.0]], mtp.Points.of(jnp.array([[[-1.0], [1.0]]]))))
        0.5
    """
    cells, distribution = _with_truth(y, distribution, weight)
    return _mean(cells, _crps(cast(cells.y), distribution), per_target)


@jax.jit
@precise
def _crps(y: Array, distribution: Any) -> Array:
    y = jnp.nan_to_num(y)
    if isinstance(distribution, Gaussian):
        error, deviation = y - distribution.mean(), distribution.deviation()
        z, normal = safe_divide(error, deviation), jax.scipy.stats.norm
        score = error * (2 * normal.cdf(z) - 1) + deviation * (2 * normal.pdf(z) - np.pi**-0.5)
        return jnp.where(deviation == 0, jnp.abs(error), score)

    def of_row(row: tuple[Points, Array]) -> Array:
        errors = (row[0].points - row[1]).T
        errors, weights = lax.sort(
            (errors, jnp.broadcast_to(row[0].weights, errors.shape)), num_keys=1
        )
        rank = weights.cumsum(1) - weights / 2  # twice the pinball loss at each point's own level
        return 2 * (weights * errors * ((errors > 0) - rank)).sum(1)

    return map_batches(of_row, (distribution.as_points(), y))


@numerical_settings()
def energy_score(y: Any, distribution: Any, scale: Any = 1.0, *, weight: Any = None) -> Array:
    """The CRPS of whole rows, E‖Y − y‖ − ½ E‖Y − Y′‖, which also sees the targets' dependence.

    A row is scored on its measured targets, and counts with the weight of its heaviest cell.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        distribution: As in `crps`.
        scale: The unit of distance: a number, or (L,) one for each target.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar. Lower is better.

    Example:
        >>> float(energy_score([[0.0, 0.0]], mtp.Points.of(jnp.array([[[3.0, 4.0]]]))))
        5.0
    """
    cells, distribution = _with_truth(y, distribution, weight)
    scale = positive(scale, "scale", cells.y.shape[1], cells.names)
    return _energy_score(cast(cells.y), distribution, cast(scale), cells.weight)


@jax.jit
@precise
def _energy_score(y: Array, distribution: Any, scale: Array, weight: Array) -> Array:
    weight = jnp.where(jnp.isnan(y), 0, weight)

    def norms(vectors: Array) -> Array:
        return safe_sqrt(jnp.square(vectors).sum(-1))

    def of_row(row: tuple[Points, Array, Array]) -> Array:
        cloud, y, counts = row
        errors = jnp.where(counts > 0, (cloud.points - jnp.nan_to_num(y)) / scale, 0)
        unit = length(errors) / len(errors) ** 0.5  # in which no square is out of range
        errors, step = safe_divide(errors, unit), len(errors) / MOST_PAIRED

        def with_shifted(shift: Array) -> Array:
            others = jax.tree.map(lambda a: jnp.roll(a, shift, 0), (errors, cloud.weights))
            pairs = cloud.weights * others[1]
            return jnp.stack([pairs @ norms(errors - others[0]), pairs.sum()])

        shifts = np.unique((np.arange(MOST_PAIRED) * step).astype(np.int32))
        spread, total = lax.map(with_shifted, shifts).sum(0)
        return unit * (cloud.weights @ norms(errors) - spread / total / 2)

    scores, share = map_batches(of_row, (distribution.as_points(), y, weight)), weight.max(1)
    return jnp.where(share > 0, share * scores, 0).sum() / share.sum()
