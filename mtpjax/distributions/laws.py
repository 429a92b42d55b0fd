"""Laws: distributions of one row's targets that a few numbers describe.

`Parametric` maps one over the rows. Here y is (L,), and `measured` (L,) says which entries count.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, ndtr, ndtri

from mtpjax.core import linalg
from mtpjax.core.values import is_traced, static, value
from mtpjax.numerics.conditioning import effective_size
from mtpjax.numerics.correlation import known_block, normal_numbers
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.runtime.branching import everywhere

DRAWS = 1024  # from which a law without closed forms takes its mean and its quantiles
METROPOLIS_STEPS = 80
HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi).item()


class Law:
    """The base class. A law needs `log_prob` and `sample`; the rest follows from fixed draws."""

    has_density = True  # `log_prob` is that of all the targets together
    has_cdf = False  # it is continuous, and has a method `cdf(y)` for each target on its own

    def log_prob(self, y: Array, measured: Array) -> Array:
        """The log density of the measured targets, with the others integrated out."""
        raise NotImplementedError

    def sample(self, key: Array) -> Array:
        """(L,) one draw."""
        raise NotImplementedError

    def points(self, count: int) -> tuple[Array, Array]:
        """About `count` fixed points (m, L), and their weights (m,), which sum to 1."""
        keys = jax.random.split(jax.random.key(0), count)
        return jax.vmap(self.sample)(keys), equal_weights(count)

    def mean(self) -> Array:
        points, weights = self.points(DRAWS)
        return (weights[:, None] * points).sum(0)

    def variance(self) -> Array:
        points, weights = self.points(DRAWS)
        return (weights[:, None] * jnp.square(points - self.mean())).sum(0)

    def quantile(self, q: Array) -> Array:
        """(len(q), L) each target's quantiles."""
        points, weights = self.points(DRAWS)
        return weighted_quantiles(points[None], weights[None], q[:, None])[:, 0]

    def given(self, y: Array, measured: Array) -> "Law":
        """The law of the other targets. What it says of the measured ones means nothing."""
        return Conditioned(self, y, measured)


def equal_weights(count: int) -> Array:
    # XLA would take seconds to work out running sums of constant weights as it compiles.
    return lax.optimization_barrier(jnp.full(count, 1 / count))


@functools.cache
def even_normals(count: int, targets: int) -> np.ndarray:
    """(count, L) uncorrelated draws in which each target has just the normal quantiles."""
    from scipy.special import ndtri

    draws = np.random.default_rng(0).normal(size=(count, targets))
    if count > targets:
        draws = np.linalg.qr(draws - draws.mean(0))[0]
    return ndtri((draws.argsort(0).argsort(0) + 0.5) / count)


class FromNormals(Law):
    """The base class of a law that is a function, `at`, of L standard normal numbers."""

    @property
    def targets(self) -> int:
        raise NotImplementedError

    def at(self, z: Array) -> Array:
        """(..., L) the outcomes of z (..., L)."""
        raise NotImplementedError

    def sample(self, key: Array) -> Array:
        return self.at(jax.random.normal(key, (self.targets,)))

    def points(self, count: int) -> tuple[Array, Array]:
        return self.at(jnp.asarray(even_normals(count, self.targets), float)), equal_weights(count)

    # These two hold where the targets are independent.

    def quantile(self, q: Array) -> Array:
        return self.at(jnp.tile(ndtri(q)[:, None], (1, self.targets)))

    def given(self, y: Array, measured: Array) -> Law:
        return self


