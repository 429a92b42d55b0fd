"""The verbs that ask a model for probabilities and samples."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.batching import map_rows
from mtpjax.core.fitting import Model
from mtpjax.core.predicting import ask
from mtpjax.core.protocols import Key, method, split_key


def sample(model: Model, x: Any, count: int, *, key: Array, given: Any = None) -> Array:
    """(count, n, L) independent draws from each row's predictive distribution."""
    if key is None:
        raise ValueError("sample needs a key: pass key=jax.random.key(0).")
    return jnp.moveaxis(ask(_sampler(count), model, x, given, key, whole=True), 1, 0)


@functools.cache
def _sampler(count: int) -> Any:
    def query(fitted: Any, x: Array, given: Any, key: Key, _: Any) -> Array:
        def draw(rows: tuple[Array, Any, Array]) -> Array:
            cloud = method(fitted, "distribution")(*rows[:2], key)
            cloud = jax.tree.map(lambda leaf: leaf[:, None], cloud)
            return jax.vmap(lambda row, key: row.sample(count, key)[:, 0])(cloud, rows[2])

        return map_rows(draw, (x, given, split_key(key, len(x))))

    return query
