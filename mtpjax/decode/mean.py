"""The decoder for squared error."""

from jax import Array

from mtpjax.core.protocols import Distribution
from mtpjax.core.values import value


@value
class Mean:
    """The mean of the distribution."""

    def __call__(self, distribution: Distribution) -> Array:
        return distribution.mean()
