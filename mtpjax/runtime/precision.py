"""The float type, and the numerical settings under which the library's programs are traced."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

USE_X64 = "turn on float64 with jax.config.update('jax_enable_x64', True)"


@contextlib.contextmanager
def numerical_settings() -> Iterator[None]:
    """Full-precision products and NumPy's rules of promotion.

    Accelerators otherwise round products to 10 bits or fewer. The library's formulas broadcast as
    NumPy does, so a caller's strict promotion applies to the caller's code and stops here.
    """
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function` under the `numerical_settings`, on its own copies of NumPy arguments.

    JAX traces the rule of a `custom_jvp` or `custom_vmap` later, so each rule needs this too.
    """

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with numerical_settings():
            return function(*map(owned, args), **{name: owned(a) for name, a in kwargs.items()})

    return wrapped


def owned(item: Any) -> Any:
    """A copy of a NumPy array, and anything else as it is.

    JAX may read NumPy's memory in place after a call has returned (jax#37830), by when the caller
    may have written the next batch to it.
    """
    return np.array(item) if isinstance(item, np.ndarray) else item


def float_dtype() -> np.dtype[Any]:
    """float32, or float64 when x64 is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def blank(shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
    """An unset array, by default of floats, aligned so that JAX reads it without a copy."""
    size = math.prod(shape)
    memory = np.empty(size + 64, float_dtype() if dtype is None else dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)


def cast(array: Any) -> Any:
    """`array` in JAX's float type. A NumPy array is always copied, as in `owned`."""
    if not isinstance(array, np.ndarray | np.generic):
        return array
    with np.errstate(over="ignore"):  # what overflows is then refused as infinite
        if array.size < 2**18:
            return np.array(array, float_dtype(), order="C")
        # JAX's own copy of a large array takes several times as long.
        copy = blank(array.shape)
        copy[...] = array
        return copy
