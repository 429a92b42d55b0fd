"""Turning a splitter and a setting into train and test masks over the cells."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Key, two_keys

SETTINGS = ("cell", "row", "target", "both")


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
        # Dealing cells out in order could put all of a target into one fold.
        key = jax.random.key(0) if key is None else key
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
