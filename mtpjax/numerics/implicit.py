"""The derivative of a minimiser, from the condition that its gradient is zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from mtpjax.numerics.hashing import mix
from mtpjax.numerics.iterative import solve_symmetric
from mtpjax.numerics.moments import safe_divide
from mtpjax.runtime.precision import precise


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_minimiser(objective: Callable[[Any, Any], Any], params: Any, problem: Any) -> Any:
    """`params`, differentiated as the minimiser of the smooth `objective(params, problem)`.

    It costs nothing until it is differentiated. If the linear solve fails, the derivative is NaN.
    """
    return params


@as_minimiser.defjvp
@precise
def _follow(objective: Callable[[Any, Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    params, problem = as_minimiser(objective, *primals), primals[1]
    # One vector, since JAX cannot transpose a solve in which only some leaves have a tangent.
    flat, shaped = ravel_pytree(params)
    slope = jax.grad(lambda flat, problem: objective(shaped(flat), problem))
    push = jax.jvp(lambda problem: slope(flat, problem), (problem,), (tangents[1],))[1]
    hessian = jax.linearize(lambda flat: slope(flat, problem), flat)[1]
    limits = {"tolerance": 1e-5 if flat.dtype == jnp.float32 else 1e-8}
    if flat.dtype == jnp.float32 and isinstance(params, tuple):
        # Factors can turn at almost no cost, and along those directions float32 soon stalls.
        limits = {"tolerance": 5e-4, "slack": 4}
    probe = jnp.where(mix(jnp.uint32(0), jnp.arange(len(flat))) >> 31 == 0, 1, -1).astype(
        flat.dtype
    )
    sizes = ravel_pytree(jax.tree.map(_typical, shaped(lax.stop_gradient(hessian(probe)))))[0]
    sizes = jnp.where(sizes > 0, sizes, sizes.max())
    change = shaped(solve_symmetric(hessian, -push, lambda r: r / sizes, **limits)[0])
    return params, change


def _typical(image: Array) -> Array:
    """Each entry's size, as a row's factor times a column's: for a probe, about the curvature."""
    squares = jnp.square(image)
    if image.ndim < 2:
        return jnp.full_like(image, jnp.sqrt(squares.mean()))
    return jnp.sqrt(safe_divide(squares.mean(0) * squares.mean(1)[:, None], squares.mean()))
