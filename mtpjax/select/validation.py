"""Cross-validation."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.info import Info, raise_if_failed
from mtpjax.core.named_array import table
from mtpjax.core.names import Names, matched
from mtpjax.core.protocols import Key, Learner, pairwise_part
from mtpjax.core.scope import targets_in_scope
from mtpjax.core.values import is_traced
from mtpjax.folds.settings import cells
from mtpjax.folds.splitters import LeaveOneOut, Splitter, as_splitter
from mtpjax.held_out.forecasts import asks_for_forecast, forecast_for, forecast_score
from mtpjax.held_out.nesting import following
from mtpjax.held_out.predictions import Folds, Output, held_out
from mtpjax.held_out.schemes import Scheme, check_can_serve, outer_scheme
from mtpjax.held_out.scoring import Metric, asks_for_scores, is_built_in, unbound
from mtpjax.models.abilities import abilities
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.devices import on_host
from mtpjax.runtime.precision import numerical_settings, owned
from mtpjax.runtime.programs import compiled
from mtpjax.select.fold_scores import FoldScorer, Outputs
from mtpjax.select.shared_shapes import padded, shared_folds, shared_shape
from mtpjax.verbs.kinds import by_class, shown
from mtpjax.verbs.model import Model, in_user_terms
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.probabilities import marginals
from mtpjax.verbs.problem import Problem, prepare
from mtpjax.verbs.sizes import advice_on_memory


class CrossValidation(NamedTuple):
    """The result of `cross_validate`, over k folds. It prints as a table."""

    scores: dict[str, Array]  # for each metric's name, (k,)
    outputs: Any  # (n, L) out of fold, and NaN where never tested
    info: Info  # each field leads with the folds
    models: Model | None  # stacked along a leading axis, if they were asked for

    def __repr__(self) -> str:
        if is_traced(self.scores) or not all(hasattr(a, "shape") for a in self.scores.values()):
            return f"CrossValidation(scores={self.scores})"
        tables = [f"{name}:\n{found}" for name, found in self.scores.items() if found.ndim > 1]
        if columns := {name: found for name, found in self.scores.items() if found.ndim == 1}:
            scores = np.stack(list(map(on_host, columns.values())), 1).astype(float)
            summary = np.vstack([scores.mean(0), scores.std(0), scores])
            folds = ["mean", "deviation", *range(len(scores))]
            tables.insert(0, table(summary, [("fold", folds), ("metric", list(columns))]))
        return "\n\n".join(tables) or "CrossValidation(scores={})"


@numerical_settings()
def cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    *,
    metrics: Metric | Mapping[str, Metric] | list[Metric] | tuple[Metric, ...],
    folds: Any = 10,
    setting: str = "row",
    output: Output = predict,
    t: Any = None,
    weight: Any = None,
    key: Key = None,
    models: bool = False,
) -> CrossValidation:
    """Fit without each fold in turn, and score the model on it.

    Args:
        learner: Any learner. Its own inner folds follow `folds` and `setting`.
        x: (n, p) features.
        y: (n, L) or (n,) targets, with NaN where unmeasured.
        metrics: One function `metric(y, y_hat)`, a list, or a dictionary by name. One with a
            parameter `y_train` also gets the fold's training targets, NaN elsewhere, and one with
            a parameter `weight` gets the test weights. A ranking metric gets a classifier's
            probabilities, and `arrmse` is relative to the fold's training mean. One whose second
            parameter is named `distribution` or `interval` gets that, inside the compiled fold.
        folds: A count, an array of fold numbers, "loo" or a splitter from `mtpjax.folds`.
        setting: What is new at test time: a "cell", a "row", a "target" or "both". The last two
            need a learner that can predict an unseen target, such as a pairwise one.
        output: The function `output(model, x)` whose result is scored, such as `marginals`.
        t: (L, q) the targets' features, for a pairwise learner.
        weight: (n,) or (n, L).
        key: It shuffles the folds, and is needed by a random learner.
        models: Whether to keep each fold's model.

    Returns:
        A named tuple of `scores`, which maps each metric's name to an array (folds,); the
        out-of-fold `outputs`, NaN where never tested; each fold's `info`; and the stacked `models`.
        It prints as a table. A metric with `per_target=True` gives (folds, L) scores with names.

    Example:
        >>> result = mtp.cross_validate(mtp.Ridge(), x, y, metrics=mtp.metrics.mse, folds=4)
        >>> result.scores["mse"].shape, result.outputs.shape
        ((4,), (60, 3))
    """
    prepared = prepare(learner, x, y, weight, key, t)
    problem, layout, y_origin, rows = prepared
    metrics = metrics_by_name(metrics)
    splitter = jax.tree.map(owned, matched(as_splitter(folds), layout.targets, rows))
    check_can_serve(problem.learner, setting)
    problem = problem._replace(learner=following(problem.learner, splitter, setting))
    of_forecasts = {name: one for name, one in metrics.items() if asks_for_forecast(one)}
    may_rank = any(asks_for_scores(one) or not is_built_in(one) for one in metrics.values())
    with_scores = may_rank and output is predict
    in_folds = tuple(of_forecasts.values()), layout.targets if of_forecasts else None
    scheme, has_cells = folds_of(problem, splitter, setting)
    refuse_empty_folds(has_cells, bool(metrics) and not isinstance(splitter, LeaveOneOut))
    asked = _Asked(output, with_scores, models, *in_folds)
    with advice_on_memory(problem.learner):
        run = _run_padded(problem, scheme, asked, y_origin) or _run(
            problem, scheme, asked, y_origin
        )
    raise_if_failed(run.folds.info)
    assert scheme.masks is not None
    scorer = FoldScorer(prepared, scheme.masks.train, run.folds, weight is not None)
    scored = dict(zip(of_forecasts, run.scores, strict=True))
    scores = {
        name: scorer.named(scored[name]) if name in scored else scorer.scores(metric)
        for name, metric in metrics.items()
    }
    kept = run.folds.models and in_user_terms(run.folds.models, layout, y_origin)
    outputs = scorer.shaped(run.outputs)
    outputs = shown(outputs, layout) if output is predict else outputs
    outputs = by_class(outputs, layout) if output is marginals else outputs
    return CrossValidation(scores, outputs, run.folds.info, kept)


def cross_predict(learner: Learner, x: Any, y: Any, **options: Any) -> Array:
    """Predict each cell from the fold that held it out.

    Args:
        learner: Any learner.
        x: (n, p) features.
        y: (n, L) or (n,) targets, with NaN where unmeasured.
        **options: Those of `cross_validate`, such as `folds`, `setting` and `key`.

    Returns:
        Predictions shaped like y, with NaN where no fold tested the cell.

    Example:
        >>> mtp.cross_predict(mtp.Ridge(), x, y, folds=4).shape
        (60, 3)
    """
    return cross_validate(learner, x, y, metrics={}, **options).outputs


class _Asked(NamedTuple):
    """What is wanted of each fold's model."""

    output: Output
    with_scores: bool  # a classifier's probabilities too
    keep_models: bool
    forecast_metrics: tuple[Metric, ...]
    names: Names  # of the targets, if those metrics need them

    @property
    def is_plain(self) -> bool:
        return self.output in (predict, marginals) and not (
            self.keep_models or self.forecast_metrics
        )


