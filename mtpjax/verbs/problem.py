"""A learner with its data, checked and converted for the verbs that fit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mtpjax.core.cells import Cells, Sides, as_grid, as_indices
from mtpjax.core.hooks import takes_cells, traits
from mtpjax.core.protocols import Kernel, Key, Learner, check_learner, outline, pairwise_part
from mtpjax.core.values import is_traced, map_values
from mtpjax.graphs import TargetGraph
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.arrays import (
    as_array,
    as_features,
    as_key,
    as_numbers,
    as_weight,
    cast_targets,
    check_finite,
    less_origin,
    refuse_rounding,
    rounding_loss,
)
from mtpjax.inputs.columns import Columns, is_frame
from mtpjax.kernels.precomputed import for_matrices, is_precomputed
from mtpjax.runtime.precision import cast, precise


class Problem(NamedTuple):
    """A checked learner with its data."""

    learner: Learner
    x: Any  # (n, p), less the layout's origin; `Sides` for a pairwise learner
    y: Any  # (n, L), with NaN at the holes; or `Cells`
    weight: Any  # (n, 1) if every target is known to share it, else (n, L); (m,) for `Cells`
    key: Key


class Layout(NamedTuple):
    """The form in which the user gave the data."""

    features: int
    flat: bool  # y had one axis
    x_columns: Columns | None = None
    y_columns: Columns | None = None
    origin: tuple[float, ...] | None = None  # taken out of x, so that float32 keeps its spread
    t: Any = None  # the layout of the targets' features, where there are any
    network: bool = False  # the rows and the targets are the same objects


def _training_weight(y: Any, weight: Any) -> Any:
    weight = as_weight(weight, y.shape)
    holes = is_traced(y) or np.isnan(y).any()
    if is_traced((y, weight)):
        return jnp.broadcast_to(weight, y.shape) if holes else weight
    weight = np.where(np.isnan(y), 0, weight) if holes else weight
    if not weight.any():
        raise ValueError("Every cell of y is NaN or has a weight of zero: there is nothing to fit.")
    return weight[:, :1] if (weight == weight[:, :1]).all() else weight


def _training_features(x: Any, reader: Learner | Kernel, name: str) -> tuple[Any, Any]:
    """Cast features, and the offset taken out of those columns that the cast would flatten."""
    loss, origin, promises = rounding_loss(x), None, traits(reader)
    if loss.max() > 1e-5 and promises.shift_invariant:
        offset = np.zeros(x.shape[1])
        offset[loss > 1e-5] = np.nanmedian(x[:, loss > 1e-5], axis=0)
        origin = tuple(offset.tolist())
    elif loss.max() > 1e-5 and not is_precomputed(reader):
        refuse_rounding(loss, name, "Subtract a constant, wrap the learner in Standardized")
    x = cast(less_origin(x, origin))
    check_finite(x, name, promises.fills_missing)
    return x, origin


def _features(given: Any, reader: Learner | Kernel, name: str) -> tuple[Any, Layout]:
    columns = Columns.of(given, name) if is_frame(given) else None
    features, origin = _training_features(as_features(given, name, columns), reader, name)
    return features, Layout(features.shape[1], False, columns, None, origin)


def _training_sides(learner: Learner, x: Any, t: Any) -> tuple[Any, Layout]:
    pairwise = pairwise_part(learner)
    if pairwise is None:
        if t is not None:
            raise ValueError(
                f"t was given, but {outline(learner)} does not use features of the targets. "
                "Leave it out, or use KroneckerRidge or TwoStepRidge."
            )
        return _features(x, learner, "x")
    network = pairwise.symmetric
    if network and t is not None and t is not x:
        raise ValueError("t: with symmetric=True the targets are the rows of x, so leave t out.")
    if t is None and not network:
        raise ValueError(
            f"{type(pairwise).__name__} needs t: the features of the targets, one row for each "
            "column of y, or their kernel matrix."
        )
    x, layout = _features(x, pairwise.x_kernel, "x")
    t_kernel = pairwise.t_kernel or pairwise.x_kernel
    t, t_layout = (x, layout) if network else _features(t, t_kernel, "t")
    return Sides(x, t), layout._replace(t=t_layout, network=network)


def _training_cells(cells: Cells, weight: Any, x: Any) -> tuple[Cells, Any]:
    count = len(x.t) if isinstance(x, Sides) else cells.target_count
    if cells.target_count not in (None, count):
        raise ValueError(f"Cells: target_count is {cells.target_count}, but t has {count} rows.")
    rows = as_indices(cells.rows, "Cells: rows", len(x))
    targets = as_indices(cells.targets, "Cells: targets", count)
    values = as_array(cells.values, "Cells: values")
    if not (rows.shape == targets.shape == values.shape and len(rows)):
        raise ValueError(
            "Cells: rows, targets and values must be vectors of one length, and not empty; got "
            f"shapes {rows.shape}, {targets.shape} and {values.shape}."
        )
    if count is None and is_traced(targets):
        raise ValueError("Cells: traced targets need their number, as in target_count=L.")
    weight = _training_weight(values[:, None], weight)[:, 0]
    return Cells(rows, targets, values, count or int(targets.max()) + 1), weight


def _mirrored(y: Any, weight: Any) -> tuple[Any, Any]:
    """A network in which each unmeasured cell is its mirror, and an object's weight its cells'."""
    if y.shape[0] != y.shape[1]:
        raise ValueError(f"With symmetric=True, y must be square; got shape {y.shape}.")
    weight = as_weight(weight, y.shape)
    weight = weight * weight.T if weight.shape[1] == 1 else weight
    xp: Any = jnp if is_traced((y, weight)) else np
    return xp.where(xp.isnan(y), y.T, y), xp.where(xp.isnan(y), weight.T, weight)


def matched_to(settings: Any, columns: Columns | None) -> Any:
    """`settings` with every hierarchy in it put in the order of y's named `columns`, if any."""
    if columns is None:
        return settings
    return map_values(
        lambda named: named.for_targets(columns.names), (Hierarchy, TargetGraph), settings
    )


