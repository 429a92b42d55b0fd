"""Fitting any parametric model to any loss: annealing, several starts and early stopping."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.hooks import hook
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key
from mtpjax.inputs.units import unit_of
from mtpjax.losses import Loss, check_data, total_loss
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.resampling import live_rank
from mtpjax.numerics.training import Objective, Train, cooling, minimize
from mtpjax.runtime.batching import map_batches

_DIVERGED = "Training gave a loss that is not finite. Lower the learning_rate, or check the loss."
_OUT_OF_RANGE = (
    "In these units of y the loss is too small to train on. Wrap the learner in Standardized with "
    "targets=True."
)


class Space(Protocol):
    """A family of models in coordinates where every parameter is of order 1."""

    @property
    def starts(self) -> Any:
        """The parameters to start from, stacked along a leading axis."""

    @property
    def spread(self) -> Array:
        """(L,) the size of the residuals at the start."""

    def features(self, x: Any) -> Any:
        """What `apply` takes in the place of x; it does not depend on the parameters."""

    def apply(self, params: Any, features: Any) -> Array:
        """(n, L) predictions."""

    def penalty(self, params: Any) -> Array:
        """What is added to the sum of the losses."""

    def model(self, params: Any) -> Any:
        """The model that the parameters stand for, in the user's units."""


class Trainable:
    """The base class of learners that `descend` can train, alone or as links of `EndToEnd`."""

    def space(self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Loss) -> Space:
        """The `Space`, with its starts, for `loss`. Equal seeds start from the same rows."""
        raise NotImplementedError

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        raise NotImplementedError


class _Outcome(NamedTuple):
    """The result of training from one start."""

    params: Any
    steps: Array
    history: Array
    score: Array  # infinite if the training diverged


def seeks_modes(loss: Loss) -> bool:
    """Whether a loss can be blurred, which means that it is flat far away and has local minima."""
    return hook(loss, "blurred") is not None


def drawn_rows(seed: Array, weight: Array, shape: tuple[int, ...]) -> Array:
    """Row indices, drawn in proportion to the rows' weights."""
    cumulative = row_weight(weight)[:, 0].cumsum()
    counters = jnp.arange(jnp.zeros(shape).size).reshape(shape)
    draws = uniform(mix(seed, counters)) * cumulative[-1]
    return jnp.searchsorted(cumulative, draws, side="right").clip(0, len(cumulative) - 1)


def mean_objective(
    space: Space, loss: Any, features: Any, y: Array, weight: Array, blur: Array | None = None
) -> Objective:
    """The penalised loss for each unit of weight. With `blur` (L,), it starts that blurred."""
    total = row_weight(weight).sum()

    def objective(params: Any, rows: Array | None, progress: Array) -> Array:
        batch = jax.tree.map(lambda a: a if rows is None else a[rows], (features, y, weight))
        batch_features, batch_y, batch_weight = batch
        current = loss if blur is None else loss.blurred(blur * cooling(progress))
        batch_loss = total_loss(current, batch_y, space.apply(params, batch_features), batch_weight)
        # A batch stands for all the rows, so that the penalty keeps its share.
        return safe_divide(batch_loss * (len(y) / len(batch_y)) + space.penalty(params), total)

    return objective


def descend(
    space: Space, loss: Loss, train: Train, x: Any, y: Array, weight: Array, key: Key
) -> tuple[Any, Info]:
    """Train from each of the space's starts, and keep the parameters with the lowest loss."""
    features, seed = space.features(x), seed_of(key)
    training_weight = scoring_weight = weight
    if train.patience:
        live, rank = live_rank(weight)
        is_drawn = uniform(mix(mix(seed, 0), rank)) < train.validation
        held = is_drawn[:, None] & (live.sum() >= 50)
        training_weight = weight * ~held
        scoring_weight = jnp.where((weight * held).any(), weight * held, weight)

    def score(params: Any) -> Array:
        """The loss on the held-out rows; or if there are none, the penalised training loss."""
        summed_loss = total_loss(loss, y, space.apply(params, features), scoring_weight)
        is_held_out = (scoring_weight != training_weight).any()
        return summed_loss + jnp.where(is_held_out, 0, space.penalty(params))

    # An optimiser squares the gradients, which in extreme units of y would leave the range.
    first = jax.tree.map(lambda leaf: leaf[0], space.starts)
    unit = unit_of(
        jnp.abs(mean_objective(space, loss, features, y, weight)(first, None, jnp.ones(())))
    )

    def from_start(start: tuple[Any, Array]) -> _Outcome:
        params, relative_blur = start
        blur = relative_blur * space.spread if seeks_modes(loss) else None
        objective = mean_objective(space, loss, features, y, training_weight, blur)
        # Early stopping waits until the blur has nearly gone.
        warmup = 0.75 if seeks_modes(loss) else 0.0

        def in_unit(*arguments: Any) -> Array:
            return objective(*arguments) / unit

        run = minimize(in_unit, params, train, len(y), mix(seed, 1), score=score, warmup=warmup)
        is_finite = jnp.isfinite(run.history[-1])
        final_score = score(run.params)
        is_finite &= jnp.isfinite(final_score)
        final_score = jnp.where(is_finite, final_score, jnp.inf)
        return _Outcome(run.params, run.steps, run.history * unit, final_score)

    # Starts that are blurred much see the whole cloud; the others keep to the mode they start on.
    count = len(jax.tree.leaves(space.starts)[0])
    outcomes = map_batches(from_start, (space.starts, jnp.resize(jnp.array([0.5, 0.1]), (count,))))
    best = jax.tree.map(lambda leaf: leaf[outcomes.score.argmin()], outcomes)
    least, spread = jnp.finfo(y.dtype).tiny / jnp.finfo(y.dtype).eps, space.spread.max()
    vanishes = (spread > 0) & (spread < least**0.5) & (jnp.abs(best.score) < least * len(y))
    checks = {_DIVERGED: best.score < jnp.inf, _OUT_OF_RANGE: ~vanishes}
    info = Info(checks, best.steps, history=best.history)
    return best.params, info_of(info, check_data(loss, y, weight))
