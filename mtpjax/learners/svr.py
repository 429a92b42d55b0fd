"""Support vector regression."""

import jax.numpy as jnp
from jax import Array, lax

from mtpjax import kernels
from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.core.protocols import Kernel, Key, ShiftEquivariant
from mtpjax.core.values import number, value
from mtpjax.learners.kernel_ridge import KernelModel, training_kernel
from mtpjax.numerics.moments import row_weight, weighted_mean, weighted_moments
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.numerics.smo import solve_svr
from mtpjax.numerics.smoother import TOLERANCE
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import USE_X64

_UNSOLVED = (
    "SVR did not converge to 1e-3 of the targets' spread. Wrap it in Standardized, lower c, or "
    f"{USE_X64} (x64)."
)


@value
class CenteredLinear:
    """The linear kernel about the training mean, which an intercept makes equivalent."""

    center: Array

    def __call__(self, a: Array, b: Array) -> Array:
        return kernels.Linear()(a - self.center, b - self.center)


@value
class SVR(ShiftEquivariant):
    """Support vector regression, for each target on its own.

    It minimises c Σ weight max(|y − f(x) − b| − epsilon, 0) + ½ ‖f‖². The model predicts
    kernel(x, rows) dual + level, and shows `rows` (n, p), `dual` (n, L) and `level` (L,). The
    support vectors of a target are the rows whose `dual` is not 0.

    Args:
        kernel: A kernel from `mtpjax.kernels`.
        c: The weight of the errors against the penalty, a number above 0.
        epsilon: The largest error that costs nothing, in the units of y.

    References:
        Fan, Chen and Lin, JMLR 2005, for the solver.

    Example:
        >>> model = mtp.fit(mtp.SVR(c=0.5), x, y)
        >>> model.dual.shape, round(float(abs(model.dual).max()), 3)  # c bounds the dual
        ((60, 3), 0.5)
    """

    kernel: Kernel = kernels.RBF()
    c: float | Array = number(1.0, above=0)
    epsilon: float | Array = number(0.1, least=0)

    def __post_init__(self) -> None:
        kernels.check_kernel(self.kernel, "SVR: kernel")

    @property
    def shift_invariant(self) -> bool:
        linear = isinstance(self.kernel, kernels.Linear)
        return linear or traits(self.kernel).shift_invariant

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> KernelModel:
        """Standardise each target, and solve its dual by sequential minimal optimisation."""
        kernel = self.kernel
        if isinstance(kernel, kernels.Linear):
            kernel = CenteredLinear(weighted_mean(x, row_weight(weight)))
        kernel, rows, matrix = training_kernel(kernel, x, weight)
        _, spread = lax.stop_gradient(weighted_moments(y, weight))
        units = jnp.where(spread > 0, spread, 1)

        def of_target(target: tuple[Array, Array, Array]) -> tuple[Array, ...]:
            y, weight, unit = target
            # Outliers inflate the mean and the spread, but hardly move the fit.
            shares = jnp.array([[0.25], [0.5], [0.75]])
            quartiles = weighted_quantiles(y[None, :, None], weight[None], shares)
            low, median, high = lax.stop_gradient(quartiles.ravel())
            scaled = (a / unit for a in (y - median, self.c * weight, self.epsilon, high - low))
            dual, bias, error, steps = solve_svr(matrix, *scaled)
            return dual * unit, median + bias * unit, error, steps

        each = y.T, jnp.broadcast_to(weight, y.shape).T, units
        dual, level, error, steps = map_batches(of_target, each)
        info = Info({_UNSOLVED: error.max() <= TOLERANCE}, steps.max(), error.max())
        return KernelModel(kernel, rows, dual.T, level, info)
