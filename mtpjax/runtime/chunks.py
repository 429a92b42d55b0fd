"""Handing rows from the host to a program in a few fixed sizes, so that it seldom compiles."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mtpjax.core.values import is_traced
from mtpjax.runtime.batching import budget
from mtpjax.runtime.devices import device_count, on_host
from mtpjax.runtime.precision import blank, cast


def _usual(rows: int) -> int:
    """The next of a few sizes: four for each doubling, and fewer among the small ones."""
    if rows <= 256:
        return 1 if rows == 1 else 16 if rows <= 16 else 64 if rows <= 64 else 256
    step = max(256, 1 << (rows.bit_length() - 3))
    return math.ceil(rows / step) * step


def _filled(array: Any, size: int) -> Any:
    """`size` rows, with floats cast and the last row repeated. SciPy's matrices get empty rows."""
    if hasattr(array, "tocoo"):
        array.resize(size, array.shape[1])
        return array
    shape = (size, *array.shape[1:])
    chunk = blank(shape) if array.dtype.kind == "f" else np.empty(shape, array.dtype)
    with np.errstate(over="ignore"):  # what overflows is then refused as infinite
        chunk[: len(array)], chunk[len(array) :] = array, array[-1]
    return chunk


def in_chunks(
    function: Callable[[Any], Any], rows: tuple[Any, Any], width: int, fewest: int
) -> Any:
    """`function(rows)`, which treats each row on its own. It reads and writes `width` floats a row.

    Every device gets the whole result.
    """
    total, devices = rows[0].shape[0], device_count()
    rows_in_budget = max(budget() // (16 * width), 256, fewest)
    most = devices * 2 ** (rows_in_budget.bit_length() - 1)  # rounded down to a power of two
    chunks = math.ceil(total / most)
    size = _usual(max(math.ceil(total / chunks), devices))
    if size == total and devices == 1:
        return function((cast(rows[0]), rows[1]))

    def of_chunk(first: int) -> Any:
        return function(jax.tree.map(lambda a: _filled(a[first : first + size], size), rows))

    if is_traced(first := of_chunk(0)):  # inside a caller's jit, which would hold every chunk
        return function((cast(rows[0]), rows[1]))
    parts = [first, *map(of_chunk, range(size, total, size))]  # each is prepared as the last runs

    def joined(*each: Any) -> np.ndarray:
        if len(each) == 1:
            return on_host(each[0])[:total]
        whole = blank((len(each) * size, *each[0].shape[1:]), each[0].dtype)
        return np.concatenate([on_host(part) for part in each], out=whole)[:total]

    # Slicing on the device would compile once for each row count after all.
    return jax.device_put(jax.tree.map(joined, *parts))
