"""Weighted moments that stay exact for constant columns and accurate far from zero."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.sparse import is_sparse
from mtpjax.numerics.row_sums import over_rows


def safe_divide(top: Array | float, bottom: Array) -> Array:
    """`top / bottom`, taking a bottom of 0 as 1."""
    return top / jnp.where(bottom == 0, 1, bottom)


def safe_sqrt(square: Array) -> Array:
    """The square root, with a gradient of 0 in place of infinity at 0."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def length(errors: Array, axis: int | None = None) -> Array:
    """The Euclidean norm without its gradient, also where the squares would be out of range."""
    errors = lax.stop_gradient(errors)
    unit = jnp.abs(errors).max(axis, keepdims=True, initial=0)
    return unit.squeeze(axis) * jnp.linalg.norm(safe_divide(errors, unit), axis=axis)


def usual_size(sizes: Array) -> Array:
    """The geometric mean of the sizes above 0, which a few large ones hardly move; 1 if none is."""
    logs = jnp.log(jnp.where(sizes > 0, sizes, 1))
    return jnp.exp(safe_divide(logs.sum(), (sizes > 0).sum()))


def row_weight(weight: Array) -> Array:
    """(n, 1) what a row counts for in statistics of x: the weight of its heaviest cell."""
    return weight.max(1, keepdims=True)


def weighted_sum(values: Array, weight: Array) -> Array:
    """The sum of each column under a weight (n, 1) or (n, columns)."""
    if weight.shape[1] == 1 < values.shape[1]:
        return jnp.matmul(weight[:, 0], values, precision="highest")
    return (weight * values).sum(0)


def column_totals(term: Callable[[Array], Array], values: Any, weight: Array) -> Array:
    """Each column's sum of weight × term(value), for an array or a `Sparse` matrix."""
    if is_sparse(values):
        return values.totals(term, weight)
    return over_rows(lambda weight, values: weighted_sum(term(values), weight), weight, values)


def _mean_of(term: Callable[[Array], Array], values: Array, weight: Array, gaps: bool) -> Array:
    def sums(weight: Array, values: Array) -> tuple[Array, Array]:
        if gaps:
            weight, values = weight * ~jnp.isnan(values), jnp.where(jnp.isnan(values), 0, values)
        return weighted_sum(term(values), weight), weight.sum(0)

    return safe_divide(*over_rows(sums, weight, values))


def _sparse_moments(x: Any, weight: Array) -> tuple[Array, Array]:
    """`weighted_moments`, with gaps. The zeros of a column count through their total weight."""
    total = x.totals(lambda cells: ~jnp.isnan(cells), weight)

    def mean(term: Callable[[Array], Array], x: Any) -> Array:
        return safe_divide(x.totals(lambda a: term(jnp.where(jnp.isnan(a), 0, a)), weight), total)

    rough = lax.stop_gradient(mean(jnp.positive, x))
    center = rough + mean(jnp.positive, x - rough)
    unit = lax.stop_gradient(mean(jnp.abs, x - center))  # in which no square is out of range
    # Scaling before centring rounds, which must not give a constant column a spread.
    unit = jnp.where(unit > 2 * jnp.finfo(unit.dtype).eps * jnp.abs(center), unit, 0)
    scaled = (x - center) * safe_divide(1.0, unit)
    return center, unit * safe_sqrt(mean(lambda a: jnp.square(a.clip(-1e9, 1e9)), scaled))


def weighted_mean(values: Array, weight: Array, gaps: bool = False) -> Array:
    """The mean of each column under a weight (n, 1) or (n, columns); 0 where there is no weight.

    With `gaps`, a value of NaN has no weight.
    """
    if is_sparse(values):
        return _sparse_moments(values, weight)[0]
    fixed, counts = lax.stop_gradient((values, weight))
    if gaps:
        rough = _mean_of(lambda values: values, fixed, counts, gaps)
    else:  # it makes no temporary, so it needs no blocks
        rough = safe_divide(weighted_sum(fixed, counts), counts.sum(0))
    return rough + _mean_of(lambda values: values - rough, values, weight, gaps)


def weighted_moments(values: Array, weight: Array, gaps: bool = False) -> tuple[Array, Array]:
    """The mean and the standard deviation of each column."""
    if is_sparse(values):
        return _sparse_moments(values, weight)
    mean = weighted_mean(values, weight, gaps)

    def largest(weight: Array, values: Array) -> Array:
        deviation = jnp.abs(values - lax.stop_gradient(mean))
        return jnp.where((weight > 0) & (deviation > 0), deviation, 0).max(0)

    # In this unit no square overflows. What lies far beyond it has no weight.
    unit = over_rows(largest, *lax.stop_gradient((weight, values)), combine=jnp.maximum)

    def squares(values: Array) -> Array:
        return jnp.square(safe_divide(values - mean, unit).clip(-1e9, 1e9))

    return mean, unit * safe_sqrt(_mean_of(squares, values, weight, gaps))