class _Run(NamedTuple):
    outputs: Any
    scores: tuple[Array, ...]  # of the metrics of forecasts, which lead with the folds
    folds: Folds


def _kind_of(problem: Problem) -> Any:
    """As much of the learner as the folds depend on, so that most learners share their program."""
    return pairwise_part(problem.learner)


def folds_of(problem: Problem, splitter: Splitter, setting: str) -> tuple[Scheme, Any]:
    """The folds, and (2, k) whether each has measured cells to train on, and to test."""
    if (scheme := shared_folds(problem, splitter, setting)) is None:
        return _own_folds(problem._replace(learner=_kind_of(problem)), splitter, setting)
    return scheme, np.array(
        _has_cells(np.asarray(problem.y), np.asarray(problem.weight), scheme.masks)
    )


@functools.partial(compiled, static=(2,))
def _own_folds(problem: Problem, splitter: Splitter, setting: str) -> tuple[Scheme, Array]:
    scheme = outer_scheme(problem, splitter, setting)
    found = map_batches(functools.partial(_has_cells, problem.y, problem.weight), scheme.masks)
    return scheme, jnp.stack(found)


def _has_cells(y: Any, weight: Any, folds: Any) -> list[Any]:
    """For one fold's masks or a stack of them: whether it trains, and tests, on a measured cell."""
    return [((weight > 0) & (y == y) & cells(factors)).any((-2, -1)) for factors in folds]


