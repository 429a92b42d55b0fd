"""Sampling along a regressor chain, which makes it a probabilistic regressor chain.

Each particle draws a value from a link and hands it to the next. A link without a predictive
distribution adds one of its training residuals instead. That is enough for a decoder or for a
conditional mean, but it understates the noise of a link that overfits.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.links import with_particles, with_target, without_targets
from mtpjax.core.cells import column
from mtpjax.core.protocols import Key
from mtpjax.distributions.points import Points
from mtpjax.models.noise import defers, has_noise
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.numerics.resampling import drawn_from_measured, sample_of_rows
from mtpjax.runtime.batching import map_rows

PARTICLES = 256
MOST_EXAMPLES = 512


class Examples(NamedTuple):
    """Some training rows, kept for the links' residuals."""

    x: Array
    y: Array
    weight: Array

    @classmethod
    def of(cls, x: Array, y: Array, weight: Array) -> "Examples":
        if len(x) <= MOST_EXAMPLES:
            return cls(x, y, weight)
        rows, stands_for = sample_of_rows(weight, MOST_EXAMPLES)
        return cls(x[rows], y[rows], weight[rows] * stands_for[:, None])


def leading_known(given: Array, order: Array) -> Array:
    """`given`, less the targets that an unknown one comes before. A chain can just be fed these."""
    is_leading = (~jnp.isnan(given[:, order])).cumprod(1)[:, jnp.argsort(order)]
    return jnp.where(is_leading > 0, given, jnp.nan)


def _draws(link: Any, inputs: Array, drawn: Array, shares: Array, residuals: Points) -> Array:
    """(n, m) the link's value for each particle, at the `shares` (m,) of its distribution.

    `inputs` (n, p + L) are those of the chain's prediction, and `drawn` (n, m, L) the particles.
    """
    x = inputs[:, : -drawn.shape[2]]

    def own_neighbours(rows: tuple[Array, Array]) -> Array:
        cloud = link.distribution(with_particles(*rows), None, None).as_points()
        points, weights = (a.reshape(*rows[1].shape[:2], -1) for a in (cloud.points, cloud.weights))
        index = (weights.cumsum(2) < shares[:, None] * weights.sum(2, keepdims=True)).sum(2)
        return jnp.take_along_axis(points, index[..., None], 2, mode="clip")[..., 0]

    def predictions(rows: tuple[Array, Array]) -> Array:
        return link.predict(with_particles(*rows)).reshape(rows[1].shape[:2])

    if not has_noise(link):
        noise = weighted_quantiles(residuals.points, residuals.weights, shares[:, None])
    elif defers(link):  # its noise costs too much to find for every particle
        noise = link.distribution(inputs, None, None).quantile(shares) - link.predict(inputs)
    else:
        return map_rows(own_neighbours, (x, drawn))
    return map_rows(predictions, (x, drawn)) + noise[..., 0].T


def particles(
    links: Any, order: Array, examples: Examples, saw_truth: bool, x: Array, fixed: Array, key: Key
) -> Points:
    """Samples for each row, with the targets in `fixed` (n, L) held at those values.

    The draws are stratified and shared by all rows. Without a key they are a fixed set.

    Links that did not see the true targets in training are handed predictions, since their own
    noise is already the whole of it. Their draws then follow the ranks of the training residuals.
    """
    (n, p), targets = x.shape, len(order)
    State = tuple[Array, Array, Array]
    live = (examples.weight > 0).any(1)
    example = jnp.flatnonzero(live, size=len(live))[jnp.arange(PARTICLES) * live.sum() // PARTICLES]

    def step(state: State, item: tuple[Any, Array]) -> tuple[State, None]:
        (inputs, drawn, seen), (link, target) = state, item
        truth, counts = column(examples.y, target), column(examples.weight, target)
        fitted, y_hat, known = link.predict(seen), link.predict(inputs), column(fixed, target)
        seed = mix(seed_of(key), target)
        bits = mix(seed, jnp.arange(PARTICLES))
        if saw_truth:
            ranks, handed_on = jnp.argsort(bits), drawn
        else:
            errors = drawn_from_measured(truth - fitted, counts, seed)[example, 0]
            ranks = jnp.argsort(jnp.lexsort((bits, lax.stop_gradient(errors))))
            handed_on = jnp.broadcast_to(inputs[:, None, p:], drawn.shape)
        shares = (ranks + 0.25 + 0.5 * uniform(bits)) / PARTICLES
        residuals = Points((truth - fitted)[None], counts.T, jnp.ones((1, 1)))
        values = jnp.where(
            jnp.isnan(known), _draws(link, inputs, handed_on, shares, residuals), known
        )
        inputs = with_target(inputs, p, target, jnp.where(jnp.isnan(known), y_hat, known))
        seen = with_target(seen, p, target, jnp.where((counts > 0) & saw_truth, truth, fitted))
        return (inputs, with_target(drawn, 0, target, values[..., None]), seen), None

    drawn = jnp.zeros((n, PARTICLES, targets))
    start = without_targets(x, targets), drawn, without_targets(examples.x, targets)
    return Points.of(lax.scan(step, start, (links, order))[0][1])
