"""The eigenbasis of one set of weighted rows, from their kernel matrix or from their features."""

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.values import static, value
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.moments import safe_divide, safe_sqrt
from mtpjax.numerics.spectral import Spectrum, gram_spectrum, row_spectrum, spectrum


@value
class Basis:
    """root K rootᵀ = Q diag(lift(s)) Qᵀ, where root = √weight and s are K's eigenvalues.

    A `square` Q is orthogonal, and lift(s) = s. With fewer features than rows, Q holds the rotated
    features, QᵀQ = diag(s) and lift(s) = 1, so nothing is n × n. Either way, a row's kernel values
    or features times `loadings` are its coordinates: Q lift(s) / root for the training rows.
    """

    spectrum: Spectrum
    columns: Array  # (n, r) Q
    root: Array  # (n, 1)
    loadings: Array  # (n or p, r)
    defect: Array  # what rounding left over from the factorisation
    square: bool = static()

    def lift(self, s: Array) -> Array:
        return s if self.square else jnp.ones_like(s)

    def norm(self, s: Array) -> Array:
        """The squared length of a column of Q."""
        return jnp.ones_like(s) if self.square else s

    def sizes(self, alpha: Array | float) -> tuple[Array, Array]:
        """(r,) twice: the squared fit that a unit coefficient gives, and its squared error."""
        s = lax.stop_gradient(self.spectrum.values)
        if self.square:
            return jnp.square(s), jnp.square(self.defect).mean(0)
        return s, jnp.square(self.defect * safe_divide(jnp.sqrt(s), s + alpha)[:, None]).sum(0)


def _square_basis(eigen: Spectrum, root: Array, raw: Array, loadings: Array) -> Basis:
    # A few random sums of rows show how well the coordinates reproduce the matrix.
    bits = mix(jnp.zeros((), jnp.uint32), jnp.arange(8 * len(root))).reshape(8, -1)
    probes = jnp.where(bits >> 31 == 0, 1.0, -1.0)
    loadings = loadings * eigen.kept
    defect = (probes * root.T) @ raw @ loadings - (probes @ eigen.vectors) * eigen.values
    return Basis(eigen, eigen.vectors, root, loadings, lax.stop_gradient(defect), True)


def kernel_basis(matrix: Array, weight: Array, resolution: Array | float) -> Basis:
    """The basis of a symmetric matrix, less its negative directions, for weight (n, 1)."""
    root = safe_sqrt(weight)
    eigen = spectrum(root * matrix * root.T, resolution)
    return _square_basis(eigen, root, matrix, root * eigen.vectors)


def feature_basis(
    x: Array, weight: Array, resolution: Array | float, *, centered: bool = False
) -> Basis:
    """The basis of x xᵀ. `centered` says that x has mean 0 and an intercept will be fitted."""
    root, (n, p) = safe_sqrt(weight), x.shape
    if p + centered < n:
        eigen = gram_spectrum(root * x, resolution)
        columns = root * x @ eigen.vectors
        defect = lax.stop_gradient(columns.T @ columns - jnp.diag(eigen.values))
        return Basis(eigen, columns, root, eigen.vectors, defect, False)
    if centered:
        # The intercept cancels a constant feature, which spares it a null direction's rounding.
        level = jnp.sqrt(safe_divide(jnp.square(root * x).sum(), n * weight.sum()))
        x = jnp.concatenate([x, jnp.full((n, 1), lax.stop_gradient(level))], 1)
    eigen, loadings = row_spectrum(root * x, resolution)
    found = _square_basis(eigen, root, x, loadings)
    return Basis(eigen, eigen.vectors, root, loadings[:p], found.defect, True)
