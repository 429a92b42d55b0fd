"""A distribution over the targets of each row, as weighted points."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.names import Names
from mtpjax.core.values import is_traced, own_arrays, static, value
from mtpjax.inputs.arrays import positive, read
from mtpjax.numerics.conditioning import conditioned
from mtpjax.numerics.modes import best_ball, mass_within
from mtpjax.numerics.quantiles import weighted_quantiles
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import cast, owned, precise
from mtpjax.runtime.programs import compiled


def checked_shares(q: Any) -> Array:
    """The `q` of a quantile, as an array."""
    if not is_traced(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError(f"q must lie between 0 and 1; got {q}.")
    return jnp.asarray(q, float)


def checked_outcomes(y: Any, name: str, targets: Names, shape: tuple[int, ...]) -> Array:
    """Values of a distribution's targets, in its order and its `shape` (n, L)."""
    found = jnp.array(cast(read(y, name, targets).values), float)
    found = found[:, None] if found.ndim == 1 == shape[1] else found
    if found.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(f"{name} must have shape {shape}; got {found.shape}.")
    return jnp.broadcast_to(found, shape)


@dataclasses.dataclass(frozen=True)
class Affine:
    """A change of units, a y + b for each target, under which a distribution can keep its form."""

    function: Callable[[Array], Array]

    def __call__(self, y: Array) -> Array:
        return self.function(y)

    def with_slope(self, y: Array) -> tuple[Array, Array]:
        return jax.jvp(self.function, (y,), (jnp.ones_like(y),))


class Modes(NamedTuple):
    """The heaviest balls of each row, in order. Each mass leaves out the balls before it."""

    points: Array  # (n, k, L)
    masses: Array  # (n, k)


