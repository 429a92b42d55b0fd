"""Joint regions: the outcomes to which a row's distribution gives a high enough density."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core import linalg
from mtpjax.distributions.conformal import deviation
from mtpjax.distributions.labels import Labels
from mtpjax.distributions.points import Points
from mtpjax.numerics.correlation import gain

# Beyond this, a matrix for each row costs too much, and the kernel ignores their correlation.
MOST_CORRELATED = 64
SHRINKAGES = (1e-3, 0.2, 1.0)
BANDWIDTHS = (1.0, 0.7, 0.4, 0.2, 0.1)
PEAKS, FILLINGS, VOLUME_DRAWS = 6, 24, 1024


class Smoothing(NamedTuple):
    """How a cloud becomes a density."""

    shrinkage: Array  # of the kernel's correlation, towards none
    bandwidth: Array  # from 1, which gives a Gaussian and so an ellipsoid, down towards 0


def smoothings(targets: int) -> Smoothing:
    """The candidates, as two vectors of which every pair is one."""
    has_shape = 1 < targets <= MOST_CORRELATED
    return Smoothing(jnp.array(SHRINKAGES if has_shape else (1.0,)), jnp.array(BANDWIDTHS))


class Whitened:
    """One row's cloud, in coordinates where it has mean 0 and about unit covariance.

    Its density has a Gaussian kernel at each point. The points move towards the mean as the kernel
    widens, so that the covariance stays. A target whose points are not finite is left out.
    """

    def __init__(self, row: Points, floor: Array, shrinkage: Array) -> None:
        cloud = jax.tree.map(lambda leaf: leaf[None], row)
        self.weights, self.mean, self.deviation = (
            row.weights,
            cloud.mean()[0],
            deviation(cloud, floor)[0],
        )
        self.is_finite = jnp.isfinite(self.mean)
        z, eye = self._standardised(row.points), jnp.eye(len(self.mean), dtype=bool)
        self.correlation = self.lower = None
        if len(eye) <= MOST_CORRELATED:
            self.correlation = jnp.where(eye, 1, (1 - shrinkage) * (self.weights * z.T) @ z)
            self.lower = linalg.cholesky(self.correlation)
        self._z, self.points = z, self._white(z)

    def _standardised(self, y: Array) -> Array:
        return jnp.where(self.is_finite, (y - self.mean) / self.deviation, 0)

    def _white(self, z: Array) -> Array:
        return z if self.lower is None else linalg.solve_triangular(self.lower, z.T, lower=True).T

    def place(self, y: Array) -> Array:
        """(1, L) the coordinates of y, with each hole at its mean."""
        return self._white(jnp.where(jnp.isnan(y), 0, self._standardised(y))[None])

    def _donors(self, y: Array, bandwidth: Array, shares: Array) -> tuple[Array, Array, Array]:
        """Points that could fill y's holes, drawn at `shares` (k,) by how well they suit the rest.

        Returns:
            y's place (1, L) with the holes at their Gaussian mean, the steps (k, L) from there to
            each donor's filling, and the donors' numbers.
        """
        is_known = ~jnp.isnan(y) | ~self.is_finite
        z = jnp.vstack([jnp.where(jnp.isnan(y), 0, self._standardised(y)), self._z])
        explained = 0 if self.correlation is None else z @ gain(self.correlation, is_known)
        steps = self._white(jnp.where(is_known, 0, z - explained))
        place, steps = self.place(y) - steps[:1], steps[1:]
        gaps = place - jnp.sqrt(1 - jnp.square(bandwidth)) * (self.points - steps)
        suits = jax.nn.softmax(jnp.log(self.weights) - jnp.square(gaps / bandwidth).sum(1) / 2)
        donors = _drawn(suits, shares)
        return place, steps[donors], donors

    def greatest_height(self, y: Array, bandwidth: Array) -> Array:
        """The `height` at y, with its holes at about their likeliest values."""
        place, steps, _ = self._donors(y, bandwidth, (jnp.arange(FILLINGS) + 0.5) / FILLINGS)
        return self.height(place + jnp.sqrt(1 - jnp.square(bandwidth)) * steps, bandwidth).max()

    def drawn_height(self, y: Array, bandwidth: Array, share: Array) -> Array:
        """The `height` at y, with its holes drawn by the uniform number `share`."""
        place, step, donor = self._donors(y, bandwidth, share[None])
        # The donor's own kernel would make the draw look likelier than a real outcome.
        is_left_out = (jnp.arange(len(self.weights)) == donor) & step.any() & (self.weights < 0.5)
        log_weights = jnp.log(jnp.where(is_left_out, 0, self.weights))
        return jax.nn.logsumexp(log_weights - self._distances(place + step, bandwidth)[0])

    @property
    def log_scale(self) -> Array:
        """The log of the volume that a unit cube has in the targets' own units."""
        stretch = self.deviation * (1 if self.lower is None else jnp.diagonal(self.lower))
        return jnp.log(jnp.where(self.is_finite, stretch, 1)).sum()

    def _distances(self, places: Array, bandwidth: Array) -> Array:
        """(k, m) half the squared distances from places (k, L) to the kernels, in bandwidths."""
        pull = jnp.sqrt(1 - jnp.square(bandwidth))
        lengths = jnp.square(places).sum(1)[:, None] + pull**2 * jnp.square(self.points).sum(1)
        return jnp.maximum(lengths / 2 - pull * (places @ self.points.T), 0) / bandwidth**2

    def height(self, places: Array, bandwidth: Array) -> Array:
        """(k,) the log density at places (k, L), up to the kernel's constant."""
        return jax.nn.logsumexp(jnp.log(self.weights) - self._distances(places, bandwidth), 1)

    def _centers(self, count: int, bandwidth: Array) -> Array:
        """So many kernels' centres, drawn evenly by their weights."""
        index = _drawn(self.weights, (jnp.arange(count) + 0.5) / count)
        return jnp.sqrt(1 - jnp.square(bandwidth)) * self.points[index]

    def peak(self, bandwidth: Array) -> Array:
        """About the greatest `height`. Scores count down from it, so no row's region is empty."""
        return self.height(self._centers(PEAKS, bandwidth), bandwidth).max()

    def log_volume(self, bandwidth: Array, most: Array) -> Array:
        """The log volume of the places whose height is at `most` so far below the peak.

        They lie within a ball around some kernel, so the balls are sampled (Karp and Luby). For
        an ellipsoid, that is exact.
        """
        targets, reach = len(self.mean), jnp.maximum(most - self.peak(bandwidth), 1e-12)
        radius = bandwidth * jnp.sqrt(2 * reach)
        places = self._centers(VOLUME_DRAWS, bandwidth) + radius * _in_unit_ball(targets)
        is_near = self._distances(places, bandwidth) <= reach * (1 + 1e-4)
        is_inside = self.height(places, bandwidth) >= -reach
        share = jnp.where(is_inside, 1 / jnp.maximum(is_near @ self.weights, 1e-12), 0).mean()
        log_ball = targets / 2 * math.log(math.pi) - math.lgamma(targets / 2 + 1)
        found = jnp.log(share) + log_ball + targets * jnp.log(radius) + self.log_scale
        return jnp.where(jnp.isinf(most) | ~self.is_finite.all(), jnp.inf, found)


