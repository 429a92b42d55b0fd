"""Choosing hyper-parameters by cross-validation, inside the fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import metrics
from mtpjax.core.cells import Cells, as_clean_grid
from mtpjax.core.hooks import INHERITED, fit_either, traits
from mtpjax.core.info import info_of
from mtpjax.core.kinds import Kinds, PassesKinds, for_kinds
from mtpjax.core.paths import replaced
from mtpjax.core.protocols import (
    Key,
    Learner,
    Predictor,
    ShiftEquivariant,
    Unsupported,
    check_learner,
    is_equivariant,
)
from mtpjax.core.sparse import ReadsSparse, reads_sparse
from mtpjax.core.values import static, value
from mtpjax.folds.settings import can_split_a_list
from mtpjax.folds.splitters import KFold, LeaveOneOut
from mtpjax.held_out.forecasts import asks_for_forecast
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.predictions import HeldOut
from mtpjax.held_out.scoring import Metric, is_built_in, pools_cells, unbound
from mtpjax.inputs.units import in_squared_unit
from mtpjax.models.noise import without_evidence
from mtpjax.numerics.training import as_train, without_gradient
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import everywhere
from mtpjax.select.candidates import Candidates
from mtpjax.select.choice import best_candidate, grounds_for_choice
from mtpjax.select.final_fit import best_that_fits
from mtpjax.select.search import Judge, Scored, TargetNames, descended, search
from mtpjax.select.tuned_model import TunedModel
from mtpjax.verbs.problem import Problem


@value
class Tuned(InnerFolds, ShiftEquivariant, ReadsSparse, PassesKinds):
    """Fit `base` at the values of `grid` that score best on held-out data.

    Candidates that fail, in a fold or on all the rows, are skipped. The fit fails if all of them
    do, or if all tie. The model shows the `chosen` values, the `best` model, and `scores` with one
    axis for each path.

    Args:
        base: The learner.
        grid: A dictionary from paths, such as "kernel.gamma", to lists of values.
        metric: It scores the pooled held-out predictions. A classifier gives its probabilities to
            a ranking metric and to `mse`, which makes that the Brier score. `crps`,
            `energy_score` and `coverage` get each fold's distribution or interval.
        folds: As in `cross_validate`. By default they follow a cross-validation around the fit.
            Otherwise they are leave-one-out where that is free, or five folds.
        setting: What is held out, as in `cross_validate`. By default it follows too, or is "row".
        per_target: Whether each target makes its own choice.
        marginals: Whether to give probabilities to the metric, whatever it is.
        optimizer: Such as `Train()`, to go on from the best point by gradient, on the logarithms
            of the grid's numbers. It also learns each entry of an array there, such as a kernel's
            widths, a graph's weights or an alpha for each target. A zero stays zero.
        targets: Leave it out. `fit` puts the targets' names here, if the metric may need them.
        kinds: Leave it out. `fit` puts the targets' kinds here, if they are classes or mixed.

    Example:
        >>> model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 1000]}), x, y)
        >>> float(model.chosen["alpha"]), model.scores.shape
        (1.0, (2,))
    """

    base: Learner
    grid: Any
    metric: Metric = static(metrics.mse)
    folds: Any = None
    setting: str | None = static(None)
    per_target: bool = static(False)
    marginals: bool = static(False)
    optimizer: Any = None
    targets: Any = static(None)
    kinds: Any = static(None)

    def __post_init__(self) -> None:
        check_learner(self.base, "Tuned")
        self.check_folds()
        if not isinstance(self.grid, Candidates):
            grid = Candidates.of(self.base, self.grid, are_learned=self.optimizer is not None)
            object.__setattr__(self, "grid", grid)
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        if not callable(self.metric):
            raise TypeError(
                f"Tuned: metric must be a function, such as metrics.mse; got {self.metric!r}."
            )
        if self.targets is None and not (
            is_built_in(self.metric) and unbound(self.metric) is self.metric
        ):
            object.__setattr__(self, "targets", TargetNames())
        if self.optimizer is not None and (self.per_target or not self.grid.numbers):
            raise ValueError(
                "Tuned: an optimizer needs numbers in the grid, and one choice for all."
            )

    # Any variant may be chosen, so a need of one is a need, and a promise must hold for all.

    @property
    def random(self) -> bool:
        return self._has_variants and any(traits(one).random for one in self._variants)

    @property
    def shift_invariant(self) -> bool:
        return self._promise("shift_invariant")

    @property
    def fills_missing(self) -> bool:
        return self._promise("fills_missing")

    def is_equivariant(self) -> bool:
        return is_built_in(self.metric) and all(map(is_equivariant, self._variants))

    def reads_sparse(self, cells: int) -> bool:
        needs_closed_form = isinstance(self.folds, LeaveOneOut)
        return not needs_closed_form and all(reads_sparse(one, cells) for one in self._variants)

    def _promise(self, name: str) -> Any:
        if not self._has_variants:
            return INHERITED
        return all(getattr(traits(one), name) for one in self._variants)

    @property
    def _has_variants(self) -> bool:
        return any(options is not None for options in self.grid.options)

    @property
    def _variants(self) -> list[Learner]:
        variants = [replaced(self.base, variant) for variant in self.grid.variants]
        return [for_kinds(one, self.kinds) for one in variants] if self.kinds else variants

    def for_kinds(self, kinds: Kinds) -> "Tuned":
        if self.per_target:
            raise Unsupported(
                "Tuned: classes and mixed targets share one choice. Leave out per_target."
            )
        return dataclasses.replace(self, kinds=kinds)

    def fit(self, x: Any, y: Array | Cells, weight: Array, key: Key) -> TunedModel:
        return self.fit_and_hold_out(Problem(self, x, y, weight, key))[0]

    def fit_cells(self, x: Any, cells: Cells, weight: Array, key: Key) -> TunedModel:
        has_holes = len(weight) < len(x) * (cells.target_count or 0)
        can_split = can_split_a_list(self.folds or KFold(), self.setting or "row")
        if has_holes and can_split and pools_cells(self.metric) and not self.per_target:
            return self.fit(x, cells, weight, key)
        return self.fit(x, *as_clean_grid(cells, weight, len(x)), key)

    def fit_and_hold_out(self, problem: Problem) -> tuple[TunedModel, HeldOut]:
        """The model, and the held-out output of the candidates that were chosen."""
        if self.optimizer is not None:
            self, problem = without_gradient((self, problem))
        problems = [problem._replace(learner=self.nested(one)) for one in self._variants]
        names = self.targets and self.targets.names
        judge = Judge.of(self.metric, self.per_target, self.marginals, names, problem, self.kinds)
        scheme = self.scheme(problems[0], by_refits=asks_for_forecast(self.metric))

        # A choice has no gradient, so only the final fit is differentiated.
        grid, fixed = lax.stop_gradient((self.grid, problems))
        each = [search(judge, grid, one, scheme) for one in fixed]
        found: Scored = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        sign = judge.sign(fixed[0], scheme, found.scores)
        losses = lax.collapse(judge.losses(sign, found.scores), 0, 2)
        info, scores = grounds_for_choice(fixed[0], losses, found), found.scores
        if self.optimizer is None:
            losses, models = best_that_fits(_fit_candidate, (self, problems), losses)
            scores = jnp.where(jnp.isnan(losses).reshape(scores.shape), jnp.nan, scores)
        variant, point, numbers = self._candidate(best_candidate(losses))
        if self.optimizer is not None:

            def descend_from(one: Problem) -> Any:
                first, train = jnp.nanmin(losses), self.optimizer
                return lambda start: descended(judge, one, scheme, start, first, sign, train)

            numbers, history = lax.switch(variant, list(map(descend_from, problems)), numbers)
            info = dataclasses.replace(info, history=in_squared_unit(history, judge.unit(problem)))
            models = self._fit_variants(problems, variant, numbers)
        slot, predictions = None, found.predictions[variant, point]
        if self.per_target:
            slot = self._slot(point)
            predictions = found.predictions[variant, point, :, jnp.arange(len(point))].T
        scores = self.grid.table(scores)
        unit = jnp.broadcast_to(judge.unit(problem), scores.shape)
        model = TunedModel(models, variant, slot, numbers, self.grid, scores, unit, info)
        return model, HeldOut(predictions, found.tested[0, 0], info)

    def _candidate(self, number: Array) -> tuple[Array, Array, dict[str, Array]]:
        """A candidate's variant, its point of the grid, and the numbers there."""
        variant, point = jnp.divmod(number, self.grid.size)
        return variant, point, {path: values[point] for path, values in self.grid.points().items()}

    def _slot(self, point: Array) -> Array:
        """(L,) where each target's model lies in its variant's stack."""
        return point if self.grid.size < len(point) else jnp.arange(len(point))

    def _fit_variants(
        self, problems: list[Problem], variant: Array, numbers: dict[str, Array]
    ) -> tuple[Any, ...]:
        return tuple(self._fit_variant(p, variant == k, numbers) for k, p in enumerate(problems))

    def _fit_variant(self, problem: Problem, is_chosen: Array, numbers: dict[str, Array]) -> Any:
        """One variant's fit at the chosen numbers; a stack of fits if each target has its own."""

        def fit_at(point: dict[str, Array]) -> Predictor:
            model = fit_either(*problem._replace(learner=replaced(problem.learner, point)))
            return without_evidence(model) if self.per_target and len(is_chosen) > 1 else model

        def fit_if_used(item: tuple[dict[str, Array], Array]) -> Predictor:
            point, is_used = item
            return _fit_or_blank(functools.partial(fit_at, point), is_used)

        if not self.per_target:
            is_only_variant = len(self.grid.variants) == 1
            return fit_at(numbers) if is_only_variant else fit_if_used((numbers, is_chosen))
        if self.grid.size >= len(is_chosen):
            return map_batches(fit_if_used, (numbers, is_chosen))
        points = self.grid.points()  # fewer than the targets, so fit each once
        is_used = jnp.broadcast_to(is_chosen, (self.grid.size, len(is_chosen)))
        for path, values in points.items():
            is_used &= values[:, None] == numbers[path]
        return map_batches(fit_if_used, (points, is_used.any(1)))


def _fit_candidate(inputs: tuple[Tuned, list[Problem]], number: Array) -> tuple[Any, Array]:
    """The models of a candidate, or of each target's, and whether its fit passed."""
    tuned, problems = inputs
    variant, point, numbers = tuned._candidate(number)
    models = tuned._fit_variants(problems, variant, numbers)
    if not tuned.per_target:
        return models, info_of(models).converged
    passed = jnp.stack([jax.vmap(lambda one: info_of(one).converged)(stack) for stack in models])
    return models, passed[variant, tuned._slot(point)]


def _fit_or_blank(fit: Callable[[], Predictor], is_used: Array) -> Predictor:
    """The fit, or where it is not used a model of zeros that passes every check."""
    traced = jax.jit(fit)
    blank = jax.tree.map(
        lambda leaf: jnp.full(leaf.shape, leaf.dtype == bool, leaf.dtype), traced.eval_shape()
    )
    model = lax.cond(~everywhere(~is_used), traced, lambda: blank)
    return jax.tree.map(lambda fitted, zeros: jnp.where(is_used, fitted, zeros), model, blank)
