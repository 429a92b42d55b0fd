"""Running members, folds and rows in batches that fit a byte budget."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Var, jaxpr_as_fun, jaxprs_in_params

# The largest array of one batch. A CPU is quickest while it stays in cache.
CPU_BYTES = 2**24
ACCELERATOR_BYTES = 2**29
# Every batch reads the whole model, so very small ones would only waste time.
FEWEST_ROWS = 32


def on_cpu() -> bool:
    """Whether to trace for a CPU. It picks between forms that agree up to rounding."""
    return jax.default_backend() == "cpu"


def budget() -> int:
    """The bytes that the largest array of a batch may take."""
    return CPU_BYTES if on_cpu() else ACCELERATOR_BYTES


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


def map_rows(function: Callable[[Any], Any], rows: Any) -> Any:
    """`function(rows)`, a batch of rows at a time. It must treat each row on its own."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= FEWEST_ROWS:
        return function(rows)
    traced, all_bytes = _trace(function, rows, total)
    most = max(total * budget() // (4 * all_bytes), FEWEST_ROWS)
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


def over_maps(reduce: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The identity on a scalar, but inside `vmap`s its `reduce` over them all, unmapped."""
    reduced = custom_vmap(lambda scalar: scalar)
    reduced.def_vmap(lambda size, mapped, scalars: (reduced(reduce(scalars)), False))
    return reduced


# A `cond` on the result runs one branch, where a mapped `cond` would run both.
everywhere = over_maps(jnp.all)


def if_shared(weight: Array, shared: Callable[[Array], Any], general: Callable[[], Any]) -> Any:
    """`shared(weight[:, :1])` where all targets have the same weights, and else `general()`."""
    if weight.shape[1] == 1:
        return shared(weight)
    # Under a gradient, the shortcut would credit the first column with all of it.
    same = everywhere(jnp.all(weight == weight[:, :1]) & _is_constant(weight))
    return lax.cond(same, lambda: shared(weight[:, :1]), general)


def _is_constant(array: Array) -> Array:
    """False where `array` is being differentiated."""
    return _one_unless_differentiated(array.ravel()[0]) > 0


@jax.custom_jvp
def _one_unless_differentiated(number: Array) -> Array:
    return jnp.ones_like(number)


_one_unless_differentiated.defjvp(lambda primals, _: (jnp.zeros_like(primals[0]),) * 2)


def by_weight_column(solve: Callable[[Array, Array], Any], y: Array, weight: Array) -> Any:
    """`solve(y, weight)` for a solver that takes one weight column and puts targets last.

    It runs once where the targets share their weights, and else once for each target.
    """

    def each() -> Any:
        # Otherwise a gradient would store every target's steps, even if this branch is not taken.
        one = jax.checkpoint(lambda pair: solve(*pair))
        results = map_batches(one, (y.T[..., None], weight.T[..., None]))
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., 0], 0, -1), results)

    return if_shared(weight, lambda shared: solve(y, shared), each)
