"""Ridge regression in an eigenbasis, where another alpha or a held-out row costs no new fit."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.info import Info
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.numerics.spectral import diagonal, filtered
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import by_weight_column
from mtpjax.runtime.precision import USE_X64

# The error that a fit may have, as a share of the targets' spread.
TOLERANCE = 1e-3
_INACCURATE = (
    f"The fit could not be solved to 1e-3 of the targets' spread. Raise alpha, or {USE_X64} (x64)."
)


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
        return jnp.sqrt(self.basis.sizes(self.alpha)[1] @ jnp.square(coefficients))

    def defect(self, raw: Array, y: Array) -> Array:
        """(n, 1) how far the eigenbasis is from reproducing the fit of one column y.

        `raw` holds the kernel values or features that the loadings apply to. The rounding of an
        eigendecomposition gathers in the small eigenvalues, where holding out magnifies it most.
        So a shortcut's error is measured by putting this through it as if it were data.
        """
        coef, level = self.coefficients(y)
        fitted = self.basis.root * (raw @ (self.basis.loadings @ coef) + level)
        return lax.stop_gradient(y - self.residual(y) - fitted)

    def left_out_error(self, live: Array) -> Array:
        """The relative error that `left_out` adds on the `live` rows."""
        return (
            jnp.zeros(())
            if self.basis.square
            else subtraction_error(self.one_minus_leverage(), live)
        )


def _typical_column(scaled: Array, spread: Array) -> Array:
    """(n, 1) a sum of the targets, with mixed signs, that has about unit spread."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(spread)) / len(spread) ** 0.5
    return (safe_divide(scaled, spread) @ signs)[:, None]


def _size_of(errors: Array, total_weight: Array) -> Array:
    """A cautious estimate of a shortcut's error, from the effect of its `defect`."""
    return 2 * jnp.sqrt(safe_divide(jnp.square(lax.stop_gradient(errors)).sum(), total_weight))


def ridge_path(
    factor: Callable[[Array], tuple[Basis, Array]],
    y: Array,
    weight: Array,
    alphas: Array,
    intercept: bool,
    leave_out: bool,
) -> tuple[Array, Info]:
    """(alphas, n, L) each row's prediction, with `leave_out` from the other rows.

    `factor(weight)` gives a basis, and the kernel values or features that its loadings apply to.
    """

    def path(y: Array, weight: Array) -> tuple[Array, Array]:
        basis, raw = factor(weight)
        mean, spread = level_and_spread(y, weight, intercept)
        scaled = basis.root * (y - mean)
        z, live = basis.columns.T @ scaled, weight > 0
        alone = live & (live.sum() == 1)  # a fit on no rows predicts 0

        def at(alpha: Array) -> tuple[Array, Array]:
            smoother = Smoother(basis, alpha, intercept)
            coef, level = smoother.coefficients(scaled, z)
            error = safe_divide(smoother.error(coef), spread * jnp.sqrt(weight.sum()))

            if basis.square:
                defect = smoother.defect(raw, _typical_column(scaled, spread))
                if leave_out:
                    effect = (defect - smoother.left_out(defect)) * ~alone
                    error = jnp.maximum(error, _size_of(effect, weight.sum()))
                else:
                    effect = raw @ (basis.loadings @ smoother.coefficients(defect)[0]) * ~live
                    error = jnp.maximum(error, _size_of(effect, (~live).sum()))

            def fitted() -> Array:
                return raw @ (basis.loadings @ coef) + level

            if not leave_out:
                return fitted() + mean, error
            held_out = safe_divide(smoother.left_out(scaled, z), basis.root)
            unseen = lax.cond(live.all(), lambda: held_out, fitted)
            held_out = jnp.where(alone, 0, jnp.where(live, held_out, unseen) + mean)
            return held_out, error + smoother.left_out_error(live & ~alone)

        return map_batches(at, alphas)

    predictions, error = by_weight_column(path, y, weight)
    return predictions, accuracy(error.max(1))


def block_path(
    factor: Callable[[Array], tuple[Basis, Array]],
    y: Array,
    weight: Array,
    alphas: Array,
    intercept: bool,
    folds: Array,
) -> tuple[Array, Info]:
    """(alphas, n, L) each live row's prediction from the rows outside its fold, without gradients.

    `folds` (k, m) lists each fold's rows, padded with n. A held-out block I has the residual
    (I − H)_II⁻¹ ((I − H) y)_I.
    """
    y, weight, alphas = lax.stop_gradient((y, weight, alphas))

    def path(y: Array, weight: Array) -> tuple[Array, Array]:
        basis, raw = lax.stop_gradient(factor(weight))
        mean, spread = level_and_spread(y, weight, intercept)
        scaled = basis.root * (y - mean)
        z = basis.columns.T @ scaled

        def at(alpha: Array) -> tuple[Array, Array]:
            smoother = Smoother(basis, alpha, intercept)
            defect = smoother.defect(raw, _typical_column(scaled, spread))
            residual = jnp.hstack([smoother.residual(scaled, z), smoother.residual(defect)])

            def of_fold(rows: Array) -> Array:
                live = (rows < len(y)) & (weight[rows, 0] > 0)
                block = jnp.where(live & live[:, None], smoother.block(rows), jnp.eye(len(rows)))
                return linalg.cho_solve(
                    (linalg.cholesky(block), True), residual[rows] * live[:, None]
                )

            missed = jnp.zeros_like(residual).at[folds].set(lax.map(of_fold, folds), mode="drop")
            error = smoother.error(smoother.coefficients(scaled, z)[0])
            error = safe_divide(error, spread * jnp.sqrt(weight.sum()))
            error = jnp.maximum(error, _size_of(missed[:, -1], weight.sum()))
            return y - safe_divide(missed[:, :-1], basis.root), error

        return lax.map(at, alphas)

    predictions, error = by_weight_column(path, y, weight)
    return predictions, accuracy(error.max(1))
