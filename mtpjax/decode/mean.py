"""The decoder for squared error."""

from jax import Array

from mtpjax.core.protocols import Distribution
from mtpjax.core.values import value


@value
class Mean:
    """The mean of the distribution, which is the best prediction for squared error.

    Example:
        >>> mtp.decode.Mean()(mtp.Points.of(jnp.array([[[1.0], [4.0]]]))).tolist()
        [[2.5]]
    """

    def __call__(self, distribution: Distribution) -> Array:
        return distribution.mean()
