"""Ridge regression under a sum of Kronecker kernels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import kernels
from mtpjax.core import linalg
from mtpjax.core.cells import Sides
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Kernel, Key, Pairwise
from mtpjax.core.values import number, static, value
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.learners.pairwise.evidence import PairEvidence
from mtpjax.learners.pairwise.grid import Grid, Side
from mtpjax.learners.pairwise.model import Embedding, PairModel, on_grid
from mtpjax.models.noise import GaussianModel
from mtpjax.numerics.iterative import solve_symmetric
from mtpjax.numerics.kernel_solve import positive_part
from mtpjax.numerics.moments import length, safe_divide, safe_sqrt


@value
class SumModel:
    """The sum of the predictions of its `terms`."""

    terms: tuple[PairModel, ...]
    info: Info

    def predict(self, x: Array | Sides) -> Array:
        return sum((term.predict(x) for term in self.terms[1:]), self.terms[0].predict(x))


@value
class KroneckerSum(Pairwise):
    """`KroneckerRidge` under the kernel Σ k(x, x′) g(t, t′), over the pairs (k, g) in `terms`.

    The terms share no eigenbasis, so the fit always iterates, and there is no closed form for
    leave-one-out. The model shows `terms`, a pairwise model for each, whose predictions it sums.

    Args:
        terms: A list of (x_kernel, t_kernel) pairs. For example, [(RBF(), RBF()), (RBF(),
            Constant()), (Constant(), RBF())] adds an effect of the row and one of the target to
            their interaction.
        alpha: The strength of the penalty, a number above 0.
        intercept: Whether to fit an unpenalised intercept, one number for all cells.
        symmetric: Whether y (n, n) is a network over the rows of x, which then stand in for t.

    Example:
        Two equal terms double the kernel, which is the same as halving alpha.

        >>> t, term = np.array([[0.0], [1.0], [2.0]]), (mtp.kernels.RBF(), mtp.kernels.RBF())
        >>> summed = mtp.fit(mtp.KroneckerSum([term, term], alpha=2.0), x, y, t=t)
        >>> single = mtp.fit(mtp.KroneckerRidge(*term, alpha=1.0), x, y, t=t)
        >>> np.allclose(mtp.predict(summed, x), mtp.predict(single, x), atol=1e-3)
        True
    """

    terms: Any
    alpha: float | Array = number(1.0, above=0)
    intercept: bool = static(True)
    symmetric: bool = static(False)

    def __post_init__(self) -> None:
        listed = isinstance(self.terms, list | tuple) and len(self.terms) > 0
        if not listed or not all(isinstance(a, list | tuple) and len(a) == 2 for a in self.terms):
            raise TypeError("KroneckerSum: terms must be a list of (x_kernel, t_kernel) pairs.")
        object.__setattr__(self, "terms", tuple(map(tuple, self.terms)))
        for kernel in sum(self.terms, ()):
            kernels.check_kernel(kernel, "KroneckerSum: each half of a term")

    @property
    def x_kernel(self) -> Kernel:
        """The sum of the kernels that read x, whose traits decide how x is checked."""
        return self._all_of(0, 1) if self.symmetric else self._all_of(0)

    @property
    def t_kernel(self) -> Kernel:
        return self._all_of(1)

    def _all_of(self, *halves: int) -> Kernel:
        return functools.reduce(kernels.Sum, [term[i] for term in self.terms for i in halves])

    def fit(self, x: Sides, y: Array, weight: Array, key: Key) -> GaussianModel:
        """Solve for the (n, L) dual coefficients by preconditioned conjugate gradients."""
        grid = Grid(self, x, y, weight)
        rows = [_Factor(k, x.x, grid.row_weight, "x") for k, _ in self.terms]
        targets = [_Factor(g, x.t, grid.target_weight, "t") for _, g in self.terms]
        terms, root = list(zip(rows, targets, strict=True)), safe_sqrt(grid.uneven)

        def matvec(u: Array) -> Array:
            products = (on_grid(k.scaled, root * u, g.scaled) for k, g in terms)
            return self.alpha * u + root * sum(products)

        # The preconditioner is the system's diagonal in the eigenbases of the summed kernels.
        (u, s), (v, r) = _shared_basis(rows), _shared_basis(targets)
        diagonal = self.alpha + grid.uneven.sum() / grid.live.sum() * s.T @ r

        def precondition(residual: Array) -> Array:
            return (root > 0) * on_grid(u, on_grid(u.T, residual, v.T) / diagonal, v)

        # The intercept follows from a second solve, for a constant y.
        rhs = root * jnp.stack([grid.y, grid.ones][: 1 + self.intercept])
        solved, info = lax.map(lambda one: solve_symmetric(matvec, one, precondition), rhs)
        sums = (rhs[-1] * solved).sum((1, 2))
        level = safe_divide(sums[0], sums[-1]) * self.intercept
        solution = solved[0] - level * solved[-1]
        # What is left of the system is as large as the rounding in a prediction.
        residual = rhs[0] - level * rhs[-1] - matvec(solution)
        error = length(residual)
        dual = grid.ones * root * solution
        level_per_term = (grid.mean + level) / len(terms)

        def model(k: _Factor, g: _Factor) -> PairModel:
            coef = g.kept(k.kept(dual).T).T
            coef = jnp.pad(coef, (0, 1)).at[-1, -1].set(level_per_term)
            return PairModel(k.embedding, g.embedding, g.embedding.of_raw(g.raw), coef, info_of())

        summed = SumModel(tuple(model(*term) for term in terms), grid.checked(error, info))
        return GaussianModel(summed, PairEvidence(self, x, y, weight))

    def variances(self, grid: Grid, new: Sides) -> tuple[Array, Callable[[str], Array]]:
        """As in `KroneckerRidge`. A sum has no closed form, so every cell counts as typical."""
        return jnp.ones((1, 1)), lambda setting: jnp.ones(())


class _Factor:
    """One half of a term, as a positive semi-definite matrix."""

    def __init__(self, kernel: Kernel, x: Array, weight: Array, name: str) -> None:
        side = Side(kernels.Product(kernels.Constant(), kernel), x, weight, name, False)
        matrix, self.raw, self.dropped = side.matrix, side.raw, None
        if is_precomputed(kernel):
            matrix, self.dropped = positive_part(matrix, weight)
        self.scaled = safe_sqrt(weight) * matrix * safe_sqrt(weight).T
        self.embedding = Embedding(side.kernel, side.anchor, None)

    def kept(self, dual: Array) -> Array:
        """`dual` without its part in the negative directions of a precomputed matrix."""
        return dual if self.dropped is None else dual - self.dropped @ dual


def _shared_basis(factors: list[_Factor]) -> tuple[Array, Array]:
    """Eigenvectors of the factors' sum, and each factor's diagonal in them."""
    matrices = lax.stop_gradient(jnp.stack([factor.scaled for factor in factors]))
    vectors = linalg.eigh(matrices.sum(0))[1]
    return vectors, jax.nn.relu((vectors * (matrices @ vectors)).sum(1))
