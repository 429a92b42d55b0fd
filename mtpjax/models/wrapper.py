"""A model around a model: it says once how questions go in and how answers come out."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Distribution, Key
from mtpjax.distributions.points import Affine
from mtpjax.models.abilities import Abilities, Composite, abilities, calibration_of, predictable
from mtpjax.models.questions import Question, ask


class Wrapper(Composite):
    """The base class of a model that holds another model in a field `base`.

    Override `x_in` if `base` was fitted to other features, and `y_in` with `y_out` if it was
    fitted to other targets. The wrapper then answers every verb that `base` can, in the user's
    units, and refuses the others. A method that you override, such as `distribution`, answers
    for itself.

    Example:
        >>> @mtp.value
        ... class DoubledModel(mtp.Wrapper):
        ...     base: object
        ...     def y_in(self, y):
        ...         return y / 2
        ...     def y_out(self, y):
        ...         return y * 2
        >>> @mtp.value
        ... class Doubled:
        ...     base: object
        ...     def fit(self, x, y, weight, key):
        ...         return DoubledModel(self.base.fit(x, y / 2, weight, key))
        >>> model = mtp.fit(Doubled(mtp.Chain(mtp.Ridge())), x, y)
        >>> mtp.sample(model, x, 5, key=key).shape
        (5, 60, 3)
    """

    base: Any
    _is_affine = False  # whether `y_out` is a y + b, with a above 0

    def x_in(self, x: Array) -> Array:
        """The features that `base` reads, for the rows x (n, p)."""
        return x

    def y_in(self, y: Array) -> Array:
        """Targets (..., L) in the units of `base`. NaN stands for an unknown one, and must stay."""
        return y

    def y_out(self, y: Array) -> Array:
        """The inverse of `y_in`: targets (..., L) of `base` in the user's units."""
        return y

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Wrapper, method)

    @property
    def _changes_targets(self) -> bool:
        return self._overrides("y_out")

    def answer(self, question: Question) -> Any:
        """Pass a question to `base`, and its answer back."""
        question, given = question._replace(x=self.x_in(question.x)), question.given
        if not self._changes_targets:
            return ask(self.base, question)
        inner_given = None if given is None else self.y_in(given)
        found = ask(self.base, question._replace(given=inner_given))

        def restored(y: Array) -> Array:
            if given is None or inner_given is None:
                return self.y_out(y)
            # A known value that became NaN would pass for an unknown one.
            is_lost = (jnp.isnan(inner_given) & ~jnp.isnan(given)).any(1)
            return jnp.where(is_lost.reshape(-1, *(1,) * (y.ndim - 1)), jnp.nan, self.y_out(y))

        if question.name != "distribution":
            return restored(found)
        return found.transformed(Affine(self.y_out) if self._is_affine else restored)

    def abilities(self) -> Abilities:
        able, point_verbs = abilities(self.base), ("condition", "predict_members", "out_of_bag")
        if self._overrides("predict"):
            advice = (
                "It predicts by a rule of its own, which this would bypass. Fit its base alone."
            )
            able = dataclasses.replace(able.refusing(*point_verbs, advice=advice), own_decoder=True)
        able = able.allowing(*filter(self._overrides, (*point_verbs, "distribution", "marginals")))
        if self._overrides("distribution"):
            able = able.allowing("noise")
        if not self._changes_targets:
            return able
        if not self._overrides("y_in"):
            raise TypeError(f"{type(self).__name__} has y_out, so it needs the inverse y_in too.")
        own_fields = [held for name, held in vars(self).items() if name != "base"]
        numbers = [leaf for leaf in jax.tree.leaves(own_fields) if not callable(leaf)]
        may_differ_by_target = any(map(jnp.ndim, numbers))
        return (able.refusing("new_targets") if may_differ_by_target else able).with_points()

    def predictable(self, measured: Array) -> Array:
        return predictable(self.base, measured)

    def calibration(self) -> Any:
        has_own = self._overrides("answer") or self._overrides("distribution")
        if has_own or (self._changes_targets and not self._is_affine):
            return None
        return calibration_of(self.base)

    def predict(self, x: Array) -> Array:
        return self.answer(Question("predict", x))

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        return self.answer(Question("condition", x, given, key))

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.answer(Question("marginals", x, given, key))

    def distribution(self, x: Array, given: Array | None, key: Key) -> Distribution:
        return self.answer(Question("distribution", x, given, key))

    def predict_members(self, x: Array) -> Array:
        return self.answer(Question("predict_members", x))

    def out_of_bag(self, x: Array) -> Array:
        return self.answer(Question("out_of_bag", x))


class ShowsAttributes:
    """Lets users read an inner model's data, such as `coef`, from the model around it.

    Methods are never passed on in this way: they would bypass the wrapper.
    """

    def _inner_attribute(self: Any, name: str) -> Any:
        return getattr(self.base, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not self.__dict__:  # as while it is being unpickled
            raise AttributeError(name)
        found = self._inner_attribute(name)
        if inspect.ismethod(found):
            raise AttributeError(
                f"{name} is not data of the model. Use a verb, as in mtpjax.predict(model, x)."
            )
        return found
