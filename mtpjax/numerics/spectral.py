"""Functions of symmetric matrices, with gradients that are right at repeated eigenvalues.

The derivative of `eigh` divides by the gaps between eigenvalues. Here the factorisation itself is
never differentiated. Well separated eigenvectors turn as usual. Between close ones the change of
the matrix stays a `coupling`, zero in value, which acts through the slope of the function applied.

So `vectors` and `values` are to be used together through `filtered` and `diagonal`. For example,
A X + X B = C is solved by `U @ filtered(lambda s, r: 1 / (s + r), U.T @ C @ V, a, b) @ V.T`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from mtpjax.core import linalg
from mtpjax.runtime.branching import everywhere, over_maps
from mtpjax.runtime.precision import precise
from mtpjax.runtime.refusal import refusing_derivatives

Gain = Callable[[Array], Array]  # eigenvalues (r, 1) -> (r, m) or (r, 1), each row from its own


class Spectrum(NamedTuple):
    """The positive part of a symmetric matrix: vectors diag(values) vectorsᵀ."""

    values: Array  # (r,) at least 0
    vectors: Array  # (r, r)
    kept: Array  # (r,) False where the eigenvalue was negative beyond rounding
    coupling: Array  # (r, r) zeros that carry a derivative


def negligible(size: Array) -> Array:
    """The eigenvalue that rounding alone can give a matrix of norm `size`."""
    return 16 * jnp.finfo(size.dtype).eps * size


def spectrum(matrix: Array, resolution: Array | float) -> Spectrum:
    """Factor a symmetric matrix.

    `resolution` affects only gradients. It is about the smallest number that will be added to an
    eigenvalue before dividing by it, such as a ridge's alpha.
    """
    values, vectors = linalg.eigh(lax.stop_gradient(matrix), symmetrize_input=False)
    return _differentiable(values, vectors, vectors.T @ matrix @ vectors, resolution)


def _svd(matrix: Array, squares: Array) -> tuple[Array, ...]:
    """The SVD of a triangle that stands for columns whose squared lengths are `squares`."""

    def divide_and_conquer() -> tuple[Array, ...]:
        return tuple(lax.linalg.svd(matrix))

    def qr_iteration() -> tuple[Array, ...]:
        return tuple(lax.linalg.svd(matrix, algorithm=lax.linalg.SvdAlgorithm.QR))

    # Divide and conquer is several times faster, but rounds small columns like the largest.
    alike = everywhere(((squares == 0) | (1e4 * squares > squares.max())).all())
    return lax.cond(
        alike,
        divide_and_conquer,
        lambda: lax.platform_dependent(cpu=qr_iteration, default=divide_and_conquer),
    )


def gram_spectrum(z: Array, resolution: Array | float) -> Spectrum:
    """The spectrum of zᵀz for z (n, p), without the digits that forming it would lose."""
    fixed = lax.stop_gradient(z)
    squares = jnp.square(fixed).sum(0)
    order = jnp.argsort(-squares)  # large columns first keep the small ones' digits
    triangle = linalg.qr(fixed[:, order], mode="r")
    vectors = _svd(triangle.T, squares)[0]
    values = jnp.square(triangle @ vectors).sum(0)
    vectors = vectors[jnp.argsort(order)]
    rotated = z @ vectors
    return _differentiable(values, vectors, rotated.T @ rotated, resolution)


def wide_svd(z: Array) -> tuple[Array, Array, Array]:
    """u, s and v with z = u diag(s) vᵀ, for z (n, p) with p ≥ n, true to each column's scale."""
    squares = jnp.square(z).sum(0)
    order = jnp.argsort(-squares)
    span, triangle = linalg.qr(z.T[order])
    rotation, singular, vectors = _svd(triangle, squares)
    return vectors.T, singular, (span @ rotation)[jnp.argsort(order)]


def row_spectrum(z: Array, resolution: Array | float) -> tuple[Spectrum, Array]:
    """The spectrum of z zᵀ for z (n, p) with p ≥ n, and zᵀ vectors with all its digits."""
    fixed = lax.stop_gradient(z)

    def by_svd() -> tuple[Array, Array, Array]:
        vectors, singular, span = wide_svd(fixed)
        return jnp.square(singular), vectors, span * singular

    # Forming z zᵀ is several times quicker, and loses only directions that are small.
    gram = fixed @ fixed.T
    values, vectors = linalg.eigh(gram, symmetrize_input=False)
    is_accurate = everywhere((values > 1e-2 * values[-1]).sum() == (jnp.diagonal(gram) > 0).sum())
    values, vectors, exact = lax.cond(
        is_accurate, lambda: (values, vectors, fixed.T @ vectors), by_svd
    )
    rotated = z.T @ vectors
    found = _differentiable(values, vectors, rotated.T @ rotated, resolution)
    return found, _with_change_of(exact, z.T @ found.vectors)


