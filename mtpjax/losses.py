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
from mtpjax.core.values import is_value, number, static, value
from mtpjax.inputs.arrays import positive
from mtpjax.metrics.cells import aligned
from mtpjax.numerics.moments import row_weight, safe_sqrt
from mtpjax.runtime.precision import precise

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
    """Σ (y − ŷ)², whose best prediction is the mean."""

    by_cell = convex = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return jnp.square(y - y_hat).sum()


@value
class Huber:
    """Σ ½ r² where the residual |r| is at most `threshold`, and linear beyond."""

    threshold: float | Array = number(1.0, above=0)
    by_cell = convex = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        residual = y - y_hat
        capped = jnp.clip(residual, -self.threshold, self.threshold)
        return (capped * (residual - capped / 2)).sum()


@value
class LogLoss:
    """The cross-entropy of labels y in {0, 1}, where ŷ is the log-odds."""

    by_cell = convex = takes_logits = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return (y * jax.nn.softplus(-y_hat) + (1 - y) * jax.nn.softplus(y_hat)).sum()


@value
class Correntropy:
    """Σ 1 − exp(−(y − ŷ)² / width²), which ignores distant points and so seeks a mode."""

    width: float | Array = number(1.0, above=0)
    by_cell = True

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return -jnp.expm1(-jnp.square(jnp.clip((y - y_hat) / self.width, -20, 20))).sum()

    def blurred(self, amount: Array) -> "Correntropy":
        return Correntropy(self.width + 3 * amount.max())


@value
class SoftUCF:
    """sigmoid((‖(y − ŷ) / scale‖₂ − delta / 2) / temperature), which tends to UCF as it cools.

    `temperature` is in the units of `delta`, and is a twentieth of it by default. Training starts
    hotter and anneals to it.
    """

    delta: float | Array = number(1.0, above=0)
    scale: float | Array = number(1.0, above=0, each=True)
    temperature: float | Array | None = number(None, above=0)

    @property
    def _temperature(self) -> float | Array:
        return self.delta / 20 if self.temperature is None else self.temperature

    def __call__(self, y: Array, y_hat: Array) -> Array:
        if jnp.shape(self.scale) not in ((), (1,), jnp.shape(y)):
            raise ValueError(
                f"SoftUCF: scale has shape {jnp.shape(self.scale)}, but y has {jnp.size(y)} "
                "targets here. As the loss of a chain's links, it takes one number."
            )
        residual = jnp.clip((y - y_hat) / self.scale, -1e15, 1e15)
        distance = safe_sqrt(jnp.square(residual).sum())
        return jax.nn.sigmoid((distance - self.delta / 2) / self._temperature)

    def blurred(self, amount: Array) -> "SoftUCF":
        hotter = self._temperature + jnp.linalg.norm(amount / self.scale)
        return dataclasses.replace(self, temperature=hotter)


@value
class Function:
    """A plain function as a loss. The numbers bound by `functools.partial` are its leaves."""

    function: Loss = static()
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, y: Array, y_hat: Array) -> Array:
        return self.function(y, y_hat, **self.numbers)


def as_loss(loss: Any) -> Loss:
    """A loss as a value, so that new numbers in it do not compile again."""
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss must be a loss, such as losses.Squared(), or a function; got {loss!r}."
        )
    if is_value(loss):
        return loss
    if isinstance(loss, functools.partial) and not loss.args:
        given = loss.keywords.values()
        if not any(isinstance(a, bool | str) or a is None or callable(a) for a in given):
            return Function(loss.func, dict(loss.keywords))
    return Function(loss)


def total_loss(loss: Any, y: Array, y_hat: Array, weight: Array) -> Array:
    """The weighted sum of a loss over the rows of (n, L) arrays, for weight (n, 1) or (n, L)."""
    # An unmeasured cell arrives with no residual, and the choice stops any gradient from it.
    fixed = lax.stop_gradient(jnp.nan_to_num(y_hat))
    y, y_hat = jnp.where(weight > 0, y, fixed), jnp.where(weight > 0, y_hat, fixed)
    if traits(loss).by_cell:
        values = jax.vmap(jax.vmap(loss))(y[..., None], y_hat[..., None])
    else:
        values, weight = jax.vmap(loss)(y, y_hat)[:, None], row_weight(weight)
    if values.ndim != 2:
        raise ValueError(f"A loss must give one number for a row; got shape {values.shape[2:]}.")
    return (weight * jnp.where(weight > 0, values, 0)).sum()


def check_data(loss: Any, y: Array, weight: Array) -> Info:
    """Whether the targets and weights are of the kind that the loss is defined for."""
    checks = {}
    if not traits(loss).by_cell:
        advice = "This loss does not split by cell, so it takes row weights only: pass weight (n,)."
        checks[advice] = jnp.all((weight == 0) | (weight == row_weight(weight)))
    if traits(loss).takes_logits:
        checks["Labels in y must be 0 or 1."] = jnp.all((y == 0) | (y == 1) | (weight == 0))
    return Info(checks)


def mean_loss(loss: Any, y: Any, y_hat: Any, *, weight: Any = None) -> Array:
    """The mean of a loss over the rows that have a measured target."""
    return _mean_loss(as_loss(loss), *aligned(y, y_hat, weight))


@jax.jit
@precise
def _mean_loss(loss: Any, y: Array, y_hat: Array, weight: Array) -> Array:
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
    """The mean of `SoftUCF` over the rows.

    >>> round(float(soft_ucf([[0, 0], [0, 0]], [[0.3, 0.3], [0.4, 0.4]], temperature=1e-3)), 3)
    0.5
    """
    return mean_loss(SoftUCF(positive(delta, "delta"), scale, temperature), y, y_hat, weight=weight)
