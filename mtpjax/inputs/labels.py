"""Checking that labels are 0 or 1."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.values import is_traced
from mtpjax.inputs.checks import refuse

_NOT_BINARY = (
    "y must hold labels of 0 or 1, or NaN where unmeasured. Declare classes with Targets(y), "
    "write −1 as 0, and do not standardise the labels."
)


def is_other(y: Any) -> Any:
    """Where y is none of 0, 1 and NaN."""
    return (y != 0) & (y != 1) & (y == y)


def check_labels(y: Any, name: str, weight: Any = 1, advice: str = "") -> None:
    """Refuse known values other than 0, 1 and NaN, in the cells that have weight."""
    if not is_traced((y, weight)):
        bad = is_other(np.asarray(y)) & (np.asarray(weight) > 0)
        refuse(bad, name, "a label other than 0 or 1", advice or "Give each class its own column.")


def binary_info(y: Array) -> Info:
    """A record that fails the fit unless y holds labels."""
    return Info({_NOT_BINARY: ~jnp.any(is_other(y))})
