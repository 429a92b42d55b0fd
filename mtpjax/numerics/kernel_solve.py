"""Kernel ridge regression for one alpha, by Cholesky."""

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.numerics.moments import length, safe_divide, safe_sqrt
from mtpjax.numerics.smoother import TOLERANCE, level_and_spread
from mtpjax.numerics.spectral import negative_part, negligible
from mtpjax.numerics.tiles import cholesky_solver
from mtpjax.runtime.branching import everywhere


def positive_part(matrix: Array, weight: Array) -> tuple[Array, Array]:
    """The matrix less its negative directions under weight (n, 1), and the projection on them."""
    root = safe_sqrt(weight)
    scaled = root * matrix * root.T
    # Cholesky, at a tenth of the cost of eigh, clears the matrices that need no repair.
    fixed = lax.stop_gradient(scaled)
    lifted = fixed + negligible(jnp.linalg.norm(fixed)) * jnp.eye(len(fixed))
    definite = jnp.isfinite(linalg.cholesky(lifted, symmetrize_input=False)[-1, -1])

    def repaired() -> tuple[Array, Array]:
        dropped = safe_divide(root * negative_part(scaled), root.T)
        return matrix - matrix @ dropped, dropped

    return lax.cond(everywhere(definite), lambda: (matrix, jnp.zeros_like(matrix)), repaired)


def kernel_ridge(
    matrix: Array, y: Array, weight: Array, alpha: Array, intercept: bool
) -> tuple[Array, Array, Array]:
    """The dual coefficients, the intercepts and each target's estimated error, for weight (n, 1).

    With D = √weight, the dual is D u, where (D K D + alpha I) u = D (y − b) and Σ dual = 0.
    """
    root = safe_sqrt(weight)
    level, size = level_and_spread(y, weight, intercept)
    system = root * matrix * root.T + jnp.diag(jnp.where(weight[:, 0] > 0, alpha, 1))
    solve = cholesky_solver(system)
    sides = root * jnp.concatenate([y - level, jnp.ones_like(weight)], 1)
    solved = lax.custom_linear_solve(
        lambda u: system @ u, sides, lambda _, b: solve(b), symmetric=True
    )

    def balanced(solved: Array, ones: Array) -> tuple[Array, Array]:
        """The dual and the intercepts that make it sum to 0."""
        shift = safe_divide((root * solved).sum(0), ones.sum()) * intercept
        return root * solved - ones * shift, shift

    def left_over(dual: Array, shift: Array) -> Array:
        """What is left of the system, which is as large as the rounding in a prediction."""
        left = root * (y - level - shift - matrix @ dual) - alpha * safe_divide(dual, root)
        return lax.stop_gradient(left)

    ones = root * solved[:, -1:]
    dual, shift = balanced(solved[:, :-1], ones)
    left = left_over(dual, shift)

    def refined() -> tuple[Array, Array, Array]:
        more, further = lax.stop_gradient(balanced(solve(left), ones))
        return more, further, left_over(dual + more, shift + further)

    # A search accepts an alpha by the rounding of other fits, so the final one needs some room.
    has_room = everywhere(lax.stop_gradient(_as_share(left, size, weight).max()) < TOLERANCE / 2)
    as_it_is = jnp.zeros_like(dual), jnp.zeros_like(shift), left
    more, further, left = lax.cond(has_room, lambda: as_it_is, refined)
    return dual + more, level + shift + further, _as_share(left, size, weight)


def kernel_ridge_left_out(
    matrix: Array, readings: Array, y: Array, weight: Array, alpha: Array, intercept: bool
) -> tuple[Array, Array]:
    """Each row's prediction from the other rows, and each target's estimated error.

    With P the inverse of the system, less its part along the constant if there is an intercept,
    row i has the held-out residual (P y)_i / P_ii. A row of weight 0 is predicted from its
    `readings` of the kernel.
    """
    root, live = safe_sqrt(weight), weight > 0
    level, spread = level_and_spread(y, weight, intercept)
    system = root * matrix * root.T + jnp.diag(jnp.where(live[:, 0], alpha, 1))
    factor = linalg.cholesky(system, symmetrize_input=True)
    half = linalg.solve_triangular(factor, jnp.eye(len(y)), lower=True)  # inverse = halfᵀ half
    of_ones = half.T @ (half @ root) * intercept
    reads_intercept = safe_divide(of_ones, (root * of_ones).sum())
    diagonal = jnp.square(half).sum(0)[:, None] - of_ones * reads_intercept

    def projected(side: Array) -> Array:
        return half.T @ (half @ side) - of_ones * (reads_intercept.T @ side)

    side = root * (y - level)
    dual, shift = projected(side), reads_intercept.T @ side
    left_out = y - safe_divide(dual, diagonal * root)
    unseen = readings @ (root * dual) + level + shift
    # One step of refinement would move the answer by about as much as it is wrong.
    left_over = side - root * shift - system @ dual
    errors = safe_divide(projected(left_over), diagonal) * (live.sum() > 1)
    return jnp.where(live, left_out, unseen), _as_share(errors, spread, weight)


def _as_share(errors: Array, spread: Array, weight: Array) -> Array:
    """(L,) the root mean square of weighted errors, as a share of each target's spread."""
    return safe_divide(length(errors, 0), lax.stop_gradient(spread * jnp.sqrt(weight.sum())))
