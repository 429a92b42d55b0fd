"""The model of targets that were recentred before the cast."""

from typing import Any

from jax import Array

from mtpjax.core.values import value
from mtpjax.models.wrapper import ShowsAttributes, Wrapper


@value
class ShiftedModel(Wrapper, ShowsAttributes):
    """A model of y − `origin`, which is asked, and answers, in the user's units."""

    base: Any
    origin: Array  # (L,), or one number for all the targets
    _is_affine = True

    def y_in(self, y: Array) -> Array:
        return y - self.origin

    def y_out(self, y: Array) -> Array:
        return y + self.origin

    def _inner_attribute(self, name: str) -> Any:
        found = getattr(self.base, name)
        if name not in ("intercept", "level"):
            return found
        return found + (self.origin if self.origin.ndim == found.ndim else self.origin[..., None])
