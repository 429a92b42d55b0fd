"""Penalised least squares that is accurate in float32 and differentiable everywhere.

Forming ZᵀWZ squares the condition number. So a Householder QR, which is not differentiated, first
gives a basis in which the system is close to the identity. What is solved in that basis does not
depend on the basis, so its ordinary derivative is the exact one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.linalg import cho_solve, solve_triangular


class Whitened(NamedTuple):
    """M = ZᵀWZ + diag(penalty), held as M⁻¹ = basis (factorᵀ factor)⁻¹ basisᵀ."""

    rough: Array  # (p, p) upper triangular, roughᵀ rough ≈ M
    basis: Array  # its inverse
    features: Array  # (n, p) Z basis
    factor: Array  # (p, p) upper triangular, near the identity

    def solve(self, weighted_y: Array) -> Array:
        """M⁻¹ Zᵀ weighted_y."""
        return self.basis @ cho_solve((self.factor, False), self.features.T @ weighted_y)

    def triangle(self) -> Array:
        """The upper triangular R with RᵀR = M."""
        return self.factor @ self.rough


def rounding_floor(squares: Array) -> Array:
    """For columns with these sums of squares, the ridge that keeps rounding from being fitted."""
    return jnp.square(16 * jnp.finfo(squares.dtype).eps) * squares


def span_of_rows(x: Array) -> Array:
    """(p, n) an orthonormal basis of the rows of a wide x."""
    order = jnp.argsort(-jnp.abs(x).max(0))  # large columns first keep the small ones' digits
    return linalg.qr(x.T[order])[0][jnp.argsort(order)]


def whiten(z: Array, weight: Array, penalty: Array) -> Whitened:
    """Factor ZᵀWZ + diag(penalty), for z (n, p), weight (n, 1) and a scalar or (p,) penalty."""
    rooted = lax.stop_gradient(z * jnp.sqrt(weight))
    squares = jnp.square(rooted).sum(0)
    floor = rounding_floor(squares)
    floor = jnp.where((squares == 0) & (penalty == 0), 1, floor)
    penalty = penalty + lax.stop_gradient(jnp.maximum(floor - penalty, 0))
    stacked = jnp.concatenate([rooted, jnp.diag(jnp.sqrt(lax.stop_gradient(penalty)))])
    rough = linalg.qr(stacked, mode="r")
    basis = solve_triangular(rough, jnp.eye(len(rough), dtype=z.dtype))
    features = z @ basis
    system = features.T @ (weight * features) + basis.T @ (penalty[:, None] * basis)
    return Whitened(rough, basis, features, linalg.cholesky(system).T)


def ridge_coefficients(x: Array, y: Array, weight: Array, alpha: Array) -> Array:
    """(p, L) the minimiser of Σ weight (y − x coef)² + alpha ‖coef‖², for weight (n, 1)."""
    n, p = x.shape
    if p <= max(2 * n, 1024):
        return whiten(x, weight, alpha).solve(weight * y)
    span = span_of_rows(lax.stop_gradient(x))  # the solution lies in it
    coef = span @ whiten(x @ span, weight, alpha).solve(weight * y)
    # Zero, but its gradient is that of the solution leaving the span as x changes.
    pull = (x - lax.stop_gradient(x)).T @ (weight * (y - x @ coef))
    return coef + (pull - span @ (span.T @ pull)) / jnp.where(alpha > 0, alpha, jnp.inf)


def sequential_regressions(triangle: Array) -> Array:
    """From R with RᵀR = M: column j holds the coefficients of column j on those before it."""
    unit = triangle / jnp.diag(triangle)[:, None]
    return solve_triangular(unit, jnp.triu(unit, 1), unit_diagonal=True)
