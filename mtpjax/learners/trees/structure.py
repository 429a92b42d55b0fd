"""How a grown tree is stored, and how rows find their way down it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from mtpjax.numerics.segments import stored, take
from mtpjax.runtime.batching import in_batches
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.precision import precise
from mtpjax.runtime.work import expecting


class Structure(NamedTuple):
    """A tree over m slots, with a leading axis for a forest.

    The tree's training rows fill the first `filled` slots, leaf by leaf from left to right, so
    every node is a range of slots. Split k parts the slots below k from the rest of its range.
    Memory is therefore linear in the rows at any depth.
    """

    feature: Array  # (m,) p where the slot is not a split
    threshold: Array  # (m,) a row goes right if its feature is above this
    children: Array  # (2m,) split k leads to 2k and 2k + 1; 0 is a leaf; entry 1 is the root
    rows: Array  # (m,) the training row in each slot
    filled: Array  # ()


class _Descent(NamedTuple):
    """Where each item stands in each tree. The arrays are (trees, items)."""

    split: Array  # 0 once the item is in a leaf
    low: Array  # its node holds the slots from low up to, but not including, high
    high: Array
    seen: Any  # what `visit` has kept


def descend(
    trees: Structure,
    count: int,
    goes_right: Callable[[Array], Array],
    visit: Callable[[Any, Array, Array], Any] = lambda seen, low, high: seen,
    seen: Any = None,
) -> tuple[Array, Array, Any]:
    """Send `count` items down each tree; give their leaves' slot ranges and what `visit` kept.

    `goes_right` gets each item's split as an index into the trees' flattened arrays.
    """
    first_slot = jnp.arange(len(trees.rows), dtype=jnp.int32)[:, None] * trees.rows.shape[1]

    def step(state: _Descent) -> _Descent:
        split, low, high, seen = state
        right = stored((goes_right(first_slot + split) & (split > 0)).astype(jnp.int32))
        low = jnp.where(right, split, low)
        high = jnp.where((split > 0) & (right == 0), split, high)
        child = take(trees.children.ravel(), stored(2 * (first_slot + split) + right))
        return _Descent(child.astype(jnp.int32), low, high, visit(seen, low, high))

    zero = jnp.zeros((len(trees.rows), count), jnp.int32)
    root, high = zero + trees.children[:, 1:2].astype(jnp.int32), zero + trees.filled[:, None]
    start = _Descent(root, zero, high, visit(seen, zero, high))
    with expecting(steps=2 * math.log2(trees.rows.shape[1])):
        last = lax.while_loop(lambda state: state.split.astype(float).max() > 0, step, start)
    return last.low, last.high, last.seen


def leaves(trees: Structure, x: Array, least: Array | None = None) -> tuple[Array, Array]:
    """(trees, n) twice: the range of slots of the leaf that each row of `x` falls in.

    With `least`, it is the deepest node of at least so many slots, or else the root. Sizes of
    shape (k, 1, 1) give ranges of shape (k, trees, n).
    """
    n, p = x.shape

    @precise
    def of_forest(most: int, trees: Structure, x: Array, least: Any) -> tuple[Array, Array]:
        def keep_large(
            kept: tuple[Array, Array] | None, low: Array, high: Array
        ) -> tuple[Array, Array]:
            # Nothing is kept before the root, which therefore counts whatever its size.
            is_large = (high - low >= least) | (kept is None)
            kept_low, kept_high = kept or (0, 0)
            return jnp.where(is_large, low, kept_low), jnp.where(is_large, high, kept_high)

        def of_group(group: Structure) -> tuple[Array, Array]:
            def goes_right(split: Array) -> Array:
                split = stored(split)
                feature = jnp.minimum(take(group.feature.ravel(), split).astype(jnp.int32), p - 1)
                cell = stored(jnp.arange(n, dtype=jnp.int32) * p + feature)
                return take(x.ravel(), cell) > take(group.threshold.ravel(), split)

            if least is None:
                low, high, _ = descend(group, n, goes_right)
                return low, high
            _, _, ranges = descend(group, n, goes_right, keep_large)
            return jax.tree.map(lambda end: jnp.moveaxis(end, -2, 0), ranges)

        return jax.tree.map(lambda end: jnp.moveaxis(end, 0, -2), in_batches(of_group, trees, most))

    fixed = lax.stop_gradient((trees, x, least))
    # On a CPU, a few trees at a time stay in cache and do not wait for the deepest of all.
    # But taking them out copies them, which a few rows would not repay.
    count, slots = trees.rows.shape
    at_once = 2048 // max(n, 1) if slots <= 32 * n else count
    few_at_a_time = sequential_vmap(functools.partial(of_forest, at_once))
    return by_platform(
        cpu=lambda: few_at_a_time(*fixed), accelerator=lambda: of_forest(count, *fixed)
    )
