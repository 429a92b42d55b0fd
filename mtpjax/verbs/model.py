"""The model that `fit` returns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.info import Info
from mtpjax.core.named_array import NamedArray
from mtpjax.core.values import describe, is_traced, static, value
from mtpjax.models.abilities import abilities
from mtpjax.models.shifted import ShiftedModel
from mtpjax.models.tables import tables_of
from mtpjax.models.wrapper import ShowsAttributes
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.precision import USE_X64, float_dtype
from mtpjax.verbs.layout import Layout


@value
class Model(ShowsAttributes):
    """A learner's own model, with what the verbs need to know about its data.

    It has no methods: pass it to `predict` or another verb. The data of `fitted`, such as `coef`,
    can be read from it directly. Tuning `scores` and blend `shares` print with their names.

    Args:
        fitted: The model that the learner's `fit` returned.
        info: The worst of all the `Info` records in it.
        measured: (L,) whether there was anything to predict each target from.
        fills_missing: Whether it takes NaN in x.
        layout: The form in which the data was given, with the names of its columns.
        learner_name: The learner as it was nested, for messages.
        is_float64: Whether it was fitted with x64 on, without which it then refuses to answer.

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
    is_float64: bool = static()

    def _inner_attribute(self, name: str) -> Any:
        if name in ("scores", "shares") and name in (tables := self._tables()):
            return tables[name]
        found = getattr(self.fitted, name)
        if name == "intercept" and self.layout.origin is not None:
            return found - jnp.array(self.layout.origin) @ self.fitted.coef
        return found

    def __repr__(self) -> str:
        tables = [f"{name}:\n{table}" for name, table in self._tables().items()]
        return "\n\n".join([describe(self.fitted), *tables])

    def _tables(self) -> dict[str, NamedArray]:
        is_concrete = all(isinstance(leaf, Array | np.ndarray) for leaf in jax.tree.leaves(self))
        if not is_concrete or is_traced(self) or self.measured.ndim != 1:
            return {}
        return tables_of(self.fitted, self.layout.targets)

    # JAX would round float64 arrays as it unpickled them without x64, so they travel as NumPy's.

    def __getstate__(self) -> dict[str, Any]:
        def kept(leaf: Any) -> Any:
            return on_host(leaf) if isinstance(leaf, Array) and leaf.dtype == np.float64 else leaf

        return vars(jax.tree.map(kept, self) if self.is_float64 else self)


def in_user_terms(model: Model, layout: Layout, y_origin: Any) -> Model:
    """A model of prepared data, or a stack of them, as a model of the user's data."""
    fitted = model.fitted
    if y_origin is not None:
        shape = (*model.measured.shape[:-1], *y_origin.shape)
        fitted = ShiftedModel(fitted, jnp.broadcast_to(y_origin, shape))
    return dataclasses.replace(model, fitted=fitted, layout=layout)


def check_model(model: object) -> None:
    """Refuse what is not one model from `fit`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    if model.measured.ndim != 1:
        raise ValueError("model is a stack of models; map over it with jax.vmap, or index it.")
    if model.is_float64 and float_dtype() != np.float64:
        raise ValueError(
            f"The model was fitted in float64, and would be rounded here. To use it, {USE_X64} "
            "(x64). For worker processes, set JAX_ENABLE_X64=1 in the environment."
        )


def require_ability(model: Model, question: str) -> None:
    """Refuse a question that the model cannot answer."""
    abilities(model.fitted).require(question, model.learner_name)
