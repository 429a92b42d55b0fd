"""Features as small whole numbers, so that a histogram can stand in for sorting."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.resampling import spaced_rows

SAMPLED_ROWS = 2048  # from which the edges are found
MOST_BINS = 256


class Bins(NamedTuple):
    """A value has the code k if k of its feature's edges lie below it. NaN has the code 0."""

    codes: Array  # (p, n)
    edges: Array  # (p, bins) ascending, from −∞ to +∞
    varies: Array  # (p,) among the rows that have weight
    has_missing: Array  # ()

    @classmethod
    def of(cls, x: Array, weight: Array, count: int) -> "Bins":
        """`count` bins for each feature, from the rows that have weight."""
        rows, is_real = spaced_rows(weight, min(len(x), SAMPLED_ROWS))
        is_live = (weight > 0).any(1)

        def of_feature(column: Array) -> tuple[Array, ...]:
            edges = _edges(jnp.where(is_real, column[rows], jnp.nan), count)
            codes = _count_below(edges, column)
            lowest, highest = jnp.where(is_live, codes, 255).min(), (is_live * codes).max()
            return codes, edges, lowest < highest, lowest == 0

        codes, edges, varies, has_missing = lax.map(of_feature, x.T)
        return cls(codes, edges, varies, has_missing.any())

    def thinned(self, stride: int, first: Array) -> "Bins":
        """With every `stride`th finite edge, from the `first` (below `stride`) on.

        Trees that start at other edges are together as fine as all of them, at the cost of a few.
        """
        if stride == 1:
            return self
        inner = self.edges[:, 1:-1].reshape(len(self.edges), -1, stride)[..., first]
        edges = jnp.hstack([self.edges[:, :1], inner, self.edges[:, -1:]])
        codes = (self.codes + (2 * stride - 2 - first).astype(jnp.uint8)) // stride
        return self._replace(codes=jnp.where(self.codes > 0, codes, 0), edges=edges)


def _edges(sample: Array, count: int) -> Array:
    """(count,) half-way between values, at even steps through both the rows and the values.

    Steps through the rows alone would pass over a rare value beside a common one.
    """
    ordered = jnp.sort(jnp.nan_to_num(sample, nan=jnp.inf))
    low, high = ordered, jnp.append(ordered[1:], jnp.inf)
    is_gap, is_known = (low < high) & (high < jnp.inf), low < jnp.inf
    gaps = is_gap.astype(float).cumsum()
    progress = jnp.arange(1, len(low) + 1) / is_known.sum() + gaps / jnp.maximum(gaps[-1], 1)
    wanted = (2 * jnp.arange(count - 2) + 1) / (count - 2)
    is_few = gaps[-1] <= count - 2  # then every value gets a bin
    # Their edges repeat evenly, so that they survive thinning.
    gap = jnp.arange(count - 2) * jnp.minimum(gaps[-1] + 1, count - 2) // (count - 2)
    reached = jnp.where(is_few, gaps > gap[:, None], progress >= wanted[:, None])
    middle = low + (high - low) / 2
    middle = jnp.where(middle < high, middle, low)
    # Past the last gap, the edge parts off any higher value that the sample missed.
    top = jnp.where(is_known, low, -jnp.inf).max()
    inner = jnp.where(reached & is_gap, middle, top).min(1)
    return jnp.concatenate([jnp.array([-jnp.inf]), inner, jnp.array([jnp.inf])])


def _count_below(edges: Array, column: Array) -> Array:
    def add_eight(total: Array, some: Array) -> tuple[Array, None]:
        return total + sum((column > edge).astype(jnp.uint8) for edge in some), None

    eights = jnp.pad(edges, (0, -len(edges) % 8), constant_values=jnp.inf).reshape(-1, 8)
    return lax.scan(add_eight, jnp.zeros(len(column), jnp.uint8), eights)[0]
