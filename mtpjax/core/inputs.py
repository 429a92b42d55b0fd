"""Checking and converting what users pass, once, at the boundary.

Known values are checked here on the host. Traced ones can only be checked for shape; the verbs
test their values in the compiled program.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.cells import Cells, Sides, as_grid, as_indices
from mtpjax.core.columns import Columns, is_frame
from mtpjax.core.devices import is_split, on_host
from mtpjax.core.protocols import (
    Key,
    check_learner,
    has_trait,
    is_precomputed,
    is_random,
    matched_to,
)
from mtpjax.core.values import is_traced, parts

MOST_DENSE_CELLS = 2**30
USE_X64 = "turn on float64 with jax.config.update('jax_enable_x64', True)"


class Problem(NamedTuple):
    """A checked learner with its data."""

    learner: Any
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


def float_dtype() -> np.dtype[Any]:
    """float32, or float64 when x64 is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def as_array(given: Any, name: str, columns: Columns | None = None) -> Any:
    """A NumPy array of real numbers at its own precision, or a traced array as floats."""
    if isinstance(given, jax.core.Tracer):
        return jnp.asarray(given, float)
    if is_frame(given):
        return (columns or Columns.of(given, name)).encode(given, name)
    if hasattr(given, "toarray"):
        if given.shape[0] * given.shape[-1] > MOST_DENSE_CELLS:
            raise ValueError(
                f"{name} is sparse with shape {given.shape}, and a dense copy is limited to "
                f"{MOST_DENSE_CELLS:,} cells. Reduce it first, for example with a truncated SVD."
            )
        given = given.toarray()
    if isinstance(given, list | tuple) and given and isinstance(given[0], jax.core.Tracer):
        return jnp.asarray(given, float)
    try:
        if np.ma.isMaskedArray(given):
            given = np.ma.filled(given.astype(float), np.nan)
        array = on_host(given)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def as_key(key: Any) -> Key:
    """A typed random key, also from the older raw form."""
    if key is None:
        return None
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if not isinstance(key, Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim:
        raise TypeError(f"key must be one random key, such as jax.random.key(0); got {key!r}.")
    return key


def as_numbers(settings: Any) -> Any:
    """A value whose scalars are all floats of one type, so that 1 and 1.0 compile once."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.core.Tracer):
            return leaf.astype(float) if leaf.ndim == 0 else leaf
        if not isinstance(leaf, Array | np.ndarray | np.number | float | int):
            raise TypeError(f"{leaf!r} is not a number; declare its field with mtpjax.static().")
        return np.asarray(leaf, float_dtype()) if np.ndim(leaf) == 0 else leaf

    return jax.tree.map(convert, settings)


def blank(shape: tuple[int, ...]) -> np.ndarray:
    """Unset floats that start on a multiple of 64 bytes, which JAX reads without a copy."""
    size = math.prod(shape)
    memory = np.empty(size + 16, float_dtype())
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)


def cast(array: Any) -> Any:
    """`array` in JAX's float type."""
    if not isinstance(array, np.ndarray | np.generic):
        return array
    with np.errstate(over="ignore"):  # what overflows is then refused as infinite
        if array.size < 2**18:
            return array.astype(float_dtype(), copy=False)
        # JAX's own copy of a large array takes several times as long.
        copy = blank(array.shape)
        copy[...] = array
        return copy


def positive(given: Any, name: str, targets: int = 1) -> Any:
    """A positive number, or one for each target."""
    given = cast(as_array(given, name))
    if given.shape not in ((), (1,), (targets,)):
        raise ValueError(f"{name} must be a number or have shape ({targets},); got {given.shape}.")
    if not is_traced(given) and not np.all(given > 0):
        raise ValueError(f"{name} must be above 0; got {given}.")
    return given


def refuse(bad: Any, name: str, problem: str, advice: str) -> None:
    """Raise, naming the first cell, if a host array of flags has any set."""
    if bad.any():
        at = ", ".join(map(str, np.argwhere(bad)[0]))
        raise ValueError(f"{name} has {problem} in {bad.sum()} cells, first at [{at}]. {advice}")


def check_finite(x: Any, name: str, allow_missing: bool) -> None:
    """Refuse known values that are infinite, or missing where nothing will fill them."""
    if not is_traced(x) and not x.__array_namespace__().isfinite(x).all():
        x = on_host(x)
        refuse(np.isinf(x), name, f"a value beyond {x.dtype}", "Write NaN for a missing value.")
        if not allow_missing:
            refuse(np.isnan(x), name, "NaN", "Wrap the learner in Standardized, which fills it.")


def as_features(x: Any, name: str, columns: Columns | None = None) -> Any:
    """A matrix of features, not yet cast. One that is divided among devices stays there."""
    if not (is_split(x) and x.dtype == float_dtype()):
        x = as_array(x, name, columns)
    if x.ndim != 2 or x.shape[1] == 0:
        raise ValueError(
            f"{name} must have shape (rows, features), with at least one feature; got {x.shape}. "
            f"Use {name}[:, None] for one feature, or {name}[None] for one row."
        )
    return x


def less_origin(x: Any, origin: Any) -> Any:
    """`x` less the offset that training took out. It comes before the cast, which rounds."""
    return x if origin is None else x - np.array(origin)


def _rounding_loss(array: Any) -> np.ndarray:
    """For each column, the error of the cast as a share of its spread."""
    loss = np.zeros(array.shape[1])
    if is_traced(array) or not len(array) or array.dtype.itemsize <= float_dtype().itemsize:
        return loss
    with np.errstate(all="ignore"):
        # A sample's range clears nearly every column without a pass over the data.
        sample = array[:: max(len(array) // 64, 1)]
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
        for j in np.flatnonzero(~(np.abs(low) <= 100 * (high - low))):
            values = array[np.isfinite(array[:, j]), j]
            # A spread within float64's own rounding is no spread.
            if len(values) and np.ptp(values) > 1e-14 * abs(values[0]):
                loss[j] = np.sqrt(np.mean((cast(values) - values) ** 2)) / values.std()
    return np.nan_to_num(loss, posinf=0)


def _refuse_rounding(loss: np.ndarray, name: str, advice: str) -> None:
    if loss.max() > 1e-3:
        raise ValueError(
            f"{name}: column {loss.argmax()} lies so far from zero that float32 would lose "
            f"{min(loss.max(), 1):.1%} of its spread. {advice}, or {USE_X64} (x64)."
        )


def training_features(x: Any, learner: Any, name: str = "x") -> tuple[Any, Any]:
    """Cast features, and the offset taken out of those columns that the cast would flatten."""
    loss, origin = _rounding_loss(x), None
    if loss.max() > 1e-5 and has_trait(learner, "shift_invariant"):
        offset = np.zeros(x.shape[1])
        offset[loss > 1e-5] = np.nanmedian(x[:, loss > 1e-5], axis=0)
        origin = tuple(offset.tolist())
    elif not is_precomputed(learner):
        _refuse_rounding(loss, name, "Subtract a constant, wrap the learner in Standardized")
    x = cast(less_origin(x, origin))
    check_finite(x, name, has_trait(learner, "fills_missing"))
    return x, origin


def as_weight(weight: Any, shape: tuple[int, ...]) -> Any:
    """Row or cell weights as (n, 1) or (n, L)."""
    if weight is None:
        return np.ones((shape[0], 1), float_dtype())
    weight = cast(as_array(weight, "weight"))
    if weight.shape not in (shape[:1], shape, (shape[0], 1)):
        raise ValueError(f"weight must have shape {shape[:1]} or {shape}; got {weight.shape}.")
    if not is_traced(weight):
        bad = ~(np.isfinite(weight) & (weight >= 0))
        refuse(bad, "weight", "a negative or non-finite value", "Use 0 to leave a cell out.")
    return weight.reshape(shape[0], -1)


def cast_targets(y: Any, weight: Any) -> Any:
    """Cast y, unless the cells that count are infinite or would lose their spread."""
    floats = cast(y)
    if not is_traced(y):
        counted = y if is_traced(weight) or weight.all() else np.where(weight > 0, y, np.nan)
        check_finite(floats if counted is y else cast(counted), "y", allow_missing=True)
        _refuse_rounding(_rounding_loss(counted), "y", "Subtract a constant")
    return floats


def _training_weight(y: Any, weight: Any) -> Any:
    weight = as_weight(weight, y.shape)
    holes = is_traced(y) or np.isnan(y).any()
    if is_traced((y, weight)):
        return jnp.broadcast_to(weight, y.shape) if holes else weight
    weight = np.where(np.isnan(y), 0, weight) if holes else weight
    if not weight.any():
        raise ValueError("Every cell of y is NaN or has a weight of zero: there is nothing to fit.")
    return weight[:, :1] if (weight == weight[:, :1]).all() else weight


def pairwise_part(learner: Any) -> Any:
    """The part of a learner that reads the targets' features, if there is one."""
    return next((part for part in parts(learner) if getattr(part, "pairwise", False)), None)


def _features(given: Any, reader: Any, name: str) -> tuple[Any, Layout]:
    columns = Columns.of(given, name) if is_frame(given) else None
    features, origin = training_features(as_features(given, name, columns), reader, name)
    return features, Layout(features.shape[1], False, columns, None, origin)


def _training_sides(learner: Any, x: Any, t: Any) -> tuple[Any, Layout]:
    pairwise = pairwise_part(learner)
    if pairwise is None:
        if t is not None:
            raise ValueError(
                f"t was given, but {type(learner).__name__} does not use features of the targets. "
                "Leave it out, or use KroneckerRidge or TwoStepRidge."
            )
        return _features(x, learner, "x")
    network = getattr(pairwise, "symmetric", False)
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


def prepare(
    learner: Any, x: Any, y: Any, weight: Any, key: Any, t: Any = None, *, keep_cells: bool = False
) -> tuple[Problem, Layout]:
    """Check and convert the arguments of a verb that fits.

    `Cells` become a grid, unless the verb says `keep_cells` and the learner can take them.
    """
    check_learner(learner, "fit")
    if key is None and is_random(learner):
        raise ValueError(f"{type(learner).__name__} is random here: pass key=jax.random.key(0).")
    x, layout = _training_sides(learner, x, t)
    if isinstance(y, Cells):
        y, weight = _training_cells(y, weight, x)
        if keep_cells and hasattr(learner, "fit_cells") and not layout.network:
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
