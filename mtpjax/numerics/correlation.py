"""The correlation of residuals that have holes, and Gaussian regression on the known targets."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.leverage import typical_weight
from mtpjax.numerics.moments import row_weight, safe_divide, safe_sqrt
from mtpjax.numerics.resampling import live_rank
from mtpjax.numerics.spectral import filtered, spectrum
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import everywhere

# A step of EM solves a system for each row, so it is left out for more targets than this.
MOST_TARGETS_FOR_EM = 32
EM_STEPS = 12


def known_block(covariance: Array, is_known: Array) -> Array:
    """The covariance among the known targets, and the identity for the others."""
    return jnp.where(is_known & is_known[:, None], covariance, jnp.eye(len(covariance)))


def gain(covariance: Array, is_known: Array) -> Array:
    """(L, L) the G with E[z | its known entries] = z G, whatever z holds in the others."""
    return linalg.solve(known_block(covariance, is_known), covariance * is_known[:, None])


def with_gains(
    function: Callable[[Array, Any], Any], covariance: Array, is_known: Array, rows: Any
) -> Any:
    """`function(gain, row)` for each row, with one solve if all know the same targets (n, L)."""

    def shared() -> Any:
        return jax.vmap(function, (None, 0))(gain(covariance, is_known.all(0)), rows)

    def each() -> Any:
        return map_batches(lambda a: function(gain(covariance, a[0]), a[1]), (is_known, rows))

    if not len(is_known):
        return shared()
    return lax.cond(everywhere((is_known == is_known[0]).all()), shared, each)


def normal_numbers(rows: Array, targets: int) -> Array:
    """(len(rows), targets) standard normal numbers, a fixed set for each row number."""
    bits = mix(mix(jnp.uint32(1), rows)[:, None], jnp.arange(targets))
    return jax.scipy.special.ndtri(uniform(bits).clip(1e-7))


def stratified_normals(correlation: Array, count: int) -> Array:
    """(count, L) fixed draws in which each target has the normal quantiles (Iman and Conover)."""
    draws = np.random.default_rng(0).normal(size=(count, len(correlation)))
    if count >= len(correlation):  # without any correlation of their own
        draws = np.linalg.qr(draws - draws.mean(0))[0]
    ranks = (draws @ linalg.cholesky(lax.stop_gradient(correlation)).T).argsort(0).argsort(0)
    return jax.scipy.special.ndtri((ranks + 0.5) / count)


def correlation_of(z: Array, weight: Array) -> tuple[Array, Array]:
    """The correlation (L, L) of residuals z (m, L) of variance 1, and how many rows it rests on.

    It is shrunk towards the identity as the targets approach the rows in number, but less for
    targets that have a close partner, since that takes few rows to see.
    """
    eye, share = jnp.eye(z.shape[1]), row_weight(weight)
    measured, z = weight > 0, jnp.where(weight > 0, z, 0)
    rows = safe_divide(jnp.square(share.sum()), jnp.square(share).sum())

    def complete() -> Array:
        return _normalised((share * z).T @ z)

    if weight.shape[1] == 1:
        found = complete()
    else:
        is_whole = everywhere((measured == (share > 0)).all())
        found = lax.cond(is_whole, complete, lambda: _despite_holes(z, share, measured))
    shrinkage = jnp.minimum(jnp.square(safe_divide(len(eye) - 1, rows)), 0.7)
    own = jnp.maximum(shrinkage / (1 - shrinkage) * jnp.maximum(_unshared(found), 0.01), 1e-5)
    return _normalised(found + own * eye), rows * share_of_pairs(weight)


def _unshared(correlation: Array) -> Array:
    """(L,) the share of each target's variance that its best partner leaves."""
    others = jnp.where(jnp.eye(len(correlation), dtype=bool), 0, correlation)
    return 1 - jnp.square(others).max(1).clip(0, 1)


def share_of_pairs(weight: Array) -> Array:
    """How often a row measures both of two targets. Rows and targets without cells are left out."""
    if weight.shape[1] == 1:
        return jnp.ones(())
    share, own, targets = row_weight(weight)[:, 0], (weight > 0).sum(1), (weight > 0).any(0).sum()
    found = safe_divide(share @ (own * (own - 1.0)), share.sum() * targets * (targets - 1.0))
    return jnp.where(targets > 1, found, 1)


def ellipsoid_widening(targets: int, rows: Array) -> Array:
    """How much larger new rows' squared distances are, under a covariance from so many rows."""
    spent = targets / rows
    return jnp.where(spent < 1, (1 + spent / 2) / (1 - spent), jnp.inf)


def _normalised(covariance: Array) -> Array:
    deviation = safe_sqrt(jnp.diagonal(covariance))
    scaled = safe_divide(covariance, deviation * deviation[:, None])
    return jnp.where(jnp.eye(len(scaled), dtype=bool), 1, scaled)


def _despite_holes(z: Array, share: Array, measured: Array) -> Array:
    """Each pair from the rows that measure both, and then EM, which uses every row."""
    eye = jnp.eye(z.shape[1])
    squares = (share * jnp.square(z)).T @ measured
    pairs = measured.T.astype(float) @ measured
    trust = jnp.maximum(1 - safe_divide(4.0, jnp.square(pairs)), 0)  # one row always agrees fully
    by_pairs = trust * safe_divide((share * z).T @ z, safe_sqrt(squares * squares.T))
    eigen = spectrum(jnp.where(eye > 0, 1, by_pairs), 1.0)
    start = eigen.vectors @ filtered(lambda s: s + 0.01, eigen.vectors.T, eigen)
    if len(eye) > MOST_TARGETS_FOR_EM:
        return _normalised(start)
    # EM alone lets a direction that few rows measure shrink to nothing. So it gets some rows more
    # in which the targets are independent, each with the variance that its best partner leaves.
    left = _unshared(by_pairs)
    more = len(eye) * (1 - share_of_pairs(share * measured)) * typical_weight(share)[0]

    def step(covariance: Array, _: None) -> tuple[Array, None]:
        def expected_square(item: tuple[Array, Array]) -> Array:
            slopes = gain(covariance, item[1])
            mean = item[0] @ slopes
            return mean * mean[:, None] + covariance - covariance @ slopes

        total = jnp.einsum("m,mab->ab", share[:, 0], map_batches(expected_square, (z, measured)))
        total = (total + total.T) / 2 + more * left * eye
        return total / (share.sum() + more) + 1e-5 * eye, None

    return _normalised(lax.scan(jax.checkpoint(step), start, length=EM_STEPS)[0])


def with_holes_drawn(z: Array, weight: Array, correlation: Array) -> Array:
    """z (m, L), with each hole drawn from its Gaussian distribution given the rest of its row."""
    if weight.shape[1] == 1:
        return z
    live, rank = live_rank(weight)
    measured = (weight > 0) | ~live[:, None]
    draws = normal_numbers(rank, z.shape[1]) @ linalg.cholesky(correlation).T
    rows = jnp.where(measured, z, 0), draws
    drawn = with_gains(lambda slopes, a: a[1] + (a[0] - a[1]) @ slopes, correlation, measured, rows)
    return jnp.where(measured, z, drawn)
