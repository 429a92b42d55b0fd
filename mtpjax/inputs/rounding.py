"""What the cast to float32 would lose, measured on the host while the digits are still there."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from mtpjax.core.names import Names
from mtpjax.core.values import is_traced
from mtpjax.inputs.checks import check_finite
from mtpjax.inputs.sparse import is_from_scipy, less_in_each_row
from mtpjax.runtime.precision import USE_X64, cast, float_dtype

# The share of the targets' spread by which rounding may change a prediction.
TOLERANCE = 1e-3
FEWEST_STEPS = 20  # with fewer in a column's range, rounding is over 5% of its spread


def sample_of(array: np.ndarray, rows: int = 64) -> np.ndarray:
    """About so many evenly spaced rows."""
    return array[:: max(len(array) // rows, 1)]


def far_columns(array: Any) -> np.ndarray:
    """The columns that may lie far from zero for their spread.

    A sample's range clears nearly every column without a pass over the data.
    """
    if not isinstance(array, np.ndarray) or not len(array) or float_dtype() == np.float64:
        return np.zeros(0, int)
    sample = sample_of(array)
    with np.errstate(all="ignore"):
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
        return np.flatnonzero(~(np.abs(low) <= 100 * (high - low)))


def rounding_loss(array: Any, of_answers: bool = False) -> np.ndarray:
    """For each column, the error of the cast as a share of its spread.

    With `of_answers`, it is that for any number in the column's range, such as a prediction.
    """
    loss = np.zeros(array.shape[1])
    with np.errstate(all="ignore"):
        for j in far_columns(array):
            values = array[np.isfinite(array[:, j]), j].astype(float)
            # A spread within float64's own rounding is no spread.
            if len(values) and np.ptp(values) > 1e-14 * abs(values[0]):
                rounded = cast(values)
                error = np.spacing(rounded) / np.sqrt(12) if of_answers else rounded - values
                loss[j] = np.sqrt(np.mean(np.square(error / values.std())))
    return np.nan_to_num(loss, posinf=0)


def unless_flattened(x: Any) -> Any:
    """Traced features, but infinite, which fails the fit, in a column that JAX's cast flattened.

    Timestamps that span under an hour are such a column: float32 rounds them to two minutes.
    """
    low, high = (end(lax.stop_gradient(x), 0) for end in (jnp.nanmin, jnp.nanmax))
    step = jnp.spacing(jnp.abs(high))  # up to a step of 1, the column may be exact
    return jnp.where((step > 1) & (low < high) & (high - low < FEWEST_STEPS * step), jnp.inf, x)


def origin_of(array: np.ndarray, loss: np.ndarray) -> np.ndarray | None:
    """What to take out of each column before the cast, or None if its `loss` is small."""
    is_far = loss > TOLERANCE / 100
    if not is_far.any():
        return None
    origin = np.zeros(array.shape[1])
    origin[is_far] = np.nanmedian(array[:, is_far], axis=0)
    return origin


def less_origin(x: Any, origin: Any) -> Any:
    """`x` less the offset that training took out. It comes before the cast, which rounds."""
    if origin is not None and is_from_scipy(x):
        return less_in_each_row(x, np.array(origin))
    return x if origin is None else x - np.array(origin)


def refuse_rounding(
    loss: np.ndarray, name: str, labels: Names, advice: str, most: float = TOLERANCE
) -> None:
    """Raise if any column's `rounding_loss` is above `most`."""
    if loss.max() > most:
        column = int(loss.argmax())
        raise ValueError(
            f"{name}: column {column if labels is None else labels[column]!r} lies so far from "
            f"zero that float32 would lose {min(loss.max(), 1):.1%} of its spread. {advice}, or "
            f"{USE_X64} (x64)."
        )


