"""k(x, x) for new rows, on which their variance depends."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import Kernel
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.numerics.basis import kernel_basis
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.spectral import diagonal
from mtpjax.runtime.branching import everywhere

RESOLUTION = 1e-3  # of the mean diagonal: smaller differences and eigenvalues do not count


def own_values(kernel: Kernel, x: Array, matrix: Array, weight: Array) -> Array:
    """(n, 1) k(x, x), for a kernel whose training `matrix` has the weight (m, 1).

    A precomputed kernel does not give it. If all the training rows have one value, as under a
    normalised kernel, that stands in. Otherwise it is estimated.
    """
    if not is_precomputed(kernel):
        return jax.vmap(lambda row: kernel(row[None], row[None])[0])(x)
    live, known = weight[:, 0] > 0, jnp.diagonal(matrix)
    usual = known.mean(where=live)
    is_constant = ((jnp.abs(known - usual) <= RESOLUTION * usual) | ~live).all()
    return lax.cond(
        everywhere(is_constant),
        lambda: jnp.full((len(x), 1), usual),
        lambda: jnp.where(is_constant, usual, _estimated(kernel(x, matrix), matrix, live)),
    )


def _estimated(readings: Array, matrix: Array, live: Array) -> Array:
    """(n, 1) the part of k(x, x) in the training rows' span, and a rest in proportion to it.

    The proportion is that of training rows that are left out of the span.
    """
    known = jnp.diagonal(matrix)
    usual = known.mean(where=live)
    ridge = RESOLUTION * usual
    basis = kernel_basis(matrix, 1.0 * live[:, None], ridge)

    def through_inverse(coordinates: Array) -> Array:
        return diagonal(lambda s: 1 / (s + ridge), coordinates, basis.spectrum)[:, 0]

    spanned = through_inverse(readings @ basis.loadings)
    usual_rest = (1 / through_inverse(basis.columns) - ridge).mean(where=live)
    growth = safe_divide(spanned, jnp.maximum(usual - usual_rest, 0))
    # A row that is close to one training row is well spanned too, but not like all the others.
    # That bound is noisy, so it gets half as much again.
    likeness, usual_likeness = (_likeness(rows, live) for rows in (readings, matrix))
    growth = jnp.minimum(growth, 1.5 * safe_divide(likeness, usual_likeness.mean(where=live)))
    least = known.min(where=live, initial=jnp.inf)  # for a row that is unlike any of them
    return jnp.maximum(spanned + growth * usual_rest, least)[:, None]


def _likeness(readings: Array, live: Array) -> Array:
    """(n,) each row's median squared kernel value with the training rows."""
    return jnp.nanmedian(jnp.where(live, jnp.square(readings), jnp.nan), 1)
