"""The model that `Tuned` returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.compose.candidates import Candidates
from mtpjax.core.batching import map_batches
from mtpjax.core.info import Info
from mtpjax.core.protocols import Unsupported, method
from mtpjax.core.values import is_traced, value


@value
class TunedModel:
    """The chosen fit, with `scores` over the grid and the `chosen` values.

    Which variant wins is a traced value, so there is a model for each; those that lost are blank.
    With a choice for each target, each variant is a stack of models, and `slot` points into it.
    """

    models: tuple[Any, ...]
    variant: Array  # () or (L,)
    slot: Array | None
    numbers: dict[str, Array]
    grid: Candidates
    scores: Array  # one axis for each path of the grid, then the targets if each has its choice
    info: Info

    @property
    def chosen(self) -> dict[str, Any]:
        """The chosen value for each path; one for each target if each has its choice."""
        found: dict[str, Any] = {}
        for path, inner in zip(self.grid.paths, self.grid.inner, strict=True):
            if inner in self.numbers:
                found[path] = self.numbers[inner]
            else:
                picks = [self.grid.variants[k][inner] for k in np.ravel(self.variant)]
                found[path] = picks if self.variant.ndim else picks[0]
        return found

    @property
    def best(self) -> Any:
        """The chosen model."""
        if self.slot is not None:
            raise Unsupported("With per_target=True there is no one best model; use predict.")
        return self.models[0 if len(self.models) == 1 else int(self.variant)]

    def predict(self, x: Any) -> Array:
        if self.slot is None:
            return self._ask("predict", x)
        each = jnp.stack([map_batches(lambda m: m.predict(x), stack) for stack in self.models])
        return each[self.variant, self.slot, :, jnp.arange(each.shape[-1])].T

    def _ask(self, name: str, *arguments: Any) -> Any:
        if self.slot is not None:
            return self.best  # says why not
        branches = [lambda m=model: method(m, name)(*arguments) for model in self.models]
        return lax.switch(self.variant, branches) if len(branches) > 1 else branches[0]()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "models" not in self.__dict__ or self.slot is not None:
            raise AttributeError(name)
        if name == "predict_chain" or not all(hasattr(model, name) for model in self.models):
            raise AttributeError(f"{type(self.models[0]).__name__} has no {name}.")
        if callable(getattr(self.models[0], name)):
            return lambda *arguments: self._ask(name, *arguments)
        if is_traced(self.variant) or self.variant.ndim:
            each = [getattr(model, name) for model in self.models]
            return each[0] if len(each) == 1 else jax.tree.map(self._pick, *each)
        return getattr(self.best, name)

    def _pick(self, *each: Array) -> Array:
        variant = self.variant.reshape(
            self.variant.shape + (1,) * (each[0].ndim - self.variant.ndim)
        )
        return lax.select_n(jnp.broadcast_to(variant, each[0].shape).astype(jnp.int32), *each)
