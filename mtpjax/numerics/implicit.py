"""The derivative of a minimiser, from the condition that its gradient is zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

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
    slope = jax.grad(objective)
    push = jax.jvp(lambda problem: slope(params, problem), (problem,), (tangents[1],))[1]
    hessian = jax.linearize(lambda params: slope(params, problem), params)[1]
    tolerance = 1e-5 if jax.tree.leaves(params)[0].dtype == jnp.float32 else 1e-8
    change = solve_symmetric(hessian, jax.tree.map(jnp.negative, push), tolerance=tolerance)[0]
    return params, change
