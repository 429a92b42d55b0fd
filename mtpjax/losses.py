"""Losses: `loss(y, y_hat)` maps one row's truth and prediction, both (L,), to a number.

Any such function works. The library maps it over the rows, weights it and sums it; see
docs/losses.md for the optional traits.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import traits
from mtpjax.core.info import Info
from mtpjax.core.names import matched, unlabelled
from mtpjax.core.values import is_value, number, static, value
from mtpjax.inputs.arrays import positive
from mtpjax.metrics.cells import lined_up
from mtpjax.numerics.moments import row_weight, safe_sqrt
from mtpjax.runtime.precision import cast, precise

__all__ = [
    "Correntropy",
    "Function",
    "Huber",
    "LogLoss",
    "SoftUCF",
    "Squared",
    "mean_loss",
    "soft_ucf",
]

Loss = Callable[[Array, Array], Array]


@value
class Squared:
    """Σ (y − ŷ)², whose best prediction is the mean.

    Example:
        >>> float(Squared()(jnp.zeros(2), jnp.array([1.0, 2.0])))
        5.0
    """

    by_cell = convex = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return jnp.square(y - y_hat).sum()


@value
class Huber:
    """Σ ½ r² for small residuals r = y − ŷ, and linear in |r| for large ones.

    Args:
        threshold: The |r| beyond which the loss is linear, in the units of y.

    Example:
        >>> float(Huber(1.0)(jnp.zeros(2), jnp.array([1.0, 10.0])))  # 0.5 + 9.5
        10.0
    """

    threshold: float | Array = number(1.0, above=0)
    by_cell = convex = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        residual = y - y_hat
        capped = jnp.clip(residual, -self.threshold, self.threshold)
        return (capped * (residual - capped / 2)).sum()


@value
class LogLoss:
    """The cross-entropy of labels y in {0, 1}, where ŷ is the log-odds.

    Example:
        >>> round(float(LogLoss()(jnp.ones(1), jnp.zeros(1))), 3)  # log 2
        0.693
    """

    by_cell = convex = takes_logits = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return (y * jax.nn.softplus(-y_hat) + (1 - y) * jax.nn.softplus(y_hat)).sum()


@value
class Correntropy:
    """Σ 1 − exp(−(y − ŷ)² / width²), which ignores distant points and so seeks a mode.

    Args:
        width: The residual at which the loss levels off, in the units of y.

    Example:
        >>> float(Correntropy()(jnp.zeros(2), jnp.array([0.0, 1000.0])))
        1.0
    """

    width: float | Array = number(1.0, above=0)
    by_cell = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        residual = jnp.clip((y - y_hat) / self.width, -20, 20)
        return -jnp.expm1(-jnp.square(residual)).sum()

    def blurred(self, amount: Array) -> "Correntropy":
        return Correntropy(self.width + 3 * amount.max())


@value
class SoftUCF:
    """sigmoid((‖(y − ŷ) / scale‖₂ − delta / 2) / temperature), which tends to UCF as it cools.

    Args:
        delta: The diameter of the ball around y within which a prediction is right.
        scale: The unit of distance: a number, or (L,) one for each target.
        temperature: How soft the ball's edge is, in the units of `delta`; by default a twentieth of
            it. Training starts hotter and anneals to it.

    Example:
        >>> float(SoftUCF(delta=10.0)(jnp.zeros(2), jnp.array([3.0, 4.0])))  # on the edge
        0.5
    """

    delta: float | Array = number(1.0, above=0)
    scale: float | Array = number(1.0, above=0, each=True)
    temperature: float | Array | None = number(None, above=0)

    @property
    def _temperature(self) -> float | Array:
        return self.delta / 20 if self.temperature is None else self.temperature

    def __call__(self, y: Array, y_hat: Array) -> Array:
        scale = unlabelled(self.scale)
        if jnp.shape(scale) not in ((), (1,), jnp.shape(y)):
            raise ValueError(
                f"SoftUCF: scale has shape {jnp.shape(scale)}, but y has {jnp.size(y)} "
                "targets here. As the loss of a chain's links, it takes one number."
            )
        residual = jnp.clip((y - y_hat) / scale, -1e15, 1e15)
        distance = safe_sqrt(jnp.square(residual).sum())
        return jax.nn.sigmoid((distance - self.delta / 2) / self._temperature)

    def blurred(self, amount: Array) -> "SoftUCF":
        hotter = self._temperature + jnp.linalg.norm(amount / unlabelled(self.scale))
        return dataclasses.replace(self, temperature=hotter)


@value
class Function:
    """A plain function as a loss. A learner wraps a function or a `functools.partial` in one.

    Args:
        function: `function(y, y_hat, **numbers)`, from two rows (L,) to a number.
        numbers: Its keyword arguments, such as those bound by `functools.partial`. They are leaves,
            so new values do not compile again.

    Example:
        >>> def power(y, y_hat, p):
        ...     return (jnp.abs(y - y_hat) ** p).sum()
        >>> float(Function(power, {"p": 3})(jnp.zeros(1), jnp.array([2.0])))
        8.0
    """

    function: Loss = static()
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return self.function(y, y_hat, **self.numbers)


def is_of_residuals(loss: Loss) -> bool:
    """Whether the loss is known to depend on y − ŷ alone."""
    return isinstance(loss, Squared | Huber | Correntropy | SoftUCF)


def as_loss(loss: Any) -> Loss:
    """A loss as a value, so that new numbers in it do not compile again."""
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss must be a loss, such as losses.Squared(), or a function; got {loss!r}."
        )
    if is_value(loss):
        return loss
    if isinstance(loss, functools.partial) and not loss.args:
        has_static_argument = any(
            isinstance(argument, bool | str) or argument is None or callable(argument)
            for argument in loss.keywords.values()
        )
        if not has_static_argument:
            return Function(loss.func, dict(loss.keywords))
    return Function(loss)


def total_loss(loss: Loss, y: Array, y_hat: Array, weight: Array) -> Array:
    """The weighted sum of a loss over the rows of (n, L) arrays, for weight (n, 1) or (n, L)."""
    # At an unmeasured cell both arguments get the same constant: no residual, and no gradient.
    fixed = lax.stop_gradient(jnp.nan_to_num(y_hat))
    y, y_hat = jnp.where(weight > 0, y, fixed), jnp.where(weight > 0, y_hat, fixed)
    if traits(loss).by_cell:
        values = jax.vmap(jax.vmap(loss))(y[..., None], y_hat[..., None])
    else:
        values, weight = jax.vmap(loss)(y, y_hat)[:, None], row_weight(weight)
    if values.ndim != 2:
        raise ValueError(f"A loss must give one number for a row; got shape {values.shape[2:]}.")
    return (weight * jnp.where(weight > 0, values, 0)).sum()


def check_data(loss: Loss, y: Array, weight: Array) -> Info:
    """Whether the targets and weights are of the kind that the loss is defined for."""
    checks = {}
    if not traits(loss).by_cell:
        advice = "This loss does not split by cell, so it takes row weights only: pass weight (n,)."
        checks[advice] = jnp.all((weight == 0) | (weight == row_weight(weight)))
    if traits(loss).takes_logits:
        checks["Labels in y must be 0 or 1."] = jnp.all((y == 0) | (y == 1) | (weight == 0))
    return Info(checks)


def mean_loss(loss: Loss, y: Any, y_hat: Any, *, weight: Any = None) -> Array:
    """The mean of a loss over the rows that have a measured target.

    Args:
        loss: A loss from this module, or a function `loss(y, y_hat)` of two rows (L,).
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar.

    Example:
        >>> float(mean_loss(Squared(), [[0, 0], [0, np.nan]], [[1, 1], [2, 50]]))
        3.0
    """
    loss, cells = as_loss(loss), lined_up(y, y_hat, weight)
    cells = cells.recentred()[0] if is_of_residuals(loss) else cells
    return _mean_loss(matched(loss, cells.names), *cells.cast())


@jax.jit
@precise
def _mean_loss(loss: Loss, y: Array, y_hat: Array, weight: Array) -> Array:
    weight = jnp.where(jnp.isnan(y), 0, weight)
    return total_loss(loss, jnp.nan_to_num(y), y_hat, weight) / row_weight(weight).sum()


def soft_ucf(
    y: Any,
    y_hat: Any,
    delta: Any = 1.0,
    temperature: Any = None,
    scale: Any = 1.0,
    *,
    weight: Any = None,
) -> Array:
    """The mean of `SoftUCF` over the rows: a form of `metrics.ucf` that has a gradient.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        delta: The diameter of the ball around y within which a prediction is right.
        temperature: How soft the ball's edge is; by default a twentieth of `delta`.
        scale: The unit of distance: a number, or (L,) one for each target.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> y_hat = [[0.3, 0.3], [0.4, 0.4]]
        >>> round(float(soft_ucf([[0, 0], [0, 0]], y_hat, temperature=1e-3)), 3)
        0.5
    """
    loss = SoftUCF(cast(positive(delta, "delta")), scale, temperature)
    return mean_loss(loss, y, y_hat, weight=weight)
