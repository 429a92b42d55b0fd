"""One of several label distributions, where the choice is known only when the program runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.labels import SAMPLES, Labels, Table


@value
class Chosen(Labels):
    """The distribution `options[index]`. The options may differ in kind and in size."""

    options: tuple[Labels, ...]
    index: Array
    given: Array | None = None
    key: Key = None

    def _of_chosen(self, function: Callable[[Labels], Any]) -> Any:
        return lax.switch(self.index, [functools.partial(function, one) for one in self._options])

    @property
    def _options(self) -> list[Any]:
        options: tuple[Any, ...] = self.options
        return [dataclasses.replace(one, given=self.given, key=self.key) for one in options]

    @property
    def shape(self) -> tuple[int, int]:
        return self.options[0].shape

    @property
    def cheap_up_to(self) -> int:
        return min(one.cheap_up_to for one in self.options)

    @property
    def predicts_mode(self) -> bool:
        return any(one.predicts_mode for one in self.options)

    @property
    def kinds(self) -> Any:
        return self.options[0].kinds

    def joint(self, sets: Array) -> Array:
        return self._of_chosen(lambda labels: labels.joint(sets))

    def table(self) -> Table:
        def with_common_type(table: Table) -> Table:
            return table._replace(order=table.order.astype(jnp.int32))

        return self._of_chosen(lambda labels: with_common_type(labels.table()))

    def search(self, width: int, epsilon: float = 0) -> tuple[Array, Array]:
        # A mixture's beam is wider than a chain's, so narrower ones get empty places.
        shapes = [jax.eval_shape(lambda one: one.search(width), one) for one in self._options]
        widest = max(scores.shape[1] for _, scores in shapes)

        def padded_search(labels: Labels) -> tuple[Array, Array]:
            sets, scores = labels.search(width, epsilon)
            more = (0, widest - scores.shape[1])
            scores = jnp.pad(scores, ((0, 0), more), constant_values=-jnp.inf)
            return jnp.pad(sets, ((0, 0), more, (0, 0))), scores

        return self._of_chosen(padded_search)

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        return self._of_chosen(lambda labels: labels.draw(seeds))

    # An option may have an exact or quicker form of each of these.

    def mean(self, samples: int = SAMPLES) -> Array:
        return self._of_chosen(lambda labels: labels.mean(samples))

    def log_evidence(self, samples: int = SAMPLES) -> Array:
        return self._of_chosen(lambda labels: labels.log_evidence(samples))

    def mode(self) -> Array:
        return self._of_chosen(lambda labels: labels.mode())

    def decide(self) -> Array:
        return self._of_chosen(lambda labels: labels.decide())
