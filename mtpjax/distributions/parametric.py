"""The distribution that a likelihood gives: a `Law` for each row."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.names import Names
from mtpjax.core.values import static, value
from mtpjax.distributions.compound_laws import Mixed, Rescaled
from mtpjax.distributions.laws import Law
from mtpjax.distributions.points import Affine, Modes, Points, checked_outcomes, checked_shares
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.programs import compiled

POINTS, REGION_POINTS, FILLINGS = 512, 2048, 128


@value
class Parametric:
    """For each of n rows, a law. It keeps `known` targets aside until it is asked something."""

    laws: Any  # every leaf leads with the rows
    unit: Array  # (n, L) as in `Points`
    known: Array | None = None  # (n, L) with NaN where unknown
    targets: Names = static(None)  # as in `Points`

    @classmethod
    def pooled(cls, members: "Parametric") -> "Parametric":
        """The equal mixture of distributions that are stacked along a leading axis."""
        count, n, _ = members.unit.shape
        laws = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), members.laws)
        return cls(Mixed(laws, jnp.full((n, count), -np.log(count), float)), members.unit.mean(0))

    @property
    def has_density(self) -> bool:
        return self.laws.has_density

    def _outcomes(self, y: Any, name: str) -> Array:
        return checked_outcomes(y, name, self.targets, self.unit.shape)

    def _by_row(self, function: Callable[..., Any], each: Any = None, shared: Any = None) -> Any:
        return _by_row(function, dataclasses.replace(self, targets=None), each, shared)

    def given(self, known: Array | None) -> "Parametric":
        """The distribution once these targets (n, L) are known. The others are NaN."""
        if known is None:
            return self
        known = self._outcomes(known, "known")
        both = known if self.known is None else jnp.where(jnp.isnan(known), self.known, known)
        return dataclasses.replace(self, known=both)

    def mean(self) -> Array:
        """(n, L) the mean of each target."""
        return self._by_row(_Row.mean)

    def variance(self) -> Array:
        """(n, L) the variance of each target."""
        return self._by_row(_Row.variance)

    def deviation(self) -> Array:
        """(n, L) the standard deviation of each target."""
        return jnp.sqrt(self.variance())

    def quantile(self, q: Any) -> Array:
        """(n, L) each target's quantile; (len(q), n, L) for several."""
        q = checked_shares(q)
        found = self._by_row(_Row.quantile, shared=q.reshape(-1))
        return found.swapaxes(0, 1).reshape(*q.shape, *self.unit.shape)

    def log_prob(self, y: Array) -> Array:
        """(n,) the log density at y (n, L). Targets that are NaN are integrated out."""
        if not self.has_density:
            raise TypeError("Quantiles give no joint density. Score them with metrics.crps.")
        return self._by_row(_Row.log_prob, self._outcomes(y, "y"))

    def sample_rows(self, count: int, keys: Array) -> Array:
        """(n, count, L) independent draws, from one key for each row."""
        return self._by_row(_Row.sample, jax.vmap(lambda key: jax.random.split(key, count))(keys))

    def sample(self, count: int, key: Array) -> Array:
        """(count, n, L) independent draws."""
        return self.sample_rows(count, jax.random.split(key, len(self.unit))).swapaxes(0, 1)

    def as_points(self) -> Points:
        """About 512 fixed, weighted points for each row."""
        points, weights = self._by_row(_Row.points)
        return Points(points, weights, self.unit, self.targets)

    @property
    def points(self) -> Array:
        """(n, m, L) those of `as_points`."""
        return self.as_points().points

    @property
    def weights(self) -> Array:
        """(n, m) those of `as_points`."""
        return self.as_points().weights

    def modes(self, *arguments: Any, **options: Any) -> Modes:
        """As `Points.modes`."""
        return self.as_points().modes(*arguments, **options)

    def transformed(self, function: Callable[[Array], Array]) -> "Parametric | Points":
        """The distribution of `function(y)`, which keeps its laws if the function is `Affine`."""
        if not isinstance(function, Affine):
            return self.as_points().transformed(function)
        shift, slope = function.with_slope(jnp.zeros_like(self.unit))
        known = None if self.known is None else function(self.known)
        return Parametric(Rescaled(self.laws, shift, slope), self.unit * slope, known, self.targets)

    def mass_above(self, y: Array) -> Array:
        """(n,) the mass of a higher density than y, whose holes take their likeliest values."""
        is_whole = everywhere(~jnp.isnan(y).any())
        y = lax.cond(is_whole, lambda: y, lambda: self.given(y)._by_row(_Row.likeliest))
        return self._by_row(_Row.mass_above, y)

    def log_volume(self, coverage: Array) -> Array:
        """(n,) the log volume of the smallest region that has this mass."""
        return self._by_row(_Row.log_volume, shared=coverage)


class _Row:
    """One row's law, with its known targets in their places."""

    def __init__(self, row: Parametric) -> None:
        self.law: Law = row.laws
        self.known = jnp.full_like(row.unit, jnp.nan) if row.known is None else row.known
        self.is_known = ~jnp.isnan(self.known)
        if row.known is not None:
            self.law = self.law.given(jnp.nan_to_num(self.known), self.is_known)

    def _with_known(self, y: Array) -> Array:
        return jnp.where(self.is_known, self.known, y)

    def mean(self) -> Array:
        return self._with_known(self.law.mean())

    def variance(self) -> Array:
        return jnp.where(self.is_known, 0, self.law.variance())

    def quantile(self, q: Array) -> Array:
        return self._with_known(self.law.quantile(q))

    def log_prob(self, y: Array) -> Array:
        return self.law.log_prob(jnp.nan_to_num(y), ~jnp.isnan(y) & ~self.is_known)

    def sample(self, keys: Array) -> Array:
        return self._with_known(jax.vmap(self.law.sample)(keys))

    def points(self, count: int = POINTS) -> tuple[Array, Array]:
        points, weights = self.law.points(count)
        return self._with_known(points), weights

    def _heights(self, count: int) -> tuple[Array, Array, Array]:
        """Points, their weights and their log densities. A target that is NaN is left out."""
        points, weights = self.points(count)
        counts = ~self.is_known & ~jnp.isnan(points[0])
        heights = jax.vmap(self.law.log_prob, (0, None))(jnp.nan_to_num(points), counts)
        return points, weights, heights

    def likeliest(self) -> Array:
        points, _, heights = self._heights(FILLINGS)
        return points[heights.argmax()]

    def mass_above(self, y: Array) -> Array:
        _, weights, heights = self._heights(REGION_POINTS)
        height = self.log_prob(y)  # a tie, as between counts, is not above
        return jnp.where(height == -jnp.inf, 1, weights @ (heights > height + 1e-5))

    def log_volume(self, coverage: Array) -> Array:
        _, weights, heights = self._heights(REGION_POINTS)
        depth = weighted_quantiles(-heights[None, :, None], weights[None], coverage.reshape(1, 1))
        is_inside = heights >= -depth.reshape(()) - 1e-5
        return jax.nn.logsumexp(jnp.log(weights) - heights, where=is_inside)


def _for_each_row(method: Callable[..., Any], rows: Parametric, each: Any, shared: Any) -> Any:
    """A method of `_Row`, with an argument for `each` row or one that is `shared`, if any."""

    def of_row(item: tuple[Parametric, Any]) -> Any:
        return method(_Row(item[0]), *(a for a in (item[1], shared) if a is not None))

    return map_batches(of_row, (rows, each)) if len(rows.unit) else jax.vmap(of_row)((rows, each))


_by_row = compiled(_for_each_row, static=(0,))
