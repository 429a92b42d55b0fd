"""The distribution of one target of each kind, from a few parameters along the last axis.

All targets' parameters are padded to one width, so that a chain can take them in any order.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betaln, ndtri

from mtpjax.core.kinds import Kind, Kinds, class_counts, indicator_columns
from mtpjax.distributions.laws import HALF_LOG_TWO_PI

SUMMED_COUNTS = 64


class Class:
    """The parameters are each class's log probability, and −∞ past the last."""

    @staticmethod
    def log_prob(parameters: Array, y: Array) -> Array:
        is_it = y[..., None] == jnp.arange(parameters.shape[-1])
        return jnp.where(is_it, parameters, 0).sum(-1)

    @staticmethod
    def quantile(parameters: Array, share: Array) -> Array:
        below = jnp.exp(parameters).cumsum(-1)
        return (below < share[..., None] * below[..., -1:]).sum(-1).astype(parameters.dtype)


class Number:
    """A Gaussian. The parameters are its mean and the log of its deviation."""

    @staticmethod
    def log_prob(parameters: Array, y: Array) -> Array:
        center, log_deviation = parameters[..., 0], parameters[..., 1]
        z = (y - center) * jnp.exp(-log_deviation)
        return -jnp.square(z) / 2 - log_deviation - HALF_LOG_TWO_PI

    @staticmethod
    def quantile(parameters: Array, share: Array) -> Array:
        return parameters[..., 0] + jnp.exp(parameters[..., 1]) * ndtri(share).clip(-8, 8)


class Count:
    """A negative binomial, of variance μ + μ² / r. The parameters are log μ and log r.

    With a large r it is Poisson's, whose intervals would be too narrow for most real counts.
    """

    @staticmethod
    def log_prob(parameters: Array, y: Array) -> Array:
        gap, r = parameters[..., 0] - parameters[..., 1], jnp.exp(parameters[..., 1])
        ways = -betaln(r, y + 1) - jnp.log(y + r)
        return ways - r * jax.nn.softplus(gap) - y * jax.nn.softplus(-gap)

    @staticmethod
    def quantile(parameters: Array, share: Array) -> Array:
        """By summing the probabilities; for large counts, by Wilson and Hilferty's cube."""
        log_mean, log_r = parameters[..., 0], parameters[..., 1]
        r, ratio = jnp.exp(log_r), jax.nn.sigmoid(log_mean - log_r)

        def add(state: tuple[Array, Array, Array], k: Array) -> tuple[Any, None]:
            mass, below, count = state
            below = below + mass
            return (mass * ratio * (k + r) / (k + 1), below, count + (below < share)), None

        first = jnp.exp(-r * jax.nn.softplus(log_mean - log_r))
        start = first, 0 * first, jnp.zeros(jnp.broadcast_shapes(first.shape, share.shape))
        by_sums = lax.scan(add, start, jnp.arange(SUMMED_COUNTS, dtype=float), unroll=4)[0][2]
        spread = jnp.exp(-log_mean) + 1 / r  # the squared coefficient of variation
        cube = (1 - spread / 9 + ndtri(share).clip(-8, 8) * jnp.sqrt(spread) / 3) ** 3
        is_summed = (by_sums < SUMMED_COUNTS) & (first > 0)
        return jnp.where(is_summed, by_sums, (jnp.exp(log_mean) * cube).round().clip(0))


def family_of(kind: Kind) -> Any:
    return Number if kind == "number" else Count if kind == "count" else Class


def groups(kinds: Kinds) -> dict[Any, np.ndarray]:
    """The targets of each family that has any."""
    each = list(map(family_of, kinds))
    found = {one: np.flatnonzero([own is one for own in each]) for one in (Class, Number, Count)}
    return {family: targets for family, targets in found.items() if len(targets)}


def width_of(kinds: Kinds) -> int:
    """The number of parameters that each target is padded to."""
    return int(max(class_counts(kinds).max(), 2))


def of_each(kinds: Kinds, method: str, parameters: Array, values: Array) -> Array:
    """(..., L) a method of each target's family, on parameters (..., L, width) and (..., L)."""
    found = groups(kinds)
    each = [
        getattr(family, method)(parameters[..., own, :], values[..., own])
        for family, own in found.items()
    ]
    return jnp.concatenate(each, -1)[..., np.argsort(np.concatenate(list(found.values())))]


def by_family(kinds: Kinds, target: Array, function: Any) -> Any:
    """`function(family)` for the family of a traced `target`."""
    present = list(groups(kinds))
    index = jnp.array([present.index(family_of(kind)) for kind in kinds])[target]
    return lax.switch(index, [functools.partial(function, family) for family in present])


def indicator_means(kinds: Kinds, parameters: Array) -> Array:
    """(..., m) the means of the indicator form."""
    target, code = indicator_columns(kinds)
    found = parameters[..., target, np.where(class_counts(kinds)[target] == 2, 1, code.clip(0))]
    is_number = np.array([kinds[own] == "number" for own in target])
    return jnp.where(is_number, found, jnp.exp(jnp.where(is_number, 0, found)))
