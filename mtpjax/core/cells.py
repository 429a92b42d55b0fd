"""The cells of y, as a grid or as a list, and the features of both sides of a grid."""

import dataclasses
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.protocols import Unsupported
from mtpjax.core.values import count, is_traced, own_arrays, value

MOST_GRID_CELLS = 2**28


@value
class Cells:
    """The measured cells of y: `values[k]` lies in row `rows[k]` and target `targets[k]`.

    A learner with a method `fit_cells(x, cells, weight, key)` gets them as they are, with
    `target_count` set and a weight (m,). Others get the grid, in which a repeated cell has its
    mean value and its total weight.

    Args:
        rows: (m,) indices from 0. A cell may be listed more than once.
        targets: (m,) indices from 0.
        values: (m,) the measurements.
        target_count: L. By default it is the number of rows of `t`, or else the largest index
            plus one.

    Example:
        >>> cells = mtp.Cells(rows=[0, 1, 2, 2], targets=[0, 1, 0, 1], values=[1.0, 2.0, 3.0, 4.0])
        >>> mtp.predict(mtp.fit(mtp.Ridge(), x[:3], cells), x).shape
        (60, 2)
    """

    rows: Any
    targets: Any
    values: Any
    target_count: int | None = count(None)

    def __post_init__(self) -> None:
        own_arrays(self)


@value
class Sides:
    """What a pairwise learner gets as x: the features of the rows and of the targets.

    In a prediction, `t` is None for the training targets, and `pairs` may list the cells wanted.
    """

    x: Any  # (n, p)
    t: Any  # (L, q)
    pairs: Any = None

    def __len__(self) -> int:
        return len(self.x)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported(
            "A pairwise learner cannot go inside a wrapper that reads or changes x, such as "
            "Standardized, Chain or Projected. Transform x and t before fitting."
        )

    shape = property(_refuse)
    __array__ = __jax_array__ = __getitem__ = _refuse


def row_features(x: Any) -> Any:
    """The features of the rows, of an x that may be `Sides`."""
    return x.x if isinstance(x, Sides) else x


def as_indices(given: Any, name: str, size: int | None) -> Any:
    """A vector of indices below `size`. Traced ones are left to `in_range`."""
    index = jnp.asarray(given) if is_traced(given) else np.asarray(given)
    if index.ndim != 1 or index.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a vector of indices; got {index.dtype}{index.shape}.")
    if not is_traced(index):
        bad = ~((index >= 0) & (index < (2**31 if size is None else size)) & (index % 1 == 0))
        if bad.any():
            span = "at least 0" if size is None else f"from 0 to {size - 1}"
            raise ValueError(
                f"{name} must be whole numbers, {span}; got {index[bad][0]} at position "
                f"{bad.argmax()}. Subtract 1 from indices that start at 1."
            )
    return index.astype(np.int32)


def in_range(rows: Array, targets: Array, shape: tuple[int, Any]) -> Array:
    """Whether each cell lies in the grid; JAX would silently move one that does not."""
    return (rows >= 0) & (rows < shape[0]) & (targets >= 0) & (targets < shape[1])


def as_grid(cells: Cells, weight: Any, rows: int) -> tuple[Any, Any]:
    """y, with NaN where no cell counts, and its weights, both (n, L)."""
    shape = (rows, cells.target_count or 0)
    if shape[0] * shape[1] > MOST_GRID_CELLS:
        raise ValueError(
            f"y: here Cells become a grid, which is limited to {MOST_GRID_CELLS:,} cells, but it "
            f"would be {shape[0]:,} × {shape[1]:,}. Use fit, with a learner that takes Cells as "
            "they are, such as KroneckerRidge, and tune it by a metric that pools the cells."
        )
    traced = is_traced((cells, weight))
    xp: Any = jnp if traced else np
    at = cells.rows * shape[1] + cells.targets

    def total(amounts: Any) -> Any:
        size = {"length" if traced else "minlength": shape[0] * shape[1]}
        return xp.bincount(at, amounts, **size).reshape(shape)

    counted = (weight != 0) & ~xp.isnan(cells.values)
    weight = xp.where(counted, weight, 0)
    sound = in_range(cells.rows, cells.targets, shape).all() & (weight >= 0).all()
    weights, sums = total(weight), total(weight * xp.where(counted, cells.values, 0))
    y = xp.where(weights > 0, sums / xp.where(weights > 0, weights, 1), np.nan)
    return y, xp.where(sound, weights, np.nan)


def as_clean_grid(cells: Cells, weight: Array, rows: int) -> tuple[Array, Array]:
    """y and its weights as a learner's `fit` takes them: with 0, not NaN, at the holes."""
    y, weight = as_grid(cells, weight, rows)
    return jnp.nan_to_num(y), weight


def column(array: Array, index: Array) -> Array:
    """Column `index` as (n, 1), also of a weight that has one column for all targets."""
    return array if array.shape[1] == 1 else jnp.take(array, index, 1, mode="clip")[:, None]


# The functions below let one piece of code serve both forms of y. An array that is "laid out
# like y" is (n, L) or (n, 1) for a grid, and (m,) for `Cells`.


def cell_values(y: Array | Cells) -> Array:
    """The numbers of y."""
    return y.values if isinstance(y, Cells) else y


def with_values(y: Array | Cells, values: Array) -> Any:
    """y with other numbers in the same cells."""
    return dataclasses.replace(y, values=values) if isinstance(y, Cells) else values


def of_rows(y: Array | Cells, per_row: Array) -> Array:
    """One number for each row (n,), laid out like y."""
    return per_row[y.rows] if isinstance(y, Cells) else per_row[:, None]


def of_targets(y: Array | Cells, per_target: Array) -> Array:
    """One number for each target (L,), laid out like y."""
    return per_target[y.targets] if isinstance(y, Cells) else per_target[None]


def target_totals(y: Array | Cells, amounts: Array) -> Array:
    """(L,) each target's sum of amounts that are laid out like y."""
    if isinstance(y, Cells):
        return jnp.zeros(y.target_count).at[y.targets].add(amounts)
    return jnp.broadcast_to(amounts.sum(0, dtype=float), y.shape[1:])


def row_maxima(y: Array | Cells, amounts: Array, rows: int) -> Array:
    """(n, 1) each row's largest amount. The amounts of a cell that is listed twice add up."""
    if not isinstance(y, Cells):
        return amounts.max(1, keepdims=True)
    index = distinct_index(y)
    totals = jnp.zeros(len(index)).at[index].add(amounts)
    return jnp.zeros(rows).at[y.rows].max(totals[index])[:, None]


def distinct_index(cells: Cells) -> Array:
    """(m,) each cell's rank among the distinct cells, row by row. Repeats share their rank."""
    order = jnp.lexsort((cells.targets, cells.rows))
    rows, targets = jnp.asarray(cells.rows)[order], jnp.asarray(cells.targets)[order]
    is_new = (rows[1:] != rows[:-1]) | (targets[1:] != targets[:-1])
    return jnp.zeros_like(order).at[order[1:]].set(is_new.cumsum(dtype=order.dtype))
