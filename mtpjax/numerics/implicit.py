"""The derivative of a minimiser, from the condition that its gradient is zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from mtpjax.core.fitting import precise
from mtpjax.numerics.iterative import solve_symmetric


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
    tolerance = 1e-5 if flat.dtype == jnp.float32 else 1e-8
    change = shaped(solve_symmetric(hessian, -push, tolerance=tolerance)[0])
    return params, change
