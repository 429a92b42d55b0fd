"""Growing many trees level by level on presorted columns.

The rows of all open nodes lie in one pool of fixed capacity C, node by node. Each round splits
every node in the pool, drops the rows that have reached a leaf, and admits more trees into the
space that is left. So shapes are fixed, yet the work follows the rows that are still open.
Random thresholds need no order, so under them the sorted arrays have no rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from mtpjax.learners.trees.split import Nodes, Rules, best_splits, random_splits
from mtpjax.learners.trees.structure import Structure
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.segments import put, running_count, running_sums, stored, take
from mtpjax.runtime import batching
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.precision import precise


class _Place(NamedTuple):
    """What stays with a position of the pool. Slots are numbered through all the trees."""

    slot: Array
    low: Array  # the node holds the slots from low up to, but not including, high
    high: Array
    link: Array  # the entry of `children` that will point to this node
    seed: Array
    depth: Array


class _Pool(NamedTuple):
    filled: Array
    admitted: Array  # the number of trees let in so far
    row: Array  # (C,) the training row at each position
    order: Array  # (p, C) each node's positions, sorted by each feature
    x: Array  # (p, C) the features in that order
    at: _Place


class Samples(NamedTuple):
    """What B forests are grown on."""

    x: Array  # (B, p, n) each feature, sorted
    order: Array  # (B, p, n) the rows in that order
    unsorted: Array  # (B, n, p)
    y: Array  # (B, n, L)
    weight: Array  # (B, n, 1) or (B, n, L)
    size: Array  # (B, n) the number of rows that each counts as
    draws: Array  # (B, trees, n) how often each tree holds each row
    seeds: Array  # (B, trees)


def grow(samples: Samples, slots: int, rules: Rules) -> Structure:
    """Grow the trees of one forest, given without the leading axis, with `slots` slots each.

    Under `vmap`, all the forests share one pool, so that none waits for the deepest.
    """

    @custom_vmap
    @precise
    def forests(samples: Samples) -> Structure:
        return _grow(samples, slots, rules)

    @forests.def_vmap
    def joined(size: int, mapped: Any, samples: Samples) -> tuple[Structure, Structure]:
        def merge(array: Array, is_mapped: bool) -> Array:
            array = array if is_mapped else jnp.broadcast_to(array, (size, *array.shape))
            return lax.collapse(array, 0, 2)

        grown = forests(jax.tree.map(merge, samples, mapped[0]))
        parted = jax.tree.map(lambda array: array.reshape(size, -1, *array.shape[1:]), grown)
        return parted, jax.tree.map(lambda _: True, grown)

    return jax.tree.map(lambda a: a[0], forests(jax.tree.map(lambda a: a[None], samples)))


def _capacity(trees: int, slots: int, p: int, targets: int) -> int:
    """A CPU wants a pool that stays in cache, an accelerator one that holds many trees.

    The capacity sets only how many trees grow at once, not their splits.
    """
    if has_accelerator():
        wanted = min(batching.budget() // (4 * p * (targets + 1)), trees * slots)
    else:
        wanted = min(2**16 // p, max(2000, 6 * slots), trees * slots // 8)
    return max(wanted, min(slots + slots // 4, trees * slots)) + 1  # the last position is spare


def _grow(samples: Samples, slots: int, rules: Rules) -> Structure:
    (forests, n, p), each = samples.unsorted.shape, samples.seeds.shape[1]
    unsorted, y, weight, size, draws, seeds = (a.reshape(-1, *a.shape[2:]) for a in samples[2:])
    trees = forests * each
    capacity = _capacity(trees, slots, p, y.shape[1])
    if max(2 * trees * n, p * capacity) >= 2**31:
        raise ValueError(
            f"Forest: {trees} trees on {n:,} × {p} values are past 32-bit indices. "
            "Use an Ensemble of smaller forests, or fewer rows."
        )
    spare, spare_slot = capacity - 1, trees * slots
    position = jnp.arange(capacity, dtype=jnp.int32)
    column = jnp.arange(samples.x.shape[1], dtype=jnp.int32)[:, None]
    in_bag = (draws > 0).sum(1, dtype=jnp.int32)

    def arrange(pool: _Pool, destination: Array, order: Array, x: Array) -> tuple[Array, Array]:
        cells = stored(column * capacity + destination)
        order, x = put(pool.order.ravel(), cells, order), put(pool.x.ravel(), cells, x)
        return order.reshape(pool.x.shape), x.reshape(pool.x.shape)

    def has_room(pool: _Pool) -> Array:
        return (pool.admitted < trees) & (pool.filled + in_bag[pool.admitted] <= spare)

    def admit(pool: _Pool) -> _Pool:
        tree, forest = pool.admitted, lax.div(pool.admitted, np.int32(each))

        def seats(held: Array) -> Array:
            return jnp.where(held, pool.filled + running_count(held.T).T - 1, spare)

        seat = seats(draws[tree] > 0)
        seated, low = take(seat, samples.order[forest]), tree * slots
        root: tuple[Any, ...] = (
            low + position - pool.filled,
            low,
            low + in_bag[tree],
            2 * low + 1,
            seeds[tree],
            0,
        )
        is_new = position >= pool.filled
        return _Pool(
            pool.filled + in_bag[tree],
            tree + 1,
            put(pool.row, seat, jnp.arange(n)),
            *arrange(pool, seats(seated < spare), seated, samples.x[forest]),
            _Place(*(jnp.where(is_new, a, b) for a, b in zip(root, pool.at, strict=True))),
        )

    def split_all(state: tuple[_Pool, Structure]) -> tuple[_Pool, Structure]:
        pool, grown = lax.while_loop(has_room, admit, state[0]), state[1]
        at, live = pool.at, position < pool.filled
        start = jnp.where(live, position - (at.slot - at.low), position)
        last = jnp.where(live, position + (at.high - 1 - at.slot), position)
        tree = lax.div(at.slot, np.int32(slots)) * live
        times = take(draws.ravel(), tree * n + pool.row).astype(weight.dtype)
        row = lax.div(tree, np.int32(each)) * n + pool.row
        values = take(y, row), take(weight, row) * times[:, None], take(size, row)
        nodes = Nodes(start, last, at.seed, *values)
        found, feature, threshold, cut, chosen = (
            random_splits(nodes, take(unsorted, row), rules)
            if rules.random_thresholds
            else best_splits(nodes, pool.order, pool.x, rules)
        )
        if rules.depth is not None:
            found &= at.depth < rules.depth

        # A split is named by the slot at its cut, which no other split of the tree shares.
        name = at.slot + cut - position
        entry = jnp.where(found & (position == cut), name, spare_slot)
        link = jnp.where(found & (position == cut), at.link, 2 * spare_slot)
        # A split pair is two leaves already.
        row, stays = take(pool.row, chosen), found & (last - start > 1)
        grown = grown._replace(
            feature=put(grown.feature, entry, feature),
            threshold=put(grown.threshold, entry, threshold),
            children=put(grown.children, link, name - tree * slots),
            rows=put(grown.rows, jnp.where(live & ~stays, at.slot, spare_slot), row),
        )

        # The gaps left by leaves close up, and each feature's order is parted at the cut.
        kept = running_count(stays)
        closed = jnp.where(stays, kept - 1, spare)
        moved = take(put(position, jnp.where(stays, chosen, spare), closed), pool.order)
        goes_left = moved < closed + cut - position
        lefts = running_sums(goes_left.T.astype(jnp.int32), position == start).T
        offset = jnp.where(goes_left, start - position - 1 + lefts, cut - start - lefts)
        right = position >= cut
        low, high = jnp.where(right, name, at.low), jnp.where(right, at.high, name)
        children = _Place(at.slot, low, high, 2 * name + right, mix(at.seed, right), at.depth + 1)
        pool = _Pool(
            kept[-1],
            pool.admitted,
            put(pool.row, closed, row),
            *arrange(pool, closed + offset * stays, moved, pool.x),
            _Place(*(put(old, closed, new) for old, new in zip(at, children, strict=True))),
        )
        return pool, grown

    def unfinished(state: tuple[_Pool, Structure]) -> Array:
        return (state[0].filled > 0) | (state[0].admitted < trees)

    zero, zeros = jnp.zeros((), jnp.int32), jnp.zeros_like(position)
    places, order = _Place(*[zeros] * 6)._replace(seed=zeros.astype(jnp.uint32)), zeros * column
    pool = _Pool(zero, zero, zeros, order, order.astype(y.dtype), places)
    blank = Structure(
        jnp.full(spare_slot + 1, p, np.min_scalar_type(p)),
        jnp.zeros(spare_slot + 1, y.dtype),
        jnp.zeros(2 * spare_slot + 1, np.min_scalar_type(slots)),
        jnp.zeros(spare_slot + 1, np.min_scalar_type(n)),
        in_bag,
    )
    grown = lax.while_loop(unfinished, split_all, (pool, blank))[1]
    fields = (field[:-1].reshape(forests, each, -1) for field in grown[:-1])
    return Structure._make([*fields, in_bag.reshape(forests, each)])
