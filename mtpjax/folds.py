"""Ways to split data into folds.

A splitter is a value with `split(live, y, key)`, which gives (train, test) masks of shape (k, n)
over the n items of one axis. Only the `live` items need to be dealt out evenly.
"""

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.hashing import mix, seed_of
from mtpjax.core.protocols import Key, two_keys
from mtpjax.core.values import count, is_traced, value
from mtpjax.numerics.segments import running_count

SETTINGS = ("cell", "row", "target", "both")


def _held_out(fold: Array, k: int) -> tuple[Array, Array]:
    test = fold == jnp.arange(k)[:, None]
    return ~test, test


def _dealt(live: Array, k: int, key: Key) -> Array:
    """Fold numbers: the i-th live item goes to fold i mod k, after a shuffle if there is a key."""
    if k > len(live):
        raise ValueError(f"folds: {len(live)} items cannot fill {k} folds. Use fewer, or 'loo'.")
    rank = running_count(live) - 1
    if key is not None:
        order = jnp.lexsort((mix(seed_of(key), rank), ~live))
        rank = jnp.zeros_like(rank).at[order].set(jnp.arange(len(live), dtype=rank.dtype))
    return jnp.where(live, rank % k, -1)


@value
class KFold:
    """`k` folds of equal size. Item i goes to fold i mod k, after a shuffle if there is a key."""

    k: int = count(10, least=2)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        return _held_out(_dealt(live, self.k, key), self.k)

    def most_tested(self, items: int) -> int:
        return math.ceil(items / self.k)


@value
class LeaveOneOut:
    """One fold for each item."""

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        if len(live) > 30_000:
            raise ValueError(f"folds='loo' would refit {len(live):,} times. Use leave_one_out.")
        return _held_out(jnp.arange(len(live)), len(live))

    def most_tested(self, items: int) -> int:
        return 1


@value
class Assigned:
    """Folds given by number, from 0 to k − 1. An item numbered −1 is never tested."""

    fold: Array
    k: int = count(least=1)
    largest: int | None = count(None)

    def split(self, live: Array, y: Array, key: Key) -> tuple[Array, Array]:
        if self.fold.size != len(live):
            raise ValueError(
                f"folds has {self.fold.size} numbers, but there are {len(live)} items."
            )
        return _held_out(self.fold.ravel(), self.k)

    def most_tested(self, items: int) -> int:
        return self.largest or items


def as_splitter(folds: Any) -> Any:
    """The splitter that a count, "loo" or an array of fold numbers stands for."""
    if dataclasses.is_dataclass(folds) and hasattr(folds, "split"):
        return folds
    if isinstance(folds, str) and folds == "loo":
        return LeaveOneOut()
    if isinstance(folds, numbers.Integral):
        if int(folds) < 2:
            raise ValueError(f"folds must be at least 2; got {folds}.")
        return KFold(int(folds))
    if is_traced(folds):
        raise ValueError("folds: traced numbers need their count, as in folds.Assigned(fold, k).")
    given = np.asarray(folds)
    if given.dtype.kind not in "iuf" or not given.ndim or (given % 1 != 0).any():
        raise ValueError(
            "folds must be a count, 'loo', an array of fold numbers or a splitter from "
            f"mtpjax.folds; got {folds!r}."
        )
    used, sizes = np.unique(given[given >= 0], return_counts=True)
    if not len(used) or sizes.max() == given.size:
        raise ValueError("folds must leave something to train on and something to test.")
    fold = np.where(given >= 0, np.searchsorted(used, given), -1).astype(np.int32)
    return Assigned(jnp.asarray(fold), len(used), int(sizes.max()))


class Masks(NamedTuple):
    """Each fold's cells, as the product of factors that broadcast to (k, n, L)."""

    train: tuple[Array, ...]
    test: tuple[Array, ...]


def cells(factors: tuple[Array, ...]) -> Array:
    """The mask that the factors of `Masks.train` or `Masks.test` stand for."""
    return factors[0] if len(factors) == 1 else factors[0] & cells(factors[1:])


def masks(splitter: Any, setting: str, y: Array, live: Array, key: Key) -> Masks:
    """Split the `live` (n, L) cells of y by what is new at test time."""
    if setting not in SETTINGS:
        raise ValueError(f"setting must be one of {SETTINGS}; got {setting!r}.")
    if setting == "cell":
        split = splitter.split(live.ravel(), y.reshape(-1, 1), key)
        return Masks(*((mask.reshape(-1, *y.shape),) for mask in split))

    def by_row(key: Key) -> Masks:
        split = getattr(splitter, "rows", splitter).split(live.any(1), y, key)
        return Masks(*((mask[:, :, None],) for mask in split))

    def by_target(key: Key) -> Masks:
        split = getattr(splitter, "targets", splitter).split(live.any(0), y.T, key)
        return Masks(*((mask[:, None],) for mask in split))

    if setting != "both":
        return by_row(key) if setting == "row" else by_target(key)
    # Every row fold meets every target fold; cells that share a row or a target with the block
    # are in neither mask.
    row_key, target_key = two_keys(key)
    rows, targets = by_row(row_key), by_target(target_key)
    row_folds, target_folds = len(rows.test[0]), len(targets.test[0])
    rows = jax.tree.map(lambda mask: jnp.repeat(mask, target_folds, 0), rows)
    targets = jax.tree.map(lambda mask: jnp.tile(mask, (row_folds, 1, 1)), targets)
    return Masks(rows.train + targets.train, rows.test + targets.test)
