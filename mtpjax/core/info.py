"""The record of how a fit went."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.values import is_traced, value


class FitError(RuntimeError):
    """A fit missed its tolerance, so its predictions could not be trusted."""


@value
class Info:
    """Diagnostics of a fit. Any `Info` inside a model counts towards the whole model's."""

    checks: dict[str, Array]  # what to tell the user if it failed -> whether it passed
    iterations: Any = 0
    residual: Any = 0.0
    history: Any = None  # the training loss step by step, where a fit has one

    @property
    def converged(self) -> Array:
        """Whether every check passed."""
        return functools.reduce(operator.and_, self.checks.values(), jnp.array(True))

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
        for advice, passed in record.checks.items():
            checks[advice] = jnp.all(passed) & checks.get(advice, True)
        iterations = jnp.maximum(iterations, jnp.max(record.iterations).astype(jnp.int32))
        residual = jnp.maximum(residual, jnp.max(record.residual))
    history = next((record.history for record in records if record.history is not None), None)
    return Info(checks, iterations, *lax.stop_gradient((residual, history)))


def raise_if_failed(info: Info) -> None:
    """Raise the advice of the failed checks, unless they are not known yet."""
    if not is_traced(info):
        failed = [advice for advice, passed in info.checks.items() if not np.asarray(passed).all()]
        if failed:
            raise FitError(" ".join(failed))
