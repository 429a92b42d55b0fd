"""Scoring the candidates of `Tuned` on held-out data."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import metrics
from mtpjax.core.cells import cell_values
from mtpjax.core.kinds import Kinds, as_indicators, class_counts, for_indicators, likeliest
from mtpjax.core.names import ByName, Names, as_text
from mtpjax.core.paths import replaced
from mtpjax.core.scope import targets_in_scope
from mtpjax.core.values import static, value
from mtpjax.held_out.forecasts import asks_for_forecast, forecast_for, forecast_score, level_of
from mtpjax.held_out.outputs import probabilities, ranking_scores, soft_predictions
from mtpjax.held_out.paths import held_out_along, path_fields, pays
from mtpjax.held_out.predictions import Output, held_out
from mtpjax.held_out.schemes import Scheme
from mtpjax.held_out.scoring import Metric, Truth, asks_for_scores, score, training_means, unbound
from mtpjax.inputs.units import unit_of
from mtpjax.metrics.listening import listening
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.numerics.training import Found, Train, minimize
from mtpjax.runtime.batching import in_batches, map_batches
from mtpjax.runtime.devices import map_across
from mtpjax.select.candidates import Candidates
from mtpjax.verbs.model import Model
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.problem import Problem

PATH_BYTES = 2**29


class Scored(NamedTuple):
    """Candidates' scores, with the held-out predictions that they came from."""

    scores: Array  # one number, or one for each target; NaN if a fit failed
    predictions: Array
    tested: Array
    is_perfect: Array  # every tested cell was predicted exactly

    @classmethod
    def of(cls, problem: Problem, scores: Array, predictions: Array, tested: Array) -> "Scored":
        tested = tested & jnp.ones(problem.weight.shape, bool)
        is_right = predictions == cell_values(problem.y)
        return cls(scores, predictions, tested, (is_right | ~tested | (problem.weight == 0)).all())


@value
class TargetNames(ByName):
    """The targets' names, for a metric that may hold a labelled scale or a hierarchy."""

    names: tuple[str, ...] | None = static(None)

    def for_targets(self, names: Names) -> "TargetNames":
        return TargetNames(None if names is None else as_text(names))


