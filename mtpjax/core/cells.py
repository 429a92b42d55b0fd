"""Targets given as a list of measured cells, and the features of both sides of a grid."""

from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.values import count, is_traced, value

MOST_GRID_CELLS = 2**28


@value
class Cells:
    """The measured cells of y: `values[k]` lies in row `rows[k]` and target `targets[k]`.

    Indices start at 0. There are as many targets as `t` has rows, or else `target_count`, or else
    the largest index plus one. A cell may be listed more than once.

    A learner with a method `fit_cells(x, cells, weight, key)` gets them as they are, with
    `target_count` set and a weight (m,). Others get the grid, in which a repeated cell has its
    mean value and its total weight.
    """

    rows: Any
    targets: Any
    values: Any
    target_count: int | None = count(None)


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
        raise TypeError(
            "A pairwise learner cannot go inside a combinator that reads or changes x, such as "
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
            "they are, such as KroneckerRidge."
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
