"""Preconditioned conjugate gradients, differentiated as the solved system."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.numerics.moments import safe_divide
from mtpjax.runtime.precision import USE_X64

MOST_STEPS = 5000
_UNSOLVED = (
    "Conjugate gradients did not converge on the unmeasured or weighted cells. Raise alpha, or "
    f"{USE_X64} (x64)."
)

Operator = Callable[[Any], Any]


def _dot(a: Any, b: Any) -> Array:
    return jax.tree.reduce(jnp.add, jax.tree.map(lambda p, q: (p * q).sum(), a, b))


def _plus(a: Any, factor: Any, b: Any) -> Any:
    return jax.tree.map(lambda p, q: p + factor * q, a, b)


def conjugate_gradient(
    matvec: Operator,
    rhs: Any,
    precondition: Operator = lambda residual: residual,
    tolerance: float | None = None,
    most_steps: int = MOST_STEPS,
    slack: float = 100,
) -> tuple[Any, Array]:
    """The solution of a positive definite system, and [steps, relative residual] for `report`.

    `rhs` is an array or a pytree. The residual is measured in the preconditioner's norm, and the
    default tolerance is 1e-6 in float32 and 1e-11 in float64. An exact preconditioner ends in one
    step. A solve that ends more than `slack` times above the tolerance gives NaN. This is not
    differentiable: see `solve_symmetric`.
    """
    unit = jnp.stack([jnp.abs(leaf).max() for leaf in jax.tree.leaves(rhs)]).max()
    rhs = jax.tree.map(lambda leaf: safe_divide(leaf, unit), rhs)  # so that no square overflows
    goal = tolerance or (1e-11 if unit.dtype == jnp.float64 else 1e-6)
    direction = precondition(rhs)
    start = _dot(rhs, direction)

    def unfinished(state: Any) -> Array:
        return (state[3] > goal**2 * start) & (state[4] < most_steps)

    def step(state: Any) -> Any:
        solution, residual, direction, size, steps = state
        image = matvec(direction)
        length = size / _dot(direction, image)
        residual = _plus(residual, -length, image)
        descent = precondition(residual)
        new_size = _dot(residual, descent)
        turned = _plus(descent, new_size / size, direction)
        return _plus(solution, length, direction), residual, turned, new_size, steps + 1

    state = (jax.tree.map(jnp.zeros_like, rhs), rhs, direction, start, jnp.zeros_like(start))
    solution, *_, steps = lax.while_loop(unfinished, step, state)
    # The running residual goes on shrinking after rounding has stopped the true one.
    residual = _plus(rhs, -1, matvec(solution))
    left = jnp.sqrt(jnp.abs(safe_divide(_dot(residual, precondition(residual)), start)))
    unit = jnp.where(left <= max(slack * goal, 1e-6), unit, jnp.nan)
    return jax.tree.map(lambda leaf: leaf * unit, solution), jnp.stack([steps, left + 0 * unit])


def report(record: Array) -> Info:
    """The `Info` of one or more records of `conjugate_gradient`."""
    steps, left = lax.stop_gradient(record).reshape(-1, 2).T
    return Info({_UNSOLVED: jnp.isfinite(left).all()}, steps.max().astype(jnp.int32), left.max())


def solve_symmetric(
    matvec: Operator, rhs: Any, precondition: Operator = lambda residual: residual, **options: Any
) -> tuple[Any, Info]:
    """Solve `matvec(x) = rhs`, with gradients to `rhs` and to all that `matvec` closes over.

    No gradient flows through `precondition`. The options are those of `conjugate_gradient`.
    """

    def solve(matvec: Operator, rhs: Any) -> tuple[Any, Array]:
        return conjugate_gradient(matvec, rhs, precondition, **options)

    solution, record = lax.custom_linear_solve(matvec, rhs, solve, symmetric=True, has_aux=True)
    return solution, report(record)
