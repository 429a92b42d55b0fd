"""Work that is done once for each open node of the pool, and not for each of its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.segments import put, running_count, running_sums, take
from mtpjax.runtime.platforms import by_platform, in_one_kernel
from mtpjax.runtime.work import expecting


class NodeList(NamedTuple):
    """The nodes that have two rows or more, of which a pool of C positions holds at most C / 2."""

    total: Array
    start: Array  # (C / 2 + 1,) each node's first position; the last entry is spare
    last: Array
    number: Array  # (C,) the node at each position, or the spare one

    @classmethod
    def of(cls, start: Array, last: Array) -> "NodeList":
        """From the first and last position of the node at each position."""
        position, spare = jnp.arange(len(start), dtype=jnp.int32), len(start) // 2
        so_far = running_count((position == start) & (last > start))
        number = jnp.where(last > start, so_far - 1, spare)
        entry, zeros = jnp.where(position == start, number, spare), jnp.zeros(spare + 1, jnp.int32)
        starts, lasts = (put(zeros, entry, end, spare) for end in (start, last))
        return cls(so_far[-1], starts, lasts, number)

    def map(self, function: Callable[[Array], Any]) -> Any:
        """`function(node)` for each node. The entries past `total` mean nothing."""
        return by_platform(
            cpu=lambda: self._in_turn(function),
            accelerator=lambda: jax.vmap(function)(jnp.arange(len(self.start), dtype=jnp.int32)),
        )

    def reduce(
        self,
        term: Callable[[Array, Array], Any],
        combine: Callable[[Any, Any], Any],
        finish: Callable[[Array, Any], Any],
    ) -> Any:
        """For each node, `finish(node, total)` of `term(node, position)` over its positions."""

        def of_node(node: Array) -> Any:
            start, last = take(self.start, node), take(self.last, node)

            def add(position: Array, total: Any) -> Any:
                return combine(total, term(node, position))

            with expecting(steps=4):
                return finish(node, lax.fori_loop(start + 1, last + 1, add, term(node, start)))

        def in_parallel() -> Any:
            position = jnp.arange(len(self.number), dtype=jnp.int32)
            first, terms = (
                position == take(self.start, self.number),
                jax.vmap(term)(self.number, position),
            )
            totals = running_sums(terms, first, combine=combine)
            totals = jax.tree.map(lambda running: take(running, self.last), totals)
            return jax.vmap(finish)(jnp.arange(len(self.start), dtype=jnp.int32), totals)

        return by_platform(cpu=lambda: self._in_turn(of_node), accelerator=in_parallel)

    def _in_turn(self, function: Callable[[Array], Any]) -> Any:
        def store(node: Array, tables: Any) -> Any:
            def updated(table: Array, entry: Array) -> Array:
                return lax.dynamic_update_index_in_dim(
                    table, entry, node, 0, allow_negative_indices=False
                )

            # As one operation, or XLA would share a node's many small ones among threads.
            return jax.tree.map(updated, tables, in_one_kernel(lambda: function(node)))

        def loop() -> Any:
            with expecting(steps=len(self.start) / 2):
                return lax.fori_loop(jnp.int32(0), self.total, store, tables)

        form = jax.eval_shape(function, self.total)
        tables = jax.tree.map(lambda a: jnp.zeros((len(self.start), *a.shape), a.dtype), form)
        return in_one_kernel(loop)