@precise
def prepare(
    learner: Learner,
    x: Any,
    y: Any,
    weight: Any,
    key: Any,
    t: Any = None,
    *,
    keep_cells: bool = False,
) -> tuple[Problem, Layout]:
    """Check and convert the arguments of a verb that fits.

    `Cells` become a grid, unless the verb says `keep_cells` and the learner can take them.
    """
    check_learner(learner, "fit")
    if key is None and traits(learner).random:
        raise ValueError(f"{outline(learner)} is random here: pass key=jax.random.key(0).")
    x, layout = _training_sides(learner, x, t)
    learner = for_matrices(learner, x)
    if isinstance(y, Cells):
        y, weight = _training_cells(y, weight, x)
        if keep_cells and takes_cells(learner) and not layout.network:
            values = cast_targets(y.values[:, None], weight[:, None])[:, 0]
            y = Cells(y.rows, y.targets, values, y.target_count)
            return Problem(as_numbers(learner), x, y, weight, as_key(key)), layout
        y, weight = as_grid(y, weight, len(x))
    y_columns = Columns.of(y, "y") if is_frame(y) else None
    if y_columns is not None and any(y_columns.categories):
        name = next(n for n, c in zip(y_columns.names, y_columns.categories, strict=True) if c)
        raise ValueError(f"y: column {name!r} holds categories, but targets must be numbers.")
    y = as_array(y, "y", y_columns)
    if y.ndim not in (1, 2) or len(y) != len(x) or y.size == 0:
        raise ValueError(
            f"y must have one row for each of the {len(x)} rows of x, and neither may be empty; "
            f"y has shape {y.shape}."
        )
    if is_frame(weight) and y_columns is not None:
        weight = as_array(weight, "weight", y_columns)
    learner = matched_to(learner, y_columns)
    layout = layout._replace(flat=y.ndim == 1, y_columns=y_columns)
    y = y.reshape(len(y), -1)
    if layout.network:
        y, weight = _mirrored(y, weight)
    weight = _training_weight(y, weight)
    return Problem(as_numbers(learner), x, cast_targets(y, weight), weight, as_key(key)), layout