def _run_padded(problem: Problem, scheme: Scheme, asked: _Asked, y_origin: Any) -> _Run | None:
    """`_run` in a shape that other data sets share; None if there is none, or if that fit fails."""
    shape = shared_shape(problem, scheme) if asked.is_plain and y_origin is None else None
    if shape is None:
        return None
    run, (rows, targets) = _run(*padded(problem, scheme, shape), asked, None), problem.y.shape
    if not np.all(run.folds.info.checks):  # the solvers' checks of accuracy count padding too
        return None
    outputs = jax.device_put(np.asarray(run.outputs)[:rows, :targets])
    by_fold = jax.tree.map(lambda array: np.asarray(array)[..., :targets], run.folds.outputs)
    return _Run(outputs, (), run.folds._replace(outputs=by_fold))


@functools.partial(compiled, static=(2,))
def _run(problem: Problem, scheme: Scheme, asked: _Asked, y_origin: Array | None) -> _Run:
    output, with_scores, keep_models, metrics, names = asked

    def scores(model: Model, x: Array, y: Array, weight: Array) -> tuple[Array, ...]:
        y = y + (0 if y_origin is None else y_origin)
        model = in_user_terms(model, model.layout, y_origin)
        with targets_in_scope(names):
            return tuple(
                forecast_score(one, y, forecast_for(one, model, x), weight) for one in metrics
            )

    def outputs(model: Model, x: Array) -> Outputs:
        model = in_user_terms(model, model.layout, y_origin)
        able = abilities(model.fitted)
        if not (with_scores and able.classifier):
            return Outputs(output(model, x), None, None)
        if able.can("marginals"):
            return Outputs(output(model, x), marginals(model, x), None)
        return Outputs(output(model, x), None, model.learner_name)

    options: Any = {"is_clean": False, "keep_models": keep_models, "is_plain": asked.is_plain}
    found = held_out(problem, scheme, outputs, score=scores, **options)
    assert found.folds is not None
    return _Run(found.predictions.asked, found.folds.scores, found.folds)


def metrics_by_name(metrics: Any) -> Mapping[str, Metric]:
    if not isinstance(metrics, Mapping):
        listed = [metrics] if callable(metrics) else list(metrics)
        metrics = {getattr(unbound(one), "__name__", str(one)): one for one in listed}
        if len(metrics) < len(listed):
            raise ValueError(
                "Two metrics have the same name; pass a dictionary of names to metrics."
            )
    if not all(map(callable, metrics.values())):
        raise TypeError("metrics must be functions, such as mtpjax.metrics.mse.")
    return metrics


def refuse_empty_folds(filled: Array, needs_test_cells: bool) -> None:
    """Under a transformation nothing can be raised, and such a fold's results are NaN."""
    if is_traced(filled):
        return
    has_train, has_test = on_host(filled)
    for has_cells, purpose in (has_train, "train on"), (has_test | (not needs_test_cells), "test"):
        if not has_cells.all():
            raise ValueError(
                f"folds: fold {has_cells.argmin()} has no measured cell with weight to {purpose}. "
                "Use fewer folds, or leave out the rows that have none."
            )
