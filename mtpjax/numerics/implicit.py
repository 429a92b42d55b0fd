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
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.precision import precise

Objective = Callable[[Any, Any], Any]
# problem -> whether the shortcut holds, and the objective of the parameters in a cheaper form
Shortcut = Callable[[Any], tuple[Array, Callable[[Any], Array]]]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def as_minimiser(objective: Objective, shortcut: Shortcut | None, params: Any, problem: Any) -> Any:
    """`params`, differentiated as the minimiser of the smooth `objective(params, problem)`.

    It costs nothing until it is differentiated. If the linear solve fails, the derivative is NaN.
    """
    return params


@as_minimiser.defjvp
@precise
def _implicit_derivative(
    objective: Objective, shortcut: Shortcut | None, primals: Any, tangents: Any
) -> tuple[Any, Any]:
    """The change of the minimiser solves Hessian · change = −(the change of the gradient)."""
    (_, problem), (_, problem_change) = primals, tangents
    params = as_minimiser(objective, shortcut, *primals)
    # One vector, since JAX cannot transpose a solve in which only some leaves have a tangent.
    flat, unravel = ravel_pytree(params)
    gradient = jax.grad(lambda flat, problem: objective(unravel(flat), problem))
    _, gradient_change = jax.jvp(
        lambda problem: gradient(flat, problem), (problem,), (problem_change,)
    )
    _, hessian = jax.linearize(lambda flat: gradient(flat, problem), flat)
    in_the_solve = hessian
    if shortcut is not None:
        holds, cheaper = shortcut(lax.stop_gradient(problem))
        _, quick = jax.linearize(
            jax.grad(lambda flat: cheaper(unravel(flat))), lax.stop_gradient(flat)
        )
        in_the_solve = functools.partial(lax.cond, everywhere(holds), quick, hessian)
    limits: Any = {"tolerance": 1e-5 if flat.dtype == jnp.float32 else 1e-8}
    if flat.dtype == jnp.float32 and isinstance(params, tuple):
        # Factors can turn at almost no cost, and along those directions float32 soon stalls.
        limits = {"tolerance": 5e-4, "slack": 4}
    # The Hessian times random signs gives the scale of its diagonal, which is the preconditioner.
    bits = mix(jnp.uint32(0), jnp.arange(len(flat)))
    probe = jnp.where(bits >> 31 == 0, 1, -1).astype(flat.dtype)
    image = unravel(lax.stop_gradient(in_the_solve(probe)))
    diagonal, _ = ravel_pytree(jax.tree.map(_typical_size, image))
    diagonal = jnp.where(diagonal > 0, diagonal, diagonal.max())
    change, _ = solve_symmetric(
        hessian, -gradient_change, lambda residual: residual / diagonal, in_the_solve, **limits
    )
    return params, unravel(change)


def _typical_size(image: Array) -> Array:
    """Each entry's size, as a row's factor times a column's: for a probe, about the curvature."""
    squares = jnp.square(image)
    if image.ndim < 2:
        return jnp.full_like(image, jnp.sqrt(squares.mean()))
    return jnp.sqrt(safe_divide(squares.mean(0) * squares.mean(1)[:, None], squares.mean()))
