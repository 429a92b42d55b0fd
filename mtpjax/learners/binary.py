"""Models of binary labels."""

from typing import Any

from jax import Array

from mtpjax.core.values import value
from mtpjax.models.classifier import LabelModel
from mtpjax.models.wrapper import ShowsAttributes


@value
class LogitModel(LabelModel, ShowsAttributes):
    """Independent labels whose log-odds are the predictions of `base`, whose data it shows."""

    base: Any

    def logits(self, x: Array) -> Array:
        return self.base.predict(x)
