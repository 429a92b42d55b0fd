"""Sums over many rows, a block at a time.

A CPU takes blocks that stay in cache: a temporary as large as the data would cost more to allocate
than to fill. Devices that share the rows each sum their own.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.segments import rows_where
from mtpjax.runtime.devices import device_count
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.work import expecting


def _block_size(arrays: tuple[Array, ...]) -> int | None:
    """The rows in a block, or None if the arrays are best taken whole."""
    rows, most = len(arrays[0]), max(2**18 // sum(array.shape[1] for array in arrays), 1024)
    if rows <= 2 * most or device_count() > 1:
        return None
    return math.ceil(rows / math.ceil(rows / most))


def _zeros_like_result(of_block: Callable[[Any], Any]) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0))


def over_rows(
    function: Callable[..., Any],
    weight: Array,
    *arrays: Array,
    combine: Callable[[Array, Array], Array] = jnp.add,
) -> Any:
    """`function(weight, *arrays)`, which must be a sum over the rows that have weight."""
    rows, size = len(weight), _block_size(arrays)
    if size is None:
        return function(weight, *arrays)

    @jax.checkpoint
    def of_block(first: Array) -> Any:
        start = jnp.minimum(first, rows - size)  # the last block overlaps, with no weight there
        share, *slices = (lax.dynamic_slice_in_dim(a, start, size) for a in (weight, *arrays))
        return function(share * (start + jnp.arange(size) >= first)[:, None], *slices)

    def add_block(total: Any, first: Array) -> tuple[Any, None]:
        return jax.tree.map(combine, total, of_block(first)), None

    def in_blocks() -> Any:
        return lax.scan(add_block, _zeros_like_result(of_block), jnp.arange(0, rows, size))[0]

    return by_platform(cpu=in_blocks, accelerator=lambda: function(weight, *arrays))


def over_live_rows(function: Callable[..., Array], weight: Array, *arrays: Array) -> Array:
    """As `over_rows` for weight (n, 1), but rows of weight 0 cost nothing. It has no gradient."""
    rows, size = len(weight), _block_size(arrays)
    if size is None:
        return function(weight, *arrays)

    def in_blocks() -> Array:
        live, blocks = weight[:, 0] != 0, math.ceil(rows / size)
        order, count = rows_where(live, blocks * size).reshape(blocks, size), live.sum()

        def of_block(block: Array) -> Array:
            # Past the last live row the index is too large: it reads some row, with no weight.
            share, *slices = (a.at[order[block]].get(mode="clip") for a in (weight, *arrays))
            return function(share * (order[block] < rows)[:, None], *slices)

        def add_block(block: Array, total: Array) -> Array:
            return total + of_block(block)

        with expecting(steps=blocks):
            return lax.fori_loop(0, -(-count // size), add_block, _zeros_like_result(of_block))

    return by_platform(cpu=in_blocks, accelerator=lambda: function(weight, *arrays))
