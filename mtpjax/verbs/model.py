"""The model that `fit` returns."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.values import describe, static, value
from mtpjax.models.abilities import abilities
from mtpjax.models.wrapper import ShowsAttributes
from mtpjax.verbs.problem import Layout


@value
class Model(ShowsAttributes):
    """A learner's own model, with what the verbs need to know about its data.

    It has no methods: pass it to `predict` or another verb. The data of `fitted`, such as `coef`,
    can be read from it directly.

    Args:
        fitted: The model that the learner's `fit` returned.
        info: The worst of all the `Info` records in it.
        measured: (L,) whether there was anything to predict each target from.
        fills_missing: Whether it takes NaN in x.
        layout: The form in which the data was given, with the names of its columns.
        learner_name: The learner as it was nested, for messages.

    Example:
        >>> model = mtp.fit(mtp.Ridge(), x, y)
        >>> model.coef.shape, bool(model.info.converged)
        ((4, 3), True)
    """

    fitted: Any
    info: Info
    measured: Array
    fills_missing: bool = static()
    layout: Layout = static()
    learner_name: str = static()

    def _inner_attribute(self, name: str) -> Any:
        found = getattr(self.fitted, name)
        if name == "intercept" and self.layout.origin is not None:
            return found - jnp.array(self.layout.origin) @ self.fitted.coef
        return found

    def __repr__(self) -> str:
        return describe(self.fitted)


def check_model(model: object) -> None:
    """Refuse what is not one model from `fit`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    if model.measured.ndim != 1:
        raise ValueError("model is a stack of models; map over it with jax.vmap, or index it.")


def require_ability(model: Model, question: str) -> None:
    """Refuse a question that the model cannot answer."""
    abilities(model.fitted).require(question, model.learner_name)
