"""Checking keys, settings and values.

Known values are checked here on the host. Traced ones can only be checked for shape; the verbs
test their values in the compiled program.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.sparse import is_sparse
from mtpjax.core.values import is_traced
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.precision import float_dtype, owned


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
    """A value whose scalars are all floats of one type, so that 1 and 1.0 compile once.

    Its NumPy arrays are copies.
    """

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.core.Tracer):
            return leaf.astype(float) if leaf.ndim == 0 else leaf
        if not isinstance(leaf, Array | np.ndarray | np.number | float | int):
            raise TypeError(f"{leaf!r} is not a number; declare its field with mtpjax.static().")
        return np.asarray(leaf, float_dtype()) if np.ndim(leaf) == 0 else owned(leaf)

    return jax.tree.map(convert, settings)


def refuse(bad: Any, name: str, problem: str, advice: str) -> None:
    """Raise, naming the first cell, if a host array of flags has any set."""
    if bad.any():
        at = ", ".join(map(str, np.argwhere(bad)[0]))
        raise ValueError(f"{name} has {problem} in {bad.sum()} cells, first at [{at}]. {advice}")


def check_finite(x: Any, name: str, allow_missing: bool) -> None:
    """Refuse known values that are infinite, or missing where nothing will fill them."""
    if is_sparse(x):
        check_finite(x.stored.values, f"{name}, among its stored values,", allow_missing)
    elif not is_traced(x) and not x.__array_namespace__().isfinite(x).all():
        x = on_host(x)
        refuse(np.isinf(x), name, f"a value beyond {x.dtype}", "Write NaN for a missing value.")
        if not allow_missing:
            refuse(np.isnan(x), name, "NaN", "Wrap the learner in Standardized, which fills it.")