@value
class Normal(FromNormals):
    """A Gaussian under which `slopes @ (y − center) / deviation` is standard normal.

    `slopes` is upper triangular with a diagonal of ones: each target is regressed on the later
    ones. So a density costs no solve. Without `slopes` the targets are independent.
    """

    center: Array  # (L,)
    log_deviation: Array  # (L,)
    slopes: Array | None = None  # (L, L)
    has_cdf = True

    @property
    def targets(self) -> int:
        return len(self.center)

    def cell_log_probs(self, y: Array) -> Array:
        """(L,) each target's log density, given the later ones."""
        residual = y - self.center
        residual = residual if self.slopes is None else (self.slopes * residual).sum(1)
        z = residual * jnp.exp(-self.log_deviation)
        return -jnp.square(z) / 2 - self.log_deviation - HALF_LOG_TWO_PI

    def log_prob(self, y: Array, measured: Array) -> Array:
        if self.slopes is None or (not is_traced(measured) and np.all(measured)):
            return jnp.where(measured, self.cell_log_probs(y), 0).sum()
        # p(measured) = p(all) / p(the rest | measured), here at the rest's conditional mean.
        rest = self.given(y, measured)
        whole = self.cell_log_probs(jnp.where(measured, y, rest.center)).sum()
        return whole + jnp.where(measured, 0, rest.log_deviation + HALF_LOG_TWO_PI).sum()

    def given(self, y: Array, measured: Array) -> "Normal":
        if self.slopes is None:
            return self
        root = self.slopes * jnp.exp(-self.log_deviation)[:, None]
        precision = root.T @ root
        jitter = 8 * jnp.finfo(root.dtype).eps * jnp.eye(len(root))
        lower = linalg.cholesky(known_block(precision, ~measured) * (1 + jitter))
        pull = jnp.where(measured, 0, precision @ jnp.where(measured, y - self.center, 0))
        center, diagonal = self.center - linalg.cho_solve((lower, True), pull), jnp.diagonal(lower)
        return Normal(center, -jnp.log(diagonal), lower.T / diagonal[:, None])

    def _factor(self) -> Array:
        """(L, L) the F with y = center + F z."""
        assert self.slopes is not None
        return linalg.solve_triangular(self.slopes, jnp.diag(jnp.exp(self.log_deviation)))

    def at(self, z: Array) -> Array:
        if self.slopes is None:
            return self.center + z * jnp.exp(self.log_deviation)
        return self.center + z @ self._factor().T

    def mean(self) -> Array:
        return self.center

    def variance(self) -> Array:
        if self.slopes is None:
            return jnp.exp(2 * self.log_deviation)
        return jnp.square(self._factor()).sum(1)

    def quantile(self, q: Array) -> Array:
        return self.center + ndtri(q)[:, None] * jnp.sqrt(self.variance())

    def cdf(self, y: Array) -> Array:
        return ndtr((y - self.center) * lax.rsqrt(self.variance()))


@value
class Counts(FromNormals):
    """Independent Poisson counts."""

    log_rate: Array  # (L,)

    @property
    def targets(self) -> int:
        return len(self.log_rate)

    def cell_log_probs(self, y: Array) -> Array:
        """(L,) y log rate − rate − log y!, in a form that loses no digits at large counts."""
        y = jnp.maximum(y, 1e-8)  # which also gives a target of zeros an optimum
        gap, small, large = self.log_rate - jnp.log(y), jnp.minimum(y, 20), jnp.maximum(y, 20)
        by_stirling = jnp.log(large) / 2 + HALF_LOG_TWO_PI + 1 / (12 * large)
        at_best = jnp.where(y < 20, gammaln(small + 1) - small * (jnp.log(small) - 1), by_stirling)
        return -y * (jnp.expm1(gap.clip(max=60)) - gap) - at_best

    def log_prob(self, y: Array, measured: Array) -> Array:
        return jnp.where(measured, jnp.where(y < 0, -jnp.inf, self.cell_log_probs(y)), 0).sum()

    def at(self, z: Array) -> Array:
        """By summing the probabilities; for large rates, by an expansion (Giles, TOMS 2016)."""
        rate, counts = self.mean(), jnp.arange(64.0)[:, None]
        below = jnp.exp(counts * self.log_rate - rate - gammaln(counts + 1)).cumsum(0)
        by_sums = (below < ndtr(z)[..., None, :].clip(max=1 - 1e-6)).sum(-2)
        root, z = jnp.sqrt(rate), z.clip(-8, 8)
        expansion = rate + root * z + (2 + z**2) / 6 - (2 * z + z**3) / (72 * root)
        return jnp.where(rate < 25, by_sums, jnp.floor(expansion).clip(0))

    def mean(self) -> Array:
        return jnp.exp(self.log_rate)

    variance = mean


