"""Choosing hyper-parameters by cross-validation, inside the fit."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import metrics
from mtpjax.compose.candidates import Candidates
from mtpjax.compose.held_out import (
    HeldOut,
    Metric,
    following,
    held_out,
    inner_masks,
    leaves_one_out,
    over_folds,
    score,
    set_folds,
)
from mtpjax.compose.tuned_model import TunedModel
from mtpjax.core.batching import everywhere, map_batches
from mtpjax.core.devices import spread
from mtpjax.core.info import Info, info_of
from mtpjax.core.paths import replaced
from mtpjax.core.protocols import Key, Learner, check_learner, is_random, two_keys
from mtpjax.core.values import static, value
from mtpjax.folds.splitters import KFold
from mtpjax.numerics.smoother import TOLERANCE
from mtpjax.numerics.training import as_train, minimize, without_gradient

_NO_CANDIDATE = (
    "Tuned: every candidate failed or had a score of NaN. Fit one of them alone to see why, and "
    "check that the folds leave enough data for the metric."
)
# A path of alphas rounds more than a single fit does. Up to this share of the targets' spread it
# still ranks the points, and a real fit decides whether the winner is usable.
ROUGH = 0.02
Data = tuple[Any, Array, Array, Key]  # x, y, weight, key


@value
class Tuned:
    """Fit `base` at the values of `grid` that score best on held-out data.

    `grid` maps paths, such as "kernel.gamma", to lists. `metric` scores the pooled held-out
    predictions, or the `marginals`. `folds` and `setting` follow those of a cross-validation
    around the fit. Otherwise they are leave-one-out where it is free, or five folds, by row.
    `per_target` makes a choice for each target. An `optimizer`, such as `Train()`, goes on from
    the best point by gradient, on the logarithms of the numbers. Candidates that fail are skipped.
    """

    base: Learner
    grid: Any
    metric: Metric = static(metrics.mse)
    folds: Any = None
    setting: str | None = static(None)
    per_target: bool = static(False)
    marginals: bool = static(False)
    optimizer: Any = None
    has_inner_folds = True
    sums_over_rows = False

    def __post_init__(self) -> None:
        check_learner(self.base, "Tuned")
        set_folds(self)
        if not isinstance(self.grid, Candidates):
            object.__setattr__(self, "grid", Candidates.of(self.base, self.grid))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))
        if not callable(self.metric):
            raise TypeError(
                f"Tuned: metric must be a function, such as metrics.mse; got {self.metric!r}."
            )
        if self.optimizer is not None and (self.per_target or not self.grid.numbers):
            raise ValueError(
                "Tuned: an optimizer needs numbers in the grid, and one choice for all."
            )

    @property
    def random(self) -> bool:
        return any(
            is_random(replaced(self.base, variant)) for variant in self.grid.variants if variant
        )

    @property
    def holds_out(self) -> bool:
        """Whether `fit_and_hold_out` gives held-out predictions, as `Stacked` wants them."""
        return not self.marginals

    def fit(self, x: Any, y: Array, weight: Array, key: Key) -> TunedModel:
        return self.fit_and_hold_out(x, y, weight, key)[0]

    def fit_and_hold_out(
        self, x: Any, y: Array, weight: Array, key: Key
    ) -> tuple[TunedModel, HeldOut]:
        """The model, and the held-out predictions of the candidates that were chosen."""
        if self.optimizer is not None:
            self, x, y, weight = without_gradient((self, x, y, weight))
        data, setting = (x, y, weight, key), self.setting or "row"
        base = following(self.base, self.folds or KFold(), setting)
        learners = [replaced(base, variant) for variant in self.grid.variants]
        fixed = lax.stop_gradient((self, learners, data[:3]))
        found = [fixed[0]._search(learner, (*fixed[2], key)) for learner in fixed[1]]
        scores, predictions, tested = jax.tree.map(lambda *each: jnp.stack(each), *found)

        losses = scores * self._sign(y, weight, scores)
        losses = jnp.where(jnp.isnan(losses), jnp.inf, losses).reshape(-1, *scores.shape[2:])
        variant, point = jnp.divmod(losses.argmin(0).astype(jnp.int32), self.grid.size)
        numbers = {path: values[point] for path, values in self.grid.points().items()}
        unscored = (weight > 0).sum(0) < 2 if self.per_target else False
        info = Info({_NO_CANDIDATE: ((losses.min(0) < jnp.inf) | unscored).all()})
        if self.optimizer is not None:
            refine = [lambda at, one=one: self._refined(one, at, data, scores) for one in learners]
            numbers, history = lax.switch(variant, refine, numbers)
            info = dataclasses.replace(info, history=history)

        models = tuple(
            self._fit_variant(one, k, variant, numbers, data) for k, one in enumerate(learners)
        )
        slot = None
        if self.per_target:
            slot = point if self.grid.size < y.shape[1] else jnp.arange(y.shape[1])
        model = TunedModel(models, variant, slot, numbers, self.grid, self.grid.table(scores), info)
        chosen = predictions[variant, point, :, jnp.arange(y.shape[1])].T
        return model, HeldOut(chosen, tested[0, 0], info)

    def _score(self, found: HeldOut, y: Array, weight: Array) -> Array:
        """A candidate's score, or each target's; NaN if its fit failed."""
        truth = jnp.where(found.tested & (weight > 0), y, jnp.nan)
        weight = jnp.broadcast_to(weight, y.shape)

        def of(truth: Array, predictions: Array, weight: Array) -> Array:
            return jnp.asarray(score(self.metric, truth, predictions, weight, lambda: truth), float)

        if self.per_target:
            scores = jax.vmap(of, 1)(*(a[..., None] for a in (truth, found.predictions, weight)))
        else:
            scores = of(truth, found.predictions, weight)
        return jnp.where(found.info.converged, scores, jnp.nan)

    def _sign(self, y: Array, weight: Array, scores: Array) -> Array:
        """1 for a loss and −1 for a score. A user's metric shows which by its score of y itself."""
        higher = metrics.higher_is_better(self.metric)
        if higher is None:
            perfect = self._score(HeldOut(y, jnp.ones((1, 1), bool), Info({})), y, weight)
            return jnp.where(jnp.nanmean(perfect) > jnp.nanmean(scores), -1, 1)
        return jnp.asarray(-1 if higher else 1)

    def _held_out(self, learner: Any, data: Data) -> HeldOut:
        return held_out(learner, *data, self.folds, self.setting or "row", self.marginals)

    def _path(self, learner: Any, data: Data) -> HeldOut:
        """Held-out predictions for every alpha, from as few factorisations as the learner can."""
        (x, y, weight, key), alphas, setting = (
            data,
            self.grid.numbers["alpha"],
            self.setting or "row",
        )
        if leaves_one_out(learner, x, weight, self.folds, setting):
            predictions, info = learner.held_out_path(x, y, weight, alphas, None, setting)
            return HeldOut(predictions, jnp.ones((1, 1), bool), info)
        fold_key, key = two_keys(key)
        split = inner_masks(self.folds, setting, y, weight, fold_key)
        splitter = self.folds or KFold(len(split.test[0]))
        if (
            setting == "row"
            and getattr(splitter, "partitions", False)
            and hasattr(learner, "fold_path")
        ):
            most = getattr(splitter, "most_tested", lambda items: items)(len(y))
            if found := learner.fold_path(x, y, weight, alphas, split.test[0][..., 0], most):
                return HeldOut(found[0], split.test[0].any(0), found[1])

        def path(problem: tuple[Any, ...], train: Array, _: Key) -> tuple[Array, Info]:
            return problem[0].held_out_path(*problem[1:], train, setting)

        return over_folds(path, (learner, x, y, weight, alphas), split, key)

    def _scored(self, found: HeldOut, data: Data) -> tuple[Array, Array, Array]:
        tested = jnp.broadcast_to(found.tested, data[1].shape)
        return self._score(found, *data[1:3]), found.predictions, tested

    def _at(self, learner: Any, data: Data) -> tuple[Array, Array, Array]:
        return self._scored(self._held_out(learner, data), data)

    def _along_path(self, learner: Any, data: Data) -> tuple[Array, ...]:
        """`_at` for every alpha, and whether only a real fit can tell if that one is usable."""
        path = self._path(learner, data)
        passed, error = (
            jnp.broadcast_to(a, len(path[0])) for a in (path.info.converged, path.info.residual)
        )
        doubtful = ~passed & (error > TOLERANCE) & (error < ROUGH) & (not self.per_target)

        def of_alpha(one: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            return self._scored(HeldOut(one[0], path.tested, Info({"": one[1]})), data)

        return *map_batches(of_alpha, (path.predictions, passed | doubtful)), doubtful

    def _search(self, learner: Any, data: Data) -> tuple[Array, Array, Array]:
        """The scores, held-out predictions and tested cells of all the points of one variant."""
        has_path = "alpha" in self.grid.numbers and hasattr(learner, "held_out_path")

        def run(search: tuple[Tuned, Any, Data], point: dict[str, Array]) -> Any:
            tuned, learner, data = search
            return (tuned._along_path if has_path else tuned._at)(replaced(learner, point), data)

        search = self, learner, data
        if points := self.grid.points("alpha" if has_path else None):
            found = spread(run, search, points)
        else:
            found = jax.tree.map(lambda a: a[None], run(search, {}))
        if not has_path:
            return found
        scores, predictions, tested, doubtful = (self.grid.with_path(a, "alpha") for a in found)
        if not self.per_target:
            scores = self._confirmed(learner, data, scores, doubtful)
        return scores, predictions, tested

    def _confirmed(self, learner: Any, data: Data, scores: Array, doubtful: Array) -> Array:
        """The scores, with NaN for the leading doubtful points whose real fits fail."""
        sign, points = self._sign(data[1], data[2], scores), self.grid.points()

        def best(scores: Array) -> Array:
            return jnp.where(jnp.isnan(scores), jnp.inf, sign * scores).argmin()

        def confirm(state: tuple[Array, Array]) -> tuple[Array, Array]:
            (scores, doubtful), index = state, best(state[0])
            point = {path: values[index] for path, values in points.items()}
            passed = info_of(replaced(learner, point).fit(*data)).converged
            return scores.at[index].multiply(jnp.where(passed, 1, jnp.nan)), doubtful.at[index].set(
                False
            )

        return lax.while_loop(lambda state: state[1][best(state[0])], confirm, (scores, doubtful))[
            0
        ]

    def _refined(
        self, learner: Any, start: dict[str, Array], data: Data, scores: Array
    ) -> tuple[dict[str, Array], Array]:
        """The best numbers met on a descent from `start`, and the metric along the way."""
        y, weight = data[1:3]
        sign = self._sign(y, weight, scores)

        def scaled(logs: dict[str, Array]) -> dict[str, Array]:
            return {path: start[path] * jnp.exp(logs[path]) for path in start}

        def objective(logs: dict[str, Array], *_: Any) -> Array:
            return sign * self._score(
                self._held_out(replaced(learner, scaled(logs)), data), y, weight
            )

        train = self.optimizer.with_defaults(rate=0.3, steps=50)
        train = dataclasses.replace(train, patience=train.patience or train.steps)
        run = minimize(objective, jax.tree.map(jnp.zeros_like, start), train, 1, jnp.uint32(0))
        improved = run.score < run.history[0]
        return scaled(
            jax.tree.map(lambda a: jnp.where(improved, a, 0), run.params)
        ), sign * run.history

    def _fit_variant(
        self, learner: Any, index: int, variant: Array, numbers: dict[str, Array], data: Data
    ) -> Any:
        """One variant's fit at the chosen numbers; blank, and passing, where it is not used."""

        def fit_at(item: tuple[dict[str, Array], Array]) -> Any:
            point, is_used = item
            if not self.per_target and len(self.grid.variants) == 1:
                return replaced(learner, point).fit(*data)
            fit = jax.jit(lambda: replaced(learner, point).fit(*data))
            blank = jax.tree.map(
                lambda a: jnp.full(a.shape, a.dtype == bool, a.dtype), fit.eval_shape()
            )
            model = lax.cond(everywhere(~is_used), lambda: blank, fit)
            return jax.tree.map(lambda a, b: jnp.where(is_used, a, b), model, blank)

        if not self.per_target:
            return fit_at((numbers, variant == index))
        if self.grid.size >= len(variant):
            return map_batches(fit_at, (numbers, variant == index))
        points = self.grid.points()  # fewer than the targets, so fit each once
        is_used = jnp.broadcast_to(variant == index, (self.grid.size, len(variant)))
        for path, values in points.items():
            is_used &= values[:, None] == numbers[path]
        return map_batches(fit_at, (points, is_used.any(1)))
