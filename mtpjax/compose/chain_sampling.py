"""Sampling along a regressor chain, which makes it a probabilistic regressor chain.

Each particle draws a value from a link and hands it to the next. A link with a distribution,
such as a forest, draws from it. Any other adds one of its training residuals to its prediction.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.ensemble import EnsembleModel
from mtpjax.compose.links import with_target, without_targets
from mtpjax.core.cells import column
from mtpjax.core.protocols import Key
from mtpjax.core.values import parts
from mtpjax.distributions.points import Points
from mtpjax.models.abilities import abilities
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import spaced_rows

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
        rows, is_real = spaced_rows(weight, MOST_EXAMPLES)
        return cls(x[rows], y[rows], weight[rows] * is_real[:, None])


def _outcomes(
    link: Any, inputs: Array, residual: Array, weight: Array
) -> tuple[Array, Array, Array]:
    """The link's values for particles (n, m, ·), as a base (n, m, 1) plus weighted offsets."""
    n, m, width = inputs.shape
    inputs = inputs.reshape(-1, width)
    # An ensemble's points are its members' predictions, which leave out the noise.
    is_ensemble = any(isinstance(part, EnsembleModel) for part in parts(link))
    if abilities(link).can("distribution") and not is_ensemble:
        cloud = link.distribution(inputs, None, None).as_points()
        return jnp.zeros((n, m, 1)), cloud.points.reshape(n, m, -1), cloud.weights.reshape(n, m, -1)
    order = jnp.argsort(residual)  # sorted, so that stratified draws cover their range
    shares = safe_divide(weight, weight.sum())
    base = link.predict(inputs).reshape(n, m, 1)
    return base, residual[order][None, None], shares[order][None, None]


def _log_density(known: Array, base: Array, offsets: Array, weights: Array) -> Array:
    """(n, m) a kernel estimate, up to a constant a row, of the log density at `known` (n, 1, 1)."""
    mean = (weights * offsets).sum(2, keepdims=True)
    within = (weights * jnp.square(offsets - mean)).sum(2, keepdims=True).mean(1, keepdims=True)
    # The spread between particles keeps the width above zero for a link without noise.
    squared_width = 0.3**2 * within + 0.05**2 * (base + mean).var(1, keepdims=True)
    distance = safe_divide(jnp.square(known - base - offsets), squared_width)
    log_weights = jnp.log(jnp.where(weights > 0, weights, 1))
    return jax.nn.logsumexp(jnp.where(weights > 0, log_weights, -1e30) - distance / 2, 2)


def particles(
    links: Any, order: Array, examples: Examples, x: Array, given: Any, key: Key
) -> Points:
    """Samples for each row. A `given` target is held fixed, and weights them by its density.

    The draws are stratified and shared by all rows. Without a key they are a fixed set.
    """
    (n, p), targets = x.shape, len(order)
    State = tuple[Array, Array, Array]

    def step(state: State, item: tuple[Any, Array]) -> tuple[State, None]:
        (inputs, log_weight, seen), (link, target) = state, item
        truth, counts = column(examples.y, target), column(examples.weight, target)
        fitted = link.predict(seen)
        seen = with_target(seen, p, target, jnp.where(counts > 0, truth, fitted))
        base, offsets, weights = _outcomes(link, inputs, (truth - fitted)[:, 0], counts[:, 0])
        bits = mix(mix(seed_of(key), target), jnp.arange(PARTICLES))
        quantiles = (jnp.argsort(bits) + 0.01 + 0.98 * uniform(bits)) / PARTICLES
        index = (weights.cumsum(2) < quantiles[:, None]).sum(2, keepdims=True)
        drawn = base + jnp.take_along_axis(offsets, index, 2, mode="clip")
        if given is not None:
            known = column(given, target)[:, None]
            is_known, known = ~jnp.isnan(known), jnp.nan_to_num(known)
            log_weight += jnp.where(
                is_known[..., 0], _log_density(known, base, offsets, weights), 0
            )
            drawn = jnp.where(is_known, known, drawn)
        return (with_target(inputs, p, target, drawn), log_weight, seen), None

    inputs = jnp.repeat(without_targets(x, targets)[:, None], PARTICLES, 1)
    start = inputs, jnp.zeros((n, PARTICLES)), without_targets(examples.x, targets)
    inputs, log_weight, _ = lax.scan(step, start, (links, order))[0]
    return Points.of(inputs[..., p:], jax.nn.softmax(log_weight, 1))
