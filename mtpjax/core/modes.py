"""The ball of radius 1 that holds most of a weighted cloud: the best prediction under UCF."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def _distances(points: Array, center: Array) -> Array:
    return jnp.sqrt(jnp.square(points - center[:, None]).sum(0) + 1e-12)


def mass_within(points: Array, weights: Array, center: Array) -> Array:
    """The weight of the points (L, m) that lie inside the ball, one by one."""
    return weights * (_distances(points, center) < 1)


def _soft_mass(points: Array, weights: Array, center: Array, temperature: Array) -> Array:
    return (weights * jax.nn.sigmoid((1 - _distances(points, center)) / temperature)).sum()


def climb(points: Array, weights: Array, center: Array, temperatures: Array) -> Array:
    """Ascend the soft mass, one step for each temperature. Points are (L, m).

    Each step is a mean shift towards the points near the ball's edge, where the slope is. A mean
    shift over the ball's inside would stop short of the optimum on a skewed cloud.
    """

    def step(center: Array, temperature: Array) -> tuple[Array, None]:
        distance = _distances(points, center)
        depth = jnp.abs(1 - distance) / temperature
        # The sigmoid's slope, relative to the largest, so that it cannot underflow.
        nearest = jnp.where(weights > 0, depth, jnp.inf).min()
        slope = weights * jnp.exp(jnp.minimum(nearest - depth, 0)) / jnp.square(1 + jnp.exp(-depth))
        # Dividing by a bound on the curvature keeps the step from overshooting.
        curvature = (slope * (1 / distance + 0.5 / temperature)).sum()
        pull = (slope / distance * (points - center[:, None])).sum(1)
        return center + pull / jnp.maximum(curvature, 1e-30), None

    return lax.scan(step, center, temperatures)[0]


def soft_mode(
    points: Array, weights: Array, temperature: Array, candidates: int, steps: int
) -> Array:
    """The best of some of the points (L, m), or their mean, after climbing at one temperature."""
    mean = (weights * points).sum(1) / weights.sum()
    starts = jnp.concatenate([mean[None], spread_over(points, weights, candidates)])
    mass = jax.vmap(_soft_mass, (None, None, 0, None))(points, weights, starts, temperature)
    return climb(points, weights, starts[mass.argmax()], jnp.full(steps, temperature))


def spread_over(points: Array, weights: Array, count: int) -> Array:
    """(count, L) points at even steps of cumulative weight; all of them, if there are no more."""
    if len(weights) <= count:
        return points.T
    through = weights.cumsum()
    marks = (jnp.arange(count) + 0.5) / count * through[-1]
    return points.T[jnp.minimum((through < marks[:, None]).sum(1), len(weights) - 1)]


def best_ball(points: Array, weights: Array, temperature: Array) -> Array:
    """The centre with most soft mass at `temperature`, climbing from wider ones.

    Wide starts find balls that are centred between points; narrow ones keep to a tight mode.
    """
    widths = jnp.maximum(jnp.array([0.6, 0.3, 0.15, 0.0]), temperature)
    schedule = jnp.linspace(0, 1, 24)

    def from_width(width: Array) -> Array:
        start = soft_mode(points, weights, width, 64, 8)
        return climb(points, weights, start, width * (temperature / width) ** schedule)

    centers = jax.vmap(from_width)(widths)
    mass = jax.vmap(_soft_mass, (None, None, 0, None))(points, weights, centers, temperature)
    return centers[mass.argmax()]
