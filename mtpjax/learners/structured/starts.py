"""Where the training of a linear model starts."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.hooks import traits
from mtpjax.core.sparse import dense
from mtpjax.learners.outputs import seeks_modes
from mtpjax.learners.structured.observed import Observed, Rows
from mtpjax.learners.structured.spaces import FactoredSpace, Factors, LinearSpace, factored
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss
from mtpjax.losses.totals import first_outputs, total_loss
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.numerics.resampling import drawn_rows

STARTS = 12


def _biases(loss: Likelihood, space: LinearSpace, data: Observed, seed: Array) -> Array:
    return (first_outputs(loss, data.y, data.weight, seed) - space.level) * space.intercept


def with_starts(space: LinearSpace, data: Observed, seed: Array, loss: Loss) -> LinearSpace:
    """Zero for a convex loss, else least squares. For modes, also shifts and fits to a few rows."""
    if traits(loss).convex:
        return dataclasses.replace(space, starts=jnp.zeros((1, space.width + 1, data.count)))
    space = dataclasses.replace(space, damping=None)
    if isinstance(loss, Likelihood):
        biases = _biases(loss, space, data, seed)
        zeros = jnp.zeros((len(biases), space.width + 1, data.count))
        return dataclasses.replace(space, starts=zeros.at[:, -1].set(biases))
    features, weight = space.features(data.rows).features, data.weight
    target = jnp.where(weight > 0, data.y - space.level, 0)
    fitted = safe_divide(features.T @ (weight * target), weight.sum(0))
    if space.basis is None:  # the features are not white, so go as far as that direction helps
        image = features @ fitted
        fitted *= safe_divide(data.totals(image * target), data.totals(image * image))
    if not seeks_modes(loss):  # a loss on another scale, such as log-counts, is safer from zero
        zero = jnp.zeros_like(fitted).at[-1].set(-space.level)
        return dataclasses.replace(space, starts=jnp.stack([fitted, zero]) / space.spread)
    residual = jnp.where(weight > 0, target - features @ fitted, 0)
    spread = jnp.maximum(weighted_moments(residual, weight)[1], 1e-3 * space.spread)

    def interpolating(rows: Array) -> Array:
        """The change of the fit that nearly passes through these rows."""
        chosen = dense(features[rows])
        gram = chosen @ chosen.T + 0.01 * jnp.eye(len(rows))
        return chosen.T @ linalg.solve(gram, residual[rows])

    shift_rows = drawn_rows(mix(seed, 0), weight, (STARTS // 2 - 1,))
    shifts = jnp.zeros((STARTS // 2, *fitted.shape)).at[1:, -1].set(residual[shift_rows])
    subsets = drawn_rows(mix(seed, 1), weight, (STARTS // 2, min(len(fitted) + 2, 32)))
    starts = fitted + jnp.concatenate([shifts, jax.vmap(interpolating)(subsets)])
    return dataclasses.replace(space, spread=spread, starts=starts / spread)


def with_factored_starts(
    space: LinearSpace, data: Observed, rank: int, seed: Array, loss: Loss
) -> FactoredSpace:
    """The leading directions of least squares. For modes, also their shifts to a few rows."""
    features, targets = space.scaled(data.rows.features), data.rows.targets
    if isinstance(loss, Likelihood):  # a short step down its slope
        outputs = jnp.broadcast_to(space.level, data.output_shape)
        slope = jax.grad(total_loss, 2)(loss, data.y, outputs, data.weight)
        weighted = -safe_divide(slope, jnp.abs(slope).sum(0).max()) / 4
    else:
        target = (data.y - data.rows.each(space.level)) / space.spread[0]
        if traits(loss).takes_logits:
            target = 4 * (target - 0.5)  # Newton's step from even odds
        target = jnp.where(data.weight > 0, target, 0)
        weighted = data.weight * target / data.row_share.sum()

    def forward(right: Array) -> Array:
        return features.T @ (weighted @ right if targets is None else weighted * right[targets])

    def power_step(_: int, right: Array) -> Array:
        left = linalg.qr(forward(right))[0]
        hidden = Rows(features @ left, targets)
        return linalg.qr(hidden.transposed_times(weighted, data.count).T)[0]

    # Subspace iteration finds them without forming the matrix.
    counters = jnp.arange(data.count * min(rank + 5, space.width, data.count))
    right = uniform(mix(jnp.uint32(0), counters)).reshape(data.count, -1) - 0.5
    right = lax.fori_loop(0, 4, power_step, right)
    left, singular_values, rotation = linalg.svd(forward(right), full_matrices=False)
    left, right = (left * jnp.maximum(singular_values, 1e-6))[:, :rank], rotation[:rank] @ right.T
    biases = jnp.zeros((1, data.count))
    if isinstance(loss, Likelihood):
        biases = _biases(loss, space, data, seed)
    elif seeks_modes(loss):
        shift_rows = drawn_rows(seed, data.weight, (STARTS - 1,))
        residual = target[shift_rows] - features[shift_rows] @ left @ right
        biases = jnp.concatenate([biases, residual * (data.weight[shift_rows] > 0)])
    found, start = factored(space, Factors(left, right, biases[0]))
    starts = jax.vmap(lambda bias: start._replace(bias=bias))(biases)
    return dataclasses.replace(found, starts=starts)
