"""Models of binary labels."""

from typing import Any

from jax import Array

from mtpjax.core.values import value


@value
class LogitModel:
    """Independent labels whose log-odds are the predictions of `base`."""

    base: Any

    def logits(self, x: Array) -> Array:
        return self.base.predict(x)

    def predict(self, x: Array) -> Array:
        return (self.logits(x) > 0).astype(float)
