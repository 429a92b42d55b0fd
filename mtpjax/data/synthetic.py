"""The synthetic families of the mmERC paper (Antonenko and Read, IDA 2022)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.data.dataset import Dataset
from mtpjax.inputs.checks import as_key
from mtpjax.runtime.precision import precise

# The paper's generator is not published; these mixtures were fitted to its files.
# family: (rows, [(weight, mean 1, mean 2, deviation 1, deviation 2, correlation), ...])
_FAMILIES = {
    1: (200, [(0.25, -1, -1, 0.1, 0.1, 0), (0.75, 1, 1, 0.1, 0.1, 0)]),
    2: (200, [(0.5, -1, -1, 0.1, 0.1, 0), (0.5, 1, 1, 0.5, 0.5, 0)]),
    3: (200, [(0.25, -1, -1, 0.1, 0.1, 0), (0.75, 1, 1, 0.5, 0.5, 0)]),
    4: (200, [(0.75, -1, -1, 0.1, 0.1, 0), (0.25, 1, 1, 0.5, 0.5, 0)]),
    5: (200, [(0.5, -0.2, -0.2, 0.14, 0.2, -0.94), (0.5, 0.2, 0.2, 0.14, 0.2, -0.94)]),
    6: (200, [(0.5, -1, -1, 0.32, 0.45, -0.94), (0.5, 0.2, 0.4, 0.2, 0.14, 0.7)]),
    7: (
        300,
        [
            (1 / 3, 0, 0, 0.32, 0.45, -0.94),
            (1 / 3, 0.2, 0.4, 0.2, 0.14, 0.7),
            (1 / 3, -2, 0, 0.22, 0.22, 0),
        ],
    ),
    8: (600, [(0.5, 0, 0, 0.1, 0.1, 0), (0.5, 0, 0.4, 0.1, 0.1, 0)]),
}


@precise
def multimodal(key: Array, family: int = 1, feature: str = "A", rows: int | None = None) -> Dataset:
    """Draw two targets from a Gaussian mixture, and one feature.

    These are the synthetic families of the mmERC paper (Antonenko and Read, IDA 2022).

    Args:
        key: A random key.
        family: Which mixture, from 1 to 8.
        feature: How the feature depends on a row's cluster c. "A": U(0, 1); "B": c; "C": U(c, c +
            1); "D": N(c, 1); "E": N(0, 1). So A and E are pure noise.
        rows: The number of rows; by default the paper's.

    Returns:
        A `Dataset` with x (rows, 1) and y (rows, 2).

    Example:
        >>> mtp.data.multimodal(key, family=2, feature="B")
        Dataset(200 rows, 1 features, 2 targets)
    """
    if family not in _FAMILIES or feature not in tuple("ABCDE"):
        raise ValueError(f"family is 1 to 8, and feature 'A' to 'E'; got {family!r}, {feature!r}.")
    default_rows, components = _FAMILIES[family]
    rows = default_rows if rows is None else rows
    table = jnp.array(components)
    cluster_key, normal_key, uniform_key = jax.random.split(as_key(key), 3)  # type: ignore[arg-type]
    cluster = jax.random.choice(cluster_key, len(table), (rows,), p=table[:, 0])
    mean, deviation, correlation = table[cluster, 1:3], table[cluster, 3:5], table[cluster, 5]
    first, second, normal = jax.random.normal(normal_key, (3, rows))
    second = correlation * first + jnp.sqrt(1 - correlation**2) * second
    y = mean + deviation * jnp.stack([first, second], 1)
    noise = normal if feature in "DE" else jax.random.uniform(uniform_key, (rows,))
    side = cluster == len(table) - 1  # family 7's first two components form one cluster
    if (family, feature) == (7, "B"):  # as in the published file
        side = ~side
    x = side * (feature in "BCD") + noise * (feature != "B")
    return Dataset(np.asarray(x, float)[:, None], np.asarray(y, float), ("X1",), ("Y1", "Y2"))
