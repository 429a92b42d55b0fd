"""Rows that are exact copies, as a join or a resample leaves them.

A held-out row whose copy stays in training shows no error, and intervals from such errors collapse.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.hashing import row_hashes


def first_alike(codes: Array, live: Array) -> Array:
    """(n,) the first live row with each live row's code. Any other row keeps its own number."""
    index = jnp.arange(len(codes), dtype=jnp.int32)
    _, ordered, row = lax.sort((~live, codes, index), num_keys=3)
    is_first = (ordered != jnp.roll(ordered, 1)) | ~live[row]
    return jnp.zeros_like(row).at[row].set(row[lax.cummax(index * is_first)])


def owners(first: Array, differs: Array) -> Array:
    """(n,) the `first` row of each group; but in one where any row `differs`, each row itself."""
    is_mixed = jnp.zeros(len(first), bool).at[first].max(differs)
    return jnp.where(is_mixed[first], jnp.arange(len(first), dtype=first.dtype), first)


def gathered(values: Array, owner: Array) -> Array:
    """The values (n, k), with each row's moved to its `owner`."""
    return jnp.zeros_like(values).at[owner].add(values)


def without_copies(x: Any, y: Any, weight: Array) -> Array:
    """The weight, with that of a row's copies moved to the first of them. Only dense x is read.

    Rows count as copies only if no other row has their targets: those that take few values, such
    as labels, also agree by chance.
    """
    if not (isinstance(x, Array) and isinstance(y, Array)):
        return weight
    first = first_alike(row_hashes(jnp.where(weight > 0, y, jnp.inf)), (weight > 0).any(1))
    features = row_hashes(x)
    return gathered(weight, owners(first, features != features[first]))