@value
class QuantileCurves(FromNormals):
    """Independent targets, each with known quantiles.

    Between and beyond the levels, a quantile is linear in the normal score, as a Gaussian's is.
    """

    values: Array  # (levels, L), ascending
    levels: tuple[float, ...] = static()
    has_density = False

    @property
    def targets(self) -> int:
        return self.values.shape[1]

    def at(self, z: Array) -> Array:
        if len(self.levels) == 1:
            return jnp.broadcast_to(self.values[0], z.shape)
        knots = ndtri(jnp.array(self.levels))
        slopes = jnp.diff(self.values, axis=0) / jnp.diff(knots)[:, None]
        low, high = knots[:-1].at[0].set(-8), knots[1:].at[-1].set(8)
        covered = z[..., None, :].clip(low[:, None], high[:, None]) - knots[:-1, None]
        return self.values[0] + (slopes * covered).sum(-2)


@value
class Conditioned(Law):
    """Any law given some targets: its own draws, weighted by the density that each gives those."""

    law: Any
    known: Array
    is_known: Array

    def log_prob(self, y: Array, measured: Array) -> Array:
        both = self.law.log_prob(jnp.where(self.is_known, self.known, y), measured | self.is_known)
        return both - self.law.log_prob(self.known, self.is_known)

    def points(self, count: int) -> tuple[Array, Array]:
        points, weights = self.law.points(count)

        def of_known(point: Array) -> Array:
            rest = ~self.is_known
            return self.log_prob(point, rest) - self.law.log_prob(point, rest)

        weights = jax.nn.softmax(jnp.log(weights) + jax.vmap(of_known)(points))
        are_many = effective_size(weights) > count / 4

        def mended() -> tuple[Array, Array]:
            moved = self._by_metropolis(points, weights)
            return jnp.where(are_many, points, moved), jnp.where(are_many, weights, 1 / len(points))

        return lax.cond(everywhere(are_many), lambda: (points, weights), mended)

    def _by_metropolis(self, points: Array, weights: Array) -> Array:
        """Even draws, where the known values are so unusual that few points kept any weight."""
        size, are_counts = points.std(0), (points % 1 == 0).all(0)
        height = jax.vmap(lambda point: self.log_prob(point, ~self.is_known))

        def step(state: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], None]:
            (points, heights), seeds = (
                state,
                mix(mix(jnp.uint32(5), number), jnp.arange(len(weights))),
            )
            # Steps of every length find both a far centre and a narrow one.
            length = 0.02 ** uniform(mix(seeds, 0))[:, None] * 2
            move = length * size * normal_numbers(seeds, len(size))
            trial = points + jnp.where(are_counts, move.round(), move)
            is_taken = jnp.log(uniform(mix(seeds, 1))) < (found := height(trial)) - heights
            kept = jnp.where(is_taken[:, None], trial, points), jnp.where(is_taken, found, heights)
            return kept, None

        shares = (jnp.arange(len(weights)) + 0.5) / len(weights)
        start = points[jnp.searchsorted(weights.cumsum(), shares).clip(max=len(weights) - 1)]
        return lax.scan(step, (start, height(start)), jnp.arange(METROPOLIS_STEPS))[0][0]

    def sample(self, key: Array) -> Array:
        points, weights = self.points(DRAWS)
        return jax.random.choice(key, points, p=weights)
