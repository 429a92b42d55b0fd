"""Checking and converting what users pass, once, at the boundary.

Known values are checked here on the host. Traced ones can only be checked for shape; the verbs
test their values in the compiled program.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.values import is_traced
from mtpjax.inputs.columns import Columns, is_frame
from mtpjax.runtime.devices import is_split, on_host
from mtpjax.runtime.precision import USE_X64, cast, float_dtype

MOST_DENSE_CELLS = 2**30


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


def rounding_loss(array: Any) -> np.ndarray:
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


def refuse_rounding(loss: np.ndarray, name: str, advice: str) -> None:
    """Raise if any column's `rounding_loss` is above 1e-3."""
    if loss.max() > 1e-3:
        raise ValueError(
            f"{name}: column {loss.argmax()} lies so far from zero that float32 would lose "
            f"{min(loss.max(), 1):.1%} of its spread. {advice}, or {USE_X64} (x64)."
        )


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
        refuse_rounding(rounding_loss(counted), "y", "Subtract a constant")
    return floats
