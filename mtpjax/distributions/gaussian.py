"""A Gaussian distribution over the targets of each row, and residuals that take its place."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core import linalg
from mtpjax.core.names import Names
from mtpjax.core.values import static, value
from mtpjax.distributions.conformal import rounding
from mtpjax.distributions.points import Affine, Modes, Points, checked_outcomes, checked_shares
from mtpjax.numerics.conditioning import effective_size
from mtpjax.numerics.correlation import (
    correlation_of,
    known_block,
    stratified_normals,
    with_gains,
    with_holes_drawn,
)
from mtpjax.numerics.moments import length, row_weight, safe_divide, safe_sqrt
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import precise

POINTS = 512


@value
class Gaussian:
    """For each of n rows, y = center + scale z. All rows share the `correlation` of z.

    It keeps `known` targets aside, and conditions on them when it is asked something.
    """

    center: Array  # (n, L)
    scale: Array  # (n, L) infinite for a target whose noise no held-out cell shows
    correlation: Array  # (L, L)
    evidence: Array  # the number of rows that the correlation rests on
    unit: Array  # (n, L) as in `Points`
    known: Array | None = None  # (n, L) with NaN where unknown
    targets: Names = static(None)  # as in `Points`

    def given(self, known: Array | None) -> "Gaussian":
        """The distribution once these targets (n, L) are known. The others are NaN."""
        if known is None:
            return self
        known = checked_outcomes(known, "known", self.targets, self.center.shape)
        both = known if self.known is None else jnp.where(jnp.isnan(known), self.known, known)
        return dataclasses.replace(self, known=both)

    def _standardised(self, y: Array) -> Array:
        return safe_divide(jnp.where(jnp.isnan(y), self.center, y) - self.center, self.scale)

    def _conditioned(self, function: Callable[..., Array], rows: Any = None) -> Array:
        """`function(gain, mean of z, widening, row)` for each row, given the known targets."""
        assert self.known is not None
        is_known = ~jnp.isnan(self.known)
        # Slopes that were estimated fit their own rows better than new ones.
        share = jnp.minimum(is_known.sum(1) / self.evidence, 0.5)
        each = jnp.nan_to_num(self._standardised(self.known)), jnp.sqrt((1 + share) / (1 - share))

        def of_row(gain: Array, item: Any) -> Array:
            (z, widening), row = item
            return function(gain, z @ gain, widening, row)

        return with_gains(of_row, self.correlation, is_known, (each, rows))

    @precise
    def at(self, z: Array) -> Array:
        """(n, m, L) the outcomes of draws z (n or 1, m, L), moved to agree with what is known."""
        if self.known is not None:
            z = jnp.broadcast_to(z, (len(self.center), *z.shape[1:]))
            z = self._conditioned(lambda gain, mean, wider, z: mean + wider * (z - z @ gain), z)
        is_unbounded = jnp.isinf(self.scale)[:, None]
        # Such a target has no correlation with the others, so only a draw can move it.
        offset = jnp.where(is_unbounded & (z == 0), 0, self.scale[:, None]) * z
        y = self.center[:, None] + offset
        if self.known is None:
            return y
        return jnp.where(jnp.isnan(self.known)[:, None], y, self.known[:, None])

    def mean(self) -> Array:
        """(n, L) the mean of each target."""
        return self.at(jnp.zeros((1, 1, len(self.correlation))))[:, 0]

    @precise
    def deviation(self) -> Array:
        """(n, L) the standard deviation of each target."""
        scale = jnp.where(jnp.isnan(self.center), jnp.nan, jnp.abs(self.scale))
        if self.known is None:
            return scale

        def remaining(gain: Array, _: Array, widening: Array, __: None) -> Array:
            return widening * safe_sqrt(jnp.maximum(1 - (self.correlation * gain).sum(0), 0))

        return jnp.where(jnp.isnan(self.known), scale, 0) * self._conditioned(remaining)

    def variance(self) -> Array:
        """(n, L) the variance of each target."""
        return jnp.square(self.deviation())

    @precise
    def covariance(self) -> Array:
        """(n, L, L) the covariance of the targets."""
        scale, shape = jnp.where(jnp.isnan(self.center), jnp.nan, self.scale), self.correlation
        if self.known is not None:
            scale = jnp.where(jnp.isnan(self.known), scale, 0)
            shape = self._conditioned(lambda gain, _, wider, __: wider**2 * (shape - shape @ gain))
        return scale[:, None] * shape * scale[..., None]

    @precise
    def quantile(self, q: Any) -> Array:
        """(n, L) each target's quantile; (len(q), n, L) for several."""
        z, deviation = jax.scipy.special.ndtri(checked_shares(q))[..., None, None], self.deviation()
        return self.mean() + jnp.where((z == 0) | (deviation == 0), 0, z * deviation)

    @precise
    def log_prob(self, y: Array) -> Array:
        """(n,) the log density at y (n, L). Targets that are NaN are integrated out.

        A target without noise, such as a constant, adds 0 at its value and −∞ elsewhere.
        """
        y = checked_outcomes(y, "y", self.targets, self.center.shape)

        def of_row(row: tuple[Array, Array, Array]) -> Array:
            z, scale, is_known = row
            lower = linalg.cholesky(known_block(self.correlation, is_known))
            white = linalg.solve_triangular(lower, z[:, None], lower=True)[:, 0]
            size = jnp.where(is_known, (2 * jnp.pi) ** 0.5 * jnp.abs(scale), 1)
            return -(white @ white) / 2 - jnp.log(size * jnp.diagonal(lower)).sum()

        def joint(y: Array) -> Array:
            has_density = ~jnp.isnan(y) & (self.scale != 0)
            z = jnp.where(has_density, self._standardised(y), 0)
            is_off = (self.scale == 0) & (jnp.abs(y - self.center) > rounding(y, self.unit))
            found = map_batches(of_row, (z, self.scale, has_density))
            return jnp.where(is_off.any(1), -jnp.inf, found)

        if self.known is None:
            return joint(y)
        return joint(jnp.where(jnp.isnan(self.known), y, self.known)) - joint(self.known)

    @precise
    def sample_rows(self, count: int, keys: Array) -> Array:
        """(n, count, L) independent draws, from one key for each row."""
        shape = (count, len(self.correlation))
        white = jax.vmap(lambda key: jax.random.normal(key, shape))(keys)
        return self.at(white @ linalg.cholesky(self.correlation).T)

    def sample(self, count: int, key: Array) -> Array:
        """(count, n, L) independent draws."""
        return self.sample_rows(count, jax.random.split(key, len(self.center))).swapaxes(0, 1)

    def with_draws(self, z: Array, weights: Array) -> Points:
        """The distribution in which z takes just these values (m, L), with weights (m,)."""
        shares = jnp.broadcast_to(weights / weights.sum(), (len(self.center), len(z)))
        return Points(self.at(z[None]), shares, self.unit, self.targets)

    @precise
    def as_points(self) -> Points:
        """512 fixed, stratified draws for each row."""
        # XLA would take seconds to work out running sums of constant weights as it compiles.
        weights = jax.lax.optimization_barrier(jnp.ones(POINTS))
        return self.with_draws(stratified_normals(self.correlation, POINTS), weights)

    @property
    def points(self) -> Array:
        """(n, 512, L) those of `as_points`."""
        return self.as_points().points

    @property
    def weights(self) -> Array:
        """(n, 512) those of `as_points`."""
        return jnp.full((len(self.center), POINTS), 1 / POINTS)

    def modes(self, *arguments: Any, **options: Any) -> Modes:
        """As `Points.modes`."""
        return self.as_points().modes(*arguments, **options)

    def transformed(self, function: Callable[[Array], Array]) -> "Gaussian | Points":
        """The distribution of `function(y)`, which stays Gaussian if the function is `Affine`."""
        if not isinstance(function, Affine):
            return self.as_points().transformed(function)
        center, slope = function.with_slope(self.center)
        known = None if self.known is None else function(self.known)
        scale, unit = self.scale * slope, self.unit * slope
        return Gaussian(center, scale, self.correlation, self.evidence, unit, known, self.targets)


