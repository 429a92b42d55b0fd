"""The model that `Tuned` returns."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.core.named_array import NamedArray, target_axis
from mtpjax.core.names import Names
from mtpjax.core.protocols import Unsupported
from mtpjax.core.values import is_traced, value
from mtpjax.distributions.chosen import Chosen
from mtpjax.distributions.gaussian import Gaussian
from mtpjax.distributions.points import Points
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.inputs.units import in_squared_unit
from mtpjax.models.abilities import Abilities, calibration_of, common_abilities, predictable
from mtpjax.models.questions import Question, ask, logits_of
from mtpjax.models.tables import HasTables
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.runtime.batching import map_batches
from mtpjax.select.candidates import Candidates


@value
class TunedModel(Wrapper, ShowsAttributes, HasTables):
    """The chosen fit, with `scores` over the grid and the `chosen` values.

    Which variant wins is a traced value, so there is a model for each; those that lost are blank.
    With a choice for each target, each variant is a stack of models, and `slot` points into it.
    """

    models: tuple[Any, ...]
    variant: Array  # () or (L,)
    slot: Array | None
    numbers: dict[str, Array]
    grid: Candidates
    scores_in_unit: Array  # of y / unit
    unit: Array | None  # for each score; other than 1 only where an `mse` would be out of range
    info: Info

    @property
    def scores(self) -> Array:
        """One axis for each path of the grid, then the targets if each has its choice."""
        return in_squared_unit(self.scores_in_unit, 1.0 if self.unit is None else self.unit)

    def tables(self, targets: Names) -> dict[str, NamedArray]:
        axes: list[tuple[str, Sequence[Any]]] = list(self.grid.axes.items())
        if self.slot is not None:
            axes.append(target_axis(targets, len(self.slot)))
        return {"scores": NamedArray(self.scores, axes)}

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

    @property
    def _chooses_for_each(self) -> bool:
        return self.slot is not None and self.slot.shape[-1] > 1

    def abilities(self) -> Abilities:
        able = common_abilities(self.models)
        if not self._chooses_for_each:
            return able
        advice = "With per_target=True each target comes from another fit. Leave per_target out"
        able = able.refusing("new_targets", advice=f"{advice}.")
        if able.independent:
            return able
        return able.refusing("distribution", advice=f"{advice}, or wrap it in Calibrated.")

    def predictable(self, measured: Array) -> Array:
        return self._of_chosen(lambda model: predictable(model, measured))

    def calibration(self) -> Any:
        if self._chooses_for_each:
            return None
        each = [calibration_of(model) for model in self._one_of_each]
        if len(set(map(jax.tree.structure, each))) > 1:  # not every variant is calibrated
            return None
        return jax.tree.map(lambda *leaves: jnp.stack(leaves)[self.variant.reshape(())], *each)

    def answer(self, question: Question) -> Any:
        name, x, given, key = question
        if name == "distribution" and self._chooses_for_each:
            return IndependentLabels(self._of_chosen(lambda one: logits_of(one, x)), given, key)
        if name == "distribution" and self.abilities().label_sets:
            options = tuple(ask(model, question) for model in self._one_of_each)
            return (
                Chosen(options, self.variant.reshape(()), given, key) if options[1:] else options[0]
            )
        if name == "distribution":
            forms = (jax.eval_shape(lambda one: ask(one, question), m) for m in self._one_of_each)
            if len(self.models) == 1 or all(isinstance(form, Gaussian) for form in forms):
                return self._of_chosen(lambda model: ask(model, question))
            return self._of_chosen(lambda model: ask(model, question).as_points())
        return self._of_chosen(lambda model: ask(model, question), pad=name == "predict_members")

    @property
    def _one_of_each(self) -> tuple[Any, ...]:
        """One model of each variant, where all the targets share one choice."""
        if self.slot is None:
            return self.models
        return jax.tree.map(operator.itemgetter(self.slot[0]), self.models)

    def _of_chosen(self, answer: Callable[[Any], Any], pad: bool = False) -> Any:
        """`answer` of the chosen model; if each target has its own, that model's last axis."""
        if self._chooses_for_each:
            each = [map_batches(answer, stack) for stack in self.models]
            if pad:
                most = max(found.shape[-2] for found in each)
                each = [_with_size(found, most) for found in each]
            by_target = jnp.moveaxis(jnp.stack(each), -1, 0)  # (L, variants, slots, ...)
            chosen = by_target[jnp.arange(len(by_target)), self.variant, self.slot]
            return jnp.moveaxis(chosen, 0, -1)
        models = self._one_of_each
        if len(models) == 1:
            return answer(models[0])
        branches: list[Any] = [jax.jit(functools.partial(answer, model)) for model in models]
        shapes = [branch.eval_shape() for branch in branches]
        if pad or isinstance(shapes[0], Points):  # variants may differ in their members or points
            most = max(jax.tree.leaves(shape)[0].shape[1] for shape in shapes)
            branches = [lambda branch=branch: _with_size(branch(), most) for branch in branches]
        return lax.switch(self.variant.reshape(()), branches)

    def _inner_attribute(self, name: str) -> Any:
        if self.slot is not None:
            raise AttributeError(f"With per_target=True there is no one {name}.")
        if not (is_traced(self.variant) or self.variant.ndim):
            return getattr(self.best, name)
        each = [getattr(model, name) for model in self.models]
        if len(each) == 1 or inspect.ismethod(each[0]):
            return each[0]

        def chosen(*leaves: Array) -> Array:
            more_axes = range(self.variant.ndim, leaves[0].ndim)
            variant = jnp.expand_dims(self.variant, tuple(more_axes)).astype(jnp.int32)
            return lax.select_n(jnp.broadcast_to(variant, leaves[0].shape), *leaves)

        return jax.tree.map(chosen, *each)


def _with_size(found: Any, size: int) -> Any:
    """Points filled up with weightless ones, or members (..., members, L) with NaN."""
    if isinstance(found, Points):
        return found.padded(size)
    more = [(0, 0)] * (found.ndim - 2) + [(0, size - found.shape[-2]), (0, 0)]
    return jnp.pad(found, more, constant_values=jnp.nan)
