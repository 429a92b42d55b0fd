"""Fitting any parametric model to any loss: annealing, several starts and early stopping."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.hooks import hook
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key
from mtpjax.losses import Loss, check_data, total_loss
from mtpjax.numerics.hashing import mix, seed_of, uniform
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.resampling import live_rank
from mtpjax.numerics.training import Objective, Train, cooling, minimize
from mtpjax.runtime.batching import map_batches

_DIVERGED = "Training gave a loss that is not finite. Lower the learning_rate, or check the loss."


class Space(Protocol):
    """A family of models in coordinates where every parameter is of order 1."""

    starts: Any  # parameters with a leading axis
    spread: Array  # (L,) the size of the residuals at the start

    def features(self, x: Array) -> Array:
        """What `apply` takes in the place of x; it does not depend on the parameters."""

    def apply(self, params: Any, features: Array) -> Array:
        """(n, L) predictions."""

    def penalty(self, params: Any) -> Array:
        """What is added to the sum of the losses."""

    def model(self, params: Any) -> Any:
        """The model that the parameters stand for, in the user's units."""


class Trainable:
    """The base class of learners that `descend` can train, alone or as links of `EndToEnd`."""

    def space(self, x: Array, y: Array, weight: Array, key: Key, seed: Array, loss: Loss) -> Any:
        """The `Space`, with its starts, for `loss`. Equal seeds start from the same rows."""
        raise NotImplementedError

    def training(self, optimizer: Train | None, rows: int) -> Train:
        """`optimizer` with this learner's defaults."""
        raise NotImplementedError


def seeks_modes(loss: Any) -> bool:
    """Whether a loss can be blurred, which marks it as flat far away and full of local minima."""
    return hook(loss, "blurred") is not None


def drawn_rows(seed: Array, weight: Array, shape: tuple[int, ...]) -> Array:
    """Row indices, drawn in proportion to the rows' weights."""
    through = row_weight(weight)[:, 0].cumsum()
    marks = uniform(mix(seed, jnp.arange(jnp.zeros(shape).size).reshape(shape))) * through[-1]
    return jnp.searchsorted(through, marks, side="right").clip(0, len(through) - 1)


def mean_objective(
    space: Space, loss: Any, features: Any, y: Array, weight: Array, blur: Array | None = None
) -> Objective:
    """The penalised loss for each unit of weight. With `blur` (L,), it starts that blurred."""
    total = row_weight(weight).sum()

    def objective(params: Any, rows: Array | None, progress: Array) -> Array:
        batch = jax.tree.map(lambda a: a if rows is None else a[rows], (features, y, weight))
        now = loss if blur is None else loss.blurred(blur * cooling(progress))
        data = total_loss(now, batch[1], space.apply(params, batch[0]), batch[2])
        return safe_divide(data * (len(y) / len(batch[1])) + space.penalty(params), total)

    return objective


def descend(
    space: Any, loss: Any, train: Train, x: Any, y: Array, weight: Array, key: Key
) -> tuple[Any, Info]:
    """Train from each of the space's starts, and keep the parameters with the lowest loss."""
    features, seed = space.features(x), seed_of(key)
    taught = watched = weight
    if train.patience:
        live, rank = live_rank(weight)
        held = (uniform(mix(mix(seed, 0), rank)) < train.validation)[:, None] & (live.sum() >= 50)
        taught = weight * ~held
        watched = jnp.where((weight * held).any(), weight * held, weight)

    def score(params: Any) -> Array:
        data = total_loss(loss, y, space.apply(params, features), watched)
        is_held_out = (watched != taught).any()
        return data + jnp.where(is_held_out, 0, space.penalty(params))

    def from_start(start: tuple[Any, Array]) -> Any:
        blur = start[1] * space.spread if seeks_modes(loss) else None
        objective = mean_objective(space, loss, features, y, taught, blur)
        settle = 0.75 if seeks_modes(loss) else 0.0
        run = minimize(objective, start[0], train, len(y), mix(seed, 1), score=score, settle=settle)
        sound = jnp.isfinite(run.history[-1]) & jnp.isfinite(found := score(run.params))
        return run.params, run.steps, run.history, jnp.where(sound, found, jnp.inf)

    # Starts that are blurred much see the whole cloud; the others keep to the mode they start on.
    count = len(jax.tree.leaves(space.starts)[0])
    runs = map_batches(from_start, (space.starts, jnp.resize(jnp.array([0.5, 0.1]), (count,))))
    params, steps, history, found = jax.tree.map(lambda leaf: leaf[runs[-1].argmin()], runs)
    info = Info({_DIVERGED: found < jnp.inf}, steps, history=history)
    return params, info_of(info, check_data(loss, y, weight))
