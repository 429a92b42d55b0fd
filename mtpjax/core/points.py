"""A distribution over the targets of each row, as weighted points."""

import jax.numpy as jnp
from jax import Array

from mtpjax.core.values import value


@value
class Points:
    """For each of n rows, m points in target space with weights that sum to 1."""

    points: Array  # (n, m, L)
    weights: Array  # (n, m)
    unit: Array  # (n, L) what the model itself counts as one step in each target

    @classmethod
    def of(cls, points: Array, weights: Array | None = None) -> "Points":
        """Points with the given weights, normalised, or with equal ones."""
        weights = jnp.ones(points.shape[:2], points.dtype) if weights is None else weights
        return cls(points, weights / weights.sum(1, keepdims=True), jnp.ones_like(points[:, 0]))

    def rescaled(self, scale: Array, center: Array) -> "Points":
        """The distribution of `y * scale + center`."""
        return Points(self.points * scale + center, self.weights, self.unit * scale)

    def mean(self) -> Array:
        """(n, L) the weighted mean."""
        return (self.weights[..., None] * self.points).sum(1)
