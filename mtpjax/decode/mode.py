"""The decoder for the uniform cost function."""

from jax import Array

from mtpjax.core.protocols import Distribution
from mtpjax.core.values import number, value
from mtpjax.runtime.precision import precise


@value
class Mode:
    """The centre of the ball that holds most mass, which is the best prediction for `metrics.ucf`.

    Args:
        delta: The diameter of the ball, in units of `scale`.
        scale: The unit of distance: a number, or (L,) one for each target.
        temperature: How soft the ball's edge is, as a share of `delta`. The default is close to the
            exact optimum for the points given; about 0.1 does better on new data when they are few.

    Example:
        >>> cloud = mtp.Points.of(jnp.array([[[0.0], [4.9], [5.1]]]))
        >>> round(mtp.decode.Mode(delta=1.0)(cloud).item())
        5
    """

    delta: float | Array = number(1.0, above=0)
    scale: float | Array = number(1.0, above=0, each=True)
    temperature: float | Array = number(0.005, above=0)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        modes = distribution.as_points().modes(1, self.delta, self.scale, self.temperature)
        return modes.points[:, 0]
