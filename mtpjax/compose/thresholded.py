"""Label thresholds chosen for F1 on held-out probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.held_out import held_out, set_folds
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Learner, check_learner, method
from mtpjax.core.values import choice, static, value
from mtpjax.losses import LogLoss, check_data


def best_threshold(probability: Array, y: Array, weight: Array) -> Array:
    """The cut of 1-D probabilities with the highest weighted F1; ½ if there is no positive."""
    falling, y, weight = lax.sort(
        (jnp.where(weight > 0, -probability, jnp.inf), y, weight), num_keys=1
    )
    hits = (weight * y).cumsum()
    following = jnp.append(falling[1:], jnp.inf)
    f1 = jnp.where(falling < following, 2 * hits / (weight.cumsum() + hits[-1]), 0)
    last = f1.argmax()
    middle = -(falling[last] + jnp.where(following[last] < jnp.inf, following[last], 0)) / 2
    return jnp.where(hits[-1] > 0, middle, 0.5)


@value
class ThresholdedModel:
    """A classifier whose prediction is its marginals cut at `thresholds` (L,)."""

    base: Any
    thresholds: Array
    info: Info

    def distribution(self, x: Array, given: Any, key: Key) -> Any:
        return method(self.base, "distribution")(x, given, key)

    def condition(self, x: Array, given: Any, key: Key) -> Array:
        marginals = self.distribution(x, given, key).mean()
        return jnp.where(jnp.isnan(marginals), jnp.nan, marginals >= self.thresholds)

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)


@value
class Thresholded:
    """Cut a classifier's marginals where the held-out F1 is highest.

    For `average="micro"` all labels share one threshold, and for "macro" each has its own.
    `folds` and `setting` are as in `Tuned`.
    """

    base: Learner
    average: str = choice("micro", "macro")
    folds: Any = None
    setting: str | None = static(None)
    has_inner_folds = True

    def __post_init__(self) -> None:
        check_learner(self.base, "Thresholded")
        set_folds(self)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ThresholdedModel:
        found = held_out(self.base, x, y, weight, key, self.folds, self.setting or "row", True)
        cells = lax.stop_gradient(
            (found.predictions, y, jnp.broadcast_to(weight * found.tested, y.shape))
        )
        if self.average == "micro":
            thresholds = jnp.full(y.shape[1], best_threshold(*(a.ravel() for a in cells)))
        else:
            thresholds = jax.vmap(best_threshold, 1)(*cells)
        labels = check_data(LogLoss(), y, weight)
        model = self.base.fit(x, y, weight, key)
        return ThresholdedModel(model, thresholds, info_of(found.info, labels))
