"""Losses of a prediction: `loss(y, y_hat)`, of two rows (L,) in the units of y."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.kinds import Kinds, ReadsKinds, are_labels
from mtpjax.core.names import unlabelled
from mtpjax.core.values import is_value, number, static, value
from mtpjax.losses.by_kind import Categorical
from mtpjax.numerics.moments import safe_sqrt

Loss = Callable[..., Array]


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
class LogLoss(ReadsKinds):
    """The cross-entropy of labels y in {0, 1}, where ŷ is the log-odds.

    Where y has classes, it becomes `Categorical`.

    Example:
        >>> round(float(LogLoss()(jnp.ones(1), jnp.zeros(1))), 3)  # log 2
        0.693
    """

    by_cell = convex = takes_logits = True

    def for_kinds(self, kinds: Kinds) -> Any:
        return self if are_labels(kinds) else Categorical().for_kinds(kinds)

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
