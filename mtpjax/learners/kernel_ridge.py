"""Kernel ridge regression, and the kernel expansion that it shares with `SVR`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import kernels
from mtpjax.core import linalg
from mtpjax.core.batching import by_weight_column, everywhere
from mtpjax.core.info import Info
from mtpjax.core.inputs import USE_X64
from mtpjax.core.linalg import cho_solve
from mtpjax.core.protocols import Kernel, Key, is_precomputed
from mtpjax.core.values import number, parts, static, value
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.shortcuts import AlphaPath, path_weight
from mtpjax.numerics.basis import Basis, kernel_basis
from mtpjax.numerics.moments import row_weight, safe_divide, safe_sqrt
from mtpjax.numerics.smoother import TOLERANCE, block_path, level_and_spread, ridge_path
from mtpjax.numerics.spectral import negative_part, negligible

MOST_KERNEL_ROWS = 30_000
_INACCURATE = (
    "KernelRidge could not be solved to 1e-3 of the targets' spread. Raise alpha, check that the "
    f"kernel is positive semi-definite, or {USE_X64} (x64)."
)


@value
class KernelModel:
    """ŷ = kernel(x, rows) dual + level."""

    kernel: Kernel
    rows: Array  # (n, p) the training rows; (n, 0) under a precomputed kernel
    dual: Array  # (n, L)
    level: Array  # (L,)
    info: Info

    def predict(self, x: Array) -> Array:
        return self.kernel(x, self.rows) @ self.dual + self.level


def training_kernel(kernel: Kernel, x: Array, weight: Array) -> tuple[Kernel, Array, Array]:
    """The kernel with its widths set, the rows that a model must keep, and their kernel matrix."""
    if len(x) > MOST_KERNEL_ROWS:
        raise ValueError(
            f"x has {len(x):,} rows, and exact kernel methods stop at {MOST_KERNEL_ROWS:,}. "
            "Use Projected(Ridge(), Nystrom(kernel)), or a Forest."
        )
    kernel = kernels.adapted(kernel, x, row_weight(weight))
    if not is_precomputed(kernel):
        return kernel, x, kernel(x, x)
    matrix = kernel(x, x)
    return kernel, x[:, :0], (matrix + matrix.T) / 2


@value
class KernelRidge(AlphaPath):
    """Minimise Σ weight (y − f(x) − b)² + alpha ‖f‖² over the kernel's functions f.

    A precomputed matrix is symmetrised, and its negative directions are dropped.
    """

    kernel: Kernel = kernels.RBF()
    alpha: float | Array = number(1.0, least=0)
    intercept: bool = static(True)

    def __post_init__(self) -> None:
        kernels.check_kernel(self.kernel, "KernelRidge: kernel")

    @property
    def shift_invariant(self) -> bool:
        linear = isinstance(self.kernel, kernels.Linear) and self.intercept
        return linear or getattr(self.kernel, "shift_invariant", False)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        if isinstance(self.kernel, kernels.Linear):  # its Gram matrix would lose half the digits
            return Ridge(self.alpha, self.intercept).fit(x, y, weight, key)
        kernel, rows, matrix = training_kernel(self.kernel, x, weight)

        def solve(y: Array, weight: Array) -> tuple[Array, Array, Array]:
            problem = y, weight, jnp.asarray(self.alpha), self.intercept
            if not is_precomputed(kernel):
                return kernel_ridge(matrix, *problem)
            positive, dropped = positive_part(matrix, weight)
            dual, level, error = kernel_ridge(positive, *problem)
            return dual - dropped @ dual, level, error

        dual, level, error = by_weight_column(solve, y, weight)
        info = Info({_INACCURATE: (error <= TOLERANCE).all()}, residual=error.max())
        return KernelModel(kernel, rows, dual, level, info)

    def held_out_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        if isinstance(self.kernel, kernels.Linear):
            linear = Ridge(intercept=self.intercept)
            return linear.held_out_path(x, y, weight, alphas, train, setting)
        weight = path_weight(self, weight, train, setting)
        matrix = training_kernel(self.kernel, x, weight)[2]
        raw = held_out_kernel(self.kernel, x, matrix, row_weight(weight))

        def factor(weight: Array) -> tuple[Basis, Array]:
            return kernel_basis(matrix, weight, alphas.min()), raw

        return ridge_path(factor, y, weight, alphas, self.intercept, train is None)

    def fold_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, test: Array, most: int
    ) -> tuple[Array, Info] | None:
        """`held_out_path` over folds (k, n) of at most `most` rows, from one factorisation in all.

        None where the kernel itself would depend on the fold, or the folds are too large to gain.
        """
        adapts = any(getattr(part, "gamma", 0) is None for part in parts(self.kernel))
        if adapts or is_precomputed(self) or isinstance(self.kernel, kernels.Linear):
            return None
        if len(alphas) * most**2 > 4 * len(x) ** 2:
            return None
        matrix = training_kernel(self.kernel, x, weight)[2]
        rows = jax.vmap(lambda fold: jnp.flatnonzero(fold, size=most, fill_value=len(x)))(test)

        def factor(weight: Array) -> Basis:
            return kernel_basis(matrix, weight, alphas.min())

        return block_path(factor, y, weight, alphas, self.intercept, rows)


def held_out_kernel(kernel: Kernel, x: Array, matrix: Array, weight: Array) -> Array:
    """The training matrix, with the rows of weight 0 as a prediction would read them."""
    return jnp.where(weight > 0, matrix, kernel(x, x)) if is_precomputed(kernel) else matrix


def positive_part(matrix: Array, weight: Array) -> tuple[Array, Array]:
    """The matrix less its negative directions under weight (n, 1), and the projection on them."""
    root = safe_sqrt(weight)
    scaled = root * matrix * root.T
    # Cholesky, at a tenth of the cost of eigh, clears the matrices that need no repair.
    fixed = lax.stop_gradient(scaled)
    lifted = fixed + negligible(jnp.linalg.norm(fixed)) * jnp.eye(len(fixed))
    definite = jnp.isfinite(linalg.cholesky(lifted, symmetrize_input=False)[-1, -1])

    def repaired() -> tuple[Array, Array]:
        dropped = safe_divide(root * negative_part(scaled), root.T)
        return matrix - matrix @ dropped, dropped

    return lax.cond(everywhere(definite), lambda: (matrix, jnp.zeros_like(matrix)), repaired)


def kernel_ridge(
    matrix: Array, y: Array, weight: Array, alpha: Array, intercept: bool
) -> tuple[Array, Array, Array]:
    """The dual coefficients, the intercepts and each target's estimated error, for weight (n, 1).

    With D = √weight, the dual is D u, where (D K D + alpha I) u = D (y − b) and Σ dual = 0.
    """
    root = safe_sqrt(weight)
    level, size = level_and_spread(y, weight, intercept)
    system = root * matrix * root.T + jnp.diag(jnp.where(weight[:, 0] > 0, alpha, 1))
    factor = linalg.cholesky(lax.stop_gradient(system), symmetrize_input=False)
    sides = root * jnp.concatenate([y - level, jnp.ones_like(weight)], 1)
    solved = lax.custom_linear_solve(
        lambda u: system @ u, sides, lambda _, b: cho_solve((factor, True), b), symmetric=True
    )
    dual, ones = root * solved[:, :-1], root * solved[:, -1:]
    shift = safe_divide(dual.sum(0), ones.sum()) * intercept
    dual -= ones * shift
    # What is left of the system is as large as the rounding in a prediction.
    left = root * (y - level - shift - matrix @ dual) - alpha * safe_divide(dual, root)
    error = jnp.sqrt(safe_divide(jnp.square(lax.stop_gradient(left)).sum(0), weight.sum()))
    return dual, level + shift, lax.stop_gradient(safe_divide(error, size))