@value
class Noise:
    """Held-out errors, as each target's `size` times residuals z of mean square 1."""

    size: Array  # (L,)
    z: Array  # (m, L) whole rows, so that the targets stay dependent; holes are drawn
    shares: Array  # (m,) the weight of each row
    correlation: Array
    evidence: Array

    @classmethod
    def of(cls, errors: Array, weight: Array) -> "Noise":
        """From errors (m, L) with weight (m, 1 or L). An error of weight 0 may be anything."""
        errors = jnp.where(weight > 0, errors, 0)
        unit = length(errors, 0)  # in which no square is out of range
        squares = (weight * jnp.square(safe_divide(errors, unit))).sum(0)
        size = unit * safe_sqrt(safe_divide(squares, weight.sum(0)))
        z = safe_divide(errors, size)
        correlation, evidence = correlation_of(z, weight)
        size = jnp.where(weight.any(0), size, jnp.inf)
        shares = row_weight(weight)[:, 0]
        # Without any held-out row, draws on both sides make every interval unbounded.
        z = jnp.where(shares.any(), z, (-1.0) ** jnp.arange(len(z))[:, None])
        shares = jnp.where(shares.any(), shares, 1)
        return cls(
            size, with_holes_drawn(z, weight, correlation), shares, correlation, evidence + 1
        )

    def gaussian(self, center: Array, factor: Array | float = 1.0) -> Gaussian:
        """Gaussian noise around predictions (n, L), with its size times `factor`."""
        scale = jnp.broadcast_to(self.size * factor, center.shape)
        return Gaussian(center, scale, self.correlation, self.evidence, jnp.ones_like(center))

    def points(self, center: Array, given: Array | None, factor: Array | float = 1.0) -> Points:
        """The residuals themselves around the predictions, so skew and modes are kept."""
        # The quantiles of m points hold about a share 2 / m too little of new ones.
        widening = 1 + 2 / effective_size(self.shares / self.shares.sum())
        gaussian = self.gaussian(center, factor * widening)
        return gaussian.given(given).with_draws(self.z, self.shares)
