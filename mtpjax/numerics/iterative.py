"""Preconditioned conjugate gradients, differentiated as the solved system."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class _State(NamedTuple):
    """The state of conjugate gradients. The first three are pytrees like the right-hand side."""

    solution: Any
    residual: Any
    direction: Any
    squared_norm: Array  # of the residual, in the preconditioner's norm
    steps: Array


def dot(a: Any, b: Any) -> Array:
    """The inner product of two arrays or pytrees."""

    def of_leaves(p: Array, q: Array) -> Array:
        # On a CPU, XLA gives each long sum that it fuses with a product scratch memory of its own.
        return (lax.optimization_barrier(p * q) if p.size > 4096 else p * q).sum()

    return jax.tree.reduce(jnp.add, jax.tree.map(of_leaves, a, b))


def _add_scaled(a: Any, factor: Array | int, b: Any) -> Any:
    return jax.tree.map(lambda p, q: p + factor * q, a, b)


def conjugate_gradient(
    matvec: Operator,
    rhs: Any,
    precondition: Operator = lambda residual: residual,
    tolerance: Any = None,
    most_steps: int = MOST_STEPS,
    slack: float | None = 100,
) -> tuple[Any, Array]:
    """The solution of a positive definite system, and [steps, relative residual] for `report`.

    `rhs` is an array or a pytree. The residual is measured in the preconditioner's norm, and the
    default tolerance is 1e-6 in float32 and 1e-11 in float64. An exact preconditioner ends in one
    step. A solve that ends more than `slack` times above the tolerance gives NaN; with None, that
    is not checked. This is not differentiable: see `solve_symmetric`.
    """
    unit = jnp.stack([jnp.abs(leaf).max() for leaf in jax.tree.leaves(rhs)]).max()
    rhs = jax.tree.map(lambda leaf: safe_divide(leaf, unit), rhs)  # so that no square overflows
    goal = (1e-11 if unit.dtype == jnp.float64 else 1e-6) if tolerance is None else tolerance
    direction = precondition(rhs)
    first_squared_norm = dot(rhs, direction)

    def unfinished(state: _State) -> Array:
        return (state.squared_norm > goal**2 * first_squared_norm) & (state.steps < most_steps)

    def step(state: _State) -> _State:
        image = matvec(state.direction)
        length = state.squared_norm / dot(state.direction, image)
        residual = _add_scaled(state.residual, -length, image)
        preconditioned = precondition(residual)
        squared_norm = dot(residual, preconditioned)
        direction = _add_scaled(preconditioned, squared_norm / state.squared_norm, state.direction)
        solution = _add_scaled(state.solution, length, state.direction)
        return _State(solution, residual, direction, squared_norm, state.steps + 1)

    zeros = jax.tree.map(jnp.zeros_like, rhs)
    start = _State(zeros, rhs, direction, first_squared_norm, jnp.zeros_like(first_squared_norm))
    last = lax.while_loop(unfinished, step, start)
    squared_norm = last.squared_norm
    if slack is not None:  # the running residual shrinks on after rounding has stopped the true one
        residual = _add_scaled(rhs, -1, matvec(last.solution))
        squared_norm = dot(residual, precondition(residual))
    relative_residual = jnp.sqrt(jnp.abs(safe_divide(squared_norm, first_squared_norm)))
    # A unit of NaN carries a failure into both the solution and the record.
    unit = jnp.where(
        relative_residual <= jnp.maximum((slack or jnp.inf) * goal, 1e-6), unit, jnp.nan
    )
    solution = jax.tree.map(lambda leaf: leaf * unit, last.solution)
    return solution, jnp.stack([last.steps, relative_residual + 0 * unit])


def report(record: Array) -> Info:
    """The `Info` of one or more records of `conjugate_gradient`."""
    steps, residuals = lax.stop_gradient(record).reshape(-1, 2).T
    checks = {_UNSOLVED: jnp.isfinite(residuals).all()}
    return Info(checks, steps.max().astype(jnp.int32), residuals.max())


def solve_symmetric(
    matvec: Operator,
    rhs: Any,
    precondition: Operator = lambda residual: residual,
    quicker: Operator | None = None,
    **options: Any,
) -> tuple[Any, Info]:
    """Solve `matvec(x) = rhs`, with gradients to `rhs` and to all that `matvec` closes over.

    No gradient flows through `precondition`, or through a `quicker` form of `matvec` that the steps
    use in its place. The options are those of `conjugate_gradient`.
    """

    def solve(matvec: Operator, rhs: Any) -> tuple[Any, Array]:
        return conjugate_gradient(quicker or matvec, rhs, precondition, **options)

    solution, record = lax.custom_linear_solve(matvec, rhs, solve, symmetric=True, has_aux=True)
    return solution, report(record)
