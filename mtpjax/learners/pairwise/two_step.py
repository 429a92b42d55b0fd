"""Two-step kernel ridge regression (Stock et al., Neural Computation 2018)."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from mtpjax import kernels
from mtpjax.core.cells import Sides
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Kernel, Key, Pairwise
from mtpjax.core.values import number, static, value
from mtpjax.learners.kernel_ridge import KernelRidge
from mtpjax.learners.pairwise.evidence import PairEvidence, product, readings
from mtpjax.learners.pairwise.grid import Grid, Side, check_kernels
from mtpjax.learners.pairwise.model import Embedding, PairModel
from mtpjax.learners.shortcuts import RidgePath
from mtpjax.models.noise import GaussianModel, without_evidence
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.iterative import report, solve_symmetric
from mtpjax.numerics.leverage import feature_variance, typical_weight
from mtpjax.numerics.moments import length, safe_divide, safe_sqrt
from mtpjax.numerics.smoother import Smoother
from mtpjax.numerics.spectral import diagonal, filtered
from mtpjax.runtime.batching import map_batches


@value
class TwoStepRidge(Pairwise, RidgePath):
    """Kernel ridge across the rows, then across the targets.

    The fit is H Y J, with the hat matrices H (n, n) and J (L, L) of the two steps. An unmeasured
    cell is given the value that predicts itself, and a cell of low weight moves that far towards
    it.

    `fit` needs the targets' features t (L, q), and the model can predict for new targets too.
    It predicts rows(x) coefficients targets(t)ᵀ, and shows those three parts.

    Args:
        x_kernel: The kernel between rows.
        t_kernel: The kernel between targets. It defaults to `x_kernel`.
        x_alpha: The penalty of the step across the rows, a number above 0.
        t_alpha: The penalty of the step across the targets. It defaults to `x_alpha`.
        intercept: Whether each step has an intercept of its own.
        symmetric: Whether y (n, n) is a network over the rows of x, which then stand in for t.

    References:
        Stock et al., Neural Computation 2018.

    Example:
        With almost no penalty, the second step changes nothing at the training targets.

        >>> t = np.array([[0.0], [1.0], [2.0]])
        >>> both = mtp.fit(mtp.TwoStepRidge(t_alpha=1e-4), x, y, t=t)
        >>> first = mtp.fit(mtp.KernelRidge(), x, y)
        >>> np.allclose(mtp.predict(both, x), mtp.predict(first, x), atol=0.01)
        True
    """

    x_kernel: Kernel = kernels.RBF()
    t_kernel: Kernel | None = None
    x_alpha: float | Array = number(1.0, above=0)
    t_alpha: float | Array | None = number(None, above=0)
    intercept: bool = static(True)
    symmetric: bool = static(False)
    path_fields = ("x_alpha", "t_alpha")

    def __post_init__(self) -> None:
        check_kernels(self)
        if self.symmetric and self.t_alpha is not None:
            raise ValueError("TwoStepRidge: with symmetric=True, x_alpha serves both sides.")

    def path_point(self) -> Array:
        return jnp.array([self.x_alpha, self.x_alpha if self.t_alpha is None else self.t_alpha])

    def has_leave_one_out(self, weight: Array, setting: str) -> bool:
        return weight.shape[1] == 1

    def _factored(self, grid: Grid, alphas: Array) -> tuple[tuple[Side, Side], tuple[Basis, Basis]]:
        rows, targets = grid.sides(self.x_kernel, self.t_kernel, centered=self.intercept)
        left = rows.basis(alphas[0])
        right = left if self.symmetric else targets.basis(alphas[1])
        return (rows, targets), (left, right)

    def fit(self, x: Sides, y: Array, weight: Array, key: Key) -> GaussianModel:
        """Apply each step in the eigenbasis of its kernel matrix, or the first by Cholesky.

        Conjugate gradients first fill in any cells that are unmeasured or of low weight.
        """
        grid, alphas = Grid(self, x, y, weight), self.path_point()
        if weight.shape[1] == 1 and not (
            self.symmetric or isinstance(self.x_kernel, kernels.Linear)
        ):
            model = self._after_kernel_ridge(grid, y, weight)
        else:
            sides, bases = self._factored(grid, alphas)
            model = grid.model(sides, bases, *Steps(bases, alphas, self.intercept).solve(grid))
        return GaussianModel(model, PairEvidence(self, x, y, weight))

    def _after_kernel_ridge(self, grid: Grid, y: Array, weight: Array) -> PairModel:
        """Without holes the first step is solved only once, so it needs no eigenvectors."""
        x_alpha, t_alpha = self.path_point()
        _, targets = grid.sides(self.x_kernel, self.t_kernel, centered=self.intercept)
        ridge = KernelRidge(self.x_kernel, x_alpha, self.intercept)
        first = without_evidence(ridge.fit(grid.x.x, y - grid.mean, weight, None))
        step = Smoother(targets.basis(t_alpha), t_alpha, self.intercept)
        second = jnp.concatenate(step.coefficients(jnp.vstack([first.dual, first.level]).T))
        error = length(step.error(step.coefficients(grid.y.T)[0]))
        rows = Embedding(first.kernel, first.rows, None)
        return grid.model_of(rows, targets, step.basis, second.T, grid.checked(error, first.info))

    def variances(self, grid: Grid, new: Sides) -> tuple[Array, Callable[[str], Array]]:
        """As in `KroneckerRidge`. They are the product of the two steps' variances.

        A training target has the same factor in every row, so its noise accounts for that.
        """
        alphas = self.path_point()
        sides, bases = self._factored(grid, alphas)
        steps = Steps(bases, alphas, self.intercept)
        rows = _variance(sides[0], steps.rows, new.x, self.intercept)
        targets = jnp.ones((len(grid.x.t), 1))
        if new.t is not None:
            targets = _variance(sides[1], steps.targets, new.t, self.intercept)

        def held_out(setting: str) -> Array:
            step, side = (steps.rows, sides[0]) if setting == "row" else (steps.targets, sides[1])
            slack = jnp.maximum(step.one_minus_leverage(), 1e-12)
            found = 1 + typical_weight(side.weight) * safe_divide(1 / slack - 1, side.weight)
            return found if setting == "row" else found.T

        return product(rows, jnp.ones((1, 1)), targets, new.pairs), held_out

    def held_out_path(
        self, x: Sides, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        """`alphas` is (k, 2), a row for each `x_alpha` and `t_alpha`; or (k,), for both at once."""
        alphas = jnp.broadcast_to(alphas.reshape(len(alphas), -1), (len(alphas), 2))
        grid = Grid(self, x, y, weight if train is None else weight * train.reshape(len(train), -1))
        sides, bases = self._factored(grid, alphas.min(0))

        def at(alphas: Array) -> tuple[Array, Info]:
            steps = Steps(bases, alphas, self.intercept)
            if train is None:
                return steps.left_out(grid, sides, setting)
            return grid.fitted(sides, bases, *steps.solve(grid))

        return map_batches(at, alphas)


def _variance(side: Side, step: Smoother, x: Array, intercept: bool) -> Array:
    """(n, 1) the variance of one step at new items, in units of its noise."""
    basis, alpha = step.basis, step.alpha
    if side.kernel is None:
        q = feature_variance(basis, alpha, x - side.anchor) + intercept / side.weight.sum()
        return 1 + typical_weight(side.weight) * q
    coordinates, own = readings(side, basis, x)
    q = jnp.maximum(own - diagonal(lambda s: 1 / (s + alpha), coordinates, basis.spectrum), 0)
    if intercept:
        constant = basis.columns.T @ basis.root
        of_ones = filtered(lambda s: 1 / (s + alpha), constant, basis.spectrum)
        q += jnp.square(1 - coordinates @ of_ones) / (constant * of_ones).sum()
    return 1 + typical_weight(side.weight) * q / alpha


class Steps:
    """The smoothers H, of the rows, and J, of the targets."""

    def __init__(self, bases: tuple[Basis, Basis], alphas: Array, intercept: bool) -> None:
        self.rows, self.targets = (Smoother(bases[i], alphas[i], intercept) for i in (0, 1))

    def residual(self, y: Array) -> Array:
        """y − H y J, without the subtraction."""
        first = self.rows.residual(y)
        return first + self.targets.residual((y - first).T).T

    def one_minus_leverage(self) -> Array:
        """1 − H_ii J_jj."""
        a, b = self.rows.one_minus_leverage(), self.targets.one_minus_leverage().T
        return a + b - a * b

    def errors(self, y: Array) -> list[Array]:
        """The estimated length of the error that each of the two steps leaves in the fit of y."""
        steps = (self.rows, y), (self.targets, y.T)
        return [length(step.error(step.coefficients(values)[0])) for step, values in steps]

    def solve(self, grid: Grid) -> tuple[Array, Info]:
        """The coefficients, with the intercepts in the last row and column."""

        def filled() -> tuple[Array, Info]:
            # The y* = w y + (1 − w) H y* J, as a symmetric system in (y* − y) / √(1 − w).
            free = safe_sqrt(jnp.maximum(1 - grid.uneven, 0)) * grid.live
            held = 1 - jnp.square(free)
            diagonal = held + (1 - held) * jnp.maximum(self.one_minus_leverage(), 1e-12)
            moved, info = solve_symmetric(
                lambda u: held * u + free * self.residual(free * u),
                -free * self.residual(grid.y),
                lambda residual: residual / diagonal,
            )
            return grid.y + free * moved, info_of(info)

        y, info = grid.if_even(lambda: (grid.y, info_of(report(jnp.zeros(2)))), filled)
        first = jnp.concatenate(self.rows.coefficients(y))
        second = jnp.concatenate(self.targets.coefficients(first.T))
        return second.T, grid.checked(sum(self.errors(y), jnp.zeros(())), info)

    def left_out(self, grid: Grid, sides: tuple[Side, Side], setting: str) -> tuple[Array, Info]:
        y, rows, targets = grid.y, self.rows, self.targets
        if grid.symmetric:
            fit = self._left_out_of_network(y, setting)
        elif setting == "cell":
            fit = y - safe_divide(self.residual(y), self.one_minus_leverage())
        else:
            # Each step holds out its own side only if the setting asks for that.
            across_rows = (y - rows.residual(y) if setting == "target" else rows.left_out(y)).T
            if setting == "row":
                fit = (across_rows - targets.residual(across_rows)).T
            else:
                fit = targets.left_out(across_rows).T
        row_error, target_error = self.errors(y)
        if setting != "target":
            row_error *= rows.magnification(sides[0].raw, y)
        if setting != "row":
            target_error *= targets.magnification(sides[1].raw, y.T)
        error = row_error + target_error
        for step, settings in (rows, ("row", "both")), (targets, ("target", "both")):
            if setting in settings:
                error += grid.unit * step.left_out_error(step.basis.root > 0)
        return grid.restored(fit), grid.checked(error, grid.evenness())

    def _left_out_of_network(self, y: Array, setting: str) -> Array:
        """With P = I − H, a set S of objects is predicted by the rows of (I − P_SS⁻¹ P)_S."""
        p, on_diagonal = self.rows.residual(jnp.eye(len(y))), jnp.eye(len(y), dtype=bool)
        p_diagonal = jnp.diagonal(p)[:, None]
        if setting == "cell":
            return y - safe_divide(
                self.residual(y), self.one_minus_leverage() - jnp.where(on_diagonal, 0, p * p)
            )
        z = self.rows.left_out(y)
        zp = z @ p
        shift = safe_divide(jnp.diagonal(zp)[:, None], p_diagonal)
        one_new = jnp.where(on_diagonal, z - shift, z - zp + shift * p)
        if setting != "both":
            return one_new if setting == "row" else one_new.T
        # P_SS⁻¹ = [[a, b], [b, c]] for S = {i, j}.
        ratio = safe_divide(p, p_diagonal.T)
        a = safe_divide(jnp.ones(()), jnp.where(on_diagonal, 1, p_diagonal - ratio * p))
        b, c = -a * ratio, a.T
        py = p @ y
        pyp = py @ p
        py_diagonal, pyp_diagonal = jnp.diagonal(py)[:, None], jnp.diagonal(pyp)[:, None]
        linear = a * py + b * (py_diagonal + py_diagonal.T) + c * py.T
        quadratic = b * (a * pyp_diagonal + c * pyp_diagonal.T) + (a * c + b * b) * pyp
        return jnp.where(on_diagonal, one_new, y - linear + quadratic)