def lost_difference(x: np.ndarray, y: np.ndarray, alpha: Any) -> list[int]:
    """The columns of x whose small difference predicts y, but would drown in their rounding.

    A start and an end time are such a pair. `alpha` is the least ridge penalty that the learner
    may use on x, or on each column: what that suppresses in any precision is no loss.
    """
    eps, rows = np.finfo(float_dtype()).eps, len(x)
    with np.errstate(all="ignore"):
        size = np.fmax.reduce(np.abs(sample_of(x))).astype(float)
    size[size == 1] = 0  # indicators, which are often collinear and never rounded
    # Ridge keeps each coefficient below ‖y‖ / (2 √alpha), so only large columns can do harm.
    suspects = np.flatnonzero(np.square(16 * eps * size) * rows > TOLERANCE * alpha)
    if len(suspects) < 2 or not _are_collinear(sample_of(x, 256)[:, suspects[:128]]):
        return []
    x, y = (sample_of(array, 1024).astype(float) for array in (x, y))
    is_whole = np.isfinite(x).all(1) & np.isfinite(y).any(1)
    x, y = x[is_whole], np.ma.masked_invalid(y[is_whole])
    if len(x) <= x.shape[1] + 8:  # too few rows to tell a signal from noise
        return []
    y = ((y - y.mean(0)) / y.std(0)).filled(0)
    size = np.sqrt(np.square(x).mean(0)) + np.finfo(float).tiny ** 0.5
    left, singular, right = np.linalg.svd((x - x.mean(0)) / size, full_matrices=False)
    spread = singular / np.sqrt(len(x))  # along each direction, where rounding is at most eps / √12
    signal = left.T @ y
    noise = np.sqrt(np.square(y - left @ signal).sum(0) / (len(x) - len(spread) - 1))
    signal = np.where(np.abs(signal) > 6 * noise, signal, 0) / np.sqrt(len(x))
    squares = rows * np.square(spread)
    used = squares / (squares + (alpha * np.square(right / size)).sum(1) + rows * 1e-26)
    # Rounding adds noise to a direction, and the solvers' floor under the variances shrinks it.
    spread = np.maximum(spread, eps)
    floor = np.square(right) @ np.square(16 * eps * x.std(0) / size)
    lost = np.minimum(eps / 12**0.5 / spread + floor / np.square(spread), 1)
    error = (used * lost)[:, None] * signal
    if np.linalg.norm(error, axis=0).max() <= TOLERANCE:
        return []
    loadings = np.abs(right[np.abs(error).max(1).argmax()])
    return np.flatnonzero(loadings > loadings.max() / 4).tolist()


def _are_collinear(x: np.ndarray) -> bool:
    """Whether some combination of the columns that vary is a thousand times smaller than they."""
    x = x[np.isfinite(x).all(1)].astype(float)
    if len(x) < 3:
        return False
    x = x[:, np.ptp(x, axis=0) > 0]
    x = (x - x.mean(0)) / np.linalg.norm(x, axis=0)
    return x.shape[1] > 1 and bool(np.linalg.eigvalsh(x.T @ x)[0] < 1e-6)


def counted_cells(y: Any, weight: Any) -> Any:
    """Known targets with NaN where their weight is known to be 0."""
    if is_traced(y):
        return y
    return y if is_traced(weight) or weight.all() else np.where(weight > 0, y, np.nan)


def cast_targets(y: Any, counted: Any, labels: Names, advice: str = "Subtract a constant") -> Any:
    """Cast y, unless its `counted_cells` would overflow, vanish or lose their spread."""
    floats = cast(y)
    if not is_traced(y):
        limits, largest = np.finfo(float_dtype()), magnitudes(counted)
        check_finite(floats if counted is y else cast(counted), "y", allow_missing=True)
        vanishes = (largest > 0) & (largest < float(limits.tiny / limits.eps))
        if vanishes.any():
            raise ValueError(
                f"y: column {vanishes.argmax()} has values near {largest[vanishes][0]:.0e}, which "
                f"are too small for float32. Use a smaller unit, or {USE_X64} (x64)."
            )
        refuse_rounding(rounding_loss(counted), "y", labels, advice)
    return floats


def magnitudes(array: np.ndarray) -> np.ndarray:
    """Each column's largest absolute value in a sample of rows, or in all if that shows only 0."""
    largest = np.fmax.reduce(np.abs(sample_of(array)), initial=0).astype(float)
    if not largest.all():
        largest[largest == 0] = np.fmax.reduce(np.abs(array[:, largest == 0]), initial=0)
    return largest
