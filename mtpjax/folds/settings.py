"""Turning a splitter and a setting into train and test masks over the cells."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Cells, distinct_index, target_totals
from mtpjax.core.keys import two_keys
from mtpjax.core.protocols import Key
from mtpjax.folds.splitters import KFold, LeaveOneOut, Splitter, Stratified, of_axes

SETTINGS = ("cell", "row", "target", "both")


class Masks(NamedTuple):
    """Each fold's cells: a product of factors that broadcast to (k, n, L), or (k, m) for a list."""

    train: tuple[Array, ...]
    test: tuple[Array, ...]


def cells(factors: tuple[Array, ...]) -> Array:
    """The mask that the factors of `Masks.train` or `Masks.test` stand for."""
    return factors[0] if len(factors) == 1 else factors[0] & cells(factors[1:])


def check_setting(setting: str) -> None:
    """Refuse what is not one of `SETTINGS`."""
    if setting not in SETTINGS:
        raise ValueError(f"setting must be one of {SETTINGS}; got {setting!r}.")


def masks(splitter: Splitter, setting: str, y: Array, live: Array, key: Key) -> Masks:
    """Split the `live` (n, L) cells of y by what is new at test time."""
    if setting != "cell":
        return _by_axes(splitter, setting, (live.any(1), live.any(0)), (y, y.T), key)
    split = splitter.split(live.ravel(), y.reshape(-1, 1), _shuffling(key))
    return Masks(*((mask.reshape(-1, *y.shape),) for mask in split))


def list_masks(
    splitter: Splitter, setting: str, y: Cells, live: Array, rows: int, key: Key
) -> Masks:
    """The same folds as `masks` gives their grid, for a list of cells of which (m,) are `live`."""
    if setting == "cell":  # a cell that is listed twice must stay in one fold
        index = distinct_index(y)
        split = splitter.split(jnp.zeros_like(live).at[index].max(live), None, _shuffling(key))
        return Masks(*((mask[:, index],) for mask in split))
    live_axes = jnp.zeros(rows, bool).at[y.rows].max(live), target_totals(y, live) > 0

    def at_cells(factor: Array) -> Array:
        is_by_row = factor.shape[1:] == (rows, 1)
        return factor[:, y.rows, 0] if is_by_row else factor[:, 0, y.targets]

    return jax.tree.map(at_cells, _by_axes(splitter, setting, live_axes, (None, None), key))


def can_split_a_list(splitter: Splitter, setting: str) -> bool:
    """Whether `list_masks` can serve a splitter, which then must not read the grid."""
    if setting == "cell":
        return isinstance(splitter, KFold)
    return not any(isinstance(side, Stratified | LeaveOneOut) for side in of_axes(splitter))


def _shuffling(key: Key) -> Array:
    """A key in any case: dealing cells out in order could put all of a target into one fold."""
    return jax.random.key(0) if key is None else key


def _by_axes(
    splitter: Splitter, setting: str, live: tuple[Array, Array], y: tuple[Any, Any], key: Key
) -> Masks:
    """Masks that hold out rows, targets or both. `live` and `y` are by row and by target."""
    row_splitter, target_splitter = of_axes(splitter)

    def by_row(key: Key) -> Masks:
        return Masks(*((mask[:, :, None],) for mask in row_splitter.split(live[0], y[0], key)))

    def by_target(key: Key) -> Masks:
        return Masks(*((mask[:, None],) for mask in target_splitter.split(live[1], y[1], key)))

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
