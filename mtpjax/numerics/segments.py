"""Gathers, scatters and restarting sums, for items that lie group by group in one array."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.runtime.platforms import by_platform, in_one_kernel

WIDE_ROW = 8  # numbers


def take(table: Array, index: Array) -> Array:
    """`table[index]` for indices known to be in range, without the cost of checking them."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: Array, index: Array, values: Any, spare: Any = -1) -> Array:
    """`table[index] = values` for distinct indices known to be in range.

    To discard a value, aim it at the entry `spare`, whose content then means nothing. A CPU writes
    it there, which is quicker than a branch. An accelerator's threads would queue for that one
    address, so they skip the write.
    """
    values = jnp.asarray(values, table.dtype)

    def write_all() -> Array:
        return table.at[index].set(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def skip_spare() -> Array:
        entries = table.at[jnp.where(index == spare, len(table), index)]
        return entries.set(values, mode="drop", wrap_negative_indices=False, unique_indices=True)

    return by_platform(cpu=write_all, accelerator=skip_spare)


def stored(values: Array) -> Array:
    """`values`, computed once and written out before a gather or scatter reads them.

    XLA's CPU backend otherwise folds their computation into the reader, where it is repeated and
    not vectorised. It never folds into a scatter's operand.
    """
    corner = (jnp.zeros(2, jnp.int32),) * values.ndim
    return by_platform(
        cpu=lambda: values.at[corner].add(0, mode="promise_in_bounds"), accelerator=lambda: values
    )


def entry(table: Array, index: Array) -> Array:
    """`table[index]` for one index. Inside a loop on a CPU, it reads a whole row at once."""
    return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def gather_rows(table: Array, index: Array) -> Array:
    """`take` for wide rows, which a CPU's gather would copy one number at a time."""
    if table[0].size < WIDE_ROW:
        return stored(take(table, index))
    return by_platform(
        cpu=lambda: in_one_kernel(lambda: lax.map(functools.partial(entry, table), index)),
        accelerator=lambda: take(table, index),
    )


def running_sums(
    items: Any,
    first: Array,
    term: Callable[[Any], Any] = lambda item: item,
    finish: Callable[[Any, Any], Any] = lambda total, item: total,
    combine: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """`finish` of the running sum of `term(item)` down axis 0, restarting where `first` is set.

    A plain cumulative sum would lose a small group's digits to the groups before it. One pass is
    quickest on a CPU, and a parallel scan elsewhere. Items may be pytrees. `combine` takes the
    place of addition.
    """

    def add(total: Any, terms: Any, restart: Array) -> Any:
        if combine is not None:
            return jax.tree.map(functools.partial(jnp.where, restart), terms, combine(total, terms))
        return jax.tree.map(lambda a, b: jnp.where(restart, 0, a) + b, total, terms)

    def join(left: tuple[Any, Array], right: tuple[Any, Array]) -> tuple[Any, Array]:
        (left_total, left_restarts), (right_total, right_restarts) = left, right
        return add(left_total, right_total, right_restarts), left_restarts | right_restarts

    def step(total: Any, inputs: tuple[Any, Array]) -> tuple[Any, Any]:
        item, restart = inputs
        total = add(total, term(item), restart)
        return total, finish(total, item)

    def in_one_pass() -> Any:
        zero = jax.tree.map(jnp.zeros_like, term(jax.tree.map(lambda a: a[0], items)))
        return in_one_kernel(lambda: lax.scan(step, zero, (items, first))[1])

    def in_parallel() -> Any:
        totals, _ = lax.associative_scan(jax.vmap(join), (jax.vmap(term)(items), first))
        return jax.vmap(finish)(totals, items)

    return by_platform(cpu=in_one_pass, accelerator=in_parallel)


def running_count(flags: Array, start: Array | None = None) -> Array:
    """The number of set flags so far down axis 0, or since the `start` of each one's group."""
    counts = flags.astype(jnp.int32)

    def in_one_pass() -> Array:  # XLA's `cumsum` is slower on a CPU
        position = jnp.arange(len(flags), dtype=jnp.int32)
        return running_sums(counts, position == (-1 if start is None else start))

    def in_parallel() -> Array:  # integers lose no digits to the groups before them
        total = counts.cumsum(0, jnp.int32)
        return total if start is None else total - take(total - counts, start)

    return by_platform(cpu=in_one_pass, accelerator=in_parallel)


def rows_where(flags: Array, count: int) -> Array:
    """The first `count` indices of set flags, padded with `len(flags)`.

    It is `jnp.flatnonzero` without its cumulative sums, which are slow on a CPU.
    """
    place = jnp.where(flags, running_count(flags) - 1, count)
    indices = jnp.arange(len(flags), dtype=jnp.int32)
    return jnp.full(count, len(flags), jnp.int32).at[place].set(indices, mode="drop")


def segment_max(values: Array, start: Array) -> Array:
    """At each position, the largest value among the positions that share its `start`."""
    largest = values.at[start].max(
        values, mode="promise_in_bounds", wrap_negative_indices=False, indices_are_sorted=True
    )
    return take(largest, start)


def sort_keys(values: Array) -> Array:
    """Integers that sort as these finite floats do, and much faster."""
    bits = lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}"))
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


def argsort(values: Array) -> Array:
    """The stable `argsort` along the last axis of a finite array."""
    index = lax.broadcasted_iota(jnp.int32, values.shape, values.ndim - 1)
    return lax.sort((sort_keys(values), index), num_keys=1)[1]
