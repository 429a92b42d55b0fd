"""The record of how a fit went."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.values import is_traced, static, value


class FitError(RuntimeError):
    """A fit failed one of its checks, so its predictions could not be trusted.

    The message says which check failed and what to change. Under a JAX transformation nothing can
    be raised, and the model predicts NaN instead.

    Example:
        >>> mtp.fit(mtp.Logistic(), x, y)  # real numbers, not labels
        Traceback (most recent call last):
        mtpjax.core.info.FitError: y must hold labels of 0 or 1, ...
    """


@value
class Info:
    """Diagnostics of a fit. Any `Info` inside a model counts towards the whole model's.

    Args:
        checks: A dictionary from what to tell the user if a check fails, to whether it passed.
            It is kept as two tuples: the booleans in `checks`, and the messages in `advice`.
        iterations: The number of steps that the solver took.
        residual: The solver's last residual or estimated error.
        history: (steps,) the training loss, where a fit has one.
        advice: The messages, if `checks` is given as a tuple.

    Example:
        >>> info = mtp.Info({"Raise alpha.": jnp.array(False)})
        >>> bool(info.converged), info.advice
        (False, ('Raise alpha.',))
    """

    checks: Any
    iterations: Any = 0
    residual: Any = 0.0
    history: Any = None
    advice: tuple[str, ...] = static(())

    def __post_init__(self) -> None:
        if isinstance(self.checks, Mapping):
            # In one order, so that the branches of a `cond` agree on the structure.
            advice = tuple(sorted(self.checks))
            object.__setattr__(self, "advice", advice)
            object.__setattr__(self, "checks", tuple(self.checks[text] for text in advice))

    @property
    def converged(self) -> Array:
        """Whether every check passed."""
        return functools.reduce(operator.and_, self.checks, jnp.array(True))

    def __repr__(self) -> str:
        if is_traced(self):
            return "Info(...)"
        return f"Info(converged={self.converged.all()}, iterations={jnp.max(self.iterations):.0f})"


def info_of(*models: Any) -> Info:
    """The worst case over all the `Info` records in the models, whatever their leading axes."""
    leaves = jax.tree.leaves(models, is_leaf=lambda part: isinstance(part, Info))
    records = [leaf for leaf in leaves if isinstance(leaf, Info)]
    checks: dict[str, Array] = {}
    iterations, residual = jnp.zeros((), jnp.int32), jnp.zeros((), float)
    for record in records:
        for advice, passed in zip(record.advice, record.checks, strict=True):
            checks[advice] = jnp.all(passed) & checks.get(advice, True)
        iterations = jnp.maximum(iterations, jnp.max(record.iterations).astype(jnp.int32))
        residual = jnp.maximum(residual, jnp.max(record.residual))
    history = next((record.history for record in records if record.history is not None), None)
    return Info(checks, iterations, *lax.stop_gradient((residual, history)))


def raise_if_failed(info: Info) -> None:
    """Raise the advice of the failed checks, unless they are not known yet."""
    if not is_traced(info):
        outcomes = zip(info.advice, info.checks, strict=True)
        failed = [advice for advice, passed in outcomes if not np.asarray(passed).all()]
        if failed:
            raise FitError(" ".join(failed))