@value
class Points:
    """For each of n rows, m points in target space with weights that sum to 1.

    `distribution` returns one. Build your own with `Points.of(points, weights)`.

    Args:
        points: (n, m, L).
        weights: (n, m).
        unit: (n, L) what the model itself counts as one step in each target.
        targets: The targets' names, if they have any. Arguments with labels are matched to them.

    Example:
        >>> cloud = mtp.Points.of(jnp.array([[[0.0], [1.0], [5.0]]]))
        >>> float(cloud.mean()[0, 0]), float(cloud.quantile(0.5)[0, 0])
        (2.0, 1.0)
    """

    points: Array
    weights: Array
    unit: Array
    targets: Names = static(None)

    def __post_init__(self) -> None:
        own_arrays(self)

    @classmethod
    def of(cls, points: Array, weights: Array | None = None) -> "Points":
        """Build a distribution from points and weights that need not sum to 1.

        Args:
            points: (n, m, L).
            weights: (n, m), equal by default.

        Returns:
            `Points` with normalised weights, and a `unit` of 1.

        Example:
            >>> mtp.Points.of(jnp.zeros((1, 2, 1)), jnp.array([[1.0, 3.0]])).weights.tolist()
            [[0.25, 0.75]]
        """
        points = owned(points)
        weights = jnp.ones(points.shape[:2], float) if weights is None else weights
        return cls(points, weights / weights.sum(1, keepdims=True), jnp.ones_like(points[:, 0]))

    def as_points(self) -> "Points":
        """The distribution itself. Other distributions convert themselves with this method."""
        return self

    def transformed(self, function: Callable[[Array], Array]) -> "Points":
        """The distribution of `function(y)`.

        Args:
            function: A differentiable function that acts on each target of an (..., L) array.

        Returns:
            `Points` with the same weights.

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[1.0], [3.0]]]))
            >>> cloud.transformed(jnp.square).mean().tolist()
            [[5.0]]
        """
        # A step at the mean is stretched by the function's slope there.
        step = jax.jvp(function, (self.mean(),), (self.unit,))[1]
        return Points(function(self.points), self.weights, jnp.abs(step), self.targets)

    def padded(self, count: int) -> "Points":
        """The same distribution with more points. Those added have no weight.

        Args:
            count: The new number of points, at least m.

        Returns:
            `Points` with `count` points in each row.

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[1.0], [3.0]]]))
            >>> cloud.padded(3).weights.tolist()
            [[0.5, 0.5, 0.0]]
        """
        more = (0, count - self.weights.shape[1])
        points = jnp.pad(self.points, ((0, 0), more, (0, 0)), "edge")
        return Points(points, jnp.pad(self.weights, ((0, 0), more)), self.unit, self.targets)

    @precise
    def mean(self) -> Array:
        """The weighted mean of each target.

        Returns:
            (n, L).

        Example:
            >>> mtp.Points.of(jnp.array([[[1.0], [3.0]]])).mean().tolist()
            [[2.0]]
        """
        return (self.weights[..., None] * self.points).sum(1)

    @precise
    def variance(self) -> Array:
        """The weighted variance of each target.

        Returns:
            (n, L).

        Example:
            >>> mtp.Points.of(jnp.array([[[1.0], [5.0]]])).variance().tolist()
            [[4.0]]
        """
        return (self.weights[..., None] * jnp.square(self.points - self.mean()[:, None])).sum(1)

    def quantile(self, q: Any) -> Array:
        """Each target's lowest point that has a share `q` of the weight at or below it.

        Args:
            q: A number from 0 to 1, or a list of them.

        Returns:
            (n, L), or (len(q), n, L) for a list.

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[1.0], [3.0]]]))
            >>> cloud.quantile([0.5, 0.9]).ravel().tolist()
            [1.0, 3.0]
        """
        return _quantile(self, checked_shares(q))

    @precise
    def modes(self, k: int, delta: Any, scale: Any = 1.0, temperature: Any = 0.005) -> Modes:
        """The k balls that hold most mass. Each is the best on the mass that earlier ones left.

        Args:
            k: The number of balls.
            delta: Their diameter, in units of `scale`.
            scale: The unit of distance: a number, or (L,) one for each target.
            temperature: How soft a ball's edge is, as a share of `delta`.

        Returns:
            `Modes`, with the centres as `points` (n, k, L) and their `masses` (n, k). Once no mass
            is left, the first centre repeats with mass 0.

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[0.0], [4.9], [5.0], [5.1]]]))
            >>> cloud.modes(2, delta=1.0).masses.tolist()
            [[0.75, 0.25]]
        """
        if k < 1:
            raise ValueError(f"k must be at least 1; got {k}.")
        scale = positive(scale, "scale", self.points.shape[-1], self.targets)
        radius = positive(delta, "delta") / 2 * scale
        return _modes(self, k, cast(radius), cast(2 * positive(temperature, "temperature")))

    @precise
    def sample(self, count: int, key: Array) -> Array:
        """Draw points independently, by their weights.

        Args:
            count: The number of draws for each row.
            key: A random key.

        Returns:
            (count, n, L).

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[1.0], [3.0]]]))
            >>> np.unique(cloud.sample(50, key)).tolist()
            [1.0, 3.0]
        """
        return self.sample_rows(count, jax.random.split(key, len(self.weights))).swapaxes(0, 1)

    def sample_rows(self, count: int, keys: Array) -> Array:
        """As `sample`, with a key for each row, so that no row's draws depend on the other rows.

        Args:
            count: The number of draws for each row.
            keys: (n,) random keys.

        Returns:
            (n, count, L).

        Example:
            >>> cloud = mtp.Points.of(jnp.array([[[1.0], [3.0]]]))
            >>> cloud.sample_rows(50, jax.random.split(key, 1)).shape
            (1, 50, 1)
        """

        def of_row(points: Array, weights: Array, key: Array) -> Array:
            cumulative = weights.cumsum()
            quantiles = jax.random.uniform(key, (count,)) * cumulative[-1]
            index = jnp.searchsorted(cumulative, quantiles, side="right")
            return jnp.take(points, index, 0, mode="clip")

        return jax.vmap(of_row)(self.points, self.weights, keys)

    @precise
    def given(self, known: Array) -> "Points":
        """Condition on known targets.

        A kernel, wide enough to keep many points, favours those near the known values. A linear
        regression among them then moves each to those values. Labels of 0 or 1 are not moved.

        Args:
            known: (n, L) the targets that are known, and NaN elsewhere.

        Returns:
            `Points` with the known targets in their places.

        Example:
            >>> cloud = mtp.Points.of(jnp.linspace(0, jnp.array([[1.0, 20.0]]), 50, axis=1))
            >>> cloud.given(jnp.array([[2.0, jnp.nan]])).mean().round().tolist()
            [[2.0, 40.0]]
        """
        known = checked_outcomes(known, "known", self.targets, self.unit.shape)
        rows = self.points, self.weights, known
        points, weights = map_batches(lambda row: conditioned(*row), rows)
        return Points(points, weights, self.unit, self.targets)


@compiled
def _quantile(cloud: Points, q: Array) -> Array:
    found = weighted_quantiles(cloud.points, cloud.weights, q.reshape(-1, 1))
    is_sound = ~(jnp.isnan(cloud.points) | jnp.isnan(cloud.weights)[..., None]).any(1)
    return jnp.where(is_sound, found.reshape(*q.shape, *cloud.unit.shape), jnp.nan)


@functools.partial(compiled, static=(1,), rows=0)
def _modes(cloud: Points, k: int, radius: Array, temperature: Array) -> Modes:
    def of_row(row: Points) -> Modes:
        mean = (row.weights[:, None] * row.points).sum(0)
        # A target that is NaN throughout stays NaN, by way of the mean, and spoils no other.
        points = jnp.nan_to_num((row.points - mean) / radius).T

        def next_mode(remaining: Array, _: None) -> tuple[Array, Modes]:
            weights = jnp.where(remaining.any(), remaining, row.weights)
            center = best_ball(points, weights, temperature)
            covered = mass_within(points, remaining, center)
            return remaining - covered, Modes(center * radius + mean, covered.sum())

        _, modes = lax.scan(next_mode, row.weights, length=k)
        return modes._replace(masses=jnp.where(jnp.isnan(mean).all(), jnp.nan, modes.masses))

    return map_batches(of_row, cloud)
