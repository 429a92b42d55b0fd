"""Keeping squares in range. In float32 the square of 1e-21 is zero, and that of 1e21 infinite."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from mtpjax.core.values import is_traced
from mtpjax.runtime.precision import float_dtype

_ORDINARY = 30  # numbers from 2⁻³⁰ to 2³⁰ keep their unit


def unit_of(largest: Any) -> Any:
    """For each magnitude a power of two near it, by which to divide; 1 if it is ordinary."""
    xp: Any = jnp if is_traced(largest) else np
    exponent = xp.frexp(lax.stop_gradient(largest) if xp is jnp else largest)[1]
    is_extreme = (abs(exponent) > _ORDINARY) & xp.isfinite(largest)
    return xp.ldexp(xp.ones_like(largest), xp.where(is_extreme, exponent - 1, 0))


def in_squared_unit(number: Any, unit: Any) -> Any:
    """`number` × unit². What the float type cannot hold is NumPy's float64, or NaN if traced."""
    if not is_traced((number, unit)):
        return without_loss(np.asarray(number, float) * np.square(np.asarray(unit, float)))
    product = lax.optimization_barrier(number * unit) * unit  # XLA would square the unit first
    is_lost = (number != 0) & (jnp.abs(product) < jnp.finfo(product.dtype).tiny) & (unit != 1)
    return jnp.where(is_lost, jnp.nan, product)


def without_loss(array: np.ndarray) -> Any:
    """A JAX array, unless its float type would turn some of the numbers into zero or infinity."""
    limits, size = np.finfo(float_dtype()), np.abs(array[np.isfinite(array) & (array != 0)])
    fits = (size >= limits.tiny).all() and (size <= limits.max).all()
    return jnp.asarray(array) if fits else array[()]
