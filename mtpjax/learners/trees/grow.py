"""Growing many trees level by level on presorted columns.

The rows of all open nodes lie in one pool of fixed capacity C, node by node. Each round splits
every node in the pool, drops the rows that have reached a leaf, and admits more trees into the
space that is left. So shapes are fixed, yet the work follows the rows that are still open.
Random thresholds need no order, so under them it has no columns.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from mtpjax.learners.trees.split import Nodes, Rules, best_splits, random_splits
from mtpjax.learners.trees.structure import Structure
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.segments import gather_rows, put, running_count, running_sums, stored, take
from mtpjax.runtime import batching
from mtpjax.runtime.platforms import has_accelerator
from mtpjax.runtime.precision import precise
from mtpjax.runtime.work import expecting


class _Place(NamedTuple):
    """What stays with a position of the pool. Slots are numbered through all the trees."""

    slot: Array
    low: Array  # the node holds the slots from low up to, but not including, high
    high: Array
    link: Array  # the entry of `children` that will point to this node
    seed: Array
    depth: Array | int


class _Pool(NamedTuple):
    filled: Array
    admitted: Array  # the number of trees let in so far
    row: Array  # (C,) the training row at each position
    order: Array  # (C, p) each node's positions, sorted by each feature
    at: _Place


class Samples(NamedTuple):
    """What B forests are grown on."""

    order: Array  # (B, n, p) the rows, sorted by each feature
    x: Array  # (B, n, p)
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
    def merged_forests(size: int, mapped: Any, samples: Samples) -> tuple[Structure, Structure]:
        def merge(array: Array, is_mapped: bool) -> Array:
            array = array if is_mapped else jnp.broadcast_to(array, (size, *array.shape))
            return lax.collapse(array, 0, 2)

        grown = forests(jax.tree.map(merge, samples, mapped[0]))
        parted = jax.tree.map(lambda array: array.reshape(size, -1, *array.shape[1:]), grown)
        return parted, jax.tree.map(lambda _: True, grown)

    one_forest = jax.tree.map(lambda array: array[None], samples)
    return jax.tree.map(lambda array: array[0], forests(one_forest))


def _capacity(trees: int, slots: int, p: int, targets: int) -> int:
    """A CPU wants a pool that stays in cache, an accelerator one that holds many trees.

    The capacity sets only how many trees grow at once, not their splits.
    """
    if has_accelerator():
        wanted = min(batching.budget() // (4 * p * (targets + 1)), trees * slots)
    else:
        wanted = min(2**19 // p, max(2000, 6 * slots), trees * slots // 8)
    return max(wanted, min(slots + slots // 4, trees * slots)) + 1  # the last position is spare


def _cells(positions: Array) -> Array:
    """Where positions (..., p), one for each feature, lie in a flattened order."""
    p = positions.shape[-1]
    return positions.astype(jnp.int32) * p + jnp.arange(p, dtype=jnp.int32)


def _arranged(order: Array, cells: Array, values: Array) -> Array:
    """The order (C, p) with `values` written to its `cells`. Its last position is the spare."""
    spares = jnp.broadcast_to(_cells(jnp.full(order.shape[1], len(order) - 1)), cells.shape)
    return put(*map(jnp.ravel, (order, cells, values, spares))).reshape(order.shape)


def _parted(
    order: Array, moved: Array, own: Array, start: Array, cut: Array, first: Array
) -> Array:
    """The next order (C, p): in each column of a node, the left child's entries come first.

    `moved` is the old order with its entries renumbered. The others are (C,): the new number of
    each position, of its node's start and of the cut, and whether it is its node's first.
    """
    if not order.shape[1]:
        return order

    def goes_left(item: tuple[Array, ...]) -> Array:
        moved, _, _, cut = item
        return (moved < cut).astype(jnp.int32)

    def cells(on_the_left: Array, item: tuple[Array, ...]) -> Array:
        moved, own, start, cut = item
        return _cells(
            jnp.where(moved < cut, start + on_the_left - 1, cut + own - start - on_the_left)
        )

    # In a node that leaves the pool, every number is the spare one, and so nothing goes left.
    return _arranged(order, running_sums((moved, own, start, cut), first, goes_left, cells), moved)


def _grow(samples: Samples, slots: int, rules: Rules) -> Structure:
    forests, n, p = samples.x.shape
    per_forest = samples.seeds.shape[1]
    x, y, weight, size, draws, seeds = (lax.collapse(array, 0, 2) for array in samples[1:])
    trees = forests * per_forest
    capacity = _capacity(trees, slots, p, y.shape[1])
    if max(2 * trees * n, p * capacity, x.size) >= 2**31:
        raise ValueError(
            f"Forest: {trees} trees on {n:,} × {p} values are past 32-bit indices. "
            "Use an Ensemble of smaller forests, or fewer rows."
        )
    # A value that is to be discarded is written to a spare entry, which needs no branch.
    spare, spare_slot = capacity - 1, trees * slots
    position = jnp.arange(capacity, dtype=jnp.int32)
    in_bag = (draws > 0).sum(1, dtype=jnp.int32)

    # Every admission passes over the pool and waits for the host, so a large pool takes many trees.
    at_once = max(capacity // (8 * slots), 1)

    def has_room(pool: _Pool) -> Array:
        return (pool.admitted < trees) & (pool.filled + in_bag[pool.admitted] <= spare)

    def admit(pool: _Pool) -> _Pool:
        waiting = pool.admitted + jnp.arange(at_once, dtype=jnp.int32)
        tree = jnp.minimum(waiting, trees - 1)
        forest, held = lax.div(tree, np.int32(per_forest)), take(in_bag, tree)
        end = pool.filled + held.cumsum(dtype=jnp.int32)
        enters, first = (waiting < trees) & (end <= spare), end - held

        def positions_of(is_held: Array) -> Array:
            """Free positions of the pool for the rows that are held, and the spare for others."""
            offsets = jnp.expand_dims(first - 1, range(1, is_held.ndim))
            counts = running_count(is_held.swapaxes(0, 1)).swapaxes(0, 1)
            return jnp.where(is_held, offsets + counts, spare)

        row_position = positions_of((take(draws, tree) > 0) & enters[:, None])  # (at_once, n)
        sorted_positions = jax.vmap(take)(row_position, take(samples.order, forest))
        low = tree[:, None] * slots
        root = _Place(
            slot=low + row_position - first[:, None],
            low=low,
            high=low + held[:, None],
            link=2 * low + 1,
            seed=take(seeds, tree)[:, None],
            depth=0,
        )
        row = put(pool.row, row_position, jnp.arange(n), spare)
        cells = stored(_cells(positions_of(sorted_positions < spare)))
        order = _arranged(pool.order, cells, sorted_positions)
        at = jax.tree.map(lambda old, new: put(old, row_position, new, spare), pool.at, root)
        filled = pool.filled + (held * enters).sum(dtype=jnp.int32)
        return _Pool(filled, pool.admitted + enters.sum(dtype=jnp.int32), row, order, at)

    def split_all(state: tuple[_Pool, Structure]) -> tuple[_Pool, Structure]:
        pool, grown = state
        with expecting(steps=1):
            pool = lax.while_loop(has_room, admit, pool)
        at, live = pool.at, position < pool.filled
        start = jnp.where(live, position - (at.slot - at.low), position)
        last = jnp.where(live, position + (at.high - 1 - at.slot), position)
        tree = lax.div(at.slot, np.int32(slots)) * live
        times = take(draws.ravel(), tree * n + pool.row).astype(weight.dtype)
        row = lax.div(tree, np.int32(per_forest)) * n + pool.row
        values = gather_rows(y, row), take(weight, row) * times[:, None], take(size, row)
        nodes = Nodes(start, last, at.seed, *values)
        found, feature, threshold, cut, source = (
            random_splits(nodes, x, row, rules)
            if rules.random_thresholds
            else best_splits(nodes, x, row, pool.order, rules)
        )
        if rules.depth is not None:
            found &= at.depth < rules.depth

        # A split is identified by the slot at its cut, which no other split of the tree shares.
        split_id = at.slot + cut - position
        entry = jnp.where(found & (position == cut), split_id, spare_slot)
        link = jnp.where(found & (position == cut), at.link, 2 * spare_slot)
        # A split pair is two leaves already.
        row, stays = take(pool.row, source), found & (last - start > 1)
        grown = grown._replace(
            feature=put(grown.feature, entry, feature, spare_slot),
            threshold=put(grown.threshold, entry, threshold, spare_slot),
            children=put(grown.children, link, split_id - tree * slots, 2 * spare_slot),
            rows=put(grown.rows, jnp.where(live & ~stays, at.slot, spare_slot), row, spare_slot),
        )

        # The gaps left by leaves close up, and each feature's order is parted at the cut.
        kept = running_count(stays)
        compacted = jnp.where(stays, kept - 1, spare)
        gone = jnp.full(capacity, spare, pool.order.dtype)
        moved = take(put(gone, jnp.where(stays, source, spare), compacted, spare), pool.order)
        new_start, new_cut = (
            jnp.where(stays, compacted + a - position, spare) for a in (start, cut)
        )
        order = _parted(pool.order, moved, compacted, new_start, new_cut, nodes.first)
        right = position >= cut
        low, high = jnp.where(right, split_id, at.low), jnp.where(right, at.high, split_id)
        children = _Place(
            at.slot, low, high, 2 * split_id + right, mix(at.seed, right), at.depth + 1
        )
        filled, row = kept[-1], put(pool.row, compacted, row, spare)
        at = jax.tree.map(lambda old, new: put(old, compacted, new, spare), at, children)
        return _Pool(filled, pool.admitted, row, order, at), grown

    def unfinished(state: tuple[_Pool, Structure]) -> Array:
        pool, _ = state
        return (pool.filled > 0) | (pool.admitted < trees)

    zero, zeros = jnp.zeros((), jnp.int32), jnp.zeros_like(position)
    places = _Place(zeros, zeros, zeros, zeros, seed=zeros.astype(jnp.uint32), depth=zeros)
    is_narrow = capacity <= 2**16 and not has_accelerator()  # so that more of it stays in cache
    order = jnp.zeros((capacity, samples.order.shape[2]), jnp.uint16 if is_narrow else jnp.int32)
    pool = _Pool(zero, zero, zeros, order, places)
    empty = Structure(
        feature=jnp.full(spare_slot + 1, p, np.min_scalar_type(p)),
        threshold=jnp.zeros(spare_slot + 1, y.dtype),
        children=jnp.zeros(2 * spare_slot + 1, np.min_scalar_type(slots)),
        rows=jnp.zeros(spare_slot + 1, np.min_scalar_type(n)),
        filled=in_bag,
    )
    depth = min(math.log2(slots), rules.depth or math.inf)
    with expecting(steps=depth * (1 + trees * slots / capacity)):
        _, grown = lax.while_loop(unfinished, split_all, (pool, empty))

    def by_tree(field: Array) -> Array:
        return field[:-1].reshape(forests, per_forest, -1)  # without the spare entry

    return Structure(
        feature=by_tree(grown.feature),
        threshold=by_tree(grown.threshold),
        children=by_tree(grown.children),
        rows=by_tree(grown.rows),
        filled=in_bag.reshape(forests, per_forest),
    )
