"""The ball of radius 1 that holds most of a weighted cloud: the best prediction under UCF."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def _distances(points: Array, center: Array) -> Array:
    if len(points) > 4:
        return jnp.sqrt(jnp.square(points - center[:, None]).sum(0) + 1e-12)
    # XLA does not vectorise a sum over a short axis.
    return jnp.sqrt(sum((jnp.square(a - b) for a, b in zip(points, center, strict=True)), 1e-12))


def _weighted_offset(points: Array, center: Array, weights: Array) -> Array:
    """Σ weight (point − center)."""
    if len(points) > 4:
        return (weights * (points - center[:, None])).sum(1)
    return jnp.stack([(weights * (a - b)).sum() for a, b in zip(points, center, strict=True)])


def mass_within(points: Array, weights: Array, center: Array) -> Array:
    """The weight of the points (L, m) that lie inside the ball, one by one."""
    return weights * (_distances(points, center) < 1)


def _soft_mass(points: Array, weights: Array, center: Array, temperature: Array) -> Array:
    outside = (_distances(points, center) - 1) / temperature
    # Cutting off the tail avoids subnormal numbers, which are many times slower.
    return jnp.where(outside < 30, weights / (1 + jnp.exp(jnp.clip(outside, -30, 30))), 0).sum()


def climb(points: Array, weights: Array, center: Array, temperatures: Array) -> Array:
    """Ascend the soft mass, one step for each temperature. Points are (L, m).

    Each step is a mean shift towards the points near the ball's edge, where the slope is. A mean
    shift over the ball's inside would stop short of the optimum on a skewed cloud.
    """

    def step(center: Array, temperature: Array) -> tuple[Array, None]:
        distance = _distances(points, center)
        from_edge = jnp.abs(1 - distance) / temperature
        # The sigmoid's slope, relative to the largest, so that it cannot underflow.
        nearest = jnp.where(weights > 0, from_edge, jnp.inf).min()
        decay = jnp.exp(jnp.clip(nearest - from_edge, -30, 0))
        slope = decay / jnp.square(1 + jnp.exp(-from_edge.clip(0, 30)))
        slope = jnp.where(from_edge < nearest + 30, weights * slope, 0)
        # Dividing by a bound on the curvature keeps the step from overshooting.
        curvature = (slope * (1 / distance + 0.5 / temperature)).sum()
        gradient = _weighted_offset(points, center, slope / distance)
        return center + gradient / jnp.maximum(curvature, 1e-30), None

    return lax.scan(step, center, temperatures)[0]


def soft_mode(
    points: Array, weights: Array, temperature: Array, candidates: int, steps: int
) -> Array:
    """The best of some of the points (L, m), or their mean, after climbing at one temperature."""
    mean = _weighted_offset(points, jnp.zeros(len(points)), weights) / weights.sum()
    starts = jnp.concatenate([mean[None], _systematic_sample(points, weights, candidates)])
    mass = jax.vmap(_soft_mass, (None, None, 0, None))(points, weights, starts, temperature)
    return climb(points, weights, starts[mass.argmax()], jnp.full(steps, temperature))


def _systematic_sample(points: Array, weights: Array, count: int) -> Array:
    """(count, L) points at even steps of cumulative weight; all of them, if there are no more."""
    if len(weights) <= count:
        return points.T
    cumulative = weights.cumsum()
    quantiles = (jnp.arange(count) + 0.5) / count * cumulative[-1]
    return points.T[jnp.minimum((cumulative < quantiles[:, None]).sum(1), len(weights) - 1)]


def best_ball(points: Array, weights: Array, temperature: Array) -> Array:
    """The centre with most soft mass at `temperature`, climbing from wider ones.

    Wide starts find balls that are centred between points; narrow ones keep to a tight mode.
    """
    widths = jnp.maximum(jnp.array([0.6, 0.3, 0.15, 0.0]), temperature)
    schedule = jnp.linspace(0, 1, 24)

    def search(remaining: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        def from_width(width: Array) -> Array:
            start = soft_mode(points, remaining, width, 64, 8)
            return climb(points, weights, start, width * (temperature / width) ** schedule)

        centers = jax.vmap(from_width)(widths)
        mass = jax.vmap(_soft_mass, (None, None, 0, None))(points, weights, centers, temperature)
        outside = remaining - mass_within(points, remaining, centers[mass.argmax()])
        remaining = jnp.where(outside.any(), outside, remaining)
        return remaining, (centers[mass.argmax()], mass.max())

    # The second search starts away from the first one's ball, in case that was a lesser mode.
    _, (centers, mass) = lax.scan(search, weights, length=2)
    return centers[mass.argmax()]
