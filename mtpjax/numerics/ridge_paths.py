"""Held-out ridge predictions for many alphas from one eigenbasis, with their estimated errors."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.info import Info
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.smoother import Smoother, accuracy, level_and_spread, mixed_column
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import by_weight_column, everywhere

# weight (n, 1) -> a basis, and the kernel values or features that its loadings apply to
Factor = Callable[[Array], tuple[Basis, Array]]
# (y, weight, alpha, row) -> (L,) that row's prediction by a plain fit
Refit = Callable[[Array, Array, Array, Array], Array]


def _size_of(errors: Array, total_weight: Array) -> Array:
    """A shortcut's error as a share of the targets' spread, from the effect of its `defect`."""
    squares = jnp.square(lax.stop_gradient(errors)).sum()
    # The leverages are wrong too, by about as much again.
    return 2 * jnp.sqrt(safe_divide(squares, total_weight))


def ridge_path(
    factor: Factor,
    y: Array,
    weight: Array,
    alphas: Array,
    intercept: bool,
    leave_out: bool,
    refit: Refit | None = None,
) -> tuple[Array, Info]:
    """(alphas, n, L) each row's prediction, with `leave_out` from the other rows.

    The closed form divides by 1 − leverage. That loses its digits for a row which fits itself far
    better than the others do, such as the only one of its category, so `refit` predicts those.
    """

    def path(y: Array, weight: Array) -> tuple[Array, Array]:
        basis, raw = factor(weight)
        mean, spread = level_and_spread(y, weight, intercept)
        scaled = basis.root * (y - mean)
        z, live = basis.columns.T @ scaled, weight > 0
        alone = live & (live.sum() == 1)  # a fit on no rows predicts 0
        probe = mixed_column(safe_divide(scaled, spread))

        def solved(alpha: Array) -> tuple[Smoother, Callable[[], Array], Array]:
            smoother = Smoother(basis, alpha, intercept)
            coef, level = smoother.coefficients(scaled, z)
            error = safe_divide(smoother.error(coef), spread * jnp.sqrt(weight.sum()))
            return smoother, lambda: raw @ (basis.loadings @ coef) + level + mean, error

        def from_the_fit(alpha: Array) -> tuple[Array, Array]:
            smoother, fitted, error = solved(alpha)
            if basis.square:
                moved = smoother.coefficients(smoother.defect(raw, probe))[0]
                effect = raw @ (basis.loadings @ moved) * ~live
                error = jnp.maximum(error, _size_of(effect, (~live).sum()))
            return fitted(), error

        def from_the_others(alpha: Array) -> tuple[Array, Array, Array]:
            smoother, fitted, error = solved(alpha)
            left_out = safe_divide(smoother.left_out(scaled, z), basis.root) + mean
            unseen = lax.cond(live.all(), lambda: left_out, fitted)
            predictions = jnp.where(alone, 0, jnp.where(live, left_out, unseen))
            one_minus_h = jnp.where(live, smoother.one_minus_leverage(), 0)
            least = jnp.finfo(y.dtype).eps ** (1 / 3) * (one_minus_h.max() if basis.square else 1)
            needs_refit = live & ~alone & (one_minus_h < least) & (refit is not None)
            in_closed_form = live & ~alone & ~needs_refit
            if basis.square:
                defect = smoother.defect(raw, probe)
                effect = (defect - smoother.left_out(defect)) * in_closed_form
                error = jnp.maximum(error, _size_of(effect, weight.sum()))
            return predictions, error + smoother.left_out_error(in_closed_form), needs_refit

        if not leave_out:
            return map_batches(from_the_fit, alphas)
        predictions, error, needs_refit = map_batches(from_the_others, alphas)
        if refit is None:
            return predictions, error
        # The leverages sum to no more than the number of coefficients.
        most = min(len(y), math.ceil(1.01 * (basis.columns.shape[1] + 1)))
        one_row = functools.partial(_without_row, refit, y, weight, alphas)
        predictions = _with_refits(one_row, predictions, needs_refit[..., 0], most)
        return predictions, jnp.where(jnp.isnan(predictions).any(1), jnp.inf, error)

    predictions, error = by_weight_column(path, y, weight)
    return predictions, accuracy(error.max(1))


def _without_row(refit: Refit, y: Array, weight: Array, alphas: Array, row: Array) -> Array:
    others = weight * (jnp.arange(len(y)) != row)[:, None]
    return lax.map(lambda alpha: refit(y, others, alpha, row), alphas)


def _with_refits(
    refit_row: Callable[[Array], Array], predictions: Array, is_needed: Array, most: int
) -> Array:
    """(alphas, n, L) predictions, refitted where `is_needed` (alphas, n): `most` rows or fewer."""
    count = predictions.shape[1]

    @jax.checkpoint
    def of_row(row: Array) -> Array:
        closed_form = predictions[:, row]
        found = lax.cond(everywhere(row == count), lambda: closed_form, lambda: refit_row(row))
        return jnp.where(is_needed[:, row, None], found, closed_form)

    def refitted() -> Array:
        rows = jnp.flatnonzero(is_needed.any(0), size=most, fill_value=count)
        return predictions.at[:, rows].set(lax.map(of_row, rows).swapaxes(0, 1), mode="drop")

    return lax.cond(everywhere(~is_needed.any()), lambda: predictions, refitted)


def block_path(
    factor: Factor,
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
            defect = smoother.defect(raw, mixed_column(safe_divide(scaled, spread)))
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