@value
class Judge:
    """The metric of a search, and how it is applied."""

    metric: Metric = static()
    output: Output = static()  # what the held-out models are asked for
    per_target: bool = static()
    names: Names = static()
    kinds: Kinds | None = static(None)

    @classmethod
    def of(
        cls,
        metric: Metric,
        per_target: bool,
        marginals: bool,
        names: Names,
        problem: Problem,
        kinds: Kinds | None,
    ) -> "Judge":
        """Give a classifier's probabilities to every metric that can be seen to take them."""
        if asks_for_forecast(metric):
            return cls(metric, predict, per_target, names, kinds)
        called = cls(metric, predict, per_target, names)._kinds_called(problem)
        output: Output = predict
        if marginals:
            output = probabilities
        elif asks_for_scores(metric) or "ranking" in called:
            output = ranking_scores
        elif called == {"values"}:  # the squared error of probabilities is the Brier score
            output = soft_predictions
        return cls(metric, output, per_target, names, kinds)

    def _kinds_called(self, problem: Problem) -> set[str]:
        def of_truth(problem: Problem) -> Array:
            return self.score(problem, None, cell_values(problem.y), jnp.array(True))

        try:
            with listening() as kinds:
                jax.eval_shape(of_truth, problem)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "Tuned: the metric runs inside the compiled fit, so it cannot use NumPy or "
                "scikit-learn. Take one from mtpjax.metrics, or write it with jax.numpy."
            ) from error
        return kinds

    def unit(self, problem: Problem) -> Array:
        """What y is divided by before it is scored. Only `mse` needs that, to stay in range."""
        if unbound(self.metric) is not metrics.mse or self.kinds:
            return jnp.ones(())
        size = jnp.where(problem.weight > 0, jnp.abs(cell_values(problem.y)), 0)
        return unit_of(size.max(0) if self.per_target else size.max())

    def score(self, problem: Problem, scheme: Scheme | None, y_hat: Array, tested: Array) -> Array:
        """The metric over the `tested` cells that have weight, or for each target."""
        kinds = self.kinds
        if kinds and self.output is not predict:  # there is a probability for each class
            unit = jnp.ones(1)
            if unbound(self.metric) is metrics.mse:  # a number's unit must not drown the classes
                deviation = weighted_moments(problem.y, problem.weight)[1]
                unit = jnp.where((class_counts(kinds) == 0) & (deviation > 0), deviation, 1)
            by_target = problem.weight, tested, unit
            weight, tested, unit = (for_indicators(kinds, one) for one in by_target)
            problem = problem._replace(y=as_indicators(kinds, problem.y) / unit, weight=weight)
            y_hat, kinds = y_hat / unit, None
        y, weight = cell_values(problem.y), problem.weight
        is_scored = tested & (weight > 0)
        baseline = y
        if scheme is not None and unbound(self.metric) is metrics.arrmse:
            baseline = training_means(problem, scheme)
        # Predictions are blanked too: those for an outer test fold must not reach the metric.
        unit = self.unit(problem)
        y, y_hat = jnp.where(is_scored, y / unit, jnp.nan), jnp.where(is_scored, y_hat / unit, 0)
        arrays = jnp.broadcast_arrays(y, y_hat, weight, baseline)

        def of(y: Array, y_hat: Array, weight: Array, baseline: Array) -> Array:
            truth = Truth(y, weight, lambda: y, lambda: baseline)
            with targets_in_scope(self.names, kinds):
                found = jnp.asarray(score(self.metric, truth, y_hat), float)
            if found.size != 1:
                raise ValueError(
                    f"Tuned: the metric must give one number; got shape {found.shape}. For a "
                    "choice for each target, pass per_target=True to Tuned, not to the metric."
                )
            return found.reshape(())

        if self.per_target:
            return jax.vmap(of, 1)(*(array[..., None] for array in arrays))
        return of(*(array.reshape(len(y), -1) for array in arrays))

    def scored(
        self, problem: Problem, scheme: Scheme, y_hat: Array, tested: Array, passed: Array
    ) -> Scored:
        scores = jnp.where(passed, self.score(problem, scheme, y_hat, tested), jnp.nan)
        if self.kinds and self.output is not predict:
            y_hat = likeliest(self.kinds, y_hat)
        return Scored.of(problem, scores, y_hat, tested)

    def at(self, problem: Problem, scheme: Scheme) -> Scored:
        """The held-out score of the problem's own learner."""
        if asks_for_forecast(self.metric):
            return self._of_forecasts(problem, scheme)
        found = held_out(problem, scheme, self.output)
        return self.scored(problem, scheme, found.predictions, found.tested, found.info.converged)

    def _of_forecasts(self, problem: Problem, scheme: Scheme) -> Scored:
        """The folds' scores, weighted as if their cells had been pooled."""

        def of_fold(model: Model, x: Array, y: Array, weight: Array) -> tuple[Array, Array]:
            forecast = forecast_for(self.metric, model, x)
            weight = jnp.broadcast_to(weight * model.measured, y.shape)

            def of_cells(weight: Array) -> tuple[Array, Array]:
                with targets_in_scope(self.names):
                    found = forecast_score(self.metric, y, forecast, weight).reshape(())
                return jnp.where(weight.any(), found * weight.sum(), 0), weight.sum()

            if self.per_target:
                return lax.map(lambda one: of_cells(weight * one), jnp.eye(y.shape[1]))
            return of_cells(weight)

        found = held_out(problem, scheme, score=of_fold)
        assert found.folds is not None
        total, weight = (each.sum(0) for each in found.folds.scores)
        scores = jnp.where(found.info.converged, total / weight, jnp.nan)
        return Scored.of(problem, scores, found.predictions, found.tested)

    def losses(self, sign: Array, scores: Array) -> Array:
        """What the search minimises. Coverage is best at its level, and not at 1."""
        if unbound(self.metric) is metrics.coverage:
            return jnp.abs(scores - level_of(self.metric))
        return sign * scores

    def sign(self, problem: Problem, scheme: Scheme, scores: Array) -> Array:
        """1 for a loss and −1 for a score. A user's metric shows which by its score of y itself."""
        higher = metrics.higher_is_better(self.metric)
        if higher is not None or asks_for_forecast(self.metric):
            return jnp.asarray(-1 if higher else 1)
        perfect = self.score(problem, scheme, cell_values(problem.y), jnp.array(True))
        return jnp.where(jnp.nanmean(perfect) > jnp.nanmean(scores), -1, 1)


