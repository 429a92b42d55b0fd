"""Penalties: `penalty(coef)` maps a (p, L) matrix of coefficients to a number."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.values import number, value


@value
class L2:
    """alpha ‖coef‖²."""

    alpha: float | Array = number(1.0, least=0)

    def __call__(self, coef: Array) -> Array:
        return self.alpha * jnp.square(coef).sum()


def terms(penalty: Any) -> tuple[Any, ...]:
    """None, one penalty or a tuple of them, as the tuple whose sum it means."""
    found = () if penalty is None else penalty if isinstance(penalty, tuple | list) else (penalty,)
    if not all(callable(term) and not isinstance(term, type) for term in found):
        raise TypeError(f"penalty must be a penalty, such as L2(1.0), or a tuple; got {penalty!r}.")
    return tuple(found)
