"""Running members, folds and rows in batches that fit a byte budget.

The batches are the steps of a `lax.map`, which an eager call shares among the cores.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from mtpjax.core.sparse import is_sparse, take_rows
from mtpjax.runtime.options import machine_cores
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.work import MILLISECOND, dependent_arrays, dependent_work, work

# The largest array of one batch. A CPU is quickest while it stays in cache.
CPU_BYTES = 2**24
ACCELERATOR_BYTES = 2**29
# Every batch reads the whole model, so very small ones would only waste time.
FEWEST_ROWS = 32
LEAST_SHARE = 2 * MILLISECOND  # of work, for a core to be worth waking
FEW_ITEMS, TINY_WORK = 20, 0.02 * MILLISECOND


def budget() -> int:
    """The bytes that the largest array of a batch may take. It sets no result, only sizes."""
    return ACCELERATOR_BYTES if has_accelerator() else CPU_BYTES


def map_batches(function: Callable[[Any], Any], items: Any, batch_size: int | None = None) -> Any:
    """`jax.vmap(function)(items)`, a batch at a time, with `function` traced and compiled once."""
    total = len(jax.tree.leaves(items)[0])
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), items)
    traced, cost = _trace(function, one)
    most = batch_size or max(budget() // cost.bytes, 1)
    if not (batch_size or has_accelerator()):
        most = min(most, _enough(total, cost))
    if total == 1:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[None], traced(jax.tree.map(lambda a: a[0], items))
        )
    return lax.map(traced, items) if most <= 1 else in_batches(jax.vmap(traced), items, most)


def map_rows(function: Callable[[Any], Any], rows: Any, fewest: int = FEWEST_ROWS) -> Any:
    """`function(rows)`, a batch of rows at a time. It must treat each row on its own."""
    matrices = jax.tree.leaves(rows, is_leaf=is_sparse)
    total = len(matrices[0])
    if total <= fewest:
        return function(rows)
    if any(map(is_sparse, matrices)):  # their arrays do not lead with the rows, but an index does
        return map_rows(lambda index: function(take_rows(rows, index)), jnp.arange(total), fewest)
    traced, cost = _trace(function, rows, total)
    most = total * budget() // (4 * cost.bytes)
    most = max(min(most, math.ceil(total / shares(cost.own_work, cost.shared_work))), fewest)
    return traced(rows) if most >= total else in_batches(function, rows, most)


def shares(own_work: float, shared_work: float = 0) -> int:
    """Into how many shares, one for a core, to part some work. Each repeats the `shared_work`."""
    if has_accelerator():
        return 1
    return max(min(int(own_work / max(LEAST_SHARE, 2 * shared_work)), machine_cores()), 1)


def in_batches(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`function(items)`, on equal batches of at most `most` along the leading axis."""
    total = len(jax.tree.leaves(items)[0])
    if most >= total:
        return function(items)
    batches = math.ceil(total / max(most, 1))
    size = math.ceil(total / batches)

    def of_batch(start: Array) -> Any:
        cut = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        return function(jax.tree.map(lambda leaf: cut(leaf, start, size), items))

    def joined(leaf: Array) -> Array:
        flat, last = leaf.reshape(batches * size, *leaf.shape[2:]), (batches - 1) * size
        overlap = batches * size - total
        return jnp.concatenate([flat[:last], flat[last + overlap :]]) if overlap else flat

    # The last batch overlaps the one before it, where a remainder would compile a second time.
    starts = np.minimum(np.arange(batches, dtype=np.int32) * size, total - size)
    return jax.tree.map(joined, lax.map(of_batch, starts))


class _Cost(NamedTuple):
    bytes: int  # of the largest array that grows with the items
    own_work: float
    shared_work: float  # what does not depend on the items


def _enough(total: int, cost: _Cost) -> int:
    """The most items that a batch on a CPU should hold, so that every core gets some."""
    # One at a time compiles to fewer kernels, so it wins unless there are many, or they share much.
    if total <= FEW_ITEMS and cost.own_work > max(TINY_WORK, cost.shared_work):
        return 1
    return math.ceil(total / shares(total * cost.own_work, cost.shared_work))


def _trace(
    function: Callable[[Any], Any], item: Any, rows: int = 1
) -> tuple[Callable[[Any], Any], _Cost]:
    """The function as traced for `item`, and what it costs."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(item)
    run, structure = jaxpr_as_fun(closed), jax.tree.structure(shapes)

    def traced(item: Any) -> Any:
        return jax.tree.unflatten(structure, run(*jax.tree.leaves(item)))

    sizes = [
        array.size * array.dtype.itemsize
        for array in dependent_arrays(closed.jaxpr)
        if any(length % rows == 0 for length in array.shape)
    ]
    own_work = dependent_work(closed.jaxpr)
    return traced, _Cost(max([1, *sizes]), own_work + 1, work(closed.jaxpr) - own_work)
