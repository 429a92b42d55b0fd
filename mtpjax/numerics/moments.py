"""Weighted moments that stay exact for constant columns and accurate far from zero."""

import jax.numpy as jnp
from jax import Array, lax


def safe_divide(top: Array, bottom: Array) -> Array:
    """`top / bottom`, taking a bottom of 0 as 1."""
    return top / jnp.where(bottom == 0, 1, bottom)


def safe_sqrt(square: Array) -> Array:
    """The square root, with a gradient of 0 in place of infinity at 0."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def row_weight(weight: Array) -> Array:
    """(n, 1) what a row counts for in statistics of x: the weight of its heaviest cell."""
    return weight.max(1, keepdims=True)


def weighted_mean(values: Array, weight: Array) -> Array:
    """The mean of each column under a weight (n, 1) or (n, columns); 0 where there is no weight."""
    heaviest = jnp.take_along_axis(values, weight.argmax(0)[None], 0)[0]
    pivot = lax.stop_gradient(jnp.where(weight.max(0) > 0, heaviest, 0))
    return pivot + safe_divide((weight * (values - pivot)).sum(0), weight.sum(0))


def weighted_moments(values: Array, weight: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of each column."""
    mean = weighted_mean(values, weight)
    deviation = jnp.where(weight > 0, values - mean, 0)
    unit = lax.stop_gradient(jnp.abs(deviation).max(0))  # so that no square overflows
    squares = (weight * jnp.square(safe_divide(deviation, unit))).sum(0)
    return mean, unit * safe_sqrt(safe_divide(squares, weight.sum(0)))
