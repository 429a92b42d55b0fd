"""Leave-one-out for `KroneckerRidge`, in all four settings.

Without an intercept, let ρ(y) be the residuals of a held-out block I. With c the full fit's
residual of a constant, the intercept without I is (c·y − c_I·ρ(y)) / (c·1 − c_I·ρ(1)).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.core.protocols import Unsupported
from mtpjax.learners.pairwise.grid import Grid, Side
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.kronecker import Kronecker
from mtpjax.numerics.moments import safe_divide, safe_sqrt
from mtpjax.numerics.smoother import Smoother, subtraction_error
from mtpjax.runtime.batching import map_batches


class _Fit:
    """The fit on all cells, from which the held-out ones follow."""

    def __init__(self, system: Kronecker, y: Array, z: Array, intercept: bool) -> None:
        self.system, self.y, self.intercept = system, y, intercept
        self.ones = system.left.root * system.right.root.T
        self.coef = system.solve(z)
        level = jnp.zeros(())
        if intercept:
            a, b = system.constant
            coefs = self.coef, system.solve(a * b.T)
            self.terms = system.intercept_terms(coefs, (y, self.ones), 1.0, system.expand)
            self.constant = system.constant_residual(self.ones, coefs[1])
            level = safe_divide(*self.terms) * coefs[1]
        self.error = system.error(self.coef - level)

    def _level(
        self, residual: Array, residual_of_ones: Array, total: Callable[[Array], Array]
    ) -> Array:
        numerator, denominator = self.terms
        numerator -= total(self.constant * residual)
        return safe_divide(numerator, denominator - total(self.constant * residual_of_ones))

    def without_cells(self, mirrored: bool) -> tuple[Array, Array]:
        """Each cell's fit from the others, and the relative error that the formula adds."""
        one_minus_leverage, multiplicity = self.system.one_minus_leverage(), jnp.ones(())
        if mirrored:  # a cell off the diagonal is held out together with its mirror
            multiplicity = 2 - jnp.eye(len(one_minus_leverage))
            one_minus_leverage += (multiplicity - 1) * self.system.mirror()
        residual = self.system.residual(self.y, self.coef) / one_minus_leverage
        if self.intercept:
            residual_of_ones = self.constant / one_minus_leverage
            level = self._level(residual, residual_of_ones, lambda a: multiplicity * a)
            residual -= level * residual_of_ones
        if self.system.square:
            error = jnp.zeros(())
        else:
            error = subtraction_error(one_minus_leverage, self.ones > 0)
        return self.y - residual, error

    def without_rows(self) -> tuple[Array, Array, Array]:
        """Each row's fit from the others, with its coefficients (n, r) and intercept (n, 1)."""
        if not self.intercept:
            return *self.system.without_rows(self.y), jnp.zeros((len(self.y), 1))
        fits, coefs = jax.vmap(self.system.without_rows)(jnp.stack([self.y, self.ones]))
        residual_of_ones = self.ones - fits[1]
        level = self._level(self.y - fits[0], residual_of_ones, lambda a: a.sum(1, keepdims=True))
        return fits[0] + level * residual_of_ones, coefs[0] - level * coefs[1], level


def _without_both(
    y: Array, sides: tuple[Side, Side], right: Basis, alphas: Array, intercept: bool
) -> tuple[Array, Array]:
    """Refit without each row, and hold out each target of that fit in closed form."""
    rows, targets = sides

    def without(row: Array) -> tuple[Array, Array]:
        others = (jnp.arange(len(y)) != row)[:, None]
        left = rows.basis(safe_divide(alphas.min(), targets.size), rows.weight * others)
        coordinates, kept = rows.raw[row] @ left.loadings, (y * others).T
        z = Kronecker(right, left, 1.0).project(kept)

        def at(alpha: Array) -> tuple[Array, Array]:
            fit = _Fit(Kronecker(right, left, alpha), kept, z, intercept)
            _, coef, level = fit.without_rows()
            return coef @ coordinates + (level * right.root)[:, 0], fit.error

        return map_batches(at, alphas)

    fits, errors = lax.map(jax.checkpoint(without), jnp.arange(len(y)))
    return safe_sqrt(rows.weight) * fits.swapaxes(0, 1), errors.max(0)


def left_out(
    grid: Grid,
    sides: tuple[Side, Side],
    bases: tuple[Basis, Basis],
    alphas: Array,
    intercept: bool,
    setting: str,
) -> tuple[Array, Info]:
    """(alphas, n, L) held-out predictions."""
    if grid.symmetric and setting != "cell":
        raise Unsupported(
            "KroneckerRidge has no closed form for holding out an object of a network. Use "
            "cross_predict, or TwoStepRidge, which has one."
        )
    # "both" refits once for each row, so the shorter side plays the rows.
    is_transposed = setting == "target" or (setting == "both" and len(grid.x) > len(grid.x.t))
    y = grid.y
    if is_transposed:
        y, sides, bases = y.T, sides[::-1], bases[::-1]
    evenness = grid.evenness()

    def finished(fit: Array, error: Array) -> tuple[Array, Info]:
        return grid.restored(fit.T if is_transposed else fit), grid.checked(error, evenness)

    def magnifications(axis: int) -> Array:
        """(alphas,) those of holding out along an axis, at the other side's largest eigenvalue."""

        def at(alpha: Array) -> Array:
            smoother = Smoother(bases[axis], alpha, intercept=False)
            return smoother.magnification(sides[axis].raw, y.T if axis else y)

        # All at once, so that each product reads the eigenvectors once and not for every alpha.
        return jax.vmap(at)(safe_divide(alphas, bases[1 - axis].spectrum.values.max()))

    if setting == "both":  # the rows are held out by refits
        fits, errors = _without_both(y, sides, bases[1], alphas, intercept)
        return jax.vmap(finished)(fits, errors * magnifications(1))
    z, worst = Kronecker(*bases, 1.0).project(y), magnifications(0)
    if setting == "cell":
        worst = jnp.maximum(worst, magnifications(1))

    def at(item: tuple[Array, Array]) -> tuple[Array, Info]:
        alpha, magnification = item
        fit = _Fit(Kronecker(*bases, alpha), y, z, intercept)
        if setting != "cell":
            return finished(fit.without_rows()[0], fit.error * magnification)
        held_out, error = fit.without_cells(grid.symmetric)
        return finished(held_out, fit.error * magnification + error * grid.unit)

    return map_batches(at, (alphas, worst))
