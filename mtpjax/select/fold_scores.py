"""Applying a metric to each fold of a cross-validation."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.named_array import NamedArray, target_axis
from mtpjax.core.protocols import Unsupported
from mtpjax.core.scope import targets_in_scope
from mtpjax.core.values import is_traced, static, value
from mtpjax.folds.settings import cells
from mtpjax.held_out.predictions import Folds
from mtpjax.held_out.scoring import (
    Metric,
    Truth,
    asks_for_scores,
    is_built_in,
    score,
    training_mean,
)
from mtpjax.inputs.units import without_loss
from mtpjax.metrics.listening import listening
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.options import pads
from mtpjax.verbs.problem import Prepared

SHARED_ROWS = 128


@value
class Outputs:
    """What a fold's model gave for its test rows."""

    asked: Any
    probabilities: Array | None  # of a classifier, in case a metric ranks
    lacks_probabilities: str | None = static()  # the name of a classifier that has none


class FoldScorer:
    """Scores folds one by one on the host, where a metric may use NumPy, or else under `vmap`."""

    def __init__(
        self, prepared: Prepared, train: tuple[Array, ...], folds: Folds, weighted: bool
    ) -> None:
        self.problem, self.layout, self.weighted = prepared.problem, prepared.layout, weighted
        self.each = (train, folds.rows, folds.tested, folds.outputs)
        self.is_traced = is_traced((self.problem, self.each))
        self.origin = 0 if prepared.y_origin is None else prepared.y_origin

    def shaped(self, array: Any) -> Any:
        """An array without its axis of targets, if y had none."""
        return (
            array[..., 0]
            if self.layout.flat and getattr(array, "shape", ())[-1:] == (1,)
            else array
        )

    def scores(self, metric: Metric) -> Array:
        """(k,) the metric on each fold, or (k, L) if it scores each target."""
        with targets_in_scope(self.layout.targets, self.layout.kinds):
            if self.is_traced:
                return map_batches(functools.partial(self._score, metric, jnp), self.each)
            return self.named(self._on_host(metric))

    def named(self, found: Any) -> Array:
        """Scores that lead with the folds, with the targets' names if there is one for each."""
        if is_traced(found):
            return found
        found, count = np.asarray(found), self.problem.y.shape[1]
        if found.shape[1:] != (count,):
            return without_loss(found)
        axes = ("fold", range(len(found))), target_axis(self.layout.targets, count)
        return NamedArray(found, axes)  # type: ignore[return-value]

    def _on_host(self, metric: Metric) -> np.ndarray:
        each, found = jax.device_get(self.each), []
        # Our own metrics skip unmeasured rows, so small folds of any size share one program.
        shares_shape = is_built_in(metric) and pads() and self.problem.y.shape[1] <= SHARED_ROWS
        for index in range(len(each[1])):
            train, rows, tested, outputs = jax.tree.map(operator.itemgetter(index), each)
            # Other metrics may know nothing of NaN, and get the real rows alone.
            kept = real = np.flatnonzero(rows < len(self.problem.y))
            if shares_shape and 0 < len(real) < SHARED_ROWS:
                kept = np.resize(real, SHARED_ROWS)
            rows, tested, outputs = jax.tree.map(operator.itemgetter(kept), (rows, tested, outputs))
            tested[len(real) :] = False
            found.append(self._score(metric, np, (train, rows, tested, outputs)))
        return np.array(jax.device_get(found))

    def _score(self, metric: Metric, xp: Any, fold: tuple[Any, ...]) -> Any:
        train, rows, tested, outputs = fold
        y, weight = xp.asarray(self.problem.y), xp.asarray(self.problem.weight)
        test_weight = weight[rows, 0] if weight.shape[1] == 1 else weight[rows]

        def as_given(y: Any) -> Any:
            """On the host this is float64, in which neither an origin nor a unit costs digits."""
            return y.astype(float) + self.origin

        truth = Truth(
            self.shaped(xp.where(tested & (weight[rows] > 0), as_given(y[rows]), np.nan)),
            test_weight if self.weighted else None,
            lambda: self.shaped(xp.where(cells(train) & (weight > 0), as_given(y), np.nan)),
            lambda: as_given(xp.asarray(training_mean(y, weight, cells(train)))),
        )
        is_classifier = outputs.probabilities is not None or outputs.lacks_probabilities
        if not (is_classifier and asks_for_scores(metric)):
            with listening() as kinds:
                found = score(metric, truth, self.shaped(outputs.asked))
            if not (is_classifier and "ranking" in kinds):
                return found
        if outputs.lacks_probabilities:
            raise Unsupported(
                f"A ranking metric needs scores, but {outputs.lacks_probabilities} predicts labels "
                "without their probabilities. Its model should inherit from mtpjax.Wrapper."
            )
        return score(metric, truth, self.shaped(outputs.probabilities))
