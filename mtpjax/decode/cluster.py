"""mmERC's decoder (Antonenko and Read, IDA 2022)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import Distribution
from mtpjax.core.values import count, value
from mtpjax.distributions.points import Points
from mtpjax.numerics.moments import safe_divide
from mtpjax.runtime.precision import precise


@value
class LargestCluster:
    """Cluster each row's points by k-means, and take the mean of the heaviest cluster.

    This is the decoder of mmERC (Antonenko and Read, IDA 2022). Distances are in the model's own
    units, so they are standardised under `Standardized`. k-means starts from the farthest points,
    so it needs no key. Of equally heavy clusters, the tightest wins.

    Args:
        k: The number of clusters.

    Example:
        >>> cloud = mtp.Points.of(jnp.array([[[0.0], [0.2], [0.4], [9.0]]]))
        >>> round(mtp.decode.LargestCluster(2)(cloud).item(), 3)
        0.2
    """

    k: int = count(5)

    @precise
    def __call__(self, distribution: Distribution) -> Array:
        cloud = distribution.as_points()
        points, weights = cloud.points, cloud.weights
        scaled = (points - cloud.mean()[:, None]) / cloud.unit[:, None]
        chosen = jax.vmap(largest_cluster, (0, 0, None))(
            *lax.stop_gradient((scaled, weights)), self.k
        )
        return Points.of(points, weights * chosen).mean()


def largest_cluster(points: Array, weights: Array, k: int) -> Array:
    """(m,) which of the centred points (m, L) lie in the heaviest of k clusters.

    Near ties go to the first candidate, so that rounding does not choose between two modes.
    """
    cluster = jnp.arange(min(k, len(points)), dtype=jnp.int32)

    def distances(center: Array) -> Array:
        return jnp.square(points - center).sum(-1)

    def add_center(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        label, nearest = state
        far = jnp.where(weights > 0, nearest, -1)
        distance = distances(points[(far >= far.max() * (1 - 1e-3)).argmax()])
        closer = (distance < nearest) | (index == 0)
        return (jnp.where(closer, index, label), jnp.where(closer, distance, nearest)), None

    def summary(label: Array) -> tuple[Array, Array]:
        share = (label == cluster[:, None]) * weights
        mass = share.sum(1)
        centers = safe_divide((share[..., None] * points).sum(1), mass[:, None])
        return mass, jnp.where(mass[:, None] > 0, jax.vmap(distances)(centers), jnp.inf)

    def lloyd(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        label = summary(state[0])[1].argmin(0).astype(jnp.int32)
        return label, (label != state[0]).any(), state[2] + 1

    start = jnp.zeros(len(points), jnp.int32), distances(jnp.zeros(()))
    label = lax.scan(add_center, start, cluster)[0][0]
    label = lax.while_loop(
        lambda s: s[1] & (s[2] < 50), lloyd, (label, jnp.array(True), cluster[0])
    )[0]
    mass, distance = summary(label)
    scatter = jnp.where(label == cluster[:, None], distance * weights, 0).sum(1)
    scatter = jnp.where(mass >= mass.max() * (1 - 1e-5), scatter, jnp.inf)
    return label == (scatter <= scatter.min() + 1e-8 * (weights * start[1]).sum()).argmax()
