"""Proximal steps of the group and trace norms, where each row has a scale of its own.

Each seeks the u nearest to `point` (p, L) under the penalty strength ‖feature_scale ∘ u‖, for a
`feature_scale` (p, 1). With one scale for all rows, the steps of a solver would be as short as its
largest feature demands.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.linalg import cho_solve
from mtpjax.numerics.moments import safe_divide


def shrink_rows(point: Array, feature_scale: Array, strength: Array) -> Array:
    """The exact step for the sum of the rows' norms."""
    norm = jnp.linalg.norm(point, axis=1, keepdims=True)
    return point * safe_divide(jnp.maximum(norm - strength * feature_scale, 0), norm)


class LowRank(NamedTuple):
    """The matrix `left @ right`. The rows of `right` are orthonormal; unused columns are zero."""

    left: Array  # (p, m)
    right: Array  # (m, L)

    @classmethod
    def zero(cls, rows: int, columns: int, width: int) -> "LowRank":
        return cls(jnp.zeros((rows, width)), jnp.zeros((width, columns)))


def shrink_spectrum(
    point: Array,
    feature_scale: Array,
    strength: Array,
    rank: Array | int,
    last: LowRank,
    rough: bool,
) -> LowRank:
    """A step towards the answer for the trace norm, of at most `rank`, from the `last` answer.

    The trace norm is the least sum of column norms in any orthonormal basis, and given the basis
    each column has an exact answer. The basis comes from a proximal gradient step, after a step of
    alternating least squares. Where all rows have one scale, that is the exact answer at once.
    If `rough`, one step of subspace iteration stands in for the whole SVD.
    """
    strength, feature_scale = strength * feature_scale.max(), feature_scale / feature_scale.max()
    squared_scale = jnp.square(feature_scale)
    sizes = jnp.linalg.norm(feature_scale * last.left, axis=0)
    guess = _refitted(point, last, strength * sizes)
    # The row of the highest curvature sets the step, unless new directions would then be lost in
    # rounding.
    rounding = 100 * jnp.finfo(point.dtype).eps * sizes.max()
    least_step = rounding / jnp.where(strength > 0, strength, jnp.inf)
    step = jnp.minimum(jnp.maximum(squared_scale.min(), least_step) / squared_scale, 1)
    stepped = feature_scale * (guess + step * (point - guess))
    if rough:
        subspace, _ = linalg.qr(stepped @ last.right.T)
        stepped = subspace.T @ stepped
    right = right_vectors(stepped)[: len(sizes)]
    columns = point @ right.T * (jnp.arange(len(sizes)) < rank)
    size = _column_norms(feature_scale * columns, strength * squared_scale)
    return LowRank(columns * safe_divide(size, size + strength * squared_scale), right)


def right_vectors(matrix: Array) -> Array:
    """The right singular vectors as rows, the largest first."""
    if matrix.shape[0] < matrix.shape[1]:  # LAPACK is faster on tall matrices
        return linalg.svd(matrix.T, full_matrices=False)[0].T
    return linalg.svd(linalg.qr(matrix, mode="r"))[2]


def _refitted(point: Array, last: LowRank, ridge: Array) -> Array:
    """`last` with its right factor fitted to `point` afresh, under a ridge (m,) for each row."""
    left, right = last
    system = left.T @ left + jnp.diag(ridge)
    diagonal = jnp.diagonal(system)
    damping = jnp.where(diagonal > 0, 1e-4 * diagonal, 1)
    factor = linalg.cholesky(system + jnp.diag(damping))
    return left @ (right + cho_solve((factor, True), left.T @ point - system @ right))


def _column_norms(columns: Array, threshold: Array) -> Array:
    """For each column v, the σ ≥ 0 with ‖v / (σ + threshold)‖ = 1, or 0 if there is none."""

    def newton(_: int, size: Array) -> Array:  # on 1 / norm, which is concave and nearly linear
        squares = jnp.square(safe_divide(columns, size + threshold))
        total, slope = squares.sum(0), safe_divide(squares, size + threshold).sum(0)
        return jnp.maximum(size + safe_divide(total * (jnp.sqrt(total) - 1), slope), 0)

    lower_bound = jnp.maximum((jnp.abs(columns) - threshold).max(0), 0)
    return lax.fori_loop(0, 10, newton, lower_bound)