def _drawn(weights: Array, shares: Array) -> Array:
    """The positions at which the running sum of the weights passes these shares of their total."""
    index = jnp.searchsorted(
        weights.cumsum(), shares * weights.sum(), "right", method="compare_all"
    )
    return jnp.minimum(index, len(weights) - 1)


def _in_unit_ball(dimensions: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(VOLUME_DRAWS, dimensions))
    radii = ((rng.permutation(VOLUME_DRAWS) + 0.5) / VOLUME_DRAWS) ** (1 / dimensions)
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def row_scores(
    row: Points, y: Array, share: Array | None, floor: Array, candidates: Smoothing
) -> tuple[Array, Array]:
    """For one row, y's score and its log density, each (shrinkages, bandwidths).

    The uniform number `share` draws y's holes. It is None if there can be none.
    """

    def at_shrinkage(shrinkage: Array) -> tuple[Array, Array]:
        cloud = Whitened(row, floor, shrinkage)

        def at_bandwidth(bandwidth: Array) -> tuple[Array, Array]:
            if share is None:
                height = cloud.height(cloud.place(y), bandwidth)[0]
            else:
                height = cloud.drawn_height(y, bandwidth, share)
            constant = cloud.is_finite.sum() * jnp.log(bandwidth) + cloud.log_scale
            return cloud.peak(bandwidth) - height, height - constant

        return jax.vmap(at_bandwidth)(candidates.bandwidth)

    return jax.vmap(at_shrinkage)(candidates.shrinkage)


def _ranked(labels: Labels) -> tuple[Array, Array]:
    """The log-probabilities (n, m) of all the sets, or of a sample, and their weights."""
    sets, weights = labels.support()
    return labels.joint(jnp.broadcast_to(sets, (*weights.shape, sets.shape[-1]))), weights


def label_scores(labels: Labels, sets: Array) -> Array:
    """(n, k) the probability of the sets that are more probable than each of `sets` (n, k, L)."""
    return _mass_above(*_ranked(labels), labels.joint(sets))


def _mass_above(log_probabilities: Array, weights: Array, levels: Array) -> Array:
    def of_row(log_probabilities: Array, weights: Array, levels: Array) -> Array:
        order = jnp.argsort(-log_probabilities)
        above = jnp.searchsorted(-log_probabilities[order], -levels - 1e-5)  # a tie is not above
        return jnp.append(0, weights[order].cumsum())[above]

    return jax.vmap(of_row)(log_probabilities, weights, levels)


def log_count(labels: Labels, most: Array) -> Array:
    """(n,) the log of the number of sets whose `label_scores` are at `most`."""
    log_probabilities, weights = _ranked(labels)
    is_inside = _mass_above(log_probabilities, weights, log_probabilities) <= most
    each = 0 if labels.is_cheap else jnp.log(weights) - log_probabilities  # that a draw stands for
    found = jax.nn.logsumexp(jnp.where(is_inside, each, -jnp.inf), 1)
    return jnp.where(weights.sum(1) <= most, labels.shape[1] * math.log(2), found)