def search(judge: Judge, grid: Candidates, problem: Problem, scheme: Scheme) -> Scored:
    """The results for the problem's learner at all the grid's points, with which they lead."""
    fields = () if asks_for_forecast(judge.metric) else path_fields(problem)
    on_path = [path for path in fields if path in grid.numbers and grid.numbers[path].ndim == 1]
    if not pays(problem, scheme, math.prod(len(grid.numbers[path]) for path in on_path)):
        on_path = []
    off_path = grid.points(set(grid.numbers) - set(on_path))

    def at_point(shared: tuple[Problem, Scheme, Candidates], point: dict[str, Array]) -> Scored:
        problem, scheme, grid = shared
        problem = problem._replace(learner=replaced(problem.learner, point))
        if not on_path:
            return judge.at(problem, scheme)

        def along(points: dict[str, Array]) -> Scored:
            path = held_out_along(problem, scheme, points)

            def on_the_path(item: tuple[Array, Array]) -> Scored:
                return judge.scored(problem, scheme, item[0], path.tested, item[1])

            return map_batches(on_the_path, (path.predictions, path.info.converged))

        # A path holds the predictions of all its points, so a large one is walked in stretches.
        at_once = PATH_BYTES // (4 * cell_values(problem.y).size)
        return in_batches(along, grid.points(on_path), max(at_once, 1))

    if off_path:
        # In a batch of paths, one that gives way to single fits would make them all do so.
        found = map_across(at_point, (problem, scheme, grid), off_path, 1 if on_path else None)
    else:
        found = jax.tree.map(lambda leaf: leaf[None], at_point((problem, scheme, grid), {}))
    found = jax.tree.map(lambda leaf: grid.joined(leaf, on_path), found) if on_path else found
    return found._replace(tested=jnp.broadcast_to(found.tested, found.predictions.shape))


def descended(
    judge: Judge,
    problem: Problem,
    scheme: Scheme,
    start: dict[str, Array],
    first: Array,
    sign: Array,
    train: Train,
) -> tuple[dict[str, Array], Array]:
    """The best numbers met on a descent from `start`, and the metric along the way.

    The optimiser sees the metric as a share of `first`, its size at the start, and so in no unit.
    """

    def scaled(logs: dict[str, Array]) -> dict[str, Array]:
        return {path: start[path] * jnp.exp(logs[path]) for path in start}

    def objective(logs: dict[str, Array], *_: Any) -> tuple[Array, Found]:
        learner = replaced(problem.learner, scaled(logs))
        found = judge.at(problem._replace(learner=learner), scheme).scores
        return safe_divide(sign * found, jnp.abs(first)), Found(found, None)

    train = train.with_defaults(rate=0.3, steps=50)
    train = dataclasses.replace(train, patience=train.patience or train.steps)
    run = minimize(objective, jax.tree.map(jnp.zeros_like, start), train)
    improved = run.score * jnp.abs(first) < sign * run.history[0]
    logs = jax.tree.map(lambda log: jnp.where(improved, log, 0), run.params)
    return scaled(logs), run.history