@jax.custom_jvp
def _with_change_of(fixed: Array, moving: Array) -> Array:
    return fixed


_with_change_of.defjvp(lambda primals, tangents: (_with_change_of(*primals), tangents[1]))


def _zeros_mapped_like(array: Array) -> Array:
    # Under vmap, a custom derivative must be mapped just where its value is. XLA folds this away.
    return jnp.where(False, array, 0)


def _differentiable(
    values: Array, vectors: Array, rotated: Array, resolution: Array | float
) -> Spectrum:
    kept = values >= -negligible(jnp.abs(values).max())
    # The least of all, so that mapped alphas share one spectrum.
    resolution = over_maps(jnp.nanmin)(lax.stop_gradient(jnp.asarray(resolution, values.dtype)))
    values, vectors, coupling = _perturbed(rotated, values, vectors, kept, resolution)
    return Spectrum(values, vectors, kept, coupling)


@jax.custom_jvp
def _perturbed(rotated: Array, values: Array, vectors: Array, *_: Array) -> tuple[Array, ...]:
    return jnp.maximum(values, 0), vectors, _zeros_mapped_like(rotated)


@_perturbed.defjvp
@precise
def _perturbation(primals: Any, tangents: Any) -> Any:
    rotated, values, vectors, kept, resolution = primals
    change = (tangents[0] + tangents[0].T) / 2
    gap, size = values - values[:, None], jnp.abs(values) + jnp.abs(values[:, None]) + resolution
    # At this gap, rounding in a difference quotient is as large as the error of a mean slope.
    close = jnp.abs(gap) <= jnp.finfo(gap.dtype).eps ** (1 / 3) / 2 * size
    both, either = kept & kept[:, None], kept | kept[:, None]
    turns = either & ~(close & both)
    turn = change * jnp.where(turns, 1 / jnp.where(turns, gap, 1), 0)
    coupling = change * (close & both & ~jnp.eye(len(gap), dtype=bool))
    result = _perturbed(_first_order_only(rotated), *primals[1:])
    return result, (jnp.diagonal(change) * kept, vectors @ turn, coupling)


_first_order_only = refusing_derivatives(
    "A spectral fit has first derivatives only with respect to its kernel, features and weights. "
    "Use a first-order optimiser."
)


@jax.custom_jvp
@precise
def _zero_product(zeros: Array, other: Array, scale: Array | float) -> Array:
    """`scale * (zeros @ other)`, which costs nothing unless the zeros are differentiated.

    XLA drops zeros that are added, but not zeros that are multiplied, so the scale goes in here.
    """
    return _zeros_mapped_like(scale * zeros[:, :1] * other[:1])


@precise
def _zero_product_change(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (_, other, scale), result = primals, _zero_product(*primals)
    is_constant = isinstance(tangents[0], SymbolicZero)
    return result, jnp.zeros_like(result) if is_constant else scale * (tangents[0] @ other)


_zero_product.defjvp(_zero_product_change, symbolic_zeros=True)


def _with_slope(gain: Gain, eigen: Spectrum) -> tuple[Array, Array]:
    values = eigen.values[:, None]
    return jax.jvp(gain, (values,), (jnp.ones_like(values),))


def _coupled(slope: Array, z: Array, eigen: Spectrum) -> Array:
    return _zero_product(eigen.coupling, slope * z, 0.5) + _zero_product(
        eigen.coupling, z, slope / 2
    )


def negative_part(matrix: Array) -> Array:
    """The projection onto the directions in which a symmetric matrix is negative."""
    eigen = spectrum(matrix, 0)
    return (eigen.vectors * ~eigen.kept) @ eigen.vectors.T


def filtered(
    gain: Callable[..., Array], z: Array, left: Spectrum, right: Spectrum | None = None
) -> Array:
    """`gain(s) * z` for z in the eigenvectors of `left`, whose values s come as a column.

    With `right`, the columns of z are in its eigenvectors, and this is `gain(s, r) * z`.
    """
    if right is None:
        gains, slope = _with_slope(gain, left)
        return gains * z + _coupled(slope, z, left)
    slope = _with_slope(lambda r: gain(left.values, r), right)[1]
    return filtered(lambda s: gain(s, right.values), z, left) + _coupled(slope, z.T, right).T


def diagonal(gain: Gain, basis: Array, eigen: Spectrum) -> Array:
    """(n, m) the diagonal of basis diag(g) basisᵀ, for each of the m columns g of `gain(s)`."""
    gains, slope = _with_slope(gain, eigen)
    plain = jnp.square(basis) @ gains
    coupled = _zero_product(eigen.coupling, basis.T, basis.T).T
    return plain + _zero_product(coupled, slope, 1.0)
