"""A sum of boosted trees."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.core.values import value
from mtpjax.learners.boosting.tree import Splits, leaves
from mtpjax.numerics.segments import take
from mtpjax.runtime.work import expecting


@value
class BoostedModel:
    """`level`, plus each tree's value in the leaf that a row falls in."""

    splits: Splits  # each (most rounds, 2^depth)
    values: Array  # (most rounds, 2^depth, m), which are zero after an output's last round
    level: Array  # (m,)
    rounds: Array  # (m,) how many trees each output takes
    info: Info | None = None

    @classmethod
    def of(cls, splits: Splits, values: Array, level: Array, rounds: Array) -> "BoostedModel":
        """The model in which each output takes only its first `rounds` trees."""
        is_used = jnp.arange(len(values))[:, None, None] < rounds
        return cls(splits, jnp.where(is_used, values, 0), level, rounds)

    def predict(self, x: Array) -> Array:
        most, size, outputs = self.values.shape
        at_once = min(most, max(4096 // max(len(x), 1), 1))

        def add_some(block: Array, total: Array) -> Array:
            first = jnp.minimum(block * at_once, most - at_once)  # the last block overlaps
            splits, values = jax.tree.map(
                lambda leaf: lax.dynamic_slice_in_dim(leaf, first, at_once),
                (self.splits, self.values),
            )
            tree = jnp.arange(at_once, dtype=jnp.uint32)
            values *= (first + jnp.arange(at_once) >= block * at_once)[:, None, None]
            found = take(values.reshape(-1, outputs), leaves(splits, x) + size * tree[:, None])
            return total + found.sum(0)

        with expecting(steps=min(most, 200) / at_once):
            blocks = -(-self.rounds.max() // at_once)
            return self.level + lax.fori_loop(0, blocks, add_some, jnp.zeros((len(x), outputs)))
