"""Ridge regression in an eigenbasis, where another alpha or a held-out row costs no new fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.moments import length, safe_divide, weighted_moments
from mtpjax.numerics.spectral import diagonal, filtered
from mtpjax.runtime.precision import USE_X64

# The error that a fit may have, as a share of the targets' spread.
TOLERANCE = 1e-3
_INACCURATE = (
    f"The fit could not be solved to 1e-3 of the targets' spread. Raise alpha, or {USE_X64} (x64)."
)


def mixed_column(y: Array) -> Array:
    """(n, 1) a sum of the columns of y, with mixed signs, that is about as large as one of them."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], y.shape[1]) / y.shape[1] ** 0.5
    return (y @ signs)[:, None]


def accuracy(error: Array) -> Info:
    """The `Info` of an estimated error, given as a share of the targets' spread."""
    error = lax.stop_gradient(error)
    return Info({_INACCURATE: error <= TOLERANCE}, jnp.zeros(error.shape, jnp.int32), error)


def level_and_spread(y: Array, weight: Array, intercept: bool) -> tuple[Array, Array]:
    """What to take out of each column before a fit, and the size that its errors are held to."""
    mean, spread = weighted_moments(y, weight)
    size = spread if intercept else jnp.maximum(spread, 1e-2 * jnp.abs(mean))
    return mean * intercept, lax.stop_gradient(size)


def subtraction_error(one_minus_leverage: Array, live: Array) -> Array:
    """The typical relative error of dividing by 1 − h, where that was found by subtracting."""
    errors = jnp.where(live, 2 * jnp.finfo(one_minus_leverage.dtype).eps / one_minus_leverage, 0)
    return jnp.sqrt(safe_divide(jnp.square(lax.stop_gradient(errors)).sum(), live.sum()))


class Smoother:
    """The ridge fit H y of targets y (n, m) that were multiplied by `basis.root`.

    Methods that take `z` want Qᵀy, where the caller has it already.
    """

    def __init__(self, basis: Basis, alpha: Any, intercept: bool) -> None:
        self.basis = basis
        self.alpha = alpha + jnp.where(alpha > 0, 0, 1e-15)  # the limit, without 0 / 0
        # What the fit leaves of a constant, and the weights that read the intercept from y.
        left = self._unfitted(basis.root, None) if intercept else jnp.zeros_like(basis.root)
        self._constant = left, safe_divide(left, (left * basis.root).sum())

    def _gain(self, s: Array) -> Array:
        return (self.alpha if self.basis.square else 1) / (s + self.alpha)

    def _unfitted(self, y: Array, z: Array | None) -> Array:
        q = self.basis.columns
        part = q @ filtered(self._gain, q.T @ y if z is None else z, self.basis.spectrum)
        return part if self.basis.square else y - part

    def residual(self, y: Array, z: Array | None = None) -> Array:
        """(I − H) y."""
        left, reader = self._constant
        return self._unfitted(y, z) - left * (reader.T @ y)

    def one_minus_leverage(self) -> Array:
        """(n, 1) the diagonal of I − H."""
        left, reader = self._constant
        part = diagonal(self._gain, self.basis.columns, self.basis.spectrum)
        return (part if self.basis.square else 1 - part) - left * reader

    def block(self, rows: Array) -> Array:
        """I − H on some rows of a square basis. It is not to be differentiated."""
        left, reader = self._constant
        columns = self.basis.columns[rows]
        gains = self._gain(self.basis.spectrum.values)
        return (columns * gains) @ columns.T - left[rows] * reader[rows].T

    def left_out(self, y: Array, z: Array | None = None) -> Array:
        """Each row's fit from the other rows."""
        return y - safe_divide(self.residual(y, z), self.one_minus_leverage())

    def coefficients(self, y: Array, z: Array | None = None) -> tuple[Array, Array]:
        """(r, m) coefficients of the coordinates, and (1, m) intercepts."""
        q, level = self.basis.columns, self._constant[1].T @ y
        z = (q.T @ y if z is None else z) - (q.T @ self.basis.root) * level
        return filtered(lambda s: 1 / (s + self.alpha), z, self.basis.spectrum), level

    def error(self, coefficients: Array) -> Array:
        """(m,) the estimated length of the error in each column of the fit."""
        return length(jnp.sqrt(self.basis.sizes(self.alpha)[1])[:, None] * coefficients, 0)

    def defect(self, raw: Array, y: Array) -> Array:
        """(n, 1) how far the eigenbasis is from reproducing the fit of one column y.

        `raw` holds the kernel values or features that the loadings apply to. The rounding of an
        eigendecomposition gathers in the small eigenvalues, where holding out magnifies it most.
        So a shortcut's error is measured by putting this through it as if it were data.
        """
        coef, level = self.coefficients(y)
        fitted = self.basis.root * (raw @ (self.basis.loadings @ coef) + level)
        return lax.stop_gradient(y - self.residual(y) - fitted)

    def magnification(self, raw: Array, y: Array) -> Array:
        """How many times the `error` of the fit of y (n, m) that of `left_out` is; at least 1."""
        if not self.basis.square:  # `left_out_error` covers it
            return jnp.ones(())
        column = mixed_column(y)
        defect = self.defect(raw, column)
        effect = length(defect - self.left_out(defect))
        ratio = safe_divide(effect, self.error(self.coefficients(column)[0])[0])
        return lax.stop_gradient(jnp.maximum(ratio, 1))

    def left_out_error(self, live: Array) -> Array:
        """The relative error that `left_out` adds on the `live` rows."""
        return (
            jnp.zeros(())
            if self.basis.square
            else subtraction_error(self.one_minus_leverage(), live)
        )
