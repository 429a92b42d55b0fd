"""The decoder for the uniform cost function."""

from jax import Array

from mtpjax.core.protocols import Distribution
from mtpjax.core.values import number, value
from mtpjax.runtime.precision import precise


@value
class Mode:
    """The centre of the ball of diameter `delta`, in units of `scale`, that holds most mass.

    `temperature` softens the ball's edge, as a share of `delta`. The default is close to the exact
    optimum for the points given; about 0.1 does better on new data when they are few.
    """

    delta: float | Array = number(1.0, above=0)
    scale: float | Array = number(1.0, above=0, each=True)
    temperature: float | Array = number(0.005, above=0)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        return (
            distribution.as_points().modes(1, self.delta, self.scale, self.temperature).points[:, 0]
        )
