"""Second-stage models on held-out predictions: stacking, and blends of learners."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.held_out import HeldOut, following, held_out, set_folds
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Learner, check_learner, split_key
from mtpjax.core.values import static, value
from mtpjax.folds.splitters import KFold
from mtpjax.numerics.moments import safe_divide

# Each target's blend borrows from the other targets as much as this many rows of its own tell it.
POOLED_ROWS = 100


def simplex_minimum(gram: Array) -> Array:
    """The non-negative shares, summing to 1, that minimise sharesᵀ gram shares."""

    def exchange(_: int, shares: Array) -> Array:
        slope = gram @ shares
        to, away = slope.argmin(), jnp.where(shares > 0, slope, -jnp.inf).argmax()
        bend = gram[to, to] + gram[away, away] - 2 * gram[to, away]
        moved = jnp.clip(safe_divide(slope[away] - slope[to], bend), 0, shares[away])
        return shares.at[to].add(moved).at[away].add(-moved)

    return lax.fori_loop(0, 50 * len(gram), exchange, jnp.full(len(gram), 1 / len(gram)))


def blend_shares(predictions: Array, y: Array, weight: Array) -> Array:
    """(learners, L) for each target, the convex blend of predictions with least squared error."""
    errors = jnp.where(weight > 0, predictions - y, 0)
    grams = jnp.einsum("anl,bnl->lab", errors * weight, errors)
    grams = safe_divide(grams, jnp.trace(grams, axis1=1, axis2=2)[:, None, None])
    rows = jnp.broadcast_to(weight > 0, y.shape).sum(0)[:, None, None]
    return jax.vmap(simplex_minimum)(rows * grams + POOLED_ROWS * grams.mean(0)).T


@value
class StackedModel:
    """First-stage `models`, and either the `shares` (learners, L) of a blend or a `final` model."""

    models: tuple[Any, ...]
    shares: Array | None
    final: Any
    info: Info

    def predict(self, x: Any) -> Array:
        first = [model.predict(x) for model in self.models]
        if self.shares is None:
            return self.final.predict(jnp.concatenate([x, *first], 1))
        return first[0] + (self.shares[:, None] * (jnp.stack(first) - first[0])).sum(0)


@value
class Stacked:
    """Learn from the held-out predictions of `base`, which is a learner or a tuple of them.

    `final` is fitted to x with those predictions of all the targets beside it. For one learner it
    defaults to that learner, which is the stacked single-target method (Spyromitros-Xioufis et al.
    2016). Several learners without a `final` are blended, with convex shares for each target.
    `folds` and `setting` are as in `Tuned`; by default a forest's out-of-bag predictions serve.
    """

    base: Any
    final: Learner | None = None
    folds: Any = None
    setting: str | None = static(None)
    has_inner_folds = True

    def __post_init__(self) -> None:
        if isinstance(self.base, list):
            object.__setattr__(self, "base", tuple(self.base))
        set_folds(self)
        for learner in self._first or [None]:
            check_learner(learner, "Stacked")
        if self._final is not None:
            check_learner(self._final, "Stacked", alters_x=True)

    @property
    def _first(self) -> tuple[Any, ...]:
        return self.base if isinstance(self.base, tuple) else (self.base,)

    @property
    def _final(self) -> Any:
        return self.final or (None if isinstance(self.base, tuple) else self.base)

    def _first_stage(
        self, learner: Any, x: Any, y: Array, weight: Array, key: Key
    ) -> tuple[Any, HeldOut]:
        setting = self.setting or "row"
        learner = following(learner, self.folds or KFold(), setting)
        if getattr(learner, "holds_out", False):
            return learner.fit_and_hold_out(x, y, weight, key)
        model = learner.fit(x, y, weight, key)
        if self.folds is None and setting == "row" and getattr(learner, "has_out_of_bag", False):
            predictions = model.out_of_bag(x)
            return model, HeldOut(jnp.nan_to_num(predictions), ~jnp.isnan(predictions), info_of())
        return model, held_out(learner, x, y, weight, key, self.folds, setting)

    def fit(self, x: Any, y: Array, weight: Array, key: Key) -> StackedModel:
        keys = split_key(key, len(self._first) + 1)
        keys = [None] * (len(self._first) + 1) if keys is None else list(keys)
        stages = [
            self._first_stage(one, x, y, weight, k)
            for one, k in zip(self._first, keys, strict=False)
        ]
        models, found = zip(*stages, strict=True)
        predictions, info = [one.predictions for one in found], info_of([one.info for one in found])
        for one in found:  # only cells that every learner held out can teach the second stage
            weight = weight * (
                one.tested.any(1, keepdims=True) if weight.shape[1] == 1 else one.tested
            )
        if self._final is None:
            shares = blend_shares(jnp.stack(predictions), y, weight)
            return StackedModel(models, shares, None, info)
        final = self._final.fit(jnp.concatenate([x, *predictions], 1), y, weight, keys[-1])
        return StackedModel(models, None, final, info)
