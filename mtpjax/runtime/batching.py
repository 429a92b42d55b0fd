"""Running members, folds and rows in batches that fit a byte budget."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Var, jaxpr_as_fun, jaxprs_in_params

from mtpjax.runtime.platforms import has_accelerator

# The largest array of one batch. A CPU is quickest while it stays in cache.
CPU_BYTES = 2**24
ACCELERATOR_BYTES = 2**29
# Every batch reads the whole model, so very small ones would only waste time.
FEWEST_ROWS = 32


def budget() -> int:
    """The bytes that the largest array of a batch may take. It sets no result, only sizes."""
    return ACCELERATOR_BYTES if has_accelerator() else CPU_BYTES


def map_batches(function: Callable[[Any], Any], items: Any, batch_size: int | None = None) -> Any:
    """`jax.vmap(function)(items)`, a batch at a time, with `function` traced and compiled once."""
    total = len(jax.tree.leaves(items)[0])
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), items)
    traced, item_bytes = _trace(function, one)
    most = batch_size or budget() // item_bytes
    if total == 1:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[None], traced(jax.tree.map(lambda a: a[0], items))
        )
    return lax.map(traced, items) if most <= 1 else in_batches(jax.vmap(traced), items, most)


def map_rows(function: Callable[[Any], Any], rows: Any, fewest: int = FEWEST_ROWS) -> Any:
    """`function(rows)`, a batch of rows at a time. It must treat each row on its own."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= fewest:
        return function(rows)
    traced, all_bytes = _trace(function, rows, total)
    most = max(total * budget() // (4 * all_bytes), fewest)
    return traced(rows) if most >= total else in_batches(function, rows, most)


def in_batches(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`function(items)`, on equal batches of at most `most` along the leading axis."""
    total = len(jax.tree.leaves(items)[0])
    if most >= total:
        return function(items)
    batches = math.ceil(total / max(most, 1))
    size = math.ceil(total / batches)
    # Repeating the last item fills the last batch, where a remainder would compile a second time.
    index = jnp.minimum(jnp.arange(batches * size), total - 1).reshape(batches, size)
    results = lax.map(lambda at: function(jax.tree.map(lambda leaf: leaf[at], items)), index)
    return jax.tree.map(lambda leaf: leaf.reshape(batches * size, *leaf.shape[2:])[:total], results)


def _trace(
    function: Callable[[Any], Any], item: Any, rows: int = 1
) -> tuple[Callable[[Any], Any], int]:
    """The function as traced for `item`, and the bytes of the largest array that grows with it."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(item)
    run, structure = jaxpr_as_fun(closed), jax.tree.structure(shapes)

    def traced(item: Any) -> Any:
        return jax.tree.unflatten(structure, run(*jax.tree.leaves(item)))

    sizes = [
        array.size * array.dtype.itemsize
        for array in _dependent_arrays(closed.jaxpr)
        if any(length % rows == 0 for length in array.shape)
    ]
    return traced, max([1, *sizes])


def _dependent_arrays(jaxpr: Any) -> Iterator[Any]:
    dependent = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(given, Var) and given in dependent for given in equation.invars):
            dependent.update(equation.outvars)
            yield from (made.aval for made in equation.outvars)
            for inner in jaxprs_in_params(equation.params):
                yield from _dependent_arrays(inner)
