"""The decoder for squared error."""

from typing import Any

from jax import Array

from mtpjax.core.values import value


@value
class Mean:
    """The mean of the distribution."""

    def __call__(self, distribution: Any) -> Array:
        return distribution.mean()
