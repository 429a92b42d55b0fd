"""Linear fits that read x only through its products, so that it may be sparse.

Each is written for one target. Mapped over a batch of them, a product serves them all.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info, info_of
from mtpjax.core.sparse import is_sparse
from mtpjax.numerics.iterative import Operator, conjugate_gradient, solve_symmetric
from mtpjax.numerics.moments import (
    column_totals,
    length,
    row_weight,
    safe_divide,
    usual_size,
    weighted_mean,
)
from mtpjax.runtime.batching import budget, map_batches
from mtpjax.runtime.options import machine_cores
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.precision import USE_X64
from mtpjax.runtime.work import expecting

MOST_AT_ONCE, MOST_ROUNDS = 40, 8
_UNSOLVED = (
    "Ridge did not converge on the sparse x. Raise alpha, wrap the learner in Standardized, pass "
    f"a dense x, or {USE_X64} (x64)."
)


def targets_at_once(x: Any, count: int) -> int:
    """The size of a batch of `count` targets. All in it wait for the slowest.

    For sparse x on a CPU it is just large enough to fill the kernel, and each core gets as many.
    """
    if is_sparse(x) and not has_accelerator():
        cores = min(machine_cores(), math.ceil(count / 16))
        return math.ceil(count / (cores * math.ceil(count / (cores * MOST_AT_ONCE))))
    return max(budget() // (64 * max(x.shape)), 64)


class _Round(NamedTuple):
    """The state of iterative refinement."""

    coef: Array
    error: Array  # an estimate, as a share of the coefficients' length
    steps: Array
    rounds: Array


def ridge_by_products(
    x: Any, y: Array, weight: Array, alpha: Array, intercept: bool
) -> tuple[Array, Array, Info]:
    """Ridge regression's coefficients (p, L) and intercepts (L,), by conjugate gradients.

    A small residual does not show an error in a direction that only alpha holds, which new rows
    would. So the solve is repeated on its own residual until the error is seen to be small.
    """
    level, rows = weighted_mean(y, weight) * intercept, row_weight(weight)
    squares = lax.stop_gradient(column_totals(jnp.square, x, rows))
    eps = jnp.finfo(y.dtype).eps
    slight = 1000 * eps * usual_size(squares)
    goal = 3e-4 if y.dtype == jnp.float32 else 1e-9

    def solve(target: tuple[Array, Any, Array]) -> tuple[Array, Array, Array, Array]:
        truth, counts, alpha = target
        counts = rows[:, 0] if counts is None else counts

        def mean(values: Array) -> Array:
            return safe_divide(counts @ values, counts.sum()) * intercept

        def slope(coef: Array, truth: Array | float = truth) -> Array:
            errors = x @ coef - truth
            return (counts * (errors - mean(errors))) @ x + alpha * coef

        # The full diagonal would spread the many eigenvalues that alpha alone sets. With hardly
        # any alpha, only steps without one keep to the shortest solution.
        diagonal = lax.stop_gradient(jnp.where(alpha > slight, alpha + squares / 100, 1))
        # Each round is damped, or rounding would grow along columns that depend on one another.
        damping = lax.stop_gradient(jnp.maximum(slight - alpha, 0))

        def precondition(residual: Array) -> Array:
            return residual / diagonal

        def refined(state: _Round) -> _Round:
            tolerance = jnp.where(state.rounds == 0, goal / 300, 1e-3)
            move, (steps, _) = conjugate_gradient(
                lambda v: slope(v, 0) + damping * v,
                -slope(state.coef),
                precondition,
                tolerance,
                slack=None,
            )
            coef = state.coef + move
            error = jnp.fmin(length(slope(coef)) / alpha, length(move) / 3)
            return _Round(
                coef, safe_divide(error, length(coef)), state.steps + steps, state.rounds + 1
            )

        def unfinished(state: _Round) -> Array:
            return (state.error > goal) & (state.rounds < MOST_ROUNDS)

        def by_rounds(_: Operator, start: Array) -> tuple[Array, tuple[Array, Array]]:
            with expecting(steps=2):
                last = lax.while_loop(
                    unfinished, refined, _Round(start, jnp.ones(()), *jnp.zeros(2))
                )
            return last.coef, (last.steps, last.error)

        def tangent_solve(hessian: Operator, rhs: Array) -> Array:
            return solve_symmetric(hessian, rhs, precondition)[0]

        coef, (steps, error) = lax.custom_root(
            slope, 0 * squares, by_rounds, tangent_solve, has_aux=True
        )
        return coef, mean(x @ coef), steps, error

    each = (y - level).T, weight.T if weight.shape[1] > 1 else None, alpha * jnp.ones(y.shape[1])
    coef, offset, steps, error = map_batches(solve, each, targets_at_once(x, y.shape[1]))
    return coef.T, level - offset, info_of(Info({_UNSOLVED: error <= goal}, steps, error))
