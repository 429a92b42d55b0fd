"""Linear fits that read x only through its products, so that it may be sparse.

Each is written for one target. Mapped over a batch of them, a product serves them all.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.core.sparse import is_sparse
from mtpjax.numerics.iterative import solve_symmetric
from mtpjax.numerics.moments import column_totals, row_weight, safe_divide, weighted_mean
from mtpjax.runtime.batching import budget, map_batches
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.precision import USE_X64

_UNSOLVED = (
    "Ridge did not converge on the sparse x. Raise alpha, wrap the learner in Standardized, pass "
    f"a dense x, or {USE_X64} (x64)."
)


def targets_at_once(x: Any) -> int:
    """The size of a batch. All in it wait for the slowest, so it only just fills a kernel."""
    if is_sparse(x) and not has_accelerator():
        return 32
    return max(budget() // (64 * max(x.shape)), 64)


def ridge_by_products(
    x: Any, y: Array, weight: Array, alpha: Array, intercept: bool
) -> tuple[Array, Array, Info]:
    """Ridge regression's coefficients (p, L) and intercepts (L,), by conjugate gradients."""
    level = weighted_mean(y, weight) * intercept
    rows = row_weight(weight)
    squares = lax.stop_gradient(column_totals(jnp.square, x, rows))

    def solve(target: tuple[Array, Any, Array]) -> tuple[Array, Array, Info]:
        residual, counts, alpha = target
        counts = rows[:, 0] if counts is None else counts

        def mean(values: Array) -> Array:
            return safe_divide(counts @ values, counts.sum()) * intercept

        def times(coef: Array) -> Array:
            fitted = x @ coef
            return (counts * (fitted - mean(fitted))) @ x + alpha * coef

        # The full diagonal would spread the many eigenvalues that alpha alone sets.
        diagonal = lax.stop_gradient(alpha + squares / 100)
        coef, info = solve_symmetric(
            times, (counts * residual) @ x, lambda r: safe_divide(r, diagonal)
        )
        return coef, mean(x @ coef), info

    each = (y - level).T, weight.T if weight.shape[1] > 1 else None, alpha * jnp.ones(y.shape[1])
    coef, offset, info = map_batches(solve, each, targets_at_once(x))
    info = Info({_UNSOLVED: info.converged.all()}, info.iterations.max(), info.residual.max())
    return coef.T, level - offset, info
