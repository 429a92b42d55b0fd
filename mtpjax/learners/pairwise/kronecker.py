"""Kronecker kernel ridge regression (Stock et al., Neural Computation 2018)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax import kernels
from mtpjax.core.cells import Cells, Sides
from mtpjax.core.info import Info
from mtpjax.core.protocols import Kernel, Key, Pairwise
from mtpjax.core.values import number, static, value
from mtpjax.learners.pairwise.evidence import PairEvidence, product, readings
from mtpjax.learners.pairwise.grid import Grid, Side, check_kernels
from mtpjax.learners.pairwise.kronecker_held_out import left_out
from mtpjax.learners.pairwise.model import at_pairs
from mtpjax.learners.shortcuts import RidgePath
from mtpjax.models.noise import GaussianModel
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.iterative import report
from mtpjax.numerics.kronecker import Kronecker
from mtpjax.numerics.leverage import typical_weight
from mtpjax.numerics.moments import safe_divide
from mtpjax.runtime.batching import map_batches


@value
class KroneckerRidge(Pairwise, RidgePath):
    """Minimise Σ weight (y − f(x, t) − b)² + alpha ‖f‖² under the kernel k(x, x′) g(t, t′).

    `fit` needs the targets' features t (L, q), and the model can predict for new targets too.
    It predicts rows(x) coefficients targets(t)ᵀ, and shows those three parts.

    Args:
        x_kernel: The kernel k between rows.
        t_kernel: The kernel g between targets. It defaults to `x_kernel`.
        alpha: The strength of the penalty, a number above 0.
        intercept: Whether to fit the unpenalised b, one number for all cells.
        symmetric: Whether y (n, n) is a network over the rows of x, which then stand in for t.

    References:
        Stock et al., Neural Computation 2018.

    Example:
        >>> t = np.array([[0.0], [1.0], [2.0]])
        >>> model = mtp.fit(mtp.KroneckerRidge(), x, y, t=t)
        >>> mtp.predict(model, x, t=np.array([[0.5], [1.5]])).shape  # two new targets
        (60, 2)
    """

    x_kernel: Kernel = kernels.RBF()
    t_kernel: Kernel | None = None
    alpha: float | Array = number(1.0, above=0)
    intercept: bool = static(True)
    symmetric: bool = static(False)

    def __post_init__(self) -> None:
        check_kernels(self)

    def _factored(
        self, grid: Grid, alpha: Array | float
    ) -> tuple[tuple[Side, Side], tuple[Basis, Basis]]:
        rows, targets = grid.sides(self.x_kernel, self.t_kernel)
        left = rows.basis(safe_divide(alpha, targets.size))
        right = left if self.symmetric else targets.basis(safe_divide(alpha, rows.size))
        return (rows, targets), (left, right)

    def fit(self, x: Sides, y: Array | Cells, weight: Array, key: Key) -> GaussianModel:
        """Solve in the eigenbases of the two kernel matrices, where the system is diagonal.

        Unmeasured cells, and weights that are not a row's times a target's, take conjugate
        gradients, with that solve as the preconditioner.
        """
        grid = Grid(self, x, y, weight)
        sides, bases = self._factored(grid, self.alpha)
        coefficients, info = solve(Kronecker(*bases, self.alpha), grid, self.intercept)
        model = grid.model(sides, bases, coefficients, info)
        return GaussianModel(model, PairEvidence(self, x, y, weight))

    fit_cells = fit

    def variances(self, grid: Grid, new: Sides) -> tuple[Array, Callable[[str], Array]]:
        """The variances at new cells, and a function that gives those of the held-out cells.

        They are the Gaussian process's, in units of the noise. Holes count as weight that is
        missing evenly from all the cells.
        """
        density = safe_divide(grid.uneven.sum(), grid.live.sum())
        alpha = self.alpha / density
        sides, bases = self._factored(grid, alpha)
        system = Kronecker(*bases, alpha)
        (left, k), (right, g) = map(readings, sides, bases, (new.x, new.t))
        q = system.variance(left, k, right, g, functools.partial(product, pairs=new.pairs))
        if self.intercept:
            a, b = system.constant
            of_ones = system.solve(a * b.T)
            ones = bases[0].root * bases[1].root.T
            _, precision = system.intercept_terms([of_ones] * 2, [ones] * 2, 1.0, system.expand)
            q += safe_divide(jnp.square(1 - product(left, of_ones, right, new.pairs)), precision)
        weight = typical_weight(grid.row_weight) * typical_weight(grid.target_weight)

        def held_out(setting: str) -> Array:
            if setting == "row":
                return 1 + weight * system.variance_without_row() / density
            return 1 + weight * Kronecker(*bases[::-1], alpha).variance_without_row().T / density

        return 1 + weight * q / density, held_out

    def has_leave_one_out(self, weight: Array, setting: str) -> bool:
        return weight.shape[1] == 1 and (setting == "cell" or not self.symmetric)

    def held_out_path(
        self, x: Sides, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        grid = Grid(self, x, y, weight if train is None else weight * train.reshape(len(train), -1))
        sides, bases = self._factored(grid, alphas.min())
        if train is None:
            return left_out(grid, sides, bases, alphas, self.intercept, setting)

        def at(alpha: Array) -> tuple[Array, Info]:
            coefficients, info = solve(Kronecker(*bases, alpha), grid, self.intercept)
            return grid.fitted(sides, bases, coefficients, info)

        return map_batches(at, alphas)


def solve(system: Kronecker, grid: Grid, intercept: bool) -> tuple[Array, Info]:
    """The coefficients, with the intercept in an extra row and column."""

    def expand(z: Array) -> Array:
        if grid.pairs is None:
            return system.expand(z)
        return at_pairs(system.left.columns, z, system.right.columns, grid.pairs)

    # The intercept follows from a second solve, for a constant y.
    a, b = system.constant
    ys = (grid.y, grid.ones)[: 1 + intercept]

    def direct() -> tuple[Array, Array]:
        zs = (system.project(grid.y), a * b.T)[: len(ys)]
        return jnp.stack([system.solve(z) for z in zs]), jnp.zeros((len(ys), 2))

    def iterate() -> tuple[Array, Array]:
        def project(y: Array) -> Array:
            return jax.linear_transpose(expand, a * b.T)(grid.uneven * y)[0]

        def weigh(z: Array) -> Array:
            return project(expand(z))

        live_cells = (grid.row_weight > 0).sum(dtype=float) * (grid.target_weight > 0).sum()
        density = grid.uneven.sum() / live_cells
        return jax.lax.map(
            lambda y: system.solve_weighted(project(y), weigh, density), jnp.stack(ys)
        )

    coefs, record = grid.if_even(direct, iterate)
    coef, level = coefs[0], jnp.zeros(())
    if intercept:
        level = safe_divide(*system.intercept_terms(coefs, ys, grid.uneven, expand))
        coef -= level * coefs[1]
    padded = jnp.pad(coef, (0, 1)).at[-1, -1].set(level)
    return padded, grid.checked(system.error(coef), report(record))
