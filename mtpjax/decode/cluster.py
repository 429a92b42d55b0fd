"""mmERC's decoder (Antonenko and Read, IDA 2022)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import Distribution, OfMembers
from mtpjax.core.values import count, value
from mtpjax.distributions.points import Points
from mtpjax.numerics.moments import safe_divide
from mtpjax.runtime.precision import precise

_MOST_ITERATIONS = 50


class _Lloyd(NamedTuple):
    """The state of Lloyd's algorithm."""

    label: Array  # (m,) each point's cluster
    changed: Array
    iteration: Array


@value
class LargestCluster(OfMembers):
    """Cluster each row's points by k-means, and take the mean of the heaviest cluster.

    This is the decoder of mmERC (Antonenko and Read, IDA 2022). Distances are in the model's own
    units, so they are standardised under `Standardized`. k-means starts from the farthest points,
    so it needs no key. Of equally heavy clusters, the tightest wins. If a model has members, the
    points are their predictions.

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
        scaled, fixed_weights = lax.stop_gradient((scaled, weights))
        chosen = jax.vmap(largest_cluster, (0, 0, None))(scaled, fixed_weights, self.k)
        return Points.of(points, weights * chosen).mean()


def largest_cluster(points: Array, weights: Array, k: int) -> Array:
    """(m,) which of the centred points (m, L) lie in the heaviest of k clusters.

    Near ties go to the first candidate, so that rounding does not choose between two modes.
    """
    cluster = jnp.arange(min(k, len(points)), dtype=jnp.int32)

    def distances(center: Array) -> Array:
        return jnp.square(points - center).sum(-1)

    def add_center(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        """Farthest-first traversal: the point farthest from all centres becomes the next."""
        label, nearest = state
        far = jnp.where(weights > 0, nearest, -1)
        farthest = (far >= far.max() * (1 - 1e-3)).argmax()
        distance = distances(points[farthest])
        closer = (distance < nearest) | (index == 0)
        return (jnp.where(closer, index, label), jnp.where(closer, distance, nearest)), None

    def masses_and_distances(label: Array) -> tuple[Array, Array]:
        """Each cluster's weight (k,), and the squared distances (k, m) from its centre."""
        share = (label == cluster[:, None]) * weights
        mass = share.sum(1)
        centers = safe_divide((share[..., None] * points).sum(1), mass[:, None])
        return mass, jnp.where(mass[:, None] > 0, jax.vmap(distances)(centers), jnp.inf)

    def reassign(state: _Lloyd) -> _Lloyd:
        _, distance = masses_and_distances(state.label)
        label = distance.argmin(0).astype(jnp.int32)
        return _Lloyd(label, (label != state.label).any(), state.iteration + 1)

    def is_unfinished(state: _Lloyd) -> Array:
        return state.changed & (state.iteration < _MOST_ITERATIONS)

    label, from_mean = jnp.zeros(len(points), jnp.int32), distances(jnp.zeros(()))
    (label, _), _ = lax.scan(add_center, (label, from_mean), cluster)
    start = _Lloyd(label, changed=jnp.array(True), iteration=cluster[0])
    label = lax.while_loop(is_unfinished, reassign, start).label

    # Of the heaviest clusters, take the one with the least within-cluster sum of squares.
    mass, distance = masses_and_distances(label)
    inertia = jnp.where(label == cluster[:, None], distance * weights, 0).sum(1)
    inertia = jnp.where(mass >= mass.max() * (1 - 1e-5), inertia, jnp.inf)
    is_tightest = inertia <= inertia.min() + 1e-8 * (weights * from_mean).sum()
    return label == is_tightest.argmax()
