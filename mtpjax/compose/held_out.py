"""Out-of-fold predictions inside a fit, for the combinators that learn from them."""

import jax.numpy as jnp
from jax import Array

from mtpjax.core.batching import map_batches
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Learner, split_key
from mtpjax.numerics.moments import safe_divide


def out_of_fold(
    learner: Learner, x: Array, y: Array, weight: Array, key: Key, train: Array, test: Array
) -> tuple[Array, Info]:
    """Each row's prediction by the folds, of masks (k, n), that test it; 0 if none does."""

    def held_out(fold: tuple[Array, Array, Key]) -> tuple[Array, Info]:
        train, test, key = fold
        model = learner.fit(x, y, weight * train[:, None], key)
        return jnp.where(test[:, None], model.predict(x), 0), info_of(model)

    predictions, info = map_batches(held_out, (train, test, split_key(key, len(train))))
    return safe_divide(predictions.sum(0), test.sum(0)[:, None]), info_of(info)
