"""Kernel ridge regression, and the kernel expansion that it shares with `SVR`."""

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax import kernels
from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.core.protocols import Kernel, Key, Predictor, ShiftEquivariant
from mtpjax.core.values import number, static, value
from mtpjax.kernels.functions import has_default_width
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.learners.evidence import KernelEvidence
from mtpjax.learners.ridge import Ridge
from mtpjax.learners.shortcuts import RidgePath, path_weight
from mtpjax.models.noise import GaussianModel
from mtpjax.numerics.basis import Basis, kernel_basis
from mtpjax.numerics.kernel_solve import kernel_ridge, kernel_ridge_left_out, positive_part
from mtpjax.numerics.moments import row_weight
from mtpjax.numerics.ridge_paths import block_path, ridge_path
from mtpjax.numerics.smoother import TOLERANCE
from mtpjax.runtime.branching import by_weight_column
from mtpjax.runtime.precision import USE_X64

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
class KernelRidge(RidgePath, ShiftEquivariant):
    """Minimise Σ weight (y − f(x) − b)² + alpha ‖f‖² over the kernel's functions f.

    The model predicts kernel(x, rows) dual + level, and shows `rows` (n, p), `dual` (n, L),
    `level` (L,) and the `kernel` with its widths set. Under `kernels.Linear` it is the model of
    `Ridge`, with `coef` and `intercept`. Any other kernel takes at most 30,000 rows.

    Args:
        kernel: A kernel from `mtpjax.kernels`. A precomputed matrix is symmetrised, and its
            negative directions are dropped.
        alpha: The strength of the penalty, at least 0: a number, or (L,) one for each target.
        intercept: Whether to fit the unpenalised b for each target.

    Example:
        The residual of a training row is alpha times its dual coefficient.

        >>> model = mtp.fit(mtp.KernelRidge(alpha=0.5), x, y)
        >>> np.allclose(y - mtp.predict(model, x), 0.5 * model.dual, atol=1e-3)
        True
    """

    kernel: Kernel = kernels.RBF()
    alpha: float | Array = number(1.0, least=0, each=True)
    intercept: bool = static(True)
    has_closer_leave_one_out = True

    def __post_init__(self) -> None:
        kernels.check_kernel(self.kernel, "KernelRidge: kernel")

    @property
    def shift_invariant(self) -> bool:
        linear = isinstance(self.kernel, kernels.Linear) and self.intercept
        return linear or traits(self.kernel).shift_invariant

    def is_equivariant(self) -> bool:
        return self.intercept

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        """Solve for the dual coefficients with a Cholesky factor of the regularised kernel matrix.

        Targets that have the same weights share one factorisation.
        """
        if isinstance(self.kernel, kernels.Linear):  # its Gram matrix would lose half the digits
            return Ridge(self.alpha, self.intercept).fit(x, y, weight, key)
        kernel, rows, matrix = training_kernel(self.kernel, x, weight)

        def solve(y: Array, weight: Array, alpha: Array) -> tuple[Array, Array, Array]:
            problem = y, weight, alpha, self.intercept
            if not is_precomputed(kernel):
                return kernel_ridge(matrix, *problem)
            positive, dropped = positive_part(matrix, weight)
            dual, level, error = kernel_ridge(positive, *problem)
            return dual - dropped @ dual, level, error

        dual, level, error = by_weight_column(solve, y, weight, self.alpha_for(y))
        info = Info({_INACCURATE: (error <= TOLERANCE).all()}, residual=error.max())
        kept = matrix if is_precomputed(kernel) else None
        evidence = KernelEvidence(weight, jnp.asarray(self.alpha, float), kept, self.intercept)
        return GaussianModel(
            KernelModel(kernel, rows, dual, level, info), evidence, allows_for_few=True
        )

    def leave_one_out(self, x: Array, y: Array, weight: Array, setting: str) -> tuple[Array, Info]:
        """From the Cholesky factor, which keeps one or two more digits than the path does."""
        if isinstance(self.kernel, kernels.Linear):
            return Ridge(self.alpha, self.intercept).leave_one_out(x, y, weight, setting)
        weight = path_weight(self, weight, None, setting)
        kernel, _, matrix = training_kernel(self.kernel, x, weight)
        raw = held_out_kernel(kernel, x, matrix, row_weight(weight))

        def solve(y: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
            positive, kernel_rows = matrix, raw
            if is_precomputed(kernel):
                positive, dropped = positive_part(matrix, weight)
                kernel_rows = raw - raw @ dropped
            return kernel_ridge_left_out(positive, kernel_rows, y, weight, alpha, self.intercept)

        predictions, error = by_weight_column(solve, y, weight, self.alpha_for(y))
        return predictions, Info({_INACCURATE: (error <= TOLERANCE).all()}, residual=error.max())

    def held_out_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        if isinstance(self.kernel, kernels.Linear):
            linear = Ridge(intercept=self.intercept)
            return linear.held_out_path(x, y, weight, alphas, train, setting)
        weight = path_weight(self, weight, train, setting)
        _, _, matrix = training_kernel(self.kernel, x, weight)
        raw = held_out_kernel(self.kernel, x, matrix, row_weight(weight))

        def factor(weight: Array) -> tuple[Basis, Array]:
            return kernel_basis(matrix, weight, alphas.min()), raw

        return ridge_path(factor, y, weight, alphas, self.intercept, train is None)

    def fold_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, test: Array, most: int
    ) -> tuple[Array, Info] | None:
        depends_on_the_fold = has_default_width(self.kernel) or is_precomputed(self)
        if depends_on_the_fold or isinstance(self.kernel, kernels.Linear):
            return None
        if len(alphas) * most**2 > 4 * len(x) ** 2:
            return None
        _, _, matrix = training_kernel(self.kernel, x, weight)
        rows = jax.vmap(lambda fold: jnp.flatnonzero(fold, size=most, fill_value=len(x)))(test)

        def factor(weight: Array) -> tuple[Basis, Array]:
            return kernel_basis(matrix, weight, alphas.min()), matrix

        return block_path(factor, y, weight, alphas, self.intercept, rows)


def held_out_kernel(kernel: Kernel, x: Array, matrix: Array, weight: Array) -> Array:
    """The training matrix, with the rows of weight 0 as a prediction would read them."""
    return jnp.where(weight > 0, matrix, kernel(x, x)) if is_precomputed(kernel) else matrix
